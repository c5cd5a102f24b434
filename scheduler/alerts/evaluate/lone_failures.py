"""Tells a target that fails from one region alone from the first signs of that region's own outage."""

from bisect import bisect_left
from collections.abc import Iterable

from common.clock import SECOND
from scheduler.alerts.evaluate.quorum import Round

LONGEST_WAIT = 200 * SECOND
"""From when the first failing check was due. The default attempts at a target that hangs take 137 s of it."""
LOOK_EVERY = SECOND
RUN = 3
"""So many lone failures with no pass between them look like an outage of the region, however short."""


def fails_alone(votes: Round, region: int) -> bool:
    """Whether the region failed in this round while most of those that were heard did not."""
    return bool(votes.errors & region) and 2 * votes.errors.bit_count() <= votes.heard.bit_count()


class RecentChecks:
    """When a region's recent checks were due, by how they ended."""

    def __init__(self, region: int, rounds: Iterable[Round]) -> None:
        self._passed: list[int] = []
        self._alone: list[int] = []
        self._shared: list[int] = []
        for votes in sorted(rounds, key=lambda votes: votes.due):
            if not votes.errors & region:
                self._passed.append(votes.due)
            elif votes.heard != region:
                (self._alone if fails_alone(votes, region) else self._shared).append(votes.due)

    def clears(self, first: int, last: int) -> bool:
        """Whether the region was well while a monitor failed there in the rounds from `first` to `last`."""
        index = bisect_left(self._passed, first)
        if index == len(self._passed):  # Nothing passes in an outage that every region sees, either.
            return _count(self._shared, first) >= RUN + _count(self._alone, first + 1) * RUN
        before, after = self._passed[index - 1] if index else 0, self._passed[index]
        return after < last or _count(self._alone, before) - _count(self._alone, after) < RUN


def _count(times: list[int], since: int) -> int:
    return len(times) - bisect_left(times, since)
