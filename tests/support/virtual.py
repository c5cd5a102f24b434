"""Virtual time, and stand-ins for the two things that a checker cannot run in it: targets and sinks."""

import asyncio
import functools
import gzip
import random
import sqlite3
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import looptime
import msgspec

from checker.measurement import Measurement
from checker.output.events_api import Rejected, TryLater
from common.clock import DAY
from common.model import packs
from common.model.spec import HttpRequest, Spec
from scheduler.state.sqlite import SqliteDatabase

EPOCH = 20_000 * DAY


class VirtualLoop(looptime.LoopTimeEventLoop, asyncio.SelectorEventLoop):
    def run_in_executor(self, executor, function, *args):
        """At once and on this thread, which makes a run depend on its seed alone."""
        future = self.create_future()
        try:
            self.call_soon(_resolve, future, future.set_result, function(*args))
        except Exception as error:
            self.call_soon(_resolve, future, future.set_exception, error)
        return future


def _resolve(future, method, value):
    if not future.done():
        method(value)


def run_virtually(coroutine, seed=0):
    random.seed(seed)
    errors = []
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(noop_cycles=1)) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: errors.append(context))
        result = runner.run(coroutine)
    assert not errors
    return result


def virtual(test):
    """Run an async test in virtual time, which starts at EPOCH."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        run_virtually(test(*args, **kwargs))

    return run


def clock():
    return EPOCH + round(asyncio.get_running_loop().time() * 1000)


async def until(seconds):
    """Sleep until this long after EPOCH."""
    await asyncio.sleep(seconds - asyncio.get_running_loop().time())


def spec(monitor_id, **fields):
    return Spec(monitor_id, HttpRequest("https://shop.test/"), **{"attempts": 1, **fields})


def pack_of(specs, region="ams", cron_timestamp=EPOCH, window=0, **header):
    lines = [each if isinstance(each, bytes) else packs.encode_spec(each) for each in specs]
    return packs.pack(packs.Header(region, cron_timestamp, window, **header), lines)


class MemoryDatabase(SqliteDatabase):
    """Outlives the schedulers that use it, as a file would."""

    def __init__(self):
        with TemporaryDirectory() as folder:
            super().__init__(Path(folder, "state.db"))
            self._disconnect()
        self.path = Path("state.db")
        self._writer = self._readers = None
        self._presence = SimpleNamespace(lost=bool, condition=lambda: None, note_closed=lambda: None)
        self._local.db = sqlite3.connect(":memory:", isolation_level=None)


class Targets:
    """A probe. `behave(spec)` gives the seconds that a probe takes, and its status or an exception."""

    def __init__(self, behave=lambda spec: (0.05, 200)):
        self.behave = behave
        self.probes = []
        self.active = self.most_active = 0

    async def probe(self, spec):
        self.probes.append((spec.id, clock()))
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            seconds, status = self.behave(spec)
            await asyncio.sleep(min(seconds, spec.timeout / 1000))
        finally:
            self.active -= 1
        if isinstance(status, Exception):
            raise status
        if seconds >= spec.timeout / 1000:
            return Measurement(error="timed out", timed_out=True)
        return Measurement(status_code=status, latency_us=round(seconds * 1e6))

    def times(self, monitor_id):
        return [at - EPOCH for probed, at in self.probes if probed == monitor_id]


class MemorySink:
    def __init__(self):
        self.lines = []
        self.requests = []
        self.failure = None
        """A TryLater, while the sink is failing."""
        self.refuses = lambda lines: False
        self.seconds = 0.05

    async def write(self, gzipped):
        self.requests.append(clock() - EPOCH)
        await asyncio.sleep(self.seconds)
        if self.failure:
            raise TryLater(str(self.failure), after=self.failure.after, throttled=self.failure.throttled)
        lines = gzip.decompress(gzipped).splitlines()
        if self.refuses(lines):
            raise Rejected("answered 400")
        await self.store(lines)
        return 0

    async def store(self, lines):
        self.lines += lines

    async def close(self):
        pass

    def decoded(self, kind):
        return [msgspec.json.decode(line, type=kind) for line in self.lines]
