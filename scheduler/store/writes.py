"""Everything that changes the row store. Each public function is one short transaction."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from sqlite3 import Connection
from typing import Any

import msgspec
from msgspec.structs import astuple

from common.clock import DAY, HOUR, floor
from common.results import Row
from scheduler.store import samples
from scheduler.store.intake import QUARANTINE_ROWS, Batch
from scheduler.store.reads import hour_blocks, recent_blocks, region_numbers

MAX_REGIONS = 1000
_TUNING = ("cache_size = -16000", "temp_store = MEMORY", "wal_autocheckpoint = 8000", "secure_delete = FAST")
"""A batch's pages, and the journal of each statement in it, stay in memory until the commit."""
_CHUNK_ROWS = 512
"""SQLite releases the GIL, so the event loop waits for no more than one chunk's Python."""
_FOLD_BLOCKS = 500
_SEAL_CHECKS = 50_000
_PRUNE_ROWS = 1000

_ADD_ROWS = f"INSERT OR IGNORE INTO rows ({', '.join(Row.__struct_encode_fields__)}) VALUES {{}}"
_ADD_TALLY = """ON CONFLICT (monitor, start) DO UPDATE SET checks = checks + excluded.checks,
    failed = failed + excluded.failed, degraded = degraded + excluded.degraded"""
_ADD_HOURS = (
    f"INSERT INTO hours VALUES {{}} {_ADD_TALLY}, samples = CAST(samples || excluded.samples AS BLOB)"
)
_SET_HISTOGRAMS = f"({', '.join(samples.MEASURES)}) = ({', '.join(['{0}'] * len(samples.MEASURES))})"
_ADD_DAYS = f"""INSERT INTO days (monitor, start, checks, failed, degraded) VALUES {{}}
    {_ADD_TALLY}, {_SET_HISTOGRAMS.format("NULL")}"""


def add(db: Connection, batch: Batch, now: int, horizon: int) -> int:
    """Store a batch, and return how many of its rows are now held. History starts at `horizon`."""
    for setting in _TUNING:
        db.execute(f"PRAGMA {setting}")
    regions = _number_regions(db, batch)
    rows = _without_pruned_repeats(db, batch.rows, regions)
    for at in range(0, len(rows), _CHUNK_ROWS):
        _add_rows(db, rows[at : at + _CHUNK_ROWS], regions, horizon)
    if batch.reasons:
        insert_many(db, "INSERT INTO quarantine VALUES {}", [(now, *reason) for reason in batch.reasons])
        db.execute("DELETE FROM quarantine WHERE rowid <= last_insert_rowid() - ?", (QUARANTINE_ROWS,))
    return len(batch.rows)


def fold(db: Connection, after: tuple[str, int]) -> tuple[str, int] | None:
    """Move some recent samples into their hours. Returns where to go on from, or None at the end."""
    blocks = db.execute(
        """SELECT monitor, start, count(*), sum(failed), sum(degraded), group_concat(hex(sample), '')
        FROM recent WHERE (monitor, start) > (?, ?) GROUP BY 1, 2 ORDER BY 1, 2 LIMIT ?""",
        (*after, _FOLD_BLOCKS),
    ).fetchall()
    if not blocks:
        return None
    add_hours(db, [(*block[:-1], bytes.fromhex(block[-1])) for block in blocks])
    last: tuple[str, int] = blocks[-1][:2]
    db.execute(
        "DELETE FROM recent WHERE (monitor, start) > (?, ?) AND (monitor, start) <= (?, ?)", (*after, *last)
    )
    return last


def add_hours(db: Connection, blocks: Sequence[Sequence[Any]]) -> None:
    """Each block is (monitor, start, checks, failed, degraded, samples)."""
    insert_many(db, _ADD_HOURS, blocks)
    insert_many(db, _ADD_DAYS, [(monitor, floor(start, DAY), *tally) for monitor, start, *tally, _ in blocks])


def seal(db: Connection, before: int) -> bool:
    """Give histograms to some days that ended by `before`. Returns whether there were any."""
    days = db.execute(
        "SELECT rowid, monitor, start, checks FROM days WHERE status IS NULL AND start <= ? LIMIT 50",
        (before - DAY,),
    ).fetchall()
    done = 0
    for rowid, monitor, start, checks in days:
        _, day = samples.unpack(hour_blocks(db, monitor, start, start + DAY), samples.SAMPLE)
        histograms = [samples.histogram(day, measure) for measure in samples.MEASURES]
        db.execute(f"UPDATE days SET {_SET_HISTOGRAMS.format('?')} WHERE rowid = ?", (*histograms, rowid))
        done += checks
        if done >= _SEAL_CHECKS:
            break
    return bool(days)


def prune(db: Connection, rows_before: int, horizon: int) -> bool:
    """Delete some of what has expired. Returns whether there was any."""
    if _delete_oldest(db, "rows", "cronTimestamp", rows_before):
        db.execute("UPDATE pruned SET before = max(before, ?)", (rows_before,))
        return True
    return _delete_oldest(db, "days", "start", horizon) or _delete_oldest(db, "hours", "start", horizon)


def insert_many(db: Connection, statement: str, rows: Sequence[Sequence[Any]]) -> int:
    """Like `executemany`, which would have to win back the GIL after every row. Returns the rows changed."""
    changed = at = 0
    for size in (128, 16, 1):
        while len(rows) - at >= size:
            values = list(chain.from_iterable(rows[at : at + size]))
            changed += db.execute(_for_rows(statement, size, len(rows[0])), values).rowcount
            at += size
    return changed


@cache
def _for_rows(statement: str, rows: int, columns: int) -> str:
    return statement.format(",".join([f"({','.join('?' * columns)})"] * rows))


def _delete_oldest(db: Connection, table: str, time: str, before: int) -> bool:
    """Looks only at the earliest arrivals, so it needs no index on time and never scans the table."""
    oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {_PRUNE_ROWS}"
    return db.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest}) AND {time} < ?", (before,)).rowcount > 0


def _number_regions(db: Connection, batch: Batch) -> dict[str, int]:
    """Sets aside the rows of new regions past the limit."""
    regions = region_numbers(db)
    new = sorted({row.region for row in batch.rows} - regions.keys())
    if new:
        insert_many(
            db, "INSERT INTO regions (name) VALUES {}", [(n,) for n in new[: MAX_REGIONS - len(regions)]]
        )
        regions = region_numbers(db)
        for row in batch.rows:
            if row.region not in regions:
                batch.set_aside(msgspec.json.encode(row), f"the store already holds {MAX_REGIONS:,} regions")
        batch.rows = [row for row in batch.rows if row.region in regions]
    return regions


def _without_pruned_repeats(db: Connection, rows: list[Row], regions: dict[str, int]) -> list[Row]:
    """A check whose row is gone is still known by its sample."""
    (before,) = db.execute("SELECT before FROM pruned").fetchone()

    @cache
    def sampled(monitor: str, hour: int) -> set[tuple[int, int]]:
        span = (db, monitor, hour, hour + HOUR)
        _, found = samples.unpack(hour_blocks(*span) + recent_blocks(*span), samples.SAMPLE)
        return set(found[["offset", "region"]].tolist())

    def repeats(row: Row) -> bool:
        key = (row.cron_timestamp % HOUR, regions[row.region])
        return row.trigger == "cron" and key in sampled(row.monitor_id, floor(row.cron_timestamp, HOUR))

    return [row for row in rows if row.cron_timestamp >= before or not repeats(row)]


def _add_rows(db: Connection, rows: list[Row], regions: dict[str, int], horizon: int) -> None:
    (serial,) = db.execute("SELECT coalesce(max(rowid), 0) FROM rows").fetchone()
    if insert_many(db, _ADD_ROWS, [astuple(row) for row in rows]) < len(rows):
        first_by_id = {row.id: row for row in reversed(rows)}
        rows = [first_by_id[id] for (id,) in db.execute("SELECT id FROM rows WHERE rowid > ?", (serial,))]
    rows = [row for row in rows if row.trigger == "cron" and row.cron_timestamp >= horizon]
    recent = [
        (
            row.monitor_id,
            floor(row.cron_timestamp, HOUR),
            number,
            1 if row.request_status == "error" else 0,
            1 if row.request_status == "degraded" else 0,
            sample,
        )
        for number, (row, sample) in enumerate(zip(rows, samples.pack(rows, regions), strict=True), serial)
    ]
    # OR ROLLBACK spares SQLite from keeping a copy of each page in order to undo this statement alone.
    insert_many(db, "INSERT OR ROLLBACK INTO recent VALUES {}", recent)
