"""Acknowledgement and escalation, as the channels see them."""

import json

import pytest

from common.clock import HOUR, MINUTE, SECOND
from scheduler.config.channels import PagerDuty, Webhook
from scheduler.config.model import Escalation
from tests.scheduler.alerts.test_without_disk import set_writable
from tests.support.alerting import HOOK, monitor, verdicts

PAGERDUTY = "http://127.0.0.1:9/pagerduty"
CHANNELS = {"ops": Webhook(HOOK), "lead": PagerDuty("r" * 32, PAGERDUTY)}
TO_LEAD = (Escalation(3 * MINUTE, ("lead",)),)


@pytest.fixture
def lead(respx_mock):
    """Gives what PagerDuty has been asked to do."""
    route = respx_mock.post(PAGERDUTY).respond(202)

    def actions(field="event_action"):
        return [json.loads(call.request.content)[field] for call in route.calls]

    return actions


async def start(fleet, escalate=TO_LEAD, remind_every=None, **settings):
    rule = {"escalate": escalate, "remind_every": remind_every}
    await fleet.start(monitor(rule=rule, **settings), channels=CHANNELS)


async def acknowledge(fleet, key="api", by="duty"):
    changed = await fleet.alerts.incident_log.acknowledge(fleet.alerts.state(key).incident_id, by)
    await fleet.deliver()
    return changed


async def test_a_step_is_taken_once_on_time_and_its_channel_gets_the_reminders_and_the_recovery(fleet, lead):
    await start(fleet, remind_every=2 * MINUTE)
    await fleet.rounds("xxx", "xxx", "xxx")
    await fleet.wait(59 * SECOND)
    assert lead() == []
    await fleet.wait(SECOND)
    assert lead() == ["trigger"]
    await fleet.rounds("xxx", "...")
    assert lead() == ["trigger", "trigger", "resolve"]
    assert fleet.heard() == ["api down", "api reminder", "api reminder", "api recovered"]


async def test_a_step_that_names_a_channel_with_the_alert_reminds_it(fleet):
    await start(fleet, (Escalation(MINUTE, ("ops",)), Escalation(2 * MINUTE, ("ops",))))
    await fleet.rounds(*["xxx"] * 5)
    assert fleet.heard() == ["api down", "api reminder", "api reminder"]
    assert len({event["id"] for event in fleet.events()}) == 3


async def test_an_acknowledgement_stops_reminders_and_escalation_even_after_a_restart(fleet, lead):
    await start(fleet, remind_every=2 * MINUTE)
    await fleet.rounds("xxx")
    assert [await acknowledge(fleet), await acknowledge(fleet, by="backup")] == [True, False]
    await fleet.restart()
    await fleet.rounds(*["xxx"] * 6, "...")
    assert (fleet.heard(), lead()) == (["api down", "api acknowledged", "api recovered"], [])
    assert fleet.events()[1]["acknowledgedBy"] == "duty"


async def test_only_a_worse_incident_pages_again_after_an_acknowledgement(fleet, lead):
    await start(fleet, notify=("ops", "lead"), remind_every=2 * MINUTE)
    await fleet.rounds("sss")
    await acknowledge(fleet)
    await fleet.rounds("xxx", "xxx", "xxx")
    assert fleet.heard() == ["api degraded", "api acknowledged", "api down", "api reminder"]
    assert lead() == ["trigger", "acknowledge", "trigger", "resolve", "trigger"]
    await acknowledge(fleet)
    await fleet.rounds(*["sss"] * 5)
    assert fleet.heard()[4:] == ["api acknowledged", "api degraded"]
    assert lead()[5:] == ["acknowledge", "trigger", "acknowledge", "resolve"]
    down, milder = (fleet.events()[n]["incidentId"] for n in (2, 5))
    assert lead("dedup_key")[5:] == [down, milder, milder, down]


async def test_flapping_between_down_and_degraded_does_not_put_off_escalation(fleet, lead):
    await start(fleet)
    await fleet.rounds("xxx", "sss", "xxx")
    assert lead() == []
    await fleet.next_round()
    assert lead() == ["trigger"]


async def test_a_seldom_checked_monitor_escalates_after_a_restart_without_waiting_for_its_check(fleet, lead):
    await start(fleet, interval=HOUR)
    await fleet.rounds("xxx")
    await fleet.wait(MINUTE)
    await fleet.restart()
    await fleet.wait(110 * SECOND)
    assert lead() == []
    await fleet.wait(10 * SECOND)
    await fleet.restart()
    await fleet.wait(10 * MINUTE)
    assert lead() == ["trigger"]


async def test_a_monitor_that_recovered_while_the_scheduler_was_away_does_not_escalate(fleet, lead):
    await start(fleet)
    await fleet.rounds("xxx")
    fleet.now += HOUR
    await fleet.restart()
    await fleet.rounds("...", "...", "...")
    assert (fleet.heard(), lead()) == (["api down", "api recovered"], [])


async def test_an_acknowledgement_needs_no_disk_and_is_saved_when_it_is_back(fleet, lead):
    await start(fleet)
    await set_writable(fleet, False)
    await fleet.rounds("xxx")
    await acknowledge(fleet)
    assert fleet.heard() == ["api down", "api acknowledged"]
    await set_writable(fleet, True)
    await fleet.wait(10 * SECOND)
    await fleet.restart()
    await fleet.rounds(*["xxx"] * 5)
    entries, _ = await fleet.alerts.incident_log.timeline(fleet.alerts.state("api").incident_id)
    assert ([entry.by for entry in entries if entry.kind == "acknowledged"], lead()) == (["duty"], [])


async def test_a_group_is_acknowledged_under_its_key_and_still_resolved_with_its_last_monitor(fleet, lead):
    keys = [f"m{n}" for n in range(10)]
    await fleet.start(*(monitor(key, notify=("lead",)) for key in keys), channels=CHANNELS)
    for pattern in ("xxx", "..."):
        await fleet.next_round()
        await fleet.alerts.absorb([vote for key in keys for vote in verdicts(pattern, fleet.cron, key)])
        await fleet.wait(20 * SECOND)
        if pattern == "xxx":
            await acknowledge(fleet, "m7")
    assert lead() == ["trigger", "acknowledge", "resolve"]
    assert len(set(lead("dedup_key"))) == 1


async def test_an_alert_carries_its_monitors_present_details(fleet):
    await fleet.start(monitor(description="Runbook: https://wiki.test/a", tags=("eu", "web")))
    await fleet.rounds("xxx")
    [event] = fleet.events()
    assert (event["target"], event["description"]) == ("http://127.0.0.1/", "Runbook: https://wiki.test/a")
    assert (event["tags"], event["url"]) == (["eu", "web"], "https://status.test/monitors/api")
    assert event["incidentUrl"] == f"https://status.test/incidents/{event['incidentId']}"
