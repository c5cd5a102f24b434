"""What happened in each incident, and the queries behind the list of incidents and an incident's page."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scheduler.state.alert_types import Incident
from scheduler.state.base import Connection, Database, placeholders, select_in
from scheduler.state.faults import decoded

EntryKind = Literal[
    "opened",
    "failed",
    "slow",
    "cause",
    "checked",
    "ended",
    "escalated",
    "sent",
    "failing",
    "dropped",
    "silenced",
    "acknowledged",
    "note",
    "update",
    "corrected",
    "deleted",
    "edited",
    "retracted",
    "restored",
]
"""In the order in which entries of one millisecond are listed. Only an `update` may be shown in public."""
ENTRY_KINDS: dict[str, EntryKind] = {"error": "failed", "degraded": "slow"}
"""For each outcome that puts a region on the timeline."""

_decode_incident = msgspec.json.Decoder(Incident).decode
_OUTLINES = "SELECT started_at, ended_at, monitor_id, id FROM incidents WHERE retracted = 0"
_ADD = """
    INSERT INTO incident_entries (incident_id, key, kind, first_at, last_at, times, entry)
    VALUES (?, ?, ?, ?, ?, 1, ?)
    ON CONFLICT (incident_id, key) DO UPDATE
    SET last_at = excluded.last_at, times = incident_entries.times + 1, entry = excluded.entry
    WHERE excluded.last_at > incident_entries.last_at
"""


class TimelineEntry(Struct, frozen=True, rename="camel", gc=False):
    """One thing that happened in an incident.

    An entry with the key of an earlier one replaces its text, and counts as a repeat of it. That
    keeps a timeline short however long its incident lasts.
    """

    incident_id: str
    key: str
    kind: EntryKind
    at: int
    subject: str = ""
    """The region or channel that it is about."""
    detail: str = ""
    """One word that refines the kind, such as the type of a notification."""
    text: str = ""
    """A target's or a person's words."""
    by: str = ""
    """Who did it, if a person did."""
    times: int = 1
    last_at: int | None = None
    """When it last happened, if it happened more than once."""


class Outline(NamedTuple):
    """As much of an incident as it takes to choose among thousands."""

    started_at: int
    ended_at: int | None
    monitor_id: str
    id: str

    @classmethod
    def of(cls, incident: Incident) -> "Outline":
        return cls(incident.started_at, incident.ended_at, incident.monitor_id, incident.id)


class IncidentFilter(NamedTuple):
    monitor_id: str | None = None
    open_only: bool = False
    start: int | None = None
    """Leaves out the incidents that had ended by this time."""
    end: int | None = None
    """Leaves out the incidents that began at this time or later."""

    def matches(self, incident: Incident) -> bool:
        ended_at = incident.ended_at
        return (
            self.monitor_id in (None, incident.monitor_id)
            and (ended_at is None or not (self.open_only or (self.start and ended_at <= self.start)))
            and (self.end is None or incident.started_at < self.end)
        )

    def where(self) -> tuple[str, list[object]]:
        tests = {
            "monitor_id = ?": self.monitor_id,
            "(ended_at IS NULL OR ended_at > ?)": self.start or None,
            "started_at < ?": self.end,
        }
        used = {test: value for test, value in tests.items() if value is not None}
        return " AND ".join([*used, "ended_at IS NULL" if self.open_only else "1 = 1"]), [*used.values()]


def add_entries(db: Connection, entries: Iterable[TimelineEntry]) -> None:
    """Store entries. Storing one twice changes nothing."""
    db.executemany(
        _ADD, ((e.incident_id, e.key, e.kind, e.at, e.at, msgspec.json.encode(e)) for e in entries)
    )


def with_entries(stored: Iterable[TimelineEntry], added: Iterable[TimelineEntry]) -> list[TimelineEntry]:
    """Return what `stored` will be once `add_entries` has stored `added`."""
    entries = {entry.key: entry for entry in stored}
    for entry in added:
        first = entries.setdefault(entry.key, entry)
        if entry.at > (first.last_at or first.at):
            entries[entry.key] = replace(entry, at=first.at, times=first.times + 1, last_at=entry.at)
    return list(entries.values())


class TimelineRepository:
    """Reads tables that `AlertRepository` migrates and writes. Its methods raise Unavailable."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def incident(self, incident_id: str) -> Incident | None:
        def work(db: Connection) -> Incident | None:
            row = db.execute("SELECT incident FROM incidents WHERE id = ?", (incident_id,)).fetchone()
            return _incident(row[0]) if row else None

        return await self._db.read(work)

    async def entries(self, incident_id: str) -> list[TimelineEntry]:
        sql = "SELECT first_at, last_at, times, entry FROM incident_entries WHERE incident_id = ?"
        return await self._db.read(lambda db: [_entry(*row) for row in db.execute(sql, (incident_id,))])

    async def count(self, wanted: IncidentFilter) -> int:
        where, values = wanted.where()
        sql = f"SELECT count(*) FROM incidents WHERE {where}"
        return int(await self._db.read(lambda db: db.execute(sql, values).fetchone()[0]))

    async def newest(self, wanted: IncidentFilter, limit: int, offset: int) -> list[Incident]:
        """Read the matching incidents, newest first."""
        where, values = wanted.where()
        # The inner query reads only an index, which keeps the last page as quick as the first.
        ids = f"SELECT id FROM incidents WHERE {where} ORDER BY started_at DESC, id LIMIT ? OFFSET ?"
        sql = f"SELECT incident FROM incidents WHERE id IN ({ids}) ORDER BY started_at DESC, id"
        values += [limit, offset]
        return await self._db.read(lambda db: [_incident(blob) for (blob,) in db.execute(sql, values)])

    async def ended(self, start: int, end: int, monitor_ids: Collection[str] | None) -> list[Outline]:
        """Read those that touch a range, have ended and were not retracted. Give few monitors, or None."""
        sql = f"{_OUTLINES} AND ended_at >= ? AND started_at < ?"
        sql += "" if monitor_ids is None else f" AND monitor_id IN ({placeholders(monitor_ids)})"
        values = [start, end, *(monitor_ids or ())]
        return await self._db.read(lambda db: [*map(Outline._make, db.execute(sql, values))])

    async def ongoing_by_hand(self) -> list[Outline]:
        sql = f"{_OUTLINES} AND monitor_id = '' AND ended_at IS NULL"
        return await self._db.read(lambda db: [*map(Outline._make, db.execute(sql))])

    async def incidents(self, ids: Sequence[str]) -> list[Incident]:
        sql = "SELECT incident FROM incidents WHERE id IN ({})"
        return await self._db.read(lambda db: [_incident(blob) for (blob,) in select_in(db, sql, ids)])

    async def updates(self, ids: Sequence[str]) -> list[TimelineEntry]:
        sql = """SELECT first_at, last_at, times, entry FROM incident_entries
            WHERE incident_id IN ({}) AND kind = 'update'"""
        return await self._db.read(lambda db: [_entry(*row) for row in select_in(db, sql, ids)])

    async def lately_updated(self, limit: int) -> list[str]:
        """Read the ids of the incidents that have the newest `limit` updates."""
        sql = "SELECT incident_id FROM incident_entries WHERE kind = 'update' ORDER BY last_at DESC LIMIT ?"
        return await self._db.read(lambda db: [key for (key,) in db.execute(sql, (limit,))])


def _incident(blob: bytes) -> Incident:
    return decoded(_decode_incident, blob)


def _entry(first_at: int, last_at: int, times: int, blob: bytes) -> TimelineEntry:
    entry: TimelineEntry = decoded(msgspec.json.decode, blob, type=TimelineEntry)
    return replace(entry, at=first_at, times=times, last_at=last_at if times > 1 else None)
