"""Backing up and restoring, for either kind of storage."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from common.errors import BadInput, Unavailable
from scheduler.settings import SchedulerSettings
from scheduler.state.backup import archive, schema
from scheduler.state.backup.sqlite import SqliteStorage
from scheduler.state.opening import require_postgres_driver


class Storage(Protocol):
    """Where a scheduler keeps its tables. They come and go as a folder of SQLite files."""

    name: str
    scratch: Path | None
    """Where a folder for `load` must be made, if that matters."""

    def export(self, folder: Path) -> None:
        """Write a snapshot into the folder, and change nothing here."""

    def require_empty(self) -> None:
        """Raise BadInput if it holds data or is in use."""

    def load(self, folder: Path) -> None:
        """Take in a folder that is fully migrated, if this is still empty."""


def open_storage(settings: SchedulerSettings) -> Storage:
    if not settings.database_url:
        return SqliteStorage(settings.data_dir)
    require_postgres_driver()
    from scheduler.state.backup.postgres import PostgresStorage

    return PostgresStorage(settings.database_url)


def backup(storage: Storage, file: Path, now: int) -> archive.Manifest:
    if file.exists() and not (file.is_file() and archive.is_backup(file)):
        raise BadInput(f"{file} exists and is not a backup, so it is not replaced")
    with _working_folder(file.parent) as folder:
        storage.export(folder)
        return archive.pack(folder, file, now)


def restore(storage: Storage, file: Path) -> archive.Manifest:
    storage.require_empty()
    with _working_folder(storage.scratch) as folder:
        manifest = archive.unpack(file, folder)
        for name in schema.DATABASES:
            with schema.open_copy(folder, name) as db:
                schema.migrate(db, name, schema.latest())
                if unknown := set(schema.tables(db)) - set(schema.new_counts()):
                    raise BadInput(f"{file} has a table that this farcheck does not know: {min(unknown)}")
        storage.load(folder)
    return manifest


@contextmanager
def _working_folder(parent: Path | None) -> Iterator[Path]:
    try:
        folder = TemporaryDirectory(prefix=".farcheck-", dir=parent)
    except OSError as error:
        raise BadInput(f"cannot write in {parent or 'TMPDIR'}: {error.strerror}") from None
    with folder:
        try:
            yield Path(folder.name)
        except sqlite3.Error as error:
            raise Unavailable(f"the working copy in {Path(folder.name).parent} failed: {error}") from None
