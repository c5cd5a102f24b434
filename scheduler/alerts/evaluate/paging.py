"""The rule that alerts, reminds and announces recovery, by comparing the incident with what was last sent."""

from msgspec.structs import replace

from common.clock import MINUTE
from scheduler.alerts.evaluate.follow_ups import follow_up, inherited
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition, latest_findings
from scheduler.alerts.evaluate.quorum import DOWN, UP
from scheduler.config.model import Monitor
from scheduler.state.alert_types import Incident, Notice, Notification

MAX_WAIT_FOR_PARENT = 5 * MINUTE


def page(state: MonitorState, inputs: Inputs) -> Transition:
    record, incident, told, now = state.record, state.record.incident, state.record.told, inputs.now
    if record.suspended:
        return Transition(state)
    if incident is None:
        ends = told.end("recovered", now, "", latest_findings(state, inputs.reports)) if told else []
        return Transition(
            state.with_record(told=None, held_by=None) if told or record.held_by else state, ends
        )
    # A parent's outage or a closed calendar holds the page, until a check that begins after it fails too.
    held_by = _failed_parent(incident, record.held_by, inputs)
    if held_by != record.held_by or not inputs.reports.is_open(now):
        state = state.with_record(held_by=held_by, recheck_after=now)
    if held_by or record.silenced or not inputs.reports.is_open(now):
        return Transition(state)
    if record.page_owed:
        if not _has_failed_since_hold(state):
            return Transition(state)
        told = told and replace(told, paged_at=now, told_at=now)  # The wait for an answer starts over.
        state = state.with_record(told=told, page_owed=False)
    if told and told.incident_id == incident.id:
        return follow_up(
            state, told, inputs, confirmed=_has_failed_since_hold(state), remind=record.page_owed
        )
    if not _has_failed_since_hold(state):
        return Transition(state)
    if (deadline := _parents_due(incident, record.decided_at, inputs)) > now:
        return Transition(state, due=(deadline,))
    return _alert(state, incident, inputs)


def _failed_parent(incident: Incident, held_by: str | None, inputs: Inputs) -> str | None:
    """Return a parent that people hear of, and that was seen down recently enough to be the cause."""
    for parent, reports in inputs.parents:
        monitor, seen = reports.monitor, parent.latest
        recent = seen.due >= incident.started_at - MAX_WAIT_FOR_PARENT if seen else held_by == monitor.id
        heard_of = parent.record.held_by or _is_heard_of(parent, monitor, inputs)
        if parent.status == "down" and recent and heard_of and reports.is_open(inputs.now):
            return monitor.id
    return None


def _is_heard_of(parent: MonitorState, monitor: Monitor, inputs: Inputs) -> bool:
    """A silenced parent counts only if its alert for this incident reached somebody before the silence."""
    if not inputs.silences.covering(monitor, inputs.now):
        return bool(monitor.notify)
    told, incident = parent.record.told, parent.record.incident
    return bool(told and incident and told.incident_id == incident.id and inputs.delivered(told))


def _has_failed_since_hold(state: MonitorState) -> bool:
    latest = state.latest
    if latest is None or state.status == "unknown":
        return False
    return latest.level != UP and latest.due > state.record.recheck_after


def _parents_due(incident: Incident, decided_at: int, inputs: Inputs) -> int:
    """Return until when to wait for the parents, which may have failed too but not yet been checked."""
    deadlines = [0]
    for parent, reports in inputs.parents:
        interval, seen = reports.monitor.spec.interval, parent.latest
        longest = interval * reports.monitor.alert.failures + reports.votes.patience
        deadline = decided_at + min(longest, MAX_WAIT_FOR_PARENT)
        passed_since = seen and seen.level != DOWN and seen.due >= incident.started_at
        checked_too_late = seen and seen.due + interval > deadline
        pages = reports.monitor.notify and not inputs.silences.covering(reports.monitor, inputs.now)
        could_hold = reports.is_open(inputs.now) and (pages or reports.monitor.depends_on)
        if could_hold and not passed_since and not checked_too_late:
            deadlines.append(deadline)
    return max(deadlines)


def _alert(state: MonitorState, incident: Incident, inputs: Inputs) -> Transition:
    monitor, now, earlier = inputs.reports.monitor, inputs.now, state.record.told
    channels = tuple(dict.fromkeys(monitor.notify + (earlier.channels if earlier else ())))
    told = Notice(
        incident.id,
        incident.status,
        monitor.id,
        monitor.name,
        incident.started_at,
        incident.reason,
        channels,
        now,
        earlier.duplicates if earlier else (),
    )
    told, findings = inherited(earlier, incident, told), latest_findings(state, inputs.reports)
    alert = Notification(channels, told.alert(findings, replaces=earlier.incident_id if earlier else None))
    after = follow_up(state, told, inputs, confirmed=True)
    return replace(after, notifications=[alert, *after.notifications])
