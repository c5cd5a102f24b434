from datetime import UTC

import pytest

from common.clock import HOUR, MINUTE, SECOND
from scheduler.config.calendars import Calendar, OneOff, Schedule
from scheduler.config.channels import Webhook
from scheduler.state.timeline import IncidentFilter
from tests.support.alerting import HOOK, START, monitor, verdicts


async def family(fleet, child, parent):
    """One round, in which the child is checked twenty seconds before its parent."""
    await fleet.rounds(child)
    await fleet.wait(20 * SECOND)
    await fleet.vote(parent, "db", offset=20 * SECOND)


async def test_a_child_that_fails_just_before_its_parent_is_held_throughout(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db"))
    await family(fleet, "...", "...")
    await family(fleet, "xxx", "xxx")
    await fleet.restart()
    assert (fleet.status(), fleet.alerts.state("api").held_by) == ("down", "db")
    await family(fleet, "xxx", "...")
    await family(fleet, "...", "...")
    assert fleet.heard() == ["db down", "db recovered"]
    assert len(await fleet.alerts.incidents(monitor_id="api")) == 1


async def test_a_child_still_down_after_its_parent_recovers_pages(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db"))
    await family(fleet, "xxx", "xxx")
    await family(fleet, "xxx", "...")
    await fleet.rounds("xxx")
    assert fleet.heard() == ["db down", "db recovered", "api down"]
    assert fleet.alerts.state("api").held_by is None


async def test_a_child_pages_as_soon_as_its_parent_passes(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db"))
    await family(fleet, "xxx", "...")
    assert fleet.heard() == ["api down"]


async def test_a_child_waits_out_its_parents_streak(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db", rule={"failures": 3}))
    for _ in range(4):
        await family(fleet, "xxx", "xxx")
    assert fleet.heard() == ["db down"]


async def test_a_silent_parent_delays_a_page_only_so_long(fleet):
    await fleet.start(monitor(interval=HOUR, depends_on=("db",)), monitor("db", interval=HOUR))
    await fleet.rounds("xxx")
    await fleet.restart()
    await fleet.wait(5 * MINUTE)
    assert fleet.heard() == ["api down"]


async def test_a_parent_that_is_not_due_for_an_hour_delays_nothing(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db", interval=HOUR))
    await fleet.rounds("...", key="db")
    await fleet.rounds("xxx")
    assert fleet.heard() == ["api down"]


async def test_a_parent_that_notifies_nobody_holds_no_page(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db", notify=()))
    await family(fleet, "xxx", "xxx")
    assert fleet.heard() == ["api down"]


async def test_a_parent_that_notifies_nobody_passes_on_the_hold_of_its_own_parent(fleet):
    silent = monitor("db", notify=(), depends_on=("network",))
    await fleet.start(monitor(depends_on=("db",)), silent, monitor("network"))
    for _ in range(3):
        await family(fleet, "xxx", "xxx")
        await fleet.vote("xxx", "network")
    assert fleet.heard() == ["network down"]


@pytest.mark.parametrize(("minutes", "heard"), [(1, ["db down"]), (30, ["db down", "api down"])])
async def test_a_parent_that_was_seen_down_long_ago_holds_no_page(fleet, minutes, heard):
    await fleet.start(monitor(depends_on=("db",)), monitor("db", interval=24 * HOUR))
    await fleet.rounds("xxx", key="db")
    await fleet.rounds(*["..."] * minutes, "xxx")
    assert fleet.heard() == heard


async def test_a_parent_that_is_down_holds_no_page_once_its_maintenance_begins(fleet):
    await fleet.start(monitor(depends_on=("db",)), monitor("db", schedule=maintenance(2, 60)))
    await family(fleet, "xxx", "xxx")
    await fleet.rounds("xxx", "xxx")
    assert fleet.heard() == ["db down", "api down"]


async def test_reminders_keep_their_rhythm_across_a_restart_and_stop_at_recovery(fleet):
    await fleet.start(monitor(rule={"remind_every": 3 * MINUTE}))
    await fleet.rounds(*["xxx"] * 5)
    await fleet.restart()
    await fleet.rounds(*["xxx"] * 3, *["..."] * 5)
    assert fleet.heard() == ["api down", "api reminder", "api reminder", "api recovered"]
    assert [(event["at"] - START) // MINUTE for event in fleet.events()] == [1, 4, 7, 9]


def maintenance(first_minute, last_minute):
    window = OneOff(START + first_minute * MINUTE, START + (last_minute + 1) * MINUTE)
    return Schedule(maintenance=(Calendar(UTC, maintenance=(window,)),))


@pytest.mark.parametrize(("afterwards", "heard"), [("...", []), ("xxx", ["api down"])])
async def test_a_failure_that_lands_in_maintenance_pages_only_if_it_outlasts_it(fleet, afterwards, heard):
    await fleet.start(monitor(schedule=maintenance(2, 2)))
    await fleet.rounds("   ", "   ")
    await fleet.vote("xxx", cron=fleet.cron - MINUTE, offset=59 * SECOND)
    await fleet.next_round()
    assert fleet.heard() == []
    await fleet.vote(afterwards)
    assert fleet.heard() == heard


async def test_no_reminder_goes_out_in_maintenance(fleet):
    await fleet.start(monitor(schedule=maintenance(2, 10), rule={"remind_every": MINUTE}))
    await fleet.rounds("xxx", *["   "] * 9)
    assert (fleet.heard(), fleet.alerts.state("api").reason) == (["api down"], "in maintenance")
    await fleet.rounds("xxx")
    assert fleet.heard() == ["api down", "api down"]


@pytest.mark.parametrize(("monitors", "ending"), [([], "removed"), ([monitor(active=False)], "paused")])
async def test_the_incident_of_a_monitor_that_is_no_longer_active_is_closed(fleet, monitors, ending):
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.reload(*monitors)
    await fleet.restart()
    await fleet.rounds("xxx")
    assert fleet.heard() == ["api down", "api closed"]
    assert [incident.ending for incident in await fleet.alerts.incidents()] == [ending]


async def test_a_monitor_removed_while_the_scheduler_was_stopped_is_closed(fleet):
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.start(monitor("other"))
    await fleet.deliver()
    assert fleet.heard() == ["api down", "api closed"]


async def test_a_removed_region_loses_its_vote(fleet):
    await fleet.start(monitor(rule={"quorum": 2}))
    await fleet.rounds("x .")
    await fleet.reload(monitor(regions=("iad", "syd"), rule={"quorum": 2}))
    await fleet.vote("xx ")
    assert fleet.heard() == []
    assert {r: seen.outcome for r, seen in fleet.alerts.state("api").regions.items()} == {
        "iad": "error",
        "syd": "success",
    }


async def test_a_channel_added_during_an_outage_hears_the_alert_before_the_recovery(fleet):
    await fleet.start(monitor(notify=()), channels={})
    await fleet.rounds("xxx")
    await fleet.reload(monitor(), channels={"ops": Webhook(HOOK)})
    await fleet.rounds("...")
    assert fleet.heard() == ["api down", "api recovered"]


async def crowd(fleet, patterns):
    """One round of many monitors, arriving region by region with a sweep after each."""
    await fleet.next_round()
    votes = [v for key, pattern in patterns.items() for v in verdicts(pattern, fleet.cron, key)]
    for region in ("ams", "iad", "syd"):
        await fleet.alerts.absorb([vote for vote in votes if vote.region == region])
        await fleet.wait(SECOND)
        await fleet.report()


KEYS = [f"m{number}" for number in range(30)]


async def test_a_region_where_everything_fails_loses_its_vote_until_it_is_well(fleet):
    await fleet.start(*map(monitor, KEYS), monitor("touchy", rule={"quorum": 1}))
    await crowd(fleet, dict.fromkeys(KEYS, "x.."))
    assert fleet.alerts.suspected_regions() == {"ams"}
    await fleet.restart()
    await crowd(fleet, {**dict.fromkeys(KEYS, "x.."), "m0": "xx.", "touchy": "x.."})
    await crowd(fleet, dict.fromkeys(KEYS, "..."))
    await fleet.wait(2 * MINUTE)
    assert fleet.heard() == ["suspected:ams trouble", "suspected:ams recovered"]
    await crowd(fleet, {**dict.fromkeys(KEYS, "..."), "touchy": "x.."})
    assert fleet.heard()[2:] == ["touchy down"]


async def test_a_failure_from_just_before_a_region_is_suspected_is_ignored_too(fleet):
    await fleet.start(*map(monitor, KEYS))
    await crowd(fleet, {**dict.fromkeys(KEYS, "x.."), "m0": "x  "})
    await fleet.vote(" x.", "m0")
    assert fleet.heard() == ["suspected:ams trouble"]


@pytest.mark.parametrize("pattern", ["xxx", "xx."])
async def test_a_real_mass_outage_makes_no_region_an_outlier(fleet, pattern):
    await fleet.start(*map(monitor, KEYS))
    await crowd(fleet, dict.fromkeys(KEYS, "..."))
    await crowd(fleet, dict.fromkeys(KEYS, pattern))
    assert fleet.heard() == [f"{key} down" for key in KEYS]


async def test_a_suspected_region_does_not_silence_an_outage_seen_everywhere(fleet):
    await fleet.start(*(monitor(key, rule={"quorum": 3}) for key in KEYS))
    await crowd(fleet, dict.fromkeys(KEYS, "x.."))
    await crowd(fleet, dict.fromkeys(KEYS, "xxx"))
    assert len((await fleet.alerts.incident_page(IncidentFilter(open_only=True), 100)).incidents) == len(KEYS)


async def test_a_region_with_few_monitors_is_never_suspected(fleet):
    await fleet.start(*map(monitor, KEYS[:9]))
    for _ in range(5):
        await crowd(fleet, dict.fromkeys(KEYS[:9], "x.."))
    assert (fleet.alerts.suspected_regions(), fleet.heard()) == (set(), [])
