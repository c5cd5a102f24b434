import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND
from scheduler.alerts.evaluate.quorum import DEGRADED, DOWN, UP, Round, round_level
from tests.support.alerting import monitor, verdicts


@pytest.mark.parametrize(
    ("pattern", "quorum", "level"),
    [
        ("x", None, DOWN),
        ("x.", None, UP),
        ("xx?", None, DOWN),
        ("..?", None, UP),
        ("x.?", None, None),
        ("x??", None, None),
        ("x  ", None, DOWN),
        ("   ", None, None),
        ("xs.", None, DEGRADED),
        ("xs?", None, None),
        ("ss?", None, DEGRADED),
        ("xx..", None, UP),
        ("x??", 1, DOWN),
        ("..?", 1, None),
        (".. ", 1, UP),
        ("x  ", 2, None),
        (".  ", 2, None),
        ("xx ", 3, None),
        (".. ", 3, UP),
        ("xxv", 3, DOWN),
        ("..v", 1, UP),
        ("v", None, None),
    ],
)
def test_round_level(pattern, quorum, level):
    """`?` is awaited, a space is silent, and `v` is a failure in a suspected region."""

    def mask(letters):
        return sum(1 << index for index, letter in enumerate(pattern) if letter in letters)

    votes = Round(0, 0, 0, mask("?"), mask("v"), heard=mask(".sxv"), errors=mask("xv"), slow=mask("s"))
    assert round_level(votes, mask(".sxv? "), quorum) == level


async def test_one_failing_region_pages_nobody_and_two_page_once(fleet):
    await fleet.start()
    await fleet.rounds("x..", "x..", "x..")
    assert (fleet.status(), fleet.heard()) == ("up", [])
    await fleet.rounds("xx ")
    assert fleet.heard() == ["api down"]
    await fleet.rounds("xxx", "x.x", "...", "...")
    assert fleet.heard() == ["api down", "api recovered"]


async def test_refused_connections_and_then_timeouts_are_one_incident(fleet):
    await fleet.start(monitor(timeout=500))
    await fleet.rounds("xxx", "xxx", "xxx")
    began = fleet.cron - 2 * MINUTE
    for _ in range(3):
        await fleet.next_round()
        await fleet.wait(1500)
        timeouts = verdicts("xxx", fleet.cron)
        for verdict in timeouts:
            verdict.message = "connect timed out"
        await fleet.alerts.absorb(timeouts)
    [incident] = await fleet.alerts.incidents()
    assert (incident.started_at, incident.ended_at, incident.reason) == (began, None, "connect timed out")
    assert fleet.alerts.state("api").regions["iad"].message == "connect timed out"
    assert fleet.heard() == ["api down"]


async def test_a_region_slow_for_a_round_brings_no_recovery(fleet):
    await fleet.start(monitor(rule={"quorum": 2}))
    await fleet.rounds("...", "s..", "...", "...")
    assert (fleet.heard(), await fleet.alerts.incidents()) == ([], [])


async def test_flapping_gives_one_alert_and_one_recovery(fleet):
    await fleet.start(monitor(rule={"failures": 2, "recoveries": 2}))
    counts = []
    for letter in "xx.xx..":
        await fleet.rounds(letter * 3)
        counts.append(len(fleet.heard()))
    assert counts == [0, 1, 1, 1, 1, 1, 2]
    assert fleet.heard() == ["api down", "api recovered"]


async def test_a_long_streak_outlasts_the_expiry_of_its_first_votes(fleet):
    await fleet.start(monitor(rule={"failures": 8}))
    await fleet.rounds("xx.", ".xx", "x.x", *["xxx"] * 4)
    assert fleet.heard() == []
    assert "not yet for 8 rounds" in fleet.alerts.state("api").reason
    await fleet.rounds("xx.")
    assert fleet.heard() == ["api down"]


async def test_failures_in_different_rounds_do_not_add_up(fleet):
    await fleet.start()
    await fleet.rounds("...", "x..", " x ")
    await fleet.vote(". .")
    assert fleet.heard() == []


async def test_degraded_then_down_then_recovered(fleet):
    await fleet.start()
    await fleet.rounds("ss.", "xxs", "...")
    degraded, down, recovered = fleet.events()
    assert [degraded["type"], down["type"], recovered["type"]] == ["degraded", "down", "recovered"]
    assert (down["replaces"], recovered["incidentId"]) == (degraded["incidentId"], down["incidentId"])
    endings = [(i.status, i.ending) for i in await fleet.alerts.incidents()]
    assert endings == [("down", "recovered"), ("degraded", "changed")]


async def test_an_alert_says_which_regions_saw_what_and_since_when(fleet):
    await fleet.start(monitor("shop/api 1"))
    await fleet.rounds("...", "x x", key="shop/api 1")
    [event] = fleet.events()
    assert (event["since"], event["url"]) == (fleet.cron, "https://status.test/monitors/shop%2Fapi%201")
    assert event["findings"] == [
        {"regions": ["ams", "syd"], "outcome": "error", "message": "expected 2xx, got 503"},
        {"regions": ["iad"], "outcome": "pending", "message": ""},
    ]


async def test_a_late_failure_never_overrides_a_newer_pass(fleet):
    await fleet.start()
    await fleet.rounds("x  ", " . ")
    await fleet.vote(" x ", cron=fleet.cron - MINUTE)
    assert fleet.alerts.state("api").regions["iad"].outcome == "success"
    await fleet.vote(". .")
    await fleet.vote("xxx", cron=fleet.cron - MINUTE)
    assert (fleet.status(), fleet.heard()) == ("up", [])


async def test_votes_that_arrive_expired_or_from_the_far_future_are_ignored(fleet):
    await fleet.start()
    await fleet.vote("xxx", cron=fleet.cron - HOUR)
    await fleet.vote("...", cron=fleet.cron + DAY)
    assert (fleet.status(), fleet.heard()) == ("unknown", [])
    await fleet.rounds("xxx")
    assert fleet.heard() == ["api down"]


async def test_a_region_waiting_on_timeouts_longer_than_the_interval_is_waited_for(fleet):
    await fleet.start(monitor(timeout=45 * SECOND))
    await fleet.rounds("...", "x  ", "x  ", "x  ")
    await fleet.wait(16 * SECOND)
    assert fleet.heard() == []
    await fleet.vote(" x ", cron=fleet.cron - 2 * MINUTE)
    assert fleet.heard() == ["api down"]


async def test_silent_regions_stop_counting_once_their_votes_expire(fleet):
    await fleet.start()
    await fleet.rounds("...", "...", "...", "x  ", "xmm")
    assert fleet.heard() == []
    await fleet.rounds("x  ")
    assert fleet.heard() == ["api down"]


async def test_regions_that_miss_one_round_keep_their_say(fleet):
    await fleet.start()
    await fleet.rounds("x..", "x..", "x..", "x  ", "x..", "x..", "x..")
    assert fleet.heard() == []


async def test_silence_is_unknown_and_never_a_recovery(fleet):
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.wait(5 * MINUTE)
    state = fleet.alerts.state("api")
    assert (state.status, state.incident_id) == ("unknown", fleet.events()[0]["incidentId"])
    assert state.reason.startswith("no result for over")
    await fleet.rounds(".xx")
    assert (fleet.status(), fleet.heard()) == ("down", ["api down"])


async def test_the_first_region_back_after_a_total_silence_is_no_majority(fleet):
    await fleet.start()
    await fleet.rounds(".  ", ".  ", ".  ")
    await fleet.wait(10 * MINUTE)
    await fleet.rounds("x..")
    assert fleet.heard() == []


async def test_rounds_skipped_by_overloaded_checkers_do_not_break_a_streak(fleet):
    await fleet.start(monitor(rule={"failures": 2}))
    await fleet.rounds("xxx", *["mmm"] * 15, "xxx")
    assert fleet.heard() == ["api down"]


async def test_the_first_region_back_after_all_have_missed_is_no_majority(fleet):
    await fleet.start()
    await fleet.rounds(*[".mm"] * 6, *["mmm"] * 10, "x..")
    assert fleet.heard() == []
