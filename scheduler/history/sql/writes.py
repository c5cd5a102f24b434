"""Everything that adds to the row store. Each public function is one short transaction."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec

from common.clock import DAY, HOUR, floor
from common.model.results import Row
from scheduler.history.intake import QUARANTINE_ROWS, ParsedRows
from scheduler.history.sql import compact, months, samples
from scheduler.history.sql.counting import Block, hour_blocks, recent_blocks
from scheduler.history.sql.dialects import dialect
from scheduler.history.sql.reads import ROW_COLUMNS, TALLY, region_numbers, stored_rows
from scheduler.history.sql.templates import Templates
from scheduler.state.base import Connection

MAX_REGIONS = 1000
_CHUNK_ROWS = 256
"""SQLite releases the GIL, so the event loop waits for no more than one chunk's Python."""
_FOLD_BLOCKS = 500
_SEAL_CHECKS = 50_000

_KEEP_LATEST = """ON CONFLICT (shape) DO UPDATE SET latest = excluded.latest
    WHERE excluded.latest > shape_uses.latest"""
_ADD_TALLY = """ON CONFLICT (monitor, start) DO UPDATE SET checks = {0}.checks + excluded.checks,
    failed = {0}.failed + excluded.failed, degraded = {0}.degraded + excluded.degraded,
    retried = {0}.retried + excluded.retried"""
_SET_HISTOGRAMS = ", ".join(f"{measure} = {{0}}" for measure in samples.MEASURES)


def add(db: Connection, batch: ParsedRows, templates: Templates, now: int, horizon: int) -> int:
    """Store a batch, and return how many of its rows are now held. History starts at `horizon`."""
    regions = _number_regions(db, batch)
    rows = _without_pruned_repeats(db, batch.rows, regions)
    for at in range(0, len(rows), _CHUNK_ROWS):
        _add_rows(db, rows[at : at + _CHUNK_ROWS], templates, regions, horizon)
    _add_quarantined(db, batch, now)
    return len(batch.rows)


def fold(db: Connection, after: tuple[str, int]) -> tuple[str, int] | None:
    """Move some recent samples into their hours. Returns where to go on from, or None at the end."""
    blocks = db.execute(
        f"""SELECT monitor, start, {TALLY}, {dialect(db).samples_in_hex}
        FROM recent WHERE (monitor, start) > (?, ?) GROUP BY 1, 2 ORDER BY 1, 2 LIMIT ?""",
        (*after, _FOLD_BLOCKS),
    ).fetchall()
    if not blocks:
        return None
    last: tuple[str, int] = blocks[-1][:2]
    db.execute(
        "DELETE FROM recent WHERE (monitor, start) > (?, ?) AND (monitor, start) <= (?, ?)", (*after, *last)
    )
    add_hours(db, [(*block[:-1], bytes.fromhex(block[-1])) for block in blocks])
    return last


def add_hours(db: Connection, blocks: Sequence[Sequence[Any]]) -> None:
    """Each block is (monitor, start, checks, failed, degraded, retried, samples)."""
    sql = dialect(db)
    append = f"samples = CAST(hours.samples || excluded.samples AS {sql.blob})"
    hours = [(*first, data, retried) for *first, retried, data in blocks]
    sql.upsert(db, "hours", hours, f"{_ADD_TALLY.format('hours')}, {append}")
    days: dict[tuple[str, int], list[int]] = {}  # PostgreSQL lets one statement change a row only once.
    for monitor, start, *tally, _ in blocks:
        day = (monitor, floor(start, DAY))
        days[day] = list(map(operator.add, days.get(day, (0, 0, 0, 0)), tally))
    histograms = [sql.null] * len(samples.MEASURES)
    unsealed = [(*day, *tally, *histograms, retried) for day, (*tally, retried) in days.items()]
    sql.upsert(db, "days", unsealed, f"{_ADD_TALLY.format('days')}, {_SET_HISTOGRAMS.format('NULL')}")
    months.forget(db, days)


def seal(db: Connection, before: int) -> bool:
    """Give histograms to some days that ended by `before`, and sum their months. False if none did."""
    days = db.execute(
        "SELECT monitor, start, checks FROM days WHERE status IS NULL AND start <= ? ORDER BY start LIMIT 50",
        (before - DAY,),
    ).fetchall()
    done, sealed = 0, []
    for monitor, start, checks in days:
        day = _samples_in(hour_blocks(db, [monitor], start, start + DAY))
        histograms = [samples.histogram(day, measure) for measure in samples.MEASURES]
        update = f"UPDATE days SET {_SET_HISTOGRAMS.format('?')} WHERE monitor = ? AND start = ?"
        db.execute(update, (*histograms, monitor, start))
        sealed.append((monitor, start))
        done += checks
        if done >= _SEAL_CHECKS:
            break
    months.extend(db, sealed, before)
    return bool(days)


def convert(db: Connection, templates: Templates, now: int) -> bool:
    """Move some of the rows that were stored whole into the compact form. Returns whether there were any."""
    sql = dialect(db)
    oldest = f"FROM rows ORDER BY {sql.age('id')} LIMIT {_CHUNK_ROWS}"
    batch = stored_rows(db, f"SELECT {ROW_COLUMNS} {oldest}", {})
    if not (batch.rows or batch.quarantined):
        return False
    db.execute(f"DELETE FROM rows WHERE {sql.row_id} IN (SELECT {sql.row_id} {oldest})")
    add_results(db, batch.rows, templates)
    _add_quarantined(db, batch, now)
    return True


def add_results(db: Connection, rows: Sequence[Row], templates: Templates) -> dict[tuple[int, int], Row]:
    """Store rows, but not their samples. Returns those that were new, by time and hash of their id."""
    sql = dialect(db)
    results, shapes, uses = compact.split(rows, templates, sql.null)
    for held in _held(db, "shapes", "shape", list(shapes)):
        del shapes[held]
    sql.insert(db, "shapes", [(number, *shape) for number, shape in shapes.items()])
    sql.upsert(db, "shape_uses", uses, _KEEP_LATEST)
    first = {
        (result[0], result[1]): row for result, row in zip(reversed(results), reversed(rows), strict=True)
    }
    added = sql.insert_results(db, results)
    return first if len(added) == len(first) else {(at, id_hash): first[at, id_hash] for at, id_hash in added}


def _samples_in(blocks: Sequence[Block]) -> samples.Array:
    return samples.unpack([block[1:] for block in blocks], samples.SAMPLE)[1]


def _held(db: Connection, table: str, column: str, values: Sequence[object]) -> set[Any]:
    """Return those of the values that the column holds."""
    source = f"{table} WHERE {column} IN ({','.join('?' * len(values)) or 'NULL'})"
    return {value for (value,) in dialect(db).select(db, column, source, values)}


def _add_quarantined(db: Connection, batch: ParsedRows, now: int) -> None:
    if batch.reasons:
        sql = dialect(db)
        sql.insert(db, "quarantine", [(now, *reason) for reason in batch.reasons])
        latest = f"FROM quarantine ORDER BY {sql.age('receivedAt')} DESC, 1 DESC LIMIT {QUARANTINE_ROWS}"
        db.execute(f"DELETE FROM quarantine WHERE {sql.row_id} NOT IN (SELECT {sql.row_id} {latest})")


def _number_regions(db: Connection, batch: ParsedRows) -> dict[str, int]:
    """Give each new region a number, and quarantine the rows of those past the limit."""
    regions = region_numbers(db)
    new = sorted({row.region for row in batch.rows} - regions.keys())
    if new:
        numbered = enumerate(new[: MAX_REGIONS - len(regions)], max(regions.values(), default=0) + 1)
        dialect(db).insert(db, "regions", list(numbered))
        regions = region_numbers(db)
        for row in batch.rows:
            if row.region not in regions:
                batch.quarantine(msgspec.json.encode(row), f"the store already holds {MAX_REGIONS:,} regions")
        batch.rows = [row for row in batch.rows if row.region in regions]
    return regions


def _without_pruned_repeats(db: Connection, rows: list[Row], regions: dict[str, int]) -> list[Row]:
    """Leave out repeats of checks whose rows were pruned, which their samples reveal."""
    (before,) = db.execute("SELECT coalesce(max(before), 0) FROM pruned").fetchone()

    @cache
    def sampled(monitor: str, hour: int) -> set[tuple[int, int]]:
        span = (db, [monitor], hour, hour + HOUR)
        found = _samples_in(hour_blocks(*span) + recent_blocks(*span))
        return set(found[["offset", "region"]].tolist())

    def repeats(row: Row) -> bool:
        key = (row.cron_timestamp % HOUR, regions[row.region])
        return row.trigger == "cron" and key in sampled(row.monitor_id, floor(row.cron_timestamp, HOUR))

    return [row for row in rows if row.cron_timestamp >= before or not repeats(row)]


def _add_rows(
    db: Connection, rows: list[Row], templates: Templates, regions: dict[str, int], horizon: int
) -> None:
    if db.execute("SELECT 1 FROM rows LIMIT 1").fetchone():
        unconverted = _held(db, "rows", "id", [row.id for row in rows])
        rows = [row for row in rows if row.id not in unconverted]
    added = add_results(db, rows, templates)
    counted = {key: row for key, row in added.items() if row.trigger == "cron" and key[0] >= horizon}
    packed = samples.pack(list(counted.values()), regions)
    recent = [
        (
            row.monitor_id,
            floor(row.cron_timestamp, HOUR),
            at ^ id_hash,
            1 if row.request_status == "error" else 0,
            1 if row.request_status == "degraded" else 0,
            sample,
            int(samples.was_retried(row)),
        )
        for ((at, id_hash), row), sample in zip(counted.items(), packed, strict=True)
    ]
    dialect(db).insert(db, "recent", recent)
