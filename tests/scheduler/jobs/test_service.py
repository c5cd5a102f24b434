"""Jobs with the real alerting, in virtual time. By default a job is due every 60 s, with 10 s of grace."""

import asyncio
from asyncio import sleep
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND
from common.errors import Unavailable
from scheduler.config.calendars import Schedule
from scheduler.config.model import AlertRule
from scheduler.jobs.job import CALL_BURST
from scheduler.jobs.service import TooManyCalls
from scheduler.state.jobs import KEPT_CALLS
from tests.support.jobs import HOOK, JobSite, job, token
from tests.support.postgres import database_url, db  # noqa: F401
from tests.support.virtual import EPOCH, MemoryDatabase, until, virtual


@pytest.fixture
def hook(respx_mock):
    return respx_mock.post(HOOK).respond(200)


pytestmark = pytest.mark.respx(assert_all_called=False)


@pytest.fixture
def site(hook):
    return partial(JobSite, MemoryDatabase(), hook)


def maintenance(start, end):
    return Schedule(declared=(((EPOCH + start * SECOND, EPOCH + end * SECOND),),))


@virtual
async def test_calls_and_their_rows_outlive_a_kill_on_each_database(db, hook):  # noqa: F811
    async with JobSite(db, hook, job(), job("gone")) as s:
        for _ in range(KEPT_CALLS):
            await s.call()
        await s.call(key="gone")
        await s.call("start")
        await sleep(2)
        await s.call("failure", status=3, body=b"disk\x00 full")
        await s.restart()
        newest, start, *older = await s.jobs.calls("backup")
        assert (newest.exit_status, newest.duration, newest.excerpt) == (3, 2000, "disk full")
        assert (start.event, len(older)) == ("start", KEPT_CALLS - 2)
        assert (s.status(), s.reason()) == ("down", "the job exited with status 3: disk full")
        await s.reload(job())
        await sleep(3)
        assert s.rows.statuses() == ["success"] * (KEPT_CALLS + 1) + ["error"]
        assert await s.jobs.calls("gone") == []
        await s.call()
        await sleep(15)
        assert s.heard() == ["backup down", "backup recovered"]


@virtual
async def test_a_late_job_is_down_until_it_succeeds_and_each_missed_run_has_a_row(site):
    async with site(job(alert=AlertRule(remind_every=2 * MINUTE))) as s:
        await s.call()
        assert 70 < await s.seconds_until("down") <= 73
        assert "over 10s late" in s.reason()
        await sleep(150)
        await s.call("start")
        assert s.status() == "down"
        await s.call()
        assert s.status() == "up"
        await sleep(15)
        assert s.heard() == ["backup down", "backup reminder", "backup recovered"]
        assert s.rows.statuses() == ["success", "error", "error", "error", "success"]


@virtual
async def test_a_job_that_keeps_starting_and_never_ends_is_down(site):
    async with site(job(every=3600)) as s:
        for _ in range(4):
            assert s.status() == "up"
            await s.call("start")
            await sleep(3.2)
        assert "did not end within 10s" in s.reason()


@virtual
async def test_a_rare_job_is_up_and_trips_no_condition_between_its_calls(site):
    async with site(job(every=86400), job("dead", every=30)) as s:
        await s.call()
        for _ in range(30):
            await sleep(20)
            assert (s.status(), s.scheduler.alerts.unchecked()) == ("up", [])
        assert [c.kind for c in s.scheduler.health.conditions()] == ["tick"]  # Nothing ticks here.
        assert s.scheduler.ticker.planner.entries == []


@virtual
async def test_a_job_that_never_called_is_timed_from_when_it_was_added(site):
    async with site(job(every=120)) as s:
        for _ in range(2):
            await sleep(40)
            await s.restart(after=2)
        assert 46 < await s.seconds_until("down") <= 49
        assert "never finished a run" in s.reason()


async def stopped(s):
    await s.restart(after=20)


async def stopped_for_long(s):
    await s.restart(after=3000)


async def lease_in_doubt(s):
    s.leads.clear()
    await sleep(25)
    s.leads.set()


async def clock_forward(s):
    s.step += DAY


async def clock_back(s):
    s.step -= HOUR


async def clock_forward_and_back(s):
    s.step += DAY
    await sleep(3)
    s.step -= DAY


async def set_unreadable(s):
    whole = s.config
    s.config = replace(whole, monitors={}, complete=False)
    await s.restart()
    with pytest.raises(Unavailable):
        await s.call()
    await sleep(400)
    await s.reload(*whole.monitors.values(), complete=True)


@pytest.mark.parametrize(
    "fault",
    [
        stopped,
        stopped_for_long,
        lease_in_doubt,
        clock_forward,
        clock_back,
        clock_forward_and_back,
        set_unreadable,
    ],
)
@virtual
async def test_a_call_that_could_not_arrive_is_not_the_jobs_fault_but_the_next_is_awaited(site, fault):
    async with site(job(), job("dead")) as s:
        await s.call()
        await s.call(key="dead")
        await sleep(55)
        await fault(s)
        await sleep(58)
        await s.call()
        assert await s.seconds_until("down", "dead") <= 16
        await sleep(15)
        assert s.heard() == ["dead down"]


@pytest.mark.parametrize(("life", "pause", "lives"), [(20, 2, 12), (3, 1, 150)])
@virtual
async def test_constant_restarts_do_not_hide_a_dead_job(site, life, pause, lives):
    async with site(job()) as s:
        await s.call()
        for _ in range(lives):
            await sleep(life)
            await s.restart(after=pause)
        assert s.status() == "down"


@pytest.mark.parametrize("away", ["refusing", "silent"])
@virtual
async def test_without_the_database_a_call_is_refused_but_counts_and_is_saved_later(site, away):
    async with site(job(), job("dead"), job("failing")) as s:
        s.db.away = away
        with pytest.raises(Unavailable):
            await s.call("failure", "failing")
        for _ in range(3):
            for _ in range(2):  # curl tries again
                with pytest.raises(Unavailable):
                    await asyncio.wait_for(s.call(), 4)
            await sleep(40)
        assert (s.status(), s.heard()) == ("up", ["failing down", "dead down"])
        s.db.away = ""
        await sleep(10)
        await s.restart()
        assert len(await s.jobs.calls("backup")) == s.rows.statuses().count("success") == 3


@pytest.mark.parametrize("back_after", range(5))
@virtual
async def test_a_start_without_the_database_recovers_and_repeats_nothing(site, back_after):
    async with site(job(every=3600)) as s:
        await s.call("failure")
        await sleep(15)
        s.db.away = "refusing"
        await s.restart()
        await sleep(100 + back_after)
        assert s.status() == "unknown"
        s.db.away = ""
        await sleep(100)
        assert (s.status(), s.heard()) == ("down", ["backup down"])


@virtual
async def test_rows_wait_for_the_row_store(site):
    async with site(job()) as s:
        s.rows.away = True
        await s.call()
        await sleep(5)
        await s.restart()
        s.rows.away = False
        await sleep(2)
        assert s.rows.statuses() == ["success"]


@virtual
async def test_a_flood_is_cheap_and_does_not_drown_a_failure(site):
    async with site(job(), job("other")) as s:
        answers = await asyncio.gather(*(s.call() for _ in range(500)), return_exceptions=True)
        assert sum(isinstance(answer, TooManyCalls) for answer in answers) == 500 - CALL_BURST
        await s.call(key="other")
        for event in ("success", "failure", "success"):
            await s.call(event)
        await sleep(15)
        assert s.heard() == ["backup down", "backup recovered"]
        assert len(s.rows.by_id) == CALL_BURST + 3


@virtual
async def test_a_job_that_flaps_without_end_is_left_in_its_last_state(site):
    async with site(job()) as s:
        for event in ("success", "failure") * 100:
            with suppress(TooManyCalls):
                await s.call(event)
        await sleep(2)
        assert s.status() == "down"
        assert len(s.rows.by_id) <= CALL_BURST + 11


@virtual
async def test_edits_keep_the_state_and_a_pause_or_a_new_schedule_starts_the_wait_again(site):
    async with site(job()) as s:
        await s.call()
        await sleep(30)
        await s.reload(job(grace=20))
        assert 50 < await s.seconds_until("down") <= 53
        await s.reload(job(active=False))
        await sleep(500)
        await s.reload(job())
        await sleep(30)
        assert s.status() == "up"
        await s.reload(job(every=120))
        await s.call("failure")
        assert s.status() == "down"


@virtual
async def test_a_failed_parent_holds_the_page_of_a_job(site):
    async with site(job("dump"), job(depends_on=("dump",))) as s:
        await s.call("failure", "dump")
        await s.call("failure")
        await sleep(30)
        assert s.heard() == ["dump down"]
        await s.call(key="dump")
        await sleep(65)
        assert sorted(s.heard()) == ["backup down", "dump down", "dump recovered"]


@pytest.mark.parametrize(("start", "end"), [(30, 300), (58, 62)])
@virtual
async def test_a_run_that_maintenance_skipped_is_excused(site, start, end):
    async with site(job(schedule=maintenance(start, end))) as s:
        await s.call()
        await sleep(end + 65)
        assert (s.status(), s.heard(), s.rows.statuses()) == ("up", [], ["success"])
        assert s.scheduler.alerts.unchecked() == []
        assert await s.seconds_until("down") <= 8


@virtual
async def test_a_failure_in_maintenance_pages_only_if_it_outlasts_it(site):
    schedule = maintenance(0, 100)
    async with site(job(every=3600, schedule=schedule), job("mended", every=3600, schedule=schedule)) as s:
        await s.call("failure")
        await s.call("failure", "mended")
        await s.call(key="mended")
        await sleep(99)
        assert s.heard() == []
        await sleep(75)
        assert s.heard() == ["backup down"]


@virtual
async def test_only_the_whole_token_finds_a_job(site):
    async with site(job()) as s:
        right = token("backup")
        assert [s.jobs.find(wrong) for wrong in ("", right[:-1], right.upper(), "\udcff")] == [None] * 4


@virtual
async def test_all_the_time_between_calls_is_observed_as_up_or_down(site):
    async with site(job(every=86400)) as s:
        await until(200)
        await s.call("failure")
        await until(500)
        await s.call()
        await until(1000)
        times = (await s.scheduler.availability.totals(["backup"], EPOCH, EPOCH + 900 * SECOND))["backup"]
        assert (times.observed, times.down, times.incidents) == (900 * SECOND, 300 * SECOND, 1)
