"""The buffered, retrying batch writer. Rows and the feed each go through one."""

import asyncio
import gzip
import logging
import random
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from checker.breaker import Breaker
from checker.sink import Rejected, Sink, TryLater
from common.clock import Clock
from common.results import SinkHealth
from common.tasks import wait_for

log = logging.getLogger(__name__)

LINE_OVERHEAD = 150
"""What a line costs in memory while it waits, beyond its own bytes: its owner, and its share of a pack."""
SMALL_BATCH = 64 * 1024
"""Up to here, compressing takes less time than handing the work to a thread."""


@dataclass(frozen=True)
class Policy:
    name: str
    interval: float
    jitter: float
    requests_per_second: float
    longest_cool_down: float
    buffer_bytes: int
    batch_bytes: int = 5_000_000
    drop_oldest: bool = False
    """When the buffer is full. Otherwise the writer keeps everything, and `room` blocks."""


ROWS = Policy(
    "rows", interval=2, jitter=1, requests_per_second=2, longest_cool_down=20, buffer_bytes=64 << 20
)
FEED = Policy(
    "feed",
    interval=0.5,
    jitter=0.1,
    requests_per_second=5,
    longest_cool_down=3,  # pages wait for it
    buffer_bytes=32 << 20,
    batch_bytes=500_000,
    drop_oldest=True,
)


class Owner(Protocol):
    """Hears exactly once what became of a line."""

    def written(self) -> None: ...

    def rejected(self, line: bytes, reason: str) -> None: ...


class _Batch(NamedTuple):
    gzipped: bytes
    owners: list[Owner | None]

    @property
    def size(self) -> int:
        return len(self.gzipped) + LINE_OVERHEAD * len(self.owners)


def _compress(lines: list[bytes]) -> bytes:
    return gzip.compress(b"\n".join([*lines, b""]), 1, mtime=0)


class BatchWriter:
    def __init__(self, sink: Sink, policy: Policy, clock: Clock) -> None:
        self.health = SinkHealth()
        self._sink = sink
        self._policy = policy
        self._clock = clock
        self._breaker = Breaker(policy.requests_per_second, policy.longest_cool_down)
        self._lines: list[bytes] = []
        self._owners: list[Owner | None] = []
        self._open_bytes = 0
        self._sealed: deque[_Batch] = deque()
        self._has_lines = asyncio.Event()
        self._hurry = asyncio.Event()
        self._progress = asyncio.Event()

    def add(self, line: bytes, owner: Owner | None = None) -> None:
        if not self._lines:
            self._has_lines.set()
        self._lines.append(line)
        self._owners.append(owner)
        self._open_bytes += len(line) + 1
        self.health.buffered += 1
        self.health.buffered_bytes += len(line) + 1 + LINE_OVERHEAD
        if self._open_bytes >= self._policy.batch_bytes:
            # A backlog is held compressed, so the buffer outlasts an outage many times as long.
            lines, owners, size = self._take_open()
            self._sealed.append(self._seal(_compress(lines), owners, size))
            self._hurry.set()
            self._shed()

    @property
    def full(self) -> bool:
        return self.health.buffered_bytes >= self._policy.buffer_bytes

    async def room(self) -> None:
        while self.full:
            await self._next_progress()

    def hurry(self) -> None:
        """Send what is buffered without waiting for the interval."""
        self._hurry.set()

    async def flush(self) -> None:
        while self.health.buffered:
            self.hurry()
            await self._next_progress()

    async def run(self) -> None:
        policy = self._policy
        loop = asyncio.get_running_loop()
        try:
            while True:
                await self._has_lines.wait()
                await wait_for(self._hurry, policy.interval + random.uniform(0, policy.jitter))
                self._hurry.clear()
                while self._sealed:
                    await self._send(self._sealed.popleft())
                self._has_lines.clear()
                if self._lines:
                    lines, owners, size = self._take_open()
                    if size <= SMALL_BATCH:
                        gzipped = _compress(lines)
                    else:
                        gzipped = await loop.run_in_executor(None, _compress, lines)
                    del lines
                    await self._send(self._seal(gzipped, owners, size))
        finally:
            await self._sink.close()

    def _take_open(self) -> tuple[list[bytes], list[Owner | None], int]:
        taken = self._lines, self._owners, self._open_bytes
        self._lines, self._owners, self._open_bytes = [], [], 0
        return taken

    def _seal(self, gzipped: bytes, owners: list[Owner | None], size_before: int) -> _Batch:
        self.health.buffered_bytes += len(gzipped) - size_before
        return _Batch(gzipped, owners)

    def _shed(self) -> None:
        while self._policy.drop_oldest and self.full and self._sealed:
            batch = self._sealed.popleft()
            log.error("the %s buffer is full; dropped %d old lines", self._policy.name, len(batch.owners))
            self.health.rejected += len(batch.owners)
            self._release(batch)

    async def _send(self, batch: _Batch) -> None:
        await self._deliver(batch)
        self._release(batch)

    async def _deliver(self, batch: _Batch) -> None:
        try:
            quarantined = await self._write_until_answered(batch.gzipped)
        except Rejected as rejection:
            await self._split(batch, str(rejection))
            return
        if quarantined:
            log.error("the sink quarantined %d of %d %s", quarantined, len(batch.owners), self._policy.name)
        self.health.rejected += quarantined
        self.health.written += len(batch.owners) - quarantined
        for owner in batch.owners:
            if owner is not None:
                owner.written()

    async def _split(self, batch: _Batch, reason: str) -> None:
        lines = gzip.decompress(batch.gzipped).split(b"\n")[:-1]
        if len(lines) == 1:
            log.error("the sink rejected a line of %s: %s", self._policy.name, reason)
            self.health.rejected += 1
            if (owner := batch.owners[0]) is not None:
                owner.rejected(lines[0], reason)
            return
        middle = len(lines) // 2
        halves = [_Batch(_compress(lines[h]), batch.owners[h]) for h in (slice(middle), slice(middle, None))]
        del lines
        for half in halves:
            await self._deliver(half)

    async def _write_until_answered(self, gzipped: bytes) -> int:
        health = self.health
        while True:
            await self._breaker.turn()
            health.requests += 1
            try:
                quarantined = await self._sink.write(gzipped)
            except TryLater as trouble:
                self._breaker.failed(trouble.after)
                health.throttled += trouble.throttled
                health.failing_since = health.failing_since or self._clock()
                health.problem = str(trouble)
                log.warning("cannot write %s (%d waiting): %s", self._policy.name, health.buffered, trouble)
                continue
            if health.failing_since:
                log.info("writing %s again", self._policy.name)
            health.failing_since, health.problem = None, ""
            self._breaker.succeeded()
            return quarantined

    def _release(self, batch: _Batch) -> None:
        self.health.buffered -= len(batch.owners)
        self.health.buffered_bytes -= batch.size
        self._progress.set()

    async def _next_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()
