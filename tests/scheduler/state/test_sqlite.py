import asyncio
import os
import sqlite3
from contextlib import closing

import msgspec
import pytest

from common.clock import wall_clock
from common.errors import BadInput, Unavailable
from farcheck.client import Login
from scheduler.fleet.routing import Router, Routes
from scheduler.state import sqlite
from scheduler.state.faults import decoded
from scheduler.state.lock import sole_use_of
from scheduler.state.sessions import SessionRepository
from scheduler.state.sqlite import SqliteDatabase
from scheduler.web.auth.sessions import Sessions
from scheduler.web.auth.tokens import Tokens
from tests.support.disks import fill, small_disk

PAGE = 4096
STEPS = [
    """CREATE TABLE a (n INTEGER PRIMARY KEY, value BLOB); CREATE INDEX by_value ON a (value);
    CREATE TABLE b (n INTEGER PRIMARY KEY, value BLOB) WITHOUT ROWID""",
    "ALTER TABLE a ADD extra",
]
ROWS = 300


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as folder:
        yield folder


def opened(folder, steps=STEPS):
    db = SqliteDatabase(folder / "state.db")
    db.migrate("part", steps)
    return closing(db)


async def seed(folder):
    rows = [(n, msgspec.json.encode(f"{n:0100}")) for n in range(ROWS)]
    with opened(folder) as db:
        await db.write(lambda c: c.executemany("INSERT INTO a (n, value) VALUES (?, ?)", rows))
        await db.write(lambda c: c.executemany("INSERT INTO b VALUES (?, ?)", rows))
    return folder / "state.db"


def values(c):
    return [
        decoded(msgspec.json.decode, value, type=str)
        for (value,) in c.execute("SELECT value FROM a NOT INDEXED UNION ALL SELECT value FROM b").fetchall()
    ]


def add(c):
    c.execute("""INSERT INTO a (value) VALUES (CAST('"new"' AS BLOB))""")


def kinds(db):
    return [(condition.kind, condition.subject) for condition in db.conditions()]


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


@pytest.mark.parametrize("checked_bytes", [0, sqlite.CHECKED_BYTES])
async def test_any_zeroed_page_costs_no_more_than_what_it_held(tmp_path, monkeypatch, checked_bytes):
    monkeypatch.setattr(sqlite, "CHECKED_BYTES", checked_bytes)
    whole = (await seed(tmp_path)).read_bytes()
    saved = []
    for page in range(len(whole) // PAGE):
        (folder := tmp_path / str(page)).mkdir()
        (folder / "state.db").write_bytes(
            damaged := whole[: page * PAGE] + bytes(PAGE) + whole[(page + 1) * PAGE :]
        )
        with opened(folder) as db:
            saved.append(len(await db.read(values)))
            await db.write(add)
            if checked_bytes or saved[-1] < 2 * ROWS:
                assert kinds(db) == [("damaged", "state.db")]
            if checked_bytes:
                assert [kept.read_bytes() for kept in folder.glob("*damaged*")] == [damaged]
    # The schema's page loses everything, and the root of each table loses that table.
    assert sorted(saved)[1] >= ROWS
    assert sorted(saved)[3] >= 2 * ROWS - 50


@pytest.mark.parametrize(
    ("damage", "at_least"),
    [
        (lambda path: os.truncate(path, path.stat().st_size * 3 // 4 + 7), ROWS),
        (lambda path: overwrite(path, 0, b"garbage!" * 12), 2 * ROWS),
        (lambda path: overwrite(path, 44, b"\xff" * 4), 2 * ROWS),
        (lambda path: path.write_text("not a database"), 0),
    ],
    ids=["truncated", "header", "format", "text"],
)
async def test_damage_is_named_until_the_kept_file_is_removed(tmp_path, damage, at_least):
    damage(path := await seed(tmp_path))
    damaged = path.read_bytes()
    with opened(tmp_path) as db:
        await db.write(add)
    with opened(tmp_path) as db:
        assert len(await db.read(values)) > at_least
        (kept,) = tmp_path.glob("*damaged*")
        assert kept.read_bytes() == damaged
        assert kept.name in db.conditions()[0].remedy
        kept.unlink()
        assert db.conditions() == []


async def test_damage_while_running_is_repaired_once_and_kept_each_time(tmp_path):
    path = await seed(tmp_path)
    for times in (1, 2):
        with opened(tmp_path) as db:
            os.truncate(path, path.stat().st_size - 2 * PAGE)
            first, *others = await asyncio.gather(*(db.read(values) for _ in range(3)))
            assert others == [first, first]
            assert len(first) >= ROWS
            assert len(list(tmp_path.glob("*damaged*"))) == times


async def test_undecodable_values_lose_only_their_rows(tmp_path):
    with closing(sqlite3.connect(await seed(tmp_path))) as c, c:
        c.execute("UPDATE a SET value = CAST(n AS BLOB) WHERE n IN (5, 6, 7)")
    with opened(tmp_path) as db:
        assert len(await db.read(values)) == 2 * ROWS - 3
        assert kinds(db) == [("damaged", "state.db")]
    assert len(list(tmp_path.glob("*damaged*"))) == 1


@pytest.mark.parametrize("existing", [False, True])
async def test_a_full_disk_holds_back_only_writes_and_only_while_it_lasts(disk, existing):
    if existing:
        await seed(disk)
    filler = fill(disk)
    async with sole_use_of(disk):
        with opened(disk, [*STEPS, "CREATE TABLE later (a)"]) as db:
            await Router(db, Routes("local"), lambda name: None, lambda: 0).start()
            if existing:
                assert len(await db.read(values)) == 2 * ROWS
            with pytest.raises(Unavailable):
                await db.write(add)
            assert kinds(db) == [("unwritable", "state.db")]
            filler.unlink()
            assert await db.read(lambda c: c.execute("SELECT * FROM later").fetchall()) == []
            await db.write(add)
            assert db.conditions() == []


async def test_a_newer_file_is_refused_on_a_full_disk_too(disk):
    await seed(disk)
    fill(disk)
    with closing(SqliteDatabase(disk / "state.db")) as db, pytest.raises(BadInput, match="newer farcheck"):
        db.migrate("part", STEPS[:1])


async def test_damage_on_a_full_disk_is_repaired_when_there_is_room(disk, monkeypatch):
    monkeypatch.setattr("scheduler.state.repair.REPAIR_RETRY_SECONDS", 0)
    overwrite(await seed(disk), 12 * PAGE, bytes(PAGE))
    filler = fill(disk)
    with opened(disk) as db:
        assert ("damaged", "state.db") in kinds(db)
        filler.unlink()
        assert len(await db.read(values)) >= 2 * ROWS - 50
        await db.write(add)
        assert kinds(db) == [("damaged", "state.db")]


async def test_logins_and_logouts_work_on_a_full_disk(disk):
    tokens = Tokens(None, "token", wall_clock)
    token = tokens.find("token")

    async def start(db):
        sessions = Sessions(SessionRepository(db), tokens, wall_clock)
        await sessions.load()
        return sessions

    with closing(SqliteDatabase(disk / "sessions.db")) as db:
        before = await (await start(db)).begin(token)
    fill(disk)
    for name in ("new.db", "sessions.db"):
        with closing(SqliteDatabase(disk / name)) as db:
            sessions = await start(db)
            assert sessions.token_of(await sessions.begin(token))
            assert bool(sessions.token_of(before)) == (name == "sessions.db")
            await sessions.end(before)
    with closing(SqliteDatabase(disk / "sessions.db")) as db:
        assert not (await start(db)).token_of(before)


def test_a_path_that_cannot_be_a_database_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match=r"cannot open .*state\.db"):
        SqliteDatabase(tmp_path / "file" / "state.db")


def test_a_login_that_cannot_be_kept_stops_nothing(disk, caplog):
    fill(disk)
    Login().save(disk)
    assert "No space left on device" in caplog.text
