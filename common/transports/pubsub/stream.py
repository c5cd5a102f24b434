"""A streaming pull that waits for one message, and stays open until that message is settled.

Pub/Sub may deliver again what a closed stream had brought. An open one brings no more, since it may have
only one message outstanding.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack

from google.api_core import exceptions
from google.api_core.gapic_v1.routing_header import to_grpc_metadata
from google.pubsub_v1 import ReceivedMessage, StreamingPullRequest, SubscriberAsyncClient

from common.errors import Unavailable
from common.tasks import wait_for
from common.transports.pubsub.api import SHORTEST_DEADLINE, PubSubApi

CLOSE_TIMEOUT = 0.5
HEALTHY_AFTER = 1.0
"""Seconds after which a stream that ends is taken to have worked."""


class Stream:
    def __init__(self, api: PubSubApi, topic: str, lease_seconds: int) -> None:
        self._api = api
        self._path = api.subscription(topic)
        self._lease = lease_seconds
        self._messages: Sequence[ReceivedMessage] = ()
        self._unwanted: list[ReceivedMessage] = []
        self._failure: Unavailable | None = None
        self._answered = asyncio.Event()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self._answered.set())

    async def messages(self) -> Sequence[ReceivedMessage]:
        """The first that come, or none if the server ended a healthy stream. Raises Unavailable."""
        try:
            await self._answered.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if not self._messages:
            await self._task
            if self._failure:
                raise self._failure
        return self._messages

    async def close(self) -> list[ReceivedMessage]:
        """Returns any messages that it brought after the first, for the caller to give back."""
        self._closing.set()
        try:
            await asyncio.wait([self._task], timeout=CLOSE_TIMEOUT)
        finally:
            self._task.cancel()
        return self._unwanted

    async def _run(self) -> None:
        try:
            async with self._api.use(self._path) as clients:
                await self._listen_until_ended(clients.subscriber)
        except Unavailable as error:
            self._failure = error
        finally:
            self._closing.set()

    async def _listen_until_ended(self, client: SubscriberAsyncClient) -> None:
        loop = asyncio.get_running_loop()
        healthy_at = loop.time() + HEALTHY_AFTER
        try:
            await self._listen(client)
        except TimeoutError:
            raise Unavailable(f"{self._path}: the stream went silent") from None
        except exceptions.ServiceUnavailable:
            # Pub/Sub ends healthy streams with UNAVAILABLE. In an outage the next one fails at once.
            if loop.time() <= healthy_at:
                raise
        if loop.time() <= healthy_at:
            raise Unavailable(f"{self._path}: the stream was closed at once")

    async def _listen(self, client: SubscriberAsyncClient) -> None:
        routing = [to_grpc_metadata({"subscription": self._path})]  # type: ignore[no-untyped-call]
        async with asyncio.timeout(3 * self._lease) as watchdog, AsyncExitStack() as stack:
            stream = await client.streaming_pull(self._requests(), retry=None, timeout=None, metadata=routing)
            stack.callback(stream.cancel)  # type: ignore[attr-defined]
            async for reply in stream:
                watchdog.reschedule(asyncio.get_running_loop().time() + 3 * self._lease)
                if self._messages:
                    self._unwanted += reply.received_messages
                elif reply.received_messages:
                    self._messages = reply.received_messages
                    self._answered.set()
                if self._unwanted:
                    self._closing.set()

    async def _requests(self) -> AsyncIterator[StreamingPullRequest]:
        yield StreamingPullRequest(
            subscription=self._path,
            stream_ack_deadline_seconds=max(self._lease, SHORTEST_DEADLINE),
            max_outstanding_messages=1,
            protocol_version=1,
        )
        while not await wait_for(self._closing, 2 * self._lease):
            yield StreamingPullRequest()  # A ping, to which a live server replies.
