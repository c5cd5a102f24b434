"""Says when each minute's tick is due, by the wall clock."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.cron import CronTrigger

from common.clock import MINUTE, SECOND, Clock, floor, format_duration
from scheduler.ticker import LEAD, open_minutes

log = logging.getLogger(__name__)

LOOK_EVERY = 5 * SECOND
STEP = 30 * SECOND
_ON_THE_MINUTE = CronTrigger(second=(MINUTE - LEAD) // SECOND, timezone=UTC)


class Trigger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due: asyncio.Queue[int] = asyncio.Queue()
        self._timer = AsyncIOScheduler(timezone=UTC)
        self._job = self._timer.add_job(self._fire, _ON_THE_MINUTE, misfire_grace_time=None)

    @contextmanager
    def armed(self) -> Iterator[None]:
        self._timer.start()
        try:
            yield
        finally:
            self._timer.shutdown(wait=False)

    async def next_minute(self) -> int:
        while True:
            expected = self._clock() + LOOK_EVERY
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_EVERY / SECOND):
                    return await self._due.get()
            if abs(step := self._clock() - expected) > STEP:
                self._start_over(step)

    def _start_over(self, step: int) -> None:
        """APScheduler would wait for the clock to get back to where it was, however far that is."""
        how = "jumped ahead, as after a sleep," if step > 0 else "was set back"
        log.warning("the clock %s by %s", how, format_duration(floor(abs(step), SECOND)))
        self._job.reschedule(_ON_THE_MINUTE)
        for minute in open_minutes(self._clock()):
            self._due.put_nowait(minute)

    async def _fire(self) -> None:
        # APScheduler swallows a job's errors and skips one that still runs, so this only asks for a tick.
        self._due.put_nowait(floor(self._clock() + LEAD + SECOND, MINUTE))
