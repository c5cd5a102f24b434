"""Lines that their sink is not taking: where they are parked, and how rows are written when they return."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from checker.output.batches import LineBatch, Owner, compress
from checker.output.reporter import RELAYED, Reporter, rejected_row
from checker.output.writer import BatchWriter
from common.errors import Unavailable
from common.model import parked
from common.model.packs import BadMessage
from common.model.results import DeadLetter, Written
from common.transports.base import Consumer, Delivery, topic_name

MAX_HELD_BYTES = 8 << 20
MESSAGE_OVERHEAD = 2000
LONGEST_HOLD_SECONDS = 6 * 3600
"""Well within the day for which a region's queue keeps a message."""
GROUP_BYTES = 2_000_000
"""Small messages are written together, until their rows pass this size."""
REASON = "these rows are waiting for the sink"


class _Message:
    """A row message that is held here. It owns each of its rows while they are written."""

    expendable = False

    def __init__(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self.token = parked.token_of(delivery.data)
        self.size = len(delivery.data) + MESSAGE_OVERHEAD
        self.safe: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.dead_letters: list[tuple[bytes, str]] = []

    def written(self) -> None:
        """Do nothing: the message is settled as a whole, when its batch is."""

    dropped = written

    def rejected(self, line: bytes, reason: str) -> None:
        self.dead_letters.append(rejected_row(line, reason))


class Parking:
    """Parks rows with the scheduler, and holds each row message that comes back until the sink takes it.

    A message that is too old, or does not fit, moves on to the scheduler, so none circles in the queue.
    """

    def __init__(self, region: str, reporter: Reporter) -> None:
        self.queues: Sequence[Consumer] = ()
        """The queues that outlast this process."""
        self.held_bytes = 0
        self._region = region
        self._topic = topic_name(region)
        self._reporter = reporter
        self._waiting: deque[_Message] = deque()
        self._tokens: set[bytes] = set()
        self._arrived = asyncio.Event()

    async def park(self, batch: LineBatch) -> None:
        """Return once the rows are in a queue or with the scheduler. Raises Unavailable."""
        for gzipped in await _pieces(batch):
            data = parked.message(gzipped)
            if not await self._to_own_topic(data):
                await self._to_scheduler(data, REASON)

    async def set_aside(self, batch: LineBatch, reason: str) -> None:
        """Return once the rows are a dead letter. Raises Unavailable."""
        for gzipped in await _pieces(batch):
            await self._to_scheduler(parked.QUARANTINED_MAGIC + gzipped, reason)

    async def park_feed(self, batch: LineBatch) -> None:
        """Return once a queue holds these feed items for the scheduler. Raises Unavailable."""
        for gzipped in await _pieces(batch):
            await self._to_dead_letter_topic(DeadLetter(self._topic, RELAYED, parked.FEED_MAGIC + gzipped))

    def accept(self, delivery: Delivery) -> asyncio.Future[None]:
        """Take a row message. The future is done once its rows are written, or are safe elsewhere."""
        message = _Message(delivery)
        if message.token in self._tokens:  # The scheduler has sent again what is held here already.
            message.safe.set_result(None)
            return message.safe
        if message.token != parked.NO_TOKEN:
            self._tokens.add(message.token)
        if message.token == parked.NO_TOKEN and self.held_bytes >= MAX_HELD_BYTES:
            self._reporter.spawn(self._pass_on(message))
        else:
            self._waiting.append(message)
            self._arrived.set()
        self.held_bytes += message.size
        return message.safe

    async def run(self, writer: BatchWriter) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            while self._waiting:
                await self._write(writer, *await self._next_group())

    async def _to_own_topic(self, data: bytes) -> bool:
        """Only a checker that knows of no scheduler parks rows where nothing but its region can get them."""
        # If what overflows cannot be passed on, more in the queue would only come back to fill this checker.
        if not self._reporter.feed and self.held_bytes < 2 * MAX_HELD_BYTES:
            for queue in self.queues:
                with suppress(Unavailable):
                    await queue.publish(self._topic, data)
                    return True
        return False

    async def _to_scheduler(self, data: bytes, reason: str) -> None:
        letter = DeadLetter(self._topic, reason, data)
        try:
            await self._to_dead_letter_topic(letter)
        except Unavailable:
            await self._reporter.scheduler.store(letter)

    async def _to_dead_letter_topic(self, letter: DeadLetter) -> None:
        failure = Unavailable("there is no durable queue")
        for queue in self.queues:
            try:
                return await queue.send_dead_letter(letter)
            except Unavailable as error:
                failure = error
        raise failure

    async def _next_group(self) -> tuple[list[_Message], LineBatch]:
        group: list[_Message] = []
        lines: list[bytes] = []
        owners: list[Owner | None] = []
        size = 0
        while self._waiting and size < GROUP_BYTES:
            group.append(message := self._waiting.popleft())
            try:
                rows = await asyncio.to_thread(parked.rows_of, message.delivery.data)
            except BadMessage as bad:
                message.dead_letters.append((message.delivery.data, str(bad)))
                continue
            lines += rows
            owners += [message] * len(rows)
            size += sum(map(len, rows))
        return group, LineBatch(await asyncio.to_thread(compress, lines), owners)

    async def _write(self, writer: BatchWriter, group: list[_Message], batch: LineBatch) -> None:
        settle = self._finish
        try:
            async with asyncio.timeout(LONGEST_HOLD_SECONDS):
                if batch.owners:
                    await writer.write([batch])
        except TimeoutError:
            settle = self._pass_on
            group += self._waiting
            self._waiting.clear()
        for message in group:
            self._reporter.spawn(settle(message))

    async def _finish(self, message: _Message) -> None:
        for data, reason in message.dead_letters:
            await self._reporter.save_dead_letter(message.delivery, self._region, data, reason)
        if message.token != parked.NO_TOKEN:
            await self._reporter.confirm(message.delivery, self._region, Written(message.token))
        self._release(message)

    async def _pass_on(self, message: _Message) -> None:
        """Move a message to the scheduler, unless its token shows that the scheduler has it."""
        if message.token == parked.NO_TOKEN:
            delivery = message.delivery
            await self._reporter.save_dead_letter(delivery, self._region, delivery.data, REASON)
        self._release(message)

    def _release(self, message: _Message) -> None:
        self.held_bytes -= message.size
        self._tokens.discard(message.token)
        message.safe.set_result(None)


async def _pieces(batch: LineBatch) -> list[bytes]:
    """The batch as gzipped pieces that each fit a message. Raises Unavailable."""
    if len(batch.gzipped) <= parked.MAX_BYTES:
        return [batch.gzipped]
    if len(batch.owners) == 1:
        raise Unavailable("a row is too large for a queue")
    return [piece for half in await asyncio.to_thread(batch.halves) for piece in await _pieces(half)]
