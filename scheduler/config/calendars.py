"""When a monitor is checked: inside its service hours, and outside its maintenance.

Service hours follow the clock on the wall. Maintenance starts by the clock on the wall and then lasts
for its duration in real time, so a clock change neither stretches nor cancels it.
"""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import chain, pairwise
from typing import Literal, NamedTuple

from common.clock import DAY, MINUTE, SECOND, floor
from scheduler.config.intervals import FOREVER, Interval, Intervals, following, union, within, without

Phase = Literal["open", "closed", "maintenance"]
Spans = tuple[tuple[int, int], ...]
"""Start and end in minutes after a day's midnight. An end past MINUTES_A_DAY is on the next day."""

MINUTES_A_DAY = DAY // MINUTE
ALL_DAY: Spans = ((0, MINUTES_A_DAY),)
LAST = -1
_CLOCKS_CHANGE_ON = 15 * MINUTE


def epoch_ms(moment: datetime) -> int:
    return round(moment.timestamp() * SECOND)


def _local(at: int, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(at // SECOND, zone)


def _days(start: int, end: int, zone: tzinfo) -> Iterator[date]:
    first, last = (_local(at, zone).toordinal() for at in (start, end))
    return map(date.fromordinal, range(first, last + 1))


@dataclass(frozen=True, slots=True)
class SpecialDays:
    """Days whose hours replace the weekly ones."""

    first: date
    last: date
    spans: Spans
    yearly: bool = False

    def includes(self, day: date) -> bool:
        if self.yearly:
            return (day.month, day.day) == (self.first.month, self.first.day)
        return self.first <= day <= self.last


@dataclass(frozen=True, slots=True)
class OneOff:
    start: int
    end: int

    def covers(self, at: int, zone: tzinfo) -> bool:
        return self.start <= at < self.end

    def near(self, start: int, end: int, zone: tzinfo) -> list[Interval]:
        """Return every occurrence between the two times, and perhaps others."""
        return [(self.start, self.end)]


@dataclass(frozen=True, slots=True)
class Recurring:
    """A window that starts on each day that meets all the conditions which are set."""

    start: time
    duration: int
    weekdays: frozenset[int] | None = None
    """Monday is 0."""
    week: int | None = None
    """Which of the month's Mondays, Tuesdays and so on: 1 to 4, or LAST."""
    month_day: int | None = None
    """A day that the month lacks means its last."""

    def covers(self, at: int, zone: tzinfo) -> bool:
        # Every start lasts equally long, so only the latest one up to `at` matters.
        day = _local(at, zone).date()
        earliest = day - timedelta(days=self.duration // DAY + 2)
        while day >= earliest:
            if self._starts_on(day) and (start := epoch_ms(datetime.combine(day, self.start, zone))) <= at:
                return at < start + self.duration
            day -= timedelta(days=1)
        return False

    def near(self, start: int, end: int, zone: tzinfo) -> list[Interval]:
        days = filter(self._starts_on, _days(start - self.duration - DAY, end, zone))
        starts = (epoch_ms(datetime.combine(day, self.start, zone)) for day in days)
        return [(at, at + self.duration) for at in starts]

    def _starts_on(self, day: date) -> bool:
        if self.weekdays is not None and day.weekday() not in self.weekdays:
            return False
        if self.month_day is not None:
            return day.day == min(self.month_day, monthrange(day.year, day.month)[1])
        if self.week == LAST:
            return (day + timedelta(weeks=1)).month != day.month
        return self.week is None or (day.day + 6) // 7 == self.week


@dataclass(frozen=True, slots=True)
class Calendar:
    zone: tzinfo
    week: tuple[Spans, ...] = (ALL_DAY,) * 7
    special: tuple[SpecialDays, ...] = ()
    """The first that includes a day decides it."""
    maintenance: tuple[OneOff | Recurring, ...] = ()

    def is_open(self, at: int) -> bool:
        now = _local(at, self.zone)
        today, minute = now.date(), now.hour * 60 + now.minute
        return self._open_at(today, minute) or self._open_at(
            today - timedelta(days=1), minute + MINUTES_A_DAY
        )

    def in_maintenance(self, at: int) -> bool:
        return any(window.covers(at, self.zone) for window in self.maintenance)

    def spans_on(self, day: date) -> Spans:
        return next((days.spans for days in self.special if days.includes(day)), self.week[day.weekday()])

    def _open_at(self, day: date, minute: int) -> bool:
        return any(start <= minute < end for start, end in self.spans_on(day))


def _edges(calendar: Calendar, day: date) -> Iterator[int]:
    """Yield every time at which this day's hours could begin or end."""
    midnight = datetime.combine(day, time(), calendar.zone)
    for minute in chain(*calendar.spans_on(day)):
        for fold in (0, 1):
            yield epoch_ms((midnight + timedelta(minutes=minute)).replace(fold=fold))
    before, after = midnight - timedelta(hours=3), midnight + timedelta(days=1)
    if before.utcoffset() != after.utcoffset():  # The clock may jump into or out of the hours.
        yield from range(epoch_ms(before), epoch_ms(after), _CLOCKS_CHANGE_ON)


@lru_cache(256)
def _closed(calendar: Calendar, start: int, end: int) -> Intervals:
    days = _days(start - 2 * DAY, end + DAY, calendar.zone)
    edges = {at for day in days for at in _edges(calendar, day) if start < at < end}
    return union(pair for pair in pairwise([start, *sorted(edges), end]) if not calendar.is_open(pair[0]))


@lru_cache(256)
def _maintenance(calendar: Calendar, start: int, end: int) -> Intervals:
    found = (each for window in calendar.maintenance for each in window.near(start, end, calendar.zone))
    return within(union(found), start, end)


class Excluded(NamedTuple):
    """The times in which a monitor is not checked. Maintenance in closed hours counts as maintenance."""

    closed: Intervals = ()
    maintenance: Intervals = ()


@dataclass(frozen=True, eq=False)
class Schedule:
    hours: Calendar | None = None
    maintenance: tuple[Calendar, ...] = ()
    declared: tuple[Intervals, ...] = field(default=(), repr=False)
    """Maintenance that was declared on the running scheduler: one item for each selector that matches."""

    def phase(self, at: int) -> Phase:
        if self.in_maintenance(at):
            return "maintenance"
        return "open" if self.hours is None or self.hours.is_open(at) else "closed"

    def in_maintenance(self, at: int) -> bool:
        return any(following(windows, at)[0] <= at for windows in self.declared) or any(
            calendar.in_maintenance(at) for calendar in self.maintenance
        )

    def next_change(self, at: int) -> int:
        """Return a later time before which the phase stays the same. Calendars change on whole minutes."""
        edges = [edge for windows in self.declared for edge in following(windows, at) if edge > at]
        return min([*edges, floor(at, MINUTE) + MINUTE if self.hours or self.maintenance else FOREVER])

    def excluded(self, start: int, end: int) -> Excluded:
        """Return the closed hours and the maintenance from `start` up to `end`."""
        maintenance = self.maintenance_between(start, end)
        closed = _closed(self.hours, start, end) if self.hours else ()
        return Excluded(without(closed, maintenance), maintenance)

    def maintenance_between(self, start: int, end: int) -> Intervals:
        declared = (within(windows, start, end) for windows in self.declared)
        return union(chain(*declared, *(_maintenance(calendar, start, end) for calendar in self.maintenance)))

    def excuses(self, start: int, end: int) -> bool:
        """Whether an incident with these ends lies wholly inside maintenance."""
        end = max(end, start + 1)
        return self.maintenance_between(start, end) == ((start, end),)
