"""How much of the disk history may take, and the warning that it is running short."""

import logging
import shutil
from pathlib import Path
from typing import NamedTuple

from common.clock import Clock
from common.errors import Unavailable
from scheduler.conditions import Condition
from scheduler.state.base import Connection

log = logging.getLogger(__name__)

MB = 1_000_000
MIN_RESERVE, MAX_RESERVE = 2 * MB, 256 * MB
MAX_WARNING = 1000 * MB
_LAST_FREE = MIN_RESERVE // 2
_SLACK = 128_000
"""A write takes about the size of its rows as JSON at most, and a few pages in each table."""


class Space(NamedTuple):
    """In bytes. `free` counts the write-ahead log as free, since it is emptied after each write."""

    free: int
    size: int
    unused: int
    """The part of the file's `size` that pruning has freed, and that new rows fill first."""
    can_shrink: bool

    @property
    def reserve(self) -> int:
        """What history leaves free: a share of the space open to it, however much others have taken."""
        return min(max((self.free + self.size) // 5, MIN_RESERVE), MAX_RESERVE)

    @property
    def room(self) -> int:
        return self.unused + max(0, self.free - self.reserve)

    def fits(self, size: int) -> bool:
        return self.room >= size + _SLACK

    def fits_with_reserve(self, size: int) -> bool:
        """Whether the rows fit if they may take all of the reserve but its last megabyte."""
        return self.unused + max(0, self.free - _LAST_FREE) >= size + _SLACK

    def is_short(self, margin: float) -> bool:
        warning = min(max((self.free + self.size) // 5, MIN_RESERVE), MAX_WARNING)
        return self.room < warning * margin or self.free < self.reserve // 2


class Disk:
    """The disk that holds a row store, as last measured."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self._path = path
        self.clock = clock
        self._space: Space | None = None
        self._short_since: int | None = None
        self.least_size = 0
        """The file is not shrunk below this: half of the most that it has held during this shortage."""

    def measure(self, db: Connection) -> Space:
        page, pages, unused, vacuum = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count", "auto_vacuum")
        )
        file = self._path.stat()
        free = self._free() + file.st_size - pages * page + self._log_size()
        # Free pages that were released are holes, and already count as free space.
        holes = 0 if vacuum else min(max(file.st_size - file.st_blocks * 512, 0), unused * page)
        self._space = space = Space(free, pages * page - holes, unused * page - holes, bool(vacuum))
        # It takes more room to end the condition than to start it, so that it does not flap.
        if not space.is_short(1 if self._short_since is None else 1.25):
            self._short_since = None
        elif self._short_since is None:
            self._short_since = self.clock()
            log.warning("%s", self.conditions()[0].cause)
        self.least_size = 0 if self._short_since is None else max(self.least_size, space.size // 2)
        return space

    @property
    def full(self) -> bool:
        """Whether there may be no room for a write-ahead log."""
        return self._free() < _LAST_FREE

    def should_release(self) -> bool:
        """Whether the reserve is short, and a file that cannot shrink has free pages to give to it."""
        space = self._space
        return bool(
            space
            and not space.can_shrink
            and space.free < space.reserve
            and space.unused > space.reserve // 16
        )

    def trim_log(self, db: Connection, space: Space) -> None:
        """Truncate the write-ahead log if it is large and nobody reads it. Ends the transaction."""
        if self._log_size() > space.reserve // 8:
            db.execute("COMMIT")
            (timeout,) = db.execute("PRAGMA busy_timeout").fetchone()
            db.execute("PRAGMA busy_timeout = 0")
            try:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                db.execute(f"PRAGMA busy_timeout = {timeout}")

    def largest_write(self) -> int:
        """How many bytes of rows one transaction may take, for its log to stay well within the reserve."""
        return max(min(self._free() // 16, MAX_RESERVE // 4), _SLACK // 2)

    def require(self, size: int) -> None:
        """Raises Unavailable if writing this many bytes of rows could take the last of the disk."""
        if not (self._space and self._space.fits_with_reserve(size)):
            raise Unavailable(f"{self._path.name}: the disk is full, apart from the reserve for alerts")

    def conditions(self) -> list[Condition]:
        space, since = self._space, self._short_since
        if space is None or since is None:
            return []
        cause = (
            f"the disk that holds DATA_DIR has {self._free() // MB:,} MB free; "
            f"to keep {space.reserve // MB:,} MB free, history drops its oldest rows early"
        )
        remedy = "enlarge the disk, free space on it, or lower RETENTION_DAYS"
        return [Condition("disk", "", since, cause, remedy)]

    def _log_size(self) -> int:
        log_file = Path(f"{self._path}-wal")
        return log_file.stat().st_size if log_file.exists() else 0

    def _free(self) -> int:
        try:
            return shutil.disk_usage(self._path.parent).free
        except OSError:  # A full disk may have refused the folder itself.
            return 0
