"""Which monitors are new or changed since they were last checked."""

import hmac
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import msgspec
import zstandard

from scheduler.config.calendars import Schedule
from scheduler.config.model import Monitor

DIGEST_BYTES = 4


class Definition(NamedTuple):
    digest: bytes
    """Of the request and the assertions, which hold secrets. It is keyed, and the key is not stored, so it
    cannot be used to test a guess."""
    regions: tuple[str, ...]
    calendars: bytes = b""
    """A digest of its hours and maintenance. Empty if it has none."""

    def covers(self, other: "Definition") -> bool:
        """Whether a check of this definition has told us all that one of the other would."""
        return self == other or (self.digest == other.digest and set(self.regions) >= set(other.regions))


Definitions = dict[str, Definition]


def define(monitors: Iterable[Monitor], key: str, known: Definitions | None = None) -> Definitions:
    """`known` has earlier definitions of monitors whose spec is the same. Their digests are reused."""

    def digest(monitor: Monitor) -> bytes:
        if known and (earlier := known.get(monitor.id)):
            return earlier.digest
        text = msgspec.json.encode((monitor.id, monitor.spec.request, monitor.spec.assertions))
        return hmac.digest(key.encode(), text, "sha256")[:DIGEST_BYTES]

    @cache
    def calendars(schedule: Schedule | None) -> bytes:
        return hmac.digest(b"", repr(schedule).encode(), "sha256")[:DIGEST_BYTES] if schedule else b""

    return {
        m.id: Definition(digest(m), m.regions, calendars(m.schedule))
        for m in monitors
        if m.is_checked and m.regions
    }


def changed(checked: Mapping[str, Definition], current: Mapping[str, Definition]) -> set[str]:
    return {key for key, new in current.items() if key not in checked or not checked[key].covers(new)}


def with_new_calendars(checked: Definitions, current: Definitions) -> set[str]:
    return {key for key, new in current.items() if checked.get(key, new).calendars != new.calendars}


def encode(definitions: Definitions) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(definitions), 1)


def decode(stored: bytes) -> Definitions:
    """A damaged record counts as empty, which costs one extra check of each monitor."""
    try:
        return msgspec.msgpack.decode(zstandard.decompress(stored), type=Definitions)
    except (zstandard.ZstdError, msgspec.DecodeError):
        return {}
