"""The maintenance of public monitors, whether it was declared or is in a calendar. Pure functions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain

from common.clock import DAY
from scheduler.alerts.model import stable_id
from scheduler.config.calendars import Calendar, OneOff, Schedule
from scheduler.config.intervals import Interval, Intervals
from scheduler.config.model import Monitor
from scheduler.state.holds import Hold
from scheduler.web.public.model import PublicMaintenance

NOTICE = 14 * DAY
"""How long before its start a recurring window is shown."""
MAX_NAMES = 10


def maintenance_between(
    monitors: Iterable[Monitor], holds: Sequence[Hold], start: int, end: int, now: int, limit: int
) -> tuple[list[PublicMaintenance], int]:
    """Return the first windows that touch a range, and how many there are.

    Of a recurring window only the next is given, since an edit of its calendar would invent a past.
    """
    users: dict[Schedule, list[Monitor]] = defaultdict(list)
    for monitor in monitors:
        if monitor.schedule and monitor.active:
            users[monitor.schedule].append(monitor)
    of_calendar = cache(lambda calendar: tuple(_windows(calendar, now)))
    # Many schedules share their lists of windows, so each list is looked through once.
    lists: dict[int, tuple[Intervals, list[Schedule]]] = {}
    for schedule in users:
        for windows in (*schedule.declared, *map(of_calendar, schedule.maintenance)):
            lists.setdefault(id(windows), (windows, []))[1].append(schedule)
    found: dict[Interval, list[list[Schedule]]] = defaultdict(list)
    for windows, schedules in lists.values():
        for window in windows:
            if window[0] < end and window[1] > start:
                found[window].append(schedules)
    shown = []
    for window in sorted(found)[:limit]:
        covered = [monitor for each in dict.fromkeys(chain(*found[window])) for monitor in users[each]]
        shown.append(_told(window, covered, holds, now))
    return shown, len(found)


def _windows(calendar: Calendar, now: int) -> Iterator[Interval]:
    for window in calendar.maintenance:
        times = window.near(now, now + NOTICE, calendar.zone)
        if not isinstance(window, OneOff):
            times = [(start, end) for start, end in times if end > now and start <= now + NOTICE][:1]
        yield from times


def _told(window: Interval, monitors: list[Monitor], holds: Sequence[Hold], now: int) -> PublicMaintenance:
    start, end = window
    declared = [
        hold for hold in holds if start <= hold.starts_at < hold.ends_at <= end and _covers(hold, monitors)
    ]
    names = sorted((monitor.name for monitor in monitors), key=str.casefold)
    return PublicMaintenance(
        id=stable_id(start, end),
        state="planned" if now < start else "active" if now < end else "over",
        starts_at=start,
        ends_at=end,
        announced_at=min(
            (hold.created_at for hold in declared), default=min(start - NOTICE, now - now % DAY)
        ),
        message="\n\n".join(dict.fromkeys(hold.message for hold in declared if hold.message)),
        monitors=names[:MAX_NAMES],
        monitor_count=len(names),
    )


def _covers(hold: Hold, monitors: list[Monitor]) -> bool:
    ids, tags = set(hold.monitors), set(hold.tags)
    return hold.all or any(monitor.id in ids or not tags.isdisjoint(monitor.tags) for monitor in monitors)
