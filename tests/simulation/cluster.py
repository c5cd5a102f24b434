"""The simulated fleet with two schedulers: the real election, lease, fence and gate, on one database."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from checker.output.events_api import ASK_AFTER, HEALTH_TIMEOUT
from common.clock import MINUTE, SECOND
from common.errors import Unavailable
from common.tasks import running
from scheduler.cluster.caretaker import taking_care
from scheduler.cluster.copies import Copies, Peer
from scheduler.cluster.election import Election
from scheduler.conditions import Condition
from scheduler.service import open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.lease import Lease
from scheduler.state.reserve_file import ReserveFile
from tests.simulation.faults import FAULTS
from tests.simulation.processes import Process, VirtualTrigger, current_process
from tests.simulation.world import World
from tests.support.virtual import until
from tests.support.virtual_scheduler import NoHistory

ROUND_TRIP = 0.01
TICK_AT = 55
TOLD_WITHIN = 1.5
"""Seconds for which a leader that is cut off from the database may act after it was replaced."""


class Link:
    """One process's way to the shared database."""

    dialect, repairs = "sqlite", 0

    def __init__(self, process):
        self._process, self._world = process, process.world
        self.migrate = process.world.db.migrate

    async def read(self, work):
        await self._travel()
        return await self._world.db.read(work)

    async def write(self, work, *, in_place=False):
        def watched(db):
            replaced, changes = self._world.is_replaced(self._process), db.total_changes
            result = work(db)
            if replaced and db.total_changes != changes and self._world.is_replaced(self._process):
                self._world.violations.append(f"a former leader wrote, on {self._process.machine}")
            return result

        await self._travel()
        return await self._world.db.write(watched)

    def conditions(self):
        return [] if self._works() else [Condition("unwritable", "PostgreSQL", 0, "it is away", "start it")]

    def close(self):
        pass

    def _works(self):
        return not (self._process.killed or self._process.machine in self._world.cut_off)

    async def _travel(self):
        await asyncio.sleep(ROUND_TRIP)
        if not self._works():
            raise Unavailable("connection refused")


class Candidate(Process):
    """Does in place of HTTP what scheduler/web/peers.py does."""

    service = None
    killed = False

    def __init__(self, world, machine):
        super().__init__(world, machine)
        self.lease = Lease(Link(self), machine)
        self.election = Election(self.lease, self.clock)
        self.copies = Copies(self.election, self._standbys, self._send_copy)
        if world.disks:
            self.copies.fall_back_on(ReserveFile(world.disks / machine, size=0))
        self._unsaved = []

    async def kill(self):
        self.killed, self.lease.epoch = True, None
        await super().kill()

    async def absorb(self, items):
        service = self.service
        if not (service and service.leadership.may_act()):
            raise Unavailable("not the leader")
        await service.feed.absorb(items)
        if service.leadership.lost:
            raise Unavailable("the leader changed")

    async def _run(self):
        async with (
            running(self._talk_to_peers(), self.copies.run()),
            taking_care(self.copies, self._leaderless, lambda: self.world.config, "", self.clock),
        ):
            await self.election.run(lambda leadership: _lead(self, leadership), self._stop)

    def _reachable(self):
        """The other schedulers that answer this one."""
        world = self.world
        others = [p for p in world.candidates.values() if p is not self and not p._stop.is_set()]
        return [p for p in others if not (p.killed or {p.machine, self.machine} & world.isolated)]

    def _standbys(self):
        known = [p for p in self._reachable() if p.election.leader == self.election.leader]
        return [Peer(p.lease.holder, p.machine) for p in known]

    def _leaderless(self):
        led = self.lease.epoch or any(p.service for p in self._reachable())
        return self.lease.seen is None and not led

    async def _send_copy(self, peer, copy):
        await asyncio.sleep(ROUND_TRIP)
        found = [p for p in self._reachable() if p.lease.holder == peer.holder]
        for process in found:
            process.copies.receive(copy)
        return bool(found)

    async def _talk_to_peers(self):
        async def tell(peer, former, leader):
            await asyncio.sleep(ROUND_TRIP)
            if peer.lease.holder == former.holder:
                peer.election.hear_of(leader)

        while True:
            await asyncio.sleep(0.5)
            leader, peers = self.election.leader, self.world.candidates
            while leader and self.election.replaced and not self.world.isolated:
                former = self.election.replaced.pop()
                peers[former.url].spawn(tell(peers[former.url], former, leader))
            if leader and self._unsaved and not self.world.isolated:
                with suppress(Unavailable):
                    await peers[leader.url].spawn(peers[leader.url].absorb(self._unsaved))
                    self._unsaved = []


@asynccontextmanager
async def _lead(process, leadership):
    world, settings = process.world, SchedulerSettings(Path(), "pubsub", MINUTE)
    among_others = {"leadership": leadership, "keeper": process.copies.keeper(leadership)}
    async with (
        open_scheduler(
            settings, world.config, lambda _: world.queue, process.clock, **among_others
        ) as service,
        service.running(VirtualTrigger(process.clock)),
    ):
        process.service = service
        world.scheduler = process
        try:
            yield
        finally:
            process.service, process._unsaved = None, list(service.feed.unsaved)


class NoStore(NoHistory):
    def close(self):
        pass


class ClusterWorld(World):
    """`scheduler` is the one that last became the leader."""

    disks = None
    """A folder for the machines' disks, if they outlast a restart."""

    def __init__(self, seed, faults=None):
        super().__init__(seed, faults)
        self.catalogue, self.feed_timeout = FAULTS | FAILOVERS, ASK_AFTER + HEALTH_TIMEOUT
        if not faults:
            others = [name for name in self.faults if not name.startswith(("scheduler", "disk"))]
            self.faults = others[:2] + self.random.sample(sorted(FAILOVERS), self.random.randint(1, 3))
        self.candidates, self.cut_off = {}, set()
        self.isolated = set()
        """The machines that reach no other scheduler."""
        self.replaced_at = {}
        self.people.on_request = lambda: self._note_action("sent a page or a heartbeat")

    @contextmanager
    def surroundings(self):
        publish = self.queue.publish

        async def watched_publish(*arguments):
            self._note_action("published")
            await publish(*arguments)

        with (
            super().surroundings(),
            patch("scheduler.service.open_database", lambda *_: Link(current_process.get())),
            patch("scheduler.service.open_store", lambda *_: NoStore()),
            patch.object(self.queue, "publish", watched_publish),
            patch.object(self.queue, "close", lambda: asyncio.sleep(0)),
        ):
            yield

    def start_scheduler(self, machines=("a", "b")):
        for machine in machines:
            self.candidates[machine] = Candidate(self, machine).start()

    async def stop(self):
        await asyncio.gather(*(process.stop() for process in self.checkers.values()))
        await asyncio.gather(*(process.stop() for process in self.candidates.values() if not process.killed))

    def is_replaced(self, process):
        return self.db._local.db.execute("SELECT holder FROM lease").fetchone() != (process.lease.holder,)

    def _note_action(self, what):
        process, now = current_process.get(), asyncio.get_running_loop().time()
        caretaker = process.copies.held and not process.service
        if self.is_replaced(process) and not caretaker and process.machine not in self.isolated:
            since = self.replaced_at.setdefault(process, now)
            if process.machine not in self.cut_off or now - since > TOLD_WITHIN:
                self.violations.append(f"a former leader {what}, on {process.machine} at {now} s")


FAILOVERS = {}


def failover(fault):
    """These take turns. Each begins around a tick, unless the faults before it have used up its time."""

    async def in_turn(world, end):
        async with world.one_at_a_time["scheduler"]:
            now = asyncio.get_running_loop().time()
            offset = world.random.choice([-9, -1, 0, ROUND_TRIP / 2, ROUND_TRIP * 1.5, 1, 7])
            begins = now + (TICK_AT + offset - now) % (MINUTE / SECOND)
            if begins < end or now < 5 * 60:
                await until(begins)
                await fault(world, world.scheduler, max(end, begins + 1))
                await asyncio.sleep(15)

    FAILOVERS[fault.__name__] = in_turn


@failover
async def leader_killed(world, leader, end):
    await leader.kill()
    await until(end)
    world.start_scheduler([leader.machine])


@failover
async def leader_hands_over(world, leader, end):
    await leader.stop()
    await until(end)
    world.start_scheduler([leader.machine])


@failover
async def leader_paused(world, leader, end):
    async with world.one_at_a_time["freeze"]:
        with leader.frozen():
            await until(end)


@failover
async def leader_cut_off(world, leader, end):
    world.cut_off = {leader.machine}
    await until(end)
    world.cut_off = set()


@failover
async def database_away(world, leader, end):
    world.cut_off = set(world.candidates)
    await until(end)
    world.cut_off = set()
    await asyncio.sleep(10)
    assert world.scheduler is leader, "a standby took over, though the leader was well"
