"""What the scheduler says of its own health, when it has been away or cannot write."""

import asyncio
import json
from dataclasses import replace

import pytest

from common.clock import HOUR, MINUTE, SECOND
from common.errors import Unavailable
from common.model.results import SinkHealth, Verdict
from common.tasks import running
from scheduler.config.channels import Webhook
from scheduler.planning.trigger import Trigger
from tests.scheduler.planning.test_on_demand_sender import heartbeats
from tests.scheduler.planning.test_ticks import accounts, beat
from tests.support.virtual import EPOCH, MemoryDatabase, clock, spec, until, virtual
from tests.support.virtual_scheduler import Queue, config_of, monitor, start_scheduler

CONFIG = replace(
    config_of(monitor("a")), channels={"ops": Webhook("http://127.0.0.1:9/")}, fleet_notify=("ops",)
)


async def pages(db):
    queued = await db.read(lambda c: c.execute("SELECT event FROM outbox ORDER BY seq").fetchall())
    return [f"{event['name']} {event['type']}" for event in (json.loads(blob) for (blob,) in queued)]


async def watch(scheduler, seconds, *, beating=True):
    for _ in range(seconds // 5):
        scheduler.ticker.last_minute = clock()  # as if it ticked, with nothing more to account for
        await scheduler.housekeeping.save()
        await scheduler.health.alert()
        if beating:
            await scheduler.feed.absorb([beat("ams", pubsub="")])
        await asyncio.sleep(5)


@virtual
async def test_waking_from_sleep_pages_nobody():
    db = MemoryDatabase()
    scheduler = await start_scheduler(db, CONFIG, Queue())
    await scheduler.ticker.tick(EPOCH)
    await watch(scheduler, 10)
    await until(600)
    await watch(scheduler, 10)
    await scheduler.feed.absorb([Verdict("a", "ams", EPOCH, "missed", clock())])
    await watch(scheduler, 300)
    assert await pages(db) == []


@virtual
async def test_a_region_that_is_really_silent_pages_once_however_often_we_sleep():
    db = MemoryDatabase()
    scheduler = await start_scheduler(db, CONFIG, Queue())
    for _ in range(3):
        await watch(scheduler, 400, beating=False)
        await asyncio.sleep(3600)
    assert await pages(db) == ["silent:ams trouble"]


@virtual
async def test_a_restart_gives_checkers_time_to_catch_up_and_then_pages():
    db, queue = MemoryDatabase(), Queue()
    await (await start_scheduler(db, CONFIG, queue)).ticker.tick(EPOCH)
    await until(400)
    scheduler = await start_scheduler(db, CONFIG, queue)
    stuck = beat("ams", pubsub="")
    stuck.sink = SinkHealth(failing_since=EPOCH, problem="connection refused")
    for seconds, heard in ((30, []), (120, ["sink:ams trouble", "backlog:ams trouble"])):
        for _ in range(seconds // 5):
            stuck.sent_at = clock()
            await scheduler.feed.absorb([stuck])
            await watch(scheduler, 5, beating=False)
        assert await pages(db) == heard


@virtual
async def test_a_region_that_comes_back_is_given_time_to_clear_its_backlog():
    db = MemoryDatabase()
    scheduler = await start_scheduler(db, CONFIG, Queue())
    await scheduler.ticker.tick(EPOCH)
    await watch(scheduler, 400, beating=False)
    await watch(scheduler, 20)
    assert await pages(db) == ["silent:ams trouble", "silent:ams recovered"]


class FillingDatabase(MemoryDatabase):
    full = False

    async def write(self, work):
        if self.full:
            raise Unavailable("database or disk is full")
        return await super().write(work)


@virtual
async def test_a_minute_that_ran_while_the_disk_was_full_is_not_later_taken_for_skipped():
    db = FillingDatabase()
    scheduler = await start_scheduler(db, CONFIG, Queue())
    await scheduler.ticker.tick(EPOCH)
    db.full = True
    await scheduler.ticker.tick(EPOCH + MINUTE)
    await scheduler.feed.absorb([Verdict("a", "ams", EPOCH + MINUTE, "success", clock())])
    await until(2 * 3600)
    db.full = False
    await scheduler.housekeeping.save()
    await scheduler.ticker.catch_up()
    await scheduler.ledger.save()
    assert (await accounts(scheduler))[1] == (1, 1, 0, 0, 0, 0)


@pytest.mark.parametrize("step", [-24 * HOUR, 24 * HOUR])
@virtual
async def test_ticks_go_on_at_once_when_the_clock_steps(step):
    trigger = Trigger(lambda: clock() + (step if clock() > EPOCH + SECOND else 0))
    assert await asyncio.wait_for(trigger.next_minute(), 6) == EPOCH + step


@virtual
async def test_schedulers_that_tick_once_leave_no_growing_accounts():
    db = MemoryDatabase()
    for day in range(5):
        await until(day * 24 * 3600)
        scheduler = await start_scheduler(db, CONFIG, Queue())
        scheduler.housekeeping.retention_clock = clock  # the usual one would not believe such jumps
        assert await scheduler.tick_loop.tick_once(clock())
    assert await accounts(scheduler) == [(1, 0, 1, 0, 0, 0)] * 2 + [(1, 0, 0, 0, 0, 1)]


@virtual
async def test_a_booking_outlasts_a_failing_disk_and_is_sent_once():
    db, queue = FillingDatabase(), Queue()
    on_demand = (scheduler := await start_scheduler(db, CONFIG, queue)).on_demand
    await on_demand.create(spec("booked"), ["ams"], EPOCH + 20 * SECOND)
    db.full, db.read = True, db.write
    async with running(on_demand.run(), heartbeats(scheduler, "ams")):
        await until(10)
        del db.read
        await until(60)
        db.full = False
        await until(70)
    assert queue.checks() == [("booked", "ams", 20)]
    assert await db.read(lambda c: c.execute("SELECT spec FROM tickets").fetchall()) == [(None,)]


@virtual
async def test_a_check_is_not_sent_again_on_a_read_that_began_before_it_was_sent():
    db, queue = MemoryDatabase(), Queue()
    on_demand = (await start_scheduler(db, CONFIG, queue)).on_demand
    await on_demand.create(spec("now"), ["ams"])
    queue.before_publishing = lambda *_: asyncio.sleep(2.5)

    async def slow_read(work):
        return await asyncio.sleep(1, await MemoryDatabase.read(db, work))

    db.read = slow_read
    async with running(on_demand.run()):
        await until(30)
    assert len(queue.checks()) == 1
