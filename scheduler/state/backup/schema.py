"""Finds every part's migrations, and builds and reads the SQLite files that a backup is made of."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from common.errors import BadInput
from scheduler.state import lease, migrations
from scheduler.state.base import Connection

DATABASES = ("state", "sessions", "rows")
"""In the order of their snapshots. Rows are last, so that every check counted as done has its row."""
Versions = Mapping[str, int]


@cache
def parts() -> Mapping[str, Sequence[str]]:
    """The steps of every part but the lease. A module declares one by its `PART` and `MIGRATIONS`.

    Building a scheduler would show them too, but it changes the data that it starts on.
    """
    packages = map(import_module, ("scheduler.state", "scheduler.history.sql"))
    names = [
        each.name for package in packages for each in iter_modules(package.__path__, f"{package.__name__}.")
    ]
    modules = [module for module in map(import_module, names) if hasattr(module, "PART")]
    return {module.PART: module.MIGRATIONS for module in modules if module.PART != lease.PART}


def database_of(part: str) -> str:
    return part if part in DATABASES else "state"


def latest() -> Versions:
    return {part: len(steps) for part, steps in parts().items()}


def require_known(versions: Versions, holder: str) -> None:
    for part, version in versions.items():
        if version > latest().get(part, 0):
            raise BadInput(f"{holder} was written by a newer farcheck ({part} version {version})")


def open_copy(folder: Path, name: str) -> closing[sqlite3.Connection]:
    """Open or create a working copy, which needs no journal because a failure discards it."""
    (path := folder / f"{name}.db").touch(0o600)
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return closing(db)


def migrate(db: sqlite3.Connection, name: str, versions: Versions) -> None:
    """Bring the parts that belong in this database to these versions."""
    for part, version in versions.items():
        if database_of(part) == name:
            migrations.apply(db, part, parts()[part][:version])


@cache
def new_counts() -> Mapping[str, int]:
    """Every table, and how many rows its migrations put in it."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        for name in DATABASES:
            migrate(db, name, latest())
        return counts(db)


def require_empty(db: Connection, present: Sequence[str], store: str) -> None:
    for table in present:
        query = f"SELECT 1 FROM {table} LIMIT 1 OFFSET {new_counts().get(table, 0)}"
        if db.execute(query).fetchone():
            raise BadInput(f"{store} is not empty: its table {table} has rows. Restore into a new one")


def versions_in(db: sqlite3.Connection) -> Versions:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'versions'").fetchone():
        return {}
    return dict(db.execute("SELECT part, version FROM versions WHERE part != 'lease'"))


def tables(db: sqlite3.Connection) -> list[str]:
    query = """SELECT name FROM sqlite_master
        WHERE type = 'table' AND name NOT IN ('versions', 'lease') AND name NOT LIKE 'sqlite_%'"""
    return [name for (name,) in db.execute(query)]


def columns(db: sqlite3.Connection, table: str) -> dict[str, str]:
    """Each column's name and type."""
    return dict(db.execute("SELECT name, type FROM pragma_table_info(?)", (table,)))


def counts(db: sqlite3.Connection) -> dict[str, int]:
    return {table: db.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0] for table in tables(db)}
