"""The repository of jobs: where each stands, its recent calls, and rows on their way to the row store."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from scheduler.state.base import Connection, Database, Values, execute_all
from scheduler.state.faults import decoded

KEPT_CALLS = 20
MAX_ROW_BATCHES = 100_000
"""The most that wait for the row store. Beyond it the oldest are dropped."""

CallEvent = Literal["start", "success", "failure"]

PART = "jobs"
MIGRATIONS = [
    """
    CREATE TABLE jobs (id TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE job_calls (
        monitor_id TEXT NOT NULL, number INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (monitor_id, number)
    ) WITHOUT ROWID;
    CREATE TABLE job_rows (id INTEGER PRIMARY KEY AUTOINCREMENT, ndjson BLOB NOT NULL);
    CREATE TABLE job_clock (id INTEGER PRIMARY KEY, at INTEGER NOT NULL, listened INTEGER NOT NULL)
    """
]

_SAVE_STATE = "INSERT INTO jobs VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET value = excluded.value"
_SAVE_CALL = """INSERT INTO job_calls VALUES (?, ?, ?)
    ON CONFLICT (monitor_id, number) DO UPDATE SET value = excluded.value"""
_TRIM_CALLS = f"""DELETE FROM job_calls WHERE monitor_id = :id AND number <= (
    SELECT number FROM job_calls WHERE monitor_id = :id ORDER BY number DESC LIMIT 1 OFFSET {KEPT_CALLS})"""
_TRIM_ROWS = "DELETE FROM job_rows WHERE id <= (SELECT max(id) FROM job_rows) - ?"
_SAVE_CLOCK = """INSERT INTO job_clock VALUES (1, ?, ?)
    ON CONFLICT (id) DO UPDATE SET at = excluded.at, listened = excluded.listened"""


class Call(Struct, frozen=True, rename="camel", gc=False):
    at: int
    event: CallEvent
    exit_status: int | None = None
    duration: int | None = None
    """Milliseconds since the run's start, if the job reported one."""
    excerpt: str = ""
    """The beginning of the body that was posted."""


class JobState(Struct, frozen=True, omit_defaults=True, gc=False):
    """It is stored, so add a field only with a default."""

    timetable: str
    """The schedule from which `due` was worked out. Empty while the monitor is paused."""
    due: int
    """When the next call is expected."""
    changed_at: int
    waiting_since: int
    """When the last run ended, or the timetable took effect."""
    listened: int
    """The `Listening.total` of that time."""
    ended: int = 0
    """When a run last reported its end."""
    pace: int = 0
    """The time between the last two ends."""
    duration: int | None = None
    """That of the last run."""
    started: int = 0
    """The latest start that has had no end."""
    running_since: int = 0
    """The earliest such start that is still being timed."""
    problem: str = ""
    """Why the job is down, if it is."""
    overdue: bool = False
    """Its deadline passed in closed hours or maintenance, and it is judged when they end."""
    closures: int = 0
    """How many runs closed hours or maintenance have excused since the last call."""
    last_call: int = 0
    """The number of the newest call. Numbers only rise."""
    unheard_at: int = 0
    """The deadline of the first run that an absence of the scheduler has excused since the last call."""


class Listening(NamedTuple):
    at: int = 0
    total: int = 0
    """For how long, up to `at`, any scheduler has been able to take calls."""


@dataclass
class JobChanges:
    removed: set[str] = field(default_factory=set)
    states: dict[str, JobState] = field(default_factory=dict)
    calls: dict[str, dict[int, Call]] = field(default_factory=dict)
    """By monitor, and then by number."""
    rows: list[bytes] = field(default_factory=list)


class JobRepository:
    """Methods raise Unavailable."""

    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def load(self) -> tuple[dict[str, JobState], Listening]:
        def work(db: Connection) -> tuple[dict[str, JobState], Listening]:
            found = db.execute("SELECT id, value FROM jobs")
            states = {key: decoded(msgspec.json.decode, blob, type=JobState) for key, blob in found}
            return states, Listening(*db.execute("SELECT at, listened FROM job_clock").fetchone() or ())

        return await self._db.read(work)

    async def save(self, changes: JobChanges, listening: Listening) -> bool:
        """Returns whether that dropped the oldest of the rows that wait."""

        def work(db: Connection) -> bool:
            execute_all(db, _statements(changes, listening))
            return bool(changes.rows and db.execute(_TRIM_ROWS, (MAX_ROW_BATCHES,)).rowcount)

        return await self._db.write(work)

    async def calls(self, monitor_id: str) -> dict[int, Call]:
        def work(db: Connection) -> dict[int, Call]:
            found = db.execute("SELECT number, value FROM job_calls WHERE monitor_id = ?", (monitor_id,))
            return {number: decoded(msgspec.json.decode, blob, type=Call) for number, blob in found}

        return await self._db.read(work)

    async def waiting_rows(self, batches: int) -> dict[int, bytes]:
        """The oldest batches, by their ids."""
        query = "SELECT id, ndjson FROM job_rows ORDER BY id LIMIT ?"
        return await self._db.read(lambda db: dict(db.execute(query, (batches,)).fetchall()))

    async def delete_rows(self, up_to: int) -> None:
        await self._db.write(lambda db: db.execute("DELETE FROM job_rows WHERE id <= ?", (up_to,)).rowcount)


def _statements(changes: JobChanges, listening: Listening) -> Iterator[tuple[str, Values]]:
    encode = msgspec.json.encode
    for sql in ("DELETE FROM jobs WHERE id = ?", "DELETE FROM job_calls WHERE monitor_id = ?"):
        yield from ((sql, (key,)) for key in changes.removed)
    yield from ((_SAVE_STATE, (key, encode(state))) for key, state in changes.states.items())
    for key, calls in changes.calls.items():
        yield from ((_SAVE_CALL, (key, number, encode(call))) for number, call in calls.items())
    yield from ((_TRIM_CALLS, {"id": key}) for key in changes.calls)
    if changes.rows:
        yield "INSERT INTO job_rows (ndjson) VALUES (?)", (b"\n".join(changes.rows),)
    yield _SAVE_CLOCK, tuple(listening)
