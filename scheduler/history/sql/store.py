"""Rows in a database: what the scheduler's `/v0/events` writes, and the history read from it."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from common.clock import DAY, HOUR, Clock, floor
from common.errors import BadInput, Unavailable
from common.tasks import wait_for
from scheduler.conditions import Condition
from scheduler.history import intake
from scheduler.history.base import MonitorHistory, ReportPage, Uptime, Window
from scheduler.history.sql import months, pruning, reads, reserve, writes
from scheduler.history.sql.dialects import dialect
from scheduler.history.sql.disk import Disk
from scheduler.history.sql.schema import BULKY, MIGRATIONS, PART
from scheduler.history.sql.templates import Templates
from scheduler.settings import SchedulerSettings
from scheduler.state.base import Connection, Database, T, Work
from scheduler.state.opening import open_database
from scheduler.state.sqlite import SqliteDatabase

log = logging.getLogger(__name__)

RAW_DAYS = 7
FAILED_DAYS = 90
HISTORY_DAYS = 400
FOLD_AFTER_ROWS = 50_000
"""Recent samples are indexed by monitor, which is cheap to write only while there are few."""
_LARGEST_WRITE = 10_000_000
_TIDY_EVERY_SECONDS = 600
_MEASURE_EVERY_SECONDS = 10


class SqlStore:
    """Keeps rows for `raw_days`, failed ones for FAILED_DAYS if longer, and history for `history_days`.

    Ages are taken from `retention_clock`, by default `clock`. Closing the store closes `db`.
    """

    def __init__(
        self,
        db: Database,
        clock: Clock,
        *,
        raw_days: int = RAW_DAYS,
        history_days: int = HISTORY_DAYS,
        retention_clock: Clock | None = None,
    ) -> None:
        if raw_days < 1 or history_days < 1:
            db.close()
            raise BadInput("rows and history must be kept for at least 1 day")
        self._clock = clock
        self._retention_clock = retention_clock or clock
        self._raw_days = raw_days
        self._history_days = max(history_days, raw_days)
        self._unfolded = 0
        self._fold_due = asyncio.Event()
        self._adding = asyncio.Lock()
        self._templates = Templates()
        self._db = db
        self._db.migrate(PART, MIGRATIONS)

    async def insert(self, ndjson: bytes) -> tuple[int, int]:
        """Commit rows and return (successful, quarantined). After Unavailable it is safe to repeat."""
        counts = [await self._insert(part) for part in intake.parts(ndjson, self._largest_write())]
        return sum(successful for successful, _ in counts), sum(quarantined for _, quarantined in counts)

    def conditions(self) -> list[Condition]:
        return self._db.conditions()

    async def maintain(self) -> None:
        """Watch the disk, and tidy now and then, until cancelled."""
        for turn in itertools.count():
            try:
                due = self._fold_due.is_set() or turn % (_TIDY_EVERY_SECONDS // _MEASURE_EVERY_SECONDS) == 0
                await (self.tidy() if due else self._make_room())
            except Unavailable as error:
                self._fold_due.clear()
                log.warning("cannot tidy the row store: %s", error)
            await wait_for(self._fold_due, _MEASURE_EVERY_SECONDS)

    async def tidy(self) -> None:
        """Prune and roll up. Inserts run between the transactions."""
        now = self._retention_clock()
        prune = partial(
            pruning.expired,
            passed_before=now - self._raw_days * DAY,
            failed_before=now - max(self._raw_days, FAILED_DAYS) * DAY,
            horizon=self._horizon(),
        )
        # Pruning is first, since the rest may need the room that it makes.
        await self._repeat(prune, in_place=True)
        await self._make_room()
        await self._fold()
        await self._repeat(self._convert)
        await self._repeat(prune, in_place=True)
        # A day's last rows arrive a little after it ends.
        await self._repeat(partial(writes.seal, before=now - HOUR))
        await self._repeat(partial(months.backfill, before=now - HOUR))

    def close(self) -> None:
        self._db.close()

    async def monitor(self, monitor_id: str, window: Window, region: str | None = None) -> MonitorHistory:
        return await self._read(lambda db: reads.monitor_history(db, monitor_id, window, region))

    async def uptime(self, monitor_ids: Sequence[str], window: Window) -> dict[str, Uptime]:
        return await self._read(lambda db: reads.uptime(db, monitor_ids, window))

    async def report(self, start: int, end: int, *, by_region: bool = False, after: str = "") -> ReportPage:
        window = Window(start, end, end - start)
        return await self._read(lambda db: reads.report(db, after, window, by_region, self._clock))

    async def preflight_rows(self, monitor_id: str) -> int:
        return await self._read(lambda db: reads.preflight_rows(db, monitor_id))

    async def monitors_after(self, after: str, limit: int) -> list[str]:
        """The next monitors that have samples, by id."""
        return await self._read(lambda db: reads.monitors_after(db, after, limit))

    async def rounds(self, monitor_id: str, start: int, end: int) -> reads.Rounds:
        return await self._read(lambda db: reads.rounds(db, monitor_id, start, end))

    async def _insert(self, ndjson: bytes) -> tuple[int, int]:
        now = max(self._clock(), self._retention_clock())
        batch = await asyncio.to_thread(intake.parse, ndjson, now)
        add = partial(writes.add, batch=batch, templates=self._templates, now=now, horizon=self._horizon())
        async with self._adding:
            await self._make_room(len(ndjson))
            successful = await self._write(add)
        if batch.quarantined:
            log.warning("quarantined %d rows, the last because: %s", batch.quarantined, batch.reasons[-1][0])
        self._unfolded += successful
        if self._unfolded >= FOLD_AFTER_ROWS:
            self._fold_due.set()
        return successful, batch.quarantined

    def _largest_write(self) -> int:
        return _LARGEST_WRITE

    async def _make_room(self, size: int = 0) -> None:
        """Prepare the disk for this many bytes of rows. A database server looks after its own."""

    def _convert(self, db: Connection) -> bool:
        return writes.convert(db, self._templates, self._clock())

    async def _repeat(self, step: Work[bool], *, in_place: bool = False) -> None:
        while await self._write(step, in_place=in_place):
            if self._fold_due.is_set():
                await self._fold()

    async def _fold(self) -> None:
        self._unfolded = 0
        self._fold_due.clear()
        after: tuple[str, int] | None = ("", 0)
        while after:
            after = await self._write(partial(writes.fold, after=after))

    async def _read(self, work: Work[T]) -> T:
        return await self._db.read(partial(_tuned, work, writing=False))

    async def _write(self, work: Work[T], *, in_place: bool = False) -> T:
        return await self._db.write(partial(_tuned, work, writing=True), in_place=in_place)

    def _horizon(self) -> int:
        return floor(self._retention_clock() - self._history_days * DAY, DAY)


class SqliteStore(SqlStore):
    """A store in a file of its own. It keeps less if the disk is short."""

    def __init__(self, path: Path, clock: Clock, **retention: Any) -> None:
        self._disk = Disk(path, clock)
        self._file = SqliteDatabase(path, clock, bulky=BULKY, free_pages=reserve.free_pages)
        super().__init__(self._file, clock, **retention)

    def conditions(self) -> list[Condition]:
        return [*self._disk.conditions(), *super().conditions()]

    def _largest_write(self) -> int:
        return self._disk.largest_write()

    async def _write(self, work: Work[T], *, in_place: bool = False) -> T:
        return await super()._write(work, in_place=in_place or self._disk.full)

    async def _make_room(self, size: int = 0) -> None:
        step = partial(reserve.make_room, disk=self._disk, size=size, convert=self._convert)
        while await self._write(step, in_place=True):
            pass
        if self._disk.should_release():
            with suppress(Unavailable):  # Not every file system has holes, and rows may still fit.
                await self._file.release_free_pages()
        if size:
            self._disk.require(size)


def open_store(
    settings: SchedulerSettings,
    clock: Clock,
    retention_clock: Clock | None = None,
    fence: Callable[[Database], Database] = lambda db: db,
) -> SqlStore:
    """Open the store in PostgreSQL if DATABASE_URL is set, and otherwise in DATA_DIR."""
    days = settings.raw_days or RAW_DAYS
    if settings.database_url:
        return SqlStore(
            fence(open_database(settings, "rows", clock)),
            clock,
            raw_days=days,
            retention_clock=retention_clock,
        )
    return SqliteStore(settings.data_dir / "rows.db", clock, raw_days=days, retention_clock=retention_clock)


def _tuned(work: Work[T], db: Connection, *, writing: bool) -> T:
    dialect(db).tune(db, writing=writing)
    return work(db)
