"""A monitor's alert state, which is an immutable value, and what the rules that change it take and return."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from common.model.results import Verdict
from scheduler.alerts.evaluate.hold_index import HoldIndex
from scheduler.alerts.evaluate.quorum import DEGRADED, DOWN, UP, Round
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.model import Status
from scheduler.state.alert_types import Finding, Incident, Notice, Notification, Record
from scheduler.state.timeline import TimelineEntry


class MonitorState(Struct, frozen=True, gc=False):
    record: Record
    """The part that is saved."""
    status: Status = "unknown"
    since: int | None = None
    expires: int = 0
    """When the status turns unknown, unless another round is decided."""
    latest: Round | None = None
    """The newest decided round."""
    doubted_since: int = 0
    """When the first failing round was due, while the failure may be one region's own outage."""
    refusal_closes: int = 0
    """When to stop waiting for other regions to run a check that some refuse."""
    refusing: dict[str, tuple[int, str]] = {}
    """The regions whose `refused` condition lists this monitor: since when, and the checker's message."""
    warnings_seen: dict[int, int] = {}
    """When each warning was last seen or, until it is sent, the round in which a quorum first saw it."""

    @property
    def level(self) -> int:
        incident = self.record.incident
        return UP if incident is None else DOWN if incident.status == "down" else DEGRADED

    def with_record(self, **fields: Any) -> "MonitorState":
        return replace(self, record=replace(self.record, **fields))


class Inputs(Struct, frozen=True, gc=False):
    """All that a rule may read besides the monitor's own state."""

    reports: Reports
    parents: Sequence[tuple[MonitorState, Reports]]
    now: int
    started: int
    """When this scheduler began to count votes."""
    heard_until: int
    """Earlier than `now` while no verdict can arrive."""
    verdict: Verdict | None
    """A region's newest verdict, if it has just arrived and bears on refusals."""
    doubts: Callable[[Round, int], bool]
    """Whether a failing round rests on one region that has not shown that it was well since a time."""
    silences: HoldIndex = HoldIndex()
    delivered: Callable[[Notice], bool] = bool
    """Whether an alert has reached any of its channels."""
    expected_by: int = 0
    """When the next verdict is due, if closed hours or maintenance have put it off."""


class Transition(Struct, frozen=True, gc=False):
    """A monitor's next state, and what is to be sent and stored with it."""

    state: MonitorState
    notifications: Sequence[Notification] = ()
    incidents: Sequence[Incident] = ()
    """Those that began, changed or ended."""
    due: Sequence[int] = ()
    """Times at which the rules should run again, even with no new verdict."""
    entries: Sequence[TimelineEntry] = ()


def latest_findings(state: MonitorState, reports: Reports) -> tuple[Finding, ...]:
    """Return what the regions saw in the newest decided round, or since."""
    return reports.readings.findings(state.latest.cron if state.latest else 0)
