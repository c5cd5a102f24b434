"""Copies alert state from memory to the database, and never lets the database hold up a page.

Changes wait here, in order, until one transaction commits them all. After a write fails they are no
longer collected. The first write that succeeds then replaces the tables with what is in memory.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping

from msgspec import Struct

from common.clock import DAY
from common.errors import Unavailable
from common.model.results import Verdict
from scheduler.state.alert_types import Incident
from scheduler.state.alerts import AlertChanges, AlertRepository, SavedAlerts
from scheduler.state.base import Database
from scheduler.state.timeline import TimelineEntry

log = logging.getLogger(__name__)

INCIDENT_RETENTION = 400 * DAY
MAX_UNSAVED = 200_000
"""The most changes, incidents and timeline entries, each, that wait in memory for the disk."""
MAX_SENT = 20_000
"""The most sent events that are remembered. The first are kept, since the database may have those."""
WRITE_SECONDS = 3
"""How long a page waits for its commit."""


class Unsaved(Struct):
    """History that waits in the journal alone. It is mirrored with the rest of the alert state."""

    incidents: list[Incident] = []
    entries: list[TimelineEntry] = []
    sent: list[int] = []
    """The sequence numbers of events that have gone out, though the database may have them as queued."""


class Journal:
    def __init__(
        self, db: Database, save_all: Callable[[], None], after_commit: Callable[[], Awaitable[None]]
    ) -> None:
        """`save_all` must save everything that is in memory to this journal again."""
        self._after_commit = after_commit
        self._repository = AlertRepository(db)
        self._db = db
        self._save_all = save_all
        self.changes = AlertChanges()
        self._incidents: OrderedDict[str, Incident] = OrderedDict()
        self._entries: OrderedDict[TimelineEntry, None] = OrderedDict()
        self._sent: set[int] = set()
        self._repairs = db.repairs
        self._lock = asyncio.Lock()
        self._writes: set[asyncio.Task[None]] = set()
        self.problem = ""
        """Why alert state is not reaching the disk."""

    def save_incident(self, incident: Incident) -> None:
        self.changes.count += 1
        self._incidents[incident.id] = incident
        if len(self._incidents) > MAX_UNSAVED:
            self._incidents.popitem(last=False)

    def record(self, entry: TimelineEntry) -> None:
        self.changes.count += 1
        self._entries[entry] = None
        if len(self._entries) > MAX_UNSAVED:
            self._entries.popitem(last=False)

    def note_sent(self, seqs: Iterable[int]) -> None:
        if len(self._sent) < MAX_SENT:
            self._sent.update(seqs)

    @property
    def unsaved_incidents(self) -> Mapping[str, Incident]:
        return self._incidents

    def unsaved_entries(self, incident_id: str) -> list[TimelineEntry]:
        return [entry for entry in self._entries if entry.incident_id == incident_id]

    def save_votes(self, votes: list[Verdict], now: int, lifetime: int) -> None:
        if votes and not self.problem:
            self.changes.add_votes(votes, now + lifetime)
            self.changes.delete_votes(expired_by=now)

    def prune(self, now: int, retention: int) -> None:
        self.changes.delete_incidents(ended_before=now - retention)
        self.changes.delete_votes(expired_by=now)

    async def commit(self) -> None:
        """Wait until every change so far is on disk, unless the disk is failing or too slow."""
        if self._repairs != self._db.repairs:  # the repaired file may lack rows that memory has
            self._repairs = self._db.repairs
            self._rewrite_next()
        if self.problem:
            if len(self.changes.statements) > MAX_UNSAVED:
                self._rewrite_next()
        elif self._has_changes() or self._lock.locked():
            await self._write_in_time()
        await self._after_commit()

    @property
    def version(self) -> int:
        """A positive number that rises with every change."""
        return self.changes.count + 1

    def is_saved(self) -> bool:
        return not (self.problem or self._has_changes() or self._lock.locked())

    def unsaved(self) -> Unsaved:
        """A monitor's open incident is left out, because its record has it."""
        return Unsaved(
            [i for i in self._incidents.values() if i.ended_at is not None or not i.monitor_id],
            [*self._entries],
            sorted(self._sent),
        )

    def adopt(self, unsaved: Unsaved) -> None:
        """Save what another scheduler could not, and with it everything that is in memory."""
        for incident in unsaved.incidents:
            self.save_incident(incident)
        for entry in unsaved.entries:
            self.record(entry)
        self.note_sent(unsaved.sent)
        self.changes.count += 1
        self._rewrite_next()

    async def retry(self) -> None:
        """Try a failing disk again, unless a write still hangs on it."""
        if self.problem and not self._writes:
            await self._write_in_time()

    async def load(self, now: int) -> SavedAlerts | None:
        """Read the tables. If that fails, call `retry` only after a load has succeeded."""
        try:
            return await self._repository.load(now)
        except Unavailable as error:
            self._fail(str(error))
            self._rewrite_next()
            return None

    def unsaved_monitors(self) -> list[str]:
        """The ids of the monitors with an incident that waits to be written."""
        return sorted({incident.monitor_id for incident in self._incidents.values()})

    def repaired(self) -> bool:
        """Whether the database has been repaired since it was opened, and so may have lost rows."""
        return self._db.repairs > 0

    def _has_changes(self) -> bool:
        return bool(self.changes.statements or self._incidents or self._entries or self.changes.discarding)

    def _rewrite_next(self) -> None:
        """Have the next write replace the tables with what is in memory."""
        self.changes.discarding = True
        self.changes.statements.clear()

    def _fail(self, problem: str) -> None:
        if not self.problem:
            log.error("cannot save alert state, so alerts go out from memory: %s", problem)
        self.problem = problem

    async def _write_in_time(self) -> None:
        # A task of its own, because the write goes on when its caller is cancelled or stops waiting.
        write = asyncio.create_task(self._write())
        self._writes.add(write)
        write.add_done_callback(self._writes.discard)
        await asyncio.wait([write], timeout=WRITE_SECONDS)
        if write.done():
            write.result()
        else:
            self._fail(f"a write has taken more than {WRITE_SECONDS} s")

    async def _write(self) -> None:
        async with self._lock:
            if not self._has_changes() and not self.problem:
                return
            if self.changes.discarding:
                self.changes.discarding = False
                self.changes.clear_tables()
                self._save_all()
            statements, self.changes.statements = self.changes.statements, []
            incidents, entries, sent = list(self._incidents.values()), list(self._entries), set(self._sent)
            try:
                await self._repository.write(statements, incidents, entries)
            except Unavailable as error:
                self._fail(str(error))
                self._rewrite_next()
                return
            for incident in incidents:
                if self._incidents.get(incident.id) is incident:
                    del self._incidents[incident.id]
            for entry in entries:
                self._entries.pop(entry, None)
            self._sent -= sent
            if self.problem:
                log.info("alert state is being saved again")
                self.problem = ""
