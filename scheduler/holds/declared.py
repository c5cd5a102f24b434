"""Puts declared maintenance into the schedules of the monitors that it covers. Pure functions.

A window for a tag covers a monitor at some time if the monitor had the tag then. For a time before the
window was declared, it is the tag at the declaration that counts. So no edit of tags changes the past.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from scheduler.config.calendars import Schedule
from scheduler.config.intervals import FOREVER, Interval, Intervals, following, union, within
from scheduler.config.model import Config, Monitor
from scheduler.state.holds import Hold, TagHistory


def follow_tags(
    histories: Mapping[str, TagHistory], tags: Iterable[str], config: Config, now: int, forget_before: int
) -> dict[str, TagHistory]:
    """Return the histories of these tags, with the monitors that have gained or lost one as of now."""
    members: dict[str, set[str]] = {tag: set() for tag in tags}
    for monitor in config.monitors.values() if members else ():
        for tag in members.keys() & monitor.tags:
            members[tag].add(monitor.id)
    followed: dict[str, TagHistory] = {}
    for tag, tagged in members.items():
        history, followed[tag] = histories.get(tag, {}), {}
        since = now if tag in histories else 0  # The tag's first window was declared a moment before `now`.
        for key in history.keys() | tagged:
            had = history.get(key, ())
            has = bool(had) and had[-1][1] == FOREVER  # Only a change is noted, as the clock may be set back.
            if key in tagged and not has:
                had = union([*had, (since, FOREVER)])
            elif has and key not in tagged and (config.complete or key in config.monitors):
                had = within(had, 0, now)
            if had and had[-1][1] > forget_before:
                followed[tag][key] = had
    return followed


def declared_for(
    windows: Sequence[Hold], tags: Mapping[str, TagHistory]
) -> Callable[[str], tuple[Intervals, ...]]:
    """Return a function that gives a monitor's maintenance by its id, even if it has been removed."""
    everywhere = union((window.starts_at, window.ends_at) for window in windows if window.all)
    named: defaultdict[str, list[Interval]] = defaultdict(list)
    by_tag: defaultdict[str, list[Hold]] = defaultdict(list)
    for window in windows:
        for key in window.monitors:
            named[key].append((window.starts_at, window.ends_at))
        for tag in window.tags:
            by_tag[tag].append(window)
    tagged: defaultdict[str, list[tuple[str, Intervals]]] = defaultdict(list)
    for tag in by_tag:
        for key, had in tags.get(tag, {}).items():
            tagged[key].append((tag, had))

    @cache
    def of_tag(tag: str, had: Intervals) -> Intervals:
        return union(part for window in by_tag[tag] for part in _while_tagged(window, had))

    @cache
    def shared(own: Intervals, *had: tuple[str, Intervals]) -> tuple[Intervals, ...]:
        return tuple(filter(None, (everywhere, own, *(of_tag(*each) for each in had))))

    return lambda key: shared(union(named.get(key, ())), *tagged.get(key, ()))


def with_maintenance(config: Config, windows: Sequence[Hold], tags: Mapping[str, TagHistory]) -> Config:
    """Monitors that shared a schedule and have the same windows still share one."""
    if not windows:
        return config
    declared_of = declared_for(windows, tags)
    schedules: dict[tuple[Schedule | None, int], Schedule] = {}

    def scheduled(monitor: Monitor) -> Monitor:
        if not (declared := declared_of(monitor.id)):
            return monitor
        key = monitor.schedule, id(declared)  # Hashing thousands of windows for each monitor would be slow.
        if key not in schedules:
            schedules[key] = replace(monitor.schedule or Schedule(), declared=declared)
        return replace(monitor, schedule=schedules[key])

    return replace(config, monitors={key: scheduled(monitor) for key, monitor in config.monitors.items()})


def _while_tagged(window: Hold, had: Intervals) -> Intervals:
    declared_at = window.created_at
    before = [(0, declared_at)] if following(had, declared_at)[0] <= declared_at else []
    return within([*before, *within(had, declared_at, FOREVER)], window.starts_at, window.ends_at)
