"""How long can rows and verdicts wait in a checker with nowhere to go? The real checker, in virtual time."""

import gc
import logging
import random
import tracemalloc

import msgspec

from benchmarks.stores import cdn_row
from checker.output.events_api import TryLater
from checker.output.writer import FEED, ROWS
from checker.pipeline.capacity import MOST_BUFFERED
from checker.service import Checker, CheckerSettings
from common.clock import MINUTE
from common.model.results import Result
from tests.support.virtual import EPOCH, MemorySink, clock, pack_of, run_virtually, spec, until

A_MINUTE = 300


class Delivery:
    topic, reason, attempt = "checker-ams", "", 1

    def __init__(self, data):
        self.data = data

    def ack(self):
        pass

    def nack(self, *, at_once=False):
        pass


async def result_of(check, expires):
    """A passed check with 1 kB of headers, three of which change each time."""
    row = cdn_row(check.spec.id, check.region, check.cron_timestamp, random.randrange(20_000, 300_000))
    row.timestamp += random.randrange(10)
    return Result("success", msgspec.structs.replace(row, certificate_expires=EPOCH))


def sealed_bytes_for_each(writer):
    sealed = writer._buffer.sealed
    return sum(batch.size for batch in sealed) / sum(len(batch.owners) for batch in sealed)


async def wait(minutes):
    sink = MemorySink()
    sink.failure = TryLater("the disk is full")
    checker = Checker(CheckerSettings("ams"), None, sink, sink, clock)
    checker.pipeline._attempts.run = result_of
    rows, specs = checker.reporter.rows, [spec(f"monitor-{n}") for n in range(A_MINUTE)]
    async with checker.running({}):
        tracemalloc.start()
        for minute in range(minutes):
            for first in range(0, A_MINUTE, 100):
                pack = pack_of(specs[first : first + 100], "ams", EPOCH + minute * MINUTE)
                checker.pipeline.accept(Delivery(pack))
            await until(minute * 60 + 60)
        sink.requests.clear()
        gc.collect()
        allocated = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        counted = rows.health.buffered_bytes + checker.reporter.feed.health.buffered_bytes
        row, verdict = sealed_bytes_for_each(rows), sealed_bytes_for_each(checker.reporter.feed)
    return {
        "bytes for a row": row,
        "bytes for a verdict": verdict,
        "memory allocated, over memory counted": allocated / counted,
        f"hours of {A_MINUTE} rows a minute under up": MOST_BUFFERED / row / A_MINUTE / 60,
        "the same in a checker's default buffer": ROWS.buffer_bytes / row / A_MINUTE / 60,
        "verdicts in the feed's buffer": round(FEED.buffer_bytes / verdict),
    }


def measure(minutes=120):
    logging.disable()
    return run_virtually(wait(minutes))
