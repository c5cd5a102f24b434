"""Silences, maintenance and acknowledgements: under seeded faults, and one by one without any."""

import asyncio
import inspect
from dataclasses import replace

import pytest
from msgspec import structs

from common.clock import HOUR, MINUTE, SECOND
from scheduler.alerts.evaluate import follow_ups
from scheduler.alerts.notify.outbox import Outbox
from scheduler.config.model import AlertRule
from scheduler.state.holds import Hold, HoldRepository, SavedHolds
from tests.simulation.operators import OperatedCluster, OperatedWorld
from tests.simulation.test_fault_schedules import SEEDS, simulate
from tests.support.virtual import EPOCH, run_virtually, until
from tests.support.virtual_scheduler import monitor

KINDS = ["silence", "maintenance"]


@pytest.mark.parametrize("seed", range(SEEDS // 20))
def test_the_invariants_hold_with_holds_and_acknowledgements(seed):
    simulate(seed, kind=OperatedWorld)


@pytest.mark.parametrize("seed", range(SEEDS // 40))
def test_they_hold_under_failovers_too(seed):
    simulate(seed, kind=OperatedCluster)


def scene(test):
    """Run `async def test(world, ...)`, which starts the world with `begin`."""

    def run(**parameters):
        async def play():
            try:
                await test(world, **parameters)
            finally:
                await world.stop()
                assert not world.violations, world.violations[0]

        world = OperatedWorld(0, ["publishes_repeat"])
        with world.surroundings():
            run_virtually(play())

    run.__signature__ = (signature := inspect.signature(test)).replace(
        parameters=[*signature.parameters.values()][1:]
    )
    return run


async def begin(world, *monitors, interval=MINUTE, **rule):
    """By 70 s each monitor has been checked, since each is new."""
    monitors = monitors or [watched("api", interval, **rule)]
    world.config = replace(world.config, monitors={m.id: m for m in monitors})
    world.start_checker("ams")
    world.start_scheduler()
    await until(1)
    await world.scheduler.service.ticker.run_all_now()
    await until(70)


def watched(name, interval=MINUTE, depends_on=(), **rule):
    plain = monitor(name, interval=interval)
    return replace(plain, notify=("pager",), depends_on=depends_on, alert=AlertRule(**rule))


async def break_now(world, name="api"):
    world.internet.take_down(name, "refuses")
    await world.scheduler.service.ticker.run_all_now()


def heard(world):
    return [(e["name"], e["type"]) for e in world.people.events]


def last_heard_at(world):
    return (world.people.events[-1]["heard"] - EPOCH) / SECOND


async def incidents(world):
    return (await world.scheduler.service.alerts.incidents())[::-1]


@pytest.mark.parametrize(("early", "interval"), [(True, MINUTE), (False, 24 * HOUR)])
@pytest.mark.parametrize("kind", KINDS)
@scene
async def test_a_monitor_that_is_still_down_pages_at_the_end(world, kind, early, interval):
    await begin(world, interval=interval)
    made = await world.hold(kind, 900 if early else 300, all=True)
    await break_now(world)
    await until(370)
    assert (heard(world), len(await incidents(world))) == ([], kind == "silence")
    await world.end(made)
    await until(500)
    assert heard(world) == [("api", "down")]
    assert last_heard_at(world) < 375


@pytest.mark.parametrize(("kind", "again"), [("silence", "reminder"), ("maintenance", "down")])
@scene
async def test_one_that_had_paged_before_pages_again_after_one_round(world, kind, again):
    await begin(world, interval=24 * HOUR, failures=2)
    for at in (75, 80):
        await break_now(world)
        await until(at)
    await world.hold(kind, 290, all=True)
    await until(375)
    assert heard(world) == [("api", "down"), ("api", again)]


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@scene
async def test_one_that_was_mended_unseen_only_ends_an_alert_that_was_sent(world, kind, paged):
    await begin(world, interval=24 * HOUR)
    if paged:
        await break_now(world)
    await until(80)
    await world.hold(kind, 100, all=True)
    await break_now(world)
    await until(150)
    world.internet.bring_up("api")
    await until(190)
    assert heard(world) == [("api", "down"), ("api", "recovered")] * paged
    assert world.scheduler.service.alerts.state("api").status == "up"


@pytest.mark.parametrize(("restarts", "recovers"), [(True, False), (False, True)])
@pytest.mark.parametrize("kind", KINDS)
@scene
async def test_an_alert_that_waits_in_an_outbox_is_held(world, kind, restarts, recovers):
    await begin(world)
    world.people.broken["pager"] = 500
    await break_now(world)
    await until(80)
    await world.hold(kind, 300, all=True)
    world.people.broken.clear()
    await until(200)
    if restarts:
        await world.scheduler.kill()
        world.start_scheduler()
    await until(370)
    if recovers:
        world.internet.bring_up("api")
    assert heard(world) == []
    await until(500)
    assert heard(world) == [("api", "down")] * (not recovers)


@scene
async def test_maintenance_excuses_checks_that_were_already_queued(world):
    await begin(world, *(watched(f"m{n}", 30 * SECOND) for n in range(5)))
    await until(118)
    await world.hold("maintenance", 600, all=True)
    for name in world.config.monitors:
        world.internet.take_down(name, "refuses")
    await until(600)
    assert any(v.outcome == "error" for v in world.scheduler.service.alerts.state("m0").regions.values())
    assert (heard(world), await incidents(world)) == ([], [])


@scene
async def test_a_healthy_monitor_is_up_all_through_maintenance_but_not_for_ever(world):
    await begin(world)
    await world.hold("maintenance", 600, all=True)
    for checker in world.checkers.values():
        await checker.stop()
    for at in range(70, 720, 5):
        await until(at)
        assert world.scheduler.service.alerts.state("api").status == "up", at
    await until(1000)
    assert world.scheduler.service.alerts.state("api").status == "unknown"
    assert ("silent:ams", "trouble") in heard(world)


@scene
async def test_maintenance_ends_an_incident_where_it_begins(world):
    await begin(world)
    await break_now(world)
    made = await world.hold("maintenance", 100, starts_in=33, all=True)
    await until(300)
    before, after = await incidents(world)
    assert (before.ended_at, before.ending) == (made.hold.starts_at, "maintenance")
    assert after.started_at >= made.hold.ends_at
    assert world.people.events[-1]["replaces"] == before.id


@scene
async def test_maintenance_that_ends_while_no_scheduler_runs_is_followed_by_a_check(world):
    await begin(world, interval=24 * HOUR)
    await world.hold("maintenance", 100, all=True)
    await break_now(world)
    await world.scheduler.kill()
    await until(300)
    world.start_scheduler()
    await until(310)
    assert ("api", "down") in heard(world)


@pytest.mark.parametrize("parent", ["silenced first", "paged first", "still in the outbox"])
@scene
async def test_a_silenced_parent_holds_its_children_only_if_its_alert_was_heard(world, parent):
    await begin(world, watched("db"), watched("api", depends_on=("db",)))
    if parent == "silenced first":
        await world.hold("silence", 900, monitors=("db",))
    elif parent == "still in the outbox":
        world.people.broken["pager"] = 500
    world.internet.take_down("db", "refuses")
    await break_now(world)
    await until(80)
    await world.hold("silence", 800, monitors=("db",))
    world.people.broken.clear()
    await until(250)
    assert heard(world) == [("db" if parent == "paged first" else "api", "down")]


@pytest.mark.parametrize("kind", KINDS)
@scene
async def test_a_hold_works_while_the_database_is_away_and_is_saved_afterwards(world, kind):
    await begin(world)
    await world.fill_disk(True)
    made = await world.hold(kind, 900, all=True)
    await break_now(world)
    await until(200)
    assert made.service.holds.store.unsaved == {made.hold.id}
    await world.fill_disk(False)
    await until(220)
    await world.scheduler.kill()
    world.start_scheduler()
    await until(500)
    assert {name for name, _ in heard(world)} == {"unwritable:state.db"}


@scene
async def test_an_acknowledgement_stops_reminders(world):
    await begin(world, remind_every=MINUTE)
    await break_now(world)
    await until(80)
    await world.acknowledge(world.people.events[0]["incidentId"])
    await until(250)
    assert heard(world) == [("api", "down"), ("api", "acknowledged")]


def send_what_waits_in_an_outbox(patch):
    patch.setattr(Outbox, "park", lambda self, events, is_held: False)
    test_an_alert_that_waits_in_an_outbox_is_held(kind="silence", restarts=False, recovers=False)


def forget_holds_at_a_restart(patch):
    patch.setattr(HoldRepository, "load", lambda self: asyncio.sleep(0, SavedHolds({}, {})))
    test_an_alert_that_waits_in_an_outbox_is_held(kind="maintenance", restarts=True, recovers=False)


def remind_regardless(patch):
    revise = follow_ups.revise

    def unmarked(state, incident, now):
        done = revise(state, incident, now)
        return structs.replace(done, state=done.state.with_record(told=state.record.told))

    patch.setattr(follow_ups, "revise", unmarked)
    test_an_acknowledgement_stops_reminders()


def never_end_a_silence(patch):
    patch.setattr(Hold, "is_active", lambda self, now: True)
    for seed in range(10):
        simulate(seed, ["publishes_repeat"], kind=OperatedWorld)


@pytest.mark.parametrize(
    ("run_broken", "words"),
    [
        (send_what_waits_in_an_outbox, "^sent while held"),
        (forget_holds_at_a_restart, "^sent while held"),
        (remind_regardless, "^reminded after an acknowledgement"),
        (never_end_a_silence, "^silence: "),
    ],
)
def test_an_invariant_fails_without_what_upholds_it(run_broken, words, monkeypatch):
    with pytest.raises(AssertionError, match=words):
        run_broken(monkeypatch)
