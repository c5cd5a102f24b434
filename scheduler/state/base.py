"""The seam between the repositories and the database, which is SQLite or PostgreSQL."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import nullcontext
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, Protocol, TypeVar

from scheduler.conditions import Condition

T = TypeVar("T")
Dialect = Literal["sqlite", "postgres"]
Values = Sequence[Any] | Mapping[str, Any]
MAX_VALUES = 10_000
"""For one statement. It is well below either database's limit."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    @property
    def description(self) -> Any: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """Takes SQL that both databases accept, with `?` or `:name` for its values."""

    def execute(self, sql: str, values: Values = ..., /) -> Cursor:
        """On PostgreSQL this is one round trip, and brings every row into memory."""

    def executemany(self, sql: str, rows: Iterable[Values], /) -> Cursor:
        """On PostgreSQL the rows are sent without waiting for each other."""


Work = Callable[[Connection], T]
"""Runs on another thread, in a transaction. It may be run more than once."""


def execute_all(db: Connection, statements: Iterable[tuple[str, Values]]) -> None:
    """Run different statements in order, without a round trip to PostgreSQL for each."""
    with getattr(db, "pipeline", nullcontext)():
        for sql, run in groupby(statements, itemgetter(0)):
            db.executemany(sql, (values for _, values in run))


def placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))


def select_in(db: Connection, sql: str, ids: Sequence[object]) -> Iterator[Any]:
    """Run a query with `IN ({})` for any number of ids, as many at a time as a statement takes."""
    for at in range(0, len(ids), MAX_VALUES):
        some = ids[at : at + MAX_VALUES]
        yield from db.execute(sql.format(placeholders(some)), some)


class Database(Protocol):
    @property
    def dialect(self) -> Dialect: ...

    @property
    def repairs(self) -> int:
        """How many repairs there have been. Each may have lost rows."""

    def migrate(self, part: str, steps: Sequence[str]) -> None:
        """Bring one part's tables up to date, now or as soon as the database allows.

        Steps use SQLite's types, in capitals. A released step is never edited: append another.
        Raises BadInput for a newer farcheck's tables.
        """

    async def read(self, work: Work[T]) -> T:
        """Run the work on one snapshot. Raises Unavailable."""

    async def write(self, work: Work[T], *, in_place: bool = False) -> T:
        """Commit the work whole or not at all, after every write that was started before it.

        Raises Unavailable. The work was then not committed, unless PostgreSQL went away in mid-commit.
        `in_place` marks work that frees space, which SQLite then does even on a full disk.
        """

    def conditions(self) -> list[Condition]: ...

    def close(self) -> None: ...
