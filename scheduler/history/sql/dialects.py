"""What the row store must say or do differently on SQLite and on PostgreSQL."""

import sqlite3
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import orjson

from scheduler.history.sql.samples import Array
from scheduler.state.base import Connection, Values
from scheduler.state.text import escape_nul

if TYPE_CHECKING:
    from scheduler.state.postgres.connection import PostgresConnection

Rows = Sequence[Any]
"""Each is a sequence of values."""
_SKIP_HELD = "ON CONFLICT DO NOTHING"


class Sqlite:
    """Moves many rows in each call, since sqlite3 has to retake the GIL after every one."""

    null = float("nan")
    """SQLite stores NaN as NULL, and sqlite3 binds a float several times faster than None."""
    row_id = "rowid"
    blob = "BLOB"
    samples_in_hex = "group_concat(hex(sample), '')"
    with_commas = "group_concat({})"
    contains = "(instr({}, ?) > 0)"
    _SETTINGS = (
        # A batch's pages, and the journal of each statement in it, stay in memory until the commit.
        "cache_size = -16000",
        "temp_store = MEMORY",
        "secure_delete = FAST",
        # A log that holds pages for which the file has no room can be neither emptied nor added to.
        "wal_autocheckpoint = 1",
    )

    def age(self, column: str) -> str:
        """What to order by for the oldest rows. Rowids follow time closely enough to save an index."""
        return "rowid"

    def tune(self, db: Connection, *, writing: bool) -> None:
        for setting in self._SETTINGS if writing else ():
            db.execute(f"PRAGMA {setting}")

    def join_by_index(self, db: Connection) -> None:
        """SQLite always looks up each row of the left side of a CROSS JOIN in the right side."""

    def select(self, db: Connection, columns: str, source: str, parameters: Values) -> Rows:
        """Fetch numbers and texts from `source`, which is what follows FROM."""
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        rows: Rows = orjson.loads(db.execute(query, parameters).fetchone()[0])
        return rows

    def salvage(self, db: Connection, query: str, parameters: Values) -> Rows:
        """Fetch rows that may be damaged. Bytes of a text that are not UTF-8 come back as U+FFFD."""
        assert isinstance(db, sqlite3.Connection)
        db.text_factory = lambda data: data.decode(errors="replace")
        try:
            return db.execute(query, parameters).fetchall()
        finally:
            db.text_factory = str

    def insert(self, db: Connection, table: str, rows: Rows) -> None:
        """Insert new rows, each with a value for every column. Damage can make a held one look new."""
        self.upsert(db, table, rows, _SKIP_HELD)

    def upsert(self, db: Connection, table: str, rows: Rows, on_conflict: str) -> int:
        """Returns the number of rows changed."""
        changed = at = 0
        for size in (128, 16, 1):
            while len(rows) - at >= size:
                values = list(chain.from_iterable(rows[at : at + size]))
                changed += db.execute(_insert(table, size, len(rows[0]), on_conflict), values).rowcount
                at += size
        return changed

    def insert_results(self, db: Connection, results: Rows) -> Rows:
        """Insert the results that are not held yet, and return a row that starts with the key of each."""
        (last,) = db.execute("SELECT coalesce(max(rowid), 0) FROM results").fetchone()
        if self.upsert(db, "results", results, _SKIP_HELD) == len(results):
            return results
        return self.select(db, "cronTimestamp, idHash", "results WHERE rowid > ?", (last,))


class Postgres:
    """Sends many rows by COPY or as one JSON value, which costs far less than a parameter for each field."""

    null = None
    row_id = "ctid"
    blob = "BYTEA"
    samples_in_hex = "encode(string_agg(sample, ''), 'hex')"
    with_commas = "string_agg(CAST({} AS TEXT), ',')"
    contains = "(position(? IN {}) > 0)"

    def __init__(self) -> None:
        self._columns: dict[str, list[str]] = {}

    def age(self, column: str) -> str:
        return column

    def tune(self, db: Connection, *, writing: bool) -> None:
        """Hold this transaction to the indexes, since tables fill and empty faster than they are analysed."""
        _turn_off(db, "enable_seqscan", "enable_bitmapscan", "jit")

    def join_by_index(self, db: Connection) -> None:
        """Keep this transaction from reading a whole table to join it to a few hundred keys."""
        _turn_off(db, "enable_hashjoin", "enable_mergejoin", "jit")

    def select(self, db: Connection, columns: str, source: str, parameters: Values) -> Rows:
        return db.execute(f"SELECT {columns} FROM {source}", parameters).fetchall()

    def salvage(self, db: Connection, query: str, parameters: Values) -> Rows:
        return db.execute(query, parameters).fetchall()

    def insert(self, db: Connection, table: str, rows: Rows) -> None:
        if rows:
            with cast("PostgresConnection", db).driver.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    def insert_results(self, db: Connection, results: Rows) -> Rows:
        """Writes exclude each other, so a key that is found missing stays so until the commit."""
        new = {(result[0], result[1]): result for result in reversed(results)}
        held = """SELECT * FROM unnest(CAST(? AS BIGINT[]), CAST(? AS BIGINT[])) AS keys (at, hash)
            WHERE (SELECT true FROM results WHERE cronTimestamp = at AND idHash = hash)"""
        for key in db.execute(held, [f"{{{','.join(str(key[n]) for key in new)}}}" for n in (0, 1)]):
            del new[key]
        self.insert(db, "results", list(new.values()))
        return list(new)

    def upsert(self, db: Connection, table: str, rows: Rows, on_conflict: str) -> int:
        if table not in self._columns:
            self._columns[table] = [c[0] for c in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
        objects = [dict(zip(self._columns[table], row, strict=True)) for row in rows]
        text = _json(objects)
        if r"\u000" in text:  # The connection escapes NUL in parameters, but cannot see it inside JSON.
            text = _json(
                [{k: escape_nul(v) if isinstance(v, str) else v for k, v in o.items()} for o in objects]
            )
        source = f"json_populate_recordset(CAST(NULL AS {table}), CAST(? AS json))"
        return db.execute(f"INSERT INTO {table} SELECT * FROM {source} {on_conflict}", (text,)).rowcount


_SQLITE, _POSTGRES = Sqlite(), Postgres()


def dialect(db: Connection) -> Sqlite | Postgres:
    return _SQLITE if isinstance(db, sqlite3.Connection) else _POSTGRES


def select_integers(db: Connection, columns: Sequence[str], source: str, parameters: Values) -> Array:
    """Fetch a table of integers, none of them null, without making a Python object for each."""
    joined = ", ".join(map(dialect(db).with_commas.format, columns))
    texts = db.execute(f"SELECT {joined} FROM {source}", parameters).fetchone()
    return np.array([np.fromstring(text or "", np.int64, sep=",") for text in texts]).T


@cache
def _insert(table: str, rows: int, columns: int, on_conflict: str) -> str:
    row = f"({','.join('?' * columns)})"
    return f"INSERT INTO {table} VALUES {','.join([row] * rows)} {on_conflict}"


def _turn_off(db: Connection, *settings: str) -> None:
    db.execute("SELECT " + ", ".join(f"set_config('{name}', 'off', true)" for name in settings))


def _json(value: object) -> str:
    return orjson.dumps(value, default=lambda blob: rf"\x{blob.hex()}").decode()
