"""Enters a channel's deliveries, and its failures to deliver, in the timelines of their incidents."""

from typing import Literal

from common.clock import Clock
from scheduler.alerts.journal import Journal
from scheduler.alerts.notify.outbox import Queued
from scheduler.state.timeline import TimelineEntry


class DeliveryLog:
    def __init__(self, channel: str, journal: Journal, clock: Clock) -> None:
        self._channel = channel
        self._journal = journal
        self._clock = clock
        self._failing = ("", 0)
        """The latest error, and the last event in the queue whose timeline has it."""

    def sent(self, events: Queued) -> None:
        self._record("sent", events)

    def dropped(self, events: Queued, why: str) -> None:
        self._record("dropped", events, why)

    def failed(self, events: Queued, error: str) -> None:
        """Each event gets one entry for an error, however often it is retried."""
        last = self._failing[1] if self._failing[0] == error else 0
        self._record("failing", {seq: event for seq, event in events.items() if seq > last}, error)
        self._failing = error, max(last, *events)

    def _record(self, kind: Literal["sent", "failing", "dropped"], events: Queued, text: str = "") -> None:
        now, channel = self._clock(), self._channel
        for event in events.values():
            if event.has_incident:
                key = f"{kind}:{event.type}:{channel}"
                self._journal.record(
                    TimelineEntry(event.incident_id, key, kind, now, channel, event.type, text)
                )
