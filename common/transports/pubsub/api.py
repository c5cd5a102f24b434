"""Calls to Pub/Sub: google-cloud-pubsub's messages, sent over grpc.aio."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any
from urllib.parse import urlencode

import grpc

from common.errors import BadInput
from common.settings import QueueSettings
from common.transports.gcp import Endpoint, GoogleError

MAX_PUBLISH_MESSAGES = 1000
MAX_PUBLISH_BYTES = 9_900_000
"""Pub/Sub's 10 MB, less room for framing and attributes."""
CALL_TIMEOUT = 10.0
SHORTEST_DEADLINE = 10
"""The least, in seconds, that a subscription or stream accepts as its ack deadline."""


class _Messages:
    """The library's message types, as plain protobuf classes, without its clients.

    Importing `google.pubsub_v1` loads every client and their REST and auth stacks, which would take a
    checker past its memory budget. So the parent packages stand empty while the one module loads.
    """

    def __init__(self) -> None:
        emptied = []
        for name in ("google.pubsub_v1", "google.pubsub_v1.types"):
            if name not in sys.modules and (spec := find_spec(name)):
                sys.modules[name] = module_from_spec(spec)
                emptied.append(name)
        try:
            self._module = import_module("google.pubsub_v1.types.pubsub")
        finally:
            for name in emptied:
                del sys.modules[name]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name).pb()


pb = _Messages()


def routing(request: Any, path: str) -> tuple[tuple[str, str]]:
    """The header by which Google's front end finds the resource without reading the request."""
    first = request.DESCRIPTOR.fields_by_number[1]  # Every request that we send names its resource there.
    field = f"{first.name}.name" if first.message_type else first.name
    return (("x-goog-request-params", urlencode({field: path}, safe="/")),)


class Api:
    def __init__(self, settings: QueueSettings) -> None:
        self.endpoint = Endpoint("pubsub.googleapis.com", settings.pubsub_emulator_host, settings)
        self._project = f"projects/{settings.gcp_project_id}"

    def topic(self, name: str) -> str:
        return f"{self._project}/topics/{name}"

    def subscription(self, name: str) -> str:
        return f"{self._project}/subscriptions/{name}"

    async def call(self, method: str, path: str, request: Any, *, timeout: float = CALL_TIMEOUT) -> bytes:
        """Call a method, such as `pubsub.v1.Publisher/Publish`, on the resource at `path`."""
        channel = await self.endpoint.channel()
        try:
            reply: bytes = await channel.unary_unary(f"/google.{method}")(
                request.SerializeToString(), timeout=timeout, metadata=routing(request, path)
            )
        except grpc.aio.AioRpcError as error:
            raise GoogleError(path, error.code(), error.details()) from None
        return reply

    async def publish(
        self, topic: str, bodies: Sequence[bytes], attributes: Mapping[str, str] | None = None
    ) -> None:
        path = self.topic(topic)
        # One request after another, so that the soonest work is also the first to be delivered.
        for batch in list(_batches(bodies)):
            messages = [pb.PubsubMessage(data=body, attributes=attributes) for body in batch]
            await self.call(
                "pubsub.v1.Publisher/Publish", path, pb.PublishRequest(topic=path, messages=messages)
            )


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
