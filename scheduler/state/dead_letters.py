"""The repository of dead letters. A message that is there already is not stored again."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import TypeVar

from common.model.results import DeadLetter
from scheduler.state.base import Connection, Database

T = TypeVar("T")

MAX_KEPT = 100_000
MAX_REASON = 1000
_READ_AT_ONCE = 25
PART = "dead_letters"
MIGRATIONS = [
    """CREATE TABLE dead_letters (
        id INTEGER PRIMARY KEY AUTOINCREMENT, received INTEGER NOT NULL, topic TEXT NOT NULL,
        reason TEXT NOT NULL, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL)"""
]


class DeadLetterRepository:
    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def add(self, letters: Sequence[DeadLetter], now: int) -> int:
        """Store these, and delete the oldest beyond MAX_KEPT. Returns how many it deleted."""
        # A conflict would use up an id in PostgreSQL, and the trim goes by ids.
        insert = """INSERT INTO dead_letters (received, topic, reason, digest, data)
                    SELECT :now, :topic, :reason, :digest, :data
                    WHERE NOT EXISTS (SELECT 1 FROM dead_letters WHERE digest = :digest)"""
        trim = "DELETE FROM dead_letters WHERE id <= (SELECT max(id) FROM dead_letters) - ?"

        def row(letter: DeadLetter) -> dict[str, object]:
            topic, reason, data = letter.topic, letter.reason[:MAX_REASON], letter.data
            digest = hashlib.sha256(topic.encode(errors="replace") + data).digest()
            return {"now": now, "topic": topic, "reason": reason, "digest": digest, "data": data}

        def work(db: Connection) -> int:
            db.executemany(insert, map(row, letters))
            return int(db.execute(trim, (MAX_KEPT,)).rowcount)

        return await self._db.write(work)

    async def summary(self) -> tuple[int, int]:
        """How many there are, and when the newest came."""
        query = """SELECT (SELECT count(*) FROM dead_letters),
                   coalesce((SELECT received FROM dead_letters ORDER BY id DESC LIMIT 1), 0)"""
        count, newest = await self._db.read(lambda db: db.execute(query).fetchone())
        return count, newest

    async def newest(
        self, limit: int, convert: Callable[[int, int, str, str, bytes], T], offset: int = 0
    ) -> list[T]:
        """They are read and converted a few at a time, so that their data is never all in memory."""
        query = """SELECT id, received, topic, reason, data FROM dead_letters
                   WHERE id < ? ORDER BY id DESC LIMIT ?"""

        def work(db: Connection) -> list[T]:
            found: list[T] = []
            first = db.execute("SELECT id FROM dead_letters ORDER BY id DESC LIMIT 1 OFFSET ?", (offset,))
            before = next((id_ + 1 for (id_,) in first), 0)
            while rows := db.execute(query, (before, min(_READ_AT_ONCE, limit - len(found)))).fetchall():
                found += [convert(*row) for row in rows]
                before = rows[-1][0]
            return found

        return await self._db.read(work)

    async def oldest_at(self) -> int:
        query = "SELECT coalesce((SELECT received FROM dead_letters ORDER BY id LIMIT 1), 0)"
        return int(await self._db.read(lambda db: db.execute(query).fetchone()[0]))

    async def ids(self) -> set[int]:
        return await self._db.read(lambda db: {id_ for (id_,) in db.execute("SELECT id FROM dead_letters")})

    async def begin_replay(self, id_: int) -> list[tuple[str, bytes]]:
        """Return its topic and data, if it exists. Should it fail again, it no longer counts as a repeat."""
        query = "UPDATE dead_letters SET digest = ? WHERE id = ? RETURNING topic, data"
        return await self._db.write(lambda db: db.execute(query, (secrets.token_bytes(32), id_)).fetchall())

    async def delete(self, ids: Sequence[int]) -> None:
        await self._db.write(lambda db: db.executemany("DELETE FROM dead_letters WHERE id = ?", zip(ids)))
