"""Records who changed what, and when."""

import asyncio
import logging
from collections import deque
from contextlib import suppress

from common.clock import Clock
from common.errors import Unavailable
from common.logs import EVERY_TIME
from scheduler.state.audit import AuditEntry, AuditRepository

log = logging.getLogger(__name__)

MAX_DETAIL = 500
MAX_UNSAVED = 1000
RETRY_SECONDS = 5


class AuditLog:
    """While the database is away, entries wait in memory. Each is also a line in the log."""

    def __init__(self, repository: AuditRepository, clock: Clock) -> None:
        self.repository = repository
        self._clock = clock
        self._unsaved: deque[AuditEntry] = deque(maxlen=MAX_UNSAVED)
        self._last_id = 0

    async def load(self) -> None:
        with suppress(Unavailable):
            self._last_id = max((entry.id for entry in await self.repository.newest(1)), default=0)

    async def record(self, who: str, action: str, detail: str) -> None:
        if len(detail) > MAX_DETAIL:
            detail = detail[: MAX_DETAIL - 1] + "\N{HORIZONTAL ELLIPSIS}"
        detail = "".join(letter if letter.isprintable() else " " for letter in detail)
        now = self._clock()
        # From the clock, so that ids stay distinct even if the last one could not be read.
        self._last_id = max(self._last_id + 1, now)
        self._unsaved.append(AuditEntry(self._last_id, now, who, action, detail))
        log.info("%s by %s: %s", action, who, detail, extra=EVERY_TIME)
        await self.save()

    async def save(self) -> None:
        if entries := list(self._unsaved):
            with suppress(Unavailable):
                await self.repository.add(entries)
                while self._unsaved and self._unsaved[0].id <= entries[-1].id:
                    self._unsaved.popleft()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            await self.save()
