"""Keeps the calendars that monitors had, so that an edit of service hours does not rewrite past figures."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b

import msgspec

from scheduler.config.calendars import OneOff, Schedule
from scheduler.config.intervals import Intervals, union
from scheduler.config.sources.sets import SetCalendar, calendar_of, stored_calendar

_decode = msgspec.json.Decoder(tuple[SetCalendar | None, list[SetCalendar]]).decode


class Calendars:
    def __init__(self) -> None:
        self._encoded: dict[str, bytes] = {}

    def digest(self, schedule: Schedule | None) -> str:
        """Remember a schedule's calendars, and return their name. Declared maintenance is no part of it."""
        if schedule is None or not (schedule.hours or schedule.maintenance):
            return ""
        hours = schedule.hours and stored_calendar(schedule.hours)
        encoded = msgspec.json.encode([hours, [stored_calendar(each) for each in schedule.maintenance]])
        digest = blake2b(encoded, digest_size=10).hexdigest()
        self._encoded[digest] = encoded
        return digest

    def encoded(self, digests: Iterable[str]) -> dict[str, bytes]:
        return {digest: self._encoded[digest] for digest in digests if digest in self._encoded}

    def restore(self, encoded: Mapping[str, bytes]) -> None:
        self._encoded |= encoded

    def as_it_was(self, digest: str, present: Schedule | None) -> Schedule | None:
        """Return a term's schedule, with the dated maintenance that has been added for the past since."""
        if digest == self.digest(present):
            return present
        present = present or Schedule()
        windows = (window for calendar in present.maintenance for window in calendar.maintenance)
        dated = union((window.start, window.end) for window in windows if isinstance(window, OneOff))
        return self.schedule(digest, (*present.declared, dated))

    def schedule(self, digest: str, declared: tuple[Intervals, ...]) -> Schedule:
        hours, maintenance = _decode(self._encoded.get(digest, b"[null, []]"))
        return Schedule(calendar_of(hours) if hours else None, tuple(map(calendar_of, maintenance)), declared)
