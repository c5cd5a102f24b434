"""Keeps the holds in memory, where they take effect, and copies them to the database when it can."""

import asyncio
import logging
from collections.abc import Mapping

from common.errors import Unavailable
from scheduler.state.base import Database
from scheduler.state.faults import NothingStored
from scheduler.state.holds import Hold, HoldRepository, SavedHolds, TagHistory

log = logging.getLogger(__name__)


class HoldStore:
    def __init__(self, db: Database) -> None:
        self.holds: dict[str, Hold] = {}
        self.tags: Mapping[str, TagHistory] = {}
        self.loaded = False
        self.nothing_stored = False
        """Whether the last load failed only because a new database has no tables yet."""
        self.problem = ""
        """Why the database and memory differ."""
        self.unsaved: set[str] = set()
        """The ids of the holds that differ."""
        self._unsaved_tags: set[str] = set()
        self._db = db
        self._repairs = db.repairs
        self._repository = HoldRepository(db)
        self._saving = asyncio.Lock()

    def put(self, hold: Hold) -> None:
        self.holds[hold.id] = hold
        self.unsaved.add(hold.id)

    def delete(self, hold: Hold) -> None:
        del self.holds[hold.id]
        self.unsaved.add(hold.id)

    def put_tags(self, tags: Mapping[str, TagHistory]) -> None:
        self._unsaved_tags |= {tag for tag in {*tags, *self.tags} if tags.get(tag) != self.tags.get(tag)}
        self.tags = tags

    async def load(self) -> None:
        """Add what is stored to memory. The stored history of a tag is the longer one, so it wins."""
        try:
            saved = await self._repository.load()
        except Unavailable as error:
            self.nothing_stored = isinstance(error, NothingStored)
            self._fail("read", error)
            return
        self.holds, self.tags = saved.holds | self.holds, {**self.tags, **saved.tags}
        self.loaded, self.problem = True, ""

    async def save(self) -> None:
        async with self._saving:
            if self._repairs != self._db.repairs:  # The repaired file may lack rows that memory has.
                self._repairs = self._db.repairs
                self.unsaved |= self.holds.keys()
                self._unsaved_tags |= self.tags.keys()
            if self.loaded and (self.unsaved or self._unsaved_tags):
                await self._write(set(self.unsaved), set(self._unsaved_tags))

    async def _write(self, ids: set[str], tags: set[str]) -> None:
        written = SavedHolds({key: self.holds[key] for key in ids if key in self.holds}, dict(self.tags))
        try:
            await self._repository.save(written, ids, tags)
        except Unavailable as error:
            self._fail("save", error)
            return
        self.unsaved -= {key for key in ids if self.holds.get(key) is written.holds.get(key)}
        self._unsaved_tags -= {tag for tag in tags if self.tags.get(tag) is written.tags.get(tag)}
        self.problem = ""

    def _fail(self, action: str, error: Unavailable) -> None:
        if not self.problem:
            log.error("cannot %s silences and maintenance, and will try again: %s", action, error)
        self.problem = str(error)
