"""Says when each minute's tick is due, by the wall clock."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.cron import CronTrigger

from common.clock import MINUTE, SECOND, Clock, floor
from scheduler.ticker import LEAD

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
        return await self._due.get()

    async def _fire(self) -> None:
        # APScheduler swallows a job's errors and skips one that still runs, so this only asks for a tick.
        self._due.put_nowait(floor(self._clock() + LEAD + SECOND, MINUTE))
