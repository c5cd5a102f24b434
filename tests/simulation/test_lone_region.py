"""Monitors that one region can page for, while that region has an outage of its own."""

import asyncio
import random
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_field

from checker.measurement import Measurement
from common.clock import MINUTE, SECOND
from scheduler.alerts.evaluate.outliers import Outliers
from scheduler.config.model import AlertRule
from tests.simulation.test_fault_schedules import SEEDS
from tests.simulation.world import REGIONS, World
from tests.support.virtual import EPOCH, run_virtually, until
from tests.support.virtual_scheduler import monitor

MONITORS = [
    replace(monitor(f"m{n}", regions, attempts=3), notify=("pager",), alert=AlertRule(1))
    for n, regions in enumerate([REGIONS] * 20 + [("ams",)] * 2)
]
seeds = pytest.mark.parametrize("seed", range(max(1, SEEDS // 40)))


@pytest.fixture(autouse=True)
def slots_for_all(monkeypatch):
    monkeypatch.setattr("tests.simulation.processes.MAX_ACTIVE", 1000)


def fail(seed, failing, lasts, *, hangs=False, watch=240, warm_up=0, monitors=MONITORS):
    """Fail the probes for which `failing(region, monitor)` is true.

    Returns the seconds from each paged monitor's first failing probe to its page, and the fleet's alerts.
    """
    world, begins = World(seed), warm_up + random.Random(seed).uniform(65, 125)
    world.config = replace(world.config, monitors={m.id: m for m in monitors})
    first_failed = {}

    async def probe(process, spec):
        now = asyncio.get_running_loop().time()
        if not (begins <= now < begins + lasts and failing(process.machine, spec.id)):
            await asyncio.sleep(world.random.uniform(0.01, 0.5))
            return Measurement(status_code=200, latency_us=1000)
        first_failed.setdefault(spec.id, now)
        await asyncio.sleep(spec.timeout / SECOND if hangs else 0.01)
        return Measurement(error="no answer", timed_out=hangs)

    async def run():
        world.start()
        await until(begins + watch)
        for process in (*world.checkers.values(), world.scheduler):
            await process.kill()

    world.internet.probe = probe
    with world.surroundings():
        run_virtually(run(), seed)
    events = world.people.events
    paged = {e["name"]: (e["heard"] - EPOCH) / SECOND for e in events if e["type"] == "down"}
    troubles = [event["name"] for event in events if event["type"] == "trouble"]
    return {name: at - first_failed[name] for name, at in paged.items()}, troubles


def in_ams(region, name):
    return region == "ams"


@seeds
@pytest.mark.parametrize("hangs", [False, True])
def test_a_regions_outage_pages_no_monitor(hangs, seed):
    assert fail(seed, in_ams, 600, hangs=hangs, watch=280) == ({}, ["suspected:ams"])


def test_nor_does_it_where_monitors_are_seldom_checked():
    usual = MONITORS[0]
    seldom = [
        replace(usual, spec=replace_field(usual.spec, id=f"m{n}", interval=10 * MINUTE)) for n in range(70)
    ]
    assert fail(0, in_ams, 1000, watch=420, warm_up=540, monitors=seldom) == ({}, ["suspected:ams"])


@seeds
def test_nor_does_one_that_is_too_short_for_suspicion(seed):
    assert fail(seed, in_ams, 25) == ({}, [])


def test_without_the_wait_it_does(monkeypatch):
    monkeypatch.setattr(Outliers, "doubts", lambda *_: False)
    assert len(fail(0, in_ams, 600, watch=70)[0]) >= 10


@seeds
def test_a_target_that_is_down_from_one_region_pages_once_that_region_has_passed_another(seed):
    paged, _ = fail(seed, lambda region, name: region == "ams" and name in ("m3", "m21"), 600, watch=90)
    assert paged.keys() == {"m3", "m21"}
    assert max(paged.values()) < 15


@seeds
def test_many_targets_that_are_down_from_one_region_page_by_their_second_round(seed):
    doomed = {f"m{n}" for n in range(14)}
    paged, _ = fail(seed, lambda region, name: region == "ams" and name in doomed, 600, watch=150)
    assert paged.keys() == doomed
    assert max(paged.values()) < 75


def test_an_outage_that_every_region_sees_holds_no_monitor_of_one_region_for_long():
    paged, _ = fail(0, lambda region, name: True, 600, watch=100)
    assert len(paged) == len(MONITORS)
    assert max(paged.values()) < 30


def test_the_wait_ends_though_the_region_shows_nothing(monkeypatch):
    monkeypatch.setattr(Outliers, "doubts", lambda *_: True)
    paged, _ = fail(0, lambda region, name: (region, name) == ("ams", "m3"), 600, watch=270)
    assert 195 < paged["m3"] < 205
