"""Sends the notifications that a dead leader left queued, while PostgreSQL is away and nobody can lead."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from common.clock import Clock
from common.errors import Unavailable
from common.tasks import running
from scheduler.alerts.persistence import CLOSING_SECONDS
from scheduler.alerts.service import Alerts
from scheduler.cluster.copies import EVERY_SECONDS, Copies, Copy
from scheduler.conditions import Condition
from scheduler.config.model import Config
from scheduler.state.base import Dialect, T, Work
from scheduler.state.lease import TERM_SECONDS

log = logging.getLogger(__name__)


@asynccontextmanager
async def taking_care(
    copies: Copies,
    leaderless: Callable[[], bool],
    config: Callable[[], Config],
    public_url: str,
    clock: Clock,
) -> AsyncIterator[None]:
    """Do so for the length of the block. If the only copy is lost at its end, its alerts are closed."""
    now = asyncio.get_running_loop().time

    async def take_up() -> tuple[Alerts, _Keeper]:
        log.warning("the leader left alert state unsaved, so this standby sends what it had queued")
        keeper, channels = _Keeper(copies), replace(config(), monitors={}, complete=False)
        alerts = Alerts(_NoDatabase(), channels, clock, public_url=public_url, keeper=keeper)
        await alerts.start()
        return alerts, keeper

    async def watch() -> None:
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            # A leader that is stopping answers no request, but still sends copies and notifications.
            if copies.held and leaderless() and now() - copies.received_at >= TERM_SECONDS:
                alerts, keeper = await take_up()
                try:
                    async with running(alerts.run()):
                        while leaderless() and keeper.is_current():
                            await asyncio.sleep(EVERY_SECONDS)
                finally:
                    await alerts.close()

    async with running(watch()):
        yield
    if copies.held and leaderless():
        await (await take_up())[0].save_and_close(now() + CLOSING_SECONDS)


class _Keeper:
    """Puts back what is left to do, so that the next leader repeats nothing that has been sent."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._received_at = copies.received_at
        self._taken = sorted(copies.held.values())
        self._held = self._taken[-1]

    def is_current(self) -> bool:
        """False once a peer has sent a newer copy, or a leader has taken this one."""
        return self._copies.received_at == self._received_at and self._held.epoch in self._copies.held

    def take(self) -> list[bytes]:
        taken, self._taken = self._taken, []
        return [copy.content for copy in taken]

    async def keep(self, copy: bytes) -> bool:
        if not self.is_current():
            return True
        self._copies.held = {self._held.epoch: Copy(self._held.epoch, copy, self._held.holders)}
        return self._held.holders > 1


class _NoDatabase:
    dialect: Dialect = "postgres"
    repairs = 0

    def migrate(self, part: str, steps: Sequence[str]) -> None:
        pass

    async def read(self, work: Work[T]) -> T:
        raise Unavailable("PostgreSQL is away, and no scheduler leads")

    async def write(self, work: Work[T], *, in_place: bool = False) -> T:
        return await self.read(work)

    def conditions(self) -> list[Condition]:
        return []

    def close(self) -> None:
        pass
