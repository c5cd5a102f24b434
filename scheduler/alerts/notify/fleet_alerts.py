"""Fleet alerts: one when a health condition appears, and one when it clears."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from common.clock import MINUTE, SECOND
from scheduler.alerts.model import stable_id
from scheduler.alerts.notify.dispatcher import Dispatcher
from scheduler.alerts.notify.formatting import CLEARED, REMEDY
from scheduler.conditions import Condition
from scheduler.state.alert_types import Ending, Notice
from scheduler.state.alerts import AlertChanges

REDISCOVERY = 5 * MINUTE
"""A scheduler that has just started or woken needs minutes to see again that, say, a region is silent."""

QUICK_REDISCOVERY = 30 * SECOND
_SEEN_AT_ONCE = ("unwritable", "damaged", "config", "restarting")
_SUSPECTED = "suspected:"


class FleetAlerts:
    def __init__(self, changes: AlertChanges, dispatcher: Dispatcher) -> None:
        self._changes = changes
        self._dispatcher = dispatcher
        self._told: dict[str, Notice] = {}
        self._presumed_until: dict[str, int] = {}

    def restore(self, saved: Mapping[str, Notice], now: int) -> None:
        self._told = {**saved, **{key: notice.merged(saved.get(key)) for key, notice in self._told.items()}}
        self.presume(now)

    def open_alerts(self) -> dict[str, Notice]:
        return dict(self._told)

    def close_since(self, time: int, reason: str, now: int) -> None:
        """End the alerts that were raised after a time, though their conditions may last."""
        for key in [key for key, notice in self._told.items() if notice.told_at > time]:
            self._end(key, "closed", reason, now)

    def save_all(self) -> None:
        for key, notice in self._told.items():
            self._changes.save_fleet_alert(key, notice)

    def presume(self, now: int) -> None:
        """Clear no condition until it has been seen again, or there has been time to."""
        self._presumed_until = {
            key: now + (QUICK_REDISCOVERY if key.partition(":")[0] in _SEEN_AT_ONCE else REDISCOVERY)
            for key in self._told
        }

    def suspected(self) -> dict[str, int]:
        """The regions that were alerted as suspected, and since when."""
        told = self._told.items()
        return {key.removeprefix(_SUSPECTED): n.since for key, n in told if key.startswith(_SUSPECTED)}

    def reported(self, key: str) -> bool:
        return key in self._told and self._dispatcher.delivered(self._told[key])

    def set_conditions(self, conditions: Sequence[Condition], lasting: Collection[str], now: int) -> None:
        true = {*lasting, *(condition.key for condition in conditions)}
        for key in list(self._told):
            if key in true:
                self._presumed_until.pop(key, None)
            elif now >= self._presumed_until.get(key, 0):
                self._end(key, "recovered", CLEARED + self._told[key].reason.partition(REMEDY)[0], now)
        for condition in conditions:
            if (key := condition.key) not in self._told:
                reason = f"{condition.cause}.{REMEDY}{condition.remedy}."
                notice = Notice(stable_id(key, now), "trouble", None, key, condition.since, reason, (), now)
                self._save(key, notice)
        self.route(now)

    def route(self, now: int) -> None:
        """Queue each alert that has reached nobody for the channels that should have it and do not."""
        for key, notice in self._told.items():
            if not self._dispatcher.delivered(notice):
                wanted = self._dispatcher.fleet_channels(key, now)
                if added := tuple(name for name in wanted if name not in notice.channels):
                    self._save(key, replace(notice, channels=notice.channels + added))
                    self._dispatcher.notify(added, notice.alert())

    def _save(self, key: str, notice: Notice) -> None:
        self._told[key] = notice
        self._changes.save_fleet_alert(key, notice)

    def _end(self, key: str, ending: Ending, reason: str, now: int) -> None:
        notice = self._told.pop(key)
        self._changes.save_fleet_alert(key, None)
        for notification in notice.end(ending, now, reason):
            self._dispatcher.notify(*notification)
