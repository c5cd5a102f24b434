from dataclasses import replace

import msgspec
import pytest

from common.clock import DAY, MINUTE, SECOND
from common.model.spec import HttpRequest
from tests.support.alerting import monitor, verdicts

restarts = pytest.mark.parametrize("restart", [False, True])


async def correct_the_url(fleet, restart):
    """Returns the extra round that follows."""
    await fleet.wait(5 * SECOND)
    old = fleet.config.monitors["api"]
    new = replace(old, spec=msgspec.structs.replace(old.spec, request=HttpRequest("http://127.0.0.1/new")))
    await (fleet.start(new) if restart else fleet.reload(new))
    fleet.extra_rounds.add(fleet.now)
    return fleet.now


@restarts
async def test_a_corrected_monitor_recovers_with_its_extra_round(fleet, restart):
    await fleet.start(monitor(interval=DAY, rule={"recoveries": 3}))
    await fleet.rounds("xxx")
    extra = await correct_the_url(fleet, restart)
    await fleet.restart()
    state = fleet.alerts.state("api")
    assert (state.status, state.reason, state.regions) == ("unknown", "no result yet", {})
    await fleet.vote("...", cron=extra)
    assert (fleet.status(), fleet.heard()) == ("up", ["api down", "api recovered"])


@restarts
@pytest.mark.parametrize(("pattern", "heard"), [("xxx", "api down"), ("rrr", "api misconfigured")])
async def test_a_monitor_that_still_fails_shows_the_new_reason(fleet, restart, pattern, heard):
    await fleet.start(monitor(interval=DAY))
    await fleet.rounds(pattern)
    extra = await correct_the_url(fleet, restart)
    await fleet.alerts.absorb([msgspec.structs.replace(v, message="new") for v in verdicts(pattern, extra)])
    await fleet.wait(MINUTE)
    assert (fleet.alerts.state("api").reason, fleet.heard()) == ("new", [heard])
    assert {incident.reason for incident in await fleet.alerts.incidents()} <= {"new"}


async def test_checks_of_the_old_request_that_were_under_way_do_not_count(fleet):
    await fleet.start(monitor(interval=30 * SECOND))
    await fleet.rounds("...", "x  ")
    await correct_the_url(fleet, False)
    await fleet.vote(" xx")
    await fleet.wait(30 * SECOND)
    await fleet.vote("xxx", cron=fleet.cron + 30 * SECOND)
    assert fleet.heard() == []
    await fleet.rounds("xxx")
    assert fleet.heard() == ["api down"]


@restarts
async def test_an_edit_leaves_the_first_failures_of_the_open_incident_alone(fleet, restart):
    await fleet.start(monitor(interval=DAY))
    await fleet.rounds("xxx")
    incident_id = fleet.alerts.state("api").incident_id
    before = (await fleet.alerts.incident_log.timeline(incident_id)).entries
    for verdict in verdicts("xxx", await correct_the_url(fleet, restart)):
        await fleet.alerts.absorb([msgspec.structs.replace(verdict, message="new")])
    await fleet.wait(MINUTE)
    after = (await fleet.alerts.incident_log.timeline(incident_id)).entries
    assert [e for e in after if e.kind == "failed"] == [e for e in before if e.kind == "failed"] != []
    [incident] = await fleet.alerts.incidents()
    assert [(len(finding.regions), finding.message) for finding in incident.findings] == [(3, "new")]
