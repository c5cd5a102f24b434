"""Rows in a SQLite file: what the scheduler's `/v0/events` writes, and the history read from it."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from common.clock import DAY, HOUR, Clock, floor
from common.errors import BadInput, Unavailable
from common.tasks import wait_for
from scheduler.store import intake, reads, writes
from scheduler.store.database import Database
from scheduler.store.history import MonitorHistory, ReportPage, Uptime, Window
from scheduler.store.schema import MIGRATIONS

log = logging.getLogger(__name__)

RAW_DAYS = 7
HISTORY_DAYS = 400
FOLD_AFTER_ROWS = 50_000
"""Recent samples are indexed by monitor, which is cheap to write only while there are few."""
_TIDY_EVERY_SECONDS = 600


class SqliteStore:
    """Keeps whole rows for `raw_days`, and uptime and percentiles for `history_days`."""

    def __init__(
        self, path: Path, clock: Clock, *, raw_days: int = RAW_DAYS, history_days: int = HISTORY_DAYS
    ) -> None:
        if raw_days < 1 or history_days < 1:
            raise BadInput("rows and history must be kept for at least 1 day")
        self._clock = clock
        self._raw_days = raw_days
        self._history_days = max(history_days, raw_days)
        self._unfolded = 0
        self._crowded = asyncio.Event()
        self._db = Database(path)
        self._db.migrate("rows", MIGRATIONS)

    async def insert(self, ndjson: bytes) -> tuple[int, int]:
        """Returns (successful, quarantined) once committed. Raises Unavailable, with nothing written."""
        now = self._clock()
        batch = await asyncio.to_thread(intake.parse, ndjson, now)
        successful = await self._db.write(partial(writes.add, batch=batch, now=now, horizon=self._horizon()))
        if batch.quarantined:
            log.warning("quarantined %d rows, the last because: %s", batch.quarantined, batch.reasons[-1][0])
        self._unfolded += successful
        if self._unfolded >= FOLD_AFTER_ROWS:
            self._crowded.set()
        return successful, batch.quarantined

    async def maintain(self) -> None:
        """Tidy now and then, until cancelled."""
        while True:
            try:
                await self.tidy()
            except Unavailable as error:
                log.warning("cannot tidy the row store: %s", error)
            await wait_for(self._crowded, _TIDY_EVERY_SECONDS)

    async def tidy(self) -> None:
        """Roll up and prune. Answers are the same before and after; inserts run between the transactions."""
        await self._fold()
        now = self._clock()
        prune = partial(writes.prune, rows_before=now - self._raw_days * DAY, horizon=self._horizon())
        # A day's last rows arrive a little after it ends.
        for chore in (prune, partial(writes.seal, before=now - HOUR)):
            while await self._db.write(chore):
                if self._crowded.is_set():
                    await self._fold()

    def close(self) -> None:
        self._db.close()

    async def monitor(self, monitor_id: str, window: Window, region: str | None = None) -> MonitorHistory:
        return await self._db.read(lambda db: reads.monitor_history(db, monitor_id, window, region))

    async def uptime(self, monitor_ids: Sequence[str], window: Window) -> dict[str, Uptime]:
        return await self._db.read(lambda db: {id: reads.uptime(db, id, window) for id in monitor_ids})

    async def report(self, start: int, end: int, *, by_region: bool = False, after: str = "") -> ReportPage:
        window = Window(start, end, end - start)
        return await self._db.read(lambda db: reads.report(db, after, window, by_region, self._clock))

    async def canaries(self, monitor_id: str) -> int:
        return await self._db.read(lambda db: reads.canaries(db, monitor_id))

    async def _fold(self) -> None:
        self._unfolded = 0
        self._crowded.clear()
        after: tuple[str, int] | None = ("", 0)
        while after:
            after = await self._db.write(partial(writes.fold, after=after))

    def _horizon(self) -> int:
        return floor(self._clock() - self._history_days * DAY, DAY)
