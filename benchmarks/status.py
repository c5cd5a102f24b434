"""How fast the public pages answer with many monitors, all of them public. No answer comes from the cache.

python -m benchmarks.status [--monitors N] [--incidents N] [--failing N] [--rounds N] [--postgres]
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from benchmarks.incidents import store_incidents
from benchmarks.processes import percentile
from common.clock import DAY, HOUR, SECOND, iso
from farcheck.process import freeze_heap
from scheduler.web.api.status import FRESH_FOR
from tests.support.dashboard import REGIONS, open_site
from tests.support.postgres import shared_server

PATHS = [
    *("/status", "/status?page={page}", "/status/history", "/status/history?month={month}&page=3"),
    *("/status/incidents/{ended}", "/status/feed.atom", "/status/badges", "/status/badges/m7.svg"),
    *("/api/status", "/api/status?days=true", "/incidents/new", "/incidents/{open}"),
]
RUNS = 10
"""How many stretches of observed time each monitor has, as after so many long stops."""


def monitor_file(count):
    monitors = {
        f"m{n}": {"request": {"url": f"http://127.0.0.1:9/{n}"}, "public": True, "group": f"Group {n % 200}"}
        for n in range(count)
    }
    return json.dumps({"defaults": {"regions": REGIONS, "frequency": "1h"}, "monitors": monitors})


async def store_observed_time(site, monitors):
    """Have every monitor exist, and be observed, for the last 100 days."""
    now, recorder = site.clock.now, site.scheduler.availability.recorder
    starts = [now - (run + 1) * 100 * DAY // RUNS for run in range(RUNS)]
    rows = [(id, at, at, at + 100 * DAY // RUNS - HOUR) for id in monitors for at in starts]
    sql = "INSERT INTO observed_runs VALUES (?, ?, ?, ?)"
    await site.scheduler.db.write(lambda db: db.executemany(sql, rows))
    for id, (term,) in recorder.terms.items():
        recorder.terms[id] = (replace(term, start=starts[-1]),)


async def prepare(site, incidents, failing):
    ids = [*site.scheduler.live_config.current.monitors]
    await store_incidents(site, len(ids), incidents)
    await store_observed_time(site, ids)
    await site.report("got 503", **dict.fromkeys(ids, "success") | dict.fromkeys(ids[:failing], "error"))
    for id in ids[:20]:
        path = f"/incidents/{site.scheduler.alerts.state(id).incident_id}/updates"
        for n in range(5):
            await site.api.post(path, json={"status": "identified", "message": f"Update {n}. " * 20})
    for day in range(1, 6):
        window = {"all": True, "from": site.clock.now + day * DAY, "for": "1h", "reason": "an upgrade"}
        (await site.api.post("/maintenance", json=window)).raise_for_status()
    await site.log_in()


async def run(monitors, incidents, failing, rounds, postgres):
    times, cpu, pick = defaultdict(list), defaultdict(list), random.Random(1)
    more = {"database_url": shared_server().new_database(None)} if postgres else {}
    with tempfile.TemporaryDirectory() as folder:
        async with open_site(Path(folder), monitor_file(monitors), **more) as site:
            await prepare(site, incidents, failing)
            freeze_heap()  # As a scheduler does once it has started.
            for _ in range(rounds):
                values = {
                    "page": pick.randint(1, max(1, monitors // 200)),
                    "month": iso(site.clock.now - pick.randrange(330 * DAY))[:7],
                    "ended": f"i{pick.randrange(incidents)}",
                    "open": site.scheduler.alerts.state("m0").incident_id,
                }
                for path in PATHS:
                    site.clock.now += FRESH_FOR
                    began, cpu_began = time.perf_counter(), time.process_time()
                    (await site.visitor.get(path.format(**values))).raise_for_status()
                    times[path].append((time.perf_counter() - began) * SECOND)
                    cpu[path].append((time.process_time() - cpu_began) * SECOND)
    return {
        path: {
            "p50 ms": percentile(ms, 0.5),
            "p95 ms": percentile(ms, 0.95),
            "p95 CPU ms": percentile(cpu[path], 0.95),
        }
        for path, ms in times.items()
    }


def measure(monitors=10_000, incidents=100_000, failing=100, rounds=25, postgres=False):
    return asyncio.run(run(monitors, incidents, failing, rounds, postgres))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--monitors", type=int, default=10_000)
    parser.add_argument("--incidents", type=int, default=100_000)
    parser.add_argument("--failing", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--postgres", action="store_true")
    for path, figures in measure(**vars(parser.parse_args())).items():
        print(f"{path:44}", *(f"{name} {value:6.1f}" for name, value in figures.items()))
