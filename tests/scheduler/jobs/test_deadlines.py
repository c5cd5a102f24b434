"""The rules for schedules that take days."""

from datetime import UTC, datetime

import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND, iso
from scheduler.config.calendars import Calendar, Recurring, Schedule, epoch_ms
from scheduler.jobs import deadlines
from scheduler.state.jobs import Listening
from tests.support.jobs import job


def at(text):
    return epoch_ms(datetime.fromisoformat(text).replace(tzinfo=UTC))


def request(**fields):
    return job(**{"grace": 1800, **fields}).spec.request


def called(asked, *times):
    state = deadlines.timed_from(asked, None, Listening(times[0] - MINUTE))
    for time in times:
        state = deadlines.after_end(asked, state, "", Listening(time))
    return state


NOON = at("2027-06-01 12:00")
THREE = at("2027-06-02 03:00")
NIGHTLY = request(cron="0 3 * * *")
OFFICE = Schedule(Calendar(UTC, (((9 * 60, 17 * 60),),) * 7))


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 3 * * *", "2027-03-27 02:01", "2027-03-28T01:00:00Z"),  # a day of 23 hours
        ("30 2 * * *", "2027-03-27 01:31", "2027-03-28T01:00:00Z"),  # 02:30 is skipped, so it runs at 03:00
        ("30 2 * * *", "2027-10-31 00:31", "2027-11-01T01:30:00Z"),  # 02:30 comes twice, and it runs once
        ("30 2 * * *", "2027-10-31 01:10", "2027-11-01T01:30:00Z"),
        ("30 * * * *", "2027-10-31 00:31", "2027-10-31T01:30:00Z"),  # an hourly job runs in both
        ("0 0 13 * fri", "2027-06-05 00:00", "2027-06-10T22:00:00Z"),  # either day is enough
        ("@monthly", "2027-06-05 00:00", "2027-06-30T22:00:00Z"),
    ],
)
def test_cron_times_follow_the_zone_as_cron_does(cron, after, expected):
    assert iso(request(cron=cron, timezone="Europe/Berlin").due_after(at(after))) == expected


@pytest.mark.parametrize(("early", "due"), [(2 * SECOND, THREE + DAY), (HOUR, THREE)])
def test_a_call_just_before_its_cron_time_is_for_that_time(early, due):
    assert called(NIGHTLY, NOON, THREE - early).due == due


@pytest.mark.parametrize(
    ("asked", "calls", "back_at", "due"),
    [
        (NIGHTLY, [NOON], THREE - HOUR, THREE),
        (NIGHTLY, [NOON], THREE + MINUTE, THREE + DAY),
        (request(every=86400), [THREE - DAY], NOON + 6 * HOUR, THREE),
        (request(every=86400), [THREE - DAY], THREE + MINUTE, THREE + MINUTE + DAY),
        # It runs daily, though `every` allows more.
        (
            request(every=36 * 3600),
            [THREE - 2 * DAY, THREE - DAY],
            THREE + MINUTE,
            THREE + MINUTE + 36 * HOUR,
        ),
    ],
)
def test_an_absence_excuses_only_a_run_that_it_may_have_met(asked, calls, back_at, due):
    before = Listening(back_at - 5 * MINUTE)
    assert deadlines.after_absence(asked, called(asked, *calls), before, back_at).due == due


def test_a_nightly_restart_hides_a_dead_job_for_two_nights():
    state = called(NIGHTLY, THREE - DAY + MINUTE)
    for night in range(3):
        before = Listening(THREE + night * DAY, (night + 1) * DAY)
        state = deadlines.after_absence(NIGHTLY, state, before, before.at + MINUTE)
    assert state.due == THREE + 2 * DAY


def test_a_clock_that_is_set_back_does_not_await_the_same_cron_time_again():
    state = called(NIGHTLY, THREE + MINUTE)
    assert deadlines.after_absence(NIGHTLY, state, Listening(THREE + HOUR), THREE - HOUR).due == THREE + DAY


@pytest.mark.parametrize(
    ("asked", "excused"),
    [(request(every=300), True), (request(cron="*/5 * * * *"), True), (NIGHTLY, False)],
)
def test_closed_hours_excuse_a_job_that_runs_in_the_open_ones(asked, excused):
    state, opening = called(asked, NOON + 5 * HOUR - MINUTE), THREE + 6 * HOUR
    assert (deadlines.after_closure(asked, state, OFFICE, opening).due > opening) == excused


def test_nightly_maintenance_does_not_hide_a_dead_job_for_ever():
    window = Recurring(datetime.fromtimestamp(THREE / SECOND, UTC).time(), 10 * MINUTE)
    schedule, state = Schedule(None, (Calendar(UTC, maintenance=(window,)),)), called(NIGHTLY, NOON)
    for _ in range(10):
        state = deadlines.after_closure(NIGHTLY, state, schedule, deadlines.deadline(NIGHTLY, state))
    assert state.due == THREE + deadlines.MAX_CLOSURES * DAY
