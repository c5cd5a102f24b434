"""Sets a held monitor's waiting events aside, so that they neither go out nor block the others."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.state.alert_types import Event


class Triage(NamedTuple):
    """What becomes of an event."""

    to_send: Event | None = None
    parked: Event | None = None
    obsolete: Mapping[int, Event] = {}
    """The parked events that it does away with."""


class Parking:
    def __init__(self) -> None:
        self.events: dict[str, dict[int, Event]] = {}
        """By monitor and sequence number."""

    def triage(self, monitor_id: str, seq: int, event: Event) -> Triage:
        """Take the next event of a held monitor.

        An alert is parked and a reminder dropped. Whatever follows up an alert that the channel has got
        goes on. An alert that ends while it is parked is never heard of.
        """
        if event.type == "reminder":
            return Triage()
        parked = self.events.pop(monitor_id, {})
        subject = event.replaces or event.incident_id
        earlier = {key: each for key, each in parked.items() if each.incident_id == subject}
        alert = next((each for each in earlier.values() if each.opens), None)
        if alert and event.ends:
            result = Triage(to_send=_end_of_replaced(alert, event), obsolete=earlier)
        elif alert and event.replaces:
            result = Triage(parked=replace(event, replaces=alert.replaces), obsolete=earlier)
        else:
            result = Triage(parked=event) if alert or event.opens else Triage(to_send=event)
        parked = {key: each for key, each in parked.items() if key not in result.obsolete}
        if parked := parked | ({seq: result.parked} if result.parked else {}):
            self.events[monitor_id] = parked
        return result

    def all(self) -> dict[int, Event]:
        return {seq: event for events in self.events.values() for seq, event in events.items()}

    def release(self, may_go: Callable[[str], bool]) -> dict[int, Event]:
        freed = [self.events.pop(key) for key in list(self.events) if may_go(key)]
        return dict(sorted(item for events in freed for item in events.items()))


def _end_of_replaced(alert: Event, end: Event) -> Event | None:
    """The channel never got this alert, so it still has open the one that this was to replace."""
    if not alert.replaces:
        return None
    return replace(end, id=f"{alert.replaces}-{end.type}", incident_id=alert.replaces)
