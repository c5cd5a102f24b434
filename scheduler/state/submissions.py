"""The repository of the dashboard's forms that have been submitted."""

from collections.abc import Mapping
from typing import NamedTuple

from scheduler.state.base import Connection, Database, Values, execute_all

MAX_KEPT = 10_000

PART = "submissions"
MIGRATIONS = [
    """
    CREATE TABLE submissions (
        key TEXT PRIMARY KEY, number BIGINT NOT NULL, location TEXT NOT NULL, message TEXT NOT NULL
    );
    CREATE INDEX submissions_by_number ON submissions (number);
    """
]
_PUT = """
    INSERT INTO submissions VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE
    SET number = excluded.number, location = excluded.location, message = excluded.message
"""
_DELETE = "DELETE FROM submissions WHERE key = ?"
_PRUNE = """
    DELETE FROM submissions
    WHERE number <= (SELECT number FROM submissions ORDER BY number DESC LIMIT 1 OFFSET ?)
"""


class Submission(NamedTuple):
    number: int
    """Larger for a later one."""
    location: str = ""
    """The page that shows what it did. Empty until that is known."""
    message: str = ""


class SubmissionRepository:
    """Holds each by a digest of its form, and none of its fields. Methods raise Unavailable."""

    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def load(self) -> dict[str, Submission]:
        """Return every submission, oldest first."""
        query = "SELECT key, number, location, message FROM submissions ORDER BY number"
        return await self._db.read(lambda db: {key: Submission(*rest) for key, *rest in db.execute(query)})

    async def save(self, changes: Mapping[str, Submission | None]) -> None:
        """Store these, delete those that are None, and delete the oldest past the limit."""
        statements: list[tuple[str, Values]] = [
            (_PUT, (key, *each)) if each else (_DELETE, (key,)) for key, each in changes.items()
        ]

        def write(db: Connection) -> None:
            execute_all(db, [*statements, (_PRUNE, (MAX_KEPT,))])

        await self._db.write(write)
