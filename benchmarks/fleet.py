"""How fast the fleet's page answers when every region is dead, and its lists when they are long.

python -m benchmarks.fleet [--monitors N ...]
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from common.clock import MINUTE
from common.model.results import DeadLetter
from tests.support.dashboard import REGIONS, open_site

PATHS = ["/fleet", "/fleet?page=999999", "/api/fleet", "/api/dead-letters?page=999999"]
MINUTES = 10
ROUNDS = 5


def monitor_file(count):
    monitors = {f"m{n}": {"request": {"url": f"http://127.0.0.1:9/{n}"}} for n in range(count)}
    channels = {"ops": {"kind": "webhook", "url": "http://127.0.0.1:9/"}}
    defaults = {"regions": REGIONS, "notify": ["ops"]}
    return json.dumps({"channels": channels, "defaults": defaults, "monitors": monitors})


async def median_ms(site, path):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        (await site.visitor.get(path)).raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


async def pages(count):
    with tempfile.TemporaryDirectory() as folder:
        async with open_site(Path(folder), monitor_file(count)) as site:
            for _ in range(MINUTES):
                site.clock.now += MINUTE
                await site.scheduler.ticker.tick(site.clock.now)
            await site.scheduler.dead_letters.add(
                [DeadLetter("checker-ams", "junk", b"%d" % n) for n in range(count)]
            )
            await site.log_in()
            return {f"{path}, median ms": await median_ms(site, path) for path in PATHS}


def measure(counts=(10, 10_000)):
    return {f"{count:,} monitors and dead letters": asyncio.run(pages(count)) for count in counts}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--monitors", type=int, nargs="+", default=[10, 10_000])
    print(json.dumps(measure(parser.parse_args().monitors), indent=1))
