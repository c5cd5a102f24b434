"""Records when each monitor was active and when it was observed. The verdict path only touches memory."""

from collections import defaultdict
from functools import cache, partial
from itertools import islice

from msgspec.structs import astuple, replace

from scheduler.config.model import Config, Monitor
from scheduler.history.availability.calendars import Calendars
from scheduler.history.sql import availability as tables
from scheduler.history.sql.availability import Run, Term
from scheduler.state.base import Database

MAX_UNSAVED = 500_000
"""Runs that wait for the database. Past this, the oldest is dropped and its time counts as not observed."""
ROWS_A_WRITE = 1000
"""Few, because a page may be waiting to be committed."""


class Recorder:
    def __init__(self, db: Database) -> None:
        db.migrate(tables.PART, tables.MIGRATIONS)
        self._db = db
        self._repairs = db.repairs
        self.loaded = False
        self.config = Config({}, complete=False)
        self._configured_at = 0
        self.calendars = Calendars()
        self.terms: dict[str, tuple[Term, ...]] = {}
        """Each monitor's, oldest first."""
        self.unsaved: dict[tuple[str, int], Run] = {}
        self._latest: dict[str, Run] = {}
        self._unsaved_terms: dict[tuple[str, int], Term] = {}
        self._cuts: dict[str, int] = {}

    def observe(self, monitor: Monitor, cron: int, due: int) -> None:
        """Note a decided round, which observes the whole interval that it was planned in. It may repeat."""
        spec = monitor.spec
        start = cron - cron % spec.interval
        end, run = start + spec.interval, self._latest.get(spec.id)
        if run is None or not run.start <= start <= run.end:
            run = self._latest[spec.id] = self.unsaved.get((spec.id, start)) or Run(spec.id, start, due, end)
            if len(self.unsaved) >= MAX_UNSAVED:
                del self.unsaved[next(iter(self.unsaved))]
        elif end <= run.end:
            return
        run.end = max(run.end, end)
        self.unsaved[spec.id, run.start] = run

    def configure(self, config: Config, now: int) -> None:
        """End the terms of monitors that were paused, removed or rescheduled, and begin new ones."""
        self.config, self._configured_at = config, now
        if not self.loaded:
            return
        for key, terms in self.terms.items():
            monitor = config.monitors.get(key)
            if terms[-1].end is None and (not monitor.active if monitor else config.complete):
                self.put(replace(terms[-1], end=max(now, terms[-1].start)))
                self._cut(key, now)
        digest = cache(self.calendars.digest)
        for key, monitor in config.monitors.items():
            term = Term(
                key, now, None, monitor.spec.interval, digest(monitor.schedule), monitor.tags, monitor.slo
            )
            self._continue(term, monitor.active)

    def put(self, term: Term) -> None:
        """Add a term, or replace the monitor's term that has the same start."""
        others = [each for each in self.terms.get(term.monitor, ()) if each.start != term.start]
        self.terms[term.monitor] = tuple(sorted([*others, term], key=lambda each: each.start))
        self._unsaved_terms[term.monitor, term.start] = term

    async def load(self) -> None:
        """Read the terms, and apply the latest config to them. Raises Unavailable."""
        terms, calendars = await self._db.read(tables.load)
        self.calendars.restore(calendars)
        by_monitor = defaultdict(list)
        for term in terms:
            by_monitor[term.monitor].append(term)
        self.terms, self.loaded = {key: tuple(own) for key, own in by_monitor.items()}, True
        self.configure(self.config, self._configured_at)

    async def save(self) -> None:
        """Write what has changed. Raises Unavailable, and keeps the rest for the next try."""
        if self._repairs != self._db.repairs:  # the repaired file may lack rows that memory has
            self._repairs = self._db.repairs
            self._unsaved_terms = {(t.monitor, t.start): t for terms in self.terms.values() for t in terms}
            self.unsaved |= {(run.monitor, run.start): run for run in self._latest.values()}
        await self._save_terms()
        waiting = iter(list(self.unsaved.values()))
        while (runs := list(islice(waiting, ROWS_A_WRITE))) or self._cuts:
            cuts, rows = dict(self._cuts), list(map(astuple, runs))
            await self._db.write(partial(tables.save_runs, cuts=cuts, runs=rows))
            self._cuts = {key: at for key, at in self._cuts.items() if cuts.get(key) != at}
            for run, row in zip(runs, rows, strict=True):
                if run.end == row[-1]:
                    self.unsaved.pop((run.monitor, run.start), None)

    async def prune(self, before: int) -> None:
        """Forget what ended before this time. Raises Unavailable."""
        for key, terms in list(self.terms.items()):
            if terms[0].end is not None and terms[0].end < before:
                self.terms[key] = tuple(t for t in terms if t.end is None or t.end >= before)
                if not self.terms[key]:
                    del self.terms[key]
        while await self._db.write(partial(tables.prune, before=before), in_place=True):
            pass

    def _continue(self, wanted: Term, active: bool) -> None:
        """Keep the monitor's last term if only its tags or SLO differ, and otherwise begin this one."""
        last = terms[-1] if (terms := self.terms.get(wanted.monitor)) else None
        going_on = last is not None and last.end is None
        same = last is not None and (last.interval, last.calendars) == (wanted.interval, wanted.calendars)
        if last and (not active or (going_on and same)):
            if (last.tags, last.slo) != (wanted.tags, wanted.slo):
                self.put(replace(last, tags=wanted.tags, slo=wanted.slo))
        elif active:
            start = max(wanted.start, last.start) if last else wanted.start  # the clock may be set back
            if last and going_on:
                self.put(replace(last, end=start))
                if last.interval != wanted.interval:
                    self._cut(wanted.monitor, wanted.start)
            self.put(replace(wanted, start=start))

    def _cut(self, monitor: str, now: int) -> None:
        """Stop the last round from observing the rest of an interval that no longer applies."""
        self._cuts[monitor] = min(now, self._cuts.get(monitor, now))
        if (run := self._latest.pop(monitor, None)) and run.start <= now < run.end:
            run.end = now

    async def _save_terms(self) -> None:
        while terms := list(islice(self._unsaved_terms.values(), ROWS_A_WRITE)):
            calendars = self.calendars.encoded({term.calendars for term in terms})
            await self._db.write(partial(tables.save_terms, terms=terms, calendars=calendars))
            for term in terms:
                if self._unsaved_terms.get((term.monitor, term.start)) is term:
                    del self._unsaved_terms[term.monitor, term.start]
