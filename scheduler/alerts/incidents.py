"""Reads incidents and their timelines, and applies what people do to them.

A change takes effect in memory, and the journal saves it. So an open incident can be read and
acknowledged while the database is away.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from common.clock import SECOND, Clock
from common.errors import BadInput, Unavailable
from scheduler.alerts.evaluate.tracker import Tracker
from scheduler.alerts.incident_reader import IncidentReader, in_time
from scheduler.alerts.journal import Journal
from scheduler.alerts.model import stable_id
from scheduler.alerts.updates import DELETED, Remembered, UpdateStatus, settled, standing, update_id
from scheduler.state.alert_types import Incident
from scheduler.state.base import Database
from scheduler.state.timeline import (
    EntryKind,
    IncidentFilter,
    TimelineEntry,
    TimelineRepository,
    with_entries,
)

MAX_INCIDENTS = 10_000
"""The most stored incidents that are read to be merged with unsaved ones."""
MAX_BY_PEOPLE = 200
"""The most entries of one kind that people may add to an incident."""
DOUBLE_TAP = 10 * SECOND


class RecordedEntries(NamedTuple):
    entries: list[TimelineEntry]
    problem: str
    """Why the stored entries are missing, if they are."""


class IncidentPage(NamedTuple):
    incidents: list[Incident]
    total: int
    problem: str
    """Why only the incidents in memory are listed, if so."""


class IncidentLog:
    """Methods raise Unavailable if they need an incident that only the database has."""

    def __init__(self, db: Database, journal: Journal, tracker: Callable[[], Tracker], clock: Clock) -> None:
        self._repository = TimelineRepository(db)
        self._journal = journal
        self._tracker = tracker
        self._clock = clock
        self._changing = asyncio.Lock()
        self._remembered = Remembered()
        self.revision = 0
        """Rises whenever a person changes an incident."""

    def reader(self) -> IncidentReader:
        revision = self.revision

        def remember(incident: Incident, entries: list[TimelineEntry]) -> None:
            if revision == self.revision:  # What was read before a change must not replace it.
                self._remembered.keep(incident, entries)

        open_now, unsaved = self._tracker().open_incidents(), self._journal.unsaved()
        return IncidentReader(self._repository, open_now, unsaved, remember, self._remembered)

    async def get(self, incident_id: str) -> Incident | None:
        if incident := self._in_memory(incident_id):
            return incident
        stored = await in_time(self._repository.incident(incident_id))
        return self._in_memory(incident_id) or stored

    async def timeline(self, incident_id: str) -> RecordedEntries:
        """Return the recorded entries, in no particular order."""
        unsaved = self._journal.unsaved_entries(incident_id)
        try:
            return RecordedEntries(
                with_entries(await in_time(self._repository.entries(incident_id)), unsaved), ""
            )
        except Unavailable as error:
            return RecordedEntries(
                with_entries(self._remembered.updates.get(incident_id, ()), unsaved), str(error)
            )

    async def page(self, wanted: IncidentFilter, limit: int, offset: int) -> IncidentPage:
        """List incidents, newest first, and count all that match."""
        await self._journal.commit()
        recent = dict(self._journal.unsaved_incidents) if self._journal.problem else {}
        # Those that wait for the database can belong on any page, so the pages before this one are read too.
        span = (min(offset + limit + len(recent), MAX_INCIDENTS), 0) if recent else (limit, offset)
        try:
            total, problem = await in_time(self._repository.count(wanted)), ""
            stored = await in_time(self._repository.newest(wanted, *span))
            if not recent:
                return IncidentPage(stored, total, "")
        except Unavailable as error:
            total, stored, problem = 0, [*self._remembered.by_hand.values()], str(error)
            stored += self._tracker().open_incidents()
        known = [*filter(wanted.matches, ({each.id: each for each in stored} | recent).values())]
        known.sort(key=lambda incident: (-incident.started_at, incident.id))
        total += len(known) - (0 if problem else len(stored))
        return IncidentPage(known[offset : offset + limit], total, problem)

    def record(self, entry: TimelineEntry) -> None:
        """Add an entry to an incident's timeline. It is saved within a second."""
        self._journal.record(entry)

    async def acknowledge(self, incident_id: str, by: str) -> bool:
        """Stop an open incident's reminders and escalation. False if it has ended or is acknowledged."""
        async with self._changing:
            incident = await self.get(incident_id)
            if incident is None or incident.ended_at is not None or incident.acknowledged_by:
                return False
            self._save(self._acknowledged(incident, by))
        await self._journal.commit()
        return True

    async def retract(self, incident_id: str, by: str, reason: str, *, retracted: bool = True) -> bool:
        """Mark an incident as false, or take that back. False if it was so already.

        Retracting an open incident acknowledges it too.
        """
        kind: EntryKind = "retracted" if retracted else "restored"
        async with self._changing:
            entries, _ = await self.timeline(incident_id)
            incident = await self.get(incident_id)
            if incident is None or incident.retracted == retracted:
                return False
            self._add(incident_id, kind, by, reason, entries)
            incident = self._settled(replace(incident, retracted=retracted), entries)
            if retracted and incident.ended_at is None and not incident.acknowledged_by:
                incident = self._acknowledged(incident, by)
            self._save(incident)
        await self._journal.commit()
        return True

    async def add_note(self, incident_id: str, by: str, text: str) -> bool:
        """Add a private note. False if the same person has just added the same one."""
        async with self._changing:
            entries, _ = await self.timeline(incident_id)
            if self._repeats(entries, "note", by, text):
                return False
            self._add(incident_id, "note", by, text, entries)
        await self._journal.commit()
        return True

    async def open_by_hand(self, incident: Incident, status: UpdateStatus, message: str) -> tuple[str, bool]:
        """Store a new incident with its first update. Returns its id, or False and that of one it repeats."""
        by = incident.opened_by or ""
        async with self._changing:
            for other in self._remembered.by_hand.values():
                updates = self._remembered.updates.get(other.id, [])
                is_same = replace(incident, id=other.id, started_at=other.started_at) == other
                if is_same and self._repeats(updates, "update", by, message, status):
                    return other.id, False
            self._save(self._settled(incident, [self._add(incident.id, "update", by, message, [], status)]))
        await self._journal.commit()
        return incident.id, True

    async def edit(self, incident_id: str, by: str, change: Callable[[Incident], Incident]) -> bool:
        """Change the title, impact or monitors of an incident opened by hand. False if they are the same."""
        async with self._changing:
            entries, _ = await self.timeline(incident_id)
            if (old := await self.get(incident_id)) is None or (new := change(old)) == old:
                return False
            facts = f"{new.monitor_name}: {new.status}, affecting {', '.join(new.affects) or 'no monitor'}"
            self._add(incident_id, "edited", by, facts, entries)
            self._save(self._settled(new, entries))
        await self._journal.commit()
        return True

    async def post_update(self, incident_id: str, by: str, status: UpdateStatus, message: str) -> bool:
        """Post a public update. False if the same person has just posted the same one."""
        async with self._changing:
            entries, _ = await self.timeline(incident_id)
            incident, updates = await self.get(incident_id), _of_kind(entries, "update")
            if incident is None or self._repeats(updates[-1:], "update", by, message, status):
                return False
            self._settle(incident, [*updates, self._add(incident_id, "update", by, message, entries, status)])
        await self._journal.commit()
        return True

    async def correct_update(
        self, incident_id: str, id: str, by: str, status: str | None, message: str | None
    ) -> bool:
        """Change an update, or delete it with the status DELETED. False if it was so already.

        Its earlier words stay in the timeline. Raises LookupError if there is no such update.
        """
        async with self._changing:
            entries, problem = await self.timeline(incident_id)
            incident = await self.get(incident_id)
            old = next((entry for entry in _of_kind(entries, "update") if update_id(entry) == id), None)
            if old is None and problem:
                raise Unavailable(problem)
            if incident is None or old is None or old.detail == DELETED != status:
                raise LookupError(id)
            new = replace(old, detail=status or old.detail, text=message or old.text)
            if new == old:
                return False
            if status != DELETED:
                self._add(incident_id, "corrected", by, old.text, entries, old.detail)
            else:
                self._add(incident_id, "deleted", by, "", entries)
            # Only a later entry replaces a stored one.
            new = replace(new, at=max(self._clock(), (old.last_at or old.at) + 1), times=1, last_at=None)
            self.record(new)
            self._settle(incident, with_entries(entries, [new]))
        await self._journal.commit()
        return True

    def _repeats(
        self, entries: list[TimelineEntry], kind: EntryKind, by: str, text: str, detail: str = ""
    ) -> bool:
        said, since = (kind, by, text, detail), self._clock() - DOUBLE_TAP
        return any((e.kind, e.by, e.text, e.detail) == said and e.at > since for e in entries)

    def _add(
        self,
        incident_id: str,
        kind: EntryKind,
        by: str,
        text: str,
        entries: list[TimelineEntry],
        detail: str = "",
    ) -> TimelineEntry:
        if len(earlier := _of_kind(entries, kind)) >= MAX_BY_PEOPLE:
            raise BadInput(
                f"an incident's timeline takes at most {MAX_BY_PEOPLE} entries of the kind `{kind}`"
            )
        now = max([self._clock(), *(entry.at for entry in earlier)])  # The last is last on any clock.
        key = f"{kind}:{len(earlier):03}:{stable_id(now, by, text, len(earlier))}"
        self.record(entry := TimelineEntry(incident_id, key, kind, now, detail=detail, text=text, by=by))
        self.revision += 1
        return entry

    def _settled(self, incident: Incident, entries: list[TimelineEntry]) -> Incident:
        incident = settled(incident, standing(entries), self._clock())
        self._remembered.keep(incident, entries)
        return incident

    def _settle(self, incident: Incident, entries: list[TimelineEntry]) -> None:
        if (new := self._settled(incident, entries)) != incident:
            self._save(new)

    def _acknowledged(self, incident: Incident, by: str) -> Incident:
        now = self._clock()
        self.record(TimelineEntry(incident.id, "acknowledged", "acknowledged", now, by=by))
        return replace(incident, acknowledged_by=by, acknowledged_at=now)

    def _save(self, incident: Incident) -> None:
        self.revision += 1
        if not self._tracker().revise(incident, self._clock()):
            self._journal.save_incident(incident)
        if incident.id in self._remembered.by_hand:
            self._remembered.by_hand[incident.id] = incident

    def _in_memory(self, incident_id: str) -> Incident | None:
        return (
            self._tracker().open_incident(incident_id)
            or self._journal.unsaved_incidents.get(incident_id)
            or self._remembered.by_hand.get(incident_id)
        )


def _of_kind(entries: list[TimelineEntry], kind: EntryKind) -> list[TimelineEntry]:
    return sorted((entry for entry in entries if entry.kind == kind), key=lambda entry: (entry.at, entry.key))
