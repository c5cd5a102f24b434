"""The alert tables. Changes made in memory wait here, in order, until one transaction commits them all."""

import asyncio
import sqlite3
from collections.abc import Callable, Collection, Sequence

import msgspec

from common.clock import DAY
from common.results import Verdict
from scheduler.alerts.model import Event, Incident, Notice, Record
from scheduler.store.database import Database

INCIDENT_RETENTION = 400 * DAY
MAX_INCIDENTS = 10_000

SCHEMA = [
    """
    CREATE TABLE alert_records (monitor_id TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE alert_troubles (key TEXT PRIMARY KEY, notice BLOB NOT NULL);
    CREATE TABLE alert_dissent (seq INTEGER PRIMARY KEY, expires INTEGER NOT NULL, verdicts BLOB NOT NULL);
    CREATE INDEX alert_dissent_by_expiry ON alert_dissent (expires);
    CREATE TABLE incidents (
        id TEXT PRIMARY KEY, monitor_id TEXT NOT NULL, started_at INTEGER NOT NULL, ended_at INTEGER,
        incident BLOB NOT NULL
    );
    CREATE INDEX incidents_by_start ON incidents (started_at);
    CREATE INDEX incidents_by_monitor ON incidents (monitor_id, started_at);
    CREATE INDEX incidents_by_end ON incidents (ended_at, started_at);
    CREATE TABLE outbox (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, event BLOB NOT NULL
    );
    CREATE INDEX outbox_by_channel ON outbox (channel);
    CREATE TABLE outbox_retries (
        channel TEXT PRIMARY KEY, failures INTEGER NOT NULL, retry_at INTEGER NOT NULL, error TEXT NOT NULL
    );
    CREATE TABLE outbox_unsent (channel TEXT, incident_id TEXT, PRIMARY KEY (channel, incident_id));
    CREATE TABLE outbox_bundles (
        channel TEXT, incident_id TEXT, bundle TEXT NOT NULL, PRIMARY KEY (channel, incident_id)
    )
    """
]

_ENQUEUE = "INSERT INTO outbox (channel, event) VALUES (?, ?)"
_EXPIRE = "DELETE FROM alert_dissent WHERE expires <= ?"

_Statement = tuple[str, tuple[object, ...]]
_encode = msgspec.json.encode


class Saved(msgspec.Struct):
    records: dict[str, Record]
    troubles: dict[str, Notice]
    dissent: list[bytes]
    """Batches of verdicts, left encoded because a mass outage makes them many."""


class Journal:
    def __init__(self, db: Database, on_queued: Callable[[set[str]], None]) -> None:
        """`on_queued` hears which channels have new events, once those are committed."""
        db.migrate("alerts", SCHEMA)
        self._on_queued = on_queued
        self._db = db
        self._pending: list[_Statement] = []
        self._committing = asyncio.Lock()

    def save_record(self, monitor_id: str, record: Record | None) -> None:
        if record is None:
            self._add("DELETE FROM alert_records WHERE monitor_id = ?", monitor_id)
        else:
            self._add("REPLACE INTO alert_records VALUES (?, ?)", monitor_id, _encode(record))

    def save_trouble(self, key: str, notice: Notice | None) -> None:
        if notice is None:
            self._add("DELETE FROM alert_troubles WHERE key = ?", key)
        else:
            self._add("REPLACE INTO alert_troubles VALUES (?, ?)", key, _encode(notice))

    def save_incident(self, incident: Incident) -> None:
        columns = (
            incident.id,
            incident.monitor_id,
            incident.started_at,
            incident.ended_at,
            _encode(incident),
        )
        self._add("REPLACE INTO incidents VALUES (?, ?, ?, ?, ?)", *columns)

    def tell(self, channels: Sequence[str], event: Event) -> None:
        encoded = _encode(event)
        for channel in channels:
            self._add(_ENQUEUE, channel, encoded)

    def prune(self, now: int) -> None:
        self._add("DELETE FROM incidents WHERE ended_at < ?", now - INCIDENT_RETENTION)
        self._add(_EXPIRE, now)

    async def commit(self, dissent: Sequence[Verdict] = (), now: int = 0, lifetime: int = 0) -> None:
        """Return once every change made so far is on disk. After a failure they wait for the next commit."""
        if dissent or self._pending:
            keep = ("INSERT INTO alert_dissent VALUES (NULL, ?, ?)", (now + lifetime, _encode(dissent)))
            # The thread commits even if the caller is cancelled, and the statements must not run twice.
            await asyncio.shield(self._commit([keep, (_EXPIRE, (now,))] if dissent else []))

    async def load(self, now: int) -> Saved:
        def read(db: sqlite3.Connection) -> Saved:
            decode = msgspec.json.decode
            dissent = db.execute("SELECT verdicts FROM alert_dissent WHERE expires > ? ORDER BY seq", (now,))
            return Saved(
                {key: decode(blob, type=Record) for key, blob in db.execute("SELECT * FROM alert_records")},
                {key: decode(blob, type=Notice) for key, blob in db.execute("SELECT * FROM alert_troubles")},
                [blob for (blob,) in dissent],
            )

        return await self._db.read(read)

    async def incidents(
        self, monitor_ids: Collection[str] | None, open_only: bool, limit: int, before: int | None
    ) -> list[Incident]:
        where = ["started_at < :before"] if before is not None else []
        if open_only:
            where.append("ended_at IS NULL")
        if monitor_ids is not None:
            where.append("monitor_id IN (SELECT value FROM json_each(:ids))")
        # Sorting row numbers first keeps the incidents themselves out of the sort.
        newest = (
            f"SELECT rowid FROM incidents WHERE {' AND '.join(where) or 1} ORDER BY started_at DESC LIMIT :n"
        )
        query = f"SELECT incident FROM incidents WHERE rowid IN ({newest}) ORDER BY started_at DESC, id"
        ids = _encode(list(monitor_ids or ())).decode()
        values = {"before": before, "ids": ids, "n": max(0, min(limit, MAX_INCIDENTS))}
        return await self._db.read(
            lambda db: [msgspec.json.decode(blob, type=Incident) for (blob,) in db.execute(query, values)]
        )

    def _add(self, sql: str, *values: object) -> None:
        self._pending.append((sql, values))

    async def _commit(self, extra: list[_Statement]) -> None:
        async with self._committing:
            statements = self._pending.copy()
            if not statements and not extra:
                return

            def write(db: sqlite3.Connection) -> None:
                for sql, values in statements + extra:
                    db.execute(sql, values)

            await self._db.write(write)
            del self._pending[: len(statements)]
            self._on_queued({str(values[0]) for sql, values in statements if sql is _ENQUEUE})
