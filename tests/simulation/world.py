"""A fleet in virtual time: the real scheduler, alerts, queue, pipeline and writer, under seeded faults."""

import asyncio
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from common.clock import MINUTE, SECOND
from scheduler.config.channels import Webhook
from scheduler.config.model import AlertRule, Config
from tests.simulation.faults import FAULTS
from tests.simulation.outside import SERVICES, Internet, People, Store
from tests.simulation.processes import CheckerProcess, SchedulerProcess
from tests.support.virtual import MemoryDatabase, until
from tests.support.virtual_scheduler import Queue, monitor

REGIONS = ("ams", "iad", "syd")
FAULTS_BEGIN = 70
CALM_AT = 11 * 60
ENDS_AT = CALM_AT + 6 * 60
PROBE_AND_REPORT = 5
"""Seconds from a check's time to its verdict's arrival, with a retry or two of a quick target."""


def _monitor(name, regions=REGIONS, quorum=None, attempts=3, **fields):
    plain = monitor(name, regions, attempts=attempts, **fields)
    return replace(plain, notify=("pager",), alert=AlertRule(quorum))


MONITORS = [
    _monitor("usual"),
    _monitor("another"),
    _monitor("quorum-2", quorum=2),
    _monitor("two-regions", REGIONS[:2]),
    _monitor("ams-only", REGIONS[:1]),
    _monitor("syd-only", REGIONS[2:]),
    _monitor("no-retry", attempts=1),
    _monitor("often", interval=30 * SECOND, timeout=8000, attempts=2),
    _monitor("seldom", interval=2 * MINUTE, timeout=8000),
    *(_monitor(f"crowd-{n}", REGIONS[:1]) for n in range(8)),
]


class World:
    catalogue = FAULTS
    feed_timeout = 30
    holds = ()

    def __init__(self, seed, faults=None):
        self.random = random.Random(seed)
        self.faults = faults or self.random.sample(sorted(FAULTS), self.random.randint(1, 4))
        self.db, self.queue, self.store = MemoryDatabase(), Queue(), Store()
        self.db.path, self.db._clock = Path("state.db"), lambda: self.scheduler.clock()
        self.internet, self.people = Internet(self.random), People()
        self.config = Config(
            {m.id: m for m in MONITORS},
            channels={name: Webhook(f"{SERVICES}/{name}") for name in ("pager", "ops")},
            fleet_notify=("ops",),
            heartbeat_url=f"{SERVICES}/heartbeat",
        )
        self.regions = REGIONS
        self.clock_errors = Counter()
        self.scheduler, self.checkers, self.processes = None, {}, []
        self.one_at_a_time = {name: asyncio.Lock() for name in ("scheduler", "checkers", "freeze")}
        self.violations = []
        self.after_the_faults = {}
        """Each monitor's status, and when its regions last probed it, two of its intervals into the calm."""

    def held(self, monitor_id):
        """The start and end of each silence and maintenance window of a monitor."""
        return []

    def surroundings(self):
        return self.people.listening()

    def start(self):
        for region in REGIONS:
            self.start_checker(region)
        self.start_scheduler()

    async def run(self):
        self.start()
        doomed = self.random.sample([m.id for m in MONITORS[:9]], 3)
        await asyncio.gather(*map(self._inject, self.faults), *map(self._kill_target, doomed))
        await asyncio.gather(*map(self._observe, MONITORS))
        await until(ENDS_AT)

    async def stop(self):
        await asyncio.gather(*(process.stop() for process in self.checkers.values()))
        await self.scheduler.stop()

    def start_checker(self, region):
        self.checkers[region] = CheckerProcess(self, region).start()
        self.processes.append(self.checkers[region])

    def start_scheduler(self):
        self.scheduler = SchedulerProcess(self).start()

    async def fill_disk(self, full):
        self.store.full = full
        await self.db.read(lambda db: db.execute(f"PRAGMA query_only = {full}"))

    async def _inject(self, name):
        """A third of the faults are blips, and a third outlast every wait that could hide them."""
        begins = self.random.uniform(FAULTS_BEGIN, CALM_AT - 400)
        lasts = self.random.choice([(0.2, 20), (20, 200), (330, CALM_AT - 30 - begins)])
        await until(begins)
        await self.catalogue[name](self, begins + self.random.uniform(*lasts))
        assert asyncio.get_running_loop().time() <= CALM_AT

    async def _kill_target(self, monitor_id):
        how = self.random.choice(["refuses", "refuses", "hangs"])
        await until(self.random.uniform(FAULTS_BEGIN, CALM_AT - 330))
        self.internet.take_down(monitor_id, how)
        if how == "hangs" or self.random.random() < 0.5:
            await until(CALM_AT - 20)
            self.internet.bring_up(monitor_id)

    async def _observe(self, monitor):
        await until(CALM_AT + 2 * monitor.spec.interval / SECOND + PROBE_AND_REPORT)
        state = self.scheduler.service.alerts.state(monitor.id)
        probed = {r: v.timestamp for r, v in state.regions.items() if v.outcome in ("success", "error")}
        self.after_the_faults[monitor.id] = state.status, probed
