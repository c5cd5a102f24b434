"""How fast the incidents' pages answer, with many monitors and incidents.

python -m benchmarks.incidents [--monitors N] [--incidents N] [--rounds N] [--postgres]
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.processes import percentile
from common.clock import DAY, MINUTE
from scheduler.state.alert_types import Finding, Incident
from scheduler.state.alerts import AlertRepository
from scheduler.state.timeline import TimelineEntry
from tests.support.dashboard import REGIONS, open_site
from tests.support.postgres import shared_server

PATHS = [
    *("/incidents", "/incidents?page={page}", "/incidents?page=999999", "/incidents?open=true"),
    *(
        "/incidents?monitorId={monitor}",
        "/incidents?from={at}&to={later}",
        "/incidents/{ended}",
        "/incidents/{open}",
    ),
    *("/api/incidents?from={at}", "/api/incidents/{ended}", "/api/incidents/{open}/markdown"),
]


def monitor_file(count):
    monitors = {f"m{n}": {"request": {"url": f"http://127.0.0.1:9/{n}"}} for n in range(count)}
    return json.dumps({"defaults": {"regions": REGIONS, "frequency": "1m"}, "monitors": monitors})


async def store_incidents(site, monitors, count):
    """Spread ended incidents over a year, each with ten entries."""
    repository, findings = AlertRepository(site.scheduler.db), (Finding(REGIONS, "error", "got 503"),)
    for first in range(0, count, 5000):
        incidents = []
        for n in range(first, min(first + 5000, count)):
            key, at = f"m{n % monitors}", site.clock.now - DAY - n * (364 * DAY // count)
            incidents.append(
                Incident(f"i{n}", key, key, "down", at, "got 503", findings, at + 9 * MINUTE, "recovered")
            )
        entries = [
            TimelineEntry(i.id, f"cause:{n}", "cause", i.started_at + n, text="got 502")
            for i in incidents
            for n in range(10)
        ]
        await repository.write([], incidents, entries)


async def run(monitors, incidents, rounds, postgres):
    times, pick = defaultdict(list), random.Random(1)
    more = {"database_url": shared_server().new_database(None)} if postgres else {}
    with tempfile.TemporaryDirectory() as folder:
        async with open_site(Path(folder), monitor_file(monitors), **more) as site:
            await store_incidents(site, monitors, incidents)
            failing = [f"m{n}" for n in range(0, monitors, 100)]
            for minute in range(30):
                await site.report("got 503", **dict.fromkeys(failing, "error" if minute >= 20 else "success"))
            await site.log_in()
            for _ in range(rounds):
                at = site.clock.now - pick.randrange(364 * DAY)
                values = {
                    "page": pick.randint(1, max(1, incidents // 100)),
                    "monitor": pick.choice(failing),
                    "at": at,
                    "later": at + 30 * DAY,
                    "ended": f"i{pick.randrange(incidents)}",
                    "open": site.scheduler.alerts.state(pick.choice(failing)).incident_id,
                }
                for path in PATHS:
                    began = time.perf_counter()
                    (await site.visitor.get(path.format(**values))).raise_for_status()
                    times[path].append((time.perf_counter() - began) * 1000)
    return {
        path: {"p50 ms": percentile(ms, 0.5), "p95 ms": percentile(ms, 0.95)} for path, ms in times.items()
    }


def measure(monitors=10_000, incidents=100_000, rounds=40, postgres=False):
    return asyncio.run(run(monitors, incidents, rounds, postgres))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--monitors", type=int, default=10_000)
    parser.add_argument("--incidents", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--postgres", action="store_true")
    for path, figures in measure(**vars(parser.parse_args())).items():
        print(f"{path:44}", *(f"{name} {value:6.1f}" for name, value in figures.items()))
