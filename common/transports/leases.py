"""Renews the leases of a consumer's messages, and sends their acks and nacks to the broker in batches."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Protocol

from common.backoff import backoff
from common.errors import BadInput, Unavailable
from common.model.results import DeadLetter
from common.transports.leased_message import EXHAUSTED, LeasedMessage, Received, Settlement

log = logging.getLogger(__name__)

MAX_BATCH = 1000
LINGER = 0.02
"""Seconds to wait for more acks to batch."""
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 2.5
"""Seconds before a failed call to the broker is made again."""
RENEWALS_PER_LEASE = 3
"""So that a lease survives one lost renewal."""


class Broker(Protocol):
    """One consumer's connection to a queue. Every call ends in bounded time or raises Unavailable."""

    async def check(self, topic: str) -> None:
        """Return if the topic can be pulled from."""

    async def receive(self, topic: str, limit: int, *, wait: bool) -> Sequence[Received]:
        """Up to `limit` messages, or none. With `wait`, wait for some in the way that costs least."""

    async def extend(self, topic: str, messages: Sequence[LeasedMessage]) -> None: ...

    async def ack(self, topic: str, messages: Sequence[LeasedMessage]) -> None: ...

    async def retry(self, topic: str, messages: Sequence[LeasedMessage]) -> None:
        """Have them redelivered after a back-off, which spends an attempt."""

    async def requeue(self, topic: str, bodies: Sequence[bytes]) -> None:
        """Publish each as a new message."""

    async def send_dead_letter(self, letter: DeadLetter) -> None: ...

    async def abandon(self, messages: Sequence[LeasedMessage]) -> None:
        """Clean up after a consumer that has ended, leaving these messages unsettled."""


Call = Callable[[str, Sequence[LeasedMessage]], Awaitable[None]]


class Leases:
    def __init__(self, broker: Broker, lease_seconds: float) -> None:
        self._broker = broker
        self._lease_seconds = lease_seconds
        # Dicts serve as ordered sets, so that a seeded simulation repeats exactly.
        self._held: dict[LeasedMessage, None] = {}
        self._unsent: dict[Settlement, dict[LeasedMessage, None]] = {
            settlement: {} for settlement in Settlement
        }
        self._holding = asyncio.Event()
        self._settled = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._all_sent.set()

    def hold(self, source: str, received: Received) -> LeasedMessage:
        message = LeasedMessage(source, received, self._settle, self._broker.send_dead_letter)
        self._held[message] = None
        self._holding.set()
        return message

    async def flushed(self) -> None:
        await self._all_sent.wait()

    async def abandon(self) -> None:
        await self._broker.abandon(list(self._held))

    async def keep_renewing(self) -> None:
        while await self._holding.wait():
            await asyncio.sleep(self._lease_seconds / RENEWALS_PER_LEASE)
            await self._send(self._broker.extend, list(self._held))
            if not self._held:
                self._holding.clear()

    async def keep_settling(self) -> None:
        while await self._settled.wait():
            await asyncio.sleep(LINGER)
            self._settled.clear()
            for failures in count(1):
                if await self._flush():
                    break
                await asyncio.sleep(backoff(failures, FIRST_PAUSE, LONGEST_PAUSE))
            if not any(self._unsent.values()):
                self._all_sent.set()

    def _settle(self, message: LeasedMessage, settlement: Settlement) -> None:
        self._unsent[settlement][message] = None
        self._all_sent.clear()
        self._settled.set()

    async def _flush(self) -> bool:
        """Send what is waiting, and return whether the broker accepted it all."""
        # A nack spends an attempt and waits out the back-off, so work that has not failed goes back as a
        # fresh copy. The original is acked only once the copy, or the dead letter, is safe.
        await asyncio.gather(
            self._replace(Settlement.REQUEUED, self._requeue),
            self._replace(Settlement.DEAD, self._send_dead_letter),
        )
        return all(
            await asyncio.gather(
                self._finish(Settlement.DONE, self._broker.ack),
                self._finish(Settlement.RETRY, self._broker.retry),
            )
        )

    async def _replace(self, settlement: Settlement, copy: Call) -> None:
        messages = list(self._unsent[settlement])
        copied = set(await self._send(copy, messages))
        for message in messages:
            del self._unsent[settlement][message]
            self._unsent[Settlement.DONE if message in copied else Settlement.RETRY][message] = None

    async def _finish(self, settlement: Settlement, call: Call) -> bool:
        messages = list(self._unsent[settlement])
        sent = await self._send(call, messages)
        for message in sent:
            del self._unsent[settlement][message], self._held[message]
        return len(sent) == len(messages)

    async def _requeue(self, topic: str, messages: Sequence[LeasedMessage]) -> None:
        await self._broker.requeue(topic, [message.data for message in messages])

    async def _send_dead_letter(self, _: str, messages: Sequence[LeasedMessage]) -> None:
        for message in messages:
            await message.dead_letter(message.data, EXHAUSTED)

    async def _send(self, call: Call, messages: list[LeasedMessage]) -> list[LeasedMessage]:
        """Make the call in batches, side by side. Returns the messages for which it worked."""

        async def send(topic: str, batch: list[LeasedMessage]) -> list[LeasedMessage]:
            try:
                await call(topic, batch)
            except (Unavailable, BadInput) as error:
                log.warning("could not ack, nack or renew %d messages of %s: %s", len(batch), topic, error)
                return []
            return batch

        by_topic = defaultdict(list)
        for message in messages:
            by_topic[message.source].append(message)
        batches = await asyncio.gather(
            *(
                send(topic, group[start : start + MAX_BATCH])
                for topic, group in by_topic.items()
                for start in range(0, len(group), MAX_BATCH)
            )
        )
        return [message for batch in batches for message in batch]
