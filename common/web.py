"""What the scheduler's and the checker's HTTP servers share."""

import asyncio
import hmac
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from common.connections import ConnectionLimiter, connection_of
from common.descriptors import raise_descriptor_limit
from common.errors import BadInput
from common.hosts import with_port

if TYPE_CHECKING:
    from prometheus_client import Metric

MAX_CONNECTIONS = 16_384
BACKLOG = 4096


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp quotes a request that it cannot parse, whose path or headers may hold a token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "%s: %s", (record.getMessage(), type(error).__name__)
        record.exc_info = None
    return True


logging.getLogger("aiohttp.server").addFilter(_without_request_text)


def same_secret(given: str, secret: str) -> bool:
    return bool(secret) and hmac.compare_digest(os.fsencode(given), os.fsencode(secret))


def has_secret(request: web.Request, secret: str) -> bool:
    """Machines send `Basic <secret>`. Prometheus and Tinybird's clients can send only `Bearer`.

    A connection that shows the secret is kept when the server has to close some.
    """
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    shown = scheme.lower() in ("basic", "bearer") and same_secret(given.strip(), secret)
    if shown and (connection := connection_of(request)):
        connection.trust()
    return shown


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def error_response(status: int, message: str) -> web.Response:
    return json_response({"error": message}, status)


def readiness_response(problems: list[str]) -> web.Response:
    return json_response({"ready": not problems, "problems": problems}, 503 if problems else 200)


def metrics_response(metrics: Iterable["Metric"], more: bytes = b"") -> web.Response:
    """`more` is further metrics, as text."""
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest

    class Snapshot:
        def collect(self) -> list["Metric"]:
            return [*metrics, *PROCESS_COLLECTOR.collect()]

    headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    response = web.Response(
        body=generate_latest(Snapshot()) + more, headers=headers, zlib_executor_size=2**16
    )
    response.enable_compression()
    return response


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{with_port(host, port)}"


async def _listen(limiter: ConnectionLimiter, host: str, port: int) -> asyncio.Server:
    """Either wildcard takes both families: Fly's proxy comes by IPv4, and its private network by IPv6."""
    loop = asyncio.get_running_loop()
    if host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6():
        both = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return await loop.create_server(limiter, sock=both, backlog=BACKLOG)
    return await loop.create_server(limiter, host, port, backlog=BACKLOG)


@asynccontextmanager
async def serving(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Serve for the length of the block. Gives the port, which matters when 0 was asked for."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    # The other descriptors are for probes, databases and alerts.
    limiter = ConnectionLimiter(runner.server, min(raise_descriptor_limit() // 4, MAX_CONNECTIONS))
    try:
        try:
            listener = await _listen(limiter, host, port)
        except OSError as error:
            raise BadInput(f"cannot listen on {host}:{port} ({error.strerror}); set PORT or HOST") from None
        with closing(listener):
            yield listener.sockets[0].getsockname()[1]
    finally:
        await runner.cleanup()
