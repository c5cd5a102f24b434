"""What becomes of jobs, and of the holds on them, when the scheduler or its database is away."""

import asyncio
from asyncio import sleep
from contextlib import suppress
from functools import partial

import pytest

from common.clock import HOUR
from common.errors import Unavailable
from common.tasks import running
from scheduler.state.holds import Hold
from tests.support.jobs import HOOK, JobSite, job
from tests.support.virtual import MemoryDatabase, virtual

pytestmark = pytest.mark.respx(assert_all_called=False)


@pytest.fixture
def site(respx_mock):
    return partial(JobSite, MemoryDatabase(), respx_mock.post(HOOK).respond(200))


async def kill_and_mend(s):
    await sleep(15)
    await s.__aexit__()
    s.db.away = ""
    await s.__aenter__()
    await sleep(70)


@pytest.mark.parametrize("away", ["refusing", "silent"])
@virtual
async def test_calls_that_could_not_be_saved_reach_the_next_scheduler(site, away):
    async with site(job("broken", every=3600), job("mended", every=3600)) as s:
        await s.call("failure", "mended")
        await sleep(15)
        s.db.away = away
        for event, key in (("failure", "broken"), ("success", "mended")):
            with suppress(Unavailable):
                await s.call(event, key)
        await kill_and_mend(s)
        assert s.heard() == ["mended down", "broken down", "mended recovered"]
        assert sorted(s.rows.statuses()) == ["error", "error", "success"]
        assert s.reserve.copy == b""


@virtual
async def test_a_job_that_fell_late_without_the_database_stays_down(site):
    async with site(job(every=300)) as s:
        await s.call()
        s.db.away = "refusing"
        await sleep(320)
        await kill_and_mend(s)
        assert (s.status(), s.heard()) == ("down", ["backup down"])


@virtual
async def test_holds_that_could_not_be_saved_reach_the_next_scheduler(site):
    async def silence(key):
        times = {"starts_at": s.clock(), "ends_at": s.clock() + HOUR, "created_at": s.clock()}
        hold = Hold(id=key, kind="silence", monitors=(key,), reason="known", created_by="release", **times)
        return (await s.scheduler.holds.add(hold))[0]

    async with site(job("quiet", every=3600), job("loud", every=3600)) as s:
        saved = await silence("loud")
        s.db.away = "refusing"
        await silence("quiet")
        await s.scheduler.holds.end(saved, "release")
        await kill_and_mend(s)
        await s.restart()
        for key in ("quiet", "loud"):
            await s.call("failure", key)
        await sleep(70)
        assert s.heard() == ["loud down"]


@virtual
async def test_a_stopping_scheduler_waits_for_the_database_to_save_a_call(site):
    async with site(job(every=3600)) as s:
        s.db.away = "refusing"
        with suppress(Unavailable):
            await s.call()
        await s.__aexit__()
        loop = asyncio.get_running_loop()
        loop.call_later(10, setattr, s.db, "away", "")
        await s.scheduler.save_and_close(20)
        s.reserve.copy = b""
        await s.__aenter__()
        assert len(await s.jobs.calls("backup")) == 1


@virtual
async def test_an_unreadable_database_excuses_no_run_that_would_have_been_heard(site):
    async with site(job(every=600)) as s:
        await s.call()
        await sleep(300)
        s.db.away = "refusing"
        await s.restart()
        await sleep(400)
        s.db.away = ""
        await sleep(10)
        assert s.heard() == ["backup down"]


@virtual
async def test_the_fleet_hears_of_a_run_that_a_restart_may_have_hidden(site):
    jobs = [job(key, every=3600, grace=300) for key in ("dead", "slow")]
    async with site(*jobs) as s:
        await s.call(key="dead")
        await s.call(key="slow")
        await sleep(3650)
        await s.restart(after=2)
        async with running(s.scheduler.health.run()):
            await sleep(100)
            await s.call(key="slow")
            assert not list(s.jobs.conditions())
            await sleep(350)
            [condition] = s.jobs.conditions()
            assert condition.cause.endswith("could be reached: dead")
            await s.call(key="dead")
            await sleep(30)
        assert [each for each in s.heard() if not each.startswith("tick")] == [
            "unheard trouble",
            "unheard recovered",
        ]


@virtual
async def test_a_stop_is_not_forgiven_while_a_job_is_unheard(site):
    async with site(job(every=3600, grace=100)) as s:
        await s.call()
        await sleep(3650)
        await s.restart(after=2)
        started = s.clock()
        await sleep(60)
        assert not s.scheduler.stop_review.hid_nothing(started)
        await s.call()
        assert s.scheduler.stop_review.hid_nothing(started)


@pytest.mark.parametrize("away", ["db", "rows"])
@virtual
async def test_rows_that_are_dropped_are_a_condition(site, monkeypatch, away):
    monkeypatch.setattr("scheduler.jobs.journal.MAX_UNSAVED", 2)
    monkeypatch.setattr("scheduler.state.jobs.MAX_ROW_BATCHES", 2)
    async with site(job()) as s:
        getattr(s, away).away = "refusing"
        for event, conditions in (("success", []), ("failure", []), ("success", ["dropped:job"])):
            with suppress(Unavailable):
                await s.call(event)
            assert [condition.key for condition in s.jobs.conditions()] == conditions
