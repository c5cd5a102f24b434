"""Counts the checks in a window from the coarsest rows that fit it: months, then days, then samples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from common.clock import DAY, HOUR, floor
from scheduler.history.base import Window
from scheduler.history.sql.dialects import dialect
from scheduler.history.sql.samples import BIN, SAMPLE, Array, Counts, integers, unpack_column
from scheduler.state.base import Connection

HEADLINE = ("status", "latency")
"""The measures of a report, and the only ones that `months` has."""
_ENDS = {"months": "ends", "days": f"start + {DAY}"}

Block = tuple[str, int, bytes]
"""A monitor, the start of an hour, and samples."""
_Gaps = dict[tuple[int, int], list[str]]
"""Ranges of time that have yet to be read, each with the monitors that it is missing for."""


class Stored(NamedTuple):
    """What some monitors have in a window, and a little around it."""

    sums: list[Any]
    """Months and days. Each is a monitor, a start, an end, and then a histogram for each measure."""
    blocks: list[Block]


def hour_blocks(db: Connection, monitors: Sequence[str], start: int, end: int) -> list[Block]:
    """The folded samples of every hour that the range touches."""
    within, values = starting_in(monitors, floor(start, HOUR), end)
    return db.execute(f"SELECT monitor, start, samples FROM hours WHERE {within}", values).fetchall()


def recent_blocks(db: Connection, monitors: Sequence[str], start: int, end: int) -> list[Block]:
    """The samples, not yet folded, of every hour that the range touches."""
    within, values = starting_in(monitors, floor(start, HOUR), end)
    query = f"SELECT monitor, start, {dialect(db).samples_in_hex} FROM recent WHERE {within} GROUP BY 1, 2"
    return [(monitor, hour, bytes.fromhex(text)) for monitor, hour, text in db.execute(query, values)]


def count_checks(
    db: Connection, ids: Sequence[str], window: Window, measures: Sequence[str]
) -> dict[str, Counts]:
    """Count each measure's codes in every stored check, folded or not."""
    sums, blocks = load_folded(db, ids, window, measures)
    return count(
        Stored(sums, blocks + recent_blocks(db, ids, window.start, window.end)), ids, window, measures
    )


def load_folded(db: Connection, ids: Sequence[str], window: Window, measures: Sequence[str]) -> Stored:
    """Load the histograms of the months and days that lie within one step, and samples for the rest."""
    sums: list[Any] = []
    gaps = {(window.start, window.end): list(ids)}
    for table in ("months", "days") if set(measures) <= set(HEADLINE) else ("days",):
        found, gaps = _fill(db, table, ", ".join(measures), gaps, window)
        sums += found
    return Stored(sums, [block for gap, some in gaps.items() for block in hour_blocks(db, some, *gap)])


def count(stored: Stored, ids: Sequence[str], window: Window, measures: Sequence[str]) -> dict[str, Counts]:
    """Count each measure's codes. Each monitor's step numbers follow those of the one before."""
    sums, blocks = stored
    firsts = {monitor: number * len(window.starts) for number, monitor in enumerate(ids)}

    def first_steps(rows: Sequence[Any]) -> Array:
        return np.fromiter(map(firsts.__getitem__, map(itemgetter(0), rows)), np.int64, len(rows))

    sizes, samples = unpack_column(blocks, 2, SAMPLE)
    times = integers(blocks, 1).repeat(sizes) + samples["offset"]
    step = (times - window.start) // window.step + first_steps(blocks).repeat(sizes)
    inside = (times >= window.start) & (times < window.end)
    if not inside.all():
        step, samples = step[inside], samples[inside]
    region, ones = samples["region"].copy(), np.ones(len(step))
    counts = {name: Counts(step, region, samples[name].copy(), ones) for name in measures}
    if sums:
        steps = (integers(sums, 1) - window.start) // window.step + first_steps(sums)
        for column, name in enumerate(measures, 3):
            sizes, bins = unpack_column(sums, column, BIN)
            sealed = (steps.repeat(sizes), bins["region"], bins["code"], bins["count"])
            counts[name] = Counts(*map(np.concatenate, zip(counts[name], sealed, strict=True)))
    return counts


def bytes_to_read(db: Connection, ids: Sequence[str], window: Window) -> Counter[str]:
    """Estimate how much a report reads for each monitor, without touching the days that a month covers."""
    months, gaps = _fill(db, "months", "length(latency)", {(window.start, window.end): list(ids)}, window)
    sizes = [(monitor, size) for monitor, _, _, size in months]
    whole = f"CASE WHEN start >= :first AND start + {DAY} <= :end THEN length(latency) END"
    for (start, end), some in gaps.items():
        within, values = starting_in(some, floor(start, DAY), end)
        columns = f"monitor, coalesce({whole}, checks * {SAMPLE.itemsize})"
        sizes += dialect(db).select(db, columns, f"days WHERE {within}", values | {"first": start})
    total = Counter[str]()
    for monitor, size in sizes:
        total[monitor] += size
    return total


def among(monitors: Sequence[str]) -> tuple[str, dict[str, str]]:
    """A condition for these monitors' rows, and its values."""
    ids = {f"m{n}": monitor for n, monitor in enumerate(monitors)}
    return f"monitor IN (:{', :'.join(ids)})", ids


def starting_in(monitors: Sequence[str], start: int, end: int) -> tuple[str, dict[str, str | int]]:
    """A condition for these monitors' months, days or hours that start in the range, and its values."""
    theirs, ids = among(monitors)
    return f"{theirs} AND start >= :start AND start < :end", {**ids, "start": start, "end": end}


def _fill(db: Connection, table: str, columns: str, gaps: _Gaps, window: Window) -> tuple[list[Any], _Gaps]:
    """Return the table's sums that lie within both a gap and a step, and the gaps that are left."""
    sums: list[Any] = []
    left: _Gaps = defaultdict(list)
    ends = _ENDS[table]
    for (start, end), monitors in gaps.items():
        covered: dict[str, list[int]] = defaultdict(list)
        if min(end - start, window.step) >= DAY:
            within, values = starting_in(monitors, start, end)
            found = db.execute(
                f"""SELECT monitor, start, {ends}, {columns} FROM {table} WHERE {within} AND {ends} <= :end
                AND (start - :first) % :step + {ends} - start <= :step AND status IS NOT NULL
                ORDER BY 1, 2""",
                values | {"first": window.start, "step": window.step},
            ).fetchall()
            sums += found
            for row in found:
                covered[row[0]] += row[1:3]
        alike = defaultdict(list)
        for monitor in monitors:
            alike[start, *covered[monitor], end].append(monitor)
        for edges, some in alike.items():
            for gap in _pairs(edges):
                left[gap] += some
    return sums, left


def _pairs(edges: Sequence[int]) -> Iterable[tuple[int, int]]:
    """Turn starts and ends in turn into the ranges that are not empty."""
    return ((start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end)
