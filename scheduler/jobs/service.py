"""Every job, as the rest of the scheduler sees them."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from common.clock import SECOND, Clock
from common.errors import Unavailable
from common.model.results import Verdict
from common.model.spec.kinds.heartbeat import JOB_REGION
from common.tasks import running
from common.words import counted
from scheduler.alerts.service import Alerts
from scheduler.conditions import NEWS_FOR, Condition
from scheduler.config.model import Config, Monitor
from scheduler.gate import LeaderGate, always_open
from scheduler.jobs import deadlines
from scheduler.jobs.job import Job, request_of
from scheduler.jobs.journal import JobJournal, StoreRows, UnsavedJobs
from scheduler.state.base import Database
from scheduler.state.jobs import Call, CallEvent, JobState, Listening

log = logging.getLogger(__name__)

STALL = 5 * SECOND
"""A longer time between two readings of the clock is one in which calls may have failed."""
SAVE_CLOCK_EVERY = 5 * SECOND
RETRY_ROWS_SECONDS = 5
MAX_WAITING = 8
"""How many calls of a job that is past its rate limit may wait for their commit."""
NAMED_JOBS = 5
_SLICE = 250
"""Jobs advanced between two turns of the event loop, which may also be starting checks."""


class TooManyCalls(Exception):
    pass


def _digest(token: str) -> bytes:
    """Jobs are found by this, so that the time of a lookup says nothing about any token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Jobs:
    def __init__(
        self,
        db: Database,
        config: Callable[[], Config],
        alerts: Alerts,
        store_rows: StoreRows,
        clock: Clock,
        gate: LeaderGate = always_open,
    ) -> None:
        self.on_change: Callable[[Sequence[Verdict]], None] | None = None
        """Gets the verdicts that bring news, and not those that repeat each minute."""
        self._db = db
        self._current_config = config
        self._config: Config | None = None
        self._alerts = alerts
        self._clock = clock
        self._gate = gate
        self._journal = JobJournal(db, store_rows, clock)
        self._jobs: dict[str, Job] = {}
        self._by_token: dict[bytes, Job] = {}
        self._unclaimed: dict[str, JobState] = {}
        """Saved states with no monitor, which an applied set that cannot be read may yet bring."""
        self._loaded = False
        self._listening = self._saved = self._inherited = Listening(clock())
        """As it is now, as it was last saved, and as the scheduler before this one left it."""
        self._repairs = db.repairs
        alerts.attachments.sources["jobs"] = self._journal.unsaved

    async def start(self) -> None:
        """Load the saved state. If it cannot be read, start without it and go on trying."""
        await self._load()
        self._adopt_inherited()
        with suppress(Unavailable):
            await self._save_if_due()

    async def run(self) -> None:
        self._excuse(self._listening, self._now().at)  # Nothing was served during the start.
        async with running(self._keep_saving(), self._keep_passing_on_rows()):
            while True:
                await self._gate()  # While the lease is in doubt, no call gets through.
                self._adopt_inherited()
                await self._advance()
                await asyncio.sleep(1)

    async def close(self, deadline: float = 0) -> None:
        """Save, and if calls would be lost, go on trying until `deadline`."""
        now = asyncio.get_running_loop().time
        while self._jobs:
            try:
                await self._commit()
                return
            except Unavailable as error:
                if not self._journal.has_changes or now() >= deadline:
                    log.warning("stopping without saving the state of jobs: %s", error)
                    return
            await asyncio.sleep(0.25)

    def conditions(self) -> Iterator[Condition]:
        now, dropped_at = self._clock(), self._journal.dropped_at
        if 0 <= now - dropped_at < NEWS_FOR:
            cause = "rows of jobs are being dropped, because too many wait for the database"
            yield Condition("dropped", JOB_REGION, dropped_at, cause, "mend the database")
        if unheard := sorted((j.state.unheard_at, key) for key, j in self._jobs.items() if j.is_unheard(now)):
            names = ", ".join(key for _, key in unheard[:NAMED_JOBS])
            more = ", and others" if len(unheard) > NAMED_JOBS else ""
            cause = (
                f"{counted(len(unheard), 'job')} may have missed a run, or may have called while no "
                f"scheduler could be reached: {names}{more}"
            )
            remedy = "see in the job's own log whether it ran, and if so call its heartbeat URL"
            yield Condition("unheard", "", unheard[0][0], cause, remedy)

    def find(self, token: str) -> Job | None:
        """The job with this token. Raises Unavailable if it may be in a set that cannot be read."""
        self._now()
        job = self._by_token.get(_digest(token))
        if job is None and not self._current_config().complete:
            raise Unavailable("some monitors cannot be read just now")
        return job

    def get(self, monitor_id: str) -> Job | None:
        self._now()
        return self._jobs.get(monitor_id)

    def __contains__(self, monitor_id: str) -> bool:
        return monitor_id in self._jobs

    async def calls(self, monitor_id: str) -> list[Call]:
        return await self._journal.calls(monitor_id)

    async def call(
        self, job: Job, event: CallEvent, exit_status: int | None = None, body: bytes = b""
    ) -> None:
        """Count a call, and return once it is on disk.

        It counts even if this raises Unavailable or TooManyCalls, but may then not outlive the process.
        """
        now = self._now()
        if not job.monitor.active or self._jobs.get(job.monitor.id) is not job:
            return
        call, verdict = job.unanswered, None
        if not job.is_retry(event, exit_status, now.at):
            call, verdict = job.take(event, exit_status, body, now)
        if job.waiting >= MAX_WAITING and not verdict and job.limit.wait():
            raise TooManyCalls
        job.waiting, job.unanswered = job.waiting + 1, None
        try:
            async with asyncio.TaskGroup() as group:  # A database that hangs must not hold up the page.
                group.create_task(self._tell([verdict] if verdict else [], [verdict] if verdict else []))
                saved = await self._try_commit()
        finally:
            job.waiting -= 1
        if not saved:
            job.unanswered = call if job.state.changed_at <= now.at else None
            raise Unavailable("the call was counted, but cannot be saved just now")

    def _now(self) -> Listening:
        """Read the clock, and allow for a stall, a step of the clock or a new config since the last time."""
        before, now = self._listening, self._clock()
        absent = not -SECOND <= now - before.at <= STALL
        self._listening = Listening(now, before.total + (0 if absent else max(0, now - before.at)))
        if absent:
            self._excuse(before, now)
        if self._current_config() is not self._config:
            self._configure(self._current_config())
        return self._listening

    def _excuse(self, before: Listening, now: int) -> None:
        for job in self._jobs.values():
            if job.monitor.active:
                job.update(deadlines.after_absence(job.request, job.state, before, now))
                job.wake, job.reachable_since = 0, now

    def _configure(self, config: Config) -> None:
        self._config, old = config, self._jobs
        self._jobs = {key: self._job(m, old.get(key)) for key, m in config.monitors.items() if m.is_job}
        self._by_token = {_digest(job.request.token): job for job in reversed(self._jobs.values())}
        self._unclaimed |= {key: job.state for key, job in old.items() if key not in self._jobs}
        while config.complete and self._unclaimed:
            self._journal.remove(self._unclaimed.popitem()[0])

    def _job(self, monitor: Monitor, job: Job | None) -> Job:
        if job and job.monitor == monitor:
            job.monitor = monitor
            return job
        request, now = request_of(monitor), self._listening
        saved = self._unclaimed.pop(monitor.id, None)
        if job is None:
            job = Job(monitor, saved or deadlines.timed_from(request, None, now), self._journal, self._clock)
            job.known = self._loaded
            if saved is None and self._loaded:
                self._journal.save_state(monitor.id, job.state)
        job.monitor, job.wake = monitor, 0
        self._resume(job, job.state, absent=saved is not None)
        return job

    def _resume(self, job: Job, state: JobState, *, absent: bool) -> None:
        """Go on from a state, under the monitor as it is now. With `absent`, no call could reach the job."""
        if not job.monitor.active:
            return job.update(deadlines.paused(state))
        if absent and state.timetable:
            state = deadlines.after_absence(job.request, state, self._inherited, job.reachable_since)
        return job.update(deadlines.timed_from(job.request, state, self._listening))

    async def _advance(self) -> None:
        now = self._now().at
        due = [job for job in self._jobs.values() if job.wake <= now and job.monitor.active]
        for first in range(0, len(due), _SLICE):
            now, verdicts, news = self._now().at, [], []
            for job in due[first : first + _SLICE]:
                before, woken = job.state.problem, job.wake == 0
                if self._jobs.get(job.monitor.id) is job and (verdict := job.advance(now)):
                    verdicts.append(verdict)
                    if woken or job.state.problem != before:
                        news.append(verdict)
            await self._tell(verdicts, news)
            await asyncio.sleep(0)

    async def _tell(self, verdicts: Sequence[Verdict], news: Sequence[Verdict]) -> None:
        if news and self.on_change:
            self.on_change(news)
        if verdicts:
            await self._alerts.absorb(verdicts)

    async def _load(self) -> None:
        try:
            saved, clock = await self._journal.repository.load()
        except Unavailable as error:
            log.error("cannot read the state of jobs: %s", error)
            return
        await self._alerts.load_if_missing()  # or a job that is down would be paged for again
        self._loaded, self._inherited = True, clock if clock.at else self._listening
        self._listening = Listening(self._clock(), clock.total + self._listening.total)
        for key, job in self._jobs.items():
            if not job.known:  # or else it has news, which replaces what was saved
                job.known, job.wake = True, 0
                started = job.state.running_since
                self._resume(job, saved.get(key, job.state), absent=key in saved)
                if started:
                    job.update(deadlines.after_start(job.state, started))
            self._journal.save_state(key, job.state)
        self._unclaimed = {key: s for key, s in saved.items() if key not in self._jobs} | self._unclaimed
        self._configure(self._current_config())

    def _adopt_inherited(self) -> None:
        """Take up the calls that an earlier scheduler counted and could not save. Its alerts rest on them."""
        for unsaved in self._alerts.attachments.take("jobs", UnsavedJobs):
            for row in unsaved.rows:
                self._journal.save_row(row)
            for key, state in unsaved.states.items():
                if job := self._jobs.get(key):
                    if not job.known or deadlines.is_newer(state, job.state):
                        job.known, job.wake = True, 0
                        self._resume(job, state, absent=True)
                elif not self._current_config().complete:
                    self._unclaimed[key] = state
                    self._journal.save_state(key, state)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(1)
            if not self._loaded:
                await self._load()
            with suppress(Unavailable):  # The database has its own health condition.
                await self._save_if_due()

    async def _keep_passing_on_rows(self) -> None:
        while True:
            await asyncio.sleep(1)
            try:
                await self._journal.pass_on_rows()
            except Unavailable as error:
                log.warning("cannot store the rows of jobs yet: %s", error)
                await asyncio.sleep(RETRY_ROWS_SECONDS)

    async def _save_if_due(self) -> None:
        if self._repairs != self._db.repairs:  # The repaired database may lack what memory has.
            self._repairs = self._db.repairs
            for key, job in self._jobs.items():
                self._journal.save_state(key, job.state)
        # Sooner at first, so that even very short lives add up.
        wait = min(SAVE_CLOCK_EVERY, self._saved.total - self._inherited.total)
        stale = self._jobs and self._listening.total - self._saved.total > wait
        if self._journal.has_changes or stale:
            await self._commit()

    async def _try_commit(self) -> bool:
        try:
            await self._commit()
        except Unavailable as error:
            log.error("cannot save a job's call: %s", error)
            self._alerts.attachments.changed()
            return False
        return True

    async def _commit(self) -> None:
        if not self._loaded:
            raise Unavailable("the saved state of jobs has not been read")
        listening = self._listening
        await self._journal.commit(listening)
        self._saved = listening
