"""The rule that turns decided rounds into a status, and opens and ends incidents."""

from msgspec.structs import replace

from scheduler.alerts.evaluate.follow_ups import succeeding
from scheduler.alerts.evaluate.lone_failures import LONGEST_WAIT, LOOK_EVERY
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition, latest_findings
from scheduler.alerts.evaluate.observations import first_failures, with_cause
from scheduler.alerts.evaluate.quorum import DEGRADED, DOWN, UP, Round, Shift, shift
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.model import stable_id
from scheduler.state.alert_types import Incident
from scheduler.state.timeline import TimelineEntry


def decide_status(state: MonitorState, inputs: Inputs) -> Transition:
    monitor, votes, record = inputs.reports.monitor, inputs.reports.votes, state.record
    latest = votes.newest_decided()
    state = replace(state, latest=latest, expires=votes.expiry(latest) if latest else state.expires)
    rule = replace(monitor.alert, recoveries=1) if record.outdated else monitor.alert
    if record.suspended:  # It was failing before checks stopped, so one round says whether it still is.
        rule = replace(rule, failures=1)
    incidents: list[Incident] = []
    entries: list[TimelineEntry] = []
    change = shift(votes.rounds, state.level, record.settled, rule, monitor.spec.interval)
    if (since := _doubted_since(state, change, inputs)) != state.doubted_since:
        state = replace(state, doubted_since=since)
    if since:
        return Transition(state, due=(inputs.now + LOOK_EVERY,))
    if record.suspended and latest and latest.cron > record.settled:
        state = state.with_record(suspended=False, page_owed=latest.level != UP)
    if change:
        level, began = change
        if old := record.incident:
            ending = "recovered" if level == UP else "changed"
            incidents.append(replace(old, ended_at=max(began.due, old.started_at), ending=ending))
        if new := None if level == UP else _incident(state, inputs.reports, level, began):
            incidents = [*succeeding(incidents[0], new)] if old else [new]
            new = incidents[-1]
            entries = first_failures(new, (), inputs.reports.readings)
        state = state.with_record(
            incident=new, decided_at=inputs.now, settled=began.cron, up_until=0, outdated=False
        )
    elif record.outdated and record.incident and latest and latest.level != UP:
        # The edited request fails too, so the open incident takes the new reason.
        fresh = _incident(state, inputs.reports, state.level, latest)
        incidents = [record.incident]
        if fresh.reason != record.incident.reason:
            incidents[0], entry = with_cause(incidents[0], fresh.reason, inputs.now)
            entries.append(entry)
        told = record.told and replace(record.told, reason=fresh.reason)
        state = state.with_record(incident=incidents[0], told=told, outdated=False)
    state = _with_status(state, change.began if change else latest, inputs)
    return Transition(state, incidents=incidents, due=(state.expires,), entries=entries)


def _doubted_since(state: MonitorState, change: Shift | None, inputs: Inputs) -> int:
    """Return when the failure began if it should wait for its region to show itself well, or else zero."""
    if not (change and change.level == DOWN and state.latest):
        return 0
    since = state.doubted_since or change.began.due
    return since if inputs.now < since + LONGEST_WAIT and inputs.doubts(state.latest, since) else 0


def _with_status(state: MonitorState, began: Round | None, inputs: Inputs) -> MonitorState:
    if state.status == "up" and state.expires <= inputs.now < inputs.expected_by:
        state = replace(state, expires=inputs.expected_by)
    if state.expires <= inputs.now:
        return state if state.status == "unknown" else replace(state, status="unknown", since=state.expires)
    if incident := state.record.incident:
        return replace(state, status=incident.status, since=incident.started_at)
    if state.status != "up" and began and state.latest and state.latest.level == UP:
        return replace(state, status="up", since=began.due)
    return state


def _incident(state: MonitorState, reports: Reports, level: int, began: Round) -> Incident:
    monitor, findings = reports.monitor, latest_findings(state, reports)
    bad = [f for f in findings if f.outcome == "error" or (f.outcome == "degraded" and level == DEGRADED)]
    cause = next((f.message for f in bad if f.message), "")
    return Incident(
        # Any scheduler that decides this round derives the same id, whatever else it knows.
        # A minute that comes twice, because the clock was set back, gets a cronTimestamp of its own.
        id=stable_id(monitor.id, level, began.cron),
        monitor_id=monitor.id,
        monitor_name=monitor.name,
        status="down" if level == DOWN else "degraded",
        started_at=began.due,
        reason=cause or ("the check failed" if level == DOWN else "slower than its limit"),
        findings=findings,
    )
