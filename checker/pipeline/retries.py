"""One check from its first attempt to its result: slots, retries and judgement."""

import asyncio
import logging
from copy import copy

from checker.evaluate.judge import judge_off_loop
from checker.evaluate.rows import make_row
from checker.evaluate.whole_body import whole_body
from checker.measurement import CheckerError, Probe, Refused
from checker.pipeline.slots import Lane, Slot, Slots
from checker.pipeline.turns import Habit, Habits, rank
from common.backoff import backoff
from common.clock import MINUTE, SECOND, Clock
from common.model.check import Check
from common.model.redaction import redact
from common.model.results import Result, Row

log = logging.getLogger(__name__)

FIRST_BACK_OFF = 0.5
LONGEST_BACK_OFF = 4.0
RETRY_CHECKER_ERROR_FOR = 45 * SECOND
RETRY_NETWORK_FOR_CALLER = 3 * SECOND
"""How long to keep trying, with a caller waiting, when the checker has no resolver or no route."""
LONGEST_WAIT_TO_CONFIRM = 5 * MINUTE
"""A failure that could not be retried is left for the next check to confirm, if that comes this soon."""
MAX_REMEMBERED_CRASHES = 10_000

_TOO_FEW_SLOTS = (
    "too many targets hang, or MAX_ACTIVE_CHECKS or the limit on descriptors or memory is too low"
)


class _NoSlot(CheckerError):
    def __init__(self) -> None:
        super().__init__(f"no slot came free in time: {_TOO_FEW_SLOTS}", "slots")


class _Evicted(CheckerError):
    def __init__(self) -> None:
        super().__init__(f"interrupted while slow, to free its slot: {_TOO_FEW_SLOTS}", "slots", sent=True)


class _Progress:
    """How far one check has come."""

    def __init__(self, check: Check, expires: int, habit: Habit) -> None:
        self.check = check
        self.expires = expires
        """When to stop waiting for the next attempt to start."""
        self.lane = habit.lane if check.policy.scheduled else Lane.ON_DEMAND
        self.grace = habit.grace
        self.attempts = 0
        """The attempts that may have reached the target."""
        self.spoiled: CheckerError | None = None
        """Set once one of those was lost to a failure of ours."""
        self.failure: Row | None = None
        self.hung = False
        """Whether that failure was a timeout, or slow in coming."""
        self._failed_before = habit.failing
        self._hung_before = habit.lane is Lane.HANGING
        self._blocked_since: int | None = None

    @property
    def failure_stands(self) -> bool:
        """Whether there is a failure that counts even if a CheckerError prevents its retries."""
        return self.failure is not None and (
            self._failed_before
            or (self.hung and self._hung_before)
            or self.check.patience > LONGEST_WAIT_TO_CONFIRM
        )

    def note_failure(self, row: Row, habit: Habit, now: int) -> None:
        self._failed_before |= self.spoiled is not None and self.failure is not None
        self.failure, self._blocked_since = row, None
        self.expires = now + self.check.patience
        if self.lane is not Lane.ON_DEMAND:
            self.hung = habit.lane is Lane.HANGING
            if self.lane is Lane.HANGING:
                self.lane = habit.lane

    def may_retry_after(self, error: CheckerError, began: int, now: int) -> bool:
        """Record the error, and return whether to try again."""
        if isinstance(error, _Evicted):
            self.lane, self._hung_before = Lane.HANGING, True
        if error.sent:
            self.attempts, self.spoiled = self.attempts + 1, error
        if isinstance(error, _NoSlot) or self.attempts >= self.check.spec.attempts or now > self.expires:
            return False
        if error.sent:
            self._blocked_since = None
            return True
        if self._blocked_since is None:
            self._blocked_since = began
        awaited = self.check.policy.reply_to or self.lane is Lane.ON_DEMAND
        hurried = awaited and error.fault in ("resolver", "route")
        return now - self._blocked_since < (RETRY_NETWORK_FOR_CALLER if hurried else RETRY_CHECKER_ERROR_FOR)

    def cut_short_by(self, error: CheckerError) -> Result:
        if self.failure and self.failure_stands:
            self.failure.attempts = self.attempts
            return Result("error", self.failure)
        problem = redact(self.check.spec, str(error))
        if error.fault != "slots":
            log.warning("could not measure %s: %s", self.check.spec.id, problem)
        return Result("missed", None, problem, error.fault)


class Attempts:
    def __init__(self, probe: Probe, max_active: int, clock: Clock) -> None:
        self.slots = Slots(max_active)
        self._probe = probe
        self._clock = clock
        self._habits = Habits()
        self._crashed: dict[tuple[str, int, str], tuple[int, str]] = {}
        """The attempts spent by each check that raised an unknown error, and its type, until redelivery."""
        self._loop = asyncio.get_running_loop()

    async def run(self, check: Check, expires: int) -> Result:
        """Probe until the check passes or has no attempt left. A lasting CheckerError makes it missed."""
        spec = check.spec
        progress = _Progress(check, expires, self._habits.of(spec.id))
        if self._crashed:
            progress.attempts, crash = self._crashed.pop(_crash_key(check), (0, ""))
            if crash:
                problem = f"the checker failed on it with {crash}; its log has the traceback"
                progress.spoiled = CheckerError(problem, "")
                if progress.attempts >= spec.attempts:
                    return Result("missed", None, problem)
        failures = 0
        while True:
            began = self._clock()
            try:
                row = await self._attempt(progress)
            except Refused as refusal:
                return Result("refused", None, redact(spec, str(refusal)))
            except CheckerError as error:
                if not progress.may_retry_after(error, began, self._clock()):
                    return progress.cut_short_by(error)
            except Exception as error:
                self._note_crash(progress, error)
                raise
            else:
                if row.request_status != "error":
                    return Result(row.request_status, row)
                progress.note_failure(row, self._habits.of(spec.id), self._clock())
                if progress.attempts >= spec.attempts:
                    # An attempt was lost to our own failure, so the target did not get all its retries.
                    return (
                        progress.cut_short_by(progress.spoiled) if progress.spoiled else Result("error", row)
                    )
            failures += 1
            await asyncio.sleep(backoff(failures, FIRST_BACK_OFF, LONGEST_BACK_OFF))

    def _note_crash(self, progress: _Progress, error: Exception) -> None:
        if len(self._crashed) >= MAX_REMEMBERED_CRASHES:
            del self._crashed[next(iter(self._crashed))]
        # Nothing tells how far that attempt came, so its request may have left.
        self._crashed[_crash_key(progress.check)] = (progress.attempts + 1, type(error).__name__)

    async def _attempt(self, progress: _Progress) -> Row:
        """Run one probe in a slot. An eviction cancels the task, which this turns into _Evicted."""
        task = asyncio.current_task(self._loop)
        assert task is not None
        slot = Slot(progress.lane, task.cancel, progress.grace)
        try:
            if not self.slots.take(slot):
                await self._wait_for(slot, progress)
            if progress.hung:
                # A monitor that has just begun to hang may retry, unless other hanging monitors are waiting.
                self._loop.call_later(slot.grace, self.slots.evict_if_crowded, slot)
            try:
                return await self._measure(progress)
            finally:
                self.slots.release(slot)
        except asyncio.CancelledError:
            if not slot.evicted or task.uncancel():
                raise
            self._habits.note(progress.check.spec.id, 0, failed=progress.failure is not None, hung=True)
            raise _Evicted from None

    async def _wait_for(self, slot: Slot, progress: _Progress) -> None:
        # Among hanging monitors, another's first result matters more than this one's retry.
        yields = progress.failure_stands and slot.lane is Lane.HANGING
        seconds = (progress.expires - self._clock()) / SECOND
        place = 0 if slot.lane is Lane.ON_DEMAND else rank(progress.check)
        if yields or seconds <= 0 or not await self.slots.wait(slot, seconds, place):
            raise _NoSlot

    async def _measure(self, progress: _Progress) -> Row:
        spec, keep = progress.check.spec, progress.check.policy.whole_body
        started, began = self._clock(), self._loop.time()
        measurement = await (self._probe.probe(spec, keep_body=True) if keep else self._probe.probe(spec))
        seconds = self._loop.time() - began
        first_started = progress.failure.timestamp if progress.failure else started
        try:
            response = copy(measurement) if keep else None  # Judging drops the body.
            judgement = await judge_off_loop(spec, measurement)
            row = make_row(
                progress.check, measurement, judgement, started=first_started, attempts=progress.attempts + 1
            )
            if response and (text := await whole_body(spec, response)) is not None:
                row.body = text
        except CheckerError as error:
            error.sent = True
            raise
        progress.attempts += 1
        if progress.lane is not Lane.ON_DEMAND:
            failed = row.request_status == "error"
            self._habits.note(spec.id, seconds, failed=failed, hung=measurement.timed_out)
        return row


def _crash_key(check: Check) -> tuple[str, int, str]:
    return check.spec.id, check.cron_timestamp, check.policy.trigger
