"""Turns terms, runs and incidents into each monitor's times. Nothing here reads a clock or does I/O."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import starmap

import numpy as np
from msgspec import Struct

from common.clock import DAY, MINUTE, SECOND
from scheduler.config.calendars import Excluded, Schedule
from scheduler.history.availability.figures import Timeline, Times
from scheduler.history.availability.spans import LANE, Spans
from scheduler.history.sql.availability import Stored, Term
from scheduler.history.sql.samples import Array

MARGIN = 2 * DAY
"""Read around a range, so that its figures do not depend on where it is cut. No interval is this long."""
GRACE = 30 * SECOND
"""An interval with no result is owed only this long after its end, since its check may still be running."""


class Subject(Struct, gc=False):
    """One monitor, as the calculation needs it."""

    terms: Sequence[Term]
    schedules: Sequence[Schedule | None]
    """One for each term, or none at all if no term has one."""


def timelines(subjects: Sequence[Subject], stored: Stored, edges: Array, now: int) -> list[Timeline]:
    """Work out each monitor's times between each edge and the next. No edge is after `now`."""
    active, edge_intervals, due = _terms(subjects, now)
    closed, maintenance = _excluded(subjects, int(edges[0]) - MARGIN, int(edges[-1]) + MINUTE)
    excluded = closed | maintenance
    run_starts, first_dues, run_ends = _points(stored.runs, 3, now)
    runs = Spans.of(run_starts, run_ends)
    seen = runs - (edge_intervals - active)
    observed = seen - excluded
    # A check is not made, or not counted, in a minute that is partly in maintenance.
    owed = observed | (due - closed - maintenance.widened(MINUTE))

    began, ends = _points(stored.incidents, 2, now)
    is_down = stored.incidents[:, 3].astype(bool)
    starts = _from_start_of_run(began, runs, run_starts, first_dues)
    down, degraded = (Spans.of(starts[chosen], ends[chosen]) for chosen in (is_down, ~is_down))
    down = _from_reopening(down, excluded, subjects)
    # An outage that was first seen after maintenance says nothing of the time in it.
    began_inside = maintenance.edges.searchsorted(began, "right") & 1
    excused = Spans.of(np.where(began_inside, starts, began)[is_down], ends[is_down]) & maintenance
    parts = (owed, observed, down & observed, degraded & observed)
    points = np.arange(len(subjects))[:, None] * LANE + edges
    parts_in_maintenance = (maintenance & (active | seen), excused)
    steps = np.stack([np.diff(part.length_before(points)) for part in parts + parts_in_maintenance], -1)
    counts = _count(down, excluded, points)
    totals = starmap(Times, np.column_stack([steps.sum(1), counts]).tolist())
    if len(edges) == 2:
        return [Timeline(total, [total]) for total in totals]
    return [Timeline(t, list(starmap(Times, own))) for t, own in zip(totals, steps.tolist(), strict=True)]


def _points(rows: Array, columns: int, now: int) -> list[Array]:
    """Place the times that follow each row's monitor in its lane. The future becomes `now`."""
    lanes = rows[:, 0] * LANE
    return [lanes + np.minimum(rows[:, column], now) for column in range(1, columns + 1)]


def _terms(subjects: Sequence[Subject], now: int) -> tuple[Spans, Spans, Spans]:
    """Return the active time, the intervals that it touches, and those for which it owes a result."""
    terms = [term for subject in subjects for term in subject.terms]
    lanes = np.repeat(np.arange(len(subjects)) * LANE, [len(subject.terms) for subject in subjects])
    interval = np.array([term.interval for term in terms], np.int64)
    start = np.minimum(np.array([term.start for term in terms], np.int64), now)
    end = np.minimum(np.array([now if term.end is None else term.end for term in terms], np.int64), now)

    def down(times: Array) -> Array:
        return times - times % interval

    def up(times: Array) -> Array:
        return times + -times % interval

    return (
        Spans.of(lanes + start, lanes + end),
        Spans.of(lanes + down(start), lanes + up(end)),
        Spans.of(lanes + up(start), lanes + down(np.minimum(end, now - GRACE))),
    )


def _excluded(subjects: Sequence[Subject], start: int, end: int) -> tuple[Spans, Spans]:
    """Return the closed hours and the maintenance. A term's calendars apply until the next term begins."""
    users: dict[Schedule, list[tuple[int, int, int]]] = defaultdict(list)
    for number, subject in enumerate(subjects):
        for place, schedule in enumerate(subject.schedules):
            if schedule:
                terms = subject.terms
                until = terms[place + 1].start if place + 1 < len(terms) else LANE
                users[schedule].append((number * LANE, terms[place].start if place else 0, until))
    found = [(s.excluded(max(start, 0), end), np.array(own)) for s, own in users.items()]

    def spans(choose: Callable[[Excluded], Sequence[tuple[int, int]]]) -> Spans:
        pairs = [np.empty((0, 2), np.int64)]
        for excluded, own in found:
            lane, first, last = own.T[:, :, None]
            times = np.array(choose(excluded), np.int64).ravel()
            pairs.append((lane + times.clip(first, last)).reshape(-1, 2))
        return Spans.of(*np.concatenate(pairs).T)

    return spans(lambda excluded: excluded.closed), spans(lambda excluded: excluded.maintenance)


def _from_start_of_run(starts: Array, runs: Spans, run_starts: Array, first_dues: Array) -> Array:
    """Move an incident that began with the first round after a gap back to the start of that interval.

    Otherwise the time before that round would count as up, although no round had shown it to be.
    """
    after_gap = runs.starts.searchsorted(run_starts, "right") > runs.starts.searchsorted(run_starts)
    # After a restart, an unsaved run may repeat a stored one, which comes first and has the first round.
    begins, first = np.unique(run_starts[after_gap], return_index=True)
    lead_ins = Spans.of(begins, first_dues[after_gap][first] + 1).edges
    place = lead_ins.searchsorted(starts, "right")
    return np.where(place & 1, np.append(0, lead_ins)[place], starts)


def _from_reopening(down: Spans, excluded: Spans, subjects: Sequence[Subject]) -> Spans:
    """Count a monitor that was down on both sides of closed hours or maintenance as down from their end."""
    if not len(excluded.edges):
        return down
    intervals = np.array([subject.terms[-1].interval if subject.terms else 0 for subject in subjects])
    place = excluded.edges.searchsorted(down.ends[:-1], "right")
    reopened, starts = np.append(excluded.edges, 0)[place], down.starts.copy()
    waited = starts[1:] - reopened
    resumed = (place & 1 == 1) & (waited > 0) & (waited < intervals[starts[1:] // LANE])
    starts[1:][resumed] = reopened[resumed]
    return Spans.of(starts, down.ends)


def _count(down: Spans, excluded: Spans, points: Array) -> Array:
    """Count each monitor's incidents that have some time in the range which is not excluded."""
    lanes = down.starts // LANE
    starts, ends = np.maximum(down.starts, points[lanes, 0]), np.minimum(down.ends, points[lanes, -1])
    counted = (starts < ends) & (
        ends - starts > excluded.length_before(ends) - excluded.length_before(starts)
    )
    return np.bincount(lanes[counted], minlength=len(points))
