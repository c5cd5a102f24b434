"""Availability and coverage in particular situations, and their rounding."""

from dataclasses import replace
from datetime import UTC

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.clock import DAY, HOUR, MINUTE, SECOND
from common.errors import Unavailable
from scheduler.config.calendars import Calendar, OneOff, Schedule
from scheduler.history.availability.figures import Times
from scheduler.history.availability.spans import Spans
from scheduler.state.sqlite import SqliteDatabase
from scheduler.web.pages import formats
from tests.support.alerting import START, monitor, verdicts
from tests.support.availability import Rig


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(SqliteDatabase(tmp_path / "state.db"))
    await rig.start(monitor())
    yield rig
    rig.db.close()


def percentages(times):
    return times.availability_percent, times.coverage_percent


async def refuse(*arguments, **options):
    raise Unavailable("the disk is full")


@pytest.mark.parametrize("pattern", ["..x", ".. ", ".  ", "sss"])
async def test_one_failing_or_silent_region_costs_nothing(rig, pattern):
    await rig.minutes(10, pattern)
    assert percentages(await rig.times()) == (100, 100)


@pytest.mark.parametrize("cause", ["kill -9", "   ", "mmm", "rrr"])
async def test_an_unobserved_hour_lowers_coverage_and_is_not_up(rig, cause):
    await rig.minutes(15, "...")
    await rig.minutes(15, "xxx")
    await rig.minutes(15, "...")
    await rig.availability.save()
    if cause == "kill -9":
        rig.now += HOUR
        await rig.start()
    else:
        await rig.minutes(60, cause)
    await rig.minutes(15, "...")
    times = await rig.times()
    assert (*percentages(times), times.down, times.incidents) == (75, 50, 15 * MINUTE, 1)


async def test_what_a_crash_had_not_saved_is_not_observed(rig):
    await rig.minutes(9, "...")
    await rig.availability.save()
    await rig.minutes(1, "...")
    await rig.start()
    await rig.minutes(10, "...")
    assert percentages(await rig.times()) == (100, 95)


async def test_a_monitor_that_has_never_passed_has_no_time_up(rig):
    await rig.minutes(2, "xxx", offset=50 * SECOND)
    assert percentages(await rig.times()) == (0, 100)


async def test_time_before_a_monitor_and_while_it_is_paused_or_removed_is_not_owed(rig):
    for absent in ([monitor(active=False)], []):
        await rig.minutes(5, "...")
        await rig.reload(*absent)
        await rig.availability.save()
        rig.now += HOUR
        await rig.start()
        await rig.reload(monitor())
    await rig.minutes(5, "...")
    assert await rig.times(start=START - DAY, end=rig.now + DAY) == Times(15 * MINUTE, 15 * MINUTE)


async def test_a_check_that_is_not_yet_due_is_not_owed(rig):
    await rig.reload(monitor(interval=HOUR))
    await rig.minutes(60, "...")
    await rig.minutes(60, "   ")
    assert percentages(await rig.times()) == (100, 100)
    await rig.minutes(1, "   ")
    assert percentages(await rig.times()) == (100, 50)


async def test_a_shorter_interval_applies_at_once(rig):
    await rig.reload(monitor(interval=HOUR))
    await rig.minutes(10, "...")
    await rig.availability.save()
    await rig.reload(monitor())
    await rig.availability.save()
    await rig.minutes(9, "   ")
    await rig.minutes(1, "...")
    assert percentages(await rig.times()) == (100, 55)


async def test_new_service_hours_leave_the_past_alone_and_a_dated_window_does_not(rig):
    all_day = Calendar(UTC)
    await rig.reload(monitor(schedule=Schedule(all_day)))
    await rig.minutes(10, "xxx")
    await rig.minutes(10, "...")
    before, end = await rig.times(), rig.now
    never = replace(all_day, week=((),) * 7)
    await rig.reload(monitor(schedule=Schedule(never)))
    await rig.availability.save()
    rig.now += HOUR
    await rig.start()
    assert await rig.times() == before
    await rig.reload(monitor(schedule=Schedule(never, (Calendar(UTC, maintenance=(OneOff(START, end),)),))))
    assert await rig.times() == Times(maintenance=20 * MINUTE, down_in_maintenance=before.down)


async def test_a_seldom_checked_monitor_stays_down_across_closed_hours(rig):
    lunch = Calendar(UTC, ((((0, 8 * 60 + 20), (8 * 60 + 40, 24 * 60))),) * 7)
    await rig.reload(monitor(interval=HOUR, schedule=Schedule(lunch)))
    await rig.minutes(70, "xxx")
    times = await rig.times()
    assert (*percentages(times), times.down) == (0, 100, 50 * MINUTE)


async def test_an_outage_that_is_found_after_maintenance_was_not_down_during_it(rig):
    works = Calendar(UTC, maintenance=(OneOff(START, START + 50 * MINUTE),))
    await rig.reload(monitor(interval=HOUR, schedule=Schedule(None, (works,))))
    rig.now += 50 * MINUTE + SECOND
    await rig.alerts.absorb(verdicts("xxx", START + 50 * MINUTE, "api", SECOND))
    rig.now = START + HOUR
    times = await rig.times()
    assert (times.down, times.maintenance, times.down_in_maintenance) == (10 * MINUTE, 50 * MINUTE, 0)


async def test_a_retracted_incident_is_not_downtime(rig):
    await rig.minutes(2, "xxx")
    await rig.minutes(2, "...")
    [incident] = await rig.alerts.incidents()
    await rig.alerts.incident_log.retract(incident.id, "admin", "a wrong assertion")
    assert await rig.times() == Times(4 * MINUTE, 4 * MINUTE)


async def test_figures_are_whole_while_nothing_can_be_written_and_afterwards(rig, monkeypatch):
    await rig.minutes(1, "...")
    await rig.minutes(1, "xxx")
    with monkeypatch.context() as patch:
        patch.setattr(rig.db, "write", refuse)
        for pattern in ("...", "xxx", "..."):
            await rig.minutes(1, pattern)
            await rig.availability.save()
        assert await rig.times() == (expected := Times(5 * MINUTE, 5 * MINUTE, 2 * MINUTE, incidents=2))
    await rig.alerts.close()
    await rig.availability.save()
    await rig.start()
    assert await rig.times() == expected


async def test_figures_last_as_long_as_history_and_then_go(rig):
    await rig.minutes(1, "xxx")
    await rig.minutes(1, "...")
    await rig.reload()
    kept = await rig.times()
    for days, expected, rows in ((400, kept, 1), (402, Times(), 0)):
        rig.now = START + days * DAY
        await rig.alerts.sweep()
        await rig.availability.save()
        assert await rig.times() == expected
        for table in ("observed_runs", "monitor_terms"):
            assert (
                len(await rig.db.read(lambda db, t=table: db.execute(f"SELECT * FROM {t}").fetchall()))
                == rows
            )


def test_rounding_never_flatters():
    month = 30 * DAY
    times = Times(owed=month + 1, observed=month, down=1)
    figures = times.figures(100)
    assert (figures.availability_percent, figures.coverage_percent) == (99.9999, 99.9999)
    assert (figures.downtime_seconds, figures.budget_left_seconds) == (1, -1)
    assert (formats.availability(times), formats.downtime(HOUR + 1)) == ("99.999%", "1h 1m")
    assert Times(month, month, month // 1000).budget_left_seconds(99.9) == 0
    assert Times(month, month, month // 1000 + 1).budget_left_seconds(99.9) == -1
    assert [Times(10_000, observed).poorly_covered for observed in (9899, 9900)] == [True, False]


PAIRS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


@given(PAIRS, PAIRS)
def test_spans_behave_as_sets(first, second):
    a, b = (Spans.of(*np.array(pairs, np.int64).reshape(-1, 2).T) for pairs in (first, second))
    x, y = ({at for pair in pairs for at in range(*pair)} for pairs in (first, second))
    for spans, members in ((a | b, x | y), (a & b, x & y), (a - b, x - y)):
        assert spans.length_before(np.arange(32)).tolist() == [
            sum(m < at for m in members) for at in range(32)
        ]
        assert (np.diff(spans.edges) > 0).all()


async def test_a_restart_within_an_interval_keeps_the_time_before_its_outage_up(rig):
    await rig.reload(monitor(interval=HOUR))
    for pattern, restart in (("...", False), ("xxx", True), ("xxx", False)):
        await rig.alerts.absorb(verdicts(pattern, rig.now))
        rig.now += 10 * MINUTE
        if restart:
            await rig.availability.save()
            await rig.start()
    assert (await rig.times()).down == 20 * MINUTE
