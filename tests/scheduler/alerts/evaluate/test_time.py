"""Clocks that step, a scheduler that stalls, and a feed that is cut."""

import asyncio

import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND
from common.tasks import running
from tests.support.alerting import START, monitor, verdicts

YEAR = 365 * DAY
steps = pytest.mark.parametrize("step", [HOUR, -HOUR, YEAR, -YEAR, 2 * YEAR])
restarts = pytest.mark.parametrize("restart", [False, True])


async def set_clock(fleet, step, restart):
    fleet.now += step
    if restart:
        await fleet.restart()
    await fleet.wait(0)


@steps
@restarts
async def test_a_step_there_and_back_drops_no_page_and_no_incident(fleet, step, restart):
    fleet.retention_clock = lambda: START
    fleet.hook.respond(503)
    await fleet.start()
    await fleet.rounds("xxx", "...")
    await set_clock(fleet, step, restart)
    await fleet.rounds("xxx", "...")
    await set_clock(fleet, -step, restart)
    fleet.hook.respond(200)
    await fleet.wait(MINUTE)
    assert fleet.heard() == ["api down", "api recovered"] * 2
    assert len(await fleet.alerts.incidents()) == 2


@steps
@restarts
async def test_a_step_mutes_nothing_and_pages_nobody(fleet, step, restart):
    await fleet.start(monitor(rule={"remind_every": 2 * MINUTE}), monitor("well"))
    await fleet.rounds("xxx")
    await fleet.vote("x..", "well")
    await set_clock(fleet, step, restart)
    await fleet.vote("...")  # a late copy from before the step
    await fleet.rounds("xxx", "xxx", "xxx", "...", "xxx")
    heard = fleet.heard()
    assert "api reminder" in heard
    assert [each for each in heard if each != "api reminder"] == ["api down", "api recovered", "api down"]


@restarts
async def test_a_round_that_comes_twice_is_a_new_incident(fleet, restart):
    await fleet.start()
    await fleet.wait(HOUR, HOUR)
    await fleet.rounds("xxx", "...")
    await set_clock(fleet, -2 * MINUTE, restart)
    await fleet.next_round()
    await fleet.vote("xxx", cron=fleet.cron + 2)  # as the ledger numbers a minute that has been before
    first, _, again = fleet.events()
    assert (again["since"] - first["since"], first["id"] == again["id"]) == (2, False)


@pytest.mark.parametrize("sweep_first", [False, True])
@pytest.mark.parametrize(("later", "heard"), [(" ..", []), (" x.", ["api down"])])
async def test_a_stall_between_two_votes_expires_neither_region_nor_vote(fleet, sweep_first, later, heard):
    await fleet.start(monitor(), monitor("other"))
    await fleet.rounds("...", "x  ")
    async with running(fleet.alerts.run()):
        await asyncio.sleep(0)
        fleet.now += 10 * MINUTE
        if sweep_first:
            await fleet.wait(10 * SECOND)
            assert fleet.status() == "up"
        await fleet.alerts.absorb(verdicts(later, fleet.cron))
    await fleet.alerts.close()
    await fleet.wait(0)
    assert (fleet.heard(), fleet.alerts.unchecked()) == (heard, [])


async def listen(fleet, duration):
    for _ in range(duration // (10 * SECOND)):
        fleet.alerts.hear_feed()
        await fleet.wait(10 * SECOND)


@pytest.mark.parametrize(("later", "heard"), [(" ..", []), (" x ", ["api down"]), ("   ", ["api down"])])
async def test_a_cut_feed_lets_no_region_decide_alone(fleet, later, heard):
    await fleet.start()
    await fleet.rounds("...", "x  ")
    fleet.alerts.hear_feed()
    await fleet.wait(10 * MINUTE)
    assert (fleet.status(), fleet.heard()) == ("unknown", [])
    await listen(fleet, 20 * SECOND)
    assert fleet.heard() == []
    await fleet.vote(later)
    await listen(fleet, 2 * MINUTE)
    assert fleet.heard() == heard
