"""The tables of availability. They are in the state database, so they do not depend on where rows go."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from scheduler.config.intervals import FOREVER
from scheduler.history.sql.dialects import Rows, dialect, select_integers
from scheduler.history.sql.samples import Array
from scheduler.state.base import Connection, placeholders
from scheduler.state.faults import decoded

PART = "availability"
MIGRATIONS = [
    """
    CREATE TABLE monitor_terms (
        monitor TEXT, started_at INTEGER, ended_at INTEGER, term BLOB NOT NULL,
        PRIMARY KEY (monitor, started_at)
    ) WITHOUT ROWID;
    CREATE TABLE term_calendars (digest TEXT PRIMARY KEY, calendars BLOB NOT NULL);

    -- `ended_at` changes with every round, so no index holds it.
    CREATE TABLE observed_runs (
        monitor TEXT, started_at INTEGER, first_due INTEGER NOT NULL, ended_at INTEGER NOT NULL,
        PRIMARY KEY (monitor, started_at)
    ) WITHOUT ROWID;
    -- postgres: ALTER TABLE observed_runs SET (fillfactor = 70);

    -- Times from before availability was recorded, at which samples show an outage that has no incident.
    CREATE TABLE sampled_outages (
        monitor TEXT, started_at INTEGER, ended_at INTEGER NOT NULL, PRIMARY KEY (monitor, started_at)
    ) WITHOUT ROWID;
    -- `last_monitor` is the last whose past has been worked out, and null once all have.
    CREATE TABLE backfill (
        one INTEGER PRIMARY KEY CHECK (one = 1), recorded_from INTEGER NOT NULL, last_monitor TEXT
    );
    """
]

_PRUNE_ROWS = 5000
_KEY = "ON CONFLICT (monitor, started_at) DO"
_EXTEND = f"""{_KEY} UPDATE SET ended_at = excluded.ended_at
    WHERE excluded.ended_at > observed_runs.ended_at"""
_DOWN = b'"status":"down"'


class Term(Struct, frozen=True, gc=False):
    """A time in which a monitor was active, with one interval and one set of calendars."""

    monitor: str
    start: int
    end: int | None
    interval: int
    calendars: str
    """Their digest, or empty if it had none."""
    tags: tuple[str, ...]
    slo: float | None


class Run(Struct, gc=False):
    """Intervals in a row, each of which had a decided round."""

    monitor: str
    start: int
    first_due: int
    """When the first of those rounds was due."""
    end: int


class Stored(NamedTuple):
    """Tables of four integers a row. The first is a monitor's place among those that were asked for."""

    runs: Array
    """Each has the fields of a Run."""
    incidents: Array
    """Each is a monitor, a start, an end or FOREVER, and whether it was down and not just degraded."""


def load(db: Connection) -> tuple[list[Term], dict[str, bytes]]:
    """Read every term, oldest first, and the calendars by digest."""
    decode = msgspec.json.Decoder(Term).decode
    terms = db.execute("SELECT term FROM monitor_terms ORDER BY monitor, started_at").fetchall()
    return [decoded(decode, term) for (term,) in terms], dict(db.execute("SELECT * FROM term_calendars"))


def save_terms(db: Connection, terms: Sequence[Term], calendars: Mapping[str, bytes]) -> None:
    sql = dialect(db)
    sql.upsert(db, "term_calendars", list(calendars.items()), "ON CONFLICT DO NOTHING")
    rows = [(term.monitor, term.start, term.end, msgspec.json.encode(term)) for term in terms]
    update = f"{_KEY} UPDATE SET ended_at = excluded.ended_at, term = excluded.term"
    sql.upsert(db, "monitor_terms", rows, update)


def save_runs(db: Connection, cuts: Mapping[str, int], runs: Rows) -> None:
    """End each monitor's present run at the time in `cuts`, and then add or extend these runs."""
    cut = """UPDATE observed_runs SET ended_at = :at
        WHERE monitor = :monitor AND started_at <= :at AND ended_at > :at"""
    db.executemany(cut, [{"monitor": monitor, "at": at} for monitor, at in cuts.items()])
    dialect(db).upsert(db, "observed_runs", runs, _EXTEND)


def prune(db: Connection, before: int) -> bool:
    """Delete some of what ended before this time. Returns whether there may be more."""
    deleted = []
    for table in ("observed_runs", "sampled_outages", "monitor_terms"):
        old = f"SELECT monitor, started_at FROM {table} WHERE ended_at < ? LIMIT {_PRUNE_ROWS}"
        deleted.append(db.execute(f"DELETE FROM {table} WHERE (monitor, started_at) IN ({old})", (before,)))
    return any(cursor.rowcount == _PRUNE_ROWS for cursor in deleted)


def read(db: Connection, monitors: Sequence[str], start: int, end: int) -> Stored:
    """Read the runs, and the incidents that were not retracted, which touch a range.

    Each monitor is a parameter, so there must be no more than a few thousand.
    """
    wanted = f"(VALUES {', '.join(f'({number}, ?)' for number in range(len(monitors)))}) AS wanted"
    touching = "= wanted.column2 AND started_at <= ? AND (ended_at >= ? OR ended_at IS NULL)"
    ended = f"coalesce(ended_at, {FOREVER})"
    # Searching an incident's JSON is exact, because a quote within a text is escaped there.
    down = f"CAST({dialect(db).contains.format('incident')} AS INTEGER)"

    def select(columns: Sequence[str], source: str, *first: bytes) -> Array:
        source, values = f"{wanted} CROSS JOIN {source} {touching}", [*first, *monitors, end, start]
        return select_integers(db, ["wanted.column1", "started_at", *columns], source, values)

    dialect(db).join_by_index(db)
    runs = select(["first_due", ended], "observed_runs WHERE monitor")
    incidents = select([ended, down], "incidents WHERE retracted = 0 AND monitor_id", _DOWN)
    outages = select([ended, "1"], "sampled_outages WHERE monitor")
    return Stored(runs, np.concatenate([incidents, outages]))


def begin_backfill(db: Connection, now: int) -> tuple[int, str | None]:
    """Return when recording began, which the first call sets, and how far the backfill has come."""
    db.execute("INSERT INTO backfill VALUES (1, ?, '') ON CONFLICT DO NOTHING", (now,))
    recorded_from, last_monitor = db.execute("SELECT recorded_from, last_monitor FROM backfill").fetchone()
    return recorded_from, last_monitor


def save_backfill(db: Connection, runs: Rows, outages: Rows, last_monitor: str | None) -> None:
    save_runs(db, {}, runs)
    dialect(db).upsert(db, "sampled_outages", outages, f"{_KEY} NOTHING")
    db.execute("UPDATE backfill SET last_monitor = ?", (last_monitor,))


def incident_times(db: Connection, monitors: Sequence[str], before: int) -> Rows:
    """The monitor, start and end of every time down that began before this time, retracted or not."""
    sql = dialect(db)
    source = f"""incidents WHERE monitor_id IN ({placeholders(monitors)}) AND started_at < ?
        AND {sql.contains.format("incident")}"""
    return sql.select(db, "monitor_id, started_at, ended_at", source, [*monitors, before, _DOWN])
