"""`farcheck backup` and `farcheck restore`."""

import signal
from datetime import UTC, datetime

from common.clock import SECOND, wall_clock
from farcheck.options.backup import BackupOptions
from farcheck.output import print_json, say
from scheduler.settings import SchedulerSettings
from scheduler.state.backup import operations
from scheduler.state.backup.archive import Manifest


def backup(options: BackupOptions) -> None:
    storage = _prepare(options)
    manifest = operations.backup(storage, options.file, wall_clock())
    _report(options, manifest, f"backed up {storage.name} to {options.file}")


def restore(options: BackupOptions) -> None:
    storage = _prepare(options)
    _report(
        options, operations.restore(storage, options.file), f"restored {options.file} into {storage.name}"
    )


def _prepare(options: BackupOptions) -> operations.Storage:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the working copy is removed.
    return operations.open_storage(
        SchedulerSettings(options.data_folder(), database_url=options.database_url)
    )


def _report(options: BackupOptions, manifest: Manifest, done: str) -> None:
    size, tables = options.file.stat().st_size, manifest.tables
    if options.as_json:
        print_json(
            [{"file": str(options.file), "bytes": size, "takenAt": manifest.taken_at, "tables": tables}]
        )
    else:
        taken = datetime.fromtimestamp(manifest.taken_at / SECOND, UTC)
        amount = f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
        say(
            f"{done}: {sum(tables.values()):,} rows of {len(tables)} tables in {amount}, "
            f"as of {taken:%Y-%m-%d %H:%M:%S} UTC"
        )
