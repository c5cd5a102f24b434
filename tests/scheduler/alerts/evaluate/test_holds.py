"""What closed hours, maintenance and silences do to incidents and alerts."""

from datetime import UTC

import pytest

from common.clock import HOUR, MINUTE
from scheduler.alerts.evaluate.hold_index import HoldIndex
from scheduler.config.calendars import Calendar, OneOff, Schedule
from scheduler.config.channels import Webhook
from scheduler.config.model import Escalation
from scheduler.state.holds import Hold
from tests.scheduler.alerts.evaluate.test_warning_alerts import rounds
from tests.support.alerting import HOOK, START, monitor, silent

UNTIL_FIVE_PAST = Schedule(Calendar(UTC, week=(((480, 485), (540, 600)),) * 7))
"""START is 08:00."""


def silence(fleet, minutes):
    times = {"starts_at": fleet.now, "ends_at": fleet.now + minutes * MINUTE, "created_at": fleet.now}
    hold = Hold(id="a", kind="silence", all=True, reason="why", created_by="me", **times)
    fleet.alerts.silence(HoldIndex([hold]))


async def test_a_window_added_to_the_file_excuses_the_checks_that_are_queued(fleet):
    await fleet.start()
    await fleet.rounds("...", "   ")
    window = OneOff(fleet.now, fleet.now + HOUR)
    await fleet.reload(monitor(schedule=Schedule(maintenance=(Calendar(UTC, maintenance=(window,)),))))
    await fleet.vote("xxx")
    assert (fleet.heard(), await fleet.alerts.incidents()) == ([], [])


@pytest.mark.parametrize(("reopening", "then"), [("...", "api recovered"), ("xxx", "api down")])
async def test_an_incident_ends_with_the_hours_and_its_alert_waits_for_a_check(fleet, reopening, then):
    await fleet.start(monitor(schedule=UNTIL_FIVE_PAST))
    await fleet.rounds(*["xxx"] * 4)
    await fleet.wait(10 * MINUTE)
    await fleet.restart()
    await fleet.wait(START + HOUR - fleet.now, MINUTE)
    [incident] = await fleet.alerts.incidents()
    assert (incident.ended_at, incident.ending) == (START + 5 * MINUTE, "closed")
    assert (fleet.heard(), fleet.alerts.take_rechecks()) == (["api down"], {"api"})
    await fleet.rounds(reopening)
    assert fleet.heard() == ["api down", then]
    assert incident.id in (fleet.events()[1]["incidentId"], fleet.events()[1]["replaces"])


async def test_a_silence_holds_a_misconfigured_alert_and_no_fleet_alert(fleet):
    await fleet.start()
    silence(fleet, 5)
    await fleet.rounds("rrr", "rrr")
    await fleet.report(silent("ams"))
    assert fleet.heard() == ["silent:ams trouble"]
    await fleet.rounds(*["rrr"] * 4)
    assert fleet.heard()[1:] == ["api misconfigured"]


async def test_a_held_change_of_status_leaves_the_channel_with_no_alert_open(fleet):
    await fleet.start()
    await fleet.rounds("sss")
    fleet.hook.respond(500)
    await fleet.rounds("xxx")
    silence(fleet, 30)
    fleet.hook.respond(200)
    await fleet.rounds("xxx", "xxx", "...")
    alert, end = fleet.events()
    assert (alert["type"], end["type"], end["incidentId"]) == ("degraded", "recovered", alert["incidentId"])


async def test_a_silence_stops_escalation_and_the_wait_starts_over_after_it(fleet):
    step = Escalation(after=3 * MINUTE, notify=("lead",))
    channels = {name: Webhook(HOOK) for name in ("ops", "lead")}
    await fleet.start(monitor(rule={"escalate": (step,)}), channels=channels)
    await fleet.rounds("xxx")
    silence(fleet, 5)
    await fleet.rounds(*["xxx"] * 8)
    assert fleet.heard() == ["api down", "api reminder"]
    await fleet.rounds("xxx")
    assert fleet.heard()[2:] == ["api down"]
    entries, _ = await fleet.alerts.incident_log.timeline(fleet.events()[0]["incidentId"])
    assert [(entry.by, entry.text) for entry in entries if entry.kind == "silenced"] == [("me", "why")]


async def test_a_clock_that_is_set_back_into_maintenance_misses_no_page(fleet):
    await fleet.start(monitor(schedule=Schedule(declared=(((START - HOUR, START - 50 * MINUTE),),))))
    await fleet.rounds("xxx")
    fleet.now = START - 55 * MINUTE
    await fleet.wait(10 * MINUTE)
    await fleet.rounds("xxx")
    assert fleet.heard() == ["api down", "api down"]


@pytest.mark.parametrize(("then", "heard"), [("ccc", ["api warning"]), ("...", [])])
async def test_a_silence_holds_a_warning_which_goes_out_afterwards_if_it_stands(fleet, then, heard):
    await fleet.start()
    silence(fleet, 30)
    await rounds(fleet, *["ccc"] * 3)
    assert fleet.alerts.state("api").warning
    await rounds(fleet, *[then] * 24)
    assert fleet.heard() == []
    await rounds(fleet, *[then] * 5)
    assert fleet.heard() == heard
