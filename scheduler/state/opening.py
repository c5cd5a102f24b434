"""Opens the database that the settings choose."""

from importlib.util import find_spec

from common.clock import Clock
from common.errors import BadInput
from scheduler.settings import SchedulerSettings
from scheduler.state.base import Database
from scheduler.state.sqlite import SqliteDatabase


def open_database(settings: SchedulerSettings, name: str, clock: Clock, *, slow: bool = False) -> Database:
    """Open PostgreSQL if DATABASE_URL is set, and otherwise the file `<name>.db` in DATA_DIR.

    On PostgreSQL all names share one schema, and each has its own connections and order of writes.
    `slow` allows a statement minutes instead of seconds. Raises BadInput, but not for a server that is away.
    """
    if not settings.database_url:
        return SqliteDatabase(settings.data_dir / f"{name}.db", clock)
    require_postgres_driver()
    from scheduler.state.postgres.database import PostgresDatabase

    return PostgresDatabase(settings.database_url, name, clock, slow=slow)


def require_postgres_driver() -> None:
    if not find_spec("psycopg"):
        raise BadInput("DATABASE_URL needs PostgreSQL's driver: pip install 'farcheck[postgres]'")
