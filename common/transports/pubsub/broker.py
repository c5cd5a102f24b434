"""Pulling from Pub/Sub.

An idle consumer waits on a stream, which is not billed, for the first message of a burst. It takes
the rest with unary pulls, because only they let it choose how many it gets each time.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from google.api_core import exceptions
from google.pubsub_v1 import PullRequest, ReceivedMessage, SubscriberAsyncClient

from common.model.results import DeadLetter
from common.transports.base import DEAD_LETTER_TOPIC
from common.transports.leased_message import EXHAUSTED, NO_REASON, LeasedMessage, Received
from common.transports.pubsub.api import PubSubApi
from common.transports.pubsub.stream import Stream

PULL_TIMEOUT = 90.0
"""Longer than Pub/Sub holds a pull, since a message that it gives to an expired one waits out its lease."""
EMULATOR_PULL_TIMEOUT = 5.0
"""Short, because the emulator goes on serving the pull of a consumer that has died."""
_GONE = (exceptions.NotFound, exceptions.InvalidArgument)
"""The ack ids, or their subscription, no longer exist. Sending them again would spoil every later batch."""


class PubSubBroker:
    def __init__(self, api: PubSubApi, lease_seconds: int, *, streaming: bool) -> None:
        self._api = api
        self._lease = lease_seconds
        self._timeout = max(lease_seconds / 3, 2)
        self._streaming = streaming
        self._pull_timeout = PULL_TIMEOUT if streaming else EMULATOR_PULL_TIMEOUT
        self._in_burst: set[str] = set()
        self._streams: dict[str, Stream] = {}
        """By the ack id of the message that each has brought."""

    async def check(self, topic: str) -> None:
        async with self._subscription(topic) as (client, path):
            # The subscriber role may pull but not look. If pulling is denied too, the pull will say so.
            with suppress(exceptions.PermissionDenied):
                await client.get_subscription(subscription=path, retry=None, timeout=self._lease)

    async def receive(self, topic: str, limit: int, *, wait: bool) -> Sequence[Received]:
        streams = wait and self._streaming and topic not in self._in_burst
        # A pull may bring less than is waiting, so only an empty one ends a burst.
        self._in_burst.discard(topic)
        if messages := await (self._stream(topic) if streams else self._pull(topic, limit)):
            self._in_burst.add(topic)
        return [_received(topic, message) for message in messages]

    async def extend(self, topic: str, messages: Sequence[LeasedMessage]) -> None:
        await self._set_deadline(topic, [message.receipt for message in messages], self._lease)

    async def ack(self, topic: str, messages: Sequence[LeasedMessage]) -> None:
        await self._acknowledge(topic, ids := [message.receipt for message in messages])
        await self._close_streams(topic, ids)

    async def retry(self, topic: str, messages: Sequence[LeasedMessage]) -> None:
        await self._close_streams(topic, ids := [message.receipt for message in messages])
        await self._set_deadline(topic, ids, 0)

    async def requeue(self, topic: str, bodies: Sequence[bytes]) -> None:
        await self._api.publish(topic, bodies)

    async def send_dead_letter(self, letter: DeadLetter) -> None:
        attributes = {"topic": letter.topic, "reason": letter.reason}
        await self._api.publish(DEAD_LETTER_TOPIC, [letter.data], attributes)

    async def abandon(self, messages: Sequence[LeasedMessage]) -> None:
        """Pub/Sub redelivers them when their leases end, at the latest."""
        streams, self._streams = self._streams.values(), {}
        await asyncio.gather(*(stream.close() for stream in streams))

    @asynccontextmanager
    async def _subscription(self, topic: str) -> AsyncIterator[tuple[SubscriberAsyncClient, str]]:
        path = self._api.subscription(topic)
        async with self._api.use(path) as clients:
            yield clients.subscriber, path

    async def _acknowledge(self, topic: str, ids: list[str]) -> None:
        async with self._subscription(topic) as (client, path):
            with suppress(*_GONE):
                await client.acknowledge(subscription=path, ack_ids=ids, retry=None, timeout=self._timeout)

    async def _set_deadline(self, topic: str, ids: list[str], seconds: int) -> None:
        async with self._subscription(topic) as (client, path):
            request = {"subscription": path, "ack_ids": ids, "ack_deadline_seconds": seconds}
            with suppress(*_GONE):
                await client.modify_ack_deadline(request, retry=None, timeout=self._timeout)

    async def _pull(self, topic: str, limit: int) -> Sequence[ReceivedMessage]:
        async with self._subscription(topic) as (client, path):
            with suppress(exceptions.DeadlineExceeded):
                request = PullRequest(subscription=path, max_messages=limit)
                return (await client.pull(request, retry=None, timeout=self._pull_timeout)).received_messages
        await self.check(topic)  # An empty topic and a dead connection look alike.
        return []

    async def _stream(self, topic: str) -> Sequence[ReceivedMessage]:
        stream = Stream(self._api, topic, self._lease)
        messages = await stream.messages()
        self._streams |= {message.ack_id: stream for message in messages}
        return messages

    async def _close_streams(self, topic: str, ack_ids: Iterable[str]) -> None:
        """An ack makes room for another message, which a stream may bring before it has closed."""
        streams = [self._streams.pop(id_) for id_ in self._streams.keys() & ack_ids]
        for unwanted in filter(None, await asyncio.gather(*(stream.close() for stream in streams))):
            ids = [each.ack_id for each in unwanted]
            if topic == DEAD_LETTER_TOPIC:  # Attempts do not count there, and a copy would lack the reason.
                await self._set_deadline(topic, ids, 0)
            else:
                await self.requeue(topic, [each.message.data for each in unwanted])
                await self._acknowledge(topic, ids)


def _received(topic: str, received: ReceivedMessage) -> Received:
    attributes, reason = received.message.attributes, ""
    if topic == DEAD_LETTER_TOPIC:
        source = attributes.get("CloudPubSubDeadLetterSourceSubscription", "").rpartition("/")[2]
        topic = source or attributes.get("topic", topic)
        reason = EXHAUSTED if source else attributes.get("reason", NO_REASON)
    return Received(received.ack_id, topic, received.message.data, received.delivery_attempt or 1, reason)
