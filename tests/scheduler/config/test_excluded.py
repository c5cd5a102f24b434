"""The closed hours and maintenance between two times agree with the phase of every minute."""

import random
from datetime import datetime, time
from zoneinfo import ZoneInfo

import pytest

from common.clock import DAY, HOUR, MINUTE
from scheduler.config.calendars import Calendar, OneOff, Recurring, Schedule, epoch_ms
from scheduler.config.intervals import union

CLOCK_CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/Santiago", "2027-04-04"),
    ("America/Santiago", "2027-09-05"),
    ("Australia/Lord_Howe", "2027-04-04"),
]


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
@pytest.mark.parametrize("seed", range(4))
def test_exclusions_match_the_phase_across_a_clock_change(zone, day, seed):
    rng, zone = random.Random(f"{zone}{day}{seed}"), ZoneInfo(zone)
    start = epoch_ms(datetime.fromisoformat(day).replace(tzinfo=zone)) - DAY
    end = start + 2 * DAY

    def hours():
        opens = rng.choice([0, 20, 100, 130, 170, 1390, 1410])
        return ((opens, opens + rng.choice([10, 45, 200, 1000])),)

    def window():
        at = start + rng.randrange(-60, 2880) * MINUTE
        return at, at + rng.randrange(1, 120) * MINUTE

    windows = (Recurring(time(rng.choice([2, 23]), 30), HOUR // 3), OneOff(*window()))
    calendar = Calendar(zone, tuple(hours() for _ in range(7)), maintenance=windows)
    schedule = Schedule(calendar, (calendar,), (union([window(), window()]), (window(),)))
    phases = {at: schedule.phase(at) for at in range(start, end, MINUTE)}
    assert schedule.excluded(start, end) == tuple(
        union((at, at + MINUTE) for at in phases if phases[at] == phase)
        for phase in ("closed", "maintenance")
    )


def test_declared_maintenance_is_exact_and_neighbours_join():
    schedule = Schedule(declared=(((1500, 4000),), ((4000, 9000),)))
    assert [schedule.phase(at) == "open" for at in (1499, 1500, 8999, 9000)] == [True, False, False, True]
    assert [schedule.next_change(at) for at in (0, 1500, 4000)] == [1500, 4000, 9000]
    assert schedule.excuses(1500, 9000)
    assert not schedule.excuses(1499, 2000)
    assert not schedule.excuses(9000, 9000)
