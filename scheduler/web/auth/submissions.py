"""Remembers which forms have acted, so that the next scheduler knows a repeat too."""

import asyncio
from typing import TypeVar

from common.clock import Clock
from common.errors import Unavailable
from common.tasks import answer_within
from scheduler.state import submissions
from scheduler.state.submissions import Submission, SubmissionRepository

WAIT_SECONDS = 2
RETRY_SECONDS = 1

T = TypeVar("T")


class OutcomeUnknown(Exception):
    """The form was being acted on when a scheduler stopped."""


class Submissions:
    """A form is stored before it acts, and again with what it did.

    While the database is away forms still act, and what there is to store waits in memory.
    """

    def __init__(self, repository: SubmissionRepository, clock: Clock) -> None:
        self._repository = repository
        self._clock = clock
        self._known: dict[str, Submission] = {}
        self._unsaved: dict[str, Submission | None] = {}
        self._last_number = 0
        self._loaded = False
        self._failing = False

    async def begin(self, key: str) -> Submission | None:
        """Return what this form did earlier, or else note that it is about to act. Raises OutcomeUnknown."""
        if self._failing:  # The database may be back, and the form must be stored if it can be.
            await self.sync()
        if (earlier := self._known.get(key)) is None:
            await self._put(key, self._next())
        elif not earlier.location:
            raise OutcomeUnknown
        return earlier

    async def finish(self, key: str, location: str, message: str) -> None:
        await self._put(key, self._next(location, message))

    async def forget(self, key: str) -> None:
        """The form did nothing, so it may be sent again."""
        await self._put(key, None)

    async def sync(self) -> None:
        """Read what earlier schedulers stored, if that is still to do, and store what is new."""
        try:
            async with answer_within(WAIT_SECONDS):
                if not self._loaded:
                    await self._load()
                if changes := self._unsaved.copy():
                    await self._repository.save(changes)
                    self._unsaved = dict(self._unsaved.items() - changes.items())
            self._failing = False
        except Unavailable:
            self._failing = True

    async def run(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            await self.sync()

    async def _load(self) -> None:
        stored = await self._repository.load()
        if not self._loaded:  # Another request may have been first.
            self._known = {
                key: each for key, each in stored.items() if key not in self._unsaved
            } | self._known
            self._last_number = max([self._last_number, *(each.number for each in stored.values())])
            self._loaded = True

    def _next(self, location: str = "", message: str = "") -> Submission:
        # From the clock, so that the order holds even if the last number could not be read.
        self._last_number = max(self._last_number + 1, self._clock())
        return Submission(self._last_number, location, message)

    async def _put(self, key: str, submission: Submission | None) -> None:
        _put_last(self._unsaved, key, submission)
        if submission:
            _put_last(self._known, key, submission)
        else:
            self._known.pop(key, None)
        if not self._failing:  # Nobody waits for a database that is known to be away.
            await self.sync()


def _put_last(bounded: dict[str, T], key: str, value: T) -> None:
    bounded.pop(key, None)
    bounded[key] = value
    while len(bounded) > submissions.MAX_KEPT:
        del bounded[next(iter(bounded))]
