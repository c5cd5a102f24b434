"""A report that reads the sums of months gives what one that reads days does."""

import random
from contextlib import closing
from datetime import UTC

import pytest

from common.clock import DAY, HOUR
from common.zones import parse_zone
from scheduler.history.report_table import month_range
from scheduler.history.sql.schema import MIGRATIONS
from scheduler.history.sql.store import HISTORY_DAYS, open_store
from tests.support.reports import whole_report
from tests.support.stored_rows import ndjson, row

MAY, JUNE = month_range("2031-05", UTC)
JULY = JUNE + 30 * DAY
ZONES = ("UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Kathmandu")
RANGES = [
    *(month_range("2031-05", parse_zone(zone)) for zone in ZONES),
    (MAY + DAY + 1, JULY),
    (MAY, JUNE - DAY - 1),
    (0, JULY),
]
SUMS = "SELECT monitor, start, ends FROM months ORDER BY 1, 2"


def checks(start, end, monitors=("api", "shop")):
    rng = random.Random(start)
    return [
        row(
            monitor,
            rng.choice(("ams", "iad")),
            at,
            status=rng.choice(("success", "degraded", "error")),
            latency_us=rng.randrange(1000, 900_000),
        )
        for monitor in monitors
        for at in range(start, end, 11 * HOUR)
    ]


async def reports(store):
    return [await whole_report(store, *span, by_region=by) for span in RANGES for by in (False, True)]


async def assert_same_without_sums(store, sql, rows):
    with_sums = await reports(store)
    counted = [sum(line.stats.checks for line in lines) for lines in with_sums[::2]]
    assert counted == [sum(start <= each.cron_timestamp < end for each in rows) for start, end in RANGES]
    sql("DELETE FROM months")
    assert await reports(store) == with_sums


@pytest.fixture
async def rows(store, clock):
    """Stored and tidied on the tenth of June."""
    clock.now = JUNE + 9 * DAY + 2 * HOUR
    rows = checks(MAY - DAY, clock.now) + checks(MAY + 20 * DAY, MAY + 23 * DAY, ["brief"])
    await store.insert(ndjson(rows))
    await store.tidy()
    return rows


async def test_a_month_in_any_zone_is_read_from_its_sum(store, sql, rows):
    before = (await reports(store))[: 2 * len(ZONES)]
    for table in ("days", "hours"):
        sql(f"DELETE FROM {table} WHERE start >= {MAY + DAY} AND start < {JUNE - DAY} AND monitor != 'brief'")
    assert (await reports(store))[: 2 * len(ZONES)] == before


async def test_the_present_month_grows_with_each_day(store, sql, clock, rows):
    for day in (10, 11):
        more = checks(clock.now, clock.now + DAY)
        rows += more
        clock.now += DAY
        await store.insert(ndjson(more))
        await store.tidy()
        assert ("shop", JUNE + DAY, JUNE + day * DAY) in sql(SUMS)
    await assert_same_without_sums(store, sql, rows)


@pytest.mark.parametrize("stage", ["stored", "folded", "sealed"])
async def test_late_rows_count_once_at_every_stage(store, sql, rows, stage):
    sums = sql(SUMS)
    late = [row(at=at, latency_us=5) for at in (MAY + 1, MAY + DAY + 1, JUNE - DAY - 2, JUNE + 9 * DAY - 1)]
    await store.insert(ndjson(late))
    if stage == "folded":
        await store._fold()
        assert sql(SUMS) == [each for each in sums if each[0] != "shop"]
    if stage == "sealed":
        await store.tidy()
        assert sql(SUMS) == sums
    await assert_same_without_sums(store, sql, rows + late)


async def test_a_sum_goes_when_its_first_day_expires(store, sql, clock, rows):
    horizon = MAY + 2 * DAY
    clock.now = horizon + HISTORY_DAYS * DAY
    await store.tidy()
    assert sql("SELECT DISTINCT start FROM months") == [(JUNE + DAY,)]
    await assert_same_without_sums(store, sql, [each for each in rows if each.cron_timestamp >= horizon])


async def test_the_days_of_an_earlier_release_are_summed(store, settings, sql, clock, rows, monkeypatch):
    monkeypatch.setattr("scheduler.history.sql.months._BACKFILL_MONITORS", 2)
    sums, before = sql("SELECT * FROM months ORDER BY 1, 2"), await reports(store)
    assert len(sums) == 5
    for table in ("months", "months_backfill"):
        sql(f"DROP TABLE {table}")
    version = next(number for number, step in enumerate(MIGRATIONS) if "TABLE months" in step)
    sql(f"UPDATE versions SET version = {version} WHERE part = 'rows'")
    with closing(open_store(settings, clock)) as upgraded:
        assert await reports(upgraded) == before
        await upgraded.tidy()
    assert sql("SELECT * FROM months ORDER BY 1, 2") == sums
    assert sql("SELECT * FROM months_backfill") == []
