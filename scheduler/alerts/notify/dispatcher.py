"""Hands each event to its channels' notifiers, and chooses the channels for fleet alerts."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from common.clock import SECOND
from common.model.redaction import shown_target
from scheduler.alerts.notify.notifier import Notifier
from scheduler.config.model import Config
from scheduler.state.alert_types import Event, Notice
from scheduler.state.alerts import SavedOutbox

FALL_BACK_AFTER = 15 * SECOND
"""How long the fleet's channels must fail before others are used, so that one lost request wakes nobody."""


class Dispatcher:
    def __init__(self, config: Config, new_notifier: Callable[[str], Notifier], now: int) -> None:
        self.notifiers: dict[str, Notifier] = {}
        """A channel that leaves the configuration stays here, and is served with its last settings."""
        self._new_notifier = new_notifier
        # Far above the sequence numbers of saved events, even if those cannot be read yet.
        self._last_seq = now * 1000
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        for name, channel in config.channels.items():
            self._notifier(name).configure(channel)

    def restore(self, outboxes: Mapping[str, SavedOutbox]) -> None:
        for name, saved in outboxes.items():
            self._notifier(name).restore(saved)
            self._last_seq = max(self._last_seq, max(saved.events, default=0))

    def configured(self) -> dict[str, Notifier]:
        return {name: self.notifiers[name] for name in self._config.channels}

    def notify(self, channels: Sequence[str], event: Event) -> None:
        """Queue an event, with its monitor's present name, target, description and tags."""
        if channels and (monitor := self._config.monitors.get(event.monitor_id or "")):
            target, description = shown_target(monitor.spec), monitor.description
            event = replace(
                event, name=monitor.name, target=target, description=description, tags=monitor.tags
            )
        for name in channels:
            self._last_seq += 1
            self._notifier(name).add(self._last_seq, event)

    def delivered(self, notice: Notice) -> bool:
        """Whether the alert has reached at least one of its channels."""
        return any(self._notifier(name).outbox.delivered(notice.incident_id) for name in notice.channels)

    def repeat(self, notice: Notice) -> None:
        """Queue the alert again for each of its channels that does not have it waiting."""
        told = [name for name in notice.channels if self._notifier(name).outbox.delivered(notice.incident_id)]
        self.notify(told, notice.alert())

    def fleet_channels(self, key: str, now: int) -> list[str]:
        """Return the channels that should get the alert for a health condition."""
        others = [name for name in self._config.channels if key != f"channel:{name}"]
        chosen = [name for name in self._config.fleet_notify if name in others]
        failing = [self.notifiers[name].failing_since() for name in chosen]
        if self._config.fleet_notify and all(since and now - since >= FALL_BACK_AFTER for since in failing):
            return others
        return chosen

    def _notifier(self, name: str) -> Notifier:
        if name not in self.notifiers:
            self.notifiers[name] = self._new_notifier(name)
        return self.notifiers[name]
