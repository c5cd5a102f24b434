"""When checks start."""

import asyncio
from collections import Counter
from itertools import pairwise

from checker.pipeline.delay_queue import MAX_STARTS
from common.clock import MINUTE, SECOND
from common.model.check import caller_policy
from common.model.packs import Header
from common.model.spread import fnv1a64, start_offset
from tests.checker.pipeline.rig import running_checker
from tests.support.virtual import EPOCH, clock, pack_of, spec, until, virtual


def packs_of(specs, cron_timestamp=EPOCH):
    ordered = sorted(specs, key=lambda s: start_offset(s.id, s.interval, MINUTE))
    return [pack_of(ordered[i : i + 100], "ams", cron_timestamp, MINUTE) for i in range(0, len(ordered), 100)]


def test_the_hash_is_fnv_1a():
    assert [fnv1a64(text) for text in ("", "a", "foobar")] == [
        0xCBF29CE484222325,
        0xAF63DC4C8601EC8C,
        0x85944171F73967E8,
    ]


def test_sequential_ids_spread_evenly():
    for name in ("{}", "monitor-{}", "shop-{:05}-api"):
        seconds = Counter(start_offset(name.format(n), MINUTE, MINUTE) // SECOND for n in range(12_000))
        assert len(seconds) == 60
        assert 150 < min(seconds.values()) <= max(seconds.values()) < 250


@virtual
async def test_a_monitor_starts_exactly_one_interval_apart():
    half = spec("half", interval=30 * SECOND)
    async with running_checker() as rig:
        for cron_timestamp in range(EPOCH + 90 * SECOND, EPOCH - 1, -30 * SECOND):  # later work comes first
            rig.deliver(pack_of([half], "ams", cron_timestamp, MINUTE))
        await until(130)
    times = rig.targets.times("half")
    assert 0 <= times[0] - fnv1a64("half") % 30_000 <= 10
    assert [b - a for a, b in pairwise(times)] == [30_000] * 3


@virtual
async def test_sleeping_checks_hold_no_slot():
    async with running_checker(max_active=1) as rig:
        rig.deliver(pack_of([spec(f"m{n}") for n in range(100)], "ams", EPOCH + MINUTE))
        rig.deliver(pack_of([spec("soon")], "ams", EPOCH + SECOND))
        await until(2)
        assert (rig.pipeline.sleeping, rig.pipeline.slots.active) == (100, 0)
        assert rig.targets.probes == [("soon", EPOCH + SECOND)]


@virtual
async def test_a_check_that_backs_off_or_waits_for_its_write_holds_no_slot():
    async with running_checker(max_active=1) as rig:
        rig.sink.seconds = 5
        rig.targets.behave = lambda s: (0.05, 500 if s.id == "failing" else 200)
        rig.deliver(pack_of([spec("failing", attempts=3), spec("a"), spec("b")]))
        await until(30)
    assert rig.targets.times("b") == [100]
    assert rig.targets.times("failing") == [0, 550, 1600]
    assert [(r.attempts, r.timestamp) for r in rig.rows if r.error] == [(3, EPOCH)]


@virtual
async def test_a_burst_starts_a_few_checks_in_each_turn_of_the_loop():
    async with running_checker() as rig:
        for first in range(0, 500, 100):
            rig.deliver(pack_of([spec(f"m{n}") for n in range(first, first + 100)]))
        started = [0]
        while started[-1] < 500:
            await asyncio.sleep(0)
            started.append(len(rig.targets.probes))
    assert max(b - a for a, b in pairwise(started)) == MAX_STARTS
    assert {at for _, at in rig.targets.probes} == {EPOCH}


@virtual
async def test_after_an_outage_each_monitor_is_probed_once_at_a_paced_rate():
    specs = [spec(f"m{n}") for n in range(1000)]
    async with running_checker() as rig:
        await until(300)
        deliveries = [rig.deliver(p) for minute in range(5) for p in packs_of(specs, EPOCH + minute * MINUTE)]
        await until(320)
    assert max(Counter(monitor for monitor, _ in rig.targets.probes).values()) == 1
    assert len(rig.rows) > 990
    assert rig.checker.reporter.outcomes["missed"] == 5000 - len(rig.rows)
    assert max(Counter(at // SECOND for _, at in rig.targets.probes).values()) <= 220
    assert {delivery.settled for delivery in deliveries} == {"ack"}


@virtual
async def test_hanging_monitors_delay_no_healthy_one_even_before_their_first_timeout():
    specs = [spec(f"{kind}{n}", attempts=3) for kind in ("dead", "live") for n in range(2000)]
    async with running_checker() as rig:
        rig.targets.behave = lambda s: (999 if s.id.startswith("dead") else 0.05, 200)
        for minute in range(3):
            for pack in packs_of(specs, EPOCH + minute * MINUTE):
                rig.deliver(pack)
        await until(170)
        assert rig.targets.active <= 910
        await until(500)
    live = [row for row in rig.rows if row.monitor_id.startswith("live")]
    assert len(live) == 6000
    assert (
        max(r.timestamp - r.cron_timestamp - start_offset(r.monitor_id, MINUTE, MINUTE) for r in live) <= 10
    )
    assert rig.targets.most_active == 1000
    assert rig.checker.reporter.outcomes.total() == 12_000
    assert rig.checker.reporter.outcomes["error"] > 2000


@virtual
async def test_an_on_demand_check_goes_ahead_of_waiting_scheduled_ones():
    async with running_checker(max_active=2) as rig:
        rig.targets.behave = lambda s: (1, 200)
        rig.deliver(pack_of([spec(f"m{n}") for n in range(50)]))
        await until(0.5)
        result = await rig.pipeline.check(
            Header("ams", clock(), trigger="api"), spec("now"), caller_policy("api", stored=False)
        )
        assert (result.outcome, rig.targets.times("now")) == ("success", [1000])
        await until(60)
    assert len(rig.rows) == 50
    assert rig.targets.most_active == 2
