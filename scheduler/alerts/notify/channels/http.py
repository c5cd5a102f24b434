"""An HTTP request to a URL that is itself a secret."""

import asyncio
import ssl
from collections.abc import Callable, Mapping
from functools import cache

import httpx
import msgspec

from common.backoff import parse_retry_after
from common.clock import SECOND
from common.model.results import Json
from common.network_errors import describe
from scheduler.alerts.notify.channels.base import TIMEOUT, ChannelMessage, DeliveryError, unlogged

_BAD_CONTENT = (400, 413, 422)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def post_message(url: str, message: ChannelMessage, payload: Callable[[ChannelMessage], Json]) -> None:
    """Post a message, and again without links if it is rejected: each service has its own rules for URLs."""
    try:
        await request(url, msgspec.json.encode(payload(message)))
    except DeliveryError as error:
        if not (error.rejected and message.public_url):
            raise
        await request(url, msgspec.json.encode(payload(message._replace(public_url=""))))


async def request(
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
    method: str = "",
) -> None:
    """By default, POST a JSON body or else GET. Raises DeliveryError unless the status is 2xx."""
    method = method or ("POST" if body else "GET")
    headers = {"content-type": "application/json", **(headers or {})} if body else headers
    tls = await asyncio.to_thread(_tls)  # reading the trust store would stall the event loop
    try:
        with unlogged("httpx", "httpcore.http11", "httpcore.connection"):
            async with (
                asyncio.timeout(timeout),
                httpx.AsyncClient(verify=tls, timeout=None, headers={"user-agent": "farcheck"}) as client,
                client.stream(method, url, content=body, headers=headers) as response,
            ):
                status = response.status_code
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        raise DeliveryError("the URL is not valid", permanent=True) from None
    except (httpx.HTTPError, TimeoutError) as error:
        raise DeliveryError(describe(error)) from None
    if not response.is_success:
        raise DeliveryError(
            f"the service answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip(),
            permanent=status < 500 and status not in (408, 425, 429),
            rejected=status in _BAD_CONTENT,
            retry_after=round(SECOND * parse_retry_after(response.headers.get("retry-after", ""), 3600)),
        )
