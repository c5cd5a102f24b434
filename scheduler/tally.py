"""How each planned check of one round has ended so far."""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
import zstandard

from common.results import Outcome, Verdict
from scheduler.planner import Entry

# A check's state only rises, so verdicts may repeat or come in any order, and a result always
# replaces a write-off.
UNPLANNED, OUTSTANDING, MISSED, INVALID, REFUSED, DONE = range(6)
_STATES: dict[Outcome, int] = {
    "success": DONE,
    "degraded": DONE,
    "error": DONE,
    "missed": MISSED,
    "refused": REFUSED,
    "invalid": INVALID,
}


class Roster:
    """The active monitors in order of start. Every round planned from one monitor file shares it, and
    so needs only a byte for each check."""

    def __init__(self, starts: Sequence[tuple[str, int]]) -> None:
        self.starts = starts
        self.positions = {monitor_id: position for position, (monitor_id, _) in enumerate(starts)}
        self.stored = zstandard.compress(msgspec.json.encode(starts))
        self.key = hashlib.sha256(self.stored).hexdigest()[:16]

    @classmethod
    def restore(cls, stored: bytes) -> "Roster":
        return cls(msgspec.json.decode(zstandard.decompress(stored), type=list[tuple[str, int]]))


class Sums(msgspec.Struct):
    """Over the checks that are done. Lateness is in milliseconds, the others in microseconds."""

    lateness: int = 0
    worst_lateness: int = 0
    self_delay: int = 0
    worst_self_delay: int = 0
    latency: int = 0


class Tally:
    def __init__(self, roster: Roster, states: bytearray, sums: Sums, published: bool = False) -> None:
        self.roster = roster
        self.states = states
        self.sums = sums
        self.published = published

    @classmethod
    def planned(cls, roster: Roster, entries: Iterable[Entry]) -> "Tally":
        states = bytearray(len(roster.starts))
        for entry in entries:
            states[entry.position] = OUTSTANDING
        return cls(roster, states, Sums())

    def record(self, verdict: Verdict) -> bool:
        """Whether the verdict told us anything new."""
        position = self.roster.positions.get(verdict.monitor_id)
        state = _STATES[verdict.outcome]
        if position is None or not UNPLANNED < self.states[position] < state:
            return False
        self.states[position] = state
        if state == DONE:
            sums, self_delay = self.sums, verdict.self_delay_us or 0
            sums.lateness += verdict.lateness
            sums.self_delay += self_delay
            sums.latency += verdict.latency_us or 0
            if verdict.lateness > sums.worst_lateness:
                sums.worst_lateness = verdict.lateness
            if self_delay > sums.worst_self_delay:
                sums.worst_self_delay = self_delay
        return True

    def write_off(self, entries: Iterable[Entry] | None = None) -> None:
        """Count as missed those of these checks, or of all, that are outstanding."""
        if entries is None:
            self.states = self.states.replace(bytes([OUTSTANDING]), bytes([MISSED]))
            return
        for entry in entries:
            position = self.roster.positions.get(entry.id)
            if position is not None and self.states[position] == OUTSTANDING:
                self.states[position] = MISSED

    def counts(self) -> tuple[int, ...]:
        """Planned, done, missed, refused, invalid, outstanding."""
        count = self.states.count
        return len(self.states) - count(UNPLANNED), *map(count, (DONE, MISSED, REFUSED, INVALID, OUTSTANDING))

    def first_outstanding(self) -> tuple[str, int] | None:
        """Its monitor id and its offset."""
        position = self.states.find(OUTSTANDING)
        return self.roster.starts[position] if position >= 0 else None
