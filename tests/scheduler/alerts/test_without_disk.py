import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import httpx
import pytest

from common.clock import MINUTE
from scheduler.config.channels import PagerDuty
from scheduler.state.timeline import IncidentFilter
from tests.support.alerting import HOOK, monitor, silent, verdicts


async def execute(fleet, sql):
    await fleet.db.write(lambda db: db.execute(sql))


async def set_writable(fleet, writable):
    """Sets it for the one connection that writes."""
    await asyncio.get_running_loop().run_in_executor(
        fleet.db._writer, lambda: fleet.db._connection().execute(f"PRAGMA query_only = {not writable}")
    )


async def test_everything_goes_out_from_memory_and_is_recorded_later_without_repeats(fleet):
    await fleet.start(monitor(rule={"remind_every": 2 * MINUTE}))
    await set_writable(fleet, False)
    await fleet.rounds("xxx", "xxx", "xxx", "...", "xxx")
    await fleet.report(silent("ams"))
    heard = ["api down", "api reminder", "api recovered", "api down", "silent:ams trouble"]
    assert fleet.heard() == heard
    assert "readonly" in fleet.alerts.disk_problem()
    incidents = await fleet.alerts.incidents()
    assert [incident.ending for incident in incidents] == [None, "recovered"]
    assert (await fleet.alerts.incident_page(IncidentFilter(open_only=True), 100)).incidents == incidents[:1]
    await set_writable(fleet, True)
    await fleet.wait(MINUTE // 2)
    assert fleet.alerts.disk_problem() == ""
    await fleet.restart()
    await fleet.report(silent("ams"))
    assert await fleet.alerts.incidents() == incidents
    await fleet.rounds("...")
    assert fleet.heard() == [*heard, "api recovered"]


async def test_what_was_sent_or_queued_meanwhile_reaches_the_saved_outbox(fleet):
    fleet.hook.respond(503)
    await fleet.start(monitor("a"), monitor("b"))
    await fleet.rounds("xxx", key="a")
    await set_writable(fleet, False)
    fleet.hook.respond(200)
    await fleet.wait(MINUTE)
    fleet.hook.respond(503)
    await fleet.rounds("xxx", key="b")
    await set_writable(fleet, True)
    await fleet.alerts.close()
    fleet.hook.respond(200)
    await fleet.restart()
    await fleet.wait(MINUTE)
    assert fleet.heard() == ["a down", "b down"]


async def test_a_write_that_hangs_holds_up_no_page(fleet, monkeypatch):
    monkeypatch.setattr("scheduler.alerts.journal.WRITE_SECONDS", 0.05)
    await fleet.start()
    release = threading.Event()
    hanging = asyncio.create_task(fleet.db.write(lambda _: release.wait(20)))
    await asyncio.sleep(0)
    await fleet.rounds("xxx", "...", "xxx")
    assert (fleet.heard(), hanging.done()) == (["api down", "api recovered", "api down"], False)
    monkeypatch.undo()
    release.set()
    while fleet.alerts.disk_problem():
        await asyncio.sleep(0.01)
    await fleet.wait(0)
    await fleet.restart()
    await fleet.rounds("xxx")
    assert (len(fleet.heard()), len(await fleet.alerts.incidents())) == (3, 2)


async def test_a_page_is_on_a_healthy_disk_before_it_is_sent(fleet):
    await fleet.start()
    await fleet.rounds("xxx")
    saved = []

    def receive(_):
        with closing(sqlite3.connect(fleet.db.path)) as db:
            saved.extend(db.execute("SELECT count(*) FROM outbox").fetchone())
        return httpx.Response(200)

    fleet.hook.side_effect = receive
    fleet.alerts.configure(replace(fleet.config, monitors={}))  # queues `closed`, and commits nothing
    await fleet.deliver()
    assert saved == [1]


async def test_only_so_many_incidents_wait_for_the_disk(fleet, monkeypatch):
    monkeypatch.setattr("scheduler.alerts.journal.MAX_UNSAVED", 3)
    await fleet.start()
    await set_writable(fleet, False)
    await fleet.rounds(*["xxx", "..."] * 5)
    assert (len(fleet.heard()), len(await fleet.alerts.incidents())) == (10, 3)


async def test_a_start_that_cannot_read_pages_and_takes_up_the_saved_state_later(fleet):
    fleet.hook.respond(503)
    await fleet.start(monitor("a"), monitor("b"))
    await fleet.rounds("xxx", key="a")
    await execute(fleet, "ALTER TABLE incidents RENAME TO away")
    fleet.hook.respond(200)
    await fleet.restart()
    await fleet.rounds("xxx", key="b")
    assert fleet.heard() == ["b down"]
    assert [incident.monitor_id for incident in await fleet.alerts.incidents()] == ["b"]
    await execute(fleet, "ALTER TABLE away RENAME TO incidents")
    await fleet.wait(MINUTE)
    await fleet.restart()
    await fleet.rounds("...", key="a")
    await fleet.rounds("...", key="b")
    assert fleet.heard() == ["b down", "a down", "a recovered", "b recovered"]


@pytest.mark.parametrize(
    "column",
    [
        "alert_records.record",
        "alert_troubles.notice",
        "alert_dissent.verdicts",
        "incidents.incident",
        "outbox.event",
    ],
)
async def test_a_start_survives_a_value_that_cannot_be_decoded(fleet, column):
    fleet.hook.respond(503)
    await fleet.start(monitor("a"), monitor("b"))
    await fleet.rounds("xxx", key="a")
    await fleet.report(silent("ams"))
    await execute(fleet, "UPDATE {} SET {} = x'ff00'".format(*column.split(".")))
    fleet.hook.respond(200)
    await fleet.restart()
    await fleet.next_round()
    await fleet.alerts.absorb(verdicts("...", fleet.cron, "a"))
    await fleet.rounds("...", key="a")
    await fleet.rounds("xxx", key="b")
    assert {"a down", "b down"} <= set(fleet.heard())
    still_open = await fleet.alerts.incident_page(IncidentFilter(open_only=True), 100)
    assert [incident.monitor_id for incident in still_open.incidents] == ["b"]


async def test_an_outbox_from_the_first_release_is_delivered(fleet):
    await fleet.start()
    event = (
        b'{"id":"1-down","type":"down","problem":"down","incidentId":"1","monitorId":"api","name":"api",'
        b'"since":1799999990000,"at":1799999990000,"reason":"refused","findings":[],"replaces":null}'
    )
    await fleet.db.write(
        lambda db: db.execute("INSERT INTO outbox (channel, event) VALUES ('ops', ?)", [event])
    )
    await execute(fleet, f"INSERT INTO outbox_retries VALUES ('ops', 3, {fleet.now + 5 * MINUTE}, '404')")
    await fleet.restart()
    await fleet.wait(MINUTE)
    assert fleet.heard() == ["api down"]


async def test_rows_lost_in_a_repair_are_written_again_from_memory(fleet):
    await fleet.start(monitor("a"), monitor("b"))
    await fleet.rounds("xxx", key="a")
    await execute(fleet, "UPDATE incidents SET incident = x'ff00'")
    await fleet.alerts.incidents()
    await fleet.wait(0)
    await fleet.restart()
    assert [incident.monitor_id for incident in await fleet.alerts.incidents()] == ["a"]


@pytest.mark.parametrize(
    ("before", "unread", "later"),
    [
        ("xxx", ["xxx"], ["..."]),
        ("xxx", ["xxx"], ["sss", "..."]),
        ("xxx", ["xxx"], []),
        ("xxx", ["sss"], ["..."]),
        ("xxx", ["xxx", "..."], ["..."]),
        ("xxx", ["rrr"], ["..."]),
        ("rrr", ["rrr"], ["..."]),
        ("rrr", ["xxx"], ["..."]),
    ],
)
async def test_alerts_from_before_and_after_a_start_that_cannot_read_are_all_resolved(
    fleet, respx_mock, before, unread, later
):
    route = respx_mock.post(f"{HOOK}/pagerduty").respond(202)
    await fleet.start(channels={"ops": PagerDuty("key", f"{HOOK}/pagerduty")})
    await fleet.rounds(before)
    await fleet.report(silent("ams"))
    await execute(fleet, "ALTER TABLE incidents RENAME TO away")
    await fleet.restart()
    await fleet.rounds(*unread)
    await fleet.report(silent("ams"))
    await execute(fleet, "ALTER TABLE away RENAME TO incidents")
    await fleet.wait(MINUTE)
    await fleet.restart()
    await fleet.rounds(*later)
    if not later:
        await fleet.reload()
    await fleet.wait(6 * MINUTE)
    await fleet.report()
    sent = [json.loads(call.request.content) for call in route.calls]
    last_action = {each["dedup_key"]: each["event_action"] for each in sent}
    assert len(last_action) >= 4
    assert set(last_action.values()) == {"resolve"}
    assert (await fleet.alerts.incident_page(IncidentFilter(open_only=True), 100)).incidents == []
