"""Other parts' unsaved state. It travels in the copy of the alert state, because alerts rest on it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec

log = logging.getLogger(__name__)

T = TypeVar("T")


class Attachments:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.changed = on_change
        """Call this when a part has failed to save a change. The copy then follows within a second."""
        self.sources: dict[str, Callable[[], object]] = {}
        """By its name, what gives each part's unsaved state, or None if it has none."""
        self._inherited: dict[str, list[msgspec.Raw]] = defaultdict(list)
        """What no part has taken yet. A standby has no parts, and passes it on."""

    def encoded(self) -> dict[str, list[msgspec.Raw]]:
        found = dict(self._inherited)
        for name, source in self.sources.items():
            if unsaved := source():
                found[name] = [*found.get(name, ()), msgspec.Raw(msgspec.json.encode(unsaved))]
        return found

    def inherit(self, encoded: Mapping[str, Sequence[msgspec.Raw]]) -> None:
        for name, each in encoded.items():
            self._inherited[name] += each

    def take(self, name: str, kind: type[T]) -> list[T]:
        """Return, once, what earlier schedulers could not save of this part."""
        try:
            return [msgspec.json.decode(each, type=kind) for each in self._inherited.pop(name, ())]
        except ValueError as error:
            log.error("cannot read the %s that an earlier scheduler left unsaved: %s", name, error)
            return []
