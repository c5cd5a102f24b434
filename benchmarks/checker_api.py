"""What a request to the checker's HTTP API costs a real `farcheck checker` process, probe and row included.

The client, the target and the sink share this process, and a stored check waits for the writer's next
flush, so the rate is a floor. The CPU is the checker's alone.
"""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from itertools import count
from typing import Any

import aiohttp
import msgspec
import uvloop
from aiohttp import web

from benchmarks.processes import cpu_seconds
from checker.api.routes import ON_DEMAND_BURST
from common.clock import wall_clock
from common.model import packs
from common.model.spec import HttpRequest, Spec
from common.transports.base import PUSH_PATH
from common.web import json_response, serving
from tests.support.waiting import reserved_port

SECRET = "benchmark"
WAVE = 50
"""How many requests start together: fewer than fit in a listening socket's backlog."""
_ids = count()


async def _target(request: web.Request) -> web.Response:
    return web.Response(text="ok")


async def _sink(request: web.Request) -> web.Response:
    return json_response({"successful_rows": (await request.read()).count(b"\n"), "quarantined_rows": 0})


def _check(url: str, size: int) -> bytes:
    """An ordinary check has 3 headers, 2 assertions and a body of 200 bytes."""
    check = {
        "monitorId": str(next(_ids)),
        "url": url,
        "method": "POST",
        "body": "x" * 200 * size,
        "headers": [{"key": f"X-Header-{n}", "value": f"the-value-of-{n}"} for n in range(3 * size)],
        "assertions": [{"type": "status", "compare": "lt", "target": 300 + n} for n in range(2 * size)],
    }
    return msgspec.json.encode(check)


def _pack(url: str, checks: int) -> bytes:
    lines = [packs.encode_spec(Spec(str(next(_ids)), HttpRequest(url))) for _ in range(checks)]
    return packs.pack(packs.Header("ams", wall_clock()), lines)


def _cases(url: str, requests: int) -> list[tuple[str, str, int, Callable[[], bytes] | None]]:
    push = f"{PUSH_PATH}?topic=checker-ams"
    pings = ON_DEMAND_BURST // 2 - 1
    return [
        ("health", "/health", requests, None),
        ("metrics", "/metrics", requests // 10, None),
        ("ping", "/ping/ams", pings, lambda: _check(url, 1)),
        ("ping, 10x the size", "/ping/ams", pings, lambda: _check(url, 10)),
        ("check", "/checker", requests, lambda: _check(url, 1)),
        ("check, 10x the size", "/checker", requests, lambda: _check(url, 10)),
        ("check, 10x as many", "/checker", requests * 10, lambda: _check(url, 1)),
        ("pack of 10", push, requests // 10, lambda: _pack(url, 10)),
        ("pack of 100", push, requests // 10, lambda: _pack(url, 100)),
    ]


async def _accepted(port: int) -> None:
    """Return once the checker has got to a new connection, and so to all those before it."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write_eof()
    await reader.read()
    writer.close()


async def _run_cases(
    session: aiohttp.ClientSession, pid: int, port: int, url: str, requests: int
) -> dict[str, Any]:
    async def send(path: str, body: bytes | None) -> None:
        async with session.request("POST" if body else "GET", path, data=body) as response:
            text = await response.read()
            assert response.status == 200, text

    await send("/metrics", None)
    await send("/ping/ams", _check(url, 1))
    figures = {}
    for name, path, times, make in _cases(url, requests):
        bodies = [make() if make else None for _ in range(times)]
        cpu, wall = cpu_seconds(pid), time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for start in range(0, times, WAVE):
                for body in bodies[start : start + WAVE]:
                    group.create_task(send(path, body))
                await _accepted(port)
        cpu, wall = cpu_seconds(pid) - cpu, time.perf_counter() - wall
        figures[name] = {"requests": times, "per_second": times / wall, "cpu_us": cpu / times * 1e6}
    return figures


async def _measure(requests: int) -> dict[str, Any]:
    app = web.Application(client_max_size=20 << 20)
    app.add_routes([web.post("/v0/events", _sink), web.route("*", "/", _target)])
    port = reserved_port()
    async with serving(app, "127.0.0.1", 0) as own_port:
        url = f"http://127.0.0.1:{own_port}"
        env = {"PATH": os.defpath, "REGION": "ams", "CRON_SECRET": SECRET, "SCHEDULER_URL": url}
        env |= {"PORT": str(port), "ALLOW_PRIVATE_TARGETS": "true"}
        checker = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "farcheck", "checker", env=env, stderr=asyncio.subprocess.PIPE
        )
        try:
            assert b"serving at" in (line := await checker.stderr.readline()), line
            async with aiohttp.ClientSession(
                f"http://127.0.0.1:{port}",
                headers={"Authorization": f"Basic {SECRET}"},
                connector=aiohttp.TCPConnector(limit=0),
            ) as session:
                return await _run_cases(session, checker.pid, port, url, requests)
        finally:
            checker.terminate()
            await checker.communicate()


def measure(requests: int = 300) -> dict[str, Any]:
    return uvloop.run(_measure(requests))


if __name__ == "__main__":
    print(f"{'':22} {'requests':>9} {'a second':>9} {'CPU us each':>12}")
    for case, row in measure(*map(int, sys.argv[1:])).items():
        print("{:22} {requests:9,} {per_second:9,.0f} {cpu_us:12,.0f}".format(case, **row))
