"""Row stores to measure and test with, and the made-up rows that fill them."""

import asyncio
import os
import random
import shutil
import sqlite3
import tempfile
from base64 import b64encode
from contextlib import closing, contextmanager
from email.utils import formatdate
from functools import partial
from operator import methodcaller
from pathlib import Path

import msgspec
import numpy as np
import orjson

from common.clock import DAY, HOUR, MINUTE, floor, wall_clock
from common.model.results import Row, check_id
from scheduler.history.availability.recorder import Recorder
from scheduler.history.sql import availability, months, samples, writes
from scheduler.history.sql.dialects import dialect
from scheduler.history.sql.schema import MIGRATIONS
from scheduler.history.sql.templates import Templates
from scheduler.settings import SchedulerSettings
from scheduler.state.alert_types import Finding, Incident
from scheduler.state.alerts import AlertRepository
from scheduler.state.opening import open_database
from tests.support.postgres import PostgresServer

MONITORS = 10_000
ROWS = 10_000_000
ENGINES = ("sqlite", "postgres")
INTERVAL = 30 * MINUTE
DISTINCT_ROUNDS = 16
"""The large store repeats these three times a day, so that SQL can copy its rows and its days."""
LARGE_STORE = Path("build/bench/rows.db")
FRESH_FOR = 3 * HOUR
"""Pages show the time up to now, so an older store would give them less to read."""
REGIONS = ("ams", "iad", "syd")
SHARES = {"latency": 100, "dns": 5, "connect": 15, "tls": 30, "ttfb": 50, "transfer": 2}
"""Each duration, as a percentage of the latency."""
DEGRADED_US = 400_000
TIMED_OUT = {"request_status": "error", "error": 1, "status_code": None, "message": "no answer within 45s"}
TIMED_OUT |= {f"{name}_us": None for name in SHARES}
HEADERS = orjson.dumps(
    {
        "content-type": "text/html",
        "date": "Sat, 02 Jan 2027 12:00:00 GMT",
        "server": "nginx",
        "etag": "5f3a-1b2",
    }
).decode()
MARKS = ("dns", "connect", "tlsHandshake", "firstByte", "transfer")
TIMING = orjson.dumps({mark + end: 1798890953507 for mark in MARKS for end in ("Start", "Done")}).decode()


def realistic_row(monitor, region, at, latency_us):
    """A passed HTTPS check, of about 1 kB as JSON."""
    return Row(
        id=check_id(monitor, region, at),
        monitor_id=monitor,
        region=region,
        job_type="http",
        url=f"https://{monitor}.example/health",
        method="GET",
        cron_timestamp=at,
        timestamp=at + 17,
        request_status="success",
        error=0,
        status_code=200,
        latency=latency_us // 1000,
        **{f"{name}_us": latency_us * share // 100 for name, share in SHARES.items()},
        self_delay_us=140,
        timing=TIMING,
        headers=HEADERS,
        address="203.0.113.7",
        certificate_expires=at + 60 * DAY,
    )


def cdn_row(monitor, region, at, latency_us):
    """The same with 1 kB of headers, three of which change each time, and the timing that a checker gives."""
    row, rng = realistic_row(monitor, region, at, latency_us), random.Random(f"{monitor}{region}{at}")
    headers = {
        "Date": formatdate(at / 1000, usegmt=True),
        "Content-Type": "text/html; charset=utf-8",
        "Etag": f'W/"{monitor}-5f3a"',
        "Age": str(rng.randrange(3600)),
        **{
            f"X-Policy-{n}": f"default-src 'self' https://{monitor}.example; max-age=31536000"
            for n in range(10)
        },
        "X-Amz-Cf-Id": b64encode(rng.randbytes(40)).decode(),
        "Server": "CloudFront",
    }
    row.headers = orjson.dumps(headers).decode()
    marks = orjson.loads(TIMING)
    row.timing = orjson.dumps({m: at + 17 + n * latency_us // 10_000 for n, m in enumerate(marks)}).decode()
    row.certificate_subject, row.certificate_issuer = f"CN={monitor}.example", "CN=R11,O=Let's Encrypt,C=US"
    return row


def batches(rows, monitors=MONITORS, size=4000):
    """NDJSON bodies as checkers send them: minute by minute, one region each, monitors in hashed order."""
    ids = random.Random(1).sample([f"m{n}" for n in range(monitors)], monitors)
    minutes = -(-rows // (monitors * len(REGIONS)))
    start = floor(wall_clock(), MINUTE) - minutes * MINUTE
    encoder, rng = msgspec.json.Encoder(), random.Random(2)
    for at in range(start, start + minutes * MINUTE, MINUTE):
        for first in range(0, monitors, size):
            for region in REGIONS:
                some = ids[first : first + size]
                yield encoder.encode_lines(
                    [cdn_row(id, region, at, rng.randrange(20_000, 300_000)) for id in some]
                )


@contextmanager
def new_stores(engine):
    """Yields a function that gives the settings of an empty store. PostgreSQL has its default settings."""
    with tempfile.TemporaryDirectory() as root:
        if engine == "sqlite":
            yield lambda: SchedulerSettings(Path(tempfile.mkdtemp(dir=root)))
            return
        with PostgresServer(fsync="on", max_wal_size="1GB") as server:
            yield lambda: SchedulerSettings(
                Path(tempfile.mkdtemp(dir=root)), database_url=server.new_database()
            )


def make_large(settings):
    """Turn an empty store into the large one."""
    if settings.database_url:
        print(f"Building {ROWS:,} rows in PostgreSQL", flush=True)
        asyncio.run(build(settings, MONITORS, ROWS))
    else:
        (settings.data_dir / "rows.db").symlink_to(_large_file())
    os.sync()  # or the disk would still be busy with it while pages are timed
    return settings


def _large_file():
    """The one large SQLite store, which benchmarks share and may add to.

    It is copied from $BENCH_DATABASE, which is only read, or else built. Either is done once.
    """
    source, ends = os.environ.get("BENCH_DATABASE"), _end_of(LARGE_STORE)
    if source and not _end_of(Path(source)):
        raise SystemExit(f"BENCH_DATABASE must be a closed store of {ROWS:,} rows, as {LARGE_STORE} is")
    if ends == _end_of(Path(source)) if source else wall_clock() - ends < FRESH_FOR:
        return LARGE_STORE.resolve()
    LARGE_STORE.parent.mkdir(parents=True, exist_ok=True)
    for old in LARGE_STORE.parent.glob(f"{LARGE_STORE.name}*"):
        old.unlink()
    print(f"{'Copying' if source else 'Building'} {ROWS:,} rows into {LARGE_STORE}", flush=True)
    with tempfile.TemporaryDirectory(dir=LARGE_STORE.parent) as folder:
        unfinished = Path(folder, "rows.db")
        if source:
            shutil.copyfile(source, unfinished)
        else:
            asyncio.run(build(SchedulerSettings(Path(folder)), MONITORS, ROWS))
        return unfinished.rename(LARGE_STORE).resolve()


def _end_of(path):
    """When the store's built rows end, whatever was added since. 0 if it is missing or too small."""
    if not path.exists():
        return 0
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as db:
        found = db.execute("SELECT cronTimestamp FROM results WHERE rowid = ?", (ROWS,)).fetchone()
    return found[0] if found else 0


async def build(settings, monitors, rows):
    """Fill a store with monitors m0, m1, ..., and at least `rows` whole rows that end now."""
    times = floor(wall_clock(), INTERVAL) - INTERVAL * np.arange(-(-rows // (monitors * len(REGIONS))))[::-1]
    latencies, templates = _latencies(monitors, DISTINCT_ROUNDS, REGIONS), Templates()
    with closing(await _begin(settings, REGIONS)) as db:
        for at in times.tolist():
            if at - DISTINCT_ROUNDS * INTERVAL >= times[0]:
                await db.write(
                    partial(_copy, table="results", start=at, span=1, back=DISTINCT_ROUNDS * INTERVAL)
                )
                continue
            for number, region in enumerate(REGIONS):
                some = latencies[:, at // INTERVAL % DISTINCT_ROUNDS, number]
                await db.write(partial(_add_rows, templates=templates, at=at, region=region, latencies=some))
        await db.write(lambda c: c.execute("UPDATE shape_uses SET latest = ?", (int(times[-1]),)))
        await _add_history(db, times, lambda times: latencies[:, times // INTERVAL % DISTINCT_ROUNDS])
        if settings.database_url:
            await db.write(lambda c: c.execute("ANALYZE"))


async def build_past(settings, monitors, regions, interval, days):
    """Fill a store with history for the last `days`, as it is once the whole rows have expired."""
    now = floor(wall_clock(), interval)
    with closing(await _begin(settings, regions)) as db:
        times = np.arange(now - days * DAY, now + 1, interval)
        await _add_history(db, times, lambda times: _latencies(monitors, len(times), regions, int(times[0])))


async def build_month(settings, monitors, start, end):
    """Fill a store with what a report from `start` to `end` reads: every day, and the hours at both ends."""
    first, last = floor(start, DAY), floor(end, DAY)
    times = np.arange(first, first + DAY, INTERVAL)
    with closing(await _begin(settings, REGIONS)) as db:
        await _add_history(db, times, lambda times: _latencies(monitors, len(times), REGIONS, int(times[0])))
        for day in range(first + DAY, last + 1, DAY):
            await db.write(partial(_copy, table="days", start=day, span=DAY, back=DAY))
        await db.write(partial(_copy, table="hours", start=last, span=DAY, back=last - first))
        await _sum_months(db)
        if settings.database_url:
            await db.write(lambda c: c.execute("ANALYZE"))


async def build_availability(settings, config, days=90):
    """Give monitors m0, m1, ... a past, with a gap each week and about two incidents a month.

    Those that keep office hours have a gap every night. The backfill is marked as done.
    """
    now, rng = floor(wall_clock(), MINUTE), random.Random(4)
    start = floor(now, DAY) - days * DAY
    weeks = [(at + 5 * MINUTE, min(at + 7 * DAY, now)) for at in range(start, now - HOUR, 7 * DAY)]
    shifts = [(at + 8 * HOUR, min(at + 18 * HOUR, now)) for at in range(start, now - 9 * HOUR, DAY)]
    with closing(open_database(settings, "state", wall_clock, slow=True)) as db:
        alerts, recorder, incidents = AlertRepository(db), Recorder(db), []
        await recorder.load()
        recorder.configure(config, start)
        await recorder.save()
        await db.write(partial(availability.begin_backfill, now=start))
        for key, monitor in config.monitors.items():
            for n, at in enumerate(rng.sample(range(start, now - HOUR, MINUTE), days // 15)):
                ending = at + rng.randrange(1, 30) * MINUTE, "recovered"
                found = (Finding(REGIONS, "error", TIMED_OUT["message"]),)
                incidents.append(
                    Incident(f"{key}-{n}", key, monitor.name, "down", at, found[0].message, found, *ending)
                )
        await alerts.write([], incidents)
        runs = [
            (key, a, a, b) for key, m in config.monitors.items() for a, b in (shifts if m.schedule else weeks)
        ]
        await db.write(partial(availability.save_backfill, runs=runs, outages=[], last_monitor=None))
        if settings.database_url:
            await db.write(lambda c: c.execute("ANALYZE"))


async def _begin(settings, regions):
    db = open_database(settings, "rows", wall_clock, slow=True)
    db.migrate("rows", MIGRATIONS)
    await db.write(lambda c: c.executemany("INSERT INTO regions VALUES (?, ?)", list(enumerate(regions, 1))))
    return db


def _latencies(monitors, rounds, regions, seed=1):
    rng, shape = np.random.default_rng(seed), (monitors, rounds, len(regions))
    latencies = (rng.lognormal(0, 0.35, shape) * np.linspace(40_000, 200_000, len(regions))).astype(np.int64)
    latencies[rng.random(shape) < 0.002] = -1
    return latencies


def _copy(db, table, start, span, back):
    """Fill a span of time with the rows of the one that is `back` before it."""
    time_column = "cronTimestamp" if table == "results" else "start"
    names = [column[0] for column in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
    columns = ", ".join(f"{name} + {back}" if name.lower() == time_column.lower() else name for name in names)
    source = f"{table} WHERE {time_column} BETWEEN {start - back} AND {start - back + span - 1}"
    dialect(db).tune(db, writing=True)
    db.execute(f"INSERT INTO {table} SELECT {columns} FROM {source}")


async def _add_history(db, times, latencies_at):
    """The first whole day is copied to the other whole ones."""
    for in_day in _split(times, DAY):
        day = floor(int(in_day[0]), DAY)
        if times[0] <= day - DAY and day + DAY <= times[-1] - HOUR:
            for table in ("hours", "days"):
                await db.write(partial(_copy, table=table, start=day, span=DAY, back=DAY))
            continue
        for in_hour in _split(in_day, HOUR):
            await db.write(partial(_add_hour, times=in_hour, latencies=latencies_at(in_hour)))
        while await db.write(partial(writes.seal, before=wall_clock() - HOUR)):
            pass
    await _sum_months(db)


async def _sum_months(db):
    """Days that were copied were never sealed, so their months are summed as after an upgrade."""
    for statement in (
        "DELETE FROM months",
        "DELETE FROM months_backfill",
        "INSERT INTO months_backfill VALUES ('')",
    ):
        await db.write(methodcaller("execute", statement))
    while await db.write(partial(months.backfill, before=wall_clock() - HOUR)):
        pass


def _split(times, span):
    return np.split(times, np.flatnonzero(np.diff(times // span)) + 1)


def _add_hour(db, times, latencies):
    """`latencies` is indexed by monitor, time and region. A negative one is a timeout."""
    failed, degraded = latencies < 0, latencies > DEGRADED_US
    block = np.empty(latencies.shape, samples.SAMPLE)
    block["offset"] = (times % HOUR)[:, None]
    block["region"] = np.arange(latencies.shape[2]) + 1
    block["status"] = 1 + degraded + 2 * failed
    for name, share in SHARES.items():
        block[name] = samples.encode_durations(np.where(failed, np.nan, latencies * share // 100))
    hour = floor(int(times[0]), HOUR)
    tallies = zip(block, failed.sum((1, 2)).tolist(), degraded.sum((1, 2)).tolist(), strict=True)
    writes.add_hours(
        db, [(f"m{n}", hour, b.size, f, d, 0, b.tobytes()) for n, (b, f, d) in enumerate(tallies)]
    )


def _add_rows(db, templates, at, region, latencies):
    rows = [realistic_row(f"m{n}", region, at, max(us, 0)) for n, us in enumerate(latencies.tolist())]
    for number in np.flatnonzero(latencies > DEGRADED_US):
        rows[number].request_status = "degraded"
    for number in np.flatnonzero(latencies < 0):
        rows[number] = msgspec.structs.replace(rows[number], **TIMED_OUT)
    writes.add_results(db, rows, templates)


def storage_variables(settings):
    where = (
        {"DATABASE_URL": settings.database_url} if settings.database_url else {"DATA_DIR": settings.data_dir}
    )
    return {**where, "RETENTION_DAYS": 400}
