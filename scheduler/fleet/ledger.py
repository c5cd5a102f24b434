"""The accounts: for each region and minute, planned = done + missed + refused + invalid + outstanding."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import compress, count
from typing import Literal, NamedTuple

from common.clock import DAY, HOUR, MINUTE, SECOND, floor
from common.errors import Unavailable
from common.model.results import Stored, Verdict
from scheduler.batches import RegionBatch
from scheduler.config.intervals import FOREVER
from scheduler.fleet import clock_jumps
from scheduler.fleet.accounts import Account, add_up
from scheduler.fleet.ticks import Ticks
from scheduler.state.base import Database
from scheduler.state.ledger import Changes, LedgerRepository
from scheduler.state.progress import (
    MISSED,
    OUTSTANDING,
    ROW_LOST,
    UNPLANNED,
    BatchProgress,
    Key,
    Roster,
    Summary,
    Sums,
)

log = logging.getLogger(__name__)

RETENTION = 2 * DAY
OPEN_FOR = HOUR
"""After it is written off, how much longer a batch can still be corrected by a late verdict."""
MAX_AWAITING_ROWS = 16 << 20
"""Bytes of the batches that stay open longer, because rows of theirs have not been confirmed."""
BATCH_OVERHEAD = 2000
SAVE_SECONDS = 1


class Unfinished(NamedTuple):
    due: int
    monitor_id: str


class Ledger:
    """Works from memory, so that checks need no disk. `save` writes what has changed."""

    def __init__(self, db: Database) -> None:
        self.ticked_at = 0
        """What the clock said at the most recent tick, or 0 if there has been none."""
        self.definitions: bytes | None = None
        """The ticker's record of the monitor definitions that it has checked."""
        self._repository = LedgerRepository(db)
        self._loaded = False
        self._queue_survived = True
        self._open: dict[Key, BatchProgress] = {}
        self._extra: set[int] = set()
        self._changed: set[Key] = set()
        self._with_misses: set[int] = set()
        """The cronTimestamps in which checks were missed since `take_missed_rounds` last looked."""
        self._closed: set[int] = set()
        """The cronTimestamps of closed rounds, which are never used again."""
        self._unsaved: dict[Key, Summary] = {}
        """Closed batches that are still to be written."""
        self._hold_open: dict[Key, float] = {}
        """For each batch that was written off, the loop time before which it is not closed."""
        self._lost_in_restart: dict[Key, int] = {}
        """How many checks of each batch were written off because a restart lost them."""
        self._ticks = Ticks(RETENTION)
        self._saved_ticks: set[int] = set()
        self._saved_marks: tuple[int, bytes | None] = 0, None
        self._saving = asyncio.Lock()

    async def start(self, *, queue_survived: bool) -> None:
        """Read the saved accounts. If that fails, start without them: each `save` tries again."""
        self._queue_survived = queue_survived
        try:
            await self._load()
        except Unavailable as error:
            log.error("cannot read the ledger of planned checks; checks go on without it: %s", error)

    def open(self, batch: RegionBatch, roster: Roster, *, extra: bool = False) -> BatchProgress:
        """Enter a batch with its checks outstanding, unless it is there already, and return its progress."""
        key = batch.cron_timestamp, batch.region
        if key not in self._open:
            states = bytearray(len(roster.starts))
            for entry in batch.entries:
                states[entry.position] = OUTSTANDING
            self._open[key] = BatchProgress(roster, states, Sums(), extra=extra)
            if extra:
                self._extra.add(batch.cron_timestamp)
        self._changed.add(key)
        return self._open[key]

    def record(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            key = verdict.cron_timestamp, verdict.region
            if (progress := self._open.get(key)) and progress.record(verdict):
                self._changed.add(key)
                if verdict.outcome == "missed":
                    self._with_misses.add(verdict.cron_timestamp)

    def confirm(self, items: Iterable[Stored]) -> None:
        """Count as done the checks whose rows are stored."""
        for item in items:
            key = item.cron_timestamp, item.region
            if progress := self._open.get(key):
                progress.confirm(item.monitor_ids)
                self._changed.add(key)

    def changed(self, batch: RegionBatch) -> None:
        self._changed.add((batch.cron_timestamp, batch.region))
        self._with_misses.add(batch.cron_timestamp)

    def take_missed_rounds(self, monitor_ids: set[str]) -> set[str]:
        """Return those whose latest round has, since the last call, ended as missed in every region."""
        missed: dict[str, int] = {}
        for cron in sorted(self._with_misses):
            batches = [progress for key, progress in self._open.items() if key[0] == cron]
            for monitor_id in {each for batch in batches for each in batch.monitors_in(MISSED)} & monitor_ids:
                if all(batch.state_of(monitor_id) in (MISSED, UNPLANNED) for batch in batches):
                    missed[monitor_id] = cron
        self._with_misses.clear()
        latest = self.latest_rounds(missed, min(missed.values(), default=0) - 1)
        return {monitor_id for monitor_id, cron in missed.items() if latest[monitor_id] == cron}

    def write_off_overtaken(self, before: int) -> list[tuple[str, int, str]]:
        """Write off and return the old unheard checks whose monitors their region has probed since."""
        lost = []
        later: dict[str, list[BatchProgress]] = {}
        for (cron, region), progress in sorted(self._open.items(), reverse=True):
            if cron < before and (probed := later.get(region)):
                unheard = progress.monitors_in(OUTSTANDING)
                if ids := [each for each in unheard if any(p.state_of(each) > MISSED for p in probed)]:
                    progress.write_off(ids)
                    self._changed.add((cron, region))
                    lost += [(region, cron, monitor_id) for monitor_id in ids]
            if progress.sums.probed:
                later.setdefault(region, []).append(progress)
        return lost

    def age(self, now: int, patience: int) -> None:
        """Write off the checks that are still outstanding, and close batches that are older still."""
        running = asyncio.get_running_loop().time()
        close_by = min(now, self.ticked_at + 2 * MINUTE)  # only a tick notices that the clock has stepped
        awaiting_rows = 0
        for key, progress in sorted(self._open.items(), reverse=True):
            if now > key[0] + patience and not progress.settled:
                self._write_off(key)
                # The clock may only have jumped, with the verdicts still on their way.
                self._hold_open[key] = running + patience / SECOND
            if close_by > key[0] + patience + OPEN_FOR and running >= self._hold_open.get(key, 0):
                # Rows can wait in a checker for days, and their checks are done once they are written.
                if ROW_LOST in progress.states and close_by < key[0] + RETENTION:
                    awaiting_rows += len(progress.states) + BATCH_OVERHEAD
                    if awaiting_rows <= MAX_AWAITING_ROWS:
                        continue
                self._close(key, progress.summary())

    def open_batches(self, since: int) -> dict[Key, BatchProgress]:
        return {key: progress for key, progress in self._open.items() if key[0] >= since}

    def oldest_unfinished(self, now: int) -> dict[str, Unfinished]:
        """For each region that has one, the first check that is past its time and not yet heard of."""
        oldest: dict[str, Unfinished] = {}
        for (cron_timestamp, region), progress in self._open.items():
            if (first := progress.first_outstanding()) and (due := cron_timestamp + first[1]) <= now:
                check = Unfinished(due, first[0])
                oldest[region] = min(check, oldest.get(region, check))
        return oldest

    def overdue(self, now: int, limit_of: Callable[[str], int]) -> dict[str, Unfinished]:
        """For each region that has one, the unheard check that is furthest past its due time plus its limit.

        `limit_of` takes a monitor id, which may be that of a monitor since removed.
        """

        @cache
        def deadlines(roster: Roster) -> tuple[list[int], int]:
            each = [offset + limit_of(monitor_id) for monitor_id, offset in roster.starts]
            return each, min(each)

        worst: dict[str, int] = {}
        overdue: dict[str, Unfinished] = {}
        for (cron_timestamp, region), progress in sorted(self._open.items()):
            if cron_timestamp >= now or OUTSTANDING not in progress.states:
                continue
            each, soonest = deadlines(progress.roster)
            to_beat = worst.get(region, now) - cron_timestamp
            if soonest < to_beat and min(compress(each, unheard := progress.unheard())) < to_beat:
                position = min(compress(range(len(each)), unheard), key=each.__getitem__)
                monitor_id, offset = progress.roster.starts[position]
                worst[region] = cron_timestamp + each[position]
                overdue[region] = Unfinished(cron_timestamp + offset, monitor_id)
        return overdue

    async def accounts(
        self, since: int, by: Literal["region", "minute"], until: int = FOREVER
    ) -> list[Account]:
        """If the database cannot be read, these cover only the batches that are in memory."""
        return await asyncio.to_thread(add_up, await self._summaries(since, until), by)

    def own_timestamp(self, earliest: int, *, extra: bool) -> int:
        """The first cronTimestamp from `earliest` that belongs to no other round. Check ids are made of it.

        A scheduled round keeps its time, even after a restart, unless the clock was set back and a closed
        round has it. Extra rounds take odd times only to stay clear of scheduled rounds that are yet to
        come, which are even. To tell one from the other, ask `is_extra_round`.
        """
        taken = self._closed.union(cron for cron, _ in self._open) if extra else self._closed
        return next(cron for cron in count(earliest | extra, 2) if cron not in taken)

    def is_extra_round(self, cron_timestamp: int) -> bool:
        """Whether this is an open round that was planned outside the schedule, as after an edit."""
        return cron_timestamp in self._extra

    def latest_rounds(self, monitor_ids: Iterable[str], since: int) -> dict[str, int]:
        """For each monitor, the cronTimestamp of its latest round, or `since` if that is later."""
        batches = [
            (cron, progress) for (cron, _), progress in sorted(self._open.items())[::-1] if cron > since
        ]
        return {
            monitor_id: next(
                (cron for cron, progress in batches if progress.state_of(monitor_id) != UNPLANNED), since
            )
            for monitor_id in monitor_ids
        }

    def ticked(self, minute: int, now: int) -> None:
        self._ticks.minutes.add(minute)
        self.ticked_at = now

    def skipped_minutes(self, before: int) -> list[int]:
        return self._ticks.skipped(before)

    def was_slow(self, now: int) -> bool:
        """Whether a slow clock has just been corrected: closed rounds lie between the last tick and now."""
        return any(self.ticked_at + 2 * MINUTE < cron < now + MINUTE for cron in self._closed)

    def jump_ahead(self, old: int, now: int) -> None:
        self._ticks.jump_ahead(old, now)

    def drop_late_rounds(self, now: int) -> None:
        """Drop the latest rounds, if a slow clock made them too late for every checker."""
        batches = {key: progress.summary() for key, progress in self._open.items()}
        for key in clock_jumps.too_late(batches, was_slow=self.was_slow(now)):
            self._close(key, Summary())

    async def rewind(self, now: int) -> None:
        """Follow a clock that was set back, by closing the rounds of this minute and all later ones."""
        minute = floor(now, MINUTE)
        batches = await self._summaries(minute, FOREVER)
        for key, summary in clock_jumps.rewound(batches, self._lost_in_restart).items():
            self._close(key, summary)
        self._ticks.rewind(minute, clock_jumps.minutes_that_ran(batches))
        self.ticked_at = now

    async def save(self) -> None:
        """Return once every change so far is on disk. Callers that wait together share one commit."""
        async with self._saving:
            if not self._loaded:
                with suppress(Unavailable):
                    await self._load()
            await self._save()

    async def try_save(self) -> bool:
        """Save if that is quick, and otherwise leave the changes for a later save and return False."""
        try:
            async with asyncio.timeout(SAVE_SECONDS):
                await self.save()
            return True
        except Unavailable as error:
            log.error("cannot save the ledger of planned checks; checks go on: %s", error)
        except TimeoutError:
            log.warning("saving the ledger of planned checks is taking over %d s; checks go on", SAVE_SECONDS)
        return False

    async def prune(self, now: int) -> None:
        """Drop what is too old: from memory at once, and then from the database."""
        cut_off = now - RETENTION - HOUR
        self._unsaved = {key: summary for key, summary in self._unsaved.items() if key[0] >= cut_off}
        self._closed = {cron for cron in self._closed if cron >= cut_off}
        self._ticks.prune(cut_off)
        await self._repository.delete_before(cut_off)

    async def _load(self) -> None:
        saved = await self._repository.load()
        self._loaded = True
        self._closed |= saved.closed
        self._ticks.minutes |= saved.ticks
        self._saved_ticks |= saved.ticks
        self._saved_marks = saved.ticked_at, saved.definitions
        self.ticked_at = self.ticked_at or saved.ticked_at
        self.definitions = self.definitions or saved.definitions
        for key in saved.open.keys() - self._open.keys() - self._unsaved.keys():
            progress = self._open[key] = saved.open[key]
            if progress.extra:
                self._extra.add(key[0])
            progress.published &= self._queue_survived
            if not progress.published:
                self._lost_in_restart[key] = progress.summary().outstanding
                self._write_off(key)

    async def _save(self) -> None:
        keys, self._changed = self._changed & self._open.keys(), set()
        closed, ticks, marks = (
            self._unsaved.copy(),
            self._ticks.minutes.copy(),
            (self.ticked_at, self.definitions),
        )
        if not keys and not closed and ticks == self._saved_ticks and marks == self._saved_marks:
            return
        changes = Changes(
            open={key: self._open[key] for key in keys},
            closed=closed,
            new_ticks=ticks - self._saved_ticks,
            dropped_ticks=self._saved_ticks - ticks,
            ticked_at=self.ticked_at,
            definitions=None if self.definitions == self._saved_marks[1] else self.definitions,
        )
        try:
            await self._repository.save(changes)
        except BaseException:
            self._changed |= keys
            raise
        self._saved_ticks, self._saved_marks = ticks, marks
        self._unsaved = {key: summary for key, summary in self._unsaved.items() if closed.get(key) != summary}

    async def _summaries(self, since: int, until: int) -> dict[Key, Summary]:
        unsaved = self._unsaved.copy()  # a save may take these away while the read misses them
        batches: dict[Key, Summary] = {}
        with suppress(Unavailable):
            batches = await self._repository.summaries(since, until)
        batches |= {key: s for key, s in (unsaved | self._unsaved).items() if since <= key[0] <= until}
        return batches | {key: t.summary() for key, t in self._open.items() if since <= key[0] <= until}

    def _write_off(self, key: Key) -> None:
        self._open[key].write_off()
        self._changed.add(key)

    def _close(self, key: Key, summary: Summary) -> None:
        for by_key in (self._open, self._hold_open, self._lost_in_restart):
            by_key.pop(key, None)
        self._extra.discard(key[0])
        self._closed.add(key[0])
        self._unsaved[key] = summary
