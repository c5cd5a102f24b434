"""What alerting stores: incidents, the events that channels get, and each monitor's record."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

AlertKind = Literal["down", "degraded", "misconfigured", "warning", "trouble", "test"]
"""What an alert is about. `trouble` is a health condition of farcheck itself."""
Ending = Literal["recovered", "closed"]
"""`closed` when the monitor was paused or removed, so its recovery is not known."""
EventType = AlertKind | Ending | Literal["reminder", "acknowledged"]


class Finding(Struct, frozen=True):
    """What some regions saw. The outcome is a verdict's, or `pending` if they have yet to report."""

    regions: tuple[str, ...]
    outcome: str
    message: str = ""


class Incident(Struct, frozen=True, rename="camel"):
    """A stretch of time in which a monitor was down, or one in which it was degraded."""

    id: str
    monitor_id: str
    """Empty for an incident that no monitor opened."""
    monitor_name: str
    status: Literal["degraded", "down"]
    started_at: int
    reason: str
    findings: tuple[Finding, ...]
    ended_at: int | None = None
    ending: Literal["recovered", "changed", "paused", "removed", "closed", "maintenance"] | None = None
    """`changed` when it went from degraded to down, or back, and another incident took over.
    `closed` when the monitor's service hours ended, and `maintenance` when that began."""
    acknowledged_by: str | None = None
    acknowledged_at: int | None = None
    retracted: bool = False
    """Somebody has marked it as false. It is then neither downtime nor public."""
    follows: str | None = None
    followed_by: str | None = None
    cause_changes: int = 0
    opened_by: str | None = None
    """Who opened it, if no monitor did. Its title is then in `monitor_name`."""
    affects: tuple[str, ...] = ()
    """The monitors that an incident opened by hand is about."""


class Event(Struct, frozen=True, rename="camel"):
    """One thing that a channel is told. This is also the webhook's format."""

    id: str
    type: EventType
    problem: AlertKind
    incident_id: str
    monitor_id: str | None
    name: str
    since: int
    at: int
    reason: str
    findings: tuple[Finding, ...] = ()
    replaces: str | None = None
    """An earlier incident of the same monitor, which ends with this event."""
    acknowledged_by: str | None = None
    target: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()

    @property
    def has_incident(self) -> bool:
        return self.problem in ("down", "degraded")

    @property
    def opens(self) -> bool:
        return self.type == self.problem

    @property
    def ends(self) -> bool:
        return self.type in ("recovered", "closed")


class Notification(NamedTuple):
    channels: Sequence[str]
    event: Event


class Notice(Struct, frozen=True, omit_defaults=True):
    """An open alert, and the channels that got it. Only those get its end."""

    incident_id: str
    problem: AlertKind
    monitor_id: str | None
    name: str
    since: int
    reason: str
    channels: tuple[str, ...]
    told_at: int
    duplicates: tuple["Notice", ...] = ()
    """Earlier alerts for the same thing, which were not known when this one was sent. They end with it."""
    acknowledged_by: str | None = None
    paged_at: int = 0
    """When the wait for an acknowledgement began, if that was before `told_at`."""
    escalated: int = 0
    """The `after` of the last step of escalation that was taken."""

    @property
    def unanswered_since(self) -> int:
        return min(self.paged_at or self.told_at, self.told_at)

    def alert(self, findings: tuple[Finding, ...] = (), replaces: str | None = None) -> Event:
        return self._event(self.problem, self.told_at, self.reason, findings, replaces)

    def reminder(self, findings: tuple[Finding, ...]) -> Event:
        return self._event("reminder", self.told_at, self.reason, findings)

    def acknowledgement(self, at: int) -> list[Notification]:
        notices = (replace(each, acknowledged_by=self.acknowledged_by) for each in (*self.duplicates, self))
        return [Notification(n.channels, n._event("acknowledged", at, n.reason, ())) for n in notices]

    def end(
        self, ending: Ending, at: int, reason: str, findings: tuple[Finding, ...] = ()
    ) -> list[Notification]:
        notices = (*self.duplicates, self)
        return [Notification(each.channels, each._event(ending, at, reason, findings)) for each in notices]

    def merged(self, saved: "Notice | None") -> "Notice":
        """Return this alert, made to end a saved one for the same thing too."""
        if saved is None:
            return self
        others = {
            n.incident_id: n for n in (*saved.duplicates, replace(saved, duplicates=()), *self.duplicates)
        }
        return replace(self, duplicates=tuple(n for key, n in others.items() if key != self.incident_id))

    def _event(
        self,
        kind: EventType,
        at: int,
        reason: str,
        findings: tuple[Finding, ...],
        replaces: str | None = None,
    ) -> Event:
        event_id = f"{self.incident_id}-{kind}" + (f"-{at}" if kind == "reminder" else "")
        subject = (self.problem, self.incident_id, self.monitor_id, self.name, self.since)
        return Event(event_id, kind, *subject, at, reason, findings, replaces, self.acknowledged_by)


class Record(Struct, frozen=True, omit_defaults=True):
    """What must be remembered of a monitor across a restart."""

    incident: Incident | None = None
    decided_at: int = 0
    settled: int = 0
    """The round that began the present status. Neither it nor an earlier one can change the status."""
    told: Notice | None = None
    held_by: str | None = None
    recheck_after: int = 0
    """A page that was held goes out only if a check that began after this fails too."""
    silenced: bool = False
    suspended: bool = False
    """Closed hours or maintenance ended its incident, and no round has been decided since."""
    page_owed: bool = False
    """One of those two is over. If the monitor still fails, even those who had its alert hear again."""
    refusal: Notice | None = None
    refused_in: dict[str, int] = {}
    """For each region that refuses the check, the first round that it refused."""
    runs_elsewhere: bool = False
    """Another region has run the check since the last of those regions began to refuse it."""
    request: str = ""
    """A digest of the request that this record describes."""
    changed_at: int = 0
    """When the request was last edited."""
    outdated: bool = False
    """The incident's reason comes from the request as it was before that."""
    up_since: int | None = None
    up_until: int = 0
    """When the votes that were in memory at the last shutdown expire."""
    warning: Notice | None = None
    warned_of: tuple[int, ...] = ()
    """The numbers of the warnings that it stands for."""

    def notices(self) -> dict[str, Notice]:
        """Return the open alerts, by the names of their fields."""
        return {name: notice for name in ("told", "refusal", "warning") if (notice := getattr(self, name))}


class Retry(Struct, frozen=True):
    """A channel's back-off."""

    failures: int = 0
    at: int = 0
    error: str = ""
