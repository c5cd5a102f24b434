"""The repository of the audit log."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple

from scheduler.state.base import Connection, Database

MAX_KEPT = 10_000
"""Of each action, so that a script's many checks do not push out who made a token."""

PART = "audit"
MIGRATIONS = [
    """
    CREATE TABLE audit_log (
        id BIGINT PRIMARY KEY, at BIGINT NOT NULL,
        who TEXT NOT NULL, action TEXT NOT NULL, detail TEXT NOT NULL
    );
    CREATE INDEX audit_log_by_action ON audit_log (action, id);
    """
]
_PRUNE = """
    DELETE FROM audit_log WHERE action = :action
    AND id <= (SELECT id FROM audit_log WHERE action = :action ORDER BY id DESC LIMIT 1 OFFSET :kept)
"""
_CHOSEN = "FROM audit_log WHERE id < ? AND ? IN ('', who) AND ? IN ('', action)"
_NEWEST = f"SELECT id, at, who, action, detail {_CHOSEN} ORDER BY id DESC LIMIT ? OFFSET ?"


class AuditEntry(Struct):
    """`who` is a token's name. A later entry has a larger `id`."""

    id: int
    at: int
    who: str
    action: str
    detail: str


class AuditRepository:
    """Methods raise Unavailable."""

    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def add(self, entries: Sequence[AuditEntry]) -> None:
        """Store the entries that are new, and delete the oldest past the limit."""

        def write(db: Connection) -> None:
            insert = "INSERT INTO audit_log VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
            db.executemany(insert, [astuple(entry) for entry in entries])
            for action in {entry.action for entry in entries}:
                db.execute(_PRUNE, {"action": action, "kept": MAX_KEPT})

        await self._db.write(write)

    async def count(self, before: int | None, who: str, action: str) -> int:
        query, values = f"SELECT count(*) {_CHOSEN}", (2**62 if before is None else before, who, action)
        return int(await self._db.read(lambda db: db.execute(query, values).fetchone()[0]))

    async def newest(
        self, limit: int, before: int | None = None, who: str = "", action: str = "", offset: int = 0
    ) -> list[AuditEntry]:
        values = (2**62 if before is None else before, who, action, limit, offset)
        return await self._db.read(lambda db: [AuditEntry(*row) for row in db.execute(_NEWEST, values)])
