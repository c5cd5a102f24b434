"""A running checker: its consumers, its pipeline and its two writers, and the order in which they stop."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from checker.measurement import Probe
from checker.output.events_api import Sink
from checker.output.reporter import Reporter
from checker.output.scheduler_client import SchedulerClient
from checker.output.writer import FEED, ROWS, BatchWriter
from checker.pipeline.runner import Pipeline
from common.clock import MINUTE, SECOND, Clock
from common.errors import Unavailable
from common.model.results import Heartbeat, SinkHealth
from common.tasks import running
from common.transports.base import Consumer

log = logging.getLogger(__name__)

IN_MEMORY_TRANSPORT = "local"
HEARTBEAT_SECONDS = 5
SINK_STALLED_AFTER = MINUTE
SHORTEST_CLOSE_SECONDS = 1
DRAIN_QUIET_SECONDS = 3
DRAIN_CONNECT_SECONDS = 30


@dataclass(frozen=True)
class CheckerSettings:
    region: str
    max_active: int = 1000
    buffer_bytes: int = ROWS.buffer_bytes
    sink_requests_per_second: float = ROWS.requests_per_second
    shutdown_timeout: int = 25 * SECOND
    simulated: bool = False


class Checker:
    def __init__(
        self, settings: CheckerSettings, probe: Probe, rows: Sink | None, feed: Sink | None, clock: Clock
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.consumers: Mapping[str, Consumer] = {}
        row_settings = replace(
            ROWS, buffer_bytes=settings.buffer_bytes, requests_per_second=settings.sink_requests_per_second
        )
        self.reporter = Reporter(
            BatchWriter(rows, row_settings, clock) if rows else None,
            BatchWriter(feed, FEED, clock) if feed else None,
            SchedulerClient(feed),
            clock,
        )
        self.pipeline = Pipeline(settings.region, probe, self.reporter, settings.max_active, clock)
        self._writers = [writer for writer in (self.reporter.rows, self.reporter.feed) if writer]
        self._id = secrets.token_hex(4)

    @asynccontextmanager
    async def running(self, consumers: Mapping[str, Consumer]) -> AsyncIterator[None]:
        """Work for the length of the block, then shut down gracefully."""
        self.consumers = consumers
        reporter, parking = self.reporter, self.pipeline.parking
        reporter.queue_is_durable = IN_MEMORY_TRANSPORT not in consumers
        parking.queues = list(consumers.values()) if reporter.queue_is_durable else []
        work = [consumer.run(self.pipeline) for consumer in consumers.values()]
        work += [writer.run() for writer in self._writers]
        if reporter.feed and parking.queues:
            reporter.feed.park = parking.park_feed
        if reporter.rows:
            reporter.rows.park, reporter.rows.set_aside = parking.park, parking.set_aside
            work.append(parking.run(reporter.rows))
        async with running(reporter.run(), *work):
            async with running(self._beat()):
                yield
            await self._shut_down()

    async def drain(self) -> bool:
        """Finish the packs whose cronTimestamp has come. False if a queue or the sink kept us from it.

        Call it before anything has been pulled.
        """
        self.pipeline.horizon = self.clock()
        quiet = waited = seen = 0
        while quiet < DRAIN_QUIET_SECONDS or self.pipeline.busy:
            await asyncio.sleep(1)
            problems = self.problems()
            waited = waited + 1 if problems else 0
            if waited >= DRAIN_CONNECT_SECONDS:
                log.error("cannot drain: %s", "; ".join(problems))
                return False
            quiet = 0 if problems or self.pipeline.deliveries > seen else quiet + 1
            seen = self.pipeline.deliveries
        return True

    def problems(self) -> list[str]:
        """Why this checker is not ready: pulling or writing has stalled."""
        problems = [f"{name}: {why}" for name, c in self.consumers.items() if (why := c.problem())]
        if rows := self.reporter.rows:
            since = rows.health.failing_since
            if since and self.clock() - since > SINK_STALLED_AFTER:
                problems.append(f"sink: {rows.health.problem}")
            if rows.full and rows.stuck:
                problems.append("sink: the row buffer is full, so rows are being dropped")
        return problems

    async def _heartbeat(self, *, leaving: bool = False) -> None:
        """Send one heartbeat. It is not retried, since the next one replaces it."""
        rows, pipeline = self.reporter.rows, self.pipeline
        beat = Heartbeat(
            checker_id=self._id,
            region=self.settings.region,
            sent_at=self.clock(),
            transports={name: consumer.problem() for name, consumer in self.consumers.items()},
            sink=rows.health if rows else SinkHealth(),
            sleeping=pipeline.sleeping,
            active=pipeline.slots.active,
            nacks=pipeline.in_flight.nacks,
            simulated=self.settings.simulated,
            leaving=leaving,
            # The first answers may come before Linux has turned its stamps on.
            unstamped=self.reporter.outcomes["success"] >= 3 and not any(self.reporter.self_delay.counts),
        )
        try:
            await self.reporter.scheduler.send_heartbeat(beat)
        except Unavailable as error:
            log.warning("cannot send a heartbeat: %s", error)

    async def _beat(self) -> None:
        await asyncio.sleep(0.2)
        while True:
            await self._heartbeat()
            self.pipeline.deduplicator.expire(self.clock())
            connecting = any(consumer.problem() for consumer in self.consumers.values())
            await asyncio.sleep(1 if connecting else HEARTBEAT_SECONDS)

    async def _shut_down(self) -> None:
        """Stop within the timeout. Leases last until the final step, so rows written late are still acked."""
        seconds = self.settings.shutdown_timeout / SECOND
        loop = asyncio.get_running_loop()
        ends = loop.time() + seconds
        await asyncio.gather(*(consumer.stop_pulling() for consumer in self.consumers.values()))
        await self.pipeline.stop(seconds * 0.6)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(ends - seconds * 0.2):
                await self.reporter.flush()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(ends - seconds * 0.12):
                if self.reporter.feed:
                    await asyncio.gather(self.reporter.feed.flush(), self._heartbeat(leaving=True))
        if (rows := self.reporter.rows) and rows.health.buffered:
            log.error(
                "stopping with %d rows unwritten; their checks go back to the queue", rows.health.buffered
            )
        self.pipeline.requeue_the_rest()
        with suppress(TimeoutError):
            async with asyncio.timeout(max(ends - loop.time(), SHORTEST_CLOSE_SECONDS)):
                await asyncio.gather(*(consumer.close() for consumer in self.consumers.values()))
