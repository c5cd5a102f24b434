"""The ledger's repository: batches and their rosters, ticks, and the checked monitor definitions."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

import zstandard

from common.tasks import answer_within
from scheduler.state.base import Connection, Database, Work
from scheduler.state.faults import decoded
from scheduler.state.progress import BatchProgress, Key, Roster, Summary, Sums

T = TypeVar("T")

READ_SECONDS = 5

PART = "ledger"
MIGRATIONS = [
    """
    CREATE TABLE ticks (minute INTEGER PRIMARY KEY);
    CREATE TABLE rosters (key TEXT PRIMARY KEY, starts BLOB NOT NULL);
    CREATE TABLE rounds (
        cron INTEGER NOT NULL, region TEXT NOT NULL, published INTEGER NOT NULL,
        planned INTEGER, done INTEGER, missed INTEGER, refused INTEGER, invalid INTEGER, outstanding INTEGER,
        lateness INTEGER, worst_lateness INTEGER, self_delay INTEGER, worst_self_delay INTEGER,
        latency INTEGER, roster TEXT, states BLOB,
        PRIMARY KEY (cron, region)
    );
    CREATE INDEX open_rounds ON rounds (roster) WHERE roster IS NOT NULL;
    """,
    """
    ALTER TABLE rounds ADD probed INTEGER;
    ALTER TABLE rounds ADD answered INTEGER;
    ALTER TABLE rounds ADD extra INTEGER NOT NULL DEFAULT 0;
    UPDATE rounds SET probed = done, answered = done;
    CREATE TABLE last_tick (one INTEGER PRIMARY KEY CHECK (one = 1), at INTEGER NOT NULL);
    INSERT INTO last_tick SELECT 1, minute FROM ticks ORDER BY minute DESC LIMIT 1;
    CREATE TABLE definitions (one INTEGER PRIMARY KEY CHECK (one = 1), digests BLOB NOT NULL);
    """,
]

_SUMMARY = ", ".join(Summary._fields)
_SUMS = ", ".join(Sums.__struct_fields__)
_VALUES = ("published", "extra", "roster", "states", *Summary._fields)
_UPSERT = f"""
    INSERT INTO rounds (cron, region, {", ".join(_VALUES)}) VALUES (?, ?{", ?" * len(_VALUES)})
    ON CONFLICT (cron, region) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _VALUES)}"""


class Saved(NamedTuple):
    open: dict[Key, BatchProgress]
    closed: set[int]
    """The cronTimestamps of the closed rounds."""
    ticks: set[int]
    ticked_at: int
    definitions: bytes | None


class Changes(NamedTuple):
    open: Mapping[Key, BatchProgress]
    closed: Mapping[Key, Summary]
    new_ticks: set[int]
    dropped_ticks: set[int]
    ticked_at: int
    definitions: bytes | None


class LedgerRepository:
    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def load(self) -> Saved:
        return await self._read(_load)

    async def summaries(self, since: int, until: int) -> dict[Key, Summary]:
        query = f"SELECT cron, region, {_SUMMARY} FROM rounds WHERE cron BETWEEN ? AND ?"
        return await self._read(
            lambda db: {(cron, region): Summary(*s) for cron, region, *s in db.execute(query, (since, until))}
        )

    async def save(self, changes: Changes) -> None:
        # The rows are built here, since the event loop goes on changing the batches during the write.
        rows: list[tuple[object, ...]] = [(*key, 1, 0, None, None, *s) for key, s in changes.closed.items()]
        for key, batch in changes.open.items():
            states = zstandard.compress(batch.states, 1)
            rows.append(
                (*key, int(batch.published), int(batch.extra), batch.roster.key, states, *batch.summary())
            )

        def work(db: Connection) -> None:
            for roster in {batch.roster for batch in changes.open.values()}:
                if not db.execute("SELECT 1 FROM rosters WHERE key = ?", (roster.key,)).fetchone():
                    db.execute("INSERT INTO rosters VALUES (?, ?)", (roster.key, roster.stored))
            db.executemany(_UPSERT, rows)
            db.executemany("INSERT INTO ticks VALUES (?) ON CONFLICT DO NOTHING", zip(changes.new_ticks))
            db.executemany("DELETE FROM ticks WHERE minute = ?", zip(changes.dropped_ticks))
            set_only_row = "INSERT INTO {0} VALUES (1, ?) ON CONFLICT (one) DO UPDATE SET {1} = excluded.{1}"
            if changes.ticked_at:
                db.execute(set_only_row.format("last_tick", "at"), (changes.ticked_at,))
            if changes.definitions is not None:
                db.execute(set_only_row.format("definitions", "digests"), (changes.definitions,))

        await self._db.write(work)

    async def delete_before(self, cut_off: int) -> None:
        def work(db: Connection) -> None:
            db.execute("DELETE FROM rounds WHERE cron < ?", (cut_off,))
            db.execute(
                "DELETE FROM rosters WHERE NOT EXISTS (SELECT 1 FROM rounds WHERE roster = rosters.key)"
            )

        await self._db.write(work)

    async def _read(self, work: Work[T]) -> T:
        async with answer_within(READ_SECONDS):
            return await self._db.read(work)


def last_tick(db: Connection) -> int:
    """What the clock said at the most recent tick, or 0 if there has been none."""
    return db.execute("SELECT max(at) FROM last_tick").fetchone()[0] or 0


def _load(db: Connection) -> Saved:
    return Saved(
        dict(_open_batches(db)),
        {cron for (cron,) in db.execute("SELECT DISTINCT cron FROM rounds WHERE roster IS NULL")},
        {minute for (minute,) in db.execute("SELECT minute FROM ticks")},
        last_tick(db),
        db.execute("SELECT (SELECT digests FROM definitions)").fetchone()[0],
    )


def _open_batches(db: Connection) -> Iterable[tuple[Key, BatchProgress]]:
    rosters = {
        key: decoded(Roster.restore, stored) for key, stored in db.execute("SELECT key, starts FROM rosters")
    }
    query = f"""SELECT cron, region, published, extra, roster, states, {_SUMS}
                FROM rounds WHERE roster IS NOT NULL"""
    for cron, region, published, extra, roster, packed, *sums in db.execute(query):
        states = bytearray(decoded(zstandard.decompress, packed))
        # A roster that was damaged has been dropped. Its batches are lost, but the others must load.
        if roster in rosters:
            yield (
                (cron, region),
                BatchProgress(rosters[roster], states, Sums(*sums), bool(published), bool(extra)),
            )
