"""Groups a mass outage for a service that opens one alert a key, and would otherwise open thousands."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.alerts.notify.outbox import Queued
from scheduler.state.alert_types import Event

SMALLEST = 10


class EventBatch(NamedTuple):
    covers: Queued
    """What leaves the queue once the events are sent."""
    events: list[Event]
    group: str | None = None

    @property
    def sent(self) -> Queued:
        """Those of `covers` that the service hears of. It hears of most of a group's follow-ups only once."""
        ids = {event.id for event in self.events}
        return {seq: event for seq, event in self.covers.items() if event.id in ids}


def next_batch(queued: Queued, groups: dict[str, str]) -> EventBatch:
    """Pick one event, or many alerts under one key. That key is resolved when the last of them ends."""
    head = next(iter(queued.values()))
    if _may_share(head, head):
        alerts = {seq: event for seq, event in queued.items() if _may_share(head, event)}
        if len(alerts) >= SMALLEST:
            # The first alert's own key, so that a retry which takes in more alerts opens nothing new.
            return EventBatch(alerts, list(alerts.values()), head.incident_id)
    covers: Queued = {}
    members = Counter(groups.values())
    for seq, event in queued.items():
        covers[seq] = event
        group = groups.get(event.replaces or event.incident_id)
        if group is None:
            return EventBatch(covers, [event])
        if event.type == "reminder":
            continue
        if event.type == "acknowledged":  # The group was one page, and somebody has answered it.
            return EventBatch(covers, [replace(event, incident_id=group)])
        members[group] -= 1
        if event.replaces:
            return EventBatch(covers, [replace(event, replaces=None if members[group] else group)])
        if not members[group]:
            return EventBatch(covers, [replace(event, incident_id=group)])
    return EventBatch(covers, [])


def _may_share(head: Event, event: Event) -> bool:
    """Warnings are grouped apart, since one can last for weeks and would keep a page open."""
    is_new = event.opens and not event.replaces and not event.acknowledged_by
    return is_new and (event.problem == "warning") == (head.problem == "warning")
