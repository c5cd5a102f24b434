"""One job: takes its calls, judges it at its deadlines, and gives its verdicts."""

from msgspec.structs import replace

from common.clock import MINUTE, SECOND, Clock
from common.model.results import Verdict
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from common.model.spread import fnv1a64
from common.ratelimit import RateLimit
from scheduler.config.model import Monitor
from scheduler.jobs import deadlines
from scheduler.jobs.journal import JobJournal
from scheduler.jobs.results import excerpt_of, failure_message, row_of, verdict_of
from scheduler.state.jobs import Call, CallEvent, JobState, Listening

CALLS_A_SECOND = 1
CALL_BURST = 60
_OVERDRAFT = 10 * SECOND
"""How far past the limit a call may go if it changes the status, so that a flood cannot drown it."""
_SPREAD = 45 * SECOND
"""Verdicts are repeated in this first part of each minute, so that a delay leaves no minute without one."""
_SETTLE = SECOND
"""How long after its deadline a job is judged, so that a call which was made in time has been read."""

Taken = tuple[Call, Verdict | None]


def request_of(monitor: Monitor) -> HeartbeatRequest:
    assert isinstance(monitor.spec.request, HeartbeatRequest)
    return monitor.spec.request


class Job:
    def __init__(self, monitor: Monitor, state: JobState, journal: JobJournal, clock: Clock) -> None:
        self.monitor = monitor
        self.state = state
        self.known = True
        """False while its saved state cannot be read and nothing has happened since: it may be down."""
        self.reachable_since = clock()
        """Every call that was made since then has got through."""
        self.wake = 0
        """When `advance` is next needed."""
        self.limit = RateLimit(CALLS_A_SECOND, CALL_BURST, clock)
        self.waiting = 0
        """How many of its calls wait for their commit."""
        self.unanswered: Call | None = None
        """The last call, if it could not be saved in time. The job may try it again."""
        self._journal = journal
        self._round = 0
        self._offset = fnv1a64(monitor.id) % _SPREAD

    @property
    def request(self) -> HeartbeatRequest:
        return request_of(self.monitor)

    @property
    def deadline(self) -> int:
        return deadlines.deadline(self.request, self.state)

    def update(self, state: JobState) -> None:
        if state != self.state:
            self.state = state
            self._journal.save_state(self.monitor.id, state)

    def take(self, event: CallEvent, exit_status: int | None, body: bytes, now: Listening) -> Taken:
        """Count a call, however many there have been."""
        excerpt, was_down = excerpt_of(self.monitor.spec, body), bool(self.state.problem)
        if event == "start":
            self.update(deadlines.after_start(self.state, now.at))
        else:
            problem = failure_message(exit_status, excerpt) if event == "failure" else ""
            self.update(deadlines.after_end(self.request, self.state, problem, now))
            self.known = True
        self.wake = min(self.wake, self.deadline + _SETTLE)
        call = Call(now.at, event, exit_status, None if event == "start" else self.state.duration, excerpt)
        return call, self._report(call, is_news=was_down != bool(self.state.problem))

    def is_retry(self, event: CallEvent, exit_status: int | None, now: int) -> bool:
        call = self.unanswered
        if not call or (call.event, call.exit_status) != (event, exit_status):
            return False
        return 0 <= now - call.at < min(MINUTE, self.request.period // 2)

    def _report(self, call: Call, *, is_news: bool) -> Verdict | None:
        """List a call. Past the limit it takes the place of the one before, and leaves no row."""
        allowed = self.limit.wait() <= (_OVERDRAFT if is_news else 0)
        if allowed:
            self.limit.spend()
            self.update(replace(self.state, last_call=max(self.state.last_call + 1, call.at)))
        self._journal.save_call(self.monitor.id, self.state.last_call, call)
        if not allowed:
            self.wake = 0
        if not allowed or call.event == "start" or not self._is_open(call.at):
            return None
        verdict = self._verdict(call.at)
        self._journal.save_row(row_of(self.monitor.spec, verdict, call.excerpt))
        return verdict

    def advance(self, now: int) -> Verdict | None:
        """Judge the job if its deadline has passed, and repeat its verdict, as a check would each minute."""
        schedule, interval = self.monitor.schedule, self.monitor.spec.interval
        self.wake = now + interval - (now - self._offset) % interval
        if schedule and not self._is_open(now):
            if self._is_late(now):
                self.update(replace(self.state, overdue=True))
            else:
                self.wake = min(self.wake, self.deadline + _SETTLE)
            self.wake = min(self.wake, schedule.next_change(now))
            return None
        if schedule and self._is_late(now):
            self.update(deadlines.after_closure(self.request, self.state, schedule, now))
        if missed := self._is_late(now):
            self.update(deadlines.after_deadline(self.request, self.state, now))
            self.known = True
        self.wake = min(self.wake, self.deadline + _SETTLE)
        verdict = self._verdict(now)
        if missed:
            self._journal.save_row(row_of(self.monitor.spec, verdict, None))
        return verdict if self.known else None

    def is_unheard(self, now: int) -> bool:
        """Whether it would be down by now, if a call could not have been lost while no scheduler listened."""
        at, schedule = self.state.unheard_at, self.monitor.schedule
        if not (self.monitor.active and 0 < at <= now and self._is_open(now)) or self.state.problem:
            return False
        return not (schedule and schedule.excluded(at - self.request.grace_period, at).maintenance)

    def _is_late(self, now: int) -> bool:
        return self.deadline + _SETTLE <= now

    def _is_open(self, now: int) -> bool:
        return self.monitor.schedule is None or self.monitor.schedule.phase(now) == "open"

    def _verdict(self, now: int) -> Verdict:
        """Each is a round of its own. Alerting forgets its rounds if the clock goes back over a minute."""
        self._round = self._round + 1 if 0 <= self._round - now < MINUTE else now
        return verdict_of(self.monitor.spec, self.state, self._round, now)
