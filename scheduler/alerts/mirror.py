"""Keeps a copy of the alert state somewhere else for as long as the database cannot take it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

import msgspec
import zstandard

from common.clock import Clock
from scheduler.alerts.journal import Journal, Unsaved
from scheduler.state.alert_types import Notice, Record
from scheduler.state.alerts import SavedOutbox

log = logging.getLogger(__name__)

COPY_SECONDS = 1
"""How long a page waits for its copy."""
_REST = 4
"""A large state is costly to encode, so the next copy waits this many times as long as that took."""


class AlertSnapshot(msgspec.Struct):
    """All that another scheduler needs to finish this one's alerts."""

    saved_at: int
    """When the database last had everything."""
    records: dict[str, Record]
    fleet_alerts: dict[str, Notice]
    outboxes: dict[str, SavedOutbox]
    unsaved: Unsaved
    attachments: dict[str, list[msgspec.Raw]] = {}


class Keeper(Protocol):
    """A place that outlasts this scheduler: its standbys, or a reserved file."""

    async def keep(self, copy: bytes) -> bool:
        """Replace this scheduler's copy, or drop it if `copy` is empty. False if nothing else holds it."""

    def take(self) -> list[bytes]:
        """Return, once, the copies that earlier schedulers have left."""


class Mirror:
    def __init__(
        self, journal: Journal, snapshot: Callable[[], AlertSnapshot], clock: Clock, keeper: Keeper | None
    ) -> None:
        self.saved_at = 0
        self.kept = False
        """Whether the keeper took the latest copy."""
        self._journal = journal
        self._snapshot = snapshot
        self._clock = clock
        self._keeper = keeper
        self._copied = 0
        """The journal's version in the keeper's copy, or 0 if there is none."""
        self._copying: asyncio.Task[None] | None = None

    def inherited(self) -> list[AlertSnapshot]:
        snapshots = []
        for copy in self._keeper.take() if self._keeper else ():
            self._copied = -1  # The keeper may drop it once its content has been saved.
            try:
                snapshots.append(msgspec.json.decode(zstandard.decompress(copy), type=AlertSnapshot))
            except (zstandard.ZstdError, ValueError) as error:
                log.error("cannot read the alert state that an earlier scheduler left unsaved: %s", error)
        return snapshots

    async def update(self, wait: float = COPY_SECONDS) -> None:
        """Bring the copy up to date. The journal calls this after each commit, and so before each send."""
        if self._journal.is_saved():
            self.saved_at = self._clock() - 1  # More may be decided within this millisecond.
        if self._keeper and self._copied != self._wanted() and not self._copying:
            self._copying = asyncio.create_task(self._copy(self._keeper))
        if copying := self._copying:
            await asyncio.wait([copying], timeout=wait)
            if copying.done():
                copying.result()

    async def confirm(self, wait: float) -> bool:
        """Send the copy again, since whoever took the last may have gone. Returns `kept`."""
        self._copied = -1
        await self.update(wait)
        return self.kept

    def _wanted(self) -> int:
        needed = self._journal.problem or (self._copied and not self._journal.is_saved())
        return self._journal.version if needed else 0

    async def _copy(self, keeper: Keeper) -> None:
        now = asyncio.get_running_loop().time
        try:
            while self._copied != (wanted := self._wanted()):
                began = now()
                copy = _encode(self._snapshot()) if wanted else b""
                rest = _REST * (now() - began)
                self.kept, self._copied = await keeper.keep(copy), wanted
                await asyncio.sleep(rest)
        finally:
            self._copying = None


def _encode(snapshot: AlertSnapshot) -> bytes:
    return zstandard.ZstdCompressor(1, write_checksum=True).compress(msgspec.json.encode(snapshot))
