from dataclasses import replace

import pytest

from common.clock import DAY, MINUTE, SECOND
from common.errors import BadInput
from scheduler.alerts.evaluate.observations import MAX_CAUSES
from scheduler.alerts.narrative import narrate
from scheduler.state.timeline import IncidentFilter, TimelineEntry
from tests.scheduler.alerts.test_without_disk import set_writable
from tests.support.alerting import START, monitor, verdicts
from tests.support.postgres import database_url, db  # noqa: F401


async def fail(fleet, *messages, outcome="error"):
    """A round in which the regions give these messages, or all the same one."""
    await fleet.next_round()
    for verdict, message in zip(verdicts("xxx", fleet.cron), messages * 3, strict=False):
        verdict.message, verdict.outcome = message, outcome
        await fleet.alerts.absorb([verdict])
    await fleet.deliver()


async def story(fleet):
    [incident, *_] = await fleet.alerts.incidents()
    return incident, narrate(incident, (await fleet.alerts.incident_log.timeline(incident.id)).entries)


async def test_a_whole_outage_reads_the_same_after_a_restart_on_each_database(fleet, db):  # noqa: F811
    fleet.db.close()
    fleet.db = db
    await fleet.start(monitor(rule={"remind_every": 2 * MINUTE}))
    await fleet.rounds("x..", "xx.", "xxx")
    await fail(fleet, "connection refused")
    await fail(fleet, "connection refused")
    await fail(fleet, "connection refused")
    log, incident_id = fleet.alerts.incident_log, fleet.alerts.state("api").incident_id
    await log.acknowledge(incident_id, "duty")
    await log.add_note(incident_id, "duty", "rolling back \0")
    await fleet.wait(SECOND)
    await fleet.rounds("...")
    await log.retract(incident_id, "backup", "a drill")
    await fleet.restart()
    incident, items = await story(fleet)
    assert [((item.at - START) // MINUTE, item.summary, item.times) for item in items] == [
        (1, "First failure in ams", 1),
        (2, "Down by quorum", 1),
        (2, "First failure in iad", 1),
        (2, "Alert sent to ops", 1),
        (3, "First failure in syd", 1),
        (4, "The cause changed", 1),
        (4, "Reminder sent to ops", 2),
        (6, "Acknowledged by duty", 1),
        (6, "Note from duty", 1),
        (6, "Acknowledgement sent to ops", 1),
        (7, "Recovered, after 5m", 1),
        (7, "Recovery sent to ops", 1),
        (7, "Retracted by backup", 1),
    ]
    assert (incident.reason, incident.retracted) == ("connection refused", True)
    log = fleet.alerts.incident_log
    assert await log.page(IncidentFilter("api", start=START, end=fleet.now), 5, 0) == ([incident], 1, "")
    fleet.now += 401 * DAY
    await fleet.restart()
    assert await fleet.alerts.incident_log.timeline(incident_id) == ([], "")


async def test_an_incident_names_every_region_that_failed_in_it_and_follows_a_rename(fleet):
    await fleet.start()
    await fleet.rounds("xxx", "xx.")
    await fleet.reload(replace(monitor(), name="Orders"))
    await fleet.reload()
    incident, _ = await story(fleet)
    assert [(f.regions, f.outcome) for f in incident.findings] == [(("ams", "iad", "syd"), "error")]
    assert (incident.monitor_name, fleet.heard()) == ("Orders", ["api down", "Orders closed"])


async def test_a_late_region_is_entered_although_another_stays_silent(fleet):
    await fleet.start(monitor(rule={"quorum": 1}))
    await fleet.rounds("xx ")
    await fleet.wait(2 * SECOND)
    incident, items = await story(fleet)
    assert incident.findings[0].regions == ("ams", "iad")
    assert [item.subject for item in items if item.kind == "failed"] == ["ams", "iad"]


async def test_a_cause_that_never_repeats_leaves_a_short_timeline_that_ends_with_the_latest(fleet):
    await fleet.start()
    for number in range(MAX_CAUSES + 11):
        await fail(fleet, f"request {number} failed")
    incident, items = await story(fleet)
    causes = [item for item in items if item.kind == "cause"]
    assert (len(causes), causes[-1].times) == (MAX_CAUSES + 1, 10)
    assert causes[-1].text == incident.reason == f"request {MAX_CAUSES + 10} failed"


@pytest.mark.parametrize("outcome", ["error", "degraded"])
async def test_regions_that_always_differ_and_latencies_that_vary_are_no_change_of_cause(fleet, outcome):
    await fleet.start()
    for number in range(4):
        took = f" took {number} ms" if outcome == "degraded" else ""
        await fail(fleet, *(f"10.0.0.{n}{took}" for n in range(3)), outcome=outcome)
    assert "cause" not in [item.kind for item in (await story(fleet))[1]]


async def test_a_failing_channel_is_entered_once_however_often_it_is_tried(fleet):
    await fleet.start()
    fleet.hook.respond(500)
    await fleet.rounds("xxx", "xxx", "xxx")
    fleet.hook.respond(200)
    await fleet.wait(2 * MINUTE)
    assert [(i.summary, i.text, i.times) for i in (await story(fleet))[1] if i.subject == "ops"] == [
        ("Alert could not be sent to ops", "the service answered 500 Internal Server Error", 1),
        ("Alert sent to ops", "", 1),
    ]


async def test_an_entry_that_is_saved_twice_counts_once(fleet):
    await fleet.start()
    log = fleet.alerts.incident_log
    for at in (1, 1, 2, 1, 2):
        log.record(TimelineEntry("id", "key", "cause", at))
        unsaved = await log.timeline("id")
        await fleet.wait(0)
        assert await log.timeline("id") == unsaved
    assert [(entry.at, entry.times, entry.last_at) for entry in unsaved.entries] == [(1, 2, 2)]


async def test_notes_are_limited_and_a_double_tap_adds_one(fleet, monkeypatch):
    monkeypatch.setattr("scheduler.alerts.incidents.MAX_BY_PEOPLE", 2)
    await fleet.start()
    log = fleet.alerts.incident_log
    assert [await log.add_note("id", "duty", "again") for _ in range(2)] == [True, False]
    fleet.now += 10 * SECOND
    assert await log.add_note("id", "duty", "again")
    with pytest.raises(BadInput, match="at most 2"):
        await log.add_note("id", "duty", "more")


async def test_the_list_is_paged_and_counted_with_incidents_that_wait_for_the_disk(fleet):
    await fleet.start()
    await fleet.rounds("xxx", "...", "xxx")
    await set_writable(fleet, False)
    await fleet.rounds("...", "xxx", "...", "xxx")
    log = fleet.alerts.incident_log
    pages = [await log.page(IncidentFilter(), 3, offset) for offset in (0, 3)]
    assert [([(i.started_at - START) // MINUTE for i in p.incidents], p.total) for p in pages] == [
        ([7, 5, 3], 4),
        ([1], 4),
    ]
    assert (await log.page(IncidentFilter(open_only=True), 3, 0)).total == 1
