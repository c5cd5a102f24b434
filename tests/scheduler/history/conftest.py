import sqlite3
from contextlib import closing

import httpx
import pytest
from msgspec.structs import astuple

from common.settings import TinybirdSettings
from scheduler.history.sql.store import open_store
from scheduler.history.tinybird import TinybirdHistory
from scheduler.settings import SchedulerSettings
from tests.support.postgres import database_url  # noqa: F401
from tests.support.stored_rows import NOW, ndjson
from tests.support.tinybird import Tinybird


class ManualClock:
    now = NOW

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def settings(tmp_path, database_url):  # noqa: F811
    return SchedulerSettings(tmp_path, database_url=database_url)


@pytest.fixture
def store(settings, clock):
    """On SQLite, on PostgreSQL, and through pgbouncer."""
    with closing(open_store(settings, clock)) as store:
        yield store


@pytest.fixture
def sql(settings):
    """Runs a statement as `sqlite3` or `psql` would, on a connection that sees only what is committed."""

    def run(statement):
        if settings.database_url:
            db = pytest.importorskip("psycopg").connect(settings.database_url, autocommit=True)
        else:
            db = sqlite3.connect(settings.data_dir / "rows.db", isolation_level=None)
        with closing(db):
            found = db.execute(statement)
            return found.fetchall() if found.description else []

    return run


@pytest.fixture
def assert_holds(settings, sql):
    """Asserts that the view `checks` has exactly these rows."""

    def shown(value):
        if settings.database_url and isinstance(value, str):
            return value.translate({0: "\1\1", 1: "\1\2"})
        return value

    def check(rows):
        assert sql("SELECT * FROM checks ORDER BY id") == sorted(tuple(map(shown, astuple(r))) for r in rows)

    return check


@pytest.fixture
async def tinybird():
    async with Tinybird(query_rate_limit=10_000) as server:
        yield server


@pytest.fixture
async def events(tinybird):
    """A client of the stand-in that holds the append token."""
    headers = {"Authorization": f"Bearer {tinybird.append_token}"}
    params = {"name": tinybird.datasource, "wait": "true"}
    async with httpx.AsyncClient(base_url=tinybird.url, headers=headers, params=params, timeout=60) as client:
        yield client


@pytest.fixture
def append(events):
    async def append(rows):
        response = await events.post("/v0/events", content=ndjson(rows))
        assert response.json() == {"successful_rows": len(rows), "quarantined_rows": 0}

    return append


@pytest.fixture
async def remote(tinybird, clock):
    pytest.importorskip("chdb")
    history = TinybirdHistory(TinybirdSettings(url=tinybird.url, read_token=tinybird.read_token), clock)
    yield history
    await history.close()
