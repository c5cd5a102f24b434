"""Works out, once, the time from before availability was recorded, from the stored samples and incidents."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from common.clock import DAY, MINUTE, SECOND
from scheduler.config.model import AlertRule, Monitor
from scheduler.history.availability.recorder import Recorder
from scheduler.history.availability.spans import Spans
from scheduler.history.sql import availability as tables
from scheduler.history.sql.availability import Term
from scheduler.history.sql.reads import NO_ROUNDS, Rounds
from scheduler.history.sql.samples import Array
from scheduler.state.base import Database

log = logging.getLogger(__name__)

SAMPLED_A_STEP = 25
MONITORS_A_STEP = 2000
SHORTEST_INTERVAL = 30 * SECOND
STEADY_GAPS = 3
"""This many equal gaps between a day's rounds show what the interval was on that day."""


class PastRounds(Protocol):
    """Wherever the rows are. Its methods raise Unavailable."""

    async def monitors_after(self, after: str, limit: int) -> list[str]:
        """The next monitors that have rounds, by id."""

    async def rounds(self, monitor_id: str, start: int, end: int) -> Rounds: ...


class Backfill:
    def __init__(self, db: Database, store: PastRounds, recorder: Recorder) -> None:
        self._db = db
        self._store = store
        self._recorder = recorder
        self._until = 0
        self._after: str | None = ""

    @property
    def done(self) -> bool:
        return self._after is None

    async def step(self, started: int, horizon: int) -> None:
        """Do the next few monitors. Raises Unavailable, and may then be repeated."""
        if not self._until:
            self._until, self._after = await self._db.write(partial(tables.begin_backfill, now=started))
        if (after := self._after) is None:
            return
        sampled = await self._store.monitors_after(after, SAMPLED_A_STEP)
        keys = sorted({key for key in self._recorder.config.monitors if key > after}.union(sampled))
        size = keys.index(sampled[-1]) + 1 if len(sampled) == SAMPLED_A_STEP else len(keys) + 1
        size = min(size, MONITORS_A_STEP)
        keys, last = keys[:size], keys[size - 1] if size <= len(keys) else None
        incidents = defaultdict(list)
        read = partial(tables.incident_times, monitors=keys or [""], before=self._until)
        for key, start, end in await self._db.read(read):
            incidents[key].append((start, end or self._until))
        runs: list[Any] = []
        outages: list[Any] = []
        for key in sorted({*sampled, *incidents}.intersection(keys)):
            own_runs, own_outages = await self._work_out(key, key in sampled, incidents[key], horizon)
            runs += own_runs
            outages += own_outages
        await self._recorder.save()
        await self._db.write(partial(tables.save_backfill, runs=runs, outages=outages, last_monitor=last))
        self._after = last
        if last is None and (after or runs):
            log.info("availability has been worked out for the time before it was recorded")

    async def _work_out(
        self, key: str, sampled: bool, incidents: Sequence[tuple[int, int]], horizon: int
    ) -> tuple[list[Any], list[Any]]:
        """Give the monitor a term for its past, and return the rows of its runs and outages."""
        recorder = self._recorder
        monitor, terms = recorder.config.monitors.get(key), recorder.terms.get(key)
        has_past = sampled and horizon < self._until
        rounds = await self._store.rounds(key, horizon, self._until) if has_past else NO_ROUNDS
        intervals, runs, outages = await asyncio.to_thread(read_rounds, rounds, monitor, incidents)
        evidence = [*rounds.cron[:1].tolist(), *runs.edges.tolist(), *(at for i in incidents for at in i)]
        if evidence and (not terms or min(evidence) < terms[0].start):
            end = terms[0].start if terms and terms[0].start < self._until + MINUTE else max(evidence)
            interval = monitor.spec.interval if monitor else int(np.append(MINUTE, intervals)[-1])
            calendars = recorder.calendars.digest(monitor.schedule if monitor else None)
            labels = (monitor.tags, monitor.slo) if monitor else ((), None)
            start = min(evidence)
            recorder.put(Term(key, start, max(start, min(end, self._until)), interval, calendars, *labels))
        # A sample does not say when in its interval the check was due, so the latest time is assumed.
        firsts = runs.starts + intervals[rounds.cron.searchsorted(runs.starts)] - 1
        return _rows(key, runs.starts, firsts, runs.ends), _rows(key, outages.starts, outages.ends)


def read_rounds(
    rounds: Rounds, monitor: Monitor | None, incidents: Sequence[tuple[int, int]]
) -> tuple[Array, Spans, Spans]:
    """Return each round's interval, the observed time, and the outages that no incident accounts for."""
    rule = monitor.alert if monitor else AlertRule()
    intervals = _intervals(rounds.cron, monitor.spec.interval if monitor else MINUTE)
    decided, down = _by_quorum(rounds, rule.quorum, len(monitor.regions) if monitor else 0)
    starts = (rounds.cron - rounds.cron % intervals)[decided]
    ends = starts + intervals[decided]
    first, after = np.flatnonzero(np.diff(down[decided], prepend=False, append=False)).reshape(-1, 2).T
    first, last = first[after - first >= rule.failures], after[after - first >= rule.failures] - 1
    known = Spans.of(*np.array(incidents, np.int64).reshape(-1, 2).T)

    def has_incident(places: Array) -> Array:
        found: Array = known.length_before(ends[places]) > known.length_before(starts[places])
        return found

    unknown = ~(has_incident(first) & has_incident(last))
    return intervals, Spans.of(starts, ends), Spans.of(starts[first[unknown]], ends[last[unknown]])


def _intervals(crons: Array, usual: int) -> Array:
    """Return the interval that each round had: its day's commonest gap, or else the usual one."""
    intervals = np.full(len(crons), usual)
    days = np.flatnonzero(np.diff(crons // DAY)) + 1
    for day, own in zip(np.split(crons, days), np.split(intervals, days), strict=True):
        gaps, counts = np.unique(np.diff(day), return_counts=True)
        if counts.max(initial=0) >= STEADY_GAPS and gaps[counts.argmax()] % SHORTEST_INTERVAL == 0:
            own[:] = gaps[counts.argmax()]
    return intervals


def _by_quorum(rounds: Rounds, quorum: int | None, regions: int) -> tuple[Array, Array]:
    """Return which rounds were decided, and which were down."""
    if quorum is None:
        return rounds.heard > 0, rounds.failed * 2 > rounds.heard
    needed = min(quorum, regions)
    down = rounds.failed >= needed
    return down | (rounds.heard >= needed) | (rounds.failed + regions - rounds.heard < needed), down


def _rows(monitor: str, *columns: Array) -> list[Any]:
    return [(monitor, *row) for row in np.column_stack(columns).tolist()]
