"""The scheduler's background work: ticks, housekeeping, and the watch on farcheck's own health."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from common.clock import SECOND, Clock
from common.errors import Unavailable
from common.tasks import running
from scheduler.alerts.service import Alerts
from scheduler.dead_letters import DeadLetters
from scheduler.fleet import NEWS_FOR, Fleet
from scheduler.ledger import Ledger
from scheduler.routing import Router
from scheduler.ticker import Ticker
from scheduler.tickets import Tickets
from scheduler.trigger import Trigger

log = logging.getLogger(__name__)

WATCH_SECONDS = 5
AWAY_AFTER = 30 * SECOND
"""A longer gap between two watches means a sleep, a step of the clock, or a disk that refused the feed."""
PAGED_PROBLEMS = ("silent", "backlog", "sink", "rejected", "publish")
"""The other kinds pass in any restart, and become one of these if they last."""


@dataclass
class Upkeep:
    ticker: Ticker
    ledger: Ledger
    router: Router
    fleet: Fleet
    alerts: Alerts
    tickets: Tickets
    dead_letters: DeadLetters
    clock: Clock

    def __post_init__(self) -> None:
        self._watched_at = self.clock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        trigger = Trigger(self.clock)
        async with running(self._tick_forever(trigger), self._watch_forever()):
            with trigger.armed():
                yield

    async def tick(self, minute: int) -> None:
        # With no disk no page can go out, and the missing heartbeat is the only way to say so.
        if await self.ticker.tick(minute) and not self.ledger.problem:
            await self.alerts.heartbeat()

    async def tick_once(self, minute: int) -> bool:
        """For a scheduler that stays no longer. False if some region could not be reached."""
        published = await self.ticker.tick(minute)
        with _outlasting_the_disk():
            await self._age_accounts()
            await self.ledger.prune(self.clock())
        return published

    async def watch(self) -> None:
        """Age the accounts, and tell the alerts what is wrong with farcheck."""
        with _outlasting_the_disk():
            await self._age_accounts()
            await self.alerts.set_conditions(await self._conditions())

    async def _age_accounts(self) -> None:
        self.ledger.age(self.clock(), self.ticker.patience)
        await self.ledger.save()

    async def _tick_forever(self, trigger: Trigger) -> None:
        async with asyncio.TaskGroup() as ticks:
            catching_up = ticks.create_task(self._resume())
            while True:
                ticks.create_task(self.tick(await trigger.next_minute()))
                if catching_up.done():
                    catching_up = ticks.create_task(self._keep_house())

    async def _resume(self) -> None:
        await self.ticker.resume()
        await self._keep_house()

    async def _keep_house(self) -> None:
        with _outlasting_the_disk():
            await self.ticker.catch_up()
            await self.ledger.prune(self.clock())
            await self.tickets.prune()

    async def _watch_forever(self) -> None:
        collecting: set[str] = set()
        async with asyncio.TaskGroup() as collectors:
            while True:
                for name in self.router.opened.keys() - collecting:
                    collecting.add(name)
                    collectors.create_task(self.dead_letters.collect(self.router.opened[name]))
                await asyncio.sleep(WATCH_SECONDS)
                await self.watch()

    async def _conditions(self) -> dict[str, str]:
        before, self._watched_at = self._watched_at, self.clock()
        if abs(self._watched_at - before) > AWAY_AFTER:
            self.fleet.watch_afresh()
            self.alerts.presume_conditions()
        conditions = {}
        for status in self.fleet.survey({}):
            # A silent region has a backlog too, and one page is enough.
            for kind in ["silent"] if "silent" in status.problems else status.problems:
                if kind in PAGED_PROBLEMS:
                    conditions[f"{kind}:{status.region}"] = status.problems[kind]
        count, newest = await self.dead_letters.summary()
        if self.clock() - newest < NEWS_FOR:
            conditions["dead-letters"] = (
                f"there are new dead letters, {count} in all: `farcheck dead-letters list`"
            )
        return conditions


@contextmanager
def _outlasting_the_disk() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        log.error("cannot update the scheduler's state: %s", error)
