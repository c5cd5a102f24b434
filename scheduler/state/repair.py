"""Repairs a damaged SQLite file on a thread of its own, one repair at a time."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from common.clock import Clock
from scheduler.conditions import Condition
from scheduler.state import salvage
from scheduler.state.faults import Undecodable

log = logging.getLogger(__name__)

REPAIR_WAIT_SECONDS = 5
REPAIR_RETRY_SECONDS = 10


class Repairs:
    def __init__(
        self,
        path: Path,
        clock: Clock,
        bulky: Sequence[str],
        disconnected: Callable[[], AbstractContextManager[None]],
        on_rebuilt: Callable[[], None],
    ) -> None:
        """`disconnected` keeps everyone else from the file. `on_rebuilt` is called within it."""
        self.count = 0
        """How many there have been. Each may have lost rows."""
        self.kept: Sequence[Path] = ()
        """The damaged files that were set aside."""
        self.unrepaired: Condition | None = None
        self._path = path
        self._clock = clock
        self._bulky = bulky
        self._disconnected = disconnected
        self._on_rebuilt = on_rebuilt
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._closing = threading.Event()
        self._not_before = self._wait_until = 0.0

    def start(self, error: Exception, seen: int) -> bool:
        """Start a repair, unless the count is already past `seen`. Returns False if it failed."""
        with self._starting:
            idle = not (self._thread and self._thread.is_alive())
            if idle and seen == self.count and time.monotonic() >= self._not_before:
                self._wait_until = time.monotonic() + REPAIR_WAIT_SECONDS
                thread = threading.Thread(target=self._run, args=(error,), name="sqlite-repair")
                thread.start()
                self._thread = thread
        return self.still_running() or self.count > seen

    def still_running(self) -> bool:
        """Wait for a repair during its first seconds only, and return whether it is still running."""
        if thread := self._thread:
            thread.join(max(0, self._wait_until - time.monotonic()))
        return bool(thread and thread.is_alive())

    def interrupt(self) -> None:
        self._closing.set()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def _run(self, error: Exception) -> None:
        name = self._path.name
        log.error("%s is damaged (%s); saving what can be read of it", self._path, error)
        self.unrepaired = self.unrepaired or Condition(
            "damaged",
            name,
            self._clock(),
            f"{name} is damaged, and has not been repaired yet: {error}",
            "make sure that the disk has room for a copy of it; farcheck then repairs it",
        )
        try:
            with self._disconnected():
                self._repair(error)
        except (sqlite3.DatabaseError, OSError, Undecodable) as failure:
            log.error("cannot repair %s: %s", self._path, failure)
            self._not_before = time.monotonic() + REPAIR_RETRY_SECONDS
        else:
            self.unrepaired = None
            self.count += 1

    def _repair(self, error: Exception) -> None:
        # One kept file is enough for any number of undecodable values.
        if not (isinstance(error, Undecodable) and salvage.condition(self.kept)):
            kept = salvage.rebuild(self._path, self._bulky, self._clock(), self._closing)
            self.kept = [*self.kept, kept]
            self._on_rebuilt()
            log.warning("repaired %s; the damaged file is kept as %s", self._path, kept.name)
        if isinstance(error, Undecodable):
            salvage.delete_rows_with(self._path, error.value)
