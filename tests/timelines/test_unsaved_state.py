"""What the next scheduler knows, after a failover without PostgreSQL or a move to PostgreSQL."""

import asyncio

import pytest

from tests.support.waiting import eventually, reserved_port
from tests.timelines.cluster import DOOMED, cluster_of
from tests.timelines.fleet import TOKEN

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


async def api(fleet, url, path):
    response = await fleet.client.get(f"{url}/api{path}", headers={"Authorization": f"Bearer {TOKEN}"})
    return response.raise_for_status().json()


async def call(fleet, url, job, status):
    return (await fleet.client.get(f"{url}/heartbeat/{job}-0123456789abcdef/{status}")).status_code


async def add_jobs(fleet, url, *names):
    for name in names:
        heartbeat = {"every": "24h", "token": f"{name}-0123456789abcdef"}
        fleet.config["monitors"][name] = {"kind": "heartbeat", "heartbeat": heartbeat}
    fleet.save_config()

    async def known():
        return await call(fleet, url, names[0], 0) == 200

    await eventually(known, 60, every=2)


async def silence(fleet, monitor):
    done = await fleet.run("silence", "add", "--monitor", monitor, "--for", "1h", "--reason", "known")
    assert done.returncode == 0, done.stderr


async def test_jobs_and_silences_outlast_a_leader_that_is_killed_without_postgres(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        standby = fleet.other(leader := await fleet.leader())
        await add_jobs(fleet, standby, "broken", "mended")
        assert await call(fleet, standby, "mended", 1) == 200
        await asyncio.to_thread(fleet.postgres.stop)
        assert await call(fleet, standby, "broken", 1) == 503
        assert await call(fleet, standby, "mended", 0) == 503
        await silence(fleet, DOOMED)
        await eventually(lambda: "mended recovered" in fleet.heard("pager"), 30)
        await asyncio.sleep(3)
        fleet.schedulers[leader].kill()
        fleet.fail_target(True)
        await asyncio.to_thread(fleet.postgres.start)
        await fleet.leader([standby])
        await asyncio.sleep(100)
        assert fleet.heard("pager") == ["mended down", "broken down", "mended recovered"]
        states = [
            (await api(fleet, standby, f"/monitors/{key}"))["state"] for key in ("broken", "mended", DOOMED)
        ]
        assert states == ["down", "up", "down"]
        assert sum(row["id"].endswith(("broken", "mended")) for row in fleet.rows()) == 4


async def test_schedulers_that_all_have_a_wrong_advertise_url_say_so(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        wrong = f"http://127.0.0.1:{reserved_port()}"
        await asyncio.gather(*(scheduler.stop() for scheduler in fleet.schedulers.values()))
        for url in reversed(fleet.urls):  # so that checkers try the standby first
            await fleet.start_at(url, ADVERTISE_URL=wrong)
            await fleet.leader()
        fleet.fail_target(True)
        await fleet.paged("down")
        await eventually(lambda: "leader trouble" in fleet.heard("ops"), 90)
        assert wrong in next(page["reason"] for page in fleet.pages if page["name"] == "leader")


async def test_a_move_from_sqlite_to_postgres_keeps_jobs_holds_timelines_and_availability(tmp_path):
    async with cluster_of(tmp_path, 1, ("ams",)) as fleet:
        await asyncio.gather(*(scheduler.stop() for scheduler in fleet.schedulers.values()))
        url, on_disk = fleet.url, {"DATA_DIR": tmp_path / "sqlite"}
        await fleet.start_scheduler(**on_disk)
        await add_jobs(fleet, url, "backup")
        await call(fleet, url, "backup", 1)
        fleet.fail_target(True)
        down = await eventually(lambda: [p for p in fleet.pages if p["name"] == DOOMED], 120)
        incident = down[0]["incidentId"]
        assert (await fleet.run("incident", "note", incident, "on it")).returncode == 0
        await silence(fleet, "backup")
        await asyncio.sleep(65)
        report = f"/report?from={fleet.began}&to={down[0]['at']}"

        async def everything():
            return (
                (await api(fleet, url, f"/incidents/{incident}"))["timeline"],
                (await api(fleet, url, "/monitors/backup/heartbeat"))["calls"],
                await api(fleet, url, "/silences"),
                await api(fleet, url, report),
            )

        before = await everything()
        await fleet.scheduler.stop()
        postgres = {"DATABASE_URL": fleet.postgres.new_database()}
        for command, store in (("backup", on_disk), ("restore", postgres)):
            done = await fleet.run(command, "move.backup", **store)
            assert done.returncode == 0, done.stderr
        await fleet.start_scheduler(**postgres)
        await eventually(lambda: fleet.scheduler.said("scheduling"), 60)
        await asyncio.sleep(12)  # until its first observed time is saved
        assert await everything() == before
        fleet.fail_target(False)
        await fleet.paged("recovered")
        assert fleet.heard("pager") == ["backup down", f"{DOOMED} down", f"{DOOMED} recovered"]
