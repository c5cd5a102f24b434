"""A monitor's alert state as the API and the dashboard show it."""

from msgspec import Struct

from common.clock import Clock, format_duration
from scheduler.alerts.evaluate.monitor_state import MonitorState
from scheduler.alerts.evaluate.quorum import LEVELS
from scheduler.alerts.evaluate.readings import Reading, Readings
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.model import Status


class AlertView(Struct, frozen=True):
    status: Status = "unknown"
    since: int | None = None
    reason: str = ""
    """Why it is not up. It may quote the target, so it is not for public pages."""
    incident_id: str | None = None
    """An incident stays open while the status is unknown."""
    held_by: str | None = None
    """The parent whose outage is holding this monitor's page."""
    problem: str = ""
    """Why no region can run the check, if none can."""
    readings: Readings | None = None
    warning: str = ""
    """The open warning. It may quote the target."""
    acknowledged_by: str | None = None

    @property
    def regions(self) -> dict[str, Reading]:
        """Each region's latest verdict. Unpacked on each use."""
        return self.readings.latest() if self.readings else {}

    def not_run_in(self) -> set[str]:
        """Return the regions whose latest check was missed, refused or invalid."""
        return {region for region, seen in self.regions.items() if seen.outcome not in LEVELS}


def view(state: MonitorState, reports: Reports, clock: Clock) -> AlertView:
    record, incident = state.record, state.record.incident
    problem = record.refusal.reason if record.refusal else ""
    reason, incident_id = (incident.reason, incident.id) if incident else ("", None)
    if state.status == "unknown":
        reason = problem or _why_unknown(state, reports, clock())
    warning = record.warning.reason if record.warning else ""
    return AlertView(
        state.status,
        state.since,
        reason,
        incident_id,
        record.held_by,
        problem,
        reports.readings,
        warning,
        incident.acknowledged_by if incident else None,
    )


def _why_unknown(state: MonitorState, reports: Reports, now: int) -> str:
    monitor, votes = reports.monitor, reports.votes
    if monitor.schedule and (phase := monitor.schedule.phase(now)) != "open":
        return "in maintenance" if phase == "maintenance" else "outside its service hours"
    if state.record.suspended:
        return "it was failing when checks stopped, and has not been checked since"
    if state.latest and state.expires > now:
        return f"failing, but not yet for {monitor.alert.failures} rounds in a row"
    if votes.rounds:
        return "too few regions have reported"
    return f"no result for over {format_duration(votes.lifetime)}" if state.since else "no result yet"
