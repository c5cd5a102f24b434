"""The tick: plan a minute, enter it in the ledger, and publish each region on its own."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from common.clock import MINUTE, SECOND, Clock, floor, iso
from common.model.packs import Header
from common.model.spec import Spec
from common.transports.base import topic_name
from scheduler.batches import HALF_MINUTE, Entry, RegionBatch, batches_of, messages_by_topic, respread
from scheduler.conditions import Condition
from scheduler.config.model import Monitor
from scheduler.fleet.ledger import RETENTION, Ledger
from scheduler.fleet.routing import Router
from scheduler.planning import definitions
from scheduler.planning.clock_steps import STEP, Steps, elapsed_time
from scheduler.planning.planner import Planner
from scheduler.state.progress import BatchProgress, Roster

log = logging.getLogger(__name__)

LEAD = 5 * SECOND
"""How long before its minute the tick fires."""
WRITE_OFF_AFTER = 15 * MINUTE
EDIT_NOTICED_WITHIN = 2 * MINUTE
"""The longest from `configure` until `check_changed` sees the edit, which may wait for a publish."""
RECHECK_ABOVE = 2 * MINUTE
"""A monitor with a longer interval gets an extra round after one that every region missed."""
EXTRA_CHECK_EVERY = 5
"""Milliseconds between the starts of extra checks, unless that would overrun the window."""


def open_minutes(now: int) -> list[int]:
    """The current minute, and the next if its tick is due."""
    return sorted({floor(now, MINUTE), floor(now + LEAD, MINUTE)})


class _Monitors(NamedTuple):
    planner: Planner
    roster: Roster
    definitions: definitions.Definitions
    specs: Mapping[str, Spec]
    """What the entries and digests were made from."""
    long_intervals: set[str]
    """The monitors with an interval above RECHECK_ABOVE."""


def _plan_monitors(monitors: Sequence[Monitor], window: int, key: str, before: _Monitors) -> _Monitors:
    """Encode and digest only the specs that are new since `before`.

    Specs are immutable, and an edit of a set keeps the objects of those that it leaves alone.
    """
    specs = {m.id: m.spec for m in monitors}
    same = {id: known for id, known in before.definitions.items() if specs.get(id) is before.specs[id]}
    planner = Planner(monitors, window, (entry for entry in before.planner.entries if entry.id in same))
    long_intervals = {entry.id for entry in planner.entries if entry.interval > RECHECK_ABOVE}
    defined = definitions.define(monitors, key, same)
    return _Monitors(planner, _roster(planner.entries), defined, specs, long_intervals)


def _roster(entries: Iterable[Entry]) -> Roster:
    return Roster([(entry.id, entry.offset) for entry in entries])


def _moved_into_the_past(monitor_ids: set[str], old: Planner | None, new: Planner, now: int) -> set[str]:
    """Those that the new planner puts in a minute that has had its tick, unless the old one checked them.

    The old planner is unknown after a restart. One check too many is then better than none.
    """
    skipped = set()
    for ticked in open_minutes(now):
        before = old.minutes(monitor_ids, ticked) if old else {}
        for monitor_id, minute in new.minutes(monitor_ids, ticked).items():
            was = before.get(monitor_id)
            checked = was is not None and (was == minute or was < now - EDIT_NOTICED_WITHIN)
            if minute <= ticked and not checked:
                skipped.add(monitor_id)
    return skipped


class Ticker:
    def __init__(self, ledger: Ledger, router: Router, window: int, clock: Clock, key: str = "") -> None:
        """`key` keys the digests of monitor definitions. It should be a secret that outlasts a restart."""
        self.last_minute = 0
        self._started_at = clock()
        self._ledger = ledger
        self._router = router
        self._window = window
        self._clock = clock
        self._key = key
        self._steps = Steps(clock, elapsed_time)
        self._steps_seen = 0
        self._starting = True
        self._following = asyncio.Lock()
        self._began = 0
        """On a first start, the time before which no check is planned."""
        self._run_all_at = 0
        """The cronTimestamp of the round that stands in for all earlier ones."""
        self._pending: set[str] = set()
        """Monitors whose extra check is still to be published."""
        self._checked: definitions.Definitions | None = None
        self._checked_planner: Planner | None = None
        self._checking = asyncio.Lock()
        self._underway: set[int] = set()
        self._current = _Monitors(Planner((), window), _roster(()), {}, {}, set())

    def configure(self, monitors: Iterable[Monitor]) -> None:
        """Safe to call from another thread."""
        self._current = _plan_monitors(list(monitors), self._window, self._key, self._current)
        if self._router.failing:
            # A topic that is no longer used would count as failing for good.
            uses = {(entry.regions, entry.interval == HALF_MINUTE) for entry in self.planner.entries}
            used = {topic_name(region, half_minute=half) for regions, half in uses for region in regions}
            self._router.forget_failures(keep=used)

    def reschedule(self, monitors: Mapping[str, Monitor]) -> None:
        """Like `configure`, for the same monitors with other declared maintenance."""
        self._current = self._current._replace(planner=self.planner.rescheduled(monitors))

    @property
    def planner(self) -> Planner:
        return self._current.planner

    @property
    def longest_check(self) -> int:
        return self.planner.longest_check

    @property
    def patience(self) -> int:
        """How long after its cronTimestamp a check is written off."""
        return WRITE_OFF_AFTER + self._window + self.longest_check

    def conditions(self) -> Iterator[Condition]:
        if self._clock() > (last := self.last_minute or self._started_at) + 3 * MINUTE:
            yield Condition("tick", "", last, f"no tick since {iso(last)}", "restart the scheduler")

    async def resume(self) -> None:
        """Publish what is left of the current minute, and check the monitors that changed while we were away.

        On a first start, or after `run_all_now`, this minute's earlier checks are left out.
        """
        await self._follow_clock()
        now = self._clock()
        if self._run_all_at or not self._ledger.ticked_at:
            self._began = now + SECOND
        if not self._run_all_at and now - self._ledger.ticked_at > RETENTION:
            self._check_long_intervals_soon()
        await asyncio.gather(*map(self._tick, open_minutes(now)), self.check_changed())

    async def catch_up(self) -> None:
        """Account for minutes that had no tick, and publish their checks that are still in time."""
        await self._follow_clock()
        steps_seen = self._steps_seen
        if skipped := self._ledger.skipped_minutes(floor(self._clock(), MINUTE)):
            log.warning("minutes that had no tick: %d, from %s", len(skipped), iso(skipped[-1]))
        for minute in skipped:
            await self._tick(minute)
            await self._follow_clock()
            if self._steps_seen != steps_seen:
                return
            self._ledger.age(self._clock(), self.patience)

    async def tick(self, minute: int) -> bool:
        """Publish whatever of this minute has not been. False if some region could not be reached."""
        await self._follow_clock()
        self._pending |= self._ledger.take_missed_rounds(self._current.long_intervals)
        if self._pending and not self._checking.locked():
            return (await asyncio.gather(self._tick(minute), self.check_changed()))[0]
        return await self._tick(minute)

    async def check_changed(self) -> None:
        """Give one extra check to each monitor that is new, or has a new request, assertion or region.

        So too if an edit of its calendars has moved this interval's check into the past.
        One whose calendar is closed, or that cannot be published, is tried again at each tick.
        """
        await self._follow_clock()
        async with self._checking:
            planner, _, current, *_ = self._current
            if self._checked is None:
                saved = self._ledger.definitions
                self._checked = current if saved is None else definitions.decode(saved)
            wanted = (self._pending & current.keys()) | definitions.changed(self._checked, current)
            if ids := definitions.with_new_calendars(self._checked, current):
                old, now = self._checked_planner, self._clock()
                wanted |= await asyncio.to_thread(_moved_into_the_past, ids, old, planner, now)
            self._checked, self._checked_planner, self._pending = current, planner, set()
            closed = planner.closed(self._clock())
            entries = [entry for entry in planner.entries if entry.id in wanted]
            unsent = await self._publish_extra([entry for entry in entries if entry.schedule not in closed])
            self._pending |= unsent | {entry.id for entry in entries if entry.schedule in closed}
            # The others have a check of their own within a minute of the next tick.
            self._pending &= {entry.id for entry in self.planner.entries if entry.interval > MINUTE}
            await self._record_checked(current)

    async def check_soon(self, monitor_ids: Iterable[str]) -> None:
        """Give each of these monitors one extra check, as if it had changed."""
        self._pending.update(monitor_ids)
        await self.check_changed()

    async def run_all_now(self) -> None:
        """Publish one extra check of every monitor whose calendar is open.

        It stands in for the earlier rounds that are still to be published. Rounds are ranked by their
        cronTimestamp, so a check of one of those would start later and yet be ignored as older.
        """
        await self._follow_clock()
        planner, _, current, *_ = self._current
        self._checked, self._checked_planner, self._pending = current, planner, set()
        self._run_all_at = self._ledger.own_timestamp(self._clock(), extra=True)
        closed = planner.closed(self._run_all_at)
        await self._publish_extra_round(
            self._run_all_at, [e for e in planner.entries if e.schedule not in closed]
        )
        await self._record_checked(current)

    async def _record_checked(self, current: definitions.Definitions) -> None:
        checked = {key: definition for key, definition in current.items() if key not in self._pending}
        self._ledger.definitions = definitions.encode(checked)
        await self._ledger.try_save()

    def _check_long_intervals_soon(self) -> None:
        """Give an extra check to monitors with long intervals, whose own may have been jumped over."""
        self._pending |= {entry.id for entry in self.planner.entries if entry.interval > MINUTE}

    async def _follow_clock(self) -> None:
        """Correct the ledger if the clock has stepped, or has been set back since the last run."""
        async with self._following:
            step, now = self._steps.take(), self._clock()
            starting, self._starting = self._starting, False
            if step < 0 or now < self._ledger.ticked_at - STEP:
                log.warning("the clock is behind the last tick; minutes that repeat are checked again")
                await self._ledger.rewind(now)
            elif step:
                self._ledger.jump_ahead(now - step, now)
                self._ledger.drop_late_rounds(now)
            else:
                if starting and self._ledger.was_slow(now):
                    self._ledger.drop_late_rounds(now)  # it was corrected during a restart
                return
            self._steps_seen += 1
            self._began = self._run_all_at = self.last_minute = 0
            self._router.forget_failures()
            self._check_long_intervals_soon()

    async def _tick(self, minute: int) -> bool:
        if minute in self._underway:
            return True
        self._underway.add(minute)
        steps_seen = self._steps_seen
        try:
            batches, roster = await self._plan(minute)
            self._ledger.ticked(minute, self._clock())
            return await self._publish_batches(batches, roster, self._window)
        finally:
            self._underway.discard(minute)
            if self._steps_seen == steps_seen:
                self.last_minute = max(self.last_minute, minute)

    async def _plan(self, minute: int) -> tuple[list[RegionBatch], Roster]:
        current = None
        while current is not self._current:  # a plan of old definitions would outrank their extra check
            current = self._current
            batches = await asyncio.to_thread(current.planner.plan, minute)
        if floor(self._began - SECOND, MINUTE) <= minute < self._began:
            batches = [
                b._replace(entries=[e for e in b.entries if b.cron_timestamp + e.offset >= self._began])
                for b in batches
                if b.cron_timestamp > self._run_all_at
            ]
        # A minute that comes round again, after the clock was set back, needs check ids of its own.
        batches = [
            b._replace(cron_timestamp=self._ledger.own_timestamp(b.cron_timestamp, extra=False))
            for b in batches
        ]
        return batches, self._current.roster

    async def _publish_extra(self, entries: Sequence[Entry]) -> set[str]:
        """Returns the ids of the monitors that may not have been published.

        Rounds are ranked by their cronTimestamp, so each check follows the latest that its monitor has.
        """
        latest = self._ledger.latest_rounds((entry.id for entry in entries), self._clock())
        groups: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in entries:
            groups[latest[entry.id]].append(entry)
        sent = await asyncio.gather(*(self._publish_extra_round(*group) for group in groups.items()))
        return {e.id for group, ok in zip(groups.values(), sent, strict=True) if not ok for e in group}

    async def _publish_extra_round(self, earliest: int, entries: Sequence[Entry]) -> bool:
        window = min(self._window, EXTRA_CHECK_EVERY * len(entries))
        entries = respread(entries, window)
        batches = batches_of(self._ledger.own_timestamp(earliest, extra=True), entries)
        return await self._publish_batches(batches, _roster(entries), window, extra=True)

    async def _publish_batches(
        self, batches: list[RegionBatch], roster: Roster, window: int, *, extra: bool = False
    ) -> bool:
        opened = [(b, self._ledger.open(b, roster, extra=extra)) for b in batches if b.entries]
        await self._ledger.try_save()
        unpublished = [(b, progress) for b, progress in opened if not progress.published]
        # Earlier rounds come first, and each region's packs leave as soon as they are made.
        sent = await asyncio.gather(
            *(self._publish_batch(b, progress, window) for b, progress in unpublished)
        )
        return all(sent)

    async def _publish_batch(self, batch: RegionBatch, progress: BatchProgress, window: int) -> bool:
        region, cron_timestamp, entries = batch
        late_by = self._clock() - cron_timestamp
        if late_by > 0:
            replaced = cron_timestamp < self._run_all_at
            too_late = {e.id for e in entries if replaced or e.offset + e.interval < late_by}
            progress.write_off(too_late)
            entries = [entry for entry in entries if entry.id not in too_late]
        by_topic = await asyncio.to_thread(messages_by_topic, Header(region, cron_timestamp, window), entries)
        sent = await asyncio.gather(
            *(self._router.publish_with_retries(region, *item) for item in by_topic.items())
        )
        progress.published = all(sent)
        if not progress.published:
            progress.write_off()
        self._ledger.changed(batch)
        await self._ledger.try_save()
        return progress.published
