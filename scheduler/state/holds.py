"""The repository of holds, which are silences and declared maintenance windows."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from common.clock import SECOND
from scheduler.config.intervals import Intervals
from scheduler.state.base import Connection, Database
from scheduler.state.faults import decoded

HoldKind = Literal["silence", "maintenance"]
TagHistory = dict[str, Intervals]
"""When each monitor had a tag."""

_CLOCKS_DIFFER_BY = 10 * SECOND
"""A silence starts when it is made, even if the clock, or the next leader's, is then a little behind."""

PART = "holds"
MIGRATIONS = [
    """
    CREATE TABLE holds (id TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE hold_tags (id TEXT PRIMARY KEY, value BLOB NOT NULL)
    """
]


class Hold(Struct, frozen=True, rename="camel", kw_only=True):
    """A silence or a maintenance window. It covers every monitor if `all`, else `monitors` and `tags`."""

    id: str
    kind: HoldKind
    monitors: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    all: bool = False
    starts_at: int
    ends_at: int
    """Brought forward when someone ends it. Equal to `starts_at` once it is cancelled."""
    reason: str
    message: str = ""
    """Of maintenance: what the status page says. `reason` is never public."""
    created_at: int
    created_by: str
    ended_at: int | None = None
    ended_by: str | None = None

    def is_active(self, now: int) -> bool:
        early = _CLOCKS_DIFFER_BY if self.kind == "silence" else 0
        return not self.ended_at and self.starts_at - early <= now < self.ends_at


class SavedHolds(NamedTuple):
    holds: dict[str, Hold]
    tags: dict[str, TagHistory]


class HoldRepository:
    """Methods raise Unavailable. The database removes any row that cannot be decoded."""

    def __init__(self, db: Database) -> None:
        db.migrate(PART, MIGRATIONS)
        self._db = db

    async def load(self) -> SavedHolds:
        def work(db: Connection) -> SavedHolds:
            holds, tags = (
                {
                    key: decoded(msgspec.json.decode, blob, type=kind)
                    for key, blob in db.execute(f"SELECT id, value FROM {table}")
                }
                for table, kind in (("holds", Hold), ("hold_tags", TagHistory))
            )
            return SavedHolds(holds, tags)

        return await self._db.read(work)

    async def save(self, current: SavedHolds, hold_ids: Collection[str], tags: Collection[str]) -> None:
        """Write these holds and tags in one transaction. One that `current` lacks is deleted."""

        def work(db: Connection) -> None:
            _write(db, "holds", current.holds, hold_ids)
            _write(db, "hold_tags", current.tags, tags)

        await self._db.write(work)


def _write(db: Connection, table: str, values: Mapping[str, object], keys: Collection[str]) -> None:
    db.executemany(f"DELETE FROM {table} WHERE id = ?", [(key,) for key in keys])
    rows = [(key, msgspec.json.encode(values[key])) for key in keys if key in values]
    db.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)
