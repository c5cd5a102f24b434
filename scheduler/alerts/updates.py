"""The updates that people write for customers. Each is an entry of its incident's timeline."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from scheduler.state.alert_types import Incident
from scheduler.state.timeline import TimelineEntry

UpdateStatus = Literal["investigating", "identified", "monitoring", "resolved"]
DELETED = "deleted"
"""The `detail` of an update that has been deleted. That of any other is its status."""
REMEMBERED = 500


class Update(Struct, frozen=True, rename="camel"):
    id: str
    status: UpdateStatus
    message: str
    at: int
    by: str
    corrected_at: int | None


def update_id(entry: TimelineEntry) -> str:
    return entry.key[-8:]


def standing(entries: Iterable[TimelineEntry]) -> list[Update]:
    """Return the updates among a timeline's entries that have not been deleted, oldest first."""
    return [
        Update(update_id(e), cast(UpdateStatus, e.detail), e.text, e.at, e.by, e.last_at)
        for e in sorted(entries, key=lambda entry: (entry.at, entry.key))
        if e.kind == "update" and e.detail != DELETED
    ]


def settled(incident: Incident, updates: Sequence[Update], now: int) -> Incident:
    """End or reopen an incident that was opened by hand: it is over while its last update is `resolved`."""
    if incident.monitor_id:
        return incident
    if resolved := [*takewhile(lambda update: update.status == "resolved", reversed(updates))]:
        return replace(incident, ended_at=max(resolved[-1].at, incident.started_at), ending="recovered")
    return replace(
        incident, ended_at=max(now, incident.started_at) if incident.retracted else None, ending=None
    )


class Remembered:
    """What was last read or written of ongoing incidents, for when the database is away."""

    def __init__(self) -> None:
        self.by_hand: dict[str, Incident] = {}
        self.updates: dict[str, list[TimelineEntry]] = {}

    def keep(self, incident: Incident, entries: Iterable[TimelineEntry]) -> None:
        self.by_hand.pop(incident.id, None)
        self.updates.pop(incident.id, None)
        if incident.ended_at is not None:
            return
        if not incident.monitor_id:
            self.by_hand[incident.id] = incident
        if updates := [entry for entry in entries if entry.kind == "update"]:
            self.updates[incident.id] = updates
        for kept in (self.by_hand, self.updates):
            if len(kept) > REMEMBERED:
                del kept[next(iter(kept))]
