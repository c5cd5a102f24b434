"""The commands for backups."""

from farcheck.options import File, Output, Storage
from farcheck.parameters import command


@command("backup", "backup:backup")
class BackupOptions(File, Storage, Output):
    """Write all state and history to FILE. The scheduler may be running."""


@command("restore", "backup:restore")
class RestoreOptions(BackupOptions):
    """Load a backup into an empty DATA_DIR or PostgreSQL database."""
