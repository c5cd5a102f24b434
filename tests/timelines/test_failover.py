"""Two schedulers, PostgreSQL, NATS and three checkers, while one target dies and recovers."""

import asyncio
import signal
from contextlib import nullcontext

import psycopg
import pytest

from common.clock import MINUTE, SECOND, wall_clock
from common.transports.base import topic_name
from tests.support.waiting import eventually
from tests.timelines.cluster import DOOMED, cluster_of
from tests.timelines.fleet import next_minute, sleep_until

pytestmark = pytest.mark.timeout(1200)

TICK = -5 * SECOND
KILLS = (-9000, -3000, -200, 0, 15, 30, 60, 150, 1000, 5000)
"""Milliseconds from the tick."""


async def check_now(fleet, failing, page):
    """An edited monitor is checked at once, so this waits for no tick."""
    fleet.fail_target(failing)
    fleet.config["monitors"][DOOMED]["request"]["headers"] = {"X-Edit": f"until-{page}"}
    fleet.save_config()
    await fleet.paged(page)


async def test_a_standby_takes_over_from_a_stopped_leader_and_ends_its_incident(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        await check_now(fleet, True, "down")
        async with fleet.visitor(fleet.other(await fleet.leader())):
            old, _ = await fleet.replace_leader(signal.SIGTERM)
        assert await asyncio.to_thread(fleet.schedulers[old].process.wait) == 0
        await check_now(fleet, False, "recovered")
        assert fleet.assert_paged_once() == 0


@pytest.mark.long
async def test_a_stopped_leader_waits_for_postgres_to_save_the_page_that_it_sent(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        old = fleet.schedulers[await fleet.leader()]
        await asyncio.to_thread(fleet.postgres.stop)
        await check_now(fleet, True, "down")
        old.process.send_signal(signal.SIGTERM)
        await eventually(lambda: old.said("waiting to save alert state"))
        await asyncio.to_thread(fleet.postgres.start)
        assert await asyncio.to_thread(old.process.wait) == 0
        assert "without saving" not in old.output
        await fleet.leader()
        await check_now(fleet, False, "recovered")
        assert fleet.assert_paged_once() == 0


@pytest.mark.long
@pytest.mark.parametrize("silent", [False, True])
async def test_a_lone_leader_that_cannot_save_closes_its_alerts_before_a_host_kills_it(tmp_path, silent):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        old = fleet.schedulers[leader := await fleet.leader()]
        await fleet.schedulers[fleet.other(leader)].stop()
        if not silent:
            await asyncio.to_thread(fleet.postgres.stop)
        with fleet.postgres.frozen() if silent else nullcontext():
            await check_now(fleet, True, "down")
            began = wall_clock()
            old.process.send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(old.process.wait, 30) == 0
            print(f"\nstopped after {wall_clock() - began} ms")
        assert old.said(f"Monitors with unsaved incidents: {DOOMED}.")
        assert old.said("stopping without saving the ledger")
        assert fleet.heard("pager") == [f"{DOOMED} down", f"{DOOMED} closed"]


@pytest.mark.long
async def test_a_standby_sends_and_ends_the_page_of_a_leader_killed_while_postgres_is_away(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        old = fleet.schedulers[await fleet.leader()]
        await asyncio.to_thread(fleet.postgres.stop)
        await eventually(lambda: "unwritable:PostgreSQL trouble" in fleet.heard("ops"), 60)
        fleet.broken["pager"] = 500
        fleet.fail_target(True)
        await eventually(lambda: old.said("cannot notify channel pager"), 90)
        old.process.kill()
        killed_at = wall_clock()
        fleet.fail_target(False)
        fleet.broken.clear()
        down = await fleet.paged("down")
        print(f"\nthe standby paged {down['heard'] - killed_at} ms after the kill")
        await asyncio.to_thread(fleet.postgres.start)
        await fleet.paged("recovered")
        await eventually(lambda: "unwritable:PostgreSQL recovered" in fleet.heard("ops"), 60)
        assert fleet.assert_paged_once() == 0
        with psycopg.connect(fleet.database_url) as db:
            incidents = db.execute("SELECT id FROM incidents WHERE ended_at IS NOT NULL").fetchall()
        assert incidents == [(down["incidentId"],)]


@pytest.mark.long
async def test_a_lone_leader_that_is_killed_while_postgres_is_away_ends_its_page_after_a_restart(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        leader = await fleet.leader()
        await fleet.schedulers[fleet.other(leader)].stop()
        await asyncio.to_thread(fleet.postgres.stop)
        await check_now(fleet, True, "down")
        fleet.schedulers[leader].process.kill()
        fleet.fail_target(False)
        await asyncio.to_thread(fleet.postgres.start)
        await fleet.start_at(leader)
        await fleet.paged("recovered")
        fleet.assert_paged_once()


@pytest.mark.long
async def test_the_leader_is_killed_ten_times_around_the_tick(tmp_path):
    async with cluster_of(tmp_path) as fleet:
        took = []
        for number, offset in enumerate(KILLS):
            tick = next_minute(6 * SECOND - min(offset, 0)) + TICK
            await sleep_until(tick + offset - 10 * SECOND)
            fleet.fail_target(2 <= number < 6)
            old, seconds = await fleet.replace_leader(at=tick + offset)
            took.append(seconds)
            print(f"killed {offset} ms from the tick: a new leader after {seconds} s", flush=True)
            await fleet.start_at(old)
        await fleet.assert_all_is_well(["restarting trouble"])
        assert max(took) < 15


@pytest.mark.long
async def test_a_leader_that_was_paused_for_a_minute_does_nothing_when_it_wakes(tmp_path):
    async with cluster_of(tmp_path) as fleet:
        paused_at = next_minute() + TICK - SECOND
        await sleep_until(paused_at - SECOND)
        fleet.fail_target(True)
        async with fleet.visitor(fleet.other(await fleet.leader())) as answers:
            old, seconds = await fleet.replace_leader(signal.SIGSTOP, at=paused_at)
        await fleet.paged("down")
        await sleep_until(paused_at + MINUTE + 10 * SECOND)  # past the new leader's tick and its heartbeat
        before = len(fleet.pages), len(fleet.heartbeats)
        fleet.schedulers[old].process.send_signal(signal.SIGCONT)
        async with fleet.visitor(old):
            assert await fleet.role(old) == "standby"
            await asyncio.sleep(15)
        assert (len(fleet.pages), len(fleet.heartbeats)) == before
        assert fleet.schedulers[old].said("stands by")
        print(
            f"\na new leader after {seconds} s; the longest wait for /status {max(s for _, s in answers)} s"
        )
        fleet.fail_target(False)
        await fleet.paged("recovered")
        await fleet.assert_all_is_well()
        assert fleet.assert_paged_once() == 0
        assert seconds < 15


@pytest.mark.long
async def test_a_rolling_restart_fails_no_request(tmp_path):
    async with cluster_of(tmp_path) as fleet:
        for failing, page in ((True, "down"), (False, "recovered")):
            tick = next_minute(10 * SECOND) + TICK
            fleet.fail_target(failing)
            async with fleet.visitor(fleet.other(await fleet.leader())) as answers:
                old, seconds = await fleet.replace_leader(signal.SIGTERM, at=tick)
                assert await asyncio.to_thread(fleet.schedulers[old].process.wait) == 0
                await fleet.start_at(old)
            longest = max(waited for _, waited in answers)
            print(f"\nhanded over in {seconds} s; {len(answers)} requests, the longest {longest} s")
            await fleet.paged(page)
        await fleet.assert_all_is_well()


@pytest.mark.long
async def test_pages_go_out_while_postgres_is_stopped_for_three_minutes(tmp_path):
    async with cluster_of(tmp_path) as fleet:
        leader = await fleet.leader()
        await asyncio.to_thread(fleet.postgres.stop)
        back_at = wall_clock() + 3 * MINUTE
        async with fleet.visitor(fleet.other(leader)):
            await asyncio.sleep(45)
            fleet.fail_target(True)
            failed_at = wall_clock()
            down = await fleet.paged("down")
            hits = fleet.target.hits()
            probed = sorted(min(at for at in hits[DOOMED, r] if at > failed_at) for r in fleet.regions)
            print(f"\npaged {down['heard'] - probed[1]} ms after the deciding probe")
            assert down["heard"] - probed[1] < 10 * SECOND
            fleet.fail_target(False)
            await sleep_until(back_at)
            for url in fleet.urls:
                assert (await fleet.client.get(f"{url}/ready")).status_code == 200
            assert "unwritable:PostgreSQL trouble" in fleet.heard("ops")
            await asyncio.to_thread(fleet.postgres.start)
            await fleet.paged("recovered")
            await eventually(lambda: "unwritable:PostgreSQL recovered" in fleet.heard("ops"), 60)
        await fleet.assert_all_is_well(["unwritable:PostgreSQL trouble", "unwritable:PostgreSQL recovered"])
        assert await fleet.leader() == leader
        assert not fleet.schedulers[fleet.other(leader)].said("is now the leader")


@pytest.mark.long
async def test_a_leader_that_alone_is_cut_off_from_postgres_is_told_of_its_successor(tmp_path):
    async with cluster_of(tmp_path) as fleet:
        old = await fleet.leader()
        deciding = fleet.due(DOOMED, next_minute())
        await sleep_until(deciding - 3 * SECOND)
        fleet.fail_target(True)
        async with fleet.visitor(old):
            fleet.to_postgres[old].cut()
            await eventually(lambda: fleet.schedulers[old].said("stands by"), 30)
            print(f"\nstood down {wall_clock() - deciding + 3 * SECOND} ms after the cut")
            await fleet.paged("down")
            await asyncio.sleep(35)
            fleet.fail_target(False)
            await fleet.paged("recovered")
        await fleet.assert_all_is_well()


@pytest.mark.long
async def test_no_check_is_missed_when_a_nats_node_is_killed(tmp_path):
    async with cluster_of(tmp_path, nats_nodes=3) as fleet:
        tick = next_minute(10 * SECOND) + TICK
        node = await fleet.brokers["nats"].leader(topic_name("ams"))
        await sleep_until(tick - SECOND // 2)
        fleet.fail_target(True)
        node.kill()
        await fleet.paged("down")
        fleet.fail_target(False)
        await fleet.paged("recovered")
        print()
        await fleet.assert_all_is_well()


@pytest.mark.long
async def test_schedulers_that_start_without_postgres_say_so_and_one_leads_when_it_is_back(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        once = ("scheduler", fleet.file, "--once")
        refused = await fleet.run(*once, DATABASE_URL=fleet.database_url)
        assert (refused.returncode, "another scheduler leads" in refused.stderr) == (2, True)
        await asyncio.gather(*(scheduler.stop() for scheduler in fleet.schedulers.values()))
        assert (await fleet.run(*once, DATABASE_URL=fleet.database_url)).returncode == 0

        await asyncio.to_thread(fleet.postgres.stop)
        await asyncio.gather(*map(fleet.start_at, fleet.urls))
        for url in fleet.urls:
            assert await fleet.role(url) == "standby"
            assert (await fleet.client.get(f"{url}/ready")).status_code == 503
        await eventually(lambda: fleet.heard("ops").count("leader trouble") == 2, 90)
        await asyncio.to_thread(fleet.postgres.start)
        await fleet.leader()
        await eventually(lambda: fleet.heard("ops").count("leader recovered") == 2)
        for url in fleet.urls:
            assert (await fleet.client.get(f"{url}/status")).status_code == 200
