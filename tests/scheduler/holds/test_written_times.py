import pytest

from common.clock import DAY, MINUTE, iso
from common.errors import BadInput
from scheduler.holds.times import read_duration, read_time

NOW = 1_798_902_000_000  # Saturday 2027-01-02, 15:00 UTC and 16:00 in Berlin


@pytest.mark.parametrize(
    ("text", "utc"),
    {
        "now": "2027-01-02T15:00",
        "-2h": "2027-01-02T13:00",
        "2 hours ago": "2027-01-02T13:00",
        "+1h30m": "2027-01-02T16:30",
        "in 15 minutes": "2027-01-02T15:15",
        "22:00": "2027-01-02T21:00",
        "16:00": "2027-01-02T15:00",
        "10pm": "2027-01-02T21:00",
        "22:00 UTC": "2027-01-02T22:00",
        "Tomorrow at 2am": "2027-01-03T01:00",
        "today 12am": "2027-01-01T23:00",
        "tonight 11:30 pm": "2027-01-02T22:30",
        "yesterday 14:05": "2027-01-01T13:05",
        "mon 09:00": "2027-01-04T08:00",
        "last saturday 09:00": "2026-12-26T08:00",
        "2027-03-06 22:00": "2027-03-06T21:00",
        "2027-03-06T22:00:00Z": "2027-03-06T22:00",
        "2027-03-06T22:00:00.000+00:00": "2027-03-06T22:00",
        "2027-03-06T22:00-05:30": "2027-03-07T03:30",
        "2027-03-06 22:00 UTC+2": "2027-03-06T20:00",
        "2027/3/6 22:00 America/New_York": "2027-03-07T03:00",
        "2027-10-31 02:30 +0100": "2027-10-31T01:30",
        "6 March 2027 22:00": "2027-03-06T21:00",
        "Dec 30th, 9pm": "2026-12-30T20:00",
    }.items(),
)
def test_a_time_is_read_as_people_write_it(text, utc):
    assert iso(read_time(text, NOW, "Europe/Berlin")) == f"{utc}:00Z"


@pytest.mark.parametrize(
    ("text", "words"),
    {
        "14:00": "put today or tomorrow before it",
        "sat 09:00": "this week or the next",
        "next mon 09:00": "this week or the next",
        "tonight 2am": "today or tomorrow",
        "03/04/2027 22:00": "either number could be the month",
        "3.4. 22:00": "either number could be the month",
        "2h": "write '2h ago' or 'in 2h'",
        "2027-03-06": "needs a time of day",
        "6 March": "needs a time of day",
        "tomorrow": "needs a time of day",
        "22:00 CST": "zones share abbreviations",
        "2027-10-31 02:30": r"comes twice; end it with \+0200 or \+0100",
        "2027-03-28 02:30": "skip it",
        "22:00 Europe/Atlantis": "not a time zone",
        **dict.fromkeys(
            ["", "soon", "25:00", "13pm", "2027-02-30 10:00", "-30", "0000-01-01 00:00"], "not a time;"
        ),
    }.items(),
)
def test_one_that_is_ambiguous_or_wrong_is_refused(text, words):
    with pytest.raises(BadInput, match=words):
        read_time(text, NOW, "Europe/Berlin")


def test_without_a_zone_only_a_time_that_names_one_is_taken():
    assert read_time("22:00Z", NOW, None) > NOW
    with pytest.raises(BadInput, match="has no time zone"):
        read_time("22:00", NOW, None)


def test_a_duration_needs_a_unit():
    assert [*map(read_duration, ["30m", "1 hour 30 mins", "2 Days"])] == [30 * MINUTE, 90 * MINUTE, 2 * DAY]
    with pytest.raises(BadInput, match="give it a unit"):
        read_duration("30")
