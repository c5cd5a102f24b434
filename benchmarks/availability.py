"""Availability with many monitors and 90 days of past: its pages, a month's report, and its cost a round.

python -m benchmarks.availability [--engine sqlite|postgres] [--monitors N] [--rounds N]
"""

import argparse
import asyncio
import os
import random
import time
from datetime import UTC, datetime, timedelta

import orjson

from benchmarks.processes import elapsed_ms, percentile
from benchmarks.stores import ENGINES, MONITORS, REGIONS, build_availability, build_month, new_stores
from common.clock import MINUTE
from common.zones import parse_zone
from farcheck.process import freeze_heap
from scheduler.history.report_table import month_range
from tests.support.dashboard import open_site, read_monitors

ZONE = "Europe/Berlin"
"""Its months begin within a UTC day, which is slower to read than whole days."""
MONTH = (datetime.now(UTC).replace(day=1) - timedelta(days=1)).strftime("%Y-%m")
RANGE = f"month={MONTH}&timezone={ZONE}"
PAGES = [
    *(
        "/?page={page}",
        "/?search=service+{page}",
        "/monitors/m{n}?span=90d",
        "/tags",
        "/api/monitors?limit=500",
    ),
    *(f"/report?{RANGE}&{more}" for more in ("page={page}", "tag=team-3", "by=tag")),
    *("/status", "/api/status", "/incidents"),
]


def monitor_file(count):
    """Every monitor is public and has an SLO and one of 20 tags. One in ten keeps office hours."""
    monitors = {
        f"m{n}": {
            "name": f"Service {n}",
            "public": True,
            "slo": 99.9,
            "tags": [f"team-{n % 20}"],
            "request": {"url": "http://127.0.0.1:9/"},
            **({"hours": "office"} if n % 10 == 0 else {}),
        }
        for n in range(count)
    }
    days = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
    calendars = {"office": {"timezone": "UTC", "hours": dict.fromkeys(days, "08:00-18:00")}}
    content = {
        "defaults": {"regions": REGIONS, "frequency": "1m"},
        "calendars": calendars,
        "monitors": monitors,
    }
    return orjson.dumps(content).decode()


async def _pages(site, count, rounds):
    async def get(path):
        (await site.visitor.get(path)).raise_for_status()

    figures, rng = {}, random.Random(1)
    for path in PAGES:
        times = []
        for _ in range(rounds):
            site.clock.now += MINUTE  # so that no cache answers
            times.append(
                await elapsed_ms(
                    get(path.format(n=rng.randrange(count), page=rng.randint(1, max(1, count // 50))))
                )
            )
        figures[f"{path.replace(RANGE + '&', '')}, p95 ms"] = percentile(times, 0.95)
    return figures | {"/report.csv, ms": await elapsed_ms(get(f"/report.csv?{RANGE}"))}


async def _report(site, lines, **query):
    query |= {"month": MONTH, "timezone": ZONE, "after": ""}
    found = []
    while query["after"] is not None:
        page = orjson.loads((await site.api.get("/report", params=query)).content)
        found, query["after"] = found + page["lines"], page["next"]
    assert len(found) == lines and all(line["availabilityPercent"] for line in found), len(found)


async def _recording(site):
    """What one round of every monitor adds to the verdict path, and what saving it takes."""
    recorder, monitors = site.scheduler.availability.recorder, site.scheduler.live_config.current.monitors
    for cron in (site.clock.now, site.clock.now + MINUTE):
        began = time.perf_counter()
        for monitor in monitors.values():
            recorder.observe(monitor, cron, cron)
        each, saving = (time.perf_counter() - began) / len(monitors), await elapsed_ms(recorder.save())
    return {"recording a round, µs": each * 1e6, "saving a round of every monitor, ms": saving}


async def _measure(settings, count, rounds):
    text = monitor_file(count)
    await build_availability(settings, read_monitors(settings.data_dir, text))
    await build_month(settings, count, *month_range(MONTH, parse_zone(ZONE)))
    os.sync()  # or the disk would still be busy with the store while pages are timed
    async with open_site(settings.data_dir, text, database_url=settings.database_url) as site:
        await site.log_in()
        freeze_heap()  # as a scheduler does once it has started
        figures = await _pages(site, count, rounds)
        figures["a month's report, ms"] = await elapsed_ms(_report(site, count))
        figures["the same without checks, ms"] = await elapsed_ms(_report(site, count, checks=False))
        figures["the same by tag, ms"] = await elapsed_ms(_report(site, min(count, 20), by="tag"))
        return figures | await _recording(site)


def measure(engine="sqlite", monitors=MONITORS, rounds=21):
    with new_stores(engine) as new:
        return asyncio.run(_measure(new(), monitors, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=ENGINES, default="sqlite")
    parser.add_argument("--monitors", type=int, default=MONITORS)
    parser.add_argument("--rounds", type=int, default=21)
    for name, value in measure(**vars(parser.parse_args())).items():
        print(f"{name:<48}{value:>12,.1f}")
