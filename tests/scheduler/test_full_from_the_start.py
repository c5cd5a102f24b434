"""A disk that is full when the scheduler starts is one problem, and hides no other."""

import errno
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from common.clock import MINUTE, SECOND
from common.errors import Unavailable
from common.tasks import running
from scheduler.conditions import Condition
from scheduler.fleet.health import EFFECTS_LAST
from scheduler.state.holds import HoldRepository
from scheduler.state.sets import SetRepository
from tests.support.dashboard import open_site
from tests.support.disks import fill, small_disk
from tests.support.waiting import eventually

FILE = "monitors: {a: {regions: [ams], request: {url: 'http://a.test/'}}}"
OF_STORAGE = ("unwritable", "disk", "damaged", "sets", "holds")
FULL = "unwritable:state.db"


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "monitors.yaml").touch()
    with small_disk(tmp_path / "data") as folder:
        (folder / "monitors.yaml").symlink_to(tmp_path / "monitors.yaml")
        yield folder


class Watch:
    """Runs the health checks on a clock of its own, and notes the alerts that they raise about storage."""

    def __init__(self, site):
        self.site, self.scheduler, self.raised = site, site.scheduler, {}

    async def for_(self, duration):
        for _ in range(duration // (10 * SECOND)):
            self.site.clock.now += 10 * SECOND
            await self.scheduler.health.alert()
            self.raised |= self.open()
        return list(self.raised)

    def open(self):
        alerts = self.scheduler.alerts._fleet_alerts.open_alerts()
        return {key: notice.reason for key, notice in alerts.items() if key.startswith(OF_STORAGE)}

    async def recovered(self):
        """Does what the scheduler's background tasks would, until they have found the disk well."""
        await self.scheduler.sets.start()
        await self.scheduler.holds.start()
        await self.scheduler.starts.run()
        await self.scheduler.store.tidy()
        async with running(self.scheduler.alerts.run()):
            await eventually(lambda: all(c.kind != "unwritable" for c in self.scheduler.health.conditions()))


@asynccontextmanager
async def watching(folder):
    async with open_site(folder, FILE) as site:
        yield Watch(site)


@pytest.mark.parametrize("used_before", [False, True])
async def test_one_alert_names_the_cause_and_clears_with_it(disk, used_before):
    if used_before:
        async with watching(disk):
            pass
    filler = fill(disk)
    async with watching(disk) as watch:
        assert await watch.for_(MINUTE) == [FULL]
        assert "disk is full. To fix it: free space on the disk that holds DATA_DIR" in watch.raised[FULL]
        filler.unlink()
        await watch.recovered()
        assert await watch.for_(EFFECTS_LAST + MINUTE) == [FULL]
        assert watch.open() == {}


async def test_a_disk_with_no_room_for_the_files_themselves_is_one_alert_too(disk, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    fill(disk)
    monkeypatch.setattr(Path, "touch", refuse)
    async with watching(disk) as watch:
        assert await watch.for_(MINUTE) == [FULL]
        assert "No space left on device" in watch.raised[FULL]


async def unreadable(*_):
    raise Unavailable("state.db: disk I/O error")


async def test_faults_that_outlast_the_full_disk_are_alerted(disk, monkeypatch):
    filler = fill(disk)
    async with watching(disk) as watch:
        assert await watch.for_(MINUTE) == [FULL]
        filler.unlink()
        monkeypatch.setattr(SetRepository, "versions", unreadable)
        monkeypatch.setattr(HoldRepository, "load", unreadable)
        await watch.recovered()
        rows = Condition("unwritable", "rows.db", watch.site.clock(), "cannot write to rows.db", "repair it")
        watch.scheduler.health.sources.append(lambda: [rows])
        assert await watch.for_(20 * SECOND) == [FULL, "sets", "holds"]
        assert "disk I/O error" in watch.raised["sets"]
        await watch.for_(EFFECTS_LAST)
        assert list(watch.open()) == ["sets", "holds", "unwritable:rows.db"]


async def test_stored_sets_that_cannot_be_read_are_alerted_beside_the_full_disk(disk, monkeypatch):
    async with watching(disk):
        pass
    fill(disk)
    monkeypatch.setattr(SetRepository, "versions", lambda repository: repository._db.read(no_such_table))
    async with watching(disk) as watch:
        assert sorted(await watch.for_(MINUTE)) == ["sets", FULL]


def no_such_table(db):
    db.execute("SELECT * FROM absent")
