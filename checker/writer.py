"""The buffered, retrying batch writer. Rows and the feed each go through one."""

import asyncio
import logging
import random
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from checker.batches import LINE_OVERHEAD, Batch, Owner, compress
from checker.breaker import Breaker
from checker.sink import Rejected, Sink, TryLater
from common.clock import Clock
from common.results import SinkHealth
from common.tasks import wait_for

log = logging.getLogger(__name__)

SMALL_BATCH = 64 * 1024
"""Up to here, compressing takes less time than handing the work to a thread."""
MAX_REJECTED_IN_A_ROW = 3
"""Lines that are blamed for their rejection. After that, the sink must show that it takes anything."""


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
        self._sealed: deque[Batch] = deque()
        self._rejected_in_a_row = 0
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
            self._sealed.append(self._seal(compress(lines), owners, size))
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
                        gzipped = compress(lines)
                    else:
                        gzipped = await loop.run_in_executor(None, compress, lines)
                    del lines
                    await self._send(self._seal(gzipped, owners, size))
        finally:
            await self._sink.close()

    def _take_open(self) -> tuple[list[bytes], list[Owner | None], int]:
        taken = self._lines, self._owners, self._open_bytes
        self._lines, self._owners, self._open_bytes = [], [], 0
        return taken

    def _seal(self, gzipped: bytes, owners: list[Owner | None], size_before: int) -> Batch:
        self.health.buffered_bytes += len(gzipped) - size_before
        return Batch(gzipped, owners)

    def _shed(self) -> None:
        while self._policy.drop_oldest and self.full and self._sealed:
            batch = self._sealed.popleft()
            log.error("the %s buffer is full; dropped %d old lines", self._policy.name, len(batch.owners))
            self.health.rejected += len(batch.owners)
            self._release(batch)

    async def _send(self, batch: Batch) -> None:
        parts = [batch]
        while parts:
            part = parts.pop()
            try:
                self._written(part, await self._write_until_answered(part.gzipped))
            except Rejected as rejection:
                if len(part.owners) > 1:
                    parts += reversed(part.halves())
                elif self._rejected_in_a_row < MAX_REJECTED_IN_A_ROW:
                    self._reject(part, str(rejection))
                else:
                    await self._wait_for_acceptance(batch, str(rejection))
                    parts.append(part)
        self._release(batch)

    def _written(self, batch: Batch, quarantined: int) -> None:
        if quarantined:
            log.error("the sink quarantined %d of %d %s", quarantined, len(batch.owners), self._policy.name)
        self.health.rejected += quarantined
        self.health.written += len(batch.owners) - quarantined
        for owner in batch.owners:
            if owner is not None:
                owner.written()

    def _reject(self, lone: Batch, reason: str) -> None:
        log.error("the sink rejected a line of %s: %s", self._policy.name, reason)
        self._rejected_in_a_row += 1
        self.health.rejected += 1
        if (owner := lone.owners[0]) is not None:
            owner.rejected(lone.lines()[0], reason)

    async def _wait_for_acceptance(self, sending: Batch, reason: str) -> None:
        """Treat the sink as failing until it takes a copy of any line that waits. A repeat is harmless."""
        while self._rejected_in_a_row:
            self._failed(TryLater(f"{reason} to every line"))
            newer = self._lines and random.random() < 0.5
            line = random.choice(self._lines if newer else random.choice([sending, *self._sealed]).lines())
            with suppress(Rejected):
                await self._write_until_answered(compress([line]))

    async def _write_until_answered(self, gzipped: bytes) -> int:
        health = self.health
        while True:
            await self._breaker.turn()
            health.requests += 1
            try:
                quarantined = await self._sink.write(gzipped)
            except TryLater as trouble:
                self._failed(trouble)
                continue
            if health.failing_since:
                log.info("writing %s again", self._policy.name)
            health.failing_since, health.problem = None, ""
            self._rejected_in_a_row = 0
            self._breaker.succeeded()
            return quarantined

    def _failed(self, trouble: TryLater) -> None:
        health = self.health
        self._breaker.failed(trouble.after)
        health.throttled += trouble.throttled
        health.failing_since = health.failing_since or self._clock()
        health.problem = str(trouble)
        log.warning("cannot write %s (%d waiting): %s", self._policy.name, health.buffered, trouble)

    def _release(self, batch: Batch) -> None:
        self.health.buffered -= len(batch.owners)
        self.health.buffered_bytes -= batch.size
        self._progress.set()

    async def _next_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()
