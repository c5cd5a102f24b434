"""Everything that deletes from the row store. Each function fits in one short transaction."""

from scheduler.config.intervals import FOREVER
from scheduler.history.sql.dialects import dialect
from scheduler.state.base import Connection

ROWS = 1000


def expired(db: Connection, passed_before: int, failed_before: int, horizon: int) -> bool:
    """Delete some of what has expired. Returns whether there was any."""
    return (
        drop_rows(db, ROWS, failed=False, before=passed_before)
        or drop_rows(db, ROWS, failed=True, before=failed_before)
        or drop_history(db, ROWS, horizon)
    )


def mark_pruned(db: Connection, last: int) -> None:
    """Record that rows up to this time may be gone."""
    db.execute("DELETE FROM pruned WHERE before <= ?", (last,))
    db.execute("INSERT INTO pruned SELECT ? WHERE NOT EXISTS (SELECT 1 FROM pruned)", (last + 1,))


def drop_rows(db: Connection, rows: int, *, failed: bool, before: int = FOREVER) -> bool:
    """Delete the oldest of the passing or the failed rows, and the shapes that only they had."""
    values = {"failed": int(failed), "before": before}
    row_id = dialect(db).row_id
    # Given `failed = `, PostgreSQL may walk the index on time alone, past months of failed rows each time.
    first = f"""FROM (SELECT {row_id} AS id, failed, cronTimestamp AS at FROM results WHERE failed >= :failed
        ORDER BY failed, cronTimestamp LIMIT {{}}) AS oldest WHERE failed = :failed"""
    oldest = f"{first.format(rows)} AND at < :before"
    (last,) = db.execute(f"SELECT max(at) {oldest}", values).fetchone()
    if last is None:
        return False
    db.execute(f"DELETE FROM results WHERE {row_id} IN (SELECT id {oldest})", values)
    mark_pruned(db, last)
    unused = f"""FROM shape_uses WHERE failed = :failed
        AND latest < coalesce((SELECT at {first.format(1)}), {FOREVER})"""
    db.execute(f"DELETE FROM shapes WHERE shape IN (SELECT shape {unused})", values)
    db.execute(f"DELETE {unused}", values)
    return True


def drop_history(db: Connection, rows: int, before: int) -> bool:
    """Delete those of the oldest months, days or hours that start before this time."""
    sql = dialect(db)
    # Every such month goes before any day or hour, so that no sum outlives what it counts.
    months = f"SELECT {sql.row_id} FROM months WHERE start < ? LIMIT {rows}"
    if db.execute(f"DELETE FROM months WHERE {sql.row_id} IN ({months})", (before,)).rowcount:
        return True
    for table in ("days", "hours"):
        oldest = (
            f"{sql.row_id} IN (SELECT {sql.row_id} FROM {table} ORDER BY {sql.age('start')} LIMIT {rows})"
        )
        if db.execute(f"DELETE FROM {table} WHERE {oldest} AND start < ?", (before,)).rowcount:
            return True
    return False
