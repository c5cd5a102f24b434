"""A SQLite file, used from the event loop without blocking it, that outlasts a full disk and damage."""

import asyncio
import logging
import sqlite3
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from common.clock import Clock, wall_clock
from common.errors import BadInput, Unavailable
from scheduler.conditions import Condition
from scheduler.state import migrations, salvage, space
from scheduler.state.base import Dialect
from scheduler.state.faults import (
    DECODE_ERRORS,
    NothingStored,
    Undecodable,
    disk_reason,
    is_damage,
    is_disk_error,
    result_code,
)
from scheduler.state.lock import SharedLock
from scheduler.state.presence import Presence
from scheduler.state.repair import Repairs
from scheduler.state.text import WithoutSurrogates

log = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

CHECKED_BYTES = 64_000_000
"""A file up to this size is checked when it is opened. In a larger one, damage is found on use."""
_MAX_REPAIRS = 20
"""For one transaction, each of whose attempts may meet another undecodable value."""
_ERRORS = (sqlite3.DatabaseError, OSError, Undecodable)
_MIGRATING = threading.Lock()


class SqliteDatabase:
    """Writes run in order on one thread, each in its own transaction. Reads run beside them.

    Only `read` and `write` raise for a full or failing disk. A damaged file is kept under another
    name and replaced by what can be read of it, and the work that met the damage is run again.
    A file that is deleted or emptied is replaced by a new one.
    """

    dialect: Dialect = "sqlite"

    def __init__(
        self,
        path: Path,
        clock: Clock = wall_clock,
        *,
        bulky: Sequence[str] = (),
        free_pages: Work[object] = lambda db: None,
    ) -> None:
        """A repair copies the `bulky` tables last, in that order, and only while the disk has room.

        `free_pages` runs, on the old schema, before a migration for which the disk has no room.
        """
        self.path = path
        self._clock = clock
        self._parts: Mapping[str, Sequence[str]] = {}
        self._migrated = True
        self._unwritable: Condition | None = None
        self._set_up_failed = False
        self._checking: Future[None] | None = None
        self._lock = SharedLock()
        """Shared by transactions. Whatever closes their connections holds it alone."""
        self._repairs = Repairs(path, clock, bulky, self._disconnected, self._migrate_again)
        self._free_pages = free_pages
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._writer = ThreadPoolExecutor(1, "sqlite-write")
        self._readers = ThreadPoolExecutor(3, "sqlite-read")
        self._presence = Presence(path)
        self._is_new = False
        try:
            self._is_new = not (path.exists() and path.stat().st_size)
            self._create()
        except OSError as error:
            if not is_disk_error(error):
                raise BadInput(f"cannot open {path}: {error.strerror}") from None
            self._note_unwritable(error)
            return
        self._repairs.kept = salvage.kept_files(path)
        if path.stat().st_size <= CHECKED_BYTES:
            with suppress(Unavailable):
                self._run(partial(self._read, salvage.check))

    def migrate(self, part: str, steps: Sequence[str]) -> None:
        """Bring one part's tables up to date, now or as soon as the disk allows.

        A released step is never edited: append another. Raises BadInput for a newer farcheck's file.
        """
        with suppress(Unavailable):
            version = self._run(partial(self._read, partial(migrations.version_of, part=part)))
            if version > len(steps):
                raise BadInput(f"{self.path} was written by a newer farcheck ({part} version {version})")
        with _MIGRATING:
            self._parts, self._migrated = {**self._parts, part: steps}, False
        with suppress(Unavailable):
            self._run(partial(self._write, lambda db: None))

    async def write(self, work: Work[T], *, in_place: bool = False) -> T:
        """Return once the work is committed and on disk. Raises Unavailable, with nothing written.

        With `in_place`, work for whose log the disk has no room is done without one. A crash in that
        moment can damage the file, so it is only for a disk that is full.
        """
        attempt = partial(self._write, work, in_place)
        return await asyncio.get_running_loop().run_in_executor(self._writer, self._run, attempt)

    async def read(self, work: Work[T]) -> T:
        """Run the work on one snapshot of the file. Raises Unavailable."""
        attempt = partial(self._read, work)
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._run, attempt)

    async def release_free_pages(self) -> None:
        """Give the disk the space of the free pages of a file that cannot shrink. Raises Unavailable."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self._run, self._release_free_pages)

    @property
    def repairs(self) -> int:
        """How many repairs there have been. Each may have lost rows."""
        return self._repairs.count

    def conditions(self) -> list[Condition]:
        """Asking also starts what an idle database would not: replacing a lost file, or a failed setup."""
        lost = self._presence.condition()
        with suppress(OSError, RuntimeError):  # The disk may be failing, or the database closed.
            due = self._presence.lost() or self._set_up_failed
            if due and (not self._checking or self._checking.done()):
                self._checking = self._writer.submit(self._run, self._set_up)
        conditions = [
            self._unwritable,
            self._repairs.unrepaired or lost or salvage.condition(self._repairs.kept),
        ]
        return [condition for condition in conditions if condition]

    def close(self) -> None:
        self._repairs.interrupt()
        self._writer.shutdown()
        self._readers.shutdown()
        self._repairs.join()
        self._disconnect()

    def _run(self, attempt: Callable[[], T]) -> T:
        """Run the attempt, and run it again after repairing any damage that it meets."""
        for _ in range(_MAX_REPAIRS):
            if self._repairs.still_running():
                break
            repairs = self._repairs.count
            try:
                self._start_over_if_lost()
                return attempt()
            except (*_ERRORS, *DECODE_ERRORS, OverflowError) as error:
                if is_damage(error) and self._repairs.start(error, repairs):
                    continue
                if not self._migrated and (unwritable := self._unwritable):  # That is why a table is missing.
                    raise (NothingStored if self._is_new else Unavailable)(unwritable.cause) from error
                raise Unavailable(f"{self.path.name}: {error}") from error
        raise Unavailable(f"{self.path.name} is damaged, and is being repaired")

    def _set_up(self) -> None:
        self._write(lambda db: None)
        self._note_writable()

    def _start_over_if_lost(self) -> None:
        if not self._presence.lost():
            return
        with self._lock.exclusive():
            if self._presence.lost():  # Another thread may have been first.
                log.error("%s was deleted, emptied or replaced; going on without what it held", self.path)
                self._presence.clear(self._disconnect)
                self._migrated = False
                self._repairs.count += 1

    def _read(self, work: Work[T]) -> T:
        try:
            with self._lock.shared():
                db = self._connection()
                with suppress(sqlite3.OperationalError):  # The tables that are there can still be read.
                    self._apply_migrations(db)
                return _transact(db, "BEGIN", work)
        except sqlite3.OperationalError as error:
            if not is_disk_error(error):
                raise
        with self._lock.exclusive(), closing(self._sole_connection()) as db:
            return _transact(db, "BEGIN", work)

    def _write(self, work: Work[T], in_place: bool = False) -> T:
        try:
            with self._lock.shared():
                return self._commit(self._connection(), work)
        except _ERRORS as error:
            if not is_disk_error(error):
                raise
            if not in_place:
                self._note_unwritable(error)
                raise
        with self._lock.exclusive():
            self._empty_log()
            with closing(self._sole_connection()) as db:
                db.execute("PRAGMA journal_mode = MEMORY")
                try:
                    if not self._migrated:
                        _transact(db, "BEGIN IMMEDIATE", self._free_pages)
                    return self._commit(db, work)
                finally:
                    db.execute("PRAGMA journal_mode = WAL")

    def _release_free_pages(self) -> None:
        with self._lock.exclusive():
            self._empty_log()
            space.release_free_pages(self.path)

    def _empty_log(self) -> None:
        """Move the write-ahead log into the file, even if the disk has no room for both."""
        try:
            with closing(self._sole_connection()) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        except sqlite3.OperationalError as error:
            if result_code(error) != sqlite3.SQLITE_FULL:
                raise
            space.apply_log(self.path)

    def _commit(self, db: sqlite3.Connection, work: Work[T]) -> T:
        changes = db.total_changes
        self._apply_migrations(db)
        result = _transact(db, "BEGIN IMMEDIATE", work)
        # A transaction that changes nothing succeeds on a full disk too.
        if db.total_changes > changes:
            self._note_writable()
        return result

    def _apply_migrations(self, db: sqlite3.Connection) -> None:
        if not self._migrated:
            with _MIGRATING:
                for part, steps in self._parts.items():
                    migrations.apply(db, part, steps)
                self._migrated = True

    def _note_writable(self) -> None:
        self._set_up_failed = False
        if self._unwritable:
            self._unwritable = None
            log.info("%s can be written again", self.path)

    def _note_unwritable(self, error: Exception) -> None:
        self._set_up_failed |= not self._migrated
        if not self._unwritable:
            log.error("cannot write to %s: %s", self.path, error)
            self._unwritable = Condition(
                "unwritable",
                self.path.name,
                self._clock(),
                f"cannot write to {self.path.name}: {disk_reason(error, self.path.parent)}",
                "free space on the disk that holds DATA_DIR, or enlarge or repair it; no restart is needed",
            )

    @contextmanager
    def _disconnected(self) -> Iterator[None]:
        with self._lock.exclusive():
            self._disconnect()
            yield

    def _migrate_again(self) -> None:
        self._migrated = False

    def _sole_connection(self) -> sqlite3.Connection:
        """Close every connection and open one that needs no free space. Hold the exclusive lock."""
        self._disconnect()
        db = sqlite3.connect(self.path, 1, isolation_level=None)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # SQLite then keeps the index of its log in memory.
        return db

    def _connection(self) -> sqlite3.Connection:
        db: sqlite3.Connection | None = getattr(self._local, "db", None)
        if db is None:
            if not self.path.exists():
                self._create()
            db = sqlite3.connect(self.path, 10, isolation_level=None, check_same_thread=False)
            try:
                if not self.path.stat().st_size:
                    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            except BaseException:
                db.close()
                raise
            self._local.db = db
            self._connections.append(db)
            self._presence.note_opened()
        return db

    def _create(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.touch(mode=0o600)

    def _disconnect(self) -> None:
        while self._connections:
            self._connections.pop().close()
        self._local = threading.local()
        self._presence.note_closed()


def _transact(db: sqlite3.Connection, begin: str, work: Work[T]) -> T:
    try:
        return _transact_once(db, begin, work)
    except UnicodeEncodeError:
        return _transact_once(db, begin, lambda db: work(cast(sqlite3.Connection, WithoutSurrogates(db))))


def _transact_once(db: sqlite3.Connection, begin: str, work: Work[T]) -> T:
    """Run the work in a transaction, and close its cursors, which would keep the file open."""
    with db:
        db.execute(begin)
        try:
            result = work(db)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            raise
        if isinstance(result, sqlite3.Cursor):
            result.close()
        return result
