"""What every transport must do. `pubsub` is the stand-in, with streams, and `emulator` is Google's."""

import asyncio
import random
from dataclasses import replace

import pytest

from checker.output.events_api import TryLater
from checker.output.writer import ROWS
from checker.service import Checker, CheckerSettings
from common.clock import wall_clock
from common.errors import Unavailable
from common.model import parked
from common.model.results import Row, Stored
from common.tasks import running
from common.transports.base import MAX_DELIVERY_ATTEMPTS, region_topics
from common.transports.leased_message import EXHAUSTED
from scheduler.state.sqlite import SqliteDatabase
from tests.checker.output.test_parking import Feed
from tests.support.proxy import Proxy
from tests.support.queues import LEASE, SERVERS, numbered, open_queue
from tests.support.virtual import MemorySink, Targets, pack_of, spec
from tests.support.waiting import eventually, reserved_port

PULLED = [kind for kind in SERVERS if kind != "cloudtasks"]
every = pytest.mark.parametrize("kind", ["local", *PULLED, "cloudtasks"])
remote = pytest.mark.parametrize("kind", [*PULLED, "cloudtasks"])
pulled = pytest.mark.parametrize("kind", PULLED)


def ack(delivery):
    delivery.ack()


@every
async def test_messages_arrive_intact_from_both_topics(queue):
    whole, half = region_topics(queue.region)
    large = bytes(range(256)) * 3500
    await queue.publish(large, b"\0\r\n", topic=whole)
    await queue.publish(b"half", topic=half)
    await queue.publish()
    got = await queue.worker(ack, topics=[whole, half]).take(3)
    assert {(d.topic, d.data, d.reason) for d in got} == {
        (whole, large, ""),
        (whole, b"\0\r\n", ""),
        (half, b"half", ""),
    }


@every
async def test_leases_hold_while_working_or_waiting_for_room_and_acks_are_final(queue):
    worker = await queue.worker(capacity=4).ready()
    await queue.publish(*numbered(7))
    await worker.take(4)
    worker.got[0].ack()
    worker.got[0].nack()
    await asyncio.sleep(LEASE * 1.6)
    assert len(worker.got) == 4
    worker.capacity = None
    got = await worker.take(7)
    await worker.consumer.stop_pulling()
    for delivery in got:
        delivery.ack()
    await worker.close()
    successor = queue.worker(ack)
    await queue.publish(b"last")
    await successor.take(1)
    await asyncio.sleep(LEASE * 1.2 if queue.kind in PULLED else 0.3)
    assert sorted(d.data for d in got) == numbered(7)
    assert queue.kind == "cloudtasks" or {d.attempt for d in got} == {1}
    assert [d.data for d in successor.got] == [b"last"]


@every
async def test_a_message_that_keeps_failing_becomes_a_dead_letter(queue):
    worker = await queue.worker(lambda delivery: delivery.nack()).ready()
    await queue.publish(b"poison")
    [letter] = await queue.dead_letters().take(1)
    assert (letter.topic, letter.data, letter.reason) == (queue.topic, b"poison", EXHAUSTED)
    assert [d.attempt for d in worker.got] == [1, 2, 3, 4, 5]


@every
async def test_a_dead_letter_keeps_its_topic_and_reason_however_often_it_is_nacked(queue):
    await queue.publish(b"good and bad")
    [delivery] = await queue.worker().take(1)
    reason = "línea 2:\r\n100% wrong "
    await delivery.dead_letter(b"bad", reason + "é" * 2000)
    letters = queue.dead_letters(lambda letter: letter.nack(at_once=True))
    for letter in await letters.take(MAX_DELIVERY_ATTEMPTS + 1):
        assert (letter.topic, letter.data) == (queue.topic, b"bad")
        assert letter.reason.startswith(reason + "éé")


@every
async def test_requeueing_again_and_again_makes_no_dead_letter(queue):
    letters = queue.dead_letters()
    worker = queue.worker(lambda d: d.nack(at_once=True) if len(worker.got) < 7 else d.ack())
    await queue.publish(b"pack")
    assert [d.data for d in await worker.take(7)] == [b"pack"] * 7
    assert not letters.got


@every
async def test_a_rolling_restart_passes_everything_on(queue):
    leaving = await queue.worker(capacity=3).ready()
    await queue.publish(*numbered(10))
    await leaving.take(3)
    await leaving.consumer.stop_pulling()
    leaving.capacity = None
    for delivery in leaving.got:
        delivery.nack(at_once=True)
    await leaving.close()
    assert sorted(d.data for d in await queue.worker(ack).take(10)) == numbered(10)
    assert len(leaving.got) == 3


@every
async def test_a_crashed_consumers_messages_come_back(queue):
    crashing = await queue.worker(capacity=1).ready()
    await queue.publish(b"pack")
    await crashing.take(1)
    await asyncio.sleep(LEASE / 2 if queue.kind in PULLED else 0)  # Past the first, longer deadline.
    await crashing.crash()
    [again] = await queue.worker(ack).take(1)
    assert again.data == b"pack"
    assert again.attempt > 1


@every
async def test_provisioning_again_keeps_the_backlog(queue):
    await queue.publish(b"kept")
    assert not any(line.endswith(": created") for line in await queue.provision())
    assert [d.data for d in await queue.worker(ack).take(1)] == [b"kept"]


@remote
async def test_an_absent_broker_fails_publishing_but_not_a_dry_run(kind):
    async with open_queue(kind, f"127.0.0.1:{reserved_port()}", provision=False) as queue:
        assert sum("-30s" in line for line in await queue.provision(dry_run=True)) >= 1
        with pytest.raises(Unavailable) as failure:
            await queue.publish(b"pack")
        assert not failure.value.permanent


@remote
async def test_a_missing_queue_is_named_and_waited_for(kind, server):
    async with open_queue(kind, server.address, provision=False) as queue:
        with pytest.raises(Unavailable, match="farcheck provision") as failure:
            await queue.publish(b"pack")
        assert failure.value.permanent
        worker = queue.worker(ack)
        assert worker.consumer.problem() == "not connected yet"
        if kind in PULLED:
            await eventually(lambda: "farcheck provision" in worker.consumer.problem())
        await queue.provision()
        await worker.ready()
        await queue.publish(b"pack")
        await worker.take(1)


@pulled
async def test_an_ack_made_while_cut_off_is_sent_afterwards(kind, server):
    with Proxy(server.address) as proxy:
        async with open_queue(kind, proxy.address, lease_seconds=60) as queue:
            worker = queue.worker()
            await queue.publish(b"done", b"failed")
            done, failed = sorted(await worker.take(2), key=lambda d: d.data)
            proxy.cut()
            done.ack()
            failed.nack()
            await eventually(worker.consumer.problem)
            proxy.restore()
            await worker.ready()
            # Sooner than its lease could lapse, so it was the nack that brought it back.
            await eventually(lambda: len(worker.got) > 2, timeout=40)
            assert [d.data for d in worker.got[2:]] == [b"failed"]


@pulled
async def test_two_consumers_both_take_from_a_minute_in_about_publish_order(kind, server):
    """That their shares are equal is tested in virtual time, in test_local.py."""
    count = 600
    async with open_queue(kind, server.address, lease_seconds=15) as queue:
        workers = [await queue.worker().ready() for _ in range(2)]
        await asyncio.sleep(0.3)
        await queue.publish(*numbered(count))
        await eventually(lambda: sum(len(worker.got) for worker in workers) >= count)
        assert sorted(d.data for worker in workers for d in worker.got) == sorted(numbered(count))
        for worker in workers:
            order = [int(d.data) for d in worker.got]
            assert order
            assert max(order[:10]) < min(order[-10:])


@pytest.mark.parametrize("kind", ["local", *PULLED])
async def test_a_consumer_can_publish_the_largest_row_message_even_while_leaving(queue):
    data = parked.message(random.Random(0).randbytes(parked.MAX_BYTES))
    leaving = await queue.worker().ready()
    await leaving.consumer.stop_pulling()
    await leaving.consumer.publish(queue.topic, data)
    await leaving.close()
    assert [d.data for d in await queue.worker(ack).take(1)] == [data]


@remote
async def test_rows_outlast_a_failing_sink_and_the_checker_that_made_them(queue, monkeypatch, tmp_path):
    monkeypatch.setattr("checker.output.writer.PARK_SOON_AFTER", 0)
    monkeypatch.setattr("checker.service.ROWS", replace(ROWS, interval=0.05, jitter=0))
    monkeypatch.setattr("scheduler.fleet.parked_rows.FIRST_RESEND_SECONDS", 1)
    db = SqliteDatabase(tmp_path / "state.db")
    targets, sink, feed = Targets(), MemorySink(), Feed(queue.transport, db, wall_clock)

    def checker():
        service = Checker(CheckerSettings(queue.region), targets, sink, feed, wall_clock)
        return service.running({"queue": queue.consumer(service.reporter.scheduler.store)})

    async with running(feed.letters.parked.run(), feed.letters.collect(queue.transport)):
        sink.failure = TryLater("429", after=60, throttled=True)
        async with checker():
            await queue.publish(pack_of([spec("a"), spec("b")], queue.region, wall_clock()))
            await eventually(lambda: feed.of(Stored), timeout=30)
        sink.failure = None
        async with checker():
            await eventually(lambda: sink.lines, timeout=60)
    assert {row.monitor_id for row in sink.decoded(Row)} == {"a", "b"}
    assert len(targets.probes) == 2
    assert await feed.letters.newest() == []
    db.close()
