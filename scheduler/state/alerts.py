"""The alert tables and their queries, in SQL that both SQLite and PostgreSQL accept."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from common.model.results import Verdict
from scheduler.state.alert_types import Event, Incident, Notice, Record, Retry
from scheduler.state.base import Connection, Database, execute_all, placeholders
from scheduler.state.faults import decoded
from scheduler.state.timeline import TimelineEntry, add_entries

T = TypeVar("T")
Statement = tuple[str, tuple[object, ...]]

decode_votes = msgspec.json.Decoder(list[Verdict]).decode

PART = "alerts"
MIGRATIONS = [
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
    """,
    """
    CREATE TABLE incident_entries (
        incident_id TEXT, key TEXT, kind TEXT NOT NULL, first_at INTEGER NOT NULL, last_at INTEGER NOT NULL,
        times INTEGER NOT NULL, entry BLOB NOT NULL, PRIMARY KEY (incident_id, key)
    );
    ALTER TABLE incidents ADD COLUMN retracted INTEGER NOT NULL DEFAULT 0;
    DROP INDEX incidents_by_start;
    CREATE INDEX incidents_by_start ON incidents (started_at DESC, id, ended_at)
    """,
    "CREATE INDEX incident_updates ON incident_entries (last_at) WHERE kind = 'update'",
]


class _Table:
    """The statements that write and delete one row of a table."""

    def __init__(self, name: str, key: Sequence[str], values: Sequence[str] = ()) -> None:
        self.clear = f"DELETE FROM {name}"
        self.delete = f"{self.clear} WHERE {' AND '.join(f'{column} = ?' for column in key)}"
        columns, updates = [*key, *values], ", ".join(f"{column} = excluded.{column}" for column in values)
        self.upsert = (
            f"INSERT INTO {name} ({', '.join(columns)}) VALUES ({placeholders(columns)}) "
            f"ON CONFLICT ({', '.join(key)}) DO {f'UPDATE SET {updates}' if values else 'NOTHING'}"
        )


_INCIDENTS = _Table("incidents", ["id"], ["monitor_id", "started_at", "ended_at", "retracted", "incident"])
_RECORDS = _Table("alert_records", ["monitor_id"], ["record"])
_FLEET_ALERTS = _Table("alert_troubles", ["key"], ["notice"])
_EVENTS = _Table("outbox", ["seq"], ["channel", "event"])
_RETRIES = _Table("outbox_retries", ["channel"], ["failures", "retry_at", "error"])
_UNSENT = _Table("outbox_unsent", ["channel", "incident_id"])
_GROUPS = _Table("outbox_bundles", ["channel", "incident_id"], ["bundle"])


class AlertChanges:
    """Collects writes, in order, for one transaction. Saving None deletes the row."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.discarding = False
        """While this is set, nothing is collected."""
        self.count = 0
        """How many there have been, collected or not."""

    def save_record(self, monitor_id: str, record: Record | None) -> None:
        self._save(_RECORDS, (monitor_id,), (record,) if record else None)

    def save_fleet_alert(self, key: str, notice: Notice | None) -> None:
        self._save(_FLEET_ALERTS, (key,), (notice,) if notice else None)

    def save_event(self, channel: str, seq: int, event: Event | None) -> None:
        self._save(_EVENTS, (seq,), (channel, event) if event else None)

    def save_retry(self, channel: str, retry: Retry) -> None:
        self._save(_RETRIES, (channel,), (retry.failures, retry.at, retry.error))

    def save_unsent(self, channel: str, incident_id: str, *, unsent: bool) -> None:
        self._save(_UNSENT, (channel, incident_id), () if unsent else None)

    def save_group(self, channel: str, incident_id: str, group: str | None) -> None:
        self._save(_GROUPS, (channel, incident_id), (group,) if group else None)

    def add_votes(self, votes: list[Verdict], expires: int) -> None:
        self._add("INSERT INTO alert_dissent (expires, verdicts) VALUES (?, ?)", expires, votes)

    def delete_votes(self, expired_by: int = 2**62) -> None:
        self._add("DELETE FROM alert_dissent WHERE expires <= ?", expired_by)

    def delete_incidents(self, ended_before: int) -> None:
        # The entries go first, since `write` takes the tables in the order of their names.
        ended = "SELECT id FROM incidents WHERE ended_at < ?"
        self._add(f"DELETE FROM incident_entries WHERE incident_id IN ({ended})", ended_before)
        self._add("DELETE FROM incidents WHERE ended_at < ?", ended_before)

    def clear_tables(self) -> None:
        """Empty the tables whose whole content is also in memory: all but incidents and votes."""
        for table in (_RECORDS, _FLEET_ALERTS, _EVENTS, _RETRIES, _UNSENT, _GROUPS):
            self._add(table.clear)

    def _save(self, table: _Table, key: tuple[object, ...], values: tuple[object, ...] | None) -> None:
        self._add(table.delete if values is None else table.upsert, *key, *values or ())

    def _add(self, sql: str, *values: object) -> None:
        self.count += 1
        if not self.discarding:
            self.statements.append((sql, values))


class SavedOutbox(msgspec.Struct):
    events: dict[int, Event] = {}
    retry: Retry = Retry()
    unsent: set[str] = set()
    groups: dict[str, str] = {}
    held: set[str] = set()
    """The monitors whose events are held. Only a mirror has them, for a standby that knows no holds."""


class SavedAlerts(NamedTuple):
    records: dict[str, Record]
    fleet_alerts: dict[str, Notice]
    open_incidents: list[Incident]
    outboxes: dict[str, SavedOutbox]
    pending_votes: list[bytes]
    """Batches for `decode_votes`, left encoded because a mass outage makes them many."""


class AlertRepository:
    """Its methods raise Unavailable. The database removes any row that cannot be decoded."""

    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def write(
        self,
        statements: Sequence[Statement],
        incidents: Sequence[Incident],
        entries: Sequence[TimelineEntry] = (),
    ) -> None:
        """Commit what `AlertChanges` collected, the incidents and timeline entries in one transaction."""

        def work(db: Connection) -> None:
            # Order matters only within a table, and grouping by table makes long runs of one statement.
            by_table = sorted(statements, key=lambda statement: _table_of(statement[0]))
            execute_all(db, ((sql, list(map(_stored, values))) for sql, values in by_table))
            rows = (
                (i.id, i.monitor_id, i.started_at, i.ended_at, i.retracted, _stored(i)) for i in incidents
            )
            db.executemany(_INCIDENTS.upsert, rows)
            add_entries(db, entries)

        await self._db.write(work)

    async def load(self, now: int) -> SavedAlerts:
        """Read what a start needs."""

        def work(db: Connection) -> SavedAlerts:
            votes = db.execute("SELECT verdicts FROM alert_dissent WHERE expires > ? ORDER BY seq", (now,))
            open_incidents = db.execute("SELECT id, incident FROM incidents WHERE ended_at IS NULL")
            return SavedAlerts(
                _decode(db.execute("SELECT * FROM alert_records"), Record),
                _decode(db.execute("SELECT * FROM alert_troubles"), Notice),
                list(_decode(open_incidents, Incident).values()),
                _read_outboxes(db),
                [blob for (blob,) in votes if decoded(decode_votes, blob)],
            )

        return await self._db.read(work)


def _table_of(sql: str) -> str:
    """The word after INSERT INTO or DELETE FROM."""
    return sql.split(maxsplit=3)[2]


def _stored(value: object) -> str | int | bytes:
    return value if isinstance(value, str | int) else msgspec.json.encode(value)


def _read_outboxes(db: Connection) -> dict[str, SavedOutbox]:
    outboxes: dict[str, SavedOutbox] = defaultdict(SavedOutbox)
    for channel, seq, event in db.execute("SELECT channel, seq, event FROM outbox ORDER BY seq"):
        outboxes[channel].events[seq] = decoded(msgspec.json.decode, event, type=Event)
    for channel, *retry in db.execute("SELECT * FROM outbox_retries"):
        outboxes[channel].retry = Retry(*retry)
    for channel, incident_id in db.execute("SELECT * FROM outbox_unsent"):
        outboxes[channel].unsent.add(incident_id)
    for channel, incident_id, group in db.execute("SELECT * FROM outbox_bundles"):
        outboxes[channel].groups[incident_id] = group
    return outboxes


def _decode(rows: Iterable[tuple[str, bytes]], kind: type[T]) -> dict[str, T]:
    return {key: decoded(msgspec.json.decode, blob, type=kind) for key, blob in rows}
