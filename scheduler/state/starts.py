"""The scheduler's recent starts. Each one begins every wait again, so many in a row can hide an outage."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from common.clock import SECOND, Clock
from common.errors import Unavailable
from scheduler.conditions import Condition
from scheduler.state.base import Connection, Database

log = logging.getLogger(__name__)

SHORT_LIFE = 150 * SECOND
"""A longer one outlasts the wait for a silent region, and the default attempts at a target that hangs."""
REPORT_AFTER = 180 * SECOND
"""A few restarts by hand are over sooner."""
MAX_FORGIVEN = 10
"""More starts in a row are a loop, and nothing is checked in its gaps however well each start goes."""
WAIT_SECONDS = 5
STOP_WAIT_SECONDS = 1

PART = "starts"
MIGRATIONS = ["CREATE TABLE starts (at INTEGER NOT NULL, run_began INTEGER NOT NULL, count INTEGER NOT NULL)"]


@dataclass
class Starts:
    db: Database
    clock: Clock

    def __post_init__(self) -> None:
        self.db.migrate(PART, MIGRATIONS)
        self._at, self._run_began, self._count = self.clock(), 0, 0

    async def run(self) -> None:
        """Record this start."""
        try:
            self._run_began, self._count = await asyncio.wait_for(self.db.write(self._add), WAIT_SECONDS)
        except (Unavailable, TimeoutError) as error:
            log.warning("cannot record this start: %r", error)

    async def stop(self, hid_nothing: Callable[[int], bool]) -> None:
        """Record an orderly stop. If nothing was hidden since this start, the run is timed from it.

        It does not end, because an outage may have begun since this scheduler's checks.
        """
        is_short = self.clock() - self._at < SHORT_LIFE
        if is_short and 1 < self._count <= MAX_FORGIVEN and hid_nothing(self._at):
            try:
                await asyncio.wait_for(self.db.write(self._forgive), STOP_WAIT_SECONDS)
            except (Unavailable, TimeoutError) as error:
                log.warning("cannot record this stop: %r", error)

    def conditions(self) -> Iterator[Condition]:
        lasting = self._count > 2 and self._at - self._run_began >= REPORT_AFTER
        if lasting and 0 <= self.clock() - self._at < SHORT_LIFE:
            cause = f"{self._count} starts or takeovers of the scheduler in a row may be hiding an outage"
            remedy = "if that was not meant, find what stops it in its log and its host's"
            yield Condition("restarting", "", self._run_began, cause, remedy)

    def _forgive(self, db: Connection) -> None:
        db.execute("UPDATE starts SET run_began = at WHERE at = ?", (self._at,))

    def _add(self, db: Connection) -> tuple[int, int]:
        last, began, count = db.execute("SELECT at, run_began, count FROM starts").fetchone() or (0, 0, 0)
        run = (began, count + 1) if 0 <= self._at - last < SHORT_LIFE else (self._at, 1)
        db.execute("DELETE FROM starts")
        db.execute("INSERT INTO starts VALUES (?, ?, ?)", (self._at, *run))
        return run
