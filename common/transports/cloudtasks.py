"""Google Cloud Tasks, which POSTs each message to a checker. `push.py` is the receiving end."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from urllib.parse import urlencode

import grpc
from google.api_core.exceptions import AlreadyExists
from google.cloud import tasks_v2
from google.cloud.tasks_v2.services.cloud_tasks.transports import CloudTasksGrpcAsyncIOTransport

from common.clock import SECOND
from common.errors import BadInput
from common.providers import PROVIDERS
from common.settings import QueueSettings
from common.transports.base import DRY_RUN, MAX_DELIVERY_ATTEMPTS, PUSH_PATH, Consumer, Message, all_topics
from common.transports.gcp import GoogleService

EARLY = 5 * SECOND
"""How long before its first check a message is sent, so that dispatching makes nothing late."""
DISPATCH_DEADLINE = timedelta(minutes=30)
"""The most allowed. A checker responds only when the rows are written or parked, however long that takes."""
RETRY_FOR = timedelta(hours=1)
LONGEST_RETRY_PAUSE = timedelta(minutes=1)
"""Every attempt is billed, so a region that is down is not tried more often."""
MAX_BODY_BYTES = 1_000_000
MAX_QUEUE_ID = 100
PARALLEL_CREATES = 32
CALL_TIMEOUT = 20.0

_URL_ENTRY = re.compile(r"(?:([^=:/\s]+)\s*=\s*)?(https?://[^\s/?#]+[^\s?#]*)")


def queue_id(topic: str) -> str:
    """Letters, digits and hyphens only. A name that had to change gets a hash, so that no two collide."""
    legal = re.sub(r"[^A-Za-z0-9-]", "-", topic)[:MAX_QUEUE_ID]
    digest = sha256(topic.encode()).hexdigest()[:8]
    return legal if legal == topic else f"{legal[: MAX_QUEUE_ID - 9]}-{digest}"


def _host_and_code(region: str) -> tuple[str, str]:
    host, _, code = region.partition("_")
    return (host, code) if code and host in PROVIDERS else ("fly", region)


def _parse_urls(text: str) -> dict[str, str]:
    urls = {}
    for position, entry in enumerate(text.split(","), 1):
        if not (match := _URL_ENTRY.fullmatch(entry.strip())):
            raise BadInput(
                f"entry {position} of CHECKER_URL is not an http(s) URL without a query; "
                "write it like https://a.example,koyeb=https://b.example"
            )
        urls[match[1] or ""] = match[2].rstrip("/")
    return urls


def _client(channel: grpc.aio.Channel) -> tasks_v2.CloudTasksAsyncClient:
    return tasks_v2.CloudTasksAsyncClient(transport=CloudTasksGrpcAsyncIOTransport(channel=channel))


class CloudTasksTransport:
    def __init__(self, settings: QueueSettings) -> None:
        emulator = settings.cloudtasks_emulator_host
        self._service = GoogleService("cloudtasks.googleapis.com", emulator, settings, _client)
        if not settings.cloudtasks_location:
            raise BadInput("set CLOUDTASKS_LOCATION, such as europe-west1, to use the cloudtasks transport")
        self._settings = settings
        self._urls = _parse_urls(settings.checker_url) if settings.checker_url else {}
        self._location = f"projects/{settings.gcp_project_id}/locations/{settings.cloudtasks_location}"

    async def publish(self, region: str, topic: str, messages: Sequence[Message]) -> None:
        if any(len(message.data) > MAX_BODY_BYTES for message in messages):
            raise BadInput(f"a message is over Cloud Tasks' limit of {MAX_BODY_BYTES} bytes")
        url, headers = self._target(region, topic)
        queue, remaining = self._queue(topic), iter(messages)

        async def create() -> None:
            async with self._service.use(queue) as client:
                for message in remaining:
                    task = _task(queue, url, headers, message)
                    with suppress(AlreadyExists):
                        await client.create_task(parent=queue, task=task, timeout=CALL_TIMEOUT)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(PARALLEL_CREATES, len(messages))):
                    workers.create_task(create())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    def consumer(self, topics: Sequence[str]) -> Consumer:
        raise BadInput("Cloud Tasks cannot be pulled from: it pushes to the checker's HTTP API")

    async def provision(self, regions: Sequence[str], *, dry_run: bool = False) -> list[str]:
        return [
            f"queue {queue_id(topic)}: {DRY_RUN if dry_run else await self._provision(topic)}"
            for topic in all_topics(regions)
        ]

    async def close(self) -> None:
        await self._service.close()

    def _queue(self, topic: str) -> str:
        return f"{self._location}/queues/{queue_id(topic)}"

    def _target(self, region: str, topic: str) -> tuple[str, dict[str, str]]:
        host, code = _host_and_code(region)
        if not (base := self._urls.get(region) or self._urls.get(host) or self._urls.get("")):
            raise BadInput(f"set CHECKER_URL: Cloud Tasks has no URL to push to for region {region}")
        if not self._settings.cron_secret:
            raise BadInput("set CRON_SECRET: checkers refuse what Cloud Tasks pushes without it")
        headers = {
            "Authorization": f"Basic {self._settings.cron_secret}",
            "Content-Type": "application/octet-stream",
            **dict.fromkeys(PROVIDERS[host].headers, code),
        }
        return f"{base}{PUSH_PATH}?{urlencode({'topic': topic})}", headers

    async def _provision(self, topic: str) -> str:
        name = self._queue(topic)
        # Retrying stops only when both the attempts and the duration are used up.
        retries = tasks_v2.RetryConfig(
            max_attempts=MAX_DELIVERY_ATTEMPTS,
            max_retry_duration=RETRY_FOR,
            min_backoff=timedelta(seconds=self._settings.retry_seconds),
            max_backoff=LONGEST_RETRY_PAUSE,
            max_doublings=16,
        )
        limits = tasks_v2.RateLimits(max_dispatches_per_second=500, max_concurrent_dispatches=5000)
        queue = tasks_v2.Queue(name=name, retry_config=retries, rate_limits=limits)
        async with self._service.use(name) as client:
            with suppress(AlreadyExists):
                await client.create_queue(parent=self._location, queue=queue, timeout=CALL_TIMEOUT)
                return "created"
            update = {"queue": queue, "update_mask": {"paths": ["retry_config", "rate_limits"]}}
            await client.update_queue(update, timeout=CALL_TIMEOUT)
        return "updated"


def _task(queue: str, url: str, headers: dict[str, str], message: Message) -> tasks_v2.Task:
    # A hash, because names that share a prefix slow the queue down.
    name = f"{queue}/tasks/{sha256(message.key.encode()).hexdigest()}" if message.key else ""
    return tasks_v2.Task(
        name=name,
        schedule_time=datetime.fromtimestamp(max(message.due - EARLY, 0) / SECOND, UTC),
        dispatch_deadline=DISPATCH_DEADLINE,
        http_request=tasks_v2.HttpRequest(
            url=url, http_method=tasks_v2.HttpMethod.POST, headers=headers, body=message.data
        ),
    )
