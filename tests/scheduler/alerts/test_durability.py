import asyncio

import pytest

from common.clock import DAY, HOUR, MINUTE
from scheduler.state.timeline import IncidentFilter
from tests.support.alerting import monitor, silent, verdicts


async def changes(fleet):
    return await fleet.db.write(lambda db: db.total_changes)


async def test_votes_that_agree_with_the_status_write_nothing(fleet):
    await fleet.start()
    before = await changes(fleet)
    await fleet.rounds(*["..."] * 5)
    assert await changes(fleet) == before
    await fleet.rounds("xxx")
    assert await changes(fleet) > before
    before = await changes(fleet)
    await fleet.rounds(*["xxx"] * 5)
    assert await changes(fleet) == before


async def test_a_failure_accepted_before_a_crash_still_counts(fleet):
    await fleet.start()
    await fleet.rounds("x  ")
    await fleet.restart()
    await fleet.vote(" x ")
    assert fleet.heard() == ["api down"]


@pytest.mark.parametrize(("before", "after"), [("x..", "   "), (" ..", "x  ")])
async def test_passes_forgotten_in_a_crash_do_not_make_one_region_a_majority(fleet, before, after):
    await fleet.start(monitor(interval=HOUR))
    await fleet.rounds(before)
    await fleet.restart()
    await fleet.vote(after)
    await fleet.wait(2 * HOUR, step=5 * MINUTE)
    assert fleet.heard() == []


async def test_a_restart_during_an_outage_neither_pages_again_nor_recovers(fleet):
    await fleet.start()
    await fleet.rounds("xx.", "xx.")
    await fleet.restart()
    assert fleet.status() == "down"
    await fleet.vote("xx.")
    await fleet.rounds("  .")
    await fleet.vote("xx ")
    assert fleet.heard() == ["api down"]
    await fleet.rounds("...")
    await fleet.restart()
    await fleet.vote("xx.", cron=fleet.cron - MINUTE)
    assert fleet.heard() == ["api down", "api recovered"]


@pytest.mark.parametrize(("earlier", "heard"), [(["xxx"], ["api down"]), (["xxx", "..."], [])])
async def test_a_streak_survives_a_restart_only_if_unbroken(fleet, earlier, heard):
    await fleet.start(monitor(rule={"failures": 2}))
    await fleet.rounds(*earlier)
    await fleet.restart()
    await fleet.rounds("xxx")
    assert fleet.heard() == heard


async def test_a_crash_between_the_decision_and_the_send_still_delivers(fleet):
    await fleet.start()
    await fleet.next_round()
    await fleet.alerts.absorb(verdicts("xx.", fleet.cron))
    assert fleet.heard() == []
    await fleet.restart()
    await fleet.deliver()
    assert fleet.heard() == ["api down"]


async def test_concurrent_and_cancelled_calls_page_once(fleet):
    await fleet.start()
    await fleet.next_round()
    calls = [asyncio.create_task(fleet.alerts.absorb(verdicts("xxx", fleet.cron))) for _ in range(5)]
    await asyncio.sleep(0)
    calls[0].cancel()
    await calls[1]
    assert len(await fleet.alerts.incidents()) == 1
    await asyncio.gather(*calls[2:])
    await fleet.deliver()
    assert fleet.heard() == ["api down"]


async def test_a_clean_stop_remembers_that_a_daily_monitor_is_up(fleet):
    await fleet.start(monitor(interval=DAY))
    await fleet.rounds("...")
    await fleet.alerts.close()
    await fleet.restart()
    assert (fleet.status(), fleet.alerts.state("api").since) == ("up", fleet.cron)
    await fleet.wait(2 * DAY, step=DAY)
    assert fleet.status() == "unknown"


async def test_incidents_are_filtered_paged_and_pruned(fleet):
    await fleet.start(monitor("a"), monitor("b"))
    await fleet.rounds("xxx", key="b")
    await fleet.rounds("xxx", "...", "xxx", "...", key="a")

    async def listed(**filters):
        return "".join(incident.monitor_id for incident in await fleet.alerts.incidents(**filters))

    assert (await listed(), await listed(limit=1)) == ("aab", "a")
    still_open = await fleet.alerts.incident_page(IncidentFilter(open_only=True), 100)
    assert [incident.monitor_id for incident in still_open.incidents] == ["b"]
    assert (await listed(monitor_id="a"), await listed(monitor_id="other")) == ("aa", "")
    earlier = await fleet.alerts.incident_page(IncidentFilter(end=fleet.cron - MINUTE), 100)
    assert [incident.monitor_id for incident in earlier.incidents] == ["a", "b"]
    await fleet.wait(401 * DAY, step=401 * DAY)
    assert await listed() == "b"


async def test_a_health_condition_is_sent_once_each_way_across_restarts(fleet):
    await fleet.start()
    for _ in range(2):
        await fleet.alerts.set_conditions([silent("a"), silent("b")])
        await fleet.restart()
        await fleet.wait(MINUTE)
    assert (fleet.heard(), fleet.hook.call_count) == (["silent:a trouble", "silent:b trouble"], 1)
    await fleet.alerts.set_conditions([])
    await fleet.wait(MINUTE)
    assert fleet.heard()[2:] == [], "a new scheduler has yet to notice the silence"
    await fleet.alerts.set_conditions([silent("b")])
    await fleet.alerts.set_conditions([])
    await fleet.wait(5 * MINUTE)
    assert fleet.heard()[2:] == ["silent:b recovered"]
    for _ in range(2):
        await fleet.alerts.set_conditions([])
        await fleet.restart()
        await fleet.wait(5 * MINUTE)
    assert fleet.heard()[2:] == ["silent:b recovered", "silent:a recovered"]


@pytest.mark.parametrize("restart", [False, True])
async def test_paging_goes_on_after_the_clock_is_set_back(fleet, restart):
    await fleet.start()
    await fleet.rounds("xxx", "...")
    fleet.now -= HOUR // 2
    if restart:
        await fleet.restart()
    await fleet.wait(0)
    await fleet.rounds("xxx", "...")
    assert fleet.heard() == ["api down", "api recovered"] * 2
