"""What the leader knows of its standbys, so that one that could not take over is noticed beforehand."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from common.clock import SECOND, Clock
from scheduler.conditions import Condition

FORGET_AFTER = 30 * SECOND
UNREACHABLE_AFTER = 20 * SECOND
MAX_STANDBYS = 64


class Report(NamedTuple):
    """What a standby says of itself."""

    holder: str
    url: str
    digests: dict[str, str]
    """Of each setting that schedulers must share."""


def digests(secrets: Mapping[str, str], leader_holder: str) -> dict[str, str]:
    """They are keyed with the leader's id, so they say nothing to anyone else or to the next leader."""
    key = leader_holder.encode()
    return {
        name: hmac.digest(key, f"{name}={value}".encode(errors="surrogateescape"), "sha256").hex()
        for name, value in secrets.items()
    }


@dataclass
class _Standby:
    report: Report
    heard_at: int
    reached_at: int


class Standbys:
    def __init__(self, own_digests: dict[str, str], clock: Clock) -> None:
        self._own_digests = own_digests
        self._clock = clock
        self._known: dict[str, _Standby] = {}

    def hear(self, report: Report) -> None:
        now = self._clock()
        if standby := self._live().get(report.holder):
            standby.heard_at = now
        elif len(self._known) < MAX_STANDBYS:
            self._known[report.holder] = _Standby(report, now, now)

    def note_reached(self, report: Report) -> None:
        if standby := self._known.get(report.holder):
            standby.reached_at = self._clock()

    def reports(self) -> list[Report]:
        return [standby.report for standby in self._live().values()]

    def conditions(self) -> Iterator[Condition]:
        for standby in self._live().values():
            url, theirs = standby.report.url, standby.report.digests
            names = [name for name, own in self._own_digests.items() if theirs.get(name) != own]
            faults = [f"has a different {' and '.join(names)} from the leader's"] if names else []
            remedies = [f"start every scheduler with the same {' and '.join(names)}"] if names else []
            # Only while it is heard from, or one that has stopped would seem to have a wrong URL.
            if standby.heard_at - standby.reached_at > UNREACHABLE_AFTER:
                faults.append("cannot be reached at that ADVERTISE_URL")
                remedies.append("give it an ADVERTISE_URL of its own that the other schedulers can reach")
            if faults:
                cause = f"the standby at {url} {', and '.join(faults)}"
                yield Condition("standby", url, self._clock(), cause, ", and ".join(remedies))

    def _live(self) -> dict[str, _Standby]:
        """One that answers is kept, since a stopping leader hears no reports but has copies to send."""
        now = self._clock()
        self._known = {
            key: s
            for key, s in self._known.items()
            if abs(now - max(s.heard_at, s.reached_at)) < FORGET_AFTER
        }
        return self._known
