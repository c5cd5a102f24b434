"""A SQLite file, used from the event loop without blocking it."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from common.errors import BadInput, Unavailable

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]


class Database:
    """Writes run in order on one thread, each in its own transaction. Reads run beside them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.touch(mode=0o600)
        except OSError as error:
            raise BadInput(f"cannot open {path}: {error.strerror}") from None
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._writer = ThreadPoolExecutor(1, "sqlite-write")
        self._readers = ThreadPoolExecutor(3, "sqlite-read")

    def migrate(self, part: str, steps: Sequence[str]) -> None:
        """Bring one part's tables up to date. A released step is never edited: append another."""
        try:
            self._migrate(self._connection(), part, steps)
        except sqlite3.DatabaseError as error:
            raise BadInput(f"cannot open {self.path}: {error}") from None

    async def write(self, work: Work[T]) -> T:
        """Return once the work is committed and on disk. Raises Unavailable, with nothing written."""
        return await self._submit(self._writer, "BEGIN IMMEDIATE", work)

    async def read(self, work: Work[T]) -> T:
        return await self._submit(self._readers, "BEGIN", work)

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        for db in self._connections:
            db.close()

    def _migrate(self, db: sqlite3.Connection, part: str, steps: Sequence[str]) -> None:
        db.execute("CREATE TABLE IF NOT EXISTS versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL)")
        (version,) = db.execute("SELECT max(version) FROM versions WHERE part = ?", (part,)).fetchone()
        version = version or 0
        if version > len(steps):
            raise BadInput(f"{self.path} was written by a newer farcheck ({part} version {version})")
        for number, step in enumerate(steps[version:], version + 1):
            with db:
                db.executescript(f"BEGIN IMMEDIATE; {step}")
                db.execute("REPLACE INTO versions VALUES (?, ?)", (part, number))

    async def _submit(self, threads: ThreadPoolExecutor, begin: str, work: Work[T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(threads, self._transact, begin, work)

    def _transact(self, begin: str, work: Work[T]) -> T:
        try:
            with self._connection() as db:
                db.execute(begin)
                return work(db)
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"{self.path.name}: {error}") from error

    def _connection(self) -> sqlite3.Connection:
        db: sqlite3.Connection | None = getattr(self._local, "db", None)
        if db is None:
            db = self._local.db = sqlite3.connect(
                self.path, 10, isolation_level=None, check_same_thread=False
            )
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            self._connections.append(db)
        return db
