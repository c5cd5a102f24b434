"""A monitor file once it has been read and found valid."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from common.clock import MINUTE
from common.model.spec import Spec
from common.model.spec.keys import Wire
from common.model.spec.kinds.heartbeat import JOB_REGION, HeartbeatRequest
from scheduler.config.calendars import Calendar, Schedule
from scheduler.config.channels import Channel
from scheduler.config.sources.files import Sources

MAX_ESCALATIONS = 10
_Count = Annotated[int, Meta(ge=1, le=1000)]
_Wait = Annotated[int, Meta(ge=MINUTE)]


class Escalation(Wire, frozen=True):
    """More channels to alert, once a page has gone unacknowledged for `after`."""

    after: _Wait
    notify: tuple[str, ...]


class AlertRule(Wire, frozen=True):
    """Applied sets store this, so add a field only with a default."""

    quorum: _Count | None = None
    """How many regions must agree. None for a strict majority of those now reporting."""
    failures: _Count = 1
    recoveries: _Count = 1
    remind_every: _Wait | None = None
    escalate: Annotated[tuple[Escalation, ...], Meta(max_length=MAX_ESCALATIONS)] = ()
    """Soonest first."""

    @property
    def escalates_to(self) -> tuple[str, ...]:
        return tuple(name for step in self.escalate for name in step.notify)


@dataclass(frozen=True, slots=True)
class Monitor:
    spec: Spec
    name: str
    regions: tuple[str, ...] = ()
    """Empty if the file names none, which suits only the commands that check from one machine."""
    description: str = ""
    active: bool = True
    public: bool = False
    tags: tuple[str, ...] = ()
    notify: tuple[str, ...] = ()
    alert: AlertRule = field(default_factory=AlertRule)
    depends_on: tuple[str, ...] = ()
    schedule: Schedule | None = None
    """When it is checked. None for always. Monitors with the same calendars share one object."""
    source: str = ""
    """The applied set that it belongs to. Empty for the scheduler's own files."""
    slo: float | None = None
    """The availability that it should have, in percent."""
    group: str = ""
    """Its heading on the status page."""

    def __post_init__(self) -> None:
        if self.is_job:
            object.__setattr__(self, "regions", (JOB_REGION,))

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def is_job(self) -> bool:
        """Whether it is a heartbeat monitor. The scheduler then gives its verdicts, as JOB_REGION."""
        return type(self.spec.request) is HeartbeatRequest

    @property
    def period(self) -> int:
        """How often it is checked, or its job runs."""
        request = self.spec.request
        return request.period if isinstance(request, HeartbeatRequest) else self.spec.interval

    @property
    def is_checked(self) -> bool:
        """Whether checkers run it on a schedule."""
        return self.active and not self.is_job


@dataclass(frozen=True)
class Config:
    monitors: Mapping[str, Monitor]
    channels: Mapping[str, Channel] = field(default_factory=dict)
    fleet_notify: tuple[str, ...] = ()
    """The channels that get alerts about farcheck itself."""
    heartbeat_url: str = field(default="", repr=False)
    status_title: str = "Status"
    status_logo: str = ""
    status_link: str = ""
    warnings: tuple[str, ...] = ()
    sources: Sources = field(default_factory=Sources, compare=False, repr=False)
    """The files it was read from, as they were then."""
    calendars: Mapping[str, Calendar] = field(default_factory=dict)
    borrowed_calendars: Mapping[str, Calendar] = field(default_factory=dict)
    """Of files read as a set: what stands in, in schedules, for the calendars of other sources."""
    fleet_keys: frozenset[str] = frozenset()
    """Which of the keys under `fleet` and `statusPage` the files set, such as `fleet.notify`."""
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Of files read as a set: the file and line that defines or uses each name, such as `channel ops`."""
    unchecked: tuple[str, ...] = ()
    """Of files read without their secrets: the variables that were not set."""
    unread: frozenset[str] = frozenset()
    """Of the same: the monitors that are left out, because they need the value of such a variable."""
    complete: bool = True
    """False while an applied set cannot be read. A monitor that is absent may then not have been removed."""
    adapt: Callable[["Config"], "Config"] | None = field(default=None, compare=False, repr=False)
    """What `up` has done to these monitors to run them on one machine, and must do to applied ones too."""

    @cached_property
    def regions(self) -> list[str]:
        return sorted({region for m in self.monitors.values() if m.is_checked for region in m.regions})


def shared_tokens(monitors: Mapping[str, Monitor]) -> Iterator[tuple[str, str]]:
    """Yield the id of each job whose token an earlier one has, and the id of that one."""
    owners: dict[str, str] = {}
    for key, monitor in monitors.items():
        request = monitor.spec.request
        if type(request) is HeartbeatRequest and (owner := owners.setdefault(request.token, key)) != key:
            yield key, owner
