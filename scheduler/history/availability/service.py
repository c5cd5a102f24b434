"""Availability, as the rest of the scheduler sees it. It never reads the row store after the backfill."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial

import numpy as np

from common.clock import DAY, HOUR, SECOND, Clock, floor
from common.errors import Unavailable
from common.tasks import retry_until
from scheduler.config.intervals import FOREVER, Intervals
from scheduler.config.model import Config
from scheduler.history.availability.backfill import Backfill, PastRounds
from scheduler.history.availability.calculation import MARGIN, Subject, timelines
from scheduler.history.availability.figures import Timeline, Times
from scheduler.history.availability.recorder import Recorder
from scheduler.history.availability.spans import LANE
from scheduler.history.base import Window
from scheduler.history.sql import availability as tables
from scheduler.history.sql.availability import Stored, Term
from scheduler.history.sql.samples import Array
from scheduler.history.sql.store import HISTORY_DAYS
from scheduler.state.alert_types import Incident
from scheduler.state.base import Database

log = logging.getLogger(__name__)

SAVE_EVERY = 5 * SECOND
"""So a crash turns at most this much of the rounds that it had decided into unobserved time."""
START_SECONDS = 2
"""How long a start waits for the database, or for the backfill, which then goes on."""
CELLS_AT_ONCE = 20_000
MONITORS_AT_ONCE = 2000
"""These bound the memory of one calculation, and how long it keeps the interpreter from checks."""


class Availability:
    """Its reads raise Unavailable while the state database cannot be read."""

    def __init__(
        self,
        db: Database,
        store: PastRounds,
        clock: Clock,
        retention_clock: Clock,
        raw_days: int | None = None,
    ) -> None:
        self.retention = (max(HISTORY_DAYS, raw_days or 0) + 1) * DAY
        """How long incidents must be kept: as long as history, which goes a whole day at a time."""
        self.recorder = Recorder(db)
        self.unsaved_incidents: Callable[[], Iterable[Incident]] = tuple
        self.config: Callable[[], Config] = lambda: self.recorder.config
        """The config in use, whose schedules hold the declared maintenance."""
        self.declared: Callable[[Sequence[str]], Mapping[str, tuple[Intervals, ...]]] = lambda keys: {}
        """The declared maintenance of monitors that are no longer in it."""
        self._db = db
        self._backfill = Backfill(db, store, self.recorder)
        self.clock = clock
        self._retention_clock = retention_clock
        self._started = self._pruned_at = clock()
        self._failing: set[str] = set()

    @property
    def catching_up(self) -> bool:
        """Whether time from before availability was recorded may still be missing from the figures."""
        return not self._backfill.done

    async def start(self) -> None:
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(START_SECONDS):
                await self.recorder.load()
                while self.catching_up and self.recorder.config.complete:
                    await self._backfill.step(self._started, self._horizon())

    async def run(self) -> None:
        while True:
            # The backfill leaves most of the time to checks and pages.
            await asyncio.sleep(0.1 if self.catching_up and not self._failing else SAVE_EVERY / SECOND)
            await self.save()

    async def save(self) -> None:
        """Write what has been observed, go on with the backfill, and delete what is too old."""
        with self._warning_once("cannot save observed time, so it waits in memory"):
            if not self.recorder.loaded:
                await self.recorder.load()
            await self.recorder.save()
            if self.catching_up and self.recorder.config.complete:
                with self._warning_once("cannot yet work out availability from before it was recorded"):
                    await self._backfill.step(self._started, self._horizon())
            if abs(self.clock() - self._pruned_at) >= HOUR:
                await self.recorder.prune(self._horizon())
                self._pruned_at = self.clock()

    async def close(self, deadline: float) -> None:
        """Save what is only in memory, trying until `deadline` if the database fails."""
        if not await retry_until(deadline, self.recorder.save):
            log.warning("stopping without saving observed time, so coverage will be lower than it was")

    def monitors(self, start: int, end: int) -> dict[str, Term]:
        """Return the latest term of every monitor that was active in a range, even if it has been removed."""
        self._require_loaded()
        end = min(end, self.clock() + 1)
        return {
            key: terms[-1]
            for key, terms in self.recorder.terms.items()
            for term in terms
            if start < end and term.start < end and (term.end is None or term.end > start)
        }

    async def totals(self, monitor_ids: Sequence[str], start: int, end: int) -> dict[str, Times]:
        """Return an entry for each monitor asked for. Time to come counts for nothing."""
        found = await self.timelines(monitor_ids, Window(start, end, end - start))
        return {key: timeline.total for key, timeline in found.items()}

    async def timelines(self, monitor_ids: Sequence[str], window: Window) -> dict[str, Timeline]:
        """Return each monitor's total and a bar for each step, as for `Window.last(90 * DAY, now)`."""
        self._require_loaded()
        now = min(self.clock(), LANE - MARGIN)
        edges = np.array([*window.starts, window.end]).clip(min(self._horizon(), now), now)
        keys = list(dict.fromkeys(monitor_ids))
        size = min(MONITORS_AT_ONCE, CELLS_AT_ONCE // len(edges))
        found: dict[str, Timeline] = {}
        read = partial(self._read, start=int(edges[0]) - MARGIN, end=int(edges[-1]) + MARGIN)

        async def work_out(some: Sequence[str], stored: Stored) -> list[Timeline]:
            return await asyncio.to_thread(timelines, self._subjects(some), stored, edges, now)

        stored = await read(keys[:size])
        for at in range(0, len(keys), size):  # Each part is read while the one before is worked out.
            some, following = keys[at : at + size], keys[at + size : at + 2 * size]
            stored, lines = await asyncio.gather(read(following), work_out(some, stored))
            found.update(zip(some, lines, strict=True))
        return found

    def _subjects(self, keys: Sequence[str]) -> list[Subject]:
        recorder, monitors, subjects = self.recorder, self.config().monitors, []
        as_it_was, last_had = cache(recorder.calendars.as_it_was), cache(recorder.calendars.schedule)
        removed = [key for key in keys if key not in monitors]
        declared = self.declared(removed) if removed else {}
        for key in keys:
            monitor, terms = monitors.get(key), recorder.terms.get(key, ())
            if monitor or not terms:
                present = monitor.schedule if monitor else None
            else:
                present = last_had(terms[-1].calendars, declared.get(key, ()))
            if present is None and len(terms) == 1 and not terms[0].calendars:  # as most monitors are
                subjects.append(Subject(terms, ()))
            else:
                subjects.append(Subject(terms, [as_it_was(term.calendars, present) for term in terms]))
        return subjects

    async def _read(self, keys: Sequence[str], start: int, end: int) -> Stored:
        """Memory is copied first, so that nothing is missed by being saved meanwhile."""
        if not (places := {key: place for place, key in enumerate(keys)}):
            return Stored(_table([]), _table([]))
        runs = [
            (places[run.monitor], run.start, run.first_due, run.end)
            for run in self.recorder.unsaved.values()
            if run.monitor in places
        ]
        unsaved = {
            (places[each.monitor_id], each.started_at, each.status == "down"): each
            for each in self.unsaved_incidents()
            if each.monitor_id in places
        }
        stored = await self._db.read(partial(tables.read, monitors=keys, start=start, end=end))
        saved = stored.incidents
        if unsaved:
            saved = saved[np.array([tuple(key) not in unsaved for key in saved[:, [0, 1, 3]].tolist()], bool)]
        incidents = [
            (place, began, FOREVER if each.ended_at is None else each.ended_at, down)
            for (place, began, down), each in unsaved.items()
            if not each.retracted
        ]
        return Stored(np.concatenate([stored.runs, _table(runs)]), np.concatenate([saved, _table(incidents)]))

    @contextmanager
    def _warning_once(self, words: str) -> Iterator[None]:
        """Log the first of a series of failures, and go on."""
        try:
            yield
        except Unavailable as error:
            if words not in self._failing:
                log.warning("%s: %s", words, error)
            self._failing.add(words)
        else:
            self._failing.discard(words)

    def _horizon(self) -> int:
        return max(0, floor(self._retention_clock() - self.retention, DAY) + DAY)

    def _require_loaded(self) -> None:
        if not self.recorder.loaded:
            raise Unavailable("the record of observed time has not been read from the database yet")


def _table(rows: Sequence[tuple[int, int, int, int]]) -> Array:
    return np.array(rows, np.int64).reshape(-1, 4)
