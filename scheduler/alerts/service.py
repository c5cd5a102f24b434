"""Alerting, as the rest of the scheduler sees it."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence

import msgspec

from common.clock import HOUR, MINUTE, Clock
from common.errors import Unavailable
from common.results import Verdict
from scheduler.alerts.channels.http import request
from scheduler.alerts.courier import Courier
from scheduler.alerts.journal import Journal
from scheduler.alerts.model import ChannelHealth, Incident
from scheduler.alerts.outbox import Outbox, waiting_channels
from scheduler.alerts.tracker import Tracker
from scheduler.alerts.troubles import Troubles
from scheduler.alerts.watch import MonitorState
from scheduler.config.model import Config
from scheduler.store.database import Database

log = logging.getLogger(__name__)

_SWEEP_SLICE = 200
"""Monitors reviewed between two turns of the event loop, which may also be starting checks."""


class Alerts:
    def __init__(self, db: Database, config: Config, clock: Clock, *, public_url: str) -> None:
        self._db = db
        self._config = config
        self._clock = clock
        self._public_url = public_url
        self._journal = Journal(db, self._dispatch)
        self._tracker = Tracker(self._journal, clock(), ())
        self._troubles = Troubles(self._journal, {}, clock())
        self._prune_at = clock() + HOUR
        self._swept_at = clock()
        self.couriers: dict[str, Courier] = {}

    async def start(self) -> None:
        now = self._clock()
        saved = await self._journal.load(now)
        self._troubles = Troubles(self._journal, saved.troubles, now)
        self._tracker = Tracker(self._journal, now, self._troubles.suspected())
        self._tracker.configure(self._config.monitors, now, saved.records)
        for batch in saved.dissent:
            votes = msgspec.json.decode(batch, type=list[Verdict])
            self._tracker.absorb([vote for vote in votes if vote.cron_timestamp <= now], now)
        self._dispatch({*self._config.channels, *await waiting_channels(self._db)})
        self._journal.prune(now)
        await self._journal.commit()

    async def run(self) -> None:
        running: set[str] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                for name in self.couriers.keys() - running:
                    running.add(name)
                    tasks.create_task(self.couriers[name].run())
                await self.sweep()
                await asyncio.sleep(1)

    async def close(self) -> None:
        await asyncio.gather(*(courier.close() for courier in self.couriers.values()))
        self._tracker.save_healthy()
        await self._commit_or_postpone()

    def configure(self, config: Config) -> None:
        """What this changes is committed by the next sweep or batch of verdicts."""
        self._config = config
        self._tracker.configure(config.monitors, self._clock(), {})
        self._dispatch({*config.channels, *self.couriers})

    async def absorb(self, verdicts: Sequence[Verdict]) -> None:
        """Return once what the verdicts change is on disk. Raises Unavailable; sending them again is safe."""
        now = self._clock()
        dissent, lifetime = self._tracker.absorb(verdicts, now)
        await self._journal.commit(dissent, now, lifetime)

    async def sweep(self) -> None:
        """Expire votes, judge regions, and queue the reminders and held pages that have come due."""
        before, self._swept_at = self._swept_at, self._clock()
        if self._swept_at < before - MINUTE:
            self._rewind(self._swept_at)
        while self._tracker.sweep(self._clock(), _SWEEP_SLICE):
            await asyncio.sleep(0)
        now = self._clock()
        self._troubles.set_suspected(self.suspected_regions(), self._config.fleet_notify, now)
        if now >= self._prune_at:
            self._prune_at = now + HOUR
            self._journal.prune(now)
        await self._commit_or_postpone()

    async def set_conditions(self, conditions: Mapping[str, str]) -> None:
        """Take the complete set of farcheck's own troubles, each a key and a sentence."""
        self._troubles.set_conditions(conditions, self._config.fleet_notify, self._clock())
        await self._commit_or_postpone()

    def presume_conditions(self) -> None:
        """Call when the watch on them starts over, so that none is taken to have cleared."""
        self._troubles.presume(self._clock())

    async def heartbeat(self) -> None:
        if self._config.heartbeat_url:
            try:
                await request("GET", self._config.heartbeat_url, timeout=5)
            except Unavailable as error:
                log.warning("the heartbeat URL was not reached: %s", error)

    def state(self, monitor_id: str) -> MonitorState:
        if watch := self._tracker.watches.get(monitor_id):
            return watch.state(self._clock)
        return MonitorState(reason="paused" if monitor_id in self._config.monitors else "")

    def suspected_regions(self) -> set[str]:
        return self._tracker.suspected()

    async def incidents(
        self,
        *,
        monitor_ids: Collection[str] | None = None,
        open_only: bool = False,
        limit: int = 100,
        before: int | None = None,
    ) -> list[Incident]:
        """Newest first. `before` is compared with `started_at`."""
        return await self._journal.incidents(monitor_ids, open_only, limit, before)

    def channel_health(self) -> dict[str, ChannelHealth]:
        return {name: self.couriers[name].health() for name in self._config.channels if name in self.couriers}

    def _rewind(self, now: int) -> None:
        """The clock was set back. Votes and waits from what is now the future would outrank every new one."""
        records = {key: watch.record for key, watch in self._tracker.watches.items()}
        self._tracker = Tracker(self._journal, now, self._troubles.suspected())
        self._tracker.configure(self._config.monitors, now, records)
        for courier in self.couriers.values():
            courier.stop_waiting()

    def _dispatch(self, channels: set[str]) -> None:
        for name in channels:
            if name not in self.couriers:
                self.couriers[name] = Courier(name, Outbox(self._db, name), self._clock, self._public_url)
            self.couriers[name].configure(self._config.channels.get(name))
            self.couriers[name].nudge()

    async def _commit_or_postpone(self) -> None:
        try:
            await self._journal.commit()
        except Unavailable as error:
            log.error("alerts cannot be saved or sent until the database can be written: %s", error)
