"""Keeps the reserve free on the disk of a SQLite row store, by deleting early and shrinking the file."""

from common.clock import DAY, HOUR, floor
from scheduler.config.intervals import FOREVER
from scheduler.history.sql.disk import MIN_RESERVE, Disk, Space
from scheduler.history.sql.pruning import ROWS, drop_history, drop_rows, mark_pruned
from scheduler.state.base import Connection, Work

_RESERVE_FOR_A_ROW = 100_000
_SPARED_FOR = HOUR
_SHRINK_PAGES = 64
_WORKING_PAGES = 128


def make_room(db: Connection, disk: Disk, size: int, convert: Work[bool]) -> bool:
    """Take one step towards room for `size` bytes of rows beside the reserve. Returns whether it took one."""
    space, now = disk.measure(db), disk.clock()
    # Few rows at a time on a small disk, for the log to fit in the reserve.
    rows = min(ROWS, space.reserve // _RESERVE_FOR_A_ROW)

    def drop_passing(before: int) -> bool:
        return _convert(db, space, convert) or drop_rows(db, rows, failed=False, before=before)

    # Something else that takes from the reserve may never stop. So it gets only passing rows' space, not
    # that of the newest, and at most half of the file. The rest goes on serving new rows.
    if space.free < space.reserve and space.size > disk.least_size:
        if space.can_shrink and space.fits(size):
            db.execute(f"PRAGMA incremental_vacuum({_SHRINK_PAGES})").fetchall()
            return True
        # A file that cannot shrink gathers free pages, which the store then releases.
        enough = not space.can_shrink and (
            space.unused + space.free >= space.reserve or space.size - space.unused <= disk.least_size
        )
        if not enough and drop_passing(now - _SPARED_FOR):
            return True
    if size and not space.fits(size):
        # Emptying a small file would gain next to nothing, so its rows take from the reserve instead.
        small = space.size < MIN_RESERVE
        if drop_passing(now - _SPARED_FOR if small else FOREVER) or (not small and _drop_oldest(db, rows)):
            return True
    disk.trim_log(db, space)
    return False


def free_pages(db: Connection) -> None:
    """Delete the oldest whole rows, passing ones first, until there are pages to migrate and convert in.

    It uses only the tables of the first schema.
    """
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'rows'").fetchone():
        return
    for which in ("requestStatus != 'error'", "true"):
        oldest = f"FROM rows WHERE {which} ORDER BY rowid LIMIT 20"
        while db.execute("PRAGMA freelist_count").fetchone()[0] < _WORKING_PAGES:
            (last,) = db.execute(f"SELECT max(cronTimestamp) FROM (SELECT cronTimestamp {oldest})").fetchone()
            if last is None:
                break
            db.execute(f"DELETE FROM rows WHERE rowid IN (SELECT rowid {oldest})")
            mark_pruned(db, last)


def _convert(db: Connection, space: Space, convert: Work[bool]) -> bool:
    """Convert some whole rows. A monitor's first ones grow, so with no free disk, pages are freed first."""
    if space.free < MIN_RESERVE // 2:
        free_pages(db)
    return convert(db)


def _drop_oldest(db: Connection, rows: int) -> bool:
    """Delete some failed rows or some of a day's history, whichever is older."""
    first = db.execute("SELECT start FROM hours ORDER BY rowid LIMIT 1").fetchone()
    day_end = floor(first[0], DAY) + DAY if first else FOREVER
    return drop_rows(db, rows, failed=True, before=day_end) or drop_history(db, rows, day_end)
