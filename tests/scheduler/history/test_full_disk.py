import os
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest
from msgspec.structs import astuple

from benchmarks.stores import cdn_row
from common.clock import DAY, MINUTE
from common.errors import Unavailable
from scheduler.history.base import Window
from scheduler.history.sql.disk import MB, Space
from scheduler.history.sql.schema import MIGRATIONS
from scheduler.history.sql.store import RAW_DAYS, SqliteStore
from scheduler.state import migrations
from tests.support.disks import fill, small_disk
from tests.support.stored_rows import NOW, ndjson, row

GB = 1000 * MB


@pytest.fixture
def disk(tmp_path, request):
    with small_disk(tmp_path / "disk", getattr(request, "param", 20)) as folder:
        yield folder


def batch(number, failing=lambda n: n == 0):
    """A hundred rows of 8 kB that share nothing, a minute after the batch before."""
    at = NOW - (100 - number) * MINUTE
    return ndjson(
        [
            row(f"m{n}", at=at, status="error" if failing(n) else "success", url=os.urandom(4000).hex())
            for n in range(100)
        ]
    )


def minutes_held(folder, error):
    with closing(sqlite3.connect(folder / "rows.db")) as db:
        times = db.execute("SELECT DISTINCT cronTimestamp FROM checks WHERE error = ? ORDER BY 1", (error,))
        return [100 - (NOW - at) // MINUTE for (at,) in times]


def kinds(store):
    return [condition.kind for condition in store.conditions()]


async def test_history_warns_and_then_drops_the_oldest_passing_rows(disk, clock):
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        warned = []
        for number in range(40):
            assert await store.insert(batch(number)) == (100, 0)
            assert shutil.disk_usage(disk).free > 2 * MB
            if minutes_held(disk, 0)[0] == 0:
                warned.append(kinds(store))
        assert (warned[0], warned[-1], kinds(store)) == ([], ["disk"], ["disk"])
        assert minutes_held(disk, 1) == list(range(40))
        held = minutes_held(disk, 0)
        assert held == list(range(held[0], 40))
        await store.insert(batch(1))
        assert (await store.uptime(["m5"], Window.last(DAY, NOW)))["m5"].total.checks == 40


async def test_failed_rows_go_when_no_passing_ones_are_left(disk, clock):
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        for number in range(30):
            await store.insert(batch(number, lambda n: True))
        held = minutes_held(disk, 1)
        assert held[0] > 0
        assert held[-1] == 29


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("expired", [False, True])
async def test_history_gives_space_back_on_a_disk_that_something_else_filled(disk, clock, restart, expired):
    store = SqliteStore(disk / "rows.db", clock)
    for number in range(10):
        await store.insert(batch(number))
    if restart:
        store.close()
    filler = fill(disk)
    clock.now += expired * (RAW_DAYS + 1) * DAY
    with closing(SqliteStore(disk / "rows.db", clock) if restart else store) as store:
        await store.tidy()
        assert shutil.disk_usage(disk).free > MB
        assert minutes_held(disk, 1) == list(range(10))
        assert await store.insert(ndjson([row()])) == (1, 0)
        filler.unlink()
        await store.tidy()
        assert kinds(store) == []


async def test_new_rows_reuse_the_file_while_something_else_takes_every_free_byte(disk, clock):
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        for number in range(10):
            await store.insert(batch(number))
        size = (disk / "rows.db").stat().st_size
        for number in range(10, 25):
            fill(disk)
            assert await store.insert(batch(number)) == (100, 0)
        fill(disk)
        await store.tidy()
        assert kinds(store) == ["disk"]
        assert (await store.uptime(["m5"], Window.last(DAY, NOW)))["m5"].total.checks == 25
    (disk / "filler").unlink()
    assert (disk / "rows.db").stat().st_size > size * 0.4
    assert minutes_held(disk, 1) == list(range(25))
    assert minutes_held(disk, 0)[-3:] == [22, 23, 24]


@pytest.mark.parametrize("left", [0, 1_600_000])
async def test_a_small_history_is_not_emptied_for_a_disk_that_something_else_filled(disk, clock, left):
    earlier = [row(f"m{n}", status="error" if n % 2 else "success") for n in range(20)]
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        await store.insert(ndjson(earlier))
    filler = fill(disk)
    os.truncate(filler, filler.stat().st_size - left)
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        with suppress(Unavailable):
            await store.insert(ndjson([row("new")]))
        filler.unlink()
        held = await store.uptime([each.monitor_id for each in earlier] + ["new"], Window.last(DAY, NOW))
        assert sum(each.total.checks for each in held.values()) == 20 + bool(left)
    assert minutes_held(disk, 0) == minutes_held(disk, 1) == [99]


def fill_with_whole_rows(folder, log_pages, most=10_000):
    """Write as the first release did, until the disk is full. Returns the rows that were committed."""
    committed = []
    with closing(sqlite3.connect(folder / "rows.db", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = {log_pages}")
        migrations.apply(db, "rows", MIGRATIONS[:1])
        with suppress(sqlite3.OperationalError):
            while len(committed) < most:
                at = NOW - DAY + len(committed) * 1000
                rows = [cdn_row(f"m{n}", "ams", at, 90_000) for n in range(49)] + [row(at=at, status="error")]
                with db:
                    db.execute("BEGIN")
                    db.executemany(f"INSERT INTO rows VALUES ({','.join('?' * 32)})", map(astuple, rows))
                committed += rows
    return committed


@pytest.mark.parametrize("disk", [10], indirect=True)
@pytest.mark.parametrize(("log_pages", "most"), [(1000, 10_000), (8000, 10_000), (1, 10_000), (1000, 2000)])
async def test_a_store_that_the_first_release_left_on_a_full_disk_recovers(disk, clock, log_pages, most):
    old = fill_with_whole_rows(disk, log_pages, most)
    fill(disk)
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        await store.tidy()
        assert shutil.disk_usage(disk).free > 2 * MB
        assert await store.insert(ndjson([row("new")])) == (1, 0)
        assert (await store.monitor("new", Window.last(DAY, NOW))).overall.total.checks == 1
        with closing(sqlite3.connect(disk / "rows.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            held = set(db.execute("SELECT * FROM checks WHERE monitorId != 'new'"))
        assert held <= set(map(astuple, old))
        assert held >= {astuple(each) for n, each in enumerate(old) if each.error or n >= 400}
        # Released pages are used again, and the reserve still holds.
        for number in range(12):
            assert await store.insert(batch(number)) == (100, 0)
            assert shutil.disk_usage(disk).free > MB
        assert kinds(store) == ["disk"]


async def test_a_new_store_on_a_full_disk_says_so_and_works_once_there_is_room(disk, clock):
    filler = fill(disk)
    with closing(SqliteStore(disk / "rows.db", clock)) as store:
        with pytest.raises(Unavailable):
            await store.insert(ndjson([row()]))
        assert "unwritable" in kinds(store)
        filler.unlink()
        assert await store.insert(ndjson([row()])) == (1, 0)
        assert kinds(store) == []


@pytest.mark.parametrize(
    ("free", "size", "short"),
    [
        (200 * MB, 0, False),
        (2 * GB, 500 * GB, False),
        (5 * GB, 5 * GB, False),
        (GB, 9 * GB, True),
        (3 * MB, 0, True),
    ],
)
def test_the_warning_follows_the_space_open_to_history(free, size, short):
    assert Space(free, size, 0, True).is_short(1) == short


async def test_a_truncated_store_keeps_its_earlier_rows_and_takes_new_ones(tmp_path, clock):
    with closing(SqliteStore(tmp_path / "rows.db", clock)) as store:
        for number in range(10):
            await store.insert(
                ndjson([row(f"m{n % 5}", f"r{n}", NOW - (100 - number) * MINUTE) for n in range(300)])
            )
    os.truncate(tmp_path / "rows.db", (tmp_path / "rows.db").stat().st_size // 2)
    with closing(SqliteStore(tmp_path / "rows.db", clock)) as store:
        assert await store.insert(ndjson([row(at=NOW)])) == (1, 0)
        await store.tidy()
        assert (await store.monitor("shop", Window.last(DAY, NOW))).overall.total.checks == 1
        assert kinds(store) == ["damaged"]
    held = minutes_held(tmp_path, 0)
    assert (held[:3], held[-1]) == ([0, 1, 2], 100)


async def test_history_goes_on_whichever_page_is_zeroed(tmp_path, clock):
    rows = [row(f"m{n}", status="error" if n % 2 else "success") for n in range(20)]
    with closing(SqliteStore(tmp_path / "rows.db", clock)) as store:
        await store.insert(ndjson(rows))
        await store.tidy()
    whole, complete = (tmp_path / "rows.db").read_bytes(), 0
    for at in range(0, len(whole), 4096):
        (folder := tmp_path / str(at)).mkdir()
        (folder / "rows.db").write_bytes(whole[:at] + bytes(4096) + whole[at + 4096 :])
        with closing(SqliteStore(folder / "rows.db", clock)) as store:
            complete += len((await store.monitor("m1", Window.last(DAY, NOW))).failures)
            assert await store.insert(ndjson([row("new")])) == (1, 0)
            await store.tidy()
            assert (await store.monitor("new", Window.last(DAY, NOW))).overall.total.checks == 1
            assert kinds(store) == ["damaged"]
    # Only the schema's pages, and those of the row itself, lose the row.
    assert complete >= len(whole) // 4096 - 7
