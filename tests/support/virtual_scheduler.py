"""A real scheduler for virtual time. APScheduler reads the wall clock, so ticks are called directly."""

import asyncio
from contextlib import suppress
from pathlib import Path

from common.clock import MINUTE
from common.errors import Unavailable
from common.model import packs
from common.settings import QueueSettings
from common.transports.base import topic_region
from common.transports.local import LocalTransport
from scheduler.config.model import Config, Monitor
from scheduler.service import Scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.retention import RetentionClock
from tests.support.virtual import EPOCH, clock, spec


def config_of(*monitors):
    return Config({m.id: m for m in monitors})


def monitor(monitor_id, regions=("ams",), schedule=None, **fields):
    return Monitor(spec(monitor_id, **fields), monitor_id, tuple(regions), schedule=schedule)


class Queue(LocalTransport):
    """Keeps a record of what is published, and can fail for some regions."""

    def __init__(self):
        super().__init__(QueueSettings())
        self.sent = []
        self.unreachable = set()
        self.unpullable = set()
        self.swallowed = set()
        """Regions whose messages are accepted and never delivered."""
        self.before_publishing = None

    async def publish(self, region, topic, messages):
        if self.before_publishing:
            await self.before_publishing(region, topic, messages)
        if region in self.unreachable:
            raise Unavailable("unreachable")
        self.sent += [(clock() - EPOCH, topic, message.data) for message in messages]
        if region not in self.swallowed:
            await super().publish(region, topic, messages)

    async def check(self, topic):
        if topic_region(topic) in self.unpullable:
            raise Unavailable("connection refused")

    async def receive(self, topic, limit, *, wait):
        await self.check(topic)
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                return await super().receive(topic, limit, wait=wait)
        return []

    def checks(self):
        """(monitor, region, seconds from EPOCH to its cronTimestamp) for each check sent."""
        unpacked = [packs.unpack(data) for _, _, data in self.sent]
        return [
            (packs.monitor_id_of(line), header.region, (header.cron_timestamp - EPOCH) / 1000)
            for header, lines in unpacked
            for line in lines
        ]


class NoHistory:
    def conditions(self):
        return []

    async def monitors_after(self, after, limit):
        return []

    async def maintain(self):
        await asyncio.Event().wait()


async def start_scheduler(db, config, queues, transport="pubsub", window=MINUTE, clock=clock):
    """`queues` is one Queue for every transport, or a mapping from their names."""
    settings = SchedulerSettings(Path(), transport, window)
    choose = queues.__getitem__ if isinstance(queues, dict) else lambda _: queues
    scheduler = Scheduler(settings, config, db, NoHistory(), None, choose, clock, RetentionClock(db, clock))
    await scheduler.start()
    return scheduler
