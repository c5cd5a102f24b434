"""Alerts about farcheck itself: one when a trouble appears, and one when it clears."""

from collections.abc import Mapping

from common.clock import MINUTE
from scheduler.alerts.journal import Journal
from scheduler.alerts.model import Notice, stable_id

REDISCOVERY = 5 * MINUTE
"""A scheduler that has just started or woken needs minutes to see again that, say, a region is silent."""

_SUSPECTED = "suspected:"


class Troubles:
    def __init__(self, journal: Journal, saved: Mapping[str, Notice], started: int) -> None:
        self._journal = journal
        self._told = dict(saved)
        self.presume(started)

    def presume(self, now: int) -> None:
        """Clear no trouble until it has been seen again, or there has been time to."""
        self._presumed_until = dict.fromkeys(self._told, now + REDISCOVERY)

    def suspected(self) -> set[str]:
        return {key.removeprefix(_SUSPECTED) for key in self._told if key.startswith(_SUSPECTED)}

    def set_conditions(self, conditions: Mapping[str, str], channels: tuple[str, ...], now: int) -> None:
        for key in [key for key in self._told if key not in conditions and not key.startswith(_SUSPECTED)]:
            if now >= self._presumed_until.get(key, 0):
                self._clear(key, now)
        for key, sentence in conditions.items():
            self._presumed_until.pop(key, None)
            self._raise(key, sentence, channels, now)

    def set_suspected(self, regions: set[str], channels: tuple[str, ...], now: int) -> None:
        for region in sorted(self.suspected() - regions):
            self._clear(_SUSPECTED + region, now)
        for region in sorted(regions):
            sentence = f"Nearly every check fails in {region} but passes elsewhere, so its votes are ignored."
            self._raise(_SUSPECTED + region, sentence, channels, now)

    def _raise(self, key: str, sentence: str, channels: tuple[str, ...], now: int) -> None:
        if key not in self._told:
            notice = Notice(stable_id(key, now), "trouble", None, key, now, sentence, channels, now)
            self._told[key] = notice
            self._journal.save_trouble(key, notice)
            self._journal.tell(channels, notice.alert())

    def _clear(self, key: str, now: int) -> None:
        notice = self._told.pop(key)
        self._journal.save_trouble(key, None)
        self._journal.tell(notice.channels, notice.end("recovered", now, f"No longer true: {notice.reason}"))
