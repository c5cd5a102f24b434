"""Notices a monitor that has gone too long without a round that could have paged."""

from functools import lru_cache

from common.clock import MINUTE, SECOND, floor
from scheduler.config.calendars import Schedule
from scheduler.config.model import Monitor

_EARLY = 2 * SECOND
"""Deadlines are looked at once a second, and must not be overrun."""


class VerdictDeadline:
    __slots__ = ("_start", "overdue", "since")

    def __init__(self, now: int) -> None:
        self.since = now
        """When the last conclusive round began."""
        self._start = now
        """The same, moved on past the times in which no verdict was to be expected."""
        self.overdue = False

    def renew(self, at: int) -> None:
        if at > self.since:
            self.since = self._start = at

    def postpone(self, duration: int) -> None:
        self._start += duration

    def check(self, monitor: Monitor, lifetime: int, now: int) -> int:
        """Update `overdue`. Returns when to check again."""
        schedule, interval = monitor.schedule, monitor.spec.interval
        deadline = self._start + lifetime - _EARLY
        if schedule and deadline <= now:
            # No verdict can clear a closed monitor, so it is not left listed for a whole closure.
            if not _opens(schedule, now - (2 * interval if interval > MINUTE else 0), now + 1):
                self._start = now - interval
            deadline = self._calendar_deadline(schedule, interval, lifetime - _EARLY, now)
        self.overdue = deadline <= now
        return floor(now, MINUTE) + MINUTE if self.overdue and schedule else deadline

    def put_off_until(self, monitor: Monitor, lifetime: int, expired: int, now: int) -> int:
        """Return when a verdict is due, if the schedule explains why the last one has expired. Else zero."""
        since, until = floor(expired - lifetime, MINUTE), floor(now, MINUTE) + MINUTE
        if expired > now or not (monitor.schedule and any(monitor.schedule.excluded(since, until))):
            return 0
        deadline = self.check(monitor, lifetime, now)
        return 0 if self.overdue else deadline

    def _calendar_deadline(self, schedule: Schedule, interval: int, allowed: int, now: int) -> int:
        """Return when a verdict is overdue, given that a check may move within its interval."""
        if all(_is_open(schedule, at) for at in _minutes(self._start, self._start + allowed)):
            return self._start + allowed
        step = max(interval, MINUTE)
        while True:
            following = floor(self._start, step) + step
            deadline = following + step + allowed - interval
            if deadline > now or _opens(schedule, following, following + step):
                return deadline
            self._start = following


def _minutes(start: int, end: int) -> range:
    return range(floor(start, MINUTE), end, MINUTE)


def _opens(schedule: Schedule, start: int, end: int) -> bool:
    return any(_is_open(schedule, at) for at in reversed(_minutes(start, end)))


@lru_cache(16_384)
def _is_open(schedule: Schedule, minute: int) -> bool:
    return schedule.phase(minute) == "open"
