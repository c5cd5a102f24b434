"""Starting, pinning and weighing the processes of a benchmark. Linux only."""

import asyncio
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path


def cores():
    """One core for what is measured, and one for its targets and its load."""
    allowed = sorted(os.sched_getaffinity(0))
    return allowed[-1], allowed[0]


@contextmanager
def running(command, *, core=None, port=None, **options):
    """A process, pinned to a core. With a port, it is yielded once it listens there."""
    pinning = [] if core is None else ["taskset", "-c", str(core)]
    with subprocess.Popen([*pinning, *map(str, command)], **options) as process:
        try:
            if port is not None:
                _wait_for(port, process)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def _wait_for(port, process):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as sock:
            if sock.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"nothing listens on port {port} after starting {process.args}")


def cpu_seconds(pid):
    """User and system time of all the process's threads, to the nanosecond."""
    return time.clock_gettime((~pid << 3) | 2)  # What clock_getcpuclockid(3) computes.


def rss_mib(pid, *, peak=False):
    field = "VmHWM:" if peak else "VmRSS:"
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


async def paced(start, *, rate, seconds):
    """Run `start()` at a steady rate, however long each run takes, and return the results."""
    began, tasks = time.monotonic(), []
    for turn in range(int(rate * seconds)):
        if (early := began + turn / rate - time.monotonic()) > 0:
            await asyncio.sleep(max(early, 0.001))
        tasks.append(asyncio.create_task(start()))
    return await asyncio.gather(*tasks)


async def elapsed_ms(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]
