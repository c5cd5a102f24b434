"""Reads many incidents and their updates for the status page, which must answer without the database too."""

from collections import ChainMap, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import TypeVar

from common.errors import Unavailable
from common.tasks import answer_within
from scheduler.alerts.journal import Unsaved
from scheduler.alerts.updates import Remembered, Update, standing
from scheduler.state.alert_types import Incident
from scheduler.state.timeline import Outline, TimelineEntry, TimelineRepository, with_entries

T = TypeVar("T")

READ_SECONDS = 2
FEW_MONITORS = 500
"""For more than this, it is quicker to read every monitor's incidents."""


async def in_time(read: Awaitable[T]) -> T:
    async with answer_within(READ_SECONDS):
        return await read


class IncidentReader:
    """Use one for each response. Once a read has failed, it skips the database and answers from memory."""

    def __init__(
        self,
        repository: TimelineRepository,
        open_now: Iterable[Incident],
        unsaved: Unsaved,
        remember: Callable[[Incident, list[TimelineEntry]], None],
        remembered: Remembered,
    ) -> None:
        self.complete = True
        self.open = {incident.monitor_id: incident for incident in open_now}
        """Each monitor's open incident."""
        self._repository = repository
        self._newer = {incident.id: incident for incident in (*unsaved.incidents, *self.open.values())}
        self._unsaved_updates = [entry for entry in unsaved.entries if entry.kind == "update"]
        self._remember = remember
        self._remembered = remembered

    async def ended(self, start: int, end: int, monitor_ids: Collection[str]) -> list[Outline]:
        """Return the past incidents that touch a range, with at least those of these monitors and of none.

        Here and in `ongoing`, retracted ones are left out.
        """
        few = ["", *monitor_ids] if len(monitor_ids) <= FEW_MONITORS else None
        stored = await self._read(lambda: self._repository.ended(start, end, few))
        return self._brought_up_to_date(stored, lambda i: start <= (i.ended_at or -1) and i.started_at < end)

    async def ongoing(self) -> list[Outline]:
        stored = await self._read(self._repository.ongoing_by_hand)
        return self._brought_up_to_date(stored, lambda incident: incident.ended_at is None)

    async def lately_updated(self, limit: int) -> set[str]:
        stored = await self._read(lambda: self._repository.lately_updated(limit))
        known = () if self.complete else self._remembered.updates
        return {*stored, *known, *(entry.incident_id for entry in self._unsaved_updates)}

    async def incidents(self, ids: Sequence[str]) -> dict[str, Incident]:
        stored = await self._read(lambda: self._repository.incidents(ids)) if ids else []
        known = ChainMap(self._in_memory(), {incident.id: incident for incident in stored})
        return {key: known[key] for key in ids if key in known}

    async def updates(self, incidents: Collection[Incident]) -> dict[str, list[Update]]:
        ids = [incident.id for incident in incidents]
        stored: dict[str, list[TimelineEntry]] = defaultdict(list)
        for entry in await self._read(lambda: self._repository.updates(ids)) if ids else ():
            stored[entry.incident_id].append(entry)
        known, found = stored if self.complete else self._remembered.updates, {}
        for incident in incidents:
            unsaved = (entry for entry in self._unsaved_updates if entry.incident_id == incident.id)
            entries = with_entries(known.get(incident.id, ()), unsaved)
            self._remember(incident, entries)
            found[incident.id] = standing(entries)
        return found

    def _brought_up_to_date(self, stored: list[Outline], wanted: Callable[[Incident], bool]) -> list[Outline]:
        newer = self._in_memory()
        kept = [each for each in stored if each.id not in newer]
        return kept + [Outline.of(each) for each in newer.values() if wanted(each) and not each.retracted]

    def _in_memory(self) -> dict[str, Incident]:
        return self._newer if self.complete else self._remembered.by_hand | self._newer

    async def _read(self, read: Callable[[], Awaitable[list[T]]]) -> list[T]:
        try:
            return await in_time(read()) if self.complete else []
        except Unavailable:
            self.complete = False
            return []
