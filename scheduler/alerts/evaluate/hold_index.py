"""Finds the holds that cover a monitor."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

from scheduler.config.model import Monitor
from scheduler.state.holds import Hold


class HoldIndex:
    def __init__(self, holds: Iterable[Hold] = ()) -> None:
        self._all: list[Hold] = []
        self._by_monitor: defaultdict[str, list[Hold]] = defaultdict(list)
        self._by_tag: defaultdict[str, list[Hold]] = defaultdict(list)
        for hold in holds:
            self._all += [hold] * hold.all
            for key in hold.monitors:
                self._by_monitor[key].append(hold)
            for tag in hold.tags:
                self._by_tag[tag].append(hold)

    def __bool__(self) -> bool:
        return bool(self._all or self._by_monitor or self._by_tag)

    def matching(self, monitor: Monitor) -> Iterable[Hold]:
        """Return the holds that select the monitor as it is now, whatever their times."""
        tagged = (self._by_tag.get(tag, ()) for tag in monitor.tags)
        found = chain(self._all, self._by_monitor.get(monitor.id, ()), *tagged)
        return {hold.id: hold for hold in found}.values()

    def covering(self, monitor: Monitor, now: int) -> Hold | None:
        """Return the active hold on the monitor that ends last."""
        if not self:
            return None
        active = (hold for hold in self.matching(monitor) if hold.is_active(now))
        return max(active, key=attrgetter("ends_at"), default=None)
