"""One channel's queue of events. It lives in memory, and the journal keeps a copy on disk."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import islice, takewhile

from scheduler.alerts.notify.parking import Parking
from scheduler.state.alert_types import Event
from scheduler.state.alerts import AlertChanges, SavedOutbox

Queued = dict[int, Event]
"""Events by sequence number, in order."""


class Outbox:
    def __init__(self, channel: str, changes: AlertChanges) -> None:
        self._channel = channel
        self._changes = changes
        self._queue: OrderedDict[int, tuple[Event, int]] = OrderedDict()
        """Each event, and when it was queued by the retention clock."""
        self._parking = Parking()
        self._waiting: set[str] = set()
        """Incidents whose alert is in the queue, or parked."""
        self.unsent: set[str] = set()
        """Incidents whose alert was dropped, and whose end must therefore not be announced."""
        self.groups: dict[str, str] = {}
        """For each incident that was sent as part of a group, the group's key."""

    def __len__(self) -> int:
        return len(self._queue)

    def restore(self, saved: SavedOutbox, now: int) -> None:
        """Put saved events ahead of any in memory.

        Their age starts over, since the clock may have been wrong when they were queued.
        """
        restored = {seq: (event, now) for seq, event in saved.events.items()}
        self._queue = OrderedDict(restored | self._queue)
        self._waiting |= {event.incident_id for event in saved.events.values() if event.opens}
        self.unsent |= saved.unsent
        self.groups |= saved.groups
        self.park(saved.events, saved.held.__contains__)

    def saved(self, is_held: Callable[[str], bool] = lambda monitor_id: False) -> SavedOutbox:
        events = self.first(len(self))
        held = {
            *self._parking.events,
            *filter(is_held, {event.monitor_id or "" for event in events.values()}),
        }
        events = dict(sorted((events | self._parking.all()).items()))
        return SavedOutbox(events, unsent=self.unsent, groups=self.groups, held=held)

    def add(self, seq: int, event: Event, now: int) -> None:
        self._queue[seq] = event, now
        if event.opens:
            self._waiting.add(event.incident_id)
        self._changes.save_event(self._channel, seq, event)
        self.park({seq: event}, lambda monitor_id: False)

    def park(self, events: Queued, is_held: Callable[[str], bool]) -> bool:
        """Take out those that a silence or maintenance holds. True if that changed any."""
        changed = False
        for seq, event in events.items():
            if not (key := event.monitor_id) or not (key in self._parking.events or is_held(key)):
                continue
            to_send, parked, obsolete = self._parking.triage(key, seq, event)
            for old_seq, old in obsolete.items():
                self._waiting.discard(old.incident_id)
                self._changes.save_event(self._channel, old_seq, None)
            if to_send is not event:
                changed = True
                self._changes.save_event(self._channel, seq, to_send or parked)
                if to_send:
                    self._queue[seq] = to_send, self._queue[seq][1]
                else:
                    self._queue.pop(seq, None)
        return changed

    def release(self, may_go: Callable[[str], bool], now: int) -> bool:
        """Put parked events back at the head of the queue. True if there were any."""
        released = self._parking.release(may_go)
        for seq, event in reversed(released.items()):
            self._queue[seq] = event, now
            self._queue.move_to_end(seq, last=False)
        return bool(released)

    def first(self, count: int) -> Queued:
        return {seq: event for seq, (event, _) in islice(self._queue.items(), count)}

    def queued_before(self, time: int) -> Queued:
        return {seq: event for seq, (event, _) in takewhile(lambda e: e[1][1] < time, self._queue.items())}

    def delivered(self, incident_id: str) -> bool:
        """Whether an alert that was added for this open incident has been sent."""
        return incident_id not in self._waiting and incident_id not in self.unsent

    def remove(self, events: Queued, *, sent: bool, group: str | None = None) -> None:
        """Take events off the queue, noting what the channel now knows of their incidents."""
        for seq, event in events.items():
            self._queue.pop(seq, None)
            self._changes.save_event(self._channel, seq, None)
            if event.opens:
                self._waiting.discard(event.incident_id)
            self._note_removed(event, sent, group)

    def forget_sent(self, seqs: Iterable[int]) -> None:
        """Take off the queue those of these events that it has. Another scheduler has sent them."""
        self.remove({seq: self._queue[seq][0] for seq in seqs if seq in self._queue}, sent=True)

    def save_all(self) -> None:
        for seq, (event, _) in self._queue.items():
            self._changes.save_event(self._channel, seq, event)
        for seq, event in self._parking.all().items():
            self._changes.save_event(self._channel, seq, event)
        for incident_id in self.unsent:
            self._changes.save_unsent(self._channel, incident_id, unsent=True)
        for incident_id, group in self.groups.items():
            self._changes.save_group(self._channel, incident_id, group)

    def _note_removed(self, event: Event, sent: bool, group: str | None) -> None:
        if group:
            self.groups[event.incident_id] = group
            self._changes.save_group(self._channel, event.incident_id, group)
        ended = event.incident_id if event.ends else event.replaces
        if ended and self.groups.pop(ended, None):
            self._changes.save_group(self._channel, ended, None)
        follows_a_sent_alert = event.replaces and event.replaces not in self.unsent
        if event.replaces:
            self._set_unsent(event.replaces, False)
        if event.opens and not sent and not follows_a_sent_alert:
            self._set_unsent(event.incident_id, True)
        elif sent or event.ends:
            self._set_unsent(event.incident_id, False)

    def _set_unsent(self, incident_id: str, unsent: bool) -> None:
        if unsent != (incident_id in self.unsent):
            self.unsent ^= {incident_id}
            self._changes.save_unsent(self._channel, incident_id, unsent=unsent)
