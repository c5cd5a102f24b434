"""Tinybird's Events API, which the scheduler serves too."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

import httpx
import msgspec

from common.backoff import parse_retry_after
from common.network_errors import describe
from common.tasks import running

LONGEST_RETRY_AFTER = 300
ASK_AFTER = 1
"""How many seconds a write waits before it asks whether its scheduler is running at all."""
HEALTH_TIMEOUT = 2


class TryLater(Exception):
    """The write failed for a reason outside the batch, so it can be sent again as it is."""

    def __init__(self, message: str, *, after: float = 0, throttled: bool = False) -> None:
        super().__init__(message)
        self.after = after
        self.throttled = throttled


class Rejected(Exception):
    """The sink refuses the batch's size, or something in it."""


class Sink(Protocol):
    async def write(self, gzipped: bytes) -> int:
        """Return once the lines are stored, with the number that the sink quarantined."""

    async def close(self) -> None: ...


class _Reply(msgspec.Struct):
    successful_rows: int
    quarantined_rows: int


_HINTS = {
    401: "the token was refused",
    403: "the token was refused",
    404: "no such workspace or data source at this URL",
    429: "rate limited",
}


class EventsApi:
    def __init__(self, url: str, datasource: str, authorization: str) -> None:
        self._health_url = f"{url.rstrip('/')}/health"
        self._url = httpx.URL(f"{url.rstrip('/')}/v0/events", params={"name": datasource, "wait": "true"})
        self._client = httpx.AsyncClient(
            headers={
                "Authorization": authorization,
                "Content-Type": "application/x-ndjson",
                "Content-Encoding": "gzip",
            },
            timeout=httpx.Timeout(30, connect=5),
            limits=httpx.Limits(keepalive_expiry=30),
            trust_env=self._url.scheme == "https",  # a proxy could read the token in plain HTTP
        )

    async def write(self, gzipped: bytes) -> int:
        try:
            response = await self._client.post(self._url, content=gzipped)
        except (httpx.HTTPError, OSError) as error:  # httpx lets an SSLError in mid-reply through.
            raise TryLater(f"cannot reach {self._url.host}: {describe(error)}") from None
        status = response.status_code
        answered = f"{self._url.host} answered {status}"
        # A 422 may be partly written. Sending it again is safe, since both stores keep one row an id.
        if status in (400, 413, 422):
            raise Rejected(answered)
        if status != 200:
            raise TryLater(
                f"{answered} ({_HINTS.get(status, response.reason_phrase)})",
                after=parse_retry_after(response.headers.get("Retry-After", ""), LONGEST_RETRY_AFTER),
                throttled=status == 429,
            )
        try:
            return msgspec.json.decode(response.content, type=_Reply).quarantined_rows
        except (ValueError, RecursionError):
            raise TryLater(f"{answered}, but not as the Events API does") from None

    async def watch(self) -> None:
        """Raise TryLater once a scheduler falls silent, as a paused one does. A slow one still answers."""
        while True:
            await asyncio.sleep(ASK_AFTER)
            try:
                await self._client.get(self._health_url, timeout=HEALTH_TIMEOUT)
            except (httpx.HTTPError, OSError):
                raise TryLater(f"{self._url.host} does not answer") from None

    async def close(self) -> None:
        await self._client.aclose()


class AnyScheduler:
    """Writes to one of several schedulers, and moves on to the next when that one fails."""

    def __init__(self, schedulers: Sequence[EventsApi]) -> None:
        self._schedulers = schedulers
        self._current = 0

    async def write(self, gzipped: bytes) -> int:
        first, count = self._current, len(self._schedulers)
        for position in [(first + step) % count for step in range(count)]:
            try:
                async with running(self._schedulers[position].watch()):
                    return await self._schedulers[position].write(gzipped)
            except TryLater as error:
                failure = error
                if self._current == position:  # The caller may give up before the next one has answered.
                    self._current = (position + 1) % count
        raise failure

    async def close(self) -> None:
        await asyncio.gather(*(scheduler.close() for scheduler in self._schedulers))


def scheduler_sink(urls: Sequence[str], datasource: str, secret: str) -> Sink:
    schedulers = [EventsApi(url, datasource, f"Basic {secret}") for url in urls]
    return AnyScheduler(schedulers) if len(schedulers) > 1 else schedulers[0]
