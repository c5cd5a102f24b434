"""A fleet in virtual time: the real scheduler, queue, pipeline and writer, under seeded faults."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import msgspec

from checker.probes.base import OwnTrouble
from checker.service import Checker, CheckerSettings
from checker.sink import TryLater
from common import packs
from common.clock import MINUTE, SECOND
from common.results import FeedItem, Row, Verdict, check_id
from common.tasks import running
from common.transports.base import region_topics
from common.transports.local import LocalTransport
from scheduler.ticker import LEAD
from tests.support.virtual import EPOCH, MemoryDatabase, MemorySink, Targets, clock, until
from tests.support.virtual_scheduler import Queue, config_of, monitor, start_scheduler

REGIONS = ("ams", "syd")
MINUTES = 5
CALM_AT = MINUTES * 60
ENDS_AT = CALM_AT + 270
MAX_ACTIVE = 3
BUFFER_BYTES = 6000
MONITORS = [
    monitor(
        f"m{n}", REGIONS, interval=(30 * SECOND, MINUTE, MINUTE, 2 * MINUTE)[n % 4], timeout=8000, attempts=2
    )
    for n in range(8)
]


class Store(MemorySink):
    def __init__(self):
        super().__init__()
        self.ids = set()
        self.loses_replies = False

    async def store(self, lines):
        self.ids.update(msgspec.json.decode(line, type=Row).id for line in lines)
        if self.loses_replies:
            raise TryLater("timed out")


class Feed(MemorySink):
    def __init__(self, world):
        super().__init__()
        self.world = world

    async def store(self, lines):
        if not self.world.scheduler:
            raise TryLater("connection refused")
        await self.world.scheduler.absorb([msgspec.json.decode(line, type=FeedItem) for line in lines])


class Loan:
    """A delivery whose ack is checked against the store."""

    def __init__(self, process, delivery):
        self.process, self.delivery = process, delivery

    def __getattr__(self, name):
        return getattr(self.delivery, name)

    def ack(self):
        header, lines = packs.unpack(self.data)
        ids = {check_id(packs.monitor_id_of(line), header.region, header.cron_timestamp) for line in lines}
        if unwritten := ids - self.process.world.store.ids - self.process.not_run:
            self.process.world.violations.append(f"ack before the write of {min(unwritten)}")
        self.delivery.ack()

    def nack(self, **how):
        if not self.process.killed:
            self.delivery.nack(**how)


class CheckerProcess:
    def __init__(self, world, region):
        self.world, self.region = world, region
        self.targets = Targets(world.behave)
        self.killed = False
        self.not_run, self.ran = set(), Counter()
        self.most_buffered = 0
        settings = CheckerSettings(region, MAX_ACTIVE, BUFFER_BYTES)
        self.checker = Checker(settings, self.targets, world.store, Feed(world), clock)
        self._tell, self.checker.reporter.tell = self.checker.reporter.tell, self._overhear
        self._accept, self.checker.pipeline.accept = self.checker.pipeline.accept, self._lend
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    async def stop(self):
        self._stop.set()
        await self._task

    async def kill(self):
        self.killed = True
        self._task.cancel()
        await self.checker.pipeline.stop(0)
        with suppress(asyncio.CancelledError):
            await self._task

    async def _run(self):
        async with self.checker.running({"queue": self.world.queue.consumer(region_topics(self.region))}):
            await self._stop.wait()

    def _lend(self, delivery):
        self._accept(Loan(self, delivery))

    def _overhear(self, item):
        if isinstance(item, Verdict):
            id_ = check_id(item.monitor_id, item.region, item.cron_timestamp)
            if item.outcome in ("success", "error"):
                self.ran[id_] += 1
            else:
                self.not_run.add(id_)
            self.most_buffered = max(self.most_buffered, self.checker.reporter.rows.health.buffered_bytes)
        self._tell(item)


class World:
    FAULTS = (
        "sink_down",
        "sink_throttled",
        "sink_loses_replies",
        "checker_killed",
        "checker_restarted",
        "scheduler_killed",
        "region_cut_off",
        "publishes_repeat",
        "targets_hang",
        "own_trouble",
        "unknown_errors",
    )

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.db, self.queue, self.store = MemoryDatabase(), Queue(), Store()
        self.scheduler = None
        self.processes, self.checkers = [], {}
        self.violations = []
        self.faults = self.random.sample(self.FAULTS, self.random.randint(1, 5))
        self._misbehaviours = {}
        self._one_restart_at_a_time = asyncio.Lock()

    async def run(self):
        for region in REGIONS:
            self._start_checker(region)
        await self._start_scheduler()
        await asyncio.gather(*map(self._inject, self.faults))
        await until(ENDS_AT)
        await self._kill_scheduler(and_start_another=False)
        for process in self.checkers.values():
            await process.stop()

    def behave(self, spec):
        for behaviour in self._misbehaviours.values():
            if self.random.random() < 0.5:
                return behaviour
        return self.random.uniform(0.01, 1.5), self.random.choice([200, 200, 200, 503])

    async def _inject(self, name):
        begins = self.random.uniform(0, CALM_AT - 10)
        await until(begins)
        await getattr(self, name)(self.random.uniform(1, CALM_AT - begins))

    async def sink_down(self, seconds):
        await _while(self.store, "trouble", TryLater("503"), seconds)

    async def sink_throttled(self, seconds):
        await _while(self.store, "trouble", TryLater("429", after=5, throttled=True), seconds)

    async def sink_loses_replies(self, seconds):
        await _while(self.store, "loses_replies", True, seconds)

    async def region_cut_off(self, seconds):
        await _while(self.queue, "unreachable", {self.random.choice(REGIONS)}, seconds)

    async def publishes_repeat(self, seconds):
        async def publish_too(*arguments):
            await LocalTransport.publish(self.queue, *arguments)

        await _while(self.queue, "before_publishing", publish_too, seconds)

    async def targets_hang(self, seconds):
        await self._misbehave("hang", (999, 200), seconds)

    async def own_trouble(self, seconds):
        await self._misbehave("trouble", (0, OwnTrouble("no descriptors")), seconds)

    async def unknown_errors(self, seconds):
        await self._misbehave("bug", (0.1, RuntimeError("a bug")), seconds)

    async def checker_killed(self, seconds):
        await self._replace_checker(CheckerProcess.kill, seconds)

    async def checker_restarted(self, seconds):
        await self._replace_checker(CheckerProcess.stop, min(seconds, 10))

    async def scheduler_killed(self, seconds):
        await self._kill_scheduler(and_start_another=True, after=seconds)

    async def _misbehave(self, name, behaviour, seconds):
        self._misbehaviours[name] = behaviour
        await asyncio.sleep(seconds)
        del self._misbehaviours[name]

    async def _replace_checker(self, end, seconds):
        region, back_at = self.random.choice(REGIONS), asyncio.get_running_loop().time() + seconds
        async with self._one_restart_at_a_time:
            await end(self.checkers[region])
            await until(back_at)
            self._start_checker(region)

    def _start_checker(self, region):
        self.checkers[region] = CheckerProcess(self, region)
        self.processes.append(self.checkers[region])

    async def _start_scheduler(self):
        self.scheduler = await start_scheduler(self.db, config_of(*MONITORS), self.queue)
        self._ticking = asyncio.create_task(self._tick(self.scheduler.ticker))

    async def _tick(self, ticker):
        async def resume():
            await ticker.resume()
            await ticker.catch_up()

        async with running(resume()), asyncio.TaskGroup() as ticks:
            for minute in range(EPOCH, EPOCH + (MINUTES + 1) * MINUTE, MINUTE):
                if clock() <= minute - LEAD:
                    await until((minute - LEAD - EPOCH) / SECOND)
                    ticks.create_task(ticker.tick(minute))
            await asyncio.Event().wait()

    async def _kill_scheduler(self, *, and_start_another, after=0):
        self._ticking.cancel()
        with suppress(asyncio.CancelledError):
            await self._ticking
        if and_start_another:
            self.scheduler = None
            await asyncio.sleep(after)
            await self._start_scheduler()


async def _while(thing, name, value, seconds):
    usual = type(thing)().__dict__[name]
    setattr(thing, name, value)
    await asyncio.sleep(seconds)
    setattr(thing, name, usual)
