"""The accounts: for each region and minute, planned = done + missed + refused + invalid + outstanding."""

import asyncio
import sqlite3
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
import zstandard

from common.clock import DAY, HOUR, MINUTE
from common.errors import Unavailable
from common.results import Verdict
from scheduler.planner import Round
from scheduler.store.database import Database
from scheduler.tally import OUTSTANDING, Roster, Sums, Tally

RETENTION = 2 * DAY
OPEN_FOR = HOUR
"""After it is written off, how much longer a round can still be corrected by a late verdict."""

_MIGRATIONS = [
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
    """
]

Key = tuple[int, str]


class Account(msgspec.Struct, rename="camel"):
    """Times are in milliseconds; the means are over the checks that are done."""

    region: str
    minute: int
    """The first minute that it covers."""
    planned: int = 0
    done: int = 0
    missed: int = 0
    refused: int = 0
    invalid: int = 0
    outstanding: int = 0
    mean_lateness: float | None = None
    worst_lateness: int = 0
    mean_self_delay: float | None = None
    worst_self_delay: float = 0
    mean_latency: float | None = None


class Unfinished(NamedTuple):
    due: int
    monitor_id: str


class Ledger:
    """Open rounds are kept in memory; `save` writes those that changed."""

    def __init__(self, db: Database) -> None:
        db.migrate("ledger", _MIGRATIONS)
        self.problem = ""
        """Why the last save failed, until one succeeds."""
        self._db = db
        self._open: dict[Key, Tally] = {}
        self._changed: set[Key] = set()
        self._closing: set[Key] = set()
        self._ticked: set[int] = set()
        self._saving = asyncio.Lock()

    async def start(self, *, queue_survived: bool) -> None:
        self._open = await self._db.read(_load)
        for key, tally in self._open.items():
            tally.published &= queue_survived
            if not tally.published:
                self._write_off(key)

    def open(self, round_: Round, roster: Roster) -> Tally:
        """The round's tally, which is new unless it was planned before."""
        key = round_.cron_timestamp, round_.region
        if key not in self._open:
            self._open[key] = Tally.planned(roster, round_.entries)
        self._changed.add(key)
        return self._open[key]

    def record(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            key = verdict.cron_timestamp, verdict.region
            if (tally := self._open.get(key)) and tally.record(verdict):
                self._changed.add(key)

    def changed(self, round_: Round) -> None:
        self._changed.add((round_.cron_timestamp, round_.region))

    def age(self, now: int, patience: int) -> None:
        """Write off the checks of which nothing has been heard, and close rounds that are older still."""
        for key, tally in self._open.items():
            if now > key[0] + patience and OUTSTANDING in tally.states:
                self._write_off(key)
            if now > key[0] + patience + OPEN_FOR:
                self._closing.add(key)

    def oldest_unfinished(self, now: int) -> dict[str, Unfinished]:
        """For each region that has one, the first check that is past its time and not yet heard of."""
        oldest: dict[str, Unfinished] = {}
        for (cron_timestamp, region), tally in self._open.items():
            if (first := tally.first_outstanding()) and (due := cron_timestamp + first[1]) <= now:
                found = Unfinished(due, first[0])
                oldest[region] = min(found, oldest.get(region, found))
        return oldest

    async def save(self, *, ticked: int | None = None) -> None:
        """Return once every change so far is on disk. Callers that wait together share one commit."""
        if ticked is not None:
            self._ticked.add(ticked)
        async with self._saving:
            await self._save()

    async def _save(self) -> None:
        ticked = self._ticked.copy()
        closing, self._closing = self._closing, set()
        keys, self._changed = self._changed | closing, set()
        if not keys and not ticked:
            return
        keys &= self._open.keys()
        rows = [_row(key, self._open[key], closed=key in closing) for key in keys]
        rosters = {self._open[key].roster for key in keys}
        try:
            await self._db.write(lambda db: _store(db, rows, rosters, ticked))
        except BaseException as error:
            self._changed |= keys
            if isinstance(error, Unavailable):
                self.problem = str(error)
            raise
        self.problem = ""
        self._ticked -= ticked
        for key in closing:
            self._open.pop(key, None)

    async def skipped_minutes(self, before: int) -> list[int] | None:
        """Minutes since the first tick that had none, latest first. None if there has never been a tick."""
        saved = await self._db.read(lambda db: db.execute("SELECT minute FROM ticks").fetchall())
        ticks = self._ticked.union(minute for (minute,) in saved)
        if not ticks:
            return None
        earliest = max(min(ticks), before - RETENTION)
        return [minute for minute in range(before - MINUTE, earliest, -MINUTE) if minute not in ticks]

    async def prune(self, now: int) -> None:
        def work(db: sqlite3.Connection) -> None:
            cut_off = (now - RETENTION - HOUR,)
            db.execute("DELETE FROM rounds WHERE cron < ?", cut_off)
            # The very first tick stays: it tells a minute that was skipped from one before our time.
            db.execute(
                "DELETE FROM ticks WHERE minute < ? AND minute > (SELECT min(minute) FROM ticks)", cut_off
            )
            db.execute("DELETE FROM rosters WHERE NOT EXISTS (SELECT 1 FROM rounds WHERE roster = key)")

        await self._db.write(work)

    async def accounts(self, since: int, by: Literal["region", "minute"]) -> list[Account]:
        query = f"""
            SELECT region, min(cron) / {MINUTE} * {MINUTE} AS first, sum(planned), sum(done), sum(missed),
                sum(refused), sum(invalid), sum(outstanding), 1.0 * sum(lateness) / sum(done),
                max(worst_lateness), 0.001 * sum(self_delay) / sum(done), 0.001 * max(worst_self_delay),
                0.001 * sum(latency) / sum(done)
            FROM rounds WHERE cron >= ?
            GROUP BY region {f", cron / {MINUTE}" if by == "minute" else ""} ORDER BY region, first"""
        return await self._db.read(lambda db: [Account(*row) for row in db.execute(query, (since,))])

    def _write_off(self, key: Key) -> None:
        self._open[key].write_off()
        self._changed.add(key)


def _row(key: Key, tally: Tally, *, closed: bool) -> tuple[object, ...]:
    detail = (None, None) if closed else (tally.roster.key, zstandard.compress(tally.states, 1))
    return *key, tally.published, *tally.counts(), *msgspec.structs.astuple(tally.sums), *detail


def _store(
    db: sqlite3.Connection, rows: list[tuple[object, ...]], rosters: set[Roster], ticked: set[int]
) -> None:
    for roster in rosters:
        if not db.execute("SELECT 1 FROM rosters WHERE key = ?", (roster.key,)).fetchone():
            db.execute("INSERT INTO rosters VALUES (?, ?)", (roster.key, roster.stored))
    db.executemany(f"REPLACE INTO rounds VALUES ({', '.join('?' * 16)})", rows)
    db.executemany("INSERT OR IGNORE INTO ticks VALUES (?)", [(minute,) for minute in ticked])


def _load(db: sqlite3.Connection) -> dict[Key, Tally]:
    rosters = {key: Roster.restore(stored) for key, stored in db.execute("SELECT key, starts FROM rosters")}
    rounds = db.execute(
        """SELECT cron, region, published, roster, states, lateness, worst_lateness, self_delay,
           worst_self_delay, latency FROM rounds WHERE roster IS NOT NULL"""
    )
    return {
        (cron, region): Tally(
            rosters[roster], bytearray(zstandard.decompress(states)), Sums(*sums), bool(published)
        )
        for cron, region, published, roster, states, *sums in rounds
    }
