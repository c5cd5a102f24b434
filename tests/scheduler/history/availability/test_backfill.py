"""The time from before availability was recorded."""

import pytest

from common.clock import DAY, HOUR, MINUTE, floor
from scheduler.history.availability.figures import Times
from scheduler.history.tinybird_rounds import TinybirdRounds
from tests.fixtures.test_first_release import EXPECTED, folder, opened  # noqa: F401
from tests.support.alerting import OUTCOMES, REGIONS, monitor
from tests.support.availability import Rig
from tests.support.postgres import opened as opened_database
from tests.support.stored_rows import NOW, ndjson, row

PAST = floor(NOW, DAY) - 2 * DAY


@pytest.fixture
def rig(store, settings):
    with opened_database(settings.database_url, settings.data_dir) as db:
        yield Rig(db, floor(NOW, HOUR), store)


def rows_of(key, patterns, interval=MINUTE):
    return [
        row(key, region, PAST + n * interval, OUTCOMES[letter])
        for n, pattern in enumerate(patterns)
        for region, letter in zip(REGIONS, pattern, strict=True)
        if letter != " "
    ]


STORY = ["..x"] * 4 + ["xx.", "...", "xxx", "xxx", "...", "   ", ".  ", "..."]
ROWS = [each for key in ("api", "patient", "removed") for each in rows_of(key, STORY)]
ROWS += rows_of("quickened", STORY, 5 * MINUTE)


async def test_samples_give_the_past_under_each_monitors_rule_once(rig, store, monkeypatch):
    await store.insert(ndjson(ROWS))
    await assert_works_out_the_past(rig, monkeypatch)


async def test_tinybirds_rows_give_the_same_in_few_queries(tinybird, remote, append, tmp_path, monkeypatch):
    monkeypatch.setattr("scheduler.history.tinybird_rounds.ROWS_A_QUERY", 100)
    for _ in ("sent", "repeated"):
        await append(ROWS)
    with opened_database(None, tmp_path) as db:
        rig = Rig(db, floor(NOW, HOUR), TinybirdRounds(remote, lambda: NOW))
        await assert_works_out_the_past(rig, monkeypatch)
    assert 2 <= len(tinybird.queries) <= 5


async def test_a_failing_tinybird_is_asked_ever_less_and_stops_no_recording(tinybird, remote, tmp_path):
    tinybird.fail_with = 429
    with opened_database(None, tmp_path) as db:
        rig = Rig(db, floor(NOW, HOUR))
        rig.store = TinybirdRounds(remote, lambda: rig.now)
        await rig.start(monitor())
        for _ in range(60):
            await rig.minutes(1, "...")
            await rig.availability.save()
        assert rig.availability.catching_up and len(tinybird.requests) < 30
        assert not rig.availability.recorder.unsaved
        tinybird.fail_with, rig.now = None, rig.now + HOUR
        await rig.availability.save()
        assert not rig.availability.catching_up


async def assert_works_out_the_past(rig, monkeypatch):
    monkeypatch.setattr("scheduler.history.availability.backfill.SAMPLED_A_STEP", 2)
    monitors = (
        monitor(),
        monitor("patient", rule={"failures": 2, "quorum": 2}),
        monitor("quickened"),
        monitor("new"),
    )
    for _ in ("upgraded", "restarted"):
        await rig.start(*monitors)
        while rig.availability.catching_up:
            await rig.availability.save()
        found = await rig.availability.totals([*rig.config.monitors, "removed"], PAST - DAY, PAST + HOUR)
        assert found == {
            "api": Times(HOUR, 11 * MINUTE, 3 * MINUTE, incidents=2),
            "patient": Times(HOUR, 10 * MINUTE, 2 * MINUTE, incidents=1),
            "quickened": Times(HOUR, 55 * MINUTE, 15 * MINUTE, incidents=2),
            "new": Times(),
            "removed": Times(12 * MINUTE, 11 * MINUTE, 3 * MINUTE, incidents=2),
        }
        monkeypatch.setattr(rig.store, "rounds", None)


async def test_the_first_releases_data(folder):  # noqa: F811
    """Each monitor has two rounds on each of three earlier days, and four on the last."""
    now = EXPECTED["now"] + MINUTE
    async with opened(folder, now) as (scheduler, _):
        found = await scheduler.availability.totals(["shop", "api"], now - 60 * DAY, now)
    owed = 30 * DAY + 4 * MINUTE
    # Three of the shop's outages have samples and no incident.
    assert found["shop"] == Times(owed, 10 * MINUTE, 4 * MINUTE, incidents=4)
    assert found["api"] == Times(owed, 10 * MINUTE, MINUTE, incidents=1)
