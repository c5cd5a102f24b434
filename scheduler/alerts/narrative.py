"""Puts an incident's timeline in order and into words, for its page, the API and the Markdown export."""

from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec import Struct

from common.clock import format_duration
from scheduler.state.alert_types import Incident
from scheduler.state.timeline import ENTRY_KINDS, EntryKind, TimelineEntry

_ORDER = get_args(EntryKind)
_SUMMARIES: dict[EntryKind, str] = {
    "failed": "First failure in {subject}",
    "slow": "First slow check in {subject}",
    "cause": "The cause changed",
    "sent": "{what} sent to {subject}",
    "failing": "{what} could not be sent to {subject}",
    "dropped": "{what} for {subject} was dropped",
    "escalated": "Escalated to {subject}",
    "silenced": "Notifications were silenced",
    "acknowledged": "Acknowledged by {by}",
    "note": "Note from {by}",
    "update": "Public update from {by}: {detail}",
    "corrected": "Update corrected by {by}. Before, it was {detail} and said",
    "deleted": "Update deleted by {by}",
    "edited": "Edited by {by}",
    "retracted": "Retracted by {by}",
    "restored": "Retraction undone by {by}",
    "checked": "A check on demand counted as a round",
}
_NOTIFICATIONS = {
    "reminder": "Reminder",
    "acknowledged": "Acknowledgement",
    "recovered": "Recovery",
    "closed": "End of the alert",
}
_SEQUENCE = {name: place for place, name in enumerate(_NOTIFICATIONS)}
"""The order of notifications that went in one message."""
ENDINGS = {
    "recovered": "Recovered",
    "changed": "Continued as another incident",
    "paused": "Ended when the monitor was paused",
    "removed": "Ended when the monitor was removed",
    "closed": "Ended with the monitor's service hours",
    "maintenance": "Ended when maintenance began",
}


class TimelineItem(Struct, frozen=True, rename="camel", gc=False):
    """One line of an incident's timeline."""

    at: int
    kind: EntryKind
    summary: str
    text: str = ""
    """A target's or a person's own words. Of an entry that repeats, the last."""
    subject: str = ""
    """The regions or channels that it is about."""
    by: str = ""
    times: int = 1
    last_at: int | None = None


def narrate(incident: Incident, entries: Iterable[TimelineEntry]) -> list[TimelineItem]:
    """Return the timeline, oldest first. An incident with no entries gets what its own fields tell."""
    recorded = sorted(entries, key=lambda entry: (_SEQUENCE.get(entry.detail, -1), len(entry.key), entry.key))
    items = [*_beginning_and_end(incident), *map(_item, [*recorded, *_unrecorded(incident, recorded)])]
    last = None if incident.monitor_id else "ended"  # It follows the update or retraction that caused it.
    return sorted(items, key=lambda item: (item.at, item.kind == last, _ORDER.index(item.kind)))


def _item(entry: TimelineEntry) -> TimelineItem:
    what = _NOTIFICATIONS.get(entry.detail, "Alert")
    summary = _SUMMARIES[entry.kind].format(
        what=what, subject=entry.subject, by=entry.by, detail=entry.detail
    )
    repeats = (1, None) if entry.kind == "update" else (entry.times, entry.last_at)  # A correction is none.
    return TimelineItem(entry.at, entry.kind, summary, entry.text, entry.subject, entry.by, *repeats)


def _beginning_and_end(incident: Incident) -> Iterator[TimelineItem]:
    if by := incident.opened_by:
        yield TimelineItem(incident.started_at, "opened", f"Opened by {by}", by=by)
    else:
        cause = "" if incident.cause_changes else incident.reason
        yield TimelineItem(incident.started_at, "opened", f"{incident.status.capitalize()} by quorum", cause)
    if incident.ended_at is not None:
        lasted = format_duration(round(incident.ended_at - incident.started_at, -3))
        ending = ENDINGS.get(incident.ending or "", "Ended") if incident.monitor_id else "Ended"
        yield TimelineItem(incident.ended_at, "ended", f"{ending}, after {lasted}")


def _unrecorded(incident: Incident, entries: list[TimelineEntry]) -> Iterator[TimelineEntry]:
    """Yield the failures and the acknowledgement that the incident has, and its entries lack."""
    recorded = {(entry.kind, subject) for entry in entries for subject in entry.subject.split(", ")}
    for finding in incident.findings:
        kind = ENTRY_KINDS.get(finding.outcome)
        if kind and (regions := ", ".join(r for r in finding.regions if (kind, r) not in recorded)):
            yield TimelineEntry(incident.id, "", kind, incident.started_at, regions, text=finding.message)
    if incident.acknowledged_by and incident.acknowledged_at and ("acknowledged", "") not in recorded:
        yield TimelineEntry(
            incident.id, "", "acknowledged", incident.acknowledged_at, by=incident.acknowledged_by
        )
