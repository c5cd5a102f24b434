"""What a scheduler saves when it stops while its database is away."""

import asyncio

import pytest

from common.clock import wall_clock
from common.model.results import Verdict
from common.tasks import running
from scheduler.service import open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.timeline import IncidentFilter
from tests.support.postgres import PostgresServer
from tests.support.virtual_scheduler import Queue, config_of, monitor
from tests.support.waiting import eventually


@pytest.fixture
def postgres():
    with PostgresServer() as server:
        yield server


def opened(folder, url, **options):
    settings = SchedulerSettings(folder, database_url=url)
    return open_scheduler(settings, config_of(monitor("shop")), lambda _: Queue(), wall_clock, **options)


async def fail_without(postgres, scheduler):
    """Open an incident and a round's account that are only in memory. Returns the incident's id."""
    await asyncio.to_thread(postgres.stop)
    await scheduler.ticker.run_all_now()
    await scheduler.feed.absorb([Verdict("shop", "ams", now := wall_clock(), "error", now)])
    (incident,) = await scheduler.alerts.incidents()
    return incident.id


async def test_it_waits_for_postgres_and_the_next_one_has_its_incident(postgres, tmp_path, caplog):
    url = postgres.new_database()

    async def start_once_it_waits():
        await eventually(lambda: "waiting to save" in caplog.text)
        await asyncio.to_thread(postgres.start)

    async with running(start_once_it_waits()), opened(tmp_path, url, save_seconds=60) as scheduler:
        incident = await fail_without(postgres, scheduler)
    assert "without saving" not in caplog.text
    async with opened(tmp_path, url) as successor:
        still_open = await successor.alerts.incident_page(IncidentFilter(open_only=True), 100)
        assert [found.id for found in still_open.incidents] == [incident]


async def test_it_gives_up_and_says_what_is_lost(postgres, tmp_path, caplog):
    async with opened(tmp_path, postgres.new_database(), save_seconds=1) as scheduler:
        await fail_without(postgres, scheduler)
    errors = "\n".join(record.getMessage() for record in caplog.records if record.levelname == "ERROR")
    assert "Monitors with unsaved incidents: shop." in errors
    assert "without saving the ledger" in errors


async def test_with_nothing_unsaved_it_does_not_wait_for_postgres(postgres, tmp_path, caplog):
    async with asyncio.timeout(60), opened(tmp_path, postgres.new_database(), save_seconds=600):
        await asyncio.to_thread(postgres.stop)
    assert "waiting to save" not in caplog.text
    assert "without saving" not in caplog.text
