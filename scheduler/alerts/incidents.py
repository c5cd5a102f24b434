"""Reads incidents and their timelines, and applies what people do to them.

A change takes effect in memory, and the journal saves it. So an open incident can be read and
acknowledged while the database is away.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from common.clock import SECOND, Clock
from common.errors import BadInput, Unavailable
from scheduler.alerts.evaluate.tracker import Tracker
from scheduler.alerts.journal import MAX_INCIDENTS, Journal
from scheduler.alerts.model import stable_id
from scheduler.state.alert_types import Incident
from scheduler.state.base import Database
from scheduler.state.timeline import (
    EntryKind,
    IncidentFilter,
    TimelineEntry,
    TimelineRepository,
    with_entries,
)

T = TypeVar("T")

READ_SECONDS = 2
MAX_BY_PEOPLE = 200
"""The most entries of one kind that people may add to an incident."""
DOUBLE_TAP = 10 * SECOND


class Timeline(NamedTuple):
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
        self.on_retraction: list[Callable[[Incident], None]] = []
        """Called with an incident that has just been retracted or restored."""

    async def get(self, incident_id: str) -> Incident | None:
        if incident := self._in_memory(incident_id):
            return incident
        stored = await _in_time(self._repository.incident(incident_id))
        return self._in_memory(incident_id) or stored

    async def timeline(self, incident_id: str) -> Timeline:
        """Return the recorded entries, in no particular order."""
        unsaved = self._journal.unsaved_entries(incident_id)
        try:
            return Timeline(with_entries(await _in_time(self._repository.entries(incident_id)), unsaved), "")
        except Unavailable as error:
            return Timeline(with_entries([], unsaved), str(error))

    async def page(self, wanted: IncidentFilter, limit: int, offset: int) -> IncidentPage:
        """List incidents, newest first, and count all that match."""
        await self._journal.commit()
        recent = dict(self._journal.unsaved_incidents) if self._journal.problem else {}
        # Those that wait for the database can belong on any page, so the pages before this one are read too.
        span = (min(offset + limit + len(recent), MAX_INCIDENTS), 0) if recent else (limit, offset)
        try:
            total, problem = await _in_time(self._repository.count(wanted)), ""
            stored = await _in_time(self._repository.newest(wanted, *span))
            if not recent:
                return IncidentPage(stored, total, "")
        except Unavailable as error:
            total, stored, problem = 0, [*self._tracker().open_incidents()], str(error)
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
            earlier = await self._entries_of_kind(incident_id, kind)
            incident = await self.get(incident_id)
            if incident is None or incident.retracted == retracted:
                return False
            self._add(incident_id, kind, by, reason, earlier)
            incident = replace(incident, retracted=retracted)
            if retracted and incident.ended_at is None and not incident.acknowledged_by:
                incident = self._acknowledged(incident, by)
            self._save(incident)
        await self._journal.commit()
        for listener in self.on_retraction:
            listener(incident)
        return True

    async def post(self, incident_id: str, kind: EntryKind, by: str, text: str, detail: str = "") -> bool:
        """Add a person's words to the timeline. False if they have just posted the same."""
        async with self._changing:
            earlier, now = await self._entries_of_kind(incident_id, kind), self._clock()
            if any(
                (e.by, e.text, e.detail) == (by, text, detail) and now - e.at < DOUBLE_TAP for e in earlier
            ):
                return False
            self._add(incident_id, kind, by, text, earlier, detail)
        await self._journal.commit()
        return True

    async def _entries_of_kind(self, incident_id: str, kind: EntryKind) -> list[TimelineEntry]:
        return [entry for entry in (await self.timeline(incident_id)).entries if entry.kind == kind]

    def _add(
        self,
        incident_id: str,
        kind: EntryKind,
        by: str,
        text: str,
        earlier: list[TimelineEntry],
        detail: str = "",
    ) -> None:
        if len(earlier) >= MAX_BY_PEOPLE:
            raise BadInput(
                f"an incident's timeline takes at most {MAX_BY_PEOPLE} entries of the kind `{kind}`"
            )
        now = self._clock()
        key = f"{kind}:{len(earlier):03}:{stable_id(now, by, text)}"
        self.record(TimelineEntry(incident_id, key, kind, now, detail=detail, text=text, by=by))

    def _acknowledged(self, incident: Incident, by: str) -> Incident:
        now = self._clock()
        self.record(TimelineEntry(incident.id, "acknowledged", "acknowledged", now, by=by))
        return replace(incident, acknowledged_by=by, acknowledged_at=now)

    def _save(self, incident: Incident) -> None:
        if not self._tracker().revise(incident, self._clock()):
            self._journal.save_incident(incident)

    def _in_memory(self, incident_id: str) -> Incident | None:
        return self._tracker().open_incident(incident_id) or self._journal.unsaved_incidents.get(incident_id)


async def _in_time(read: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(read, READ_SECONDS)
    except TimeoutError:
        raise Unavailable(f"the database did not answer within {READ_SECONDS} s") from None
