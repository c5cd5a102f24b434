"""Heartbeat monitors under a real `farcheck up`: their cost at rest, and the calls that it takes a second.

JOBS and LOAD_SECONDS in the environment make it smaller. The callers share the machine.
"""

import asyncio
import os
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import uvloop

from benchmarks.processes import cores, cpu_seconds, percentile, rss_mib, running
from tests.support.postgres import PostgresServer
from tests.support.programs import environment
from tests.support.waiting import reserved_port

JOBS = int(os.environ.get("JOBS", 10_000))
SECONDS = int(os.environ.get("LOAD_SECONDS", 10))


def _token(number):
    return f"benchmark-token-{number}"


async def _load(url, pid, callers, token_of):
    """Each caller calls again as soon as it has its answer, on a new connection as curl would."""
    numbers, times, refused = count(), [], 0
    cpu, end = cpu_seconds(pid), time.monotonic() + SECONDS

    async def caller():
        nonlocal refused
        while (began := time.monotonic()) < end:
            async with session.post(f"{url}/{token_of(next(numbers))}", data=b"42 files copied") as answer:
                refused += answer.status != 200
            times.append((time.monotonic() - began) * 1000)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        await asyncio.gather(*(caller() for _ in range(callers)))
    return {
        "calls a second": len(times) / SECONDS,
        "refused": refused,
        "ms, median": percentile(times, 0.5),
        "ms, p99": percentile(times, 0.99),
        "CPU ms a call": (cpu_seconds(pid) - cpu) * 1000 / len(times),
    }


def _measure(folder, jobs, database_url="", *, at_rest_only=False):
    lines = (
        f"  j{n}: {{kind: heartbeat, heartbeat: {{every: 1h, token: {_token(n)}}}}}\n" for n in range(jobs)
    )
    (folder / "m.yaml").write_text(f"monitors:\n{''.join(lines)}")
    port = reserved_port()
    env = environment(folder, {"PORT": port, "DATA_DIR": folder, "DATABASE_URL": database_url})
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-m", "farcheck", "up", "m.yaml"]
    with running(command, core=cores()[0], port=port, env=env, cwd=folder, **quiet) as up:
        time.sleep(10)
        cpu = cpu_seconds(up.pid)
        time.sleep(60)  # Every job repeats its verdict once in this time.
        figures = {"% of a core at rest": (cpu_seconds(up.pid) - cpu) / 60 * 100, "MiB": rss_mib(up.pid)}
        loads = {
            "1 caller": (1, lambda n: _token(n % jobs)),
            "64 callers": (64, lambda n: _token(n % jobs)),
            "64 callers, one token": (64, lambda n: _token(0)),
        }
        url = f"http://127.0.0.1:{port}/heartbeat"
        if not at_rest_only:
            figures |= {name: uvloop.run(_load(url, up.pid, *load)) for name, load in loads.items()}
        return figures


def measure():
    with TemporaryDirectory() as one, TemporaryDirectory() as many, TemporaryDirectory() as other:
        figures = {
            "1 job, SQLite": _measure(Path(one), 1, at_rest_only=True),
            f"{JOBS:,} jobs, SQLite": _measure(Path(many), JOBS),
        }
        if PostgresServer.available():
            with PostgresServer(fsync="on") as server:
                figures[f"{JOBS:,} jobs, PostgreSQL"] = _measure(Path(other), JOBS, server.new_database())
    return figures
