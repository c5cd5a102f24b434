"""Rows and verdicts outlast a retired region, an unreachable scheduler and a sink that quarantines."""

import asyncio
import gzip
import random
from dataclasses import replace

import msgspec
import pytest

from benchmarks.stores import cdn_row
from checker.output.events_api import TryLater
from checker.output.writer import FEED, MAX_SPLITS, ROWS, BatchWriter
from checker.service import Checker, CheckerSettings
from common.clock import MINUTE
from common.model import parked
from common.model.results import DeadLetter, Heartbeat, Row, Verdict
from common.tasks import running
from common.transports.base import region_topics
from scheduler.fleet import parked_rows
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.routing import Routes
from tests.checker.output.test_parking import THROTTLED, Feed, Region, running_region
from tests.support.virtual import EPOCH, MemorySink, clock, pack_of, spec, until, virtual


class FleetFeed(Feed):
    """Also hears heartbeats, so it knows which regions have a checker."""

    def __init__(self, queue):
        self.fleet, queue.routes = Fleet(clock), Routes("pubsub")
        super().__init__(queue, fleet=self.fleet)

    async def absorb(self, items):
        await super().absorb(items)
        for beat in (item for item in items if isinstance(item, Heartbeat)):
            self.fleet.hear(beat)


class QuarantiningSink(MemorySink):
    def __init__(self, is_bad):
        super().__init__()
        self.is_bad = is_bad

    async def store(self, lines):
        self.lines += [line for line in lines if not self.is_bad(line)]

    async def write(self, gzipped):
        await super().write(gzipped)
        return sum(map(self.is_bad, gzip.decompress(gzipped).splitlines()))


def checker_in(name, region):
    checker = Checker(CheckerSettings(name), region.targets, region.sink, region.feed, clock)
    return checker.running({"pubsub": region.queue.consumer(region_topics(name))})


@pytest.mark.parametrize("scheduler", ["well", "full"])
@pytest.mark.parametrize("end", ["stop", "kill"])
@virtual
async def test_another_region_writes_the_rows_of_one_that_was_retired(end, scheduler, monkeypatch):
    if scheduler == "full":
        monkeypatch.setattr(parked_rows, "MAX_KEPT_BYTES", 0)
    region = Region("pulled")
    region.feed, region.sink.failure = FleetFeed(region.queue), THROTTLED
    letters = region.feed.letters
    async with running(letters.collect(region.queue), letters.parked.run()), checker_in("fra", region):
        region.start()
        await region.rounds(0, 3)
        await until(140)
        await getattr(region, end)()
        await until(600)
        assert len(region.confirmed) == 30 and not region.rows
        region.sink.failure = None
        await until(1200)
        assert set(region.rows) == region.confirmed
        assert await letters.parked.summary() == await letters.summary() == (0, 0)


@virtual
async def test_a_replayed_row_of_a_retired_region_is_written_by_another():
    region = Region("pulled")
    region.feed = FleetFeed(region.queue)
    letters = region.feed.letters
    async with running(letters.parked.run()), checker_in("fra", region):
        await letters.add([DeadLetter("checker-ams", "rejected", b"FCRrow")])
        await until(10)
        assert (await letters.replay(None)).count == 1
        await until(30)
    assert region.sink.lines == [b"row"]


@pytest.mark.parametrize("end", ["stop", "kill"])
@virtual
async def test_verdicts_go_by_queue_while_the_scheduler_is_out_of_reach(end, monkeypatch):
    monkeypatch.setattr("checker.service.FEED", replace(FEED, buffer_bytes=2000))
    region = Region("pulled")
    region.feed.failure = TryLater("refused")
    region.start()
    await region.rounds(0, 20)
    await asyncio.sleep(1 if end == "stop" else 35)
    await getattr(region, end)()
    async with running(region.feed.letters.collect(region.queue)):
        await asyncio.sleep(30)
    assert len({(v.monitor_id, v.cron_timestamp) for v in region.feed.of(Verdict)}) == 200
    assert region.confirmed == set(region.rows) and len(region.rows) == 200
    assert await region.feed.letters.newest() == []


@virtual
async def test_a_verdict_by_queue_is_in_time_to_page_though_rows_cannot_be_kept(monkeypatch):
    monkeypatch.setattr(parked_rows, "MAX_KEPT_BYTES", 0)
    async with running_region() as region:
        region.feed.failure = region.sink.failure = TryLater("refused")
        await region.rounds(0, 2)
        await until(60 + 25)
        assert len(region.feed.of(Verdict)) == 20


@virtual
async def test_an_unreadable_relayed_line_spoils_no_other():
    letters = (feed := Region("pulled").feed).letters
    verdict = Verdict("a", "ams", EPOCH, "error", EPOCH)
    lines = gzip.compress(b'["new kind"]\n' + msgspec.json.encode(verdict) + b"\n")
    await letters.add([DeadLetter("checker-ams", "", parked.FEED_MAGIC + data) for data in (lines, b"junk")])
    assert feed.of(Verdict) == [verdict]
    assert [letter.holds for letter in await letters.newest()] == ["unreadable data"]


@pytest.mark.parametrize("kind", ["pulled", "pushed", "local"])
@pytest.mark.parametrize(("count", "bad", "holds"), [(10, 1, {"a row"}), (100, 9, {"a row", "rows"})])
@virtual
async def test_quarantined_rows_are_dead_letters_that_replay_writes(kind, count, bad, holds):
    names = [b'"m%d"' % (n * 11 + 3) for n in range(bad)]
    region = Region(kind)
    region.sink = QuarantiningSink(lambda line: any(name in line for name in names))
    letters = region.feed.letters
    region.start()
    async with running(letters.collect(region.queue), letters.parked.run()):
        await region.rounds(0, 1, [spec(f"m{n}") for n in range(count)])
        await until(60)
        assert (len(region.confirmed), len(region.rows)) == (count, count - bad)
        assert region.checker.reporter.rows.health.rejected >= bad
        listed = await letters.newest()
        assert {each.holds for each in listed} <= holds and all("quarantine" in e.reason for e in listed)
        names.clear()
        await letters.replay(None)
        await until(120)
        await region.stop()
    assert set(region.rows) == region.confirmed
    assert await letters.summary() == await letters.parked.summary() == (0, 0)


@virtual
async def test_a_sink_that_quarantines_everything_is_failing_and_its_rows_wait():
    region = Region("pulled")
    region.sink = QuarantiningSink(lambda line: True)
    letters = region.feed.letters
    region.start()
    async with running(letters.collect(region.queue), letters.parked.run()):
        await region.rounds(0, 5)
        assert "quarantine" in region.checker.reporter.rows.health.problem
        region.sink.is_bad = lambda line: False
        await until(400)
        assert (await letters.replay(None)).count == 3
        await until(420)
        await region.stop()
    assert len(region.rows) == 50


@virtual
async def test_the_search_for_quarantined_rows_costs_few_requests():
    sink, set_aside = QuarantiningSink(lambda line: line.endswith(b"0")), []
    writer = BatchWriter(sink, ROWS, clock)

    async def keep(batch, reason):
        set_aside.extend(batch.lines())

    writer.set_aside = keep
    async with running(writer.run()):
        for n in range(5000):
            writer.add(b"%d" % n)
        await writer.flush()
    assert len(sink.requests) == 1 + 2 * MAX_SPLITS
    assert len({*sink.lines, *set_aside}) == 5000 and writer.health.rejected == 500


@virtual
async def test_the_rejected_row_of_an_on_demand_check_is_a_dead_letter():
    async with running_region() as region:
        region.sink.refuses = lambda lines: True
        await region.publish(pack_of([spec("order")], trigger="api", ticket="t"))
        await until(30)
        assert [letter.holds for letter in await region.feed.letters.newest()] == ["a row"]


@virtual
async def test_rows_with_nowhere_to_go_wait_at_a_fraction_of_their_size():
    """Each monitor's headers are its own, so only its earlier rows help to compress a row."""
    sink = MemorySink()
    sink.failure, writer = TryLater("503"), BatchWriter(sink, ROWS, clock)
    rows = [cdn_row(f"m{n}", "ams", EPOCH, 90_000) for n in range(300)]
    for row in rows:
        row.headers = random.randbytes(500).hex()
    async with running(writer.run()):
        for minute in range(20):
            for row in rows:
                row.cron_timestamp = EPOCH + minute * MINUTE
                writer.add(msgspec.json.encode(row))
        sealed = writer._buffer.sealed
        assert sum(batch.size for batch in sealed) < 150 * sum(len(batch.owners) for batch in sealed)
        sink.failure = None
        await writer.flush()
    assert len({(row.monitor_id, row.cron_timestamp) for row in sink.decoded(Row)}) == 6000
