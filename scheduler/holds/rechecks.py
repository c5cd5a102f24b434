"""Checks a monitor as soon as its hold ends, so that a long frequency does not delay its page."""

import asyncio
from collections.abc import Callable

from common.clock import MINUTE, Clock
from scheduler.alerts.service import Alerts
from scheduler.batches import Entry
from scheduler.config.calendars import Schedule
from scheduler.config.intervals import FOREVER
from scheduler.planning.planner import Planner
from scheduler.planning.tick import Ticker

FEW = 200
"""When more leave maintenance at once, those that are checked every minute wait for their own round."""


class Rechecks:
    def __init__(self, ticker: Ticker, alerts: Alerts, clock: Clock) -> None:
        self._ticker = ticker
        self._alerts = alerts
        self._clock = clock
        self._in_maintenance: dict[str, Entry] = {}
        self._planner: Planner | None = None
        self._unchanged = range(0)
        """The times at which `_in_maintenance` is right for that planner."""

    def start(self, last_tick: int) -> None:
        """Arrange a check of the monitors whose maintenance ended while no scheduler ran."""
        if 0 < last_tick < (end := self._clock() + MINUTE):
            since = last_tick - MINUTE
            self._in_maintenance = self._entries(lambda each: each.maintenance_between(since, end - MINUTE))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            if wanted := self._left_maintenance() | self._alerts.take_rechecks():
                await self._ticker.check_soon(wanted)

    def _left_maintenance(self) -> set[str]:
        planner, now, before = self._ticker.planner, self._clock(), self._in_maintenance
        if planner is self._planner and now in self._unchanged:
            return set()
        has_own_round = planner is self._planner and self._unchanged.stop % MINUTE == 0
        self._in_maintenance = self._entries(lambda schedule: schedule.in_maintenance(now))
        changes = (schedule.next_change(now) for schedule in planner.schedules)
        self._planner, self._unchanged = planner, range(now, min(changes, default=FOREVER))
        left = before.keys() - self._in_maintenance.keys()
        if has_own_round or len(left) > FEW:
            return {key for key in left if before[key].interval > MINUTE}
        return left

    def _entries(self, test: Callable[[Schedule], object]) -> dict[str, Entry]:
        planner = self._ticker.planner
        chosen = set(filter(test, planner.schedules))
        return {entry.id: entry for entry in planner.entries if entry.schedule in chosen} if chosen else {}
