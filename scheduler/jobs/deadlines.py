"""When a job must call, and what follows if it does not. Nothing here reads a clock or does I/O."""

from msgspec.structs import replace

from common.clock import MINUTE, SECOND, format_duration, iso
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from scheduler.config.calendars import Schedule
from scheduler.state.jobs import JobState, Listening

CLOCK_SKEW = 5 * SECOND
"""A call this long before a cron time is for that time, from a host whose clock is ahead."""
LONG_ABSENCE = MINUTE
"""Longer than a restart or a failover."""
MAX_CLOSURES = 3


def deadline(job: HeartbeatRequest, state: JobState) -> int:
    """A job has its grace in which to call, and after a start the same again in which to end."""
    return (state.running_since or state.due) + job.grace_period


def timed_from(job: HeartbeatRequest, state: JobState | None, now: Listening) -> JobState:
    """The state of a job that is new, resumed or rescheduled. That of any other is returned as it is."""
    timetable = f"{job.every or job.cron} {job.timezone}"
    if state and state.timetable == timetable:
        return state
    fresh = JobState(timetable, job.due_after(now.at), now.at, now.at, now.total)
    if state is None:
        return fresh
    kept = replace(fresh, ended=state.ended, duration=state.duration, last_call=state.last_call)
    return replace(kept, problem=state.problem, started=state.started, running_since=state.running_since)


def is_newer(state: JobState, other: JobState) -> bool:
    """Whether it has a later call or, with the same call, a failure that the other lacks."""
    return _news(state) > _news(other)


def _news(state: JobState) -> tuple[int, bool]:
    return max(state.ended, state.started), bool(state.problem)


def paused(state: JobState) -> JobState:
    return replace(state, timetable="", problem="", started=0, running_since=0)


def after_start(state: JobState, now: int) -> JobState:
    """Only the first start is timed, or a job that crashes and starts over would never be late."""
    running_since = state.running_since or now
    return replace(
        state, started=now, running_since=running_since, overdue=False, changed_at=now, unheard_at=0
    )


def after_end(job: HeartbeatRequest, state: JobState, problem: str, now: Listening) -> JobState:
    return JobState(
        state.timetable,
        due=_due_after_call(job, state, now.at),
        changed_at=now.at,
        waiting_since=now.at,
        listened=now.total,
        ended=now.at,
        pace=max(0, now.at - state.ended) if state.ended else 0,
        duration=max(0, now.at - state.started) if state.started else None,
        problem=problem,
        last_call=state.last_call,
    )


def after_deadline(job: HeartbeatRequest, state: JobState, now: int) -> JobState:
    """Take the job for down, and wait for its next run."""
    grace = format_duration(job.grace_period)
    if state.running_since:
        problem = f"the job started at {iso(state.running_since)} and did not end within {grace}"
        due = _due_after_call(job, state, state.running_since)
    else:
        last = f"its last run ended at {iso(state.ended)}" if state.ended else "it has never finished a run"
        problem, due = f"the job is over {grace} late: it was due at {iso(state.due)}, and {last}", state.due
    if due + job.grace_period <= now:
        due = job.due_after(max(due, now - job.grace_period))
    return replace(state, due=due, running_since=0, problem=problem, overdue=False, changed_at=now)


def after_absence(job: HeartbeatRequest, state: JobState, before: Listening, now: int) -> JobState:
    """Excuse a run whose call may have come while no scheduler could take it, or the clock was wrong.

    That ends once schedulers have listened in vain for as long as two runs take, so that a scheduler which
    keeps restarting does not hide a dead job.
    """
    if state.changed_at > now:
        state = _set_back(job, state, now)
    never_heard = job.every and not state.ended and now - before.at > LONG_ABSENCE  # its hour is unknown
    if state.overdue or not (never_heard or _first_expected(job, state) <= now):
        return state
    two_runs = job.due_after(job.due_after(state.waiting_since)) + job.grace_period - state.waiting_since
    if before.total - state.listened >= two_runs:
        return state
    return replace(_excused(job, state, now), unheard_at=state.unheard_at or deadline(job, state))


def after_closure(job: HeartbeatRequest, state: JobState, schedule: Schedule, now: int) -> JobState:
    """Excuse a late run that was expected in maintenance, or in closed hours that are now over.

    Closed hours excuse only a job that is next due before they close again. A nightly job that may page
    only by day must still page.
    """
    closed, maintenance = schedule.excluded(_first_expected(job, state), now)
    if state.closures >= MAX_CLOSURES or not (closed or maintenance):
        return state
    excused = _excused(job, state, max(end for _, end in (*closed, *maintenance)))
    if not maintenance and schedule.excluded(now, max(now, deadline(job, excused))).closed:
        return state
    return replace(excused, closures=state.closures + 1, overdue=False)


def _due_after_call(job: HeartbeatRequest, state: JobState, at: int) -> int:
    return job.due_after(state.due if job.cron and 0 < state.due - at <= CLOCK_SKEW else at)


def _first_expected(job: HeartbeatRequest, state: JobState) -> int:
    """From when the awaited call is likely. A job often runs more frequently than its `every` demands."""
    if state.running_since:
        return state.running_since
    if not job.every:
        return state.due - CLOCK_SKEW
    return state.due - max(0, job.every - (state.pace or job.every)) - min(job.grace_period, job.every // 10)


def _excused(job: HeartbeatRequest, state: JobState, at: int) -> JobState:
    """Wait for the next run, as if this one had ended at `at`. A job that is down stays down."""
    due = max(state.due, job.due_after(at))
    return replace(state, due=due, running_since=0, changed_at=max(at, state.changed_at))


def _set_back(job: HeartbeatRequest, state: JobState, now: int) -> JobState:
    """Bring forward the times of a clock that was ahead. A cron time that was met is not awaited again."""
    return replace(
        state,
        due=min(state.due, job.due_after(now if job.every else job.due_after(now))),
        changed_at=now,
        waiting_since=min(state.waiting_since, now),
        ended=min(state.ended, now),
        started=min(state.started, now),
        running_since=min(state.running_since, now),
    )
