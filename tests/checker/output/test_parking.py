"""Rows and on-demand results outlast the sink, the scheduler and the checker that made them."""

import asyncio
import gzip
import random
import shutil
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace

import msgspec
import pytest

from checker.output import parking
from checker.output.batches import LineBatch, compress
from checker.output.events_api import TryLater
from checker.output.writer import ROWS, BatchWriter
from checker.pipeline import in_flight
from checker.service import Checker, CheckerSettings
from common.clock import MINUTE, SECOND
from common.errors import Unavailable
from common.model import parked
from common.model.results import (
    DeadLetter,
    FeedItem,
    Heartbeat,
    OnDemandResult,
    Row,
    Stored,
    Verdict,
    Written,
    check_id,
)
from common.tasks import running
from common.transports.base import DEAD_LETTER_TOPIC, Message, region_topics
from common.transports.push import PushConsumer
from scheduler.fleet import parked_rows
from scheduler.fleet.dead_letters import DeadLetters
from scheduler.state.sqlite import SqliteDatabase
from tests.checker.pipeline.rig import running_checker
from tests.support.virtual import (
    EPOCH,
    MemoryDatabase,
    MemorySink,
    Targets,
    clock,
    pack_of,
    spec,
    until,
    virtual,
)
from tests.support.virtual_scheduler import Queue

TOPIC = "checker-ams"
TEN = [spec(f"m{n}") for n in range(10)]
THROTTLED = TryLater("429", after=30, throttled=True)


class Feed(MemorySink):
    """The scheduler's end, with its real store of dead letters and parked rows."""

    def __init__(self, queue, db=None, now=clock, fleet=None):
        super().__init__()
        self.items = []
        self.disk_full = False
        self.letters = DeadLetters(db or MemoryDatabase(), queue, now, fleet)
        self.letters.relay = self.absorb

    async def store(self, lines):
        items = [msgspec.json.decode(line, type=FeedItem) for line in lines]
        if self.disk_full and any(isinstance(item, OnDemandResult | DeadLetter) for item in items):
            raise TryLater("503")
        await self.absorb(items)

    async def absorb(self, items):
        self.items += items
        await self.letters.add([item for item in items if isinstance(item, DeadLetter)])
        for written in (item for item in items if isinstance(item, Written)):
            self.letters.parked.confirm(written)

    def of(self, kind):
        return [item for item in self.items if isinstance(item, kind)]


class CountingQueue(Queue):
    def __init__(self):
        super().__init__()
        self.received = []

    async def receive(self, topic, limit, *, wait):
        messages = await super().receive(topic, limit, wait=wait)
        self.received += [(topic, message.attempt) for message in messages]
        return messages


class Pusher:
    """Pulls from the queue and pushes to a checker, as Cloud Tasks does."""

    def __init__(self, push):
        self.push, self.tasks = push, set()

    def accept(self, delivery):
        async def deliver():
            done = await self.push.deliver(delivery.topic, delivery.data, delivery.attempt)
            delivery.ack() if done else delivery.nack(at_once=True)

        self.tasks.add(asyncio.create_task(deliver()))

    async def room(self):
        pass


class Region:
    """`kind` is `pulled`, `pushed` or `local`."""

    def __init__(self, kind, **settings):
        self.kind, self.settings = kind, settings
        self.queue, self.sink, self.targets = CountingQueue(), MemorySink(), Targets()
        self.feed = Feed(self.queue)

    def start(self):
        self.checker = Checker(
            CheckerSettings("ams", **self.settings), self.targets, self.sink, self.feed, clock
        )
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    async def _run(self):
        consumer, work = self.queue.consumer(region_topics("ams")), []
        if self.kind == "pushed":
            push = PushConsumer(self.checker.reporter.scheduler.store)
            consumer, work = push, [consumer.run(Pusher(push))]
        async with running(*work), self.checker.running({self.kind: consumer}):
            await self._stop.wait()

    async def stop(self):
        self._stop.set()
        await self._task

    async def kill(self):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task
        await self.checker.pipeline.stop(0)

    async def publish(self, data):
        await self.queue.publish("ams", TOPIC, [Message(data, "", 0)])

    async def rounds(self, first, count, specs=TEN):
        for minute in range(first, first + count):
            await until(minute * 60)
            await self.publish(pack_of(specs, "ams", EPOCH + minute * MINUTE))

    @property
    def confirmed(self):
        return {check_id(m, s.region, s.cron_timestamp) for s in self.feed.of(Stored) for m in s.monitor_ids}

    @property
    def rows(self):
        return Counter(row.id for row in self.sink.decoded(Row))


@asynccontextmanager
async def running_region(kind="pulled", **settings):
    region = Region(kind, **settings)
    letters = region.feed.letters
    region.start()
    async with running(letters.collect(region.queue), letters.parked.run()):
        yield region
        await region.stop()


@pytest.mark.parametrize("kind", ["pulled", "pushed", "local"])
@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.parametrize("fault", ["throttles", "hangs"])
@virtual
async def test_every_row_arrives_after_its_checker_has_gone(kind, end, fault):
    async with running_region(kind) as region:
        region.sink.failure, region.sink.seconds = THROTTLED, 30 if fault == "hangs" else 0.05
        await region.rounds(0, 3)
        await until(120 + (0.5 if end == "stop" else 12))
        await getattr(region, end)()
        assert len(region.confirmed) == 30 and not region.rows
        if kind == "local":
            region.queue._queues[TOPIC].ready.clear()
        await until(600)
        region.sink.failure, region.sink.seconds = None, 0.05
        region.start()
        await until(1000)
        assert set(region.rows) == region.confirmed
        assert await region.feed.letters.parked.summary() == (0, 0)
        assert await region.feed.letters.newest() == []
    assert len(region.targets.probes) == 30
    assert {verdict.outcome for verdict in region.feed.of(Verdict)} == {"success"}


@virtual
async def test_a_check_is_confirmed_only_once_its_row_is_written():
    async with running_region() as region:
        await region.rounds(0, 1)
        await until(1)
        assert [verdict.row_pending for verdict in region.feed.of(Verdict)] == [True] * 10
        assert not region.feed.of(Stored)
        while not region.rows:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        assert len(region.feed.of(Stored)) == 1 and region.confirmed == set(region.rows)


@pytest.mark.parametrize("kind", ["pulled", "pushed"])
@pytest.mark.parametrize("limit", ["size", "age"])
@virtual
async def test_a_long_outage_costs_bounded_memory_and_linear_traffic(kind, limit, monkeypatch):
    if limit == "size":
        monkeypatch.setattr(parking, "MAX_HELD_BYTES", 20_000)
    else:
        monkeypatch.setattr(parking, "LONGEST_HOLD_SECONDS", 600)
    async with running_region(kind) as region:
        region.sink.failure = THROTTLED
        for minute in range(120):
            await region.rounds(minute, 1)
            assert region.checker.pipeline.parking.held_bytes < 30_000
        await until(7200)
        assert (await region.feed.letters.parked.summary())[0] > 1000
        region.sink.failure = None
        await until(7600)
        assert await region.feed.letters.summary() == (0, 0)
        assert await region.feed.letters.parked.summary() == (0, 0)
    assert list(region.rows.values()) == [1] * 1200
    assert len(region.queue.received) < 3 * 120 + 40
    assert {attempt for _, attempt in region.queue.received} == {1}


@virtual
async def test_a_row_message_that_outlives_many_checkers_is_no_dead_letter():
    async with running_region() as region:
        region.sink.failure = THROTTLED
        await region.rounds(0, 1)
        for _ in range(14):
            await asyncio.sleep(30)
            await region.kill()
            region.start()
        region.sink.failure = None
        await asyncio.sleep(400)
        assert await region.feed.letters.summary() == (0, 0)
    assert len(region.rows) == 10


@virtual
async def test_a_scheduler_that_is_full_leaves_rows_in_the_queue_and_still_drains(monkeypatch):
    monkeypatch.setattr(parking, "MAX_HELD_BYTES", 5000)
    monkeypatch.setattr(parked_rows, "MAX_KEPT_BYTES", 1000)
    async with running_region() as region:
        region.sink.failure = THROTTLED
        await region.rounds(0, 20)
        assert (await region.feed.letters.parked.summary())[0] < 100
        region.sink.failure = None
        await until(1800)
    assert len(region.rows) == 200


@virtual
async def test_with_nowhere_for_rows_checks_go_on_and_passing_rows_give_way(monkeypatch):
    monkeypatch.setattr(in_flight, "MAX_HELD_BYTES", 40_000)
    monkeypatch.setattr(in_flight, "CROWDED_BYTES", 20_000)
    async with running_region("local", buffer_bytes=20_000) as region:
        region.sink.failure, region.feed.disk_full = TryLater("503"), True
        region.targets.behave = lambda s: (0.05, 500 if s.id == "m3" else 200)
        await region.rounds(0, 40)
        await asyncio.sleep(30)
        health = region.feed.of(Heartbeat)[-1].sink
        assert [v.lateness for v in region.feed.of(Verdict)] == [0] * 400
        assert health.dropped > 200 and health.buffered_bytes < 20_000 and not region.confirmed
        region.sink.failure, region.feed.disk_full = None, False
        await asyncio.sleep(100)
    assert region.confirmed == set(region.rows)
    assert len(region.rows) == 400 - health.dropped
    assert sum(id_.endswith("/m3") for id_ in region.rows) == 40


@virtual
async def test_a_booked_check_is_sent_once_and_answered_though_the_scheduler_was_away():
    region = Region("pulled")
    region.feed.failure = TryLater("refused")
    region.start()
    await region.publish(pack_of([spec("order")], trigger="api", ticket="t"))
    await until(2)
    await region.kill()
    region.start()
    await until(100)
    await region.stop()
    assert not region.feed.of(OnDemandResult)
    async with running(region.feed.letters.collect(region.queue)):
        await until(200)
    [result] = region.feed.of(OnDemandResult)
    assert (result.row.monitor_id, len(region.targets.probes)) == ("order", 1)
    assert await region.feed.letters.newest() == []


@pytest.mark.parametrize("kind", ["pushed", "local"])
@virtual
async def test_an_answer_that_cannot_be_stored_holds_its_message_and_no_verdict(kind):
    async with running_region(kind) as region:
        region.feed.disk_full = True
        await region.publish(pack_of([spec("order")], trigger="api", ticket="t"))
        await region.rounds(0, 3)
        await until(122)
        assert len(region.feed.of(Verdict)) == 30 and not region.feed.of(OnDemandResult)
        await until(170)
        assert region.queue._queues[TOPIC].size
        region.feed.disk_full = False
        await until(180)
        assert len(region.feed.of(OnDemandResult)) == 1 and not region.queue._queues[TOPIC].size
    assert len(region.targets.times("order")) == 1
    assert DEAD_LETTER_TOPIC not in dict(region.queue.received)


@virtual
async def test_heartbeats_do_not_pile_up():
    async with running_region() as region:
        region.feed.failure = TryLater("refused")
        await until(600)
        region.feed.failure = None
        await until(610)
        assert min(beat.sent_at for beat in region.feed.of(Heartbeat)) >= EPOCH + 599 * SECOND


@virtual
async def test_a_large_batch_is_parked_in_messages_that_fit_a_broker():
    lines = [random.randbytes(1000).hex().encode() for _ in range(2400)]
    async with running_checker() as rig:
        await rig.pipeline.parking.park(LineBatch(compress(lines), [None] * len(lines)))
        with pytest.raises(Unavailable, match="too large"):
            await rig.pipeline.parking.park(LineBatch(random.randbytes(1_000_000), [None]))
    messages = [item.data for item in rig.feed.decoded(FeedItem) if isinstance(item, DeadLetter)]
    assert max(map(len, messages)) < 1_000_000
    assert [line for data in messages for line in parked.rows_of(data)] == lines


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "empty or cut short"),
        (b"not gzip", "damaged"),
        (compress([b"row"])[:-6], "damaged"),
        (gzip.compress(bytes(9_000_000)), "inflates past the limit"),
    ],
    ids=["empty", "junk", "cut", "bomb"],
)
@virtual
async def test_a_bad_row_message_is_a_dead_letter_and_spoils_no_other(body, reason):
    async with running_region() as region:
        await region.publish(parked.message(body))
        await region.publish(parked.message(compress([b"row"])))
        await until(60)
        [letter] = await region.feed.letters.newest()
    assert reason in letter.reason and region.sink.lines == [b"row"]


@virtual
async def test_a_parked_row_that_the_sink_rejects_becomes_a_dead_letter_alone():
    async with running_region() as region:
        region.sink.failure = THROTTLED
        region.sink.refuses = lambda lines: any(b'"m3"' in line for line in lines)
        await region.rounds(0, 1)
        await until(20)
        region.sink.failure = None
        await until(100)
        assert [letter.holds for letter in await region.feed.letters.newest()] == ["a row"]
    assert len(region.rows) == 9


@virtual
async def test_a_backlog_that_the_sink_is_taking_is_not_parked_as_well():
    sink, messages = MemorySink(), []
    writer = BatchWriter(sink, replace(ROWS, batch_bytes=100), clock)

    async def park(batch):
        messages.append(batch)

    writer.park = park
    async with running(writer.run()):
        for n in range(60):
            writer.add(b"%100d" % n)
        await until(40)
    assert (len(sink.lines), messages) == (60, [])


async def test_parked_rows_leave_most_of_a_small_disk_free(tmp_path, monkeypatch):
    def disk_usage(path):
        return usage._replace(free=20_000_000 - sum(file.stat().st_size for file in tmp_path.iterdir()))

    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    with closing(SqliteDatabase(tmp_path / "state.db")) as db:
        store = parked_rows.ParkedRows(db, None, clock)
        with pytest.raises(Unavailable, match="no room for more"):
            for _ in range(100):
                data = parked.message(compress([random.randbytes(200_000).hex().encode()]))
                await store.keep([DeadLetter(TOPIC, "", data)])
        assert (await store.summary())[0] > 5 and disk_usage(tmp_path).free > 10_000_000
