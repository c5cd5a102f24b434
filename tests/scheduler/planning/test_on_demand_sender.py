"""An on-demand check is not lost in a restart, and never runs once it has been called over.

One that may change its target is published at most once.
"""

import asyncio

import pytest

from common.clock import DAY, MINUTE, SECOND
from common.errors import Unavailable
from common.model.results import OnDemandResult
from common.model.spec import HttpRequest, Spec
from common.tasks import running
from scheduler.config.schema.adhoc import monitor_from_mapping
from tests.checker.pipeline.rig import running_checker
from tests.scheduler.planning.test_ticks import CONFIG, beat
from tests.support.virtual import EPOCH, MemoryDatabase, clock, spec, until, virtual
from tests.support.virtual_scheduler import Queue, start_scheduler

POST = Spec("order", HttpRequest("http://127.0.0.1:9/orders", "POST"), attempts=1)


async def heartbeats(scheduler, *regions):
    while True:
        await scheduler.feed.absorb([beat(region, pubsub="", local="", nats="") for region in regions])
        await asyncio.sleep(5)


async def finished(scheduler, check):
    return [update async for update in scheduler.on_demand.follow(check.id)][-1]


@virtual
async def test_a_stopped_region_is_sent_nothing_so_its_start_runs_nothing():
    scheduler = await start_scheduler(MemoryDatabase(), CONFIG, queue := Queue())
    async with running(scheduler.on_demand.run(), heartbeats(scheduler, "ams")):
        await until(30)
        check = await scheduler.on_demand.create(spec("post"), ["all"])
        await until(31)
        await scheduler.feed.absorb([OnDemandResult(check.id, "ams", None, "refused")])
        _, syd = (await finished(scheduler, check)).results
        assert syd.problem == "not sent, after a wait of 3s: no checker is running in syd"
        assert clock() < EPOCH + 35 * SECOND
        async with running(heartbeats(scheduler, "syd")):
            await until(200)
    assert queue.checks() == [("post", "ams", 30)]


@pytest.mark.parametrize("transport", ["pubsub", "nats", "cloudtasks", "local"])
@pytest.mark.parametrize("delay", [0, 15, 59, 61, 500])
@virtual
async def test_no_request_is_made_after_a_check_is_called_over(transport, delay):
    """The queue takes the check, though it seems not to, and a slow region gets it after `delay`."""
    scheduler = await start_scheduler(MemoryDatabase(), CONFIG, queue := Queue(), transport)
    publish = queue.publish

    async def lose_the_reply(*arguments):
        await publish(*arguments)
        raise Unavailable("no answer in time")

    queue.publish = lose_the_reply if delay == 15 else publish
    async with running(scheduler.on_demand.run(), heartbeats(scheduler, "ams")), running_checker() as rig:
        rig.targets.behave = lambda spec: (60, 200)
        check = await scheduler.on_demand.create(spec("daily", interval=DAY, attempts=3), ["ams"])
        asyncio.get_running_loop().call_later(delay + 0.1, lambda: rig.deliver(queue.sent[0][2]))
        assert (await finished(scheduler, check)).results[0].state == "unanswered"
        over = clock() - EPOCH
        await until(700)
    starts = rig.targets.times("daily")
    assert len(starts) == (3 if delay < 60 else 0)
    assert all(start + 45 * SECOND < over for start in starts)
    assert len({data for _, _, data in queue.sent}) == 1


@virtual
async def test_a_queue_that_refuses_a_check_ends_it_at_once_and_one_that_stumbles_is_tried_again():
    scheduler = await start_scheduler(MemoryDatabase(), CONFIG, queue := Queue())

    async def fail(region, *_):
        if clock() < EPOCH + 10 * SECOND:
            raise Unavailable("not now", permanent=region == "ams")

    queue.before_publishing = fail
    async with running(scheduler.on_demand.run(), heartbeats(scheduler, "ams", "syd")):
        check = await scheduler.on_demand.create(spec("a"), ["all"])
        await until(5)
        assert [(r.state, r.problem) for r in (await scheduler.on_demand.get(check.id)).results] == [
            ("answered", "could not be sent: not now"),
            ("waiting", "the queue may not have taken it: not now"),
        ]
        await until(30)
    assert queue.checks() == [("a", "syd", 0)]


@pytest.mark.parametrize(("back_at", "runs_at"), [(99, 100), (110, 100), (500, 500)])
@virtual
async def test_a_booking_in_a_local_queue_outlasts_a_restart(back_at, runs_at):
    db = MemoryDatabase()
    first = await start_scheduler(db, CONFIG, lost := Queue(), "local")
    check = await first.on_demand.create(spec("booked"), ["all"], EPOCH + 100 * SECOND)
    async with running(first.on_demand.run(), heartbeats(first, "ams", "syd")):
        await until(97.5)
        await first.feed.absorb([OnDemandResult(check.id, "syd", None, "refused")])
    assert len(lost.checks()) == 2
    await until(back_at)
    second = await start_scheduler(db, CONFIG, queue := Queue(), "local")
    assert (await second.on_demand.get(check.id)).results[0].state == "waiting"
    async with running(second.on_demand.run()):
        await asyncio.sleep(1)
        await second.feed.absorb([OnDemandResult(check.id, "ams", None, "refused")])
        await asyncio.sleep(1)
    assert queue.checks() == [("booked", "ams", runs_at)]
    assert await db.read(lambda c: c.execute("SELECT spec FROM tickets").fetchall()) == [(None,)]


@pytest.mark.parametrize(("stop_at", "before", "after"), [(97.5, 0, 1), (101, 1, 0)])
@virtual
async def test_a_post_in_a_local_queue_is_sent_once_whenever_the_restart_comes(stop_at, before, after):
    db = MemoryDatabase()
    first = await start_scheduler(db, CONFIG, lost := Queue(), "local")
    check = await first.on_demand.create(POST, ["ams"], EPOCH + 100 * SECOND)
    async with running(first.on_demand.run(), heartbeats(first, "ams")):
        await until(stop_at)
    await until(500)
    second = await start_scheduler(db, CONFIG, queue := Queue(), "local")
    async with running(second.on_demand.run()):
        await asyncio.sleep(1)
    assert (len(lost.checks()), len(queue.checks())) == (before, after)
    shown = await second.on_demand.get(check.id)
    if before:
        assert (shown.state, shown.at, shown.results[0].state) == ("finished", check.at, "unanswered")
        assert "the request may have been sent" in shown.results[0].problem
    else:
        assert shown.state == "running"


@virtual
async def test_a_new_leader_sends_a_post_only_to_the_regions_that_were_not_given_it():
    db, queue = MemoryDatabase(), Queue()
    old = await start_scheduler(db, CONFIG, queue)
    check = await old.on_demand.create(POST, ["all"], EPOCH + 100 * SECOND)
    async with running(old.on_demand.run(), heartbeats(old, "ams")):
        await until(200)
    new = await start_scheduler(db, CONFIG, queue)
    async with running(new.on_demand.run(), heartbeats(new, "ams", "syd")):
        await until(210)
    assert queue.checks() == [("order", "ams", 100), ("order", "syd", 200)]
    assert [result.state for result in (await new.on_demand.get(check.id)).results] == ["waiting"] * 2


@virtual
async def test_a_booked_post_waits_until_it_can_be_marked_as_dispatched():
    db = MemoryDatabase()
    scheduler = await start_scheduler(db, CONFIG, queue := Queue())
    await scheduler.on_demand.create(POST, ["ams"], EPOCH + 10 * SECOND)

    async def refuse(work):
        raise Unavailable("the disk is full")

    db.write = refuse
    async with running(scheduler.on_demand.run(), heartbeats(scheduler, "ams")):
        await until(100)
        assert not queue.sent
        del db.write
        await until(110)
    assert queue.checks() == [("order", "ams", pytest.approx(103, abs=3))]


@virtual
async def test_a_post_that_the_queue_may_have_taken_is_not_published_again():
    scheduler = await start_scheduler(MemoryDatabase(), CONFIG, queue := Queue())
    publish = queue.publish

    async def lose_the_reply(*arguments):
        await publish(*arguments)
        raise Unavailable("no answer in time")

    queue.publish = lose_the_reply
    async with running(scheduler.on_demand.run(), heartbeats(scheduler, "ams")):
        check = await scheduler.on_demand.create(POST, ["ams"])
        assert (await finished(scheduler, check)).results[0].state == "unanswered"
    assert len(queue.sent) == 1


@pytest.mark.parametrize(
    ("keys", "only_reads"),
    [
        ({"request": {"url": "http://a.test"}}, True),
        ({"request": {"url": "http://a.test", "method": "DELETE"}}, False),
        ({"kind": "tcp", "request": {"host": "a.test", "port": 1}}, True),
        ({"kind": "tcp", "request": {"host": "a.test", "port": 1, "send": "INCR n"}}, False),
        ({"kind": "websocket", "request": {"url": "ws://a.test", "sendBase64": "AA=="}}, False),
        ({"kind": "dns", "request": {"host": "a.test"}}, True),
        *(
            (
                {"kind": "steps", "steps": [{"request": {"url": "http://a.test", "method": m}} for m in ms]},
                is_so,
            )
            for ms, is_so in [(("GET", "HEAD"), True), (("GET", "POST"), False)]
        ),
    ],
)
def test_which_requests_may_be_repeated(keys, only_reads):
    assert monitor_from_mapping("a", keys).spec.request.only_reads == only_reads


@virtual
async def test_a_booking_waits_for_a_region_that_is_restarting():
    scheduler = await start_scheduler(MemoryDatabase(), CONFIG, queue := Queue())
    check = await scheduler.on_demand.create(spec("booked"), ["all"], EPOCH + MINUTE)
    async with running(scheduler.on_demand.run()):
        await until(299.5)
        async with running(heartbeats(scheduler, "ams")):
            ams, syd = (await finished(scheduler, check)).results
    assert queue.checks() == [("booked", "ams", pytest.approx(300, abs=1))]
    assert (ams.state, syd.problem) == (
        "unanswered",
        "not sent, after a wait of 10m: no checker is running in syd",
    )


@pytest.mark.parametrize(("delay", "runs"), [(90, 1), (599, 1), (601, 0)])
@virtual
async def test_a_booking_in_a_lasting_queue_runs_late_after_its_checker_was_restarted(delay, runs):
    scheduler = await start_scheduler(MemoryDatabase(), CONFIG, queue := Queue())
    check = await scheduler.on_demand.create(spec("booked"), ["ams"], EPOCH + 10 * SECOND)
    async with running(scheduler.on_demand.run()), running_checker() as rig:
        await until(10 + delay)
        rig.deliver(queue.sent[0][2])
        await asyncio.sleep(5)
        assert (await scheduler.on_demand.get(check.id)).state == "running"
    assert len(rig.targets.times("booked")) == runs


@virtual
async def test_a_new_leader_cannot_cancel_what_the_old_one_sent_and_its_repeat_is_not_run():
    db, queue = MemoryDatabase(), Queue()
    old = await start_scheduler(db, CONFIG, queue)
    check = await old.on_demand.create(spec("booked"), ["ams"], EPOCH + 10 * SECOND)
    db.write = lambda work: asyncio.Event().wait()
    async with running(old.on_demand.run()):
        await until(7)
    del db.write
    new = await start_scheduler(db, CONFIG, queue)
    assert not await new.on_demand.cancel(check.id)
    await until(18)
    async with running(new.on_demand.run()), running_checker() as rig:
        await until(19)
        assert len([rig.deliver(data) for _, _, data in queue.sent]) == 2
        await until(30)
    assert len(rig.targets.times("booked")) == 1


@pytest.mark.parametrize("cancel_at", [2, 4, 4.9, 5.5, 6.5])
@virtual
async def test_a_booking_is_either_cancelled_or_sent_however_slow_the_database(cancel_at):
    db = MemoryDatabase()
    on_demand = (await start_scheduler(db, CONFIG, queue := Queue())).on_demand
    check = await on_demand.create(spec("booked"), ["ams"], EPOCH + 10 * SECOND)

    async def slow_write(work):
        await asyncio.sleep(2.5)
        return await MemoryDatabase.write(db, work)

    db.write = slow_write
    async with running(on_demand.run()):
        await until(cancel_at)
        cancelled = await on_demand.cancel(check.id)
        await until(30)
    assert (cancelled, len(queue.checks())) == ((True, 0) if cancel_at < 5 else (False, 1))
