"""Schedulers that end while their database is away. Every page goes out, and every alert gets its end."""

import asyncio
import random
from functools import partial
from pathlib import Path

import pytest

from common.clock import MINUTE, SECOND
from common.model.results import Verdict
from common.model.spread import fnv1a64
from scheduler.alerts.mirror import Mirror
from scheduler.alerts.persistence import Persistence
from scheduler.service import open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.reserve_file import ReserveFile
from tests.simulation.cluster import ClusterWorld, NoStore
from tests.simulation.processes import SchedulerProcess, VirtualTrigger
from tests.simulation.test_fault_schedules import SEEDS
from tests.simulation.world import World
from tests.support.virtual import EPOCH, run_virtually, until


def play(story, world, seed=0):
    async def run():
        world.start()
        await story(world, random.Random(seed))
        await world.stop()

    with world.surroundings():
        run_virtually(run(), seed)
    assert not world.violations
    return world


def pages(world, name):
    """A repeat has the same id, and is left out."""
    return list({e["id"]: e["type"] for e in world.people.events if e["name"] == name}.values())


def left_open(world):
    """The names of the alerts whose last word is not their end."""
    last = {event["incidentId"]: event for event in world.people.events}
    replaced = {event["replaces"] for event in world.people.events}
    ended = ("recovered", "closed")
    return {e["name"] for key, e in last.items() if e["type"] not in ended and key not in replaced}


def without_copies(patch):
    patch.setattr(Mirror, "inherited", lambda self: [])


def without_closing(patch):
    patch.setattr(Persistence, "_close_unsaved_alerts", lambda self: asyncio.sleep(0))


def leader_ends(how):
    """One outage is saved, one is sent, one is sent with its recovery, and one waits for a broken channel."""

    async def story(world, random):
        internet = world.internet
        internet.take_down("quorum-2", "refuses")
        await until(70)
        world.cut_off = {"a", "b"}
        internet.take_down("usual", "refuses")
        internet.take_down("two-regions", "refuses")
        await until(135)
        internet.bring_up("two-regions")
        internet.bring_up("quorum-2")
        await until(200)
        world.people.broken["pager"] = 500
        internet.take_down("another", "refuses")
        await until(random.uniform(265, 280))
        await getattr(world.scheduler, how)()
        internet.bring_up("another")
        internet.bring_up("usual")
        world.people.broken.clear()
        await until(310)
        world.heard_meanwhile = pages(world, "another")
        world.cut_off = set()
        await until(450)
        world.incidents = await world.scheduler.service.alerts.incidents()

    return story


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 40)))
@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_standby_sends_and_ends_what_the_leader_could_not_save(how, seed):
    world = play(leader_ends(how), ClusterWorld(seed), seed)
    names = ["another", "quorum-2", "two-regions", "usual"]
    assert world.heard_meanwhile == ["down"]
    for name in names:
        assert [e["type"] for e in world.people.events if e["name"] == name] == ["down", "recovered"], name
    assert pages(world, "unwritable:PostgreSQL") == ["trouble", "recovered"]
    assert sorted((i.monitor_id, i.ending) for i in world.incidents) == [(n, "recovered") for n in names]


async def flap_while_leaders_end(world, random):
    """Targets, the channel, the database and the leader each fail at random, but one scheduler survives."""

    async def flap(fail, mend):
        for number, at in enumerate(sorted(random.uniform(20, 400) for _ in range(4))):
            await until(at)
            (mend if number % 2 else fail)()

    async def end_the_leader():
        for at in (random.uniform(60, 180), random.uniform(240, 380)):
            await until(at)
            leader, away = world.scheduler, bool(world.cut_off)
            await random.choice([leader.kill, leader.stop])()
            while away and world.scheduler is leader:
                await asyncio.sleep(1)
            world.start_scheduler([leader.machine])
            await asyncio.sleep(20)

    internet, broken, names = world.internet, world.people.broken, ("usual", "another", "often")
    await asyncio.gather(
        *(flap(partial(internet.take_down, n, "refuses"), partial(internet.bring_up, n)) for n in names),
        flap(partial(broken.update, pager=500), broken.clear),
        flap(partial(world.cut_off.update, "ab"), world.cut_off.clear),
        end_the_leader(),
    )
    await asyncio.sleep(150)
    world.incidents = await world.scheduler.service.alerts.incidents()


@pytest.mark.parametrize("seed", range(SEEDS // 40))
def test_every_incident_is_paged_ended_and_stored_whenever_the_leader_ends(seed):
    world = play(flap_while_leaders_end, ClusterWorld(seed), seed)
    paged = {event["incidentId"] for event in world.people.events if event["type"] == "down"}
    assert paged == {incident.id for incident in world.incidents if incident.ending == "recovered"}
    assert len(paged) == len(world.incidents) > 0
    assert not left_open(world) & {"usual", "another", "often", "unwritable:PostgreSQL"}


async def send_what_the_database_has_as_queued(world, random):
    world.people.broken["pager"] = 500
    world.internet.take_down("usual", "refuses")
    await until(70)
    world.cut_off = {"a", "b"}
    world.people.broken.clear()
    world.internet.bring_up("usual")
    await until(200)
    await world.scheduler.kill()
    await until(230)
    world.cut_off = set()
    await until(300)


def test_a_page_that_was_saved_and_then_sent_without_the_database_is_not_sent_again():
    world = play(send_what_the_database_has_as_queued, ClusterWorld(0))
    assert [e["type"] for e in world.people.events if e["name"] == "usual"] == ["down", "recovered"]


def test_without_the_copy_a_page_and_recoveries_are_lost(monkeypatch):
    without_copies(monkeypatch)
    world = play(leader_ends("kill"), ClusterWorld(0))
    assert pages(world, "another") == []
    assert left_open(world) >= {"usual", "unwritable:PostgreSQL"}


def all_stop(leader_first):
    async def story(world, random):
        world.internet.take_down("quorum-2", "refuses")
        await until(70)
        world.cut_off = {"a", "b"}
        world.internet.take_down("usual", "refuses")
        await until(140)
        for process in sorted(
            world.candidates.values(), key=lambda p: (p is world.scheduler) != leader_first
        ):
            await process.stop()
            await asyncio.sleep(15)
        world.open_meanwhile = left_open(world)
        world.cut_off = set()
        world.start_scheduler()
        await until(290)

    return story


@pytest.mark.parametrize("leader_first", [False, True])
def test_the_last_scheduler_to_stop_closes_the_alerts_that_no_other_will_know(leader_first):
    world = play(all_stop(leader_first), ClusterWorld(0))
    assert world.open_meanwhile == {"quorum-2"}
    assert pages(world, "quorum-2") == ["down"]
    assert pages(world, "usual") == ["down", "closed", "down"]
    assert pages(world, "unwritable:PostgreSQL") == ["trouble", "closed"]


def test_without_closing_them_they_stay_open(monkeypatch):
    without_closing(monkeypatch)
    world = play(all_stop(False), ClusterWorld(0))
    assert world.open_meanwhile >= {"usual", "unwritable:PostgreSQL"}


def lone_leader_restarts(how):
    """Its saved outage has ended, and another has begun."""

    async def story(world, random):
        world.internet.take_down("often", "refuses")
        await until(70)
        leader = world.scheduler
        await next(process for process in world.candidates.values() if process is not leader).kill()
        world.cut_off = {"a", "b"}
        world.internet.bring_up("often")
        await until(110)
        world.internet.take_down("often", "refuses")
        await until(150)
        await getattr(leader, how)()
        world.cut_off = set()
        world.start_scheduler([leader.machine])
        await until(210)
        world.open_meanwhile = left_open(world)
        world.internet.bring_up("often")
        await until(260)

    return story


@pytest.mark.parametrize(("how", "between"), [("kill", []), ("stop", ["closed", "down"])])
def test_a_lone_leader_finds_its_unsaved_alerts_on_its_disk(how, between, tmp_path):
    world = ClusterWorld(0)
    world.disks = tmp_path
    play(lone_leader_restarts(how), world)
    assert "often" in world.open_meanwhile
    assert pages(world, "often") == ["down", "recovered", "down", *between, "recovered"]
    assert not left_open(world) & {"often", "unwritable:PostgreSQL"}
    assert [ReserveFile(folder).take() for folder in tmp_path.iterdir()] == [[]]


def test_without_its_disk_a_killed_lone_leaders_alerts_stay_open():
    assert left_open(play(lone_leader_restarts("kill"), ClusterWorld(0))) >= {
        "often",
        "unwritable:PostgreSQL",
    }


async def isolate_the_leader(world, random):
    """The old leader sees one outage that its successor never does, and another a round earlier."""
    await until(50)
    old = world.scheduler
    world.cut_off = world.isolated = {old.machine}
    await until(65)
    assert world.scheduler is not old

    async def tell(leaders, name, minute, outcome):
        cron = EPOCH + minute * MINUTE
        await until((minute * MINUTE + fnv1a64(name) % MINUTE) / SECOND + 3)
        for leader in leaders:
            verdicts = [Verdict(name, region, cron, outcome, leader.clock()) for region in world.regions]
            await leader.spawn(leader.absorb(verdicts))

    async def fail_twice():
        await tell([old], "usual", 1, "error")
        await tell([old], "usual", 2, "success")
        world.internet.take_down("usual", "refuses")
        await tell([old], "usual", 3, "error")

    async def fail_earlier_at_the_old_leader():
        await tell([old], "another", 2, "error")
        world.internet.take_down("another", "refuses")

    await asyncio.gather(fail_twice(), fail_earlier_at_the_old_leader())
    await until(250)
    world.isolated = set()
    await until(260)
    world.cut_off = set()
    world.internet.bring_up("usual")
    world.internet.bring_up("another")
    await until(330)


def test_an_isolated_leader_pages_a_round_under_its_successors_id_and_its_alerts_end():
    world = play(isolate_the_leader, ClusterWorld(0))
    assert [e["type"] for e in world.people.events if e["name"] == "usual"].count("down") == 3
    assert pages(world, "usual") == ["down", "recovered", "down", "recovered"]
    assert pages(world, "another") == ["down", "down", "recovered", "recovered"]
    assert not left_open(world) & {"usual", "another"}


def test_without_the_copy_an_isolated_leaders_alert_stays_open(monkeypatch):
    without_copies(monkeypatch)
    assert "another" in left_open(play(isolate_the_leader, ClusterWorld(0)))


class OnDisk(SchedulerProcess):
    async def _run(self):
        world = self.world
        settings = SchedulerSettings(Path(world.folder), "pubsub", MINUTE)
        async with (
            open_scheduler(settings, world.config, lambda _: world.queue, self.clock) as self.service,
            self.service.running(VirtualTrigger(self.clock)),
        ):
            await self._stop.wait()


async def kill_on_a_full_disk(world, random):
    await until(50)
    await world.fill_disk(True)
    world.internet.take_down("usual", "refuses")
    await until(130)
    await world.scheduler.kill()
    world.internet.bring_up("usual")
    await world.fill_disk(False)
    world.start_scheduler()
    await until(250)


@pytest.mark.parametrize(
    ("reserved", "still_open"), [(True, set()), (False, {"usual", "unwritable:state.db"})]
)
def test_alerts_from_a_full_disk_end_after_a_kill(reserved, still_open, tmp_path, monkeypatch):
    world = World(0)
    world.folder, world.db.close, world.queue.close = tmp_path, lambda: None, lambda: asyncio.sleep(0)
    monkeypatch.setattr("tests.simulation.world.SchedulerProcess", OnDisk)
    monkeypatch.setattr("scheduler.service.open_database", lambda *_: world.db)
    monkeypatch.setattr("scheduler.service.open_store", lambda *_: NoStore())
    if not reserved:
        monkeypatch.setattr(ReserveFile, "_write", lambda self, copy: False)
    play(kill_on_a_full_disk, world)
    assert pages(world, "unwritable:state.db")[0] == "trouble"
    assert left_open(world) & {"usual", "unwritable:state.db"} == still_open
    assert ReserveFile(tmp_path).take() == []
