"""One channel's queue of events, on disk."""

import sqlite3
from typing import Any

import msgspec

from scheduler.alerts.model import Event
from scheduler.store.database import Database

_ONE = "WHERE channel = ? AND incident_id = ?"

Queued = dict[int, Event]
"""Events by their place in the queue, in order."""


class Retry(msgspec.Struct, frozen=True):
    failures: int = 0
    at: int = 0
    error: str = ""


class Backlog(msgspec.Struct, frozen=True):
    events: Queued
    unsent: set[str]
    """Incidents whose alert was given up, and whose end must therefore not be announced."""
    bundles: dict[str, str]
    """For each incident that was sent as part of a bundle, the bundle's key."""


async def waiting_channels(db: Database) -> set[str]:
    return await db.read(lambda db: {name for (name,) in db.execute("SELECT DISTINCT channel FROM outbox")})


class Outbox:
    def __init__(self, db: Database, channel: str) -> None:
        self._db = db
        self._channel = channel

    async def count(self) -> int:
        return int((await self._db.read(lambda db: self._select(db, "count(*)", "outbox")))[0][0])

    async def retry(self) -> Retry:
        rows = await self._db.read(lambda db: self._select(db, "failures, retry_at, error", "outbox_retries"))
        return Retry(*rows[0]) if rows else Retry()

    async def backlog(self, limit: int) -> Backlog:
        def read(db: sqlite3.Connection) -> Backlog:
            rows = self._select(db, "seq, event", "outbox", f"ORDER BY seq LIMIT {limit}")
            return Backlog(
                {seq: msgspec.json.decode(event, type=Event) for seq, event in rows},
                {incident for (incident,) in self._select(db, "incident_id", "outbox_unsent")},
                dict(self._select(db, "incident_id, bundle", "outbox_bundles")),
            )

        return await self._db.read(read)

    async def postpone(self, retry: Retry) -> None:
        row = (self._channel, retry.failures, retry.at, retry.error)
        await self._db.write(lambda db: db.execute("REPLACE INTO outbox_retries VALUES (?, ?, ?, ?)", row))

    async def remove(self, events: Queued, *, sent: bool, bundle: str | None = None) -> None:
        """Take events off the queue, noting what the channel now knows of their incidents."""

        def write(db: sqlite3.Connection) -> None:
            for seq, event in events.items():
                db.execute("DELETE FROM outbox WHERE seq = ?", (seq,))
                self._account(db, event, sent, bundle)
            if sent:
                db.execute("DELETE FROM outbox_retries WHERE channel = ?", (self._channel,))

        await self._db.write(write)

    def _account(self, db: sqlite3.Connection, event: Event, sent: bool, bundle: str | None) -> None:
        key = (self._channel, event.incident_id)
        if bundle:
            db.execute("REPLACE INTO outbox_bundles VALUES (?, ?, ?)", (*key, bundle))
        if ended := event.incident_id if event.ends else event.replaces:
            db.execute(f"DELETE FROM outbox_bundles {_ONE}", (self._channel, ended))
        untold = False
        if event.opens and not sent:  # unless it follows an alert that did arrive
            untold = not event.replaces or bool(
                db.execute(f"SELECT 1 FROM outbox_unsent {_ONE}", (self._channel, event.replaces)).fetchone()
            )
        if event.replaces:
            db.execute(f"DELETE FROM outbox_unsent {_ONE}", (self._channel, event.replaces))
        if untold:
            db.execute("REPLACE INTO outbox_unsent VALUES (?, ?)", key)
        elif sent or event.ends:
            db.execute(f"DELETE FROM outbox_unsent {_ONE}", key)

    def _select(self, db: sqlite3.Connection, columns: str, table: str, rest: str = "") -> list[Any]:
        return db.execute(
            f"SELECT {columns} FROM {table} WHERE channel = ? {rest}", (self._channel,)
        ).fetchall()
