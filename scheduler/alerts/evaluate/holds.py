"""The rules for a failing monitor that closes, goes into maintenance or is silenced, and for afterwards."""

from msgspec.structs import replace

from common.clock import DAY
from common.model.results import Verdict
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition
from scheduler.alerts.evaluate.reports import Reports
from scheduler.config.calendars import Schedule
from scheduler.config.intervals import union
from scheduler.config.model import Monitor
from scheduler.state.timeline import TimelineEntry

_LONGEST_LOOK_BACK = 400 * DAY


def suspend(state: MonitorState, inputs: Inputs) -> Transition:
    """End the incident when checks stop. Its alert stays open until a check shows how things stand."""
    record, schedule, now = state.record, inputs.reports.monitor.schedule, inputs.now
    if schedule is None or not (record.incident or record.suspended):
        return Transition(state)
    phase, due = schedule.phase(now), (schedule.next_change(now),)
    if phase == "open" or record.incident is None:
        return Transition(state, due=due)
    started_at = record.incident.started_at
    stopped_at = _stopped_at(schedule, max(started_at, now - _LONGEST_LOOK_BACK), now)
    # One that began inside backdated maintenance keeps its length, in case the window is cancelled.
    ended_at = stopped_at if stopped_at > started_at else max(now, started_at)
    state = state.with_record(
        incident=None,
        suspended=True,
        outdated=False,
        settled=max(record.settled, inputs.reports.last_round, min(ended_at, now) - 1),
    )
    ended = replace(record.incident, ended_at=ended_at, ending=phase)
    return Transition(replace(state, status="unknown", since=ended_at), incidents=[ended], due=due)


def silence(state: MonitorState, inputs: Inputs) -> Transition:
    """Mark an incident as silenced. When the silence ends, a page is owed if a new check fails."""
    record, now = state.record, inputs.now
    if record.incident is None:
        is_marked = record.silenced or record.page_owed
        return Transition(state.with_record(silenced=False, page_owed=False) if is_marked else state)
    if hold := inputs.silences.covering(inputs.reports.monitor, now):
        entry = TimelineEntry(
            record.incident.id, f"silenced:{hold.id}", "silenced", now, text=hold.reason, by=hold.created_by
        )
        state = state.with_record(silenced=True, page_owed=False)
        return Transition(state, due=(hold.ends_at,), entries=[] if record.silenced else [entry])
    if record.silenced:
        state = state.with_record(silenced=False, page_owed=True, recheck_after=now)
    return Transition(state)


def awaits_check(state: MonitorState, reports: Reports, now: int) -> bool:
    """Whether a hold has ended, and only a new check can tell whether to page."""
    return state.record.page_owed or (state.record.suspended and reports.is_open(now))


def is_excused(verdict: Verdict, monitor: Monitor, now: int) -> bool:
    """Whether maintenance has touched a check, which may have been queued before it was declared."""
    schedule, due = monitor.schedule, verdict.timestamp - verdict.lateness
    return bool(schedule and any(map(schedule.in_maintenance, (due, verdict.timestamp, now))))


def _stopped_at(schedule: Schedule, earliest: int, now: int) -> int:
    closed, maintenance = schedule.excluded(earliest, now + 1)
    return max((start for start, _ in union(closed + maintenance)), default=now)
