"""Writes jobs' changes, many to a commit, and keeps them in memory while the database is away."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from common.clock import Clock
from common.errors import Unavailable
from common.model.results import Row
from common.tasks import answer_within
from scheduler.state.base import Database
from scheduler.state.jobs import KEPT_CALLS, Call, JobChanges, JobRepository, JobState, Listening

log = logging.getLogger(__name__)

WRITE_SECONDS = 3
"""How long a call waits for its commit."""
MAX_UNSAVED = 50_000
"""The most rows, and the most calls beyond each job's latest, that wait in memory."""
_BATCHES_AT_ONCE = 200
COPIED_ROWS = 1000
"""The most rows that go into the copy of the alert state, which must stay small."""

StoreRows = Callable[[bytes], Awaitable[object]]


class UnsavedJobs(msgspec.Struct):
    states: dict[str, JobState]
    rows: list[msgspec.Raw]


class JobJournal:
    def __init__(self, db: Database, store_rows: StoreRows, clock: Clock) -> None:
        self.dropped_at = 0
        """When a row was last dropped for lack of room."""
        self.repository = JobRepository(db)
        self._store_rows = store_rows
        self._clock = clock
        self._changes = JobChanges()
        self._writing = JobChanges()
        self._lock = asyncio.Lock()
        self._begun = self._committed = 0
        """The numbers of the last write to begin, and the last to succeed."""
        self._calls = 0
        self._rows_wait = True

    @property
    def has_changes(self) -> bool:
        return bool(self._changes.states or self._changes.removed or self._changes.rows)

    def unsaved(self) -> UnsavedJobs | None:
        states = self._writing.states | self._changes.states
        rows = (self._writing.rows[-COPIED_ROWS:] + self._changes.rows[-COPIED_ROWS:])[-COPIED_ROWS:]
        return UnsavedJobs(states, list(map(msgspec.Raw, rows))) if states or rows else None

    def save_state(self, key: str, state: JobState) -> None:
        self._changes.states[key] = state

    def save_call(self, key: str, number: int, call: Call) -> None:
        calls = self._changes.calls.setdefault(key, {})
        calls[number] = call
        self._calls += 1
        while len(calls) > (KEPT_CALLS if self._calls < MAX_UNSAVED else 1):
            del calls[min(calls)]

    def save_row(self, row: Row | msgspec.Raw) -> None:
        if len(self._changes.rows) < MAX_UNSAVED:
            self._changes.rows.append(msgspec.json.encode(row))
        else:
            self._note_dropped()

    def remove(self, key: str) -> None:
        self._changes.removed.add(key)
        self._changes.states.pop(key, None)
        self._changes.calls.pop(key, None)

    async def commit(self, listening: Listening) -> None:
        """Return once every change so far is on disk. Raises Unavailable, and then keeps them."""
        needed = self._begun + 1
        async with answer_within(WRITE_SECONDS), self._lock:
            if self._committed < needed:
                await self._write(listening)

    async def calls(self, key: str) -> list[Call]:
        """A job's recent calls, newest first. With the database away, only those that wait for it."""
        calls = dict(self._changes.calls.get(key, {}))
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(WRITE_SECONDS):
                calls = await self.repository.calls(key) | calls
        return [calls[number] for number in sorted(calls, reverse=True)[:KEPT_CALLS]]

    async def pass_on_rows(self) -> None:
        """Move committed rows to the row store, which ignores a repeat. Raises Unavailable.

        They are committed with their calls first, so that a slow or full row store holds up no job.
        """
        while self._rows_wait:
            committed = self._committed
            if batches := await self.repository.waiting_rows(_BATCHES_AT_ONCE):
                await self._store_rows(b"\n".join(batches.values()) + b"\n")
                await self.repository.delete_rows(up_to=max(batches))
            if len(batches) < _BATCHES_AT_ONCE:
                self._rows_wait = committed != self._committed
                return

    async def _write(self, listening: Listening) -> None:
        changes, self._changes = self._changes, JobChanges()
        self._begun, self._writing = self._begun + 1, changes
        try:
            if await self.repository.save(changes, listening):
                self._note_dropped()
        except BaseException:
            self._put_back(changes)
            raise
        finally:
            self._writing = JobChanges()
        self._committed, self._calls = self._begun, 0
        self._rows_wait |= bool(changes.rows)

    def _note_dropped(self) -> None:
        self.dropped_at = self._clock()
        log.error("dropped rows of jobs, because too many wait for the database")

    def _put_back(self, older: JobChanges) -> None:
        """`older` is left as it is, because a write that was given up may still be reading it."""
        newer = self._changes
        calls = {key: dict(each) for key, each in older.calls.items()}
        self._changes = JobChanges(set(older.removed), dict(older.states), calls, older.rows + newer.rows)
        if len(self._changes.rows) > MAX_UNSAVED:
            del self._changes.rows[MAX_UNSAVED:]
            self._note_dropped()
        for key in newer.removed:
            self.remove(key)
        self._changes.states |= newer.states
        for key, each in newer.calls.items():
            for number, call in each.items():
                self.save_call(key, number, call)
