"""The repository of on-demand checks (the table `tickets`) and their results (`answers`)."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import msgspec

from common.errors import BadInput
from common.model.results import OnDemandResult
from scheduler.state.base import Connection, Database, execute_all, select_in
from scheduler.state.faults import decoded

MAX_BOOKED = 100_000
MAX_DUE = 500
_COLUMNS = "id, at, target, yaml, regions, time_limit, spec IS NULL, dispatched"

PART = "tickets"
MIGRATIONS = [
    """
    CREATE TABLE tickets (
        id TEXT PRIMARY KEY, at INTEGER NOT NULL, target TEXT NOT NULL, yaml TEXT NOT NULL,
        regions TEXT NOT NULL, time_limit INTEGER NOT NULL, spec BLOB);
    CREATE INDEX tickets_by_time ON tickets (at);
    CREATE INDEX booked_tickets ON tickets (at) WHERE spec IS NOT NULL;
    CREATE TABLE answers (
        ticket TEXT NOT NULL, region TEXT NOT NULL, answer BLOB NOT NULL, PRIMARY KEY (ticket, region));
    """,
    "ALTER TABLE tickets ADD COLUMN dispatched TEXT NOT NULL DEFAULT '';",
]


class StoredCheck(NamedTuple):
    id: str
    at: int
    target: str
    yaml: str
    regions: list[str]
    time_limit: int
    sent: bool
    results: dict[str, OnDemandResult]
    """By region."""
    dispatched: frozenset[str] = frozenset()
    """The regions that may have been given it. Kept only for a check that must not be repeated."""


class OnDemandRepository:
    """A check's spec, secrets included, is stored while the check may have to be sent, and no longer."""

    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def add(self, check: StoredCheck, spec: bytes) -> None:
        row = check.id, check.at, check.target, check.yaml, ",".join(check.regions), check.time_limit, spec

        def work(db: Connection) -> None:
            if db.execute("SELECT count(*) FROM tickets WHERE spec IS NOT NULL").fetchone()[0] >= MAX_BOOKED:
                raise BadInput(f"{MAX_BOOKED} checks are booked already; cancel some")
            db.execute("INSERT INTO tickets VALUES (?, ?, ?, ?, ?, ?, ?, '')", row)

        await self._db.write(work)

    async def get(self, id_: str) -> StoredCheck | None:
        return next(iter(await self._find("id = ?", id_)), None)

    async def booked(self, now: int, limit: int, offset: int = 0) -> list[StoredCheck]:
        return await self._find("at > ? ORDER BY at, id LIMIT ? OFFSET ?", now, limit, offset)

    async def recent(self, now: int, limit: int, offset: int = 0) -> list[StoredCheck]:
        return await self._find("at <= ? ORDER BY at DESC, id LIMIT ? OFFSET ?", now, limit, offset)

    async def count(self, now: int, *, booked: bool) -> int:
        query = f"SELECT count(*) FROM tickets WHERE at {'>' if booked else '<='} ?"
        return int(await self._db.read(lambda db: db.execute(query, (now,)).fetchone()[0]))

    async def due(self, by: int, skip: Set[str]) -> list[tuple[StoredCheck, bytes]]:
        """The first checks to send, each with its spec. Those in `skip` use up no limit."""
        first = "SELECT id FROM tickets WHERE spec IS NOT NULL AND at <= ? ORDER BY at LIMIT ?"

        def work(db: Connection) -> list[tuple[StoredCheck, bytes]]:
            due = [id_ for (id_,) in db.execute(first, (by, MAX_DUE + len(skip))) if id_ not in skip]
            rows = list(select_in(db, f"SELECT {_COLUMNS}, spec FROM tickets WHERE id IN ({{}})", due))
            return list(zip(_checks(db, rows), [row[-1] for row in rows], strict=True))

        return await self._db.read(work)

    async def mark_dispatched(self, id_: str, region: str) -> None:
        query = "UPDATE tickets SET dispatched = dispatched || ? WHERE id = ?"
        await self._db.write(lambda db: db.execute(query, (f"{region} ", id_)))

    async def mark_sent(self, id_: str, at: int, time_limit: int) -> None:
        query = "UPDATE tickets SET at = ?, time_limit = ?, spec = NULL WHERE id = ?"
        await self._db.write(lambda db: db.execute(query, (at, time_limit, id_)))

    async def delete_unsent(self, id_: str, after: int) -> bool:
        """Delete a check that is booked for later than `after`, and return whether there was one."""
        query = "DELETE FROM tickets WHERE id = ? AND spec IS NOT NULL AND at > ?"
        return await self._db.write(lambda db: db.execute(query, (id_, after)).rowcount > 0)

    async def add_results(self, results: Sequence[OnDemandResult]) -> None:
        """A result without a row replaces none: it may only say that a second delivery did not run."""
        insert = "INSERT INTO answers SELECT id, ?, ? FROM tickets WHERE id = ? ON CONFLICT (ticket, region)"
        replace, keep = f"{insert} DO UPDATE SET answer = excluded.answer", f"{insert} DO NOTHING"
        encode = msgspec.json.encode
        statements = [(replace if r.row else keep, (r.region, encode(r), r.ticket)) for r in results]
        await self._db.write(lambda db: execute_all(db, statements))

    async def delete_sent_before(self, cut_off: int) -> None:
        def work(db: Connection) -> None:
            old = "SELECT id FROM tickets WHERE at < ? AND spec IS NULL"
            for delete in ("DELETE FROM answers WHERE ticket", "DELETE FROM tickets WHERE id"):
                db.execute(f"{delete} IN ({old})", (cut_off,))

        await self._db.write(work)

    async def _find(self, where: str, *values: object) -> list[StoredCheck]:
        query = f"SELECT {_COLUMNS} FROM tickets WHERE {where}"
        return await self._db.read(lambda db: _checks(db, db.execute(query, values).fetchall()))


def _checks(db: Connection, rows: Sequence[Sequence[Any]]) -> list[StoredCheck]:
    """The checks of rows that begin with _COLUMNS, with their results."""
    checks = {
        id_: StoredCheck(
            id_, at, target, yaml, regions.split(","), limit, bool(sent), {}, frozenset(dispatched.split())
        )
        for id_, at, target, yaml, regions, limit, sent, dispatched, *_ in rows
    }
    answers = "SELECT ticket, region, answer FROM answers WHERE ticket IN ({})"
    for id_, region, blob in sorted(select_in(db, answers, list(checks))):
        checks[id_].results[region] = decoded(msgspec.json.decode, blob, type=OnDemandResult)
    return list(checks.values())
