"""The cap on active checks, shared so that dead targets cannot starve live ones."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto

SLOW_AFTER = 2.0
"""Seconds after which a probe counts as slow, once others are waiting for its slot."""


class Lane(Enum):
    ON_DEMAND = auto()
    SCHEDULED = auto()
    SLOW = auto()
    """Monitors that have been timing out. Together they hold at most half the slots."""


class Slot:
    __slots__ = ("evicted", "interrupt", "lane", "since")

    def __init__(self, lane: Lane, interrupt: Callable[[], object]) -> None:
        self.lane = lane
        self.interrupt = interrupt
        self.evicted = False
        self.since = 0.0


class Slots:
    """Nobody knows that a monitor hangs until it has timed out, and by then hanging monitors could hold
    every slot. So when checks wait, the oldest probes are counted as slow, and once the slow half is full
    the next oldest are interrupted, to queue for it."""

    def __init__(self, limit: int) -> None:
        self.active = 0
        self._limit = limit
        self._slow_limit = max(1, limit // 2)
        self._slow = 0
        self._evicting = 0
        self._by_age: OrderedDict[Slot, None] = OrderedDict()
        self._queues: list[OrderedDict[Slot, asyncio.Future[bool]]] = [OrderedDict() for _ in range(4)]
        """In order of priority."""
        self._on_demand, self._slow_asked_for, self._scheduled, self._slow_scheduled = self._queues
        self._loop = asyncio.get_running_loop()
        self._recheck: asyncio.TimerHandle | None = None

    def take(self, slot: Slot) -> bool:
        """Take a slot if one is free. None is while a check that could use it waits."""
        if self.active >= self._limit:
            return False
        if slot.lane is Lane.SLOW:
            if self._slow >= self._slow_limit:
                return False
            self._slow += 1
        else:
            slot.since = self._loop.time()
            self._by_age[slot] = None
        self.active += 1
        return True

    async def wait(self, slot: Slot, seconds: float, *, asked_for: bool = False) -> bool:
        """Queue for a slot, and say whether it came in time. `asked_for` means that a caller is waiting."""
        if slot.lane is Lane.SLOW:
            queue = self._slow_asked_for if asked_for else self._slow_scheduled
        else:
            queue = self._on_demand if slot.lane is Lane.ON_DEMAND else self._scheduled
        granted: asyncio.Future[bool] = self._loop.create_future()
        queue[slot] = granted
        timer = self._loop.call_later(seconds, lambda: None if granted.done() else granted.set_result(False))
        self._make_room()
        try:
            return await granted
        except asyncio.CancelledError:
            if not granted.cancelled() and granted.result():
                self.release(slot)
            raise
        finally:
            timer.cancel()
            queue.pop(slot, None)

    def release(self, slot: Slot) -> None:
        self.active -= 1
        if slot.evicted:
            self._evicting -= 1
        elif slot.lane is Lane.SLOW:
            self._slow -= 1
        else:
            del self._by_age[slot]
        for queue in self._queues:
            while queue:
                waiter, granted = next(iter(queue.items()))
                if not granted.done():
                    if not self.take(waiter):
                        break
                    granted.set_result(True)
                del queue[waiter]

    def _make_room(self) -> None:
        if self._recheck:
            self._recheck.cancel()
        waiting = len(self._on_demand) + len(self._scheduled)
        while self._by_age and self._evicting < waiting:
            oldest = next(iter(self._by_age))
            young_for = oldest.since + SLOW_AFTER - self._loop.time()
            if young_for > 0:
                self._recheck = self._loop.call_later(young_for + 0.001, self._make_room)
                return
            del self._by_age[oldest]
            if self._slow < self._slow_limit:
                self._slow += 1
                oldest.lane = Lane.SLOW
            else:
                self._evicting += 1
                oldest.evicted = True
                oldest.interrupt()
