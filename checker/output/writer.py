"""The buffered, retrying batch writer. Rows and the feed each go through one."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from checker.output.batches import LineBatch, Owner, SealedBatch, compress
from checker.output.breaker import Breaker
from checker.output.buffer import Buffer
from checker.output.events_api import Rejected, Sink, TryLater
from checker.output.saving import until_one_works
from common.clock import Clock
from common.errors import Unavailable
from common.model.results import SinkHealth
from common.tasks import running, wait_for

log = logging.getLogger(__name__)

MAX_REJECTED_IN_A_ROW = 3
"""After this many single lines are rejected in a row, the sink counts as failing until it takes one."""
MAX_SPLITS = 5
"""How often a batch is halved to find its quarantined lines. Each time costs two requests."""
PARK_SOON_AFTER = 4
"""Seconds that a line waits when the checker is stopping, or a row when its sink is failing."""
FIRST_TRY = 2
"""Seconds that a working sink gets for a batch, however long the batch has waited behind others."""
DROP_AFTER = 20
"""Seconds that the oldest line has waited before a full buffer drops any. A burst alone costs none."""


@dataclass(frozen=True)
class WriterSettings:
    name: str
    interval: float
    jitter: float
    requests_per_second: float
    longest_cool_down: float
    buffer_bytes: int
    batch_bytes: int = 5_000_000
    park_after: float = 10
    """Seconds that a line waits for the sink."""
    park_soon_if_failing: bool = True


ROWS = WriterSettings(
    "rows", interval=2, jitter=1, requests_per_second=2, longest_cool_down=20, buffer_bytes=64 << 20
)
FEED = WriterSettings(
    "feed",
    interval=0.75,  # With the jitter and the request itself, a verdict leaves within a second.
    jitter=0.1,
    requests_per_second=5,
    longest_cool_down=3,  # Short, because alerts wait for the feed.
    buffer_bytes=32 << 20,
    batch_bytes=500_000,
    park_after=15,  # A new leader, or a restarted scheduler, gets the verdicts directly and in order.
    park_soon_if_failing=False,
)


class BatchWriter:
    def __init__(self, sink: Sink, settings: WriterSettings, clock: Clock) -> None:
        self.health = SinkHealth()
        self.park: Callable[[LineBatch], Awaitable[None]] | None = None
        """Stores a batch somewhere durable, or raises Unavailable."""
        self.set_aside: Callable[[LineBatch, str], Awaitable[None]] | None = None
        """Stores a batch as a dead letter with this reason, or raises Unavailable.

        Without it, quarantined lines are only counted.
        """
        self._sink = sink
        self._settings = settings
        self._clock = clock
        self._breaker = Breaker(settings.requests_per_second, settings.longest_cool_down)
        self._buffer = Buffer(self.health, settings.buffer_bytes, settings.batch_bytes)
        self._flushing = False
        self._sending_since: float | None = None
        self._rejected_in_a_row = 0
        self._has_lines = asyncio.Event()
        self._hurry = asyncio.Event()
        self._progress = asyncio.Event()

    def add(self, line: bytes, owner: Owner | None = None) -> None:
        self._buffer.add(line, owner)
        self._has_lines.set()
        if self._buffer.sealed:
            self._hurry.set()

    @property
    def full(self) -> bool:
        return self._buffer.full

    @property
    def stuck(self) -> bool:
        """Whether lines are being neither written nor parked."""
        return self._sending_since is not None and _age(self._sending_since) >= DROP_AFTER

    def resize(self, buffer_bytes: int) -> None:
        self._buffer.max_bytes = buffer_bytes

    def hurry(self) -> None:
        """Send what is buffered without waiting for the interval."""
        self._hurry.set()

    async def flush(self) -> None:
        """Return once every line is written or parked."""
        self._flushing = True
        while self.health.buffered:
            self.hurry()
            self._progress.clear()
            await self._progress.wait()
        self._flushing = False

    async def run(self) -> None:
        settings, buffer = self._settings, self._buffer
        try:
            while True:
                await self._has_lines.wait()
                waited = _age(buffer.open_since)
                await wait_for(self._hurry, settings.interval + random.uniform(0, settings.jitter) - waited)
                self._hurry.clear()
                while buffer.sealed:
                    await self._write_or_park(await buffer.take_sealed())
                self._has_lines.clear()
                if buffer.lines:
                    await self._write_or_park(await buffer.take_open())
        finally:
            await self._sink.close()

    async def _write_or_park(self, batch: LineBatch) -> None:
        """Race the sink against parking, which starts once the batch has waited too long."""
        parts, finished = [batch], asyncio.Event()
        self._sending_since = batch.since

        async def finish(work: Callable[[], Awaitable[None]]) -> None:
            await work()
            finished.set()

        async with running(
            finish(lambda: self.write(parts)),
            finish(lambda: self._park_when_stuck(parts, batch.since)),
            self._shed_when_stuck(batch.since),
        ):
            await finished.wait()
        self._sending_since = None
        for part in parts:
            self.health.parked += len(part.owners)
            for owner in filter(None, part.owners):
                owner.written()
        self._buffer.release(batch)
        self._progress.set()

    async def _park_when_stuck(self, parts: list[LineBatch], since: float) -> None:
        began = asyncio.get_running_loop().time()
        while True:
            failing = self.health.failing_since is not None
            soon = self._flushing or (failing and self._settings.park_soon_if_failing)
            patience = PARK_SOON_AFTER if soon else self._settings.park_after
            if self.park and _age(since) >= patience and (failing or _age(began) >= FIRST_TRY):
                try:
                    for part in parts.copy():
                        await self.park(part)
                    return
                except Unavailable as error:
                    log.warning("cannot park %s: %s", self._settings.name, error)
                    await asyncio.sleep(2)
            await asyncio.sleep(0.5)

    async def _shed_when_stuck(self, since: float) -> None:
        await asyncio.sleep(DROP_AFTER - _age(since))
        while True:
            if self.full and (dropped := self._buffer.shed()):
                log.error("the %s buffer is full; dropped %d lines", self._settings.name, dropped)
            await asyncio.sleep(1)

    async def write(self, parts: list[LineBatch]) -> None:
        """Send batches within the request budget. `parts` keeps what is neither written nor rejected yet."""
        splits = 0
        while parts:
            part = parts[-1]
            try:
                quarantined = await self._write_with_retries(part)
            except Rejected as rejection:
                if len(part.owners) > 1:
                    parts[-1:] = reversed(part.halves())
                elif self._rejected_in_a_row < MAX_REJECTED_IN_A_ROW:
                    self._reject(parts.pop(), str(rejection))
                else:
                    await self._wait_for_acceptance(parts, str(rejection))
            else:
                if quarantined and self.set_aside:
                    # The sink does not say which. Sending the others again is harmless.
                    if (splits := splits + 1) <= MAX_SPLITS:
                        parts[-1:] = reversed(part.halves())
                        continue
                    await self._set_aside(self.set_aside, part, quarantined)
                self._written(parts.pop(), quarantined)

    async def _set_aside(
        self, store: Callable[[LineBatch, str], Awaitable[None]], batch: LineBatch, quarantined: int
    ) -> None:
        reason = f"the sink quarantined {quarantined} of these {len(batch.owners)} rows, and took the others"
        await until_one_works("quarantined rows", lambda: store(batch, reason))

    def _written(self, batch: LineBatch, quarantined: int) -> None:
        if quarantined:
            log.error("the sink quarantined %d of %d %s", quarantined, len(batch.owners), self._settings.name)
        self.health.rejected += quarantined
        self.health.written += len(batch.owners) - quarantined
        for owner in filter(None, batch.owners):
            owner.written()

    def _reject(self, lone: LineBatch, reason: str) -> None:
        log.error("the sink rejected a line of %s: %s", self._settings.name, reason)
        self._rejected_in_a_row += 1
        self.health.rejected += 1
        if owner := lone.owners[0]:
            owner.rejected(lone.lines()[0], reason)

    async def _wait_for_acceptance(self, sending: list[LineBatch], reason: str) -> None:
        """Treat the sink as failing until it takes a copy of any line that waits. A repeat is harmless."""
        buffer = self._buffer
        while self._rejected_in_a_row:
            self._failed(TryLater(f"{reason} to every line"))
            newer = buffer.lines and random.random() < 0.5
            older: list[LineBatch | SealedBatch] = [*sending, *buffer.sealed]
            line = random.choice(buffer.lines if newer else random.choice(older).lines())
            with suppress(Rejected):
                await self._write_with_retries(LineBatch(compress([line]), [None]))

    async def _write_with_retries(self, batch: LineBatch) -> int:
        health = self.health
        while True:
            await self._breaker.wait()
            health.requests += 1
            try:
                quarantined = await self._sink.write(batch.gzipped)
            except TryLater as error:
                self._failed(error)
                continue
            if self.set_aside and quarantined >= len(batch.owners):
                raise Rejected("it answered with quarantine")
            if health.failing_since:
                log.info("%s can be written again", self._settings.name)
            health.failing_since, health.problem = None, ""
            self._rejected_in_a_row = 0
            self._breaker.succeeded()
            return quarantined

    def _failed(self, error: TryLater) -> None:
        health = self.health
        self._breaker.failed(error.after)
        health.throttled += error.throttled
        health.failing_since = health.failing_since or self._clock()
        health.problem = str(error)
        log.warning("cannot write %s (%d waiting): %s", self._settings.name, health.buffered, error)


def _age(since: float) -> float:
    return asyncio.get_running_loop().time() - since
