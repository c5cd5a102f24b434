"""Carries out what a transition asks for: saves, timeline entries, notifications and fleet conditions."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from scheduler.alerts.evaluate.monitor_state import MonitorState, Transition
from scheduler.alerts.evaluate.refusals import refused_condition
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.journal import Journal
from scheduler.conditions import Condition
from scheduler.state.alert_types import Event, Record


class Effects:
    """`reports` is None for a monitor that is no longer tracked, whose record is deleted."""

    def __init__(self, journal: Journal, notify: Callable[[Sequence[str], Event], None]) -> None:
        self._journal = journal
        self._notify = notify
        self._refusing: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
        """Every state's `refusing`, by region and then monitor."""

    def conditions(self) -> list[Condition]:
        return [refused_condition(region, found) for region, found in self._refusing.items() if found]

    def publish(self, key: str, old: MonitorState, transition: Transition, reports: Reports | None) -> None:
        """Save what a transition changes and queue its notifications, which the journal commits together."""
        new = transition.state
        if new.record != old.record:
            self.save(key, new.record, reports)
        for incident in transition.incidents:
            self._journal.save_incident(incident)
        for entry in transition.entries:
            self._journal.record(entry)
        for notification in transition.notifications:
            self._notify(*notification)
        if new.refusing != old.refusing:
            for region in old.refusing.keys() - new.refusing.keys():
                del self._refusing[region][key]
            for region, refusal in new.refusing.items():
                self._refusing[region][key] = refusal

    def save(self, key: str, record: Record, reports: Reports | None) -> None:
        """Save a record with its request's digest, by which a start sees that the request was edited."""
        stored = replace(record, request=reports.request_digest()) if reports else None
        self._journal.changes.save_record(key, stored)
