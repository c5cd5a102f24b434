"""Puts declared maintenance into the schedules of the monitors that it covers. Pure functions.

A window for a tag covers a monitor at some time if the monitor had the tag then. For a time before the
window was declared, it is the tag at the declaration that counts. So no edit of tags changes the past.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
            if key in tagged:
                had = union([*had, (since, FOREVER)])
            elif config.complete or key in config.monitors:
                had = within(had, 0, now)
            if had and had[-1][1] > forget_before:
                followed[tag][key] = had
    return followed


def with_maintenance(config: Config, windows: Sequence[Hold], tags: Mapping[str, TagHistory]) -> Config:
    """Monitors that shared a schedule and have the same windows still share one."""
    if not windows:
        return config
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
    def schedule(base: Schedule | None, own: Intervals, *had: tuple[str, Intervals]) -> Schedule | None:
        declared = tuple(filter(None, (everywhere, own, *(of_tag(*each) for each in had))))
        return replace(base or Schedule(), declared=declared) if declared else base

    def scheduled(monitor: Monitor) -> Monitor:
        new = schedule(monitor.schedule, union(named.get(monitor.id, ())), *tagged.get(monitor.id, ()))
        return monitor if new is monitor.schedule else replace(monitor, schedule=new)

    return replace(config, monitors={key: scheduled(monitor) for key, monitor in config.monitors.items()})


def _while_tagged(window: Hold, had: Intervals) -> Intervals:
    declared_at = window.created_at
    before = [(0, declared_at)] if following(had, declared_at)[0] <= declared_at else []
    return within([*before, *within(had, declared_at, FOREVER)], window.starts_at, window.ends_at)
