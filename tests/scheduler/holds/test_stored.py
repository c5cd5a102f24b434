"""Holds on each database: through a restart, a backup, and a start at which they cannot be read."""

import asyncio
from dataclasses import replace

from common.clock import HOUR, wall_clock
from common.errors import Unavailable
from scheduler.service import open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.backup.operations import backup, open_storage, restore
from scheduler.state.holds import Hold, HoldRepository
from tests.support.postgres import database_url  # noqa: F401
from tests.support.virtual import MemoryDatabase, clock, until, virtual
from tests.support.virtual_scheduler import Queue, config_of, monitor, start_scheduler

API = replace(monitor("api"), tags=("shop",))


def hold(key, kind, now, earlier=0):
    times = {"starts_at": now - earlier, "ends_at": now + HOUR, "created_at": now}
    return Hold(id=key, kind=kind, tags=("shop",), reason="née \0", created_by="release", **times)


def in_force(scheduler):
    return [scheduler.holds.covering(kind, API) for kind in ("silence", "maintenance")]


async def test_holds_survive_a_restart_and_a_backup(database_url, tmp_path):  # noqa: F811
    def scheduler_on(settings):
        return open_scheduler(settings, config_of(API), lambda _: Queue(), wall_clock)

    now = wall_clock()
    made = [hold("a", "silence", now), hold("b", "maintenance", now, HOUR)]
    first, second = (
        SchedulerSettings(tmp_path, database_url=database_url),
        SchedulerSettings(tmp_path / "new"),
    )
    async with scheduler_on(first) as scheduler:
        for each in made:
            await scheduler.holds.add(each)
    await asyncio.to_thread(backup, open_storage(first), tmp_path / "backup.zip", now)
    await asyncio.to_thread(restore, open_storage(second), tmp_path / "backup.zip")
    for settings in (first, second):
        async with scheduler_on(settings) as scheduler:
            assert in_force(scheduler) == made
            assert scheduler.live_config.current.monitors["api"].schedule.excuses(now - HOUR, now + HOUR)


@virtual
async def test_holds_that_cannot_be_read_at_first_join_those_made_since(monkeypatch):
    async def fail(self):
        raise Unavailable("the database is away")

    db, made = MemoryDatabase(), [hold("a", "silence", clock()), hold("b", "maintenance", clock())]
    await (await start_scheduler(db, config_of(API), Queue())).holds.add(made[1])
    monkeypatch.setattr(HoldRepository, "load", fail)
    scheduler = await start_scheduler(db, config_of(API), Queue())
    retrying = asyncio.create_task(scheduler.holds.run())
    await scheduler.holds.add(made[0])
    assert in_force(scheduler) == [made[0], None]
    assert [condition.kind for condition in scheduler.holds.conditions()] == ["holds"]
    monkeypatch.undo()
    await until(6)
    retrying.cancel()
    assert (in_force(scheduler), [*scheduler.holds.conditions()]) == (made, [])
    assert in_force(await start_scheduler(db, config_of(API), Queue())) == made
