"""All that the public may know.

The public pages are given these types and no others, so a template cannot leak what they lack.
"""

from typing import Literal

from msgspec import Struct

from scheduler.alerts.updates import UpdateStatus
from scheduler.web.status_cache import State


class Site(Struct, frozen=True):
    title: str
    logo: str
    link: str


class PublicDay(Struct, rename="camel", gc=False):
    """One day, in UTC. Availability is null if none of it was observed."""

    date: str
    availability_percent: float | None
    coverage_percent: float | None
    downtime_seconds: int


class PublicMonitor(Struct, rename="camel", gc=False):
    """The figures are for the last 90 days, and null if there are none. `days` must be asked for."""

    name: str
    state: State
    group: str = ""
    availability_percent: float | None = None
    coverage_percent: float | None = None
    days: list[PublicDay] | None = None


class PublicUpdate(Struct, rename="camel", gc=False):
    """What an operator wrote or, if `automatic`, what the checks found."""

    id: str
    status: UpdateStatus | Literal["down", "degraded", "recovered", "ended"]
    message: str
    at: int
    automatic: bool
    corrected_at: int | None = None


class PublicIncident(Struct, rename="camel"):
    """A monitor's change between degraded and down does not end one. `updates` are newest first.

    `impact` is the present one while it lasts, and then the worst. The status `ended` means that checks
    stopped before they saw a recovery.
    """

    id: str
    title: str
    monitors: list[str]
    impact: Literal["degraded", "down"]
    status: UpdateStatus | Literal["ongoing", "ended"]
    started_at: int
    ended_at: int | None
    by_hand: bool
    updates: list[PublicUpdate]

    @property
    def changed_at(self) -> int:
        return self.updates[0].at if self.updates else self.started_at


class PublicMaintenance(Struct, rename="camel"):
    """`monitors` has the first names, and `monitorCount` counts them all."""

    id: str
    state: Literal["planned", "active", "over"]
    starts_at: int
    ends_at: int
    announced_at: int
    message: str
    monitors: list[str]
    monitor_count: int


class PublicStatus(Struct, rename="camel"):
    """`state` is the worst among the monitors that are being checked and the incidents opened by hand.

    It is null if there is none. `incidents` has ongoing ones and then recent ones, and `maintenance` what
    is under way or planned. Unless `complete`, the database is away and incidents may be missing.
    """

    title: str
    state: State | None
    page: int
    pages: int
    monitors: list[PublicMonitor]
    incidents: list[PublicIncident]
    ongoing_count: int
    maintenance: list[PublicMaintenance]
    maintenance_count: int
    complete: bool


class PublicMonth(Struct, rename="camel"):
    """What touched one month, in UTC, newest first. `previous` and `next` are months, where there are any."""

    month: str
    previous: str | None
    next: str | None
    page: int
    pages: int
    incidents: list[PublicIncident]
    incident_count: int
    maintenance: list[PublicMaintenance]
    maintenance_count: int
    complete: bool
