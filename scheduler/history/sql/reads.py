"""History from the row store: what each page, and the report, asks of it."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import msgspec
import numpy as np

from common.clock import DAY, HOUR, Clock, floor
from common.model.results import Row
from scheduler.history.base import (
    RECENT_FAILURES,
    MonitorHistory,
    ReportLine,
    ReportPage,
    Series,
    Stats,
    Tally,
    Uptime,
    Window,
)
from scheduler.history.intake import ParsedRows
from scheduler.history.sql.counting import (
    HEADLINE,
    bytes_to_read,
    count_checks,
    hour_blocks,
    recent_blocks,
    starting_in,
)
from scheduler.history.sql.dialects import dialect
from scheduler.history.sql.samples import MEASURES, SAMPLE, STATUS, Array, Counts, summarise, unpack
from scheduler.state.base import Connection

ROW_COLUMNS = ", ".join(Row.__struct_encode_fields__)
TALLY = "count(*), sum(failed), sum(degraded), sum(retried)"
REPORT_MONITORS = 500
REPORT_MILLISECONDS = 80
"""A page of a report ends at either limit, since one monitor may hold a thousand times another's history."""

_BATCH_MONITORS = 25
_BATCH_BYTES = 250_000
"""Small histories are read and summed together, since each query and call of numpy has a fixed cost."""
_ROUNDS_AT_ONCE = 50 * DAY


class Rounds(NamedTuple):
    """Parallel arrays, oldest first: each round's cronTimestamp, and how many regions ran and failed it."""

    cron: Array
    heard: Array
    failed: Array


NO_ROUNDS = Rounds(*np.empty((3, 0), np.int64))


def region_numbers(db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT name, number FROM regions ORDER BY name"))


def monitor_history(db: Connection, monitor: str, window: Window, region: str | None) -> MonitorHistory:
    numbers = region_numbers(db)
    counts = count_checks(db, [monitor], window, MEASURES)
    if region is not None:
        counts = {name: _only(c, c.region == numbers.get(region, 0)) for name, c in counts.items()}
    names, place = _regions_in(counts, numbers)
    steps = len(window.starts)
    by_region = {name: place[c.region] for name, c in counts.items()}
    totals = summarise(counts, by_region, len(names))
    by_cell = {name: by_region[name] * steps + counts[name].step for name in HEADLINE}
    cells = summarise(counts, by_cell, len(names) * steps)
    return MonitorHistory(
        Series(_total(counts), summarise(counts, {name: c.step for name, c in counts.items()}, steps)),
        {name: Series(totals[n], cells[n * steps : (n + 1) * steps]) for n, name in enumerate(names)},
        _failures(db, monitor, window, region),
    )


def uptime(db: Connection, monitors: Sequence[str], window: Window) -> dict[str, Uptime]:
    bars: dict[str, list[Tally]] = {}
    for at in range(0, len(monitors), _BATCH_MONITORS):
        bars |= _bars(db, monitors[at : at + _BATCH_MONITORS], window)
    return {monitor: Uptime.of(each) for monitor, each in bars.items()}


def report(db: Connection, after: str, window: Window, by_region: bool, clock: Clock) -> ReportPage:
    """Return the page of monitors that follows `after`. `window` has one step."""
    until, numbers = clock() + REPORT_MILLISECONDS, region_numbers(db)
    monitors = monitors_after(db, after, REPORT_MONITORS + 1)
    lines: list[ReportLine] = []
    for batch in _batches(db, monitors[:REPORT_MONITORS], window):
        lines += _report_lines(db, batch, window, numbers if by_region else None)
        if batch[-1] != monitors[-1] and clock() >= until:
            return ReportPage(lines, batch[-1])
    return ReportPage(lines, monitors[-2] if len(monitors) > REPORT_MONITORS else None)


def rounds(db: Connection, monitor: str, start: int, end: int) -> Rounds:
    parts = [NO_ROUNDS]
    for first in range(floor(start, HOUR), end, _ROUNDS_AT_ONCE):
        span = (db, [monitor], first, min(first + _ROUNDS_AT_ONCE, end))
        if blocks := [block[1:] for block in hour_blocks(*span) + recent_blocks(*span)]:
            times, samples = unpack(blocks, SAMPLE)
            crons, place = np.unique(times + samples["offset"], return_inverse=True)
            failed = np.bincount(place[samples["status"] == STATUS["error"]], minlength=len(crons))
            parts.append(Rounds(*(each[crons < end] for each in (crons, np.bincount(place), failed))))
    return Rounds(*map(np.concatenate, zip(*parts, strict=True)))


def preflight_rows(db: Connection, monitor: str) -> int:
    found = db.execute(
        """SELECT (SELECT count(*) FROM results WHERE preflightOf = :monitor)
        + (SELECT count(*) FROM rows WHERE monitorId = :monitor AND trigger = 'preflight')""",
        {"monitor": monitor},
    )
    return int(found.fetchone()[0])


def _batches(db: Connection, monitors: Sequence[str], window: Window) -> Iterator[list[str]]:
    """Cut the monitors into groups, by about how many bytes each has in the window."""
    for at in range(0, len(monitors), _BATCH_MONITORS):
        some = monitors[at : at + _BATCH_MONITORS]
        sizes = bytes_to_read(db, some, window)
        batch, size = [], 0
        for monitor in some:
            batch.append(monitor)
            size += sizes[monitor]
            if size >= _BATCH_BYTES or monitor == some[-1]:
                yield batch
                batch, size = [], 0


def _report_lines(
    db: Connection, batch: Sequence[str], window: Window, regions: dict[str, int] | None
) -> list[ReportLine]:
    counts = count_checks(db, batch, window, HEADLINE)
    groups = {name: c.step for name, c in counts.items()}
    names: Sequence[str | None] = [None]
    if regions is not None:
        names, place = _regions_in(counts, regions)
        groups = {name: c.step * len(names) + place[c.region] for name, c in counts.items()}
    cells = zip(product(batch, names), summarise(counts, groups, len(batch) * len(names)), strict=True)
    return [ReportLine(monitor, region, stats) for (monitor, region), stats in cells if stats.checks]


def monitors_after(db: Connection, after: str, limit: int) -> list[str]:
    """List monitors by seeking from one to the next in the indexes, without reading their days."""
    following = """SELECT min(m) FROM (SELECT min(monitor) AS m FROM days WHERE monitor > {0}
        UNION ALL SELECT min(monitor) FROM recent WHERE monitor > {0}) AS firsts"""
    hops = f"""(WITH RECURSIVE hops (id, n) AS (
        SELECT ({following.format(":after")}), 1 UNION ALL
        SELECT ({following.format("id")}), n + 1 FROM hops WHERE id IS NOT NULL AND n < :limit
    ) SELECT id FROM hops WHERE id IS NOT NULL) AS found"""
    return sorted(id for (id,) in dialect(db).select(db, "id", hops, {"after": after, "limit": limit}))


def _only(counts: Counts, keep: Array) -> Counts:
    return Counts(*(column[keep] for column in counts))


def _total(counts: dict[str, Counts]) -> Stats:
    return summarise(counts, dict.fromkeys(counts, np.zeros(1, np.int64)), 1)[0]


def _regions_in(counts: dict[str, Counts], numbers: dict[str, int]) -> tuple[list[str], Array]:
    """The regions that have checks, and a table from a region's number to its place among them."""
    seen = np.bincount(counts["status"].region, minlength=max(numbers.values(), default=0) + 1)
    nameless = set(seen.nonzero()[0].tolist()) - set(numbers.values())  # Damage can lose a region's name.
    numbers = numbers | {f"unknown-{number}": number for number in sorted(nameless)}
    names = [name for name, number in numbers.items() if seen[number]]
    place = np.zeros(len(seen), np.int64)
    place[[numbers[name] for name in names]] = range(len(names))
    return names, place


def _bars(db: Connection, monitors: Sequence[str], window: Window) -> dict[str, list[Tally]]:
    for table, size in (("days", DAY), ("hours", HOUR)):
        if window.start % size == window.end % size == window.step % size == 0:
            return _bars_from_tallies(db, monitors, window, table)
    return {monitor: _bars_from_samples(db, monitor, window) for monitor in monitors}


def _bars_from_samples(db: Connection, monitor: str, window: Window) -> list[Tally]:
    counts = count_checks(db, [monitor], window, ["status"])
    steps = summarise(counts, {"status": counts["status"].step}, len(window.starts))
    return [step.tally() for step in steps]


def _bars_from_tallies(
    db: Connection, monitors: Sequence[str], window: Window, table: str
) -> dict[str, list[Tally]]:
    within, values = starting_in(monitors, window.start, window.end)
    tallies = f"""(SELECT monitor, start, checks, failed, degraded, retried FROM {table} WHERE {within}
        UNION ALL SELECT monitor, start, {TALLY} FROM recent WHERE {within} GROUP BY 1, 2) AS tallies"""
    found = dialect(db).select(db, "monitor, start, checks, failed, degraded, retried", tallies, values)
    bars = {monitor: [Tally() for _ in window.starts] for monitor in monitors}
    for monitor, start, checks, failed, degraded, retried in found:
        bar = bars[monitor][(start - window.start) // window.step]
        bar.checks += checks
        bar.failed += failed
        bar.degraded += degraded
        bar.retried += retried
    return bars


def _failures(db: Connection, monitor: str, window: Window, region: str | None) -> list[Row]:
    latest = f"ORDER BY cronTimestamp DESC, region DESC LIMIT {RECENT_FAILURES}"
    within = (
        f"cronTimestamp >= :start AND cronTimestamp < :end AND region = coalesce(:region, region) {latest}"
    )
    return stored_rows(
        db,
        f"""SELECT * FROM (
            SELECT {ROW_COLUMNS} FROM whole_results WHERE failureOf = :monitor AND {within}
        ) AS compact UNION ALL SELECT * FROM (
            SELECT {ROW_COLUMNS} FROM rows
            WHERE monitorId = :monitor AND requestStatus = 'error' AND trigger = 'cron' AND {within}
        ) AS whole {latest}""",
        {"monitor": monitor, "start": window.start, "end": window.end, "region": region},
    ).rows


def stored_rows(db: Connection, query: str, parameters: dict[str, Any]) -> ParsedRows:
    """Run a query for ROW_COLUMNS, and quarantine the rows that damage has made invalid."""
    batch = ParsedRows()
    for values in dialect(db).salvage(db, query, parameters):
        fields = dict(zip(Row.__struct_encode_fields__, values, strict=True))
        try:
            batch.rows.append(msgspec.convert(fields, Row))
        except msgspec.ValidationError as error:
            batch.quarantine(msgspec.json.encode(fields), str(error))
    return batch
