"""No table may be left out of backups. Tables are found here without the backup's own list of them."""

import re
import sqlite3
from contextlib import closing

from common.clock import wall_clock
from common.web import serving
from scheduler.service import open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.backup.operations import backup, open_storage, restore
from scheduler.state.last_good import LastGoodInDatabase
from scheduler.web.app import build_app
from tests.support.postgres import shared_server
from tests.support.programs import ROOT
from tests.support.virtual_scheduler import Queue, config_of, monitor

LEFT_BEHIND = {"lease", "versions"}
SAMPLES = {"INTEGER": 1, "BIGINT": 2**62, "REAL": 0.5, "TEXT": "née", "BLOB": b"\0\xff"}


def declared():
    """Every table that the source creates and does not drop."""
    source = "\n".join(path.read_text() for path in (ROOT / "scheduler").rglob("*.py"))
    created = set(re.findall(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+) \(", source))
    return created - set(re.findall(r"DROP TABLE (\w+)", source)) - LEFT_BEHIND


def each_table(folder):
    for path in folder.glob("*.db"):
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            for (name,) in names:
                if name not in LEFT_BEHIND and not name.startswith("sqlite_"):
                    yield db, path.name, name


def contents(folder):
    return {
        (file, table): sorted(db.execute(f"SELECT * FROM {table}"), key=repr)
        for db, file, table in each_table(folder)
    }


def fill_empty_tables(folder):
    for db, _, table in each_table(folder):
        if not db.execute(f"SELECT 1 FROM {table}").fetchone():
            values = [
                SAMPLES[kind] for (kind,) in db.execute("SELECT type FROM pragma_table_info(?)", (table,))
            ]
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)


async def test_a_row_of_every_table_goes_to_postgres_and_back(tmp_path):
    first, last = SchedulerSettings(tmp_path / "first"), SchedulerSettings(tmp_path / "last")
    postgres = SchedulerSettings(tmp_path / "unused", database_url=shared_server().new_database())
    async with (
        open_scheduler(first, config_of(monitor("api")), lambda _: Queue(), wall_clock) as scheduler,
        serving(build_app(scheduler), "127.0.0.1", 0),
    ):
        LastGoodInDatabase(scheduler.db, tmp_path)  # The command line opens this one.
    fill_empty_tables(first.data_dir)
    for source, target in ((first, postgres), (postgres, last)):
        backup(open_storage(source), tmp_path / "backup", 0)
        restore(open_storage(target), tmp_path / "backup")
    restored = contents(last.data_dir)
    assert {table for (_, table), rows in restored.items() if rows} == declared()
    assert restored == contents(first.data_dir)
