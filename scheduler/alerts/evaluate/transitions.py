"""Every way in which a monitor's alert state changes. These functions are pure: the tracker applies them."""

from typing import Literal

from msgspec.structs import replace

from common.clock import MINUTE
from scheduler.alerts.evaluate.holds import silence, suspend
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition
from scheduler.alerts.evaluate.observations import observe
from scheduler.alerts.evaluate.paging import page
from scheduler.alerts.evaluate.refusals import judge_refusals
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.evaluate.status import decide_status
from scheduler.alerts.evaluate.warnings import warn
from scheduler.state.alert_types import Incident, Notification, Record
from scheduler.state.timeline import TimelineEntry

MAX_AHEAD = 2 * MINUTE
"""A round further ahead than this was planned by a wrong clock, and would outrank every real one."""

RULES = (decide_status, observe, suspend, silence, judge_refusals, page, warn)
"""Each takes the state that the one before it returned."""


def advance(state: MonitorState, inputs: Inputs) -> Transition:
    """Run the rules, after a verdict has been added to the reports or time has passed."""
    notifications: list[Notification] = []
    incidents: list[Incident] = []
    due: list[int] = []
    entries: list[TimelineEntry] = []
    for rule in RULES:
        step = rule(state, inputs)
        state = step.state
        notifications += step.notifications
        incidents += step.incidents
        due += step.due
        entries += step.entries
    return Transition(state, notifications, incidents, due, entries)


def resume(record: Record, reports: Reports, now: int) -> Transition:
    """Start from a saved record, or from a blank one."""
    record = _not_after(record, now)
    if record.request and record.request != reports.request_digest():
        return edit_request(MonitorState(record), reports, now)
    incident, expires = record.incident, now + reports.votes.lifetime
    if incident and not record.outdated:
        return Transition(MonitorState(record, incident.status, incident.started_at, expires))
    if record.up_until > now:
        return Transition(MonitorState(record, "up", record.up_since, min(expires, record.up_until)))
    return Transition(MonitorState(record))


def replace_record(state: MonitorState, record: Record, reports: Reports, now: int) -> Transition:
    """Go on from another record. If its incident is another, the present one ends where that begins."""
    old, new = state.record.incident, record.incident
    incidents = [new] if new else []
    if old and not (new and new.id == old.id):
        incidents.append(replace(old, ended_at=max(old.started_at, record.settled), ending="changed"))
    return Transition(resume(record, reports, now).state, incidents=incidents)


def edit_request(state: MonitorState, reports: Reports, now: int) -> Transition:
    """Drop what is known of the old request. Open alerts stay open until the new one is checked."""
    record = replace(
        state.record,
        refusal=state.record.refusal and replace(state.record.refusal, reason=""),
        refused_in={},
        up_until=0,
        request=reports.request_digest(),
        changed_at=now,
        outdated=state.record.incident is not None,
    )
    return Transition(MonitorState(record, refusing=state.refusing))


def postpone(state: MonitorState, duration: int, now: int) -> Transition:
    """Extend the waits by a time, ending now, in which no verdict could arrive."""
    expires = state.expires + duration if state.expires > now - duration else state.expires
    refusal_closes = state.refusal_closes and state.refusal_closes + duration
    return Transition(replace(state, expires=expires, refusal_closes=refusal_closes))


def shut_down(state: MonitorState) -> Transition:
    """Record that a monitor is up, so that one that is seldom checked is not unknown after a restart."""
    is_up = state.status == "up"
    return Transition(state.with_record(up_since=state.since, up_until=state.expires) if is_up else state)


def retire(record: Record, why: Literal["paused", "removed"], now: int) -> Transition:
    """End the incident, close the alerts and forget the monitor."""
    notices = record.notices().values()
    return Transition(
        MonitorState(Record()),
        [each for notice in notices for each in notice.end("closed", now, f"the monitor was {why}")],
        [replace(record.incident, ended_at=now, ending=why)] if record.incident else [],
    )


def _not_after(record: Record, now: int) -> Record:
    """Move times that are in the future, because the clock was set back, to now. They would block alerts."""
    if record.decided_at > now or record.settled > now + MAX_AHEAD:
        record = replace(record, decided_at=now, settled=min(record.settled, now))
    if record.recheck_after > now:
        record = replace(record, recheck_after=now)
    if record.changed_at > now:
        record = replace(record, changed_at=0)
    if record.told and record.told.told_at > now:
        record = replace(record, told=replace(record.told, told_at=now))
    if any(cron > now for cron in record.refused_in.values()):
        record = replace(record, refused_in=dict.fromkeys(record.refused_in, now))
    return record
