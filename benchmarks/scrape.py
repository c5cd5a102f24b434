"""A Prometheus scrape of monitors in three regions, and how long it holds the loop that starts checks."""

import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.processes import percentile
from common.clock import DAY, MINUTE
from common.model.results import Verdict
from tests.support.dashboard import CRON_SECRET, REGIONS, open_site

SCRAPES = 10


async def _curl(url):
    """Return the milliseconds and the bytes of one scrape."""
    options = ["-sf", "--compressed", "-o", "/dev/null", "-w", "%{time_total} %{size_download}"]
    command = ["curl", *options, "-H", f"Authorization: Bearer {CRON_SECRET}", url]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    seconds, size = (await process.communicate())[0].split()
    assert process.returncode == 0
    return float(seconds) * 1000, int(size)


async def _watch_loop(delays):
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.01)
        delays.append((time.perf_counter() - began) * 1000 - 10)


async def _measure(folder, count):
    request = "request: {url: 'https://shop.test/'}"
    lines = (f"  m{n}: {{name: Service {n}, tags: [team-{n % 20}], {request}}}\n" for n in range(count))
    async with open_site(
        folder, f"defaults: {{regions: {list(REGIONS)}}}\nmonitors:\n{''.join(lines)}"
    ) as site:
        at = site.clock.now = site.clock.now + MINUTE
        await site.scheduler.feed.absorb(
            [
                Verdict(f"m{n}", r, at, "success", at + n, 0, 9000 + n * 37, certificate_expires=at + n * DAY)
                for n in range(count)
                for r in REGIONS
            ]
        )
        delays, scrapes = [], []
        watcher = asyncio.create_task(_watch_loop(delays))
        for _ in range(SCRAPES):
            site.clock.now += 2000
            scrapes.append(await _curl(f"{site.url}/metrics"))
        await asyncio.sleep(0.02)
        watcher.cancel()
    times = [ms for ms, _ in scrapes]
    return {
        "ms, median": percentile(times, 0.5),
        "ms, worst": max(times),
        "kB, compressed": scrapes[0][1] / 1000,
        "loop delay in ms, median": percentile(delays, 0.5),
        "loop delay in ms, worst": max(delays),
    }


def measure():
    figures = {}
    for count in (100, 10_000):
        with TemporaryDirectory() as folder:
            figures[f"{count:,} monitors"] = uvloop.run(_measure(Path(folder), count))
    return figures
