"""What people hear, and when, for each of farcheck's own failures taken alone."""

import asyncio
import functools
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_spec

from checker.measurement import CheckerError
from common.clock import HOUR, SECOND
from scheduler.web.metrics import Metrics
from scheduler.web.status_cache import StatusCache
from tests.simulation.world import MONITORS, REGIONS, World
from tests.support.virtual import EPOCH, run_virtually, until

BEGINS = 100


def scenario(test):
    """Give the test a fleet that has been healthy until BEGINS."""

    @functools.wraps(test)
    def run(world, **arguments):
        async def live():
            world.start()
            await until(BEGINS)
            try:
                await test(world, **arguments)
                assert not world.violations
            finally:
                await world.stop()

        with world.people.listening():
            run_virtually(live())

    return run


@pytest.fixture
def world():
    return World(0)


def heard(world, channel="ops"):
    return [f"{e['name']} {e['type']}" for e in world.people.events if e["channel"] == channel]


def seconds_to(world, name):
    return next(e["heard"] - EPOCH for e in world.people.events if e["name"] == name) / SECOND - BEGINS


def reason(world, name):
    return next(e["reason"] for e in world.people.events if e["name"] == name)


def heartbeats(world, since, to):
    return sum(since <= (at - EPOCH) / SECOND - BEGINS < to for at in world.people.heartbeats)


async def after(seconds):
    await until(BEGINS + seconds)


def resolver_dies(world, *regions):
    trouble = functools.partial(CheckerError, "its DNS servers are not working", "resolver")
    world.internet.obstacles["resolver"] = lambda region, spec: region in regions and trouble()


@scenario
async def test_a_healthy_fleet_says_nothing_but_its_heartbeat(world):
    await after(600)
    status = await world.scheduler.service.status.read()
    assert (world.people.events, status.conditions, status.not_paging) == ([], [], "")
    assert heartbeats(world, 0, 600) == 10


@pytest.mark.parametrize("error", [130 * SECOND, -130 * SECOND, HOUR])
@scenario
async def test_a_checkers_wrong_clock_is_named_once_while_the_heartbeat_goes_on(world, error):
    world.clock_errors["ams"] = error
    await after(400)
    assert heard(world) == ["clock:ams trouble"]
    assert seconds_to(world, "clock:ams") < 60
    assert ("ahead of" if error > 0 else "behind") in reason(world, "clock:ams")
    assert heartbeats(world, 0, 360) == 6
    world.clock_errors["ams"] = 0
    await after(900)
    assert (heard(world), heard(world, "pager")) == (["clock:ams trouble", "clock:ams recovered"], [])


@scenario
async def test_the_schedulers_wrong_clock_is_named_once(world):
    world.clock_errors["scheduler"] = -130 * SECOND
    await after(400)
    assert heard(world) == ["clock trouble"]
    assert seconds_to(world, "clock") < 60
    assert "the scheduler's clock is 2m10s behind every checker's" in reason(world, "clock")


@scenario
async def test_a_dead_pager_is_reported_through_the_other_channel(world):
    world.people.broken["pager"] = 404
    world.internet.take_down("usual", "refuses")
    await after(400)
    assert heard(world) == ["channel:pager trouble"]
    assert seconds_to(world, "channel:pager") < 120
    assert "404" in reason(world, "channel:pager") and "usual is down" in reason(world, "channel:pager")
    assert heartbeats(world, 0, 360) == 6
    world.people.broken.clear()
    await after(520)
    assert (heard(world)[1:], heard(world, "pager")) == (["channel:pager recovered"], ["usual down"])


@scenario
async def test_with_no_channel_left_the_heartbeat_stops_and_every_sign_agrees(world):
    world.people.broken.update(pager=404, ops=500)
    world.internet.take_down("usual", "refuses")
    await after(300)
    scheduler = world.scheduler.service
    assert heartbeats(world, 120, 300) == 0
    assert (
        scheduler.health.why_not_ready()
        == ["no alert channel works"]
        == [(await scheduler.status.read()).not_paging]
    )
    cache = StatusCache(scheduler.live_config, scheduler.alerts, scheduler.clock)
    metrics = Metrics(
        scheduler.status, scheduler.feed, scheduler.alerts, scheduler.live_config, scheduler.ticker, cache
    )
    samples = [sample for family in await metrics.collect() for sample in family.samples]
    assert [s.value for s in samples if s.name == "farcheck_paging"] == [0]
    assert [s.labels["subject"] for s in samples if "condition_start" in s.name] == ["ops", "pager"]


@scenario
async def test_a_channels_hiccup_wakes_nobody(world):
    world.people.broken["pager"] = 503
    world.internet.take_down("usual", "refuses")
    while not world.people.ever_broken:
        await asyncio.sleep(1)
    await asyncio.sleep(10)
    world.people.broken.clear()
    await after(240)
    assert (heard(world), heard(world, "pager"), heartbeats(world, 0, 240)) == ([], ["usual down"], 4)


@pytest.mark.parametrize(("seconds", "told"), [(0.2, []), (120, ["trouble", "recovered"])])
@scenario
async def test_a_regions_resolver_is_one_fleet_alert_and_no_page(world, seconds, told):
    resolver_dies(world, "ams")
    await after(seconds)
    world.internet.obstacles.clear()
    await after(700)
    assert (heard(world), heard(world, "pager")) == ([f"resolver:ams {type_}" for type_ in told], [])
    assert heartbeats(world, 0, 660) == 11


@scenario
async def test_the_heartbeat_stops_when_no_region_can_check_even_if_people_were_told(world):
    resolver_dies(world, *REGIONS)
    await after(400)
    assert sorted(heard(world)) == [f"resolver:{region} trouble" for region in REGIONS]
    assert heartbeats(world, 180, 400) == 0


@scenario
async def test_trouble_that_nobody_can_be_told_of_stops_the_heartbeat(world):
    world.scheduler.service.live_config.replace(replace(world.config, fleet_notify=()))
    await world.checkers.pop("syd").kill()
    await after(400)
    assert (world.people.events, heartbeats(world, 180, 400)) == ([], 0)


@scenario
async def test_a_checker_that_cannot_pull_is_reported_within_two_minutes(world):
    slow = replace(MONITORS[0], spec=replace_spec(MONITORS[0].spec, timeout=300 * SECOND))
    world.scheduler.service.live_config.replace(
        replace(world.config, monitors={**world.config.monitors, slow.id: slow})
    )
    world.queue.unpullable = {"ams"}
    await after(600)
    assert heard(world) == ["consumer:ams trouble"]
    assert seconds_to(world, "consumer:ams") < 120


@scenario
async def test_a_broker_that_is_down_is_one_alert_for_a_region(world):
    world.queue.unpullable, world.queue.unreachable = {"ams"}, {"ams"}
    await after(300)
    world.queue.unpullable, world.queue.unreachable = set(), set()
    await after(800)
    assert heard(world) == ["consumer:ams trouble", "consumer:ams recovered"]


@pytest.mark.parametrize("seconds", [5, 100])
@scenario
async def test_a_deployment_of_a_checker_wakes_nobody(world, seconds):
    await world.checkers["ams"].stop()
    await after(seconds)
    world.start_checker("ams")
    await after(700)
    assert (world.people.events, heartbeats(world, 0, 660)) == ([], 11)


@scenario
async def test_overload_is_a_fleet_alert_that_gives_the_share_and_the_remedy(world):
    for monitor in MONITORS[9:]:
        world.internet.take_down(monitor.id, "hangs")
    await after(480)
    assert heard(world) == ["missed:ams trouble"]
    assert "raise MAX_ACTIVE_CHECKS" in reason(world, "missed:ams")
    assert sorted(heard(world, "pager")) == [f"{monitor.id} down" for monitor in MONITORS[9:]]


@scenario
async def test_one_monitor_that_quietly_gets_no_verdict_is_named(world):
    many = {
        f"more-{n}": replace(MONITORS[4], spec=replace_spec(MONITORS[4].spec, id=f"more-{n}"))
        for n in range(40)
    }
    world.scheduler.service.live_config.replace(
        replace(world.config, monitors={**world.config.monitors, **many})
    )
    world.internet.obstacles["one"] = lambda _, spec: spec.id == "ams-only" and CheckerError("no memory")
    await after(400)
    assert heard(world) == ["unchecked trouble"]
    assert seconds_to(world, "unchecked") < 300
    assert "1 monitor got no verdict in time: ams-only" in reason(world, "unchecked")


@scenario
async def test_a_full_disk_is_reported_and_a_dead_target_is_still_paged_and_recorded_later(world):
    await world.fill_disk(True)
    world.internet.take_down("usual", "refuses")
    await after(180)
    assert (heard(world), heard(world, "pager")) == (["unwritable:state.db trouble"], ["usual down"])
    assert heartbeats(world, 0, 180) == 3
    assert "cannot write to state.db" in world.scheduler.service.health.why_not_ready()[0]
    await world.fill_disk(False)
    await after(240)
    await world.scheduler.kill()
    world.start_scheduler()
    await after(400)
    [incident] = await world.scheduler.service.alerts.incidents()
    assert (incident.monitor_id, heard(world, "pager")) == ("usual", ["usual down"])


@scenario
async def test_a_rejected_monitor_file_is_a_fleet_alert(world):
    world.scheduler.service.live_config.reject("monitors.yaml:3: TOKEN is not set")
    await after(10)
    world.scheduler.service.live_config.replace(world.config)
    await after(20)
    assert heard(world) == ["config trouble", "config recovered"]
    assert "TOKEN is not set" in reason(world, "config")


@scenario
async def test_a_scheduler_that_keeps_restarting_sends_no_heartbeat_for_a_fleet_that_it_never_hears(world):
    for region in REGIONS:
        await world.checkers.pop(region).kill()
    for lives in range(1, 6):
        await world.scheduler.kill()
        world.start_scheduler()
        await after(90 * lives)
    assert heartbeats(world, 1, 450) == 0


@scenario
async def test_a_scheduler_that_slept_blames_no_region(world):
    with world.scheduler.frozen():
        await after(600)
    await after(1200)
    assert world.people.events == []


@pytest.mark.parametrize(("life", "told"), [(100, ["restarting trouble"]), (5, [])])
@scenario
async def test_restarts_that_go_on_are_a_fleet_alert_and_a_few_quick_ones_are_not(world, life, told):
    for lives in range(1, 5):
        await world.scheduler.kill()
        world.start_scheduler()
        await after(life * lives)
    assert heard(world) == told
    await after(900)
    assert heard(world) == told + ["restarting recovered"] * len(told)


async def stop_and_start(world, lives):
    """Restart the scheduler in order, and again after each of these numbers of seconds."""
    for life in lives:
        await world.scheduler.stop()
        world.start_scheduler()
        await asyncio.sleep(life)


@pytest.mark.parametrize("lives", [(80, 80, 80, 60), (100, 100, 60), (140, 45, 60), (120, 5, 120, 5, 60)])
@scenario
async def test_orderly_restarts_that_hide_nothing_wake_nobody(world, lives):
    await stop_and_start(world, lives)
    status = await world.scheduler.service.status.report(5, {})
    assert (world.people.events, status.conditions, status.paging.answer) == ([], [], "yes")


@scenario
async def test_orderly_restarts_that_never_end_are_a_fleet_alert(world):
    await stop_and_start(world, [100] * 10)
    assert heard(world) == []
    await stop_and_start(world, [100])
    assert heard(world) == ["restarting trouble"]


def checkers_cannot_pull(world):
    world.queue.unpullable = set(REGIONS)


def queue_loses_checks(world):
    world.queue.swallowed = set(REGIONS)


def one_monitor_gets_no_verdict(world):
    world.internet.obstacles["one"] = lambda _, spec: spec.id == "seldom" and CheckerError("no memory")


def pager_fails(world):
    world.people.broken["pager"] = 503
    world.internet.take_down("usual", "refuses")


@pytest.mark.parametrize(
    ("harm", "life"),
    [
        (checkers_cannot_pull, 15),
        (checkers_cannot_pull, 40),
        (queue_loses_checks, 40),
        (queue_loses_checks, 140),
        (one_monitor_gets_no_verdict, 140),
        (pager_fails, 25),
    ],
)
@scenario
async def test_orderly_restarts_that_hide_trouble_are_a_fleet_alert(world, harm, life):
    harm(world)
    await stop_and_start(world, [life] * (300 // life + 1))
    assert "restarting trouble" in heard(world)
    assert seconds_to(world, "restarting") < 300


@scenario
async def test_verdicts_that_a_redeployment_loses_are_no_backlog(world):
    await world.scheduler.kill()
    await after(15)
    for region in REGIONS:
        await world.checkers[region].kill()
        world.start_checker(region)
    world.start_scheduler()
    await after(900)
    assert world.people.events == []
    assert any(account.missed for account in await world.scheduler.service.ledger.accounts(0, "region"))


@scenario
async def test_a_queue_that_goes_on_losing_some_minutes_is_a_fleet_alert(world):
    for minute in range(8):
        world.queue.swallowed = {"iad"} if minute % 2 else set()
        await after(60 * (minute + 1))
    assert heard(world)[-1] == "missed:iad trouble"
    assert "never heard of" in reason(world, "missed:iad")


@scenario
async def test_a_daily_monitor_that_every_region_missed_is_checked_again_and_then_left_alone(world):
    daily = replace(
        MONITORS[0], name="daily", spec=replace_spec(MONITORS[0].spec, id="daily", interval=24 * HOUR)
    )
    world.internet.take_down("daily", "refuses")
    resolver_dies(world, *REGIONS)
    world.scheduler.service.live_config.replace(replace(world.config, monitors={"daily": daily}))
    await after(200)
    world.internet.obstacles.clear()
    await after(330)
    assert heard(world, "pager") == ["daily down"]
    await after(900)
    assert sum(id_.endswith("/daily") for id_ in world.checkers["ams"].requests) == 1


@scenario
async def test_a_heartbeat_url_that_keeps_failing_is_a_fleet_alert(world):
    world.people.broken["heartbeat"] = 404
    await after(240)
    assert heard(world) == ["heartbeat trouble"]
