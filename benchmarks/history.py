"""The row store: how fast it takes rows, and how fast it answers pages.

python -m benchmarks.history [--engine sqlite|postgres] [--ingest-rows N]
"""

import argparse
import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np

from benchmarks.deployment import FARCHECK, SECRET
from benchmarks.monitors import write as write_monitors
from benchmarks.processes import elapsed_ms, running
from benchmarks.stores import (
    ENGINES,
    MONITORS,
    REGIONS,
    batches,
    build_past,
    make_large,
    new_stores,
    storage_variables,
)
from common.clock import DAY, HOUR, MINUTE, SECOND, wall_clock
from scheduler.history.base import Window
from scheduler.history.sql.store import open_store
from scheduler.state.opening import open_database
from tests.support.programs import environment
from tests.support.reports import report_pages
from tests.support.waiting import reserved_port


async def ingest(settings, rows):
    """Three senders at once, with the store's upkeep running and then finished within the time."""
    bodies = list(batches(rows))
    waiting, store, stalls = iter(bodies), open_store(settings, wall_clock), []

    async def send():
        return sum([(await store.insert(body))[0] for body in waiting])

    async def watch_loop():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            stalls.append(time.perf_counter() - before - 0.005)

    background = [asyncio.create_task(store.maintain()), asyncio.create_task(watch_loop())]
    wall, cpu = time.perf_counter(), time.process_time()
    stored = sum(await asyncio.gather(send(), send(), send()))
    await store.tidy()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    for task in background:
        task.cancel()
    store.close()
    return {
        "ingest, rows a second": stored / wall,
        "ingest, CPU us a row": cpu / stored * 1e6,
        "ingest, event loop delay p99 ms": np.percentile(stalls, 99) * 1000,
        "JSON bytes a row": sum(map(len, bodies)) / stored,
        "disk bytes a row": await _size(settings) / stored,
    }


def through_events(settings, rows):
    """Three senders at once, to a real scheduler that has no check to send."""
    folder, port, nowhere = settings.data_dir, reserved_port(), f"127.0.0.1:{reserved_port()}"
    env = {"CRON_SECRET": SECRET, "LOG_LEVEL": "error", **storage_variables(settings)}
    env |= {
        "CHECKER_TRANSPORT": "cloudtasks",
        "CLOUDTASKS_EMULATOR_HOST": nowhere,
        "CLOUDTASKS_LOCATION": "x",
    }
    env |= {"GCP_PROJECT_ID": "bench", "CHECKER_URL": f"http://{nowhere}"}
    idle = {"active": False, "regions": ["ams"], "request": {"url": f"http://{nowhere}"}}
    file = write_monitors(folder, {"monitors": {"idle": idle}})
    bodies, url = list(batches(rows)), f"http://127.0.0.1:{port}/v0/events?name=farcheck_checks"
    with (
        running([*FARCHECK, "scheduler", file, "--port", port], port=port, env=environment(folder, env)),
        httpx.Client(headers={"Authorization": f"Bearer {SECRET}"}, timeout=300) as client,
        ThreadPoolExecutor(3) as senders,
    ):
        for _ in range(60):  # until it leads
            if client.post(url).is_success:
                break
            time.sleep(0.5)
        began = time.perf_counter()
        replies = senders.map(lambda body: client.post(url, content=body).raise_for_status().json(), bodies)
        stored = sum(reply["successful_rows"] for reply in replies)
        return {
            "into the large store through /v0/events, rows a second": stored / (time.perf_counter() - began)
        }


async def _size(settings):
    if not settings.database_url:
        return (settings.data_dir / "rows.db").stat().st_size
    query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    with closing(open_database(settings, "rows", wall_clock)) as db:
        return await db.read(lambda c: c.execute(query).fetchone()[0])


async def queries(settings, label, monitors, repeats=20):
    store, now, rng = open_store(settings, wall_clock), wall_clock(), random.Random(3)

    def page(window):
        first = rng.randrange(max(1, monitors - 99))
        return store.uptime([f"m{n}" for n in range(first, min(first + 100, monitors))], window)

    def monitor(window):
        return store.monitor(f"m{rng.randrange(monitors)}", window)

    spans = {"1 h": HOUR, "24 h": DAY, "7 d": 7 * DAY, "30 d": 30 * DAY, "90 d": 90 * DAY}
    cases = [("monitor page", monitor, span) for span in spans] + [
        ("bars", page, "24 h"),
        ("bars", page, "90 d"),
    ]
    figures = {}
    for name, ask, span in cases:
        times = [await elapsed_ms(ask(Window.last(spans[span], now))) for _ in range(repeats)]
        figures[f"{label}: {name} {span}, p95 ms"] = np.percentile(times, 95)
    for name, by_region in (("report 90 d", False), ("report 90 d by region", True)):
        marks = [time.perf_counter()]
        marks += [time.perf_counter() async for _ in report_pages(store, now - 90 * DAY, now, by_region)]
        figures[f"{label}: {name}, a page, p95 ms"] = np.percentile(np.diff(marks), 95) * 1000
        figures[f"{label}: {name}, pages"] = len(marks) - 1
        figures[f"{label}: {name}, whole, ms"] = (marks[-1] - marks[0]) * 1000
    store.close()
    return figures


def measure(engine="sqlite", ingest_rows=300_000):
    with new_stores(engine) as new:
        figures = asyncio.run(ingest(new(), ingest_rows))
        figures |= asyncio.run(queries(large := make_large(new()), f"{MONITORS:,} monitors", MONITORS))
        figures |= through_events(large, ingest_rows)
        asyncio.run(build_past(deep := new(), 1, [f"r{n}" for n in range(27)], 30 * SECOND, 90))
        figures |= asyncio.run(queries(deep, "30 s, 27 regions, 90 days", 1))
        asyncio.run(build_past(long := new(), 100, REGIONS, 5 * MINUTE, 90))
        figures |= asyncio.run(queries(long, "100 monitors, 90 days", 100))
    return {name: round(float(value), 1) for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=ENGINES, default="sqlite")
    parser.add_argument("--ingest-rows", type=int, default=300_000)
    for name, value in measure(**vars(parser.parse_args())).items():
        print(f"{name:<68}{value:>12,.1f}")
