"""Google's Pub/Sub clients, the names of resources, and publishing.

Every call passes `retry=None`: its caller retries, and reports the outage meanwhile.
"""

from collections.abc import Iterator, Mapping, Sequence

import grpc
from google.pubsub_v1 import PublisherAsyncClient, PubsubMessage, SubscriberAsyncClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcAsyncIOTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcAsyncIOTransport

from common.errors import BadInput
from common.settings import QueueSettings
from common.transports.gcp import GoogleService

MAX_PUBLISH_MESSAGES = 1000
MAX_PUBLISH_BYTES = 9_900_000
"""Pub/Sub's 10 MB, less room for framing and attributes."""
PUBLISH_TIMEOUT = 10.0
SHORTEST_DEADLINE = 10
"""The least, in seconds, that a subscription or stream accepts as its ack deadline."""


class Clients:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.publisher = PublisherAsyncClient(transport=PublisherGrpcAsyncIOTransport(channel=channel))
        self.subscriber = SubscriberAsyncClient(transport=SubscriberGrpcAsyncIOTransport(channel=channel))


class PubSubApi(GoogleService[Clients]):
    def __init__(self, settings: QueueSettings) -> None:
        super().__init__("pubsub.googleapis.com", settings.pubsub_emulator_host, settings, Clients)
        self._project = f"projects/{settings.gcp_project_id}"

    def topic(self, name: str) -> str:
        return f"{self._project}/topics/{name}"

    def subscription(self, name: str) -> str:
        return f"{self._project}/subscriptions/{name}"

    async def publish(
        self, topic: str, bodies: Sequence[bytes], attributes: Mapping[str, str] | None = None
    ) -> None:
        path = self.topic(topic)
        async with self.use(path) as clients:
            # One request after another, so that the soonest work is also the first to be delivered.
            for batch in list(_batches(bodies)):
                messages = [PubsubMessage(data=body, attributes=attributes) for body in batch]
                request = {"topic": path, "messages": messages}
                await clients.publisher.publish(request, retry=None, timeout=PUBLISH_TIMEOUT)


def _batches(bodies: Sequence[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for body in bodies:
        if len(body) > MAX_PUBLISH_BYTES:
            raise BadInput(f"a message of {len(body)} bytes is over Pub/Sub's limit of {MAX_PUBLISH_BYTES}")
        if len(batch) == MAX_PUBLISH_MESSAGES or size + len(body) > MAX_PUBLISH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(body)
        size += len(body)
    if batch:
        yield batch
