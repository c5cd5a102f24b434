"""Sends the scheduler verdicts, confirmations of stored rows, on-demand results and dead letters."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import msgspec

from checker.output.saving import until_one_works
from checker.output.scheduler_client import SchedulerClient
from checker.output.writer import BatchWriter
from common.clock import Clock
from common.errors import Unavailable
from common.model import parked
from common.model.check import Check
from common.model.packs import ROW_MAGIC, Header
from common.model.results import (
    DeadLetter,
    FeedItem,
    OnDemandResult,
    Result,
    Row,
    Stored,
    Verdict,
    Written,
    warnings_of,
)
from common.model.spec import Spec
from common.transports.base import Delivery, topic_name

_encode = msgspec.json.Encoder().encode

MAX_MESSAGE = 500
RELAYED = "it is for the scheduler"


class Histogram:
    BOUNDS_MS = (1, 5, 10, 25, 50, 100, 250, 1000, 5000, 30_000)

    def __init__(self) -> None:
        self.counts = [0] * (len(self.BOUNDS_MS) + 1)
        self.total_ms = 0.0

    def add(self, ms: float) -> None:
        self.counts[bisect_left(self.BOUNDS_MS, ms)] += 1
        self.total_ms += ms


def rejected_row(line: bytes, reason: str) -> tuple[bytes, str]:
    """Return the data and the reason of a rejected row's dead letter."""
    return ROW_MAGIC + line, f"the sink rejected this row: {reason}"


class Reporter:
    def __init__(
        self, rows: BatchWriter | None, feed: BatchWriter | None, scheduler: SchedulerClient, clock: Clock
    ) -> None:
        self.rows = rows
        self.feed = feed
        self.scheduler = scheduler
        self.queue_is_durable = True
        self.outcomes: Counter[str] = Counter()
        self.lateness = Histogram()
        self.self_delay = Histogram()
        self.export: Callable[[Spec, Row], None] | None = None
        """Called with each row whose monitor has telemetry."""
        self._clock = clock
        self._stored: dict[tuple[str, int], list[str]] = defaultdict(list)
        self._saving: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    @property
    def stuck(self) -> bool:
        """Whether rows are being neither written nor parked."""
        return self.rows is not None and self.rows.stuck

    async def run(self) -> None:
        """Raise the first error from `fail` or from a `spawn` task. Cancel those tasks at the end."""
        try:
            raise await self._failure
        finally:
            for task in self._saving:
                task.cancel()

    def fail(self, error: BaseException) -> None:
        """Stop the checker for an error in a timer or a task, which the event loop would only log."""
        if not self._failure.done():
            self._failure.set_result(error)

    async def flush(self) -> None:
        """Return once every row, on-demand result and dead letter is safe."""
        if self.rows:
            await self.rows.flush()
        while self._saving:
            await asyncio.wait(self._saving)
        self._tell_stored()

    def report(self, check: Check, due: int, row: Row) -> None:
        """Send the verdict of a scheduled check that ran, and count it in the metrics."""
        spec, status, lateness = check.spec, row.request_status, max(0, row.timestamp - due)
        self.outcomes[status] += 1
        self.lateness.add(lateness)
        if row.self_delay_us is not None:
            self.self_delay.add(row.self_delay_us / 1000)
        if spec.telemetry and self.export:
            self.export(spec, row)
        verdict = Verdict(spec.id, check.region, check.cron_timestamp, status, row.timestamp, lateness)
        verdict.latency_us, verdict.self_delay_us = row.latency_us, row.self_delay_us
        verdict.message = row.message[:MAX_MESSAGE] if row.message else ""
        verdict.certificate_expires, verdict.warnings = row.certificate_expires, warnings_of(row)
        verdict.row_pending = check.policy.stored and self.rows is not None
        self.tell(verdict)

    def report_not_run(self, header: Header, monitor_id: str, result: Result) -> None:
        """Send the verdict of a scheduled check that has no row, and count it in the metrics."""
        self.outcomes[result.outcome] += 1
        verdict = Verdict(monitor_id, header.region, header.cron_timestamp, result.outcome, self._clock())
        verdict.message, verdict.fault = result.problem[:MAX_MESSAGE], result.fault
        self.tell(verdict)

    def note_stored(self, header: Header, monitor_id: str) -> None:
        """Confirm a row to the scheduler, together with the rest of its batch."""
        if not self._stored:
            asyncio.get_running_loop().call_soon(self._tell_stored)
        self._stored[header.region, header.cron_timestamp].append(monitor_id)

    def tell(self, item: FeedItem) -> None:
        if self.feed:
            self.feed.add(_encode(item))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that `flush` waits for."""
        task = asyncio.create_task(work)
        self._saving.add(task)
        task.add_done_callback(self._saved)
        return task

    async def save_dead_letter(
        self, delivery: Delivery | None, region: str, data: bytes, reason: str
    ) -> None:
        """Return once the queue or the scheduler has it, however long that takes."""
        letter = DeadLetter(topic_name(region), reason, data)
        by_queue = partial(self._to_queue, delivery, data, reason)
        await until_one_works("a dead letter", by_queue, partial(self.scheduler.store, letter))

    async def save_result(self, delivery: Delivery | None, result: OnDemandResult) -> None:
        """Return once the scheduler or the queue has it, however long that takes."""
        by_queue = partial(self._to_queue, delivery, parked.relayed(result), RELAYED)
        await until_one_works("an on-demand result", partial(self.scheduler.store, result), by_queue)

    async def confirm(self, delivery: Delivery, region: str, written: Written) -> None:
        """Tell the scheduler that it can delete its copy of some parked rows."""
        if self.feed:
            self.tell(written)
            self.feed.hurry()
        else:
            await self.save_dead_letter(delivery, region, parked.relayed(written), RELAYED)

    def _tell_stored(self) -> None:
        for (region, cron_timestamp), monitor_ids in self._stored.items():
            self.tell(Stored(region, cron_timestamp, monitor_ids))
        if self._stored and self.feed:
            self.feed.hurry()  # The packs are being acked, so a kill now would leave these unconfirmed.
        self._stored.clear()

    async def _to_queue(self, delivery: Delivery | None, data: bytes, reason: str) -> None:
        """Publish to the dead-letter topic, which the scheduler reads."""
        if not (delivery and self.queue_is_durable):
            raise Unavailable("there is no durable queue")
        await delivery.dead_letter(data, reason)

    def _saved(self, task: asyncio.Task[None]) -> None:
        self._saving.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
