"""Work that sleeps until it is due, with one timer for all of it."""

import asyncio
import heapq
import itertools
import math
from collections.abc import Callable
from typing import Generic, TypeVar

from common.clock import SECOND, Clock

T = TypeVar("T")

GRID = 10
"""Wake-ups fall on multiples of this many milliseconds, so that a busy checker shares each among several."""
LONGEST_SLEEP = 5 * SECOND
"""Timers run on the monotonic clock and due times are on the wall clock, which can step."""
OVERDUE_AFTER = SECOND
CATCH_UP_RATE = 200
CATCH_UP_SECONDS = 5
MAX_STARTS = 16
"""The most starts in one turn of the event loop. An overloaded checker then finishes what it has begun
before it begins more, where a thousand handshakes at once would cost more memory and more CPU each."""


class DelayQueue(Generic[T]):
    """Calls `start(item)` at its time. Overdue items start at a paced rate, soonest to expire first:
    CATCH_UP_RATE a second, or as fast as clears the backlog in CATCH_UP_SECONDS."""

    def __init__(self, start: Callable[[T], None], fail: Callable[[Exception], None], clock: Clock) -> None:
        self._start = start
        self._fail = fail
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._order = itertools.count()
        self._sleeping: list[tuple[int, int, int, T]] = []
        self._overdue: list[tuple[int, int, T]] = []
        self._backlog_peak = 0
        self._allowance = self._allowed_at = 0
        self._timer: asyncio.Handle | None = None
        self._wakes_at = math.inf

    def add(self, item: T, due: int, expires: int) -> None:
        """Start `item` at `due`. One that has expired by then is not paced, since it only needs reporting."""
        heapq.heappush(self._sleeping, (due, next(self._order), expires, item))
        if due < self._wakes_at - GRID:
            self._arm(due)

    def clear(self) -> list[T]:
        items = [entry[-1] for entry in self._sleeping] + [entry[-1] for entry in self._overdue]
        self._sleeping.clear()
        self._overdue.clear()
        return items

    def _arm(self, at: int) -> None:
        if self._timer:
            self._timer.cancel()
        now = self._clock()
        self._wakes_at = wakes_at = min(at + -at % GRID, now + LONGEST_SLEEP)
        self._timer = self._loop.call_later(max(0, wakes_at - now) / SECOND, self._wake)

    def _wake(self) -> None:
        try:
            self._start_what_is_due()
        except Exception as error:  # The event loop would only log it, and nothing would wake again.
            self._fail(error)

    def _start_what_is_due(self) -> None:
        self._timer, self._wakes_at = None, -math.inf
        now = self._clock()
        if self._start_timely(now) | self._catch_up(now):
            self._timer = self._loop.call_soon(self._wake)
            return
        self._wakes_at = math.inf
        if self._overdue:
            self._arm(now + 1)
        elif self._sleeping:
            self._arm(self._sleeping[0][0])

    def _start_timely(self, now: int) -> bool:
        """Start what is due, and move what is overdue aside. Return whether MAX_STARTS was reached."""
        sleeping, starts_left = self._sleeping, MAX_STARTS
        while starts_left and sleeping and sleeping[0][0] <= now:
            due, order, expires, item = heapq.heappop(sleeping)
            if due + OVERDUE_AFTER < now <= expires:
                heapq.heappush(self._overdue, (expires, order, item))
            else:
                starts_left -= 1
                self._start(item)
        return not starts_left

    def _catch_up(self, now: int) -> bool:
        """Start as many overdue items as the pace allows. Return whether MAX_STARTS was reached."""
        overdue, starts_left = self._overdue, MAX_STARTS
        if not overdue:
            self._backlog_peak = 0
            return False
        if now // GRID != self._allowed_at:
            self._backlog_peak = max(self._backlog_peak, len(overdue))
            rate = max(CATCH_UP_RATE, self._backlog_peak / CATCH_UP_SECONDS)
            self._allowance, self._allowed_at = math.ceil(rate * GRID / SECOND), now // GRID
        while overdue and starts_left and self._allowance:
            expires, _, item = heapq.heappop(overdue)
            if now <= expires:
                starts_left -= 1
                self._allowance -= 1
            self._start(item)
        return not starts_left
