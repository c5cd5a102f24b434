"""Sums of a monitor's month, so that a report reads one row in place of nearly thirty days.

A row counts the samples that `hours` holds from its `start` up to its `ends`. Whatever changes those hours
deletes the row in the same transaction, and reads go by days wherever there is none.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from common.clock import DAY, floor
from scheduler.history.base import Window
from scheduler.history.sql import samples
from scheduler.history.sql.counting import HEADLINE, among, count, load_folded
from scheduler.history.sql.dialects import dialect
from scheduler.history.sql.reads import monitors_after
from scheduler.state.base import Connection

_BACKFILL_MONITORS = 5
_REPLACE = """ON CONFLICT (monitor, start) DO UPDATE
    SET ends = excluded.ends, status = excluded.status, latency = excluded.latency"""

Day = tuple[str, int]
"""A monitor, and the start of a day."""


def inner_days(at: int) -> tuple[int, int]:
    """The range of a UTC month without its first and last days, which is in that month in every time zone."""
    month = np.datetime64(at, "ms").astype("datetime64[M]")
    start, end = (month + np.arange(2)).astype("datetime64[ms]").astype(np.int64).tolist()
    return start + DAY, end - DAY


def extend(db: Connection, days: Iterable[Day], before: int) -> None:
    """Sum the months that these days are in, as far as the last day that ended by `before`."""
    for (start, end), monitors in _by_month(days).items():
        if start < (end := min(end, floor(before, DAY))):
            _sum(db, monitors, Window(start, end, end - start))


def forget(db: Connection, days: Iterable[Day]) -> None:
    """Delete the sums that cover these days. Sealing the days makes them again."""
    by_day = defaultdict(list)
    for monitor, day in days:
        by_day[day].append(monitor)
    for day, monitors in by_day.items():
        covering, values = "months WHERE start = :start AND ends > :day", {"day": day}
        values["start"] = inner_days(day)[0]
        # Nearly every row is today's, which one look in an index shows to be in no sum.
        if values["start"] <= day and db.execute(f"SELECT 1 FROM {covering} LIMIT 1", values).fetchone():
            theirs, ids = among(monitors)
            db.execute(f"DELETE FROM {covering} AND {theirs}", {**values, **ids})


def backfill(db: Connection, before: int) -> bool:
    """Sum the months of a few monitors whose days were sealed by an earlier release. False once all are."""
    progress = db.execute("SELECT last_monitor FROM months_backfill").fetchone()
    if progress is None:
        return False
    monitors = monitors_after(db, progress[0], _BACKFILL_MONITORS)
    if not monitors:
        db.execute("DELETE FROM months_backfill")
        return False
    theirs, ids = among(monitors)
    extend(db, dialect(db).select(db, "monitor, start", f"days WHERE {theirs}", ids), before)
    db.execute("UPDATE months_backfill SET last_monitor = ?", (monitors[-1],))
    return True


def _by_month(days: Iterable[Day]) -> dict[tuple[int, int], list[str]]:
    by_day, by_month = defaultdict(set), defaultdict[tuple[int, int], set[str]](set)
    for monitor, day in days:
        by_day[day].add(monitor)
    for day, monitors in by_day.items():
        start, end = inner_days(day)
        if start <= day < end:
            by_month[start, end] |= monitors
    return {month: sorted(monitors) for month, monitors in by_month.items()}


def _sum(db: Connection, monitors: Sequence[str], window: Window) -> None:
    """The read takes in the sum so far, so a month that grows by a day reads only that day."""
    counts = count(load_folded(db, monitors, window, HEADLINE), monitors, window, HEADLINE)
    histograms = [samples.histograms(counts[measure], len(monitors)) for measure in HEADLINE]
    sums = zip(monitors, *histograms, strict=True)
    rows = [(monitor, window.start, window.end, status, latency) for monitor, status, latency in sums]
    dialect(db).upsert(db, "months", rows, _REPLACE)
