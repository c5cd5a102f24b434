"""The time and peak memory of `farcheck backup` and `farcheck restore`, from and to each database."""

import asyncio
import random
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.stores import REGIONS, realistic_row
from common.clock import MINUTE, floor, wall_clock
from scheduler.history.sql.store import open_store
from scheduler.settings import SchedulerSettings
from scheduler.state.opening import open_database
from tests.support.postgres import PostgresServer
from tests.support.programs import environment
from tests.support.stored_rows import ndjson

MONITORS = 1000
# A fresh parent, because a child's peak memory starts from its parent's.
TIMED = """import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


async def fill(folder, rows):
    settings, rng, now = SchedulerSettings(folder), random.Random(0), floor(wall_clock(), MINUTE)
    open_database(settings, "state", wall_clock).close()
    with closing(open_store(settings, wall_clock)) as store:
        for age in range(-(-rows // (MONITORS * len(REGIONS))), 0, -1):
            batch = (
                realistic_row(f"m{number}", region, now - age * MINUTE, rng.randrange(20_000, 300_000))
                for number in range(MONITORS)
                for region in REGIONS
            )
            await store.insert(ndjson(batch))
        await store.tidy()


def round_trip(server, rows):
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), server.new_database()
        asyncio.run(fill(folder / "source", rows))
        figures = {"rows.db, MB": (folder / "source/rows.db").stat().st_size / 1e6}
        for step, settings in {
            "backup from SQLite": {"DATA_DIR": "source"},
            "restore to SQLite": {"DATA_DIR": "target"},
            "restore to PostgreSQL": {"DATABASE_URL": url},
            "backup from PostgreSQL": {"DATABASE_URL": url},
        }.items():
            words = [sys.executable, "-c", TIMED, sys.executable, "-m", "farcheck", step.split()[0], "file"]
            printed = subprocess.check_output(words, env=environment(folder, settings), cwd=folder)
            figures[step] = dict(zip(("seconds", "peak MiB"), map(float, printed.split()), strict=True))
        return figures


def measure(sizes=(3000, 300_000)):
    with PostgresServer(fsync="on") as server:
        return {f"{rows:,} rows": round_trip(server, rows) for rows in sizes}
