"""Notices a region in which nearly everything fails while the other regions pass."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence

from common.clock import MINUTE
from scheduler.alerts.evaluate.lone_failures import RecentChecks, fails_alone
from scheduler.alerts.evaluate.quorum import Round
from scheduler.conditions import Condition
from scheduler.config.model import Monitor

SAMPLE = 50
"""How many of the monitors checked last are looked at. Start times are hashed, so they are a fair sample."""
FEWEST = 10
SAMPLE_SPAN = MINUTE
"""Beyond the fewest, the sample goes back no further, or rare checks would delay suspicion for long."""
EVIDENCE_LASTS = 10 * MINUTE


class Region:
    __slots__ = ("bit", "recent", "suspected_since", "suspected_until")

    def __init__(self, bit: int) -> None:
        self.bit = bit
        # Far more than the sample, because the newest rounds still lack the other regions' votes.
        self.recent: deque[tuple[str, Round]] = deque(maxlen=2000)
        self.suspected_since = self.suspected_until = 0
        """Zero if it is not suspected."""

    def judge(self, now: int) -> bool:
        """Decide whether the region is an outlier. True if that changes whether it is suspected."""
        was_suspected = self.suspected_until > 0
        alone, passing, compared = self._compare(now)
        if was_suspected and compared < FEWEST:
            if now >= self.suspected_until:
                self.suspected_until = 0
        else:
            # It takes more to become suspected than to stay so, which prevents flapping.
            fewest, share = (FEWEST // 2, 0.5) if was_suspected else (FEWEST, 0.9)
            suspected = alone >= fewest and alone >= share * (alone + passing)
            self.suspected_until = now + EVIDENCE_LASTS if suspected else 0
        if not was_suspected:
            self.suspected_since = now
        return was_suspected != (self.suspected_until > 0)

    def _compare(self, now: int) -> tuple[int, int, int]:
        """Count the monitors that fail here but pass in most regions, that pass here, and in all.

        Only votes of one round are compared: the first region to report a real outage is not alone.
        """
        seen: set[str] = set()
        alone = passing = newest = 0
        for monitor_id, votes in reversed(self.recent):
            if len(seen) == SAMPLE or votes.due < now - EVIDENCE_LASTS:
                break
            if votes.heard == self.bit or monitor_id in seen:
                continue
            newest = newest or votes.due
            if len(seen) >= FEWEST and votes.due < newest - SAMPLE_SPAN:
                break
            seen.add(monitor_id)
            if not votes.errors & self.bit:
                passing += 1
            elif fails_alone(votes, self.bit):
                alone += 1
        return alone, passing, len(seen)


class Outliers:
    """Gives each region a bit for the masks in rounds, and keeps track of which are suspected."""

    def __init__(self, suspected: Mapping[str, int], now: int) -> None:
        self.regions: dict[str, Region] = {}
        self.void = self.mask(list(suspected))
        """The suspected regions, whose votes are ignored."""
        self.failing = 0
        """The regions that failed in any round voted in since they were last judged."""
        self._comparable: dict[int, Region] = {}
        """The regions that share enough monitors with others to be suspected, by bit."""
        self._recent_checks: dict[int, RecentChecks] = {}
        """Gathered at most once between two judgements."""
        for name, region in self.regions.items():
            region.suspected_since, region.suspected_until = min(suspected[name], now), now + EVIDENCE_LASTS

    def mask(self, names: Sequence[str]) -> int:
        return sum({self.regions.setdefault(name, Region(1 << len(self.regions))).bit for name in names})

    def configure(self, monitors: Iterable[Monitor]) -> None:
        shared: Counter[str] = Counter()
        for regions, count in Counter(m.regions for m in monitors if len(m.regions) > 1).items():
            shared.update(dict.fromkeys(regions, count))
        self._comparable = {r.bit: r for name, r in self.regions.items() if shared[name] >= FEWEST}

    def doubts(self, votes: Round, since: int) -> bool:
        """Whether a failing round rests on one region, which has not shown that it was well since then."""
        if not (region := self._comparable.get(votes.errors & ~votes.void)):
            return False
        if region.bit not in self._recent_checks:
            self._recent_checks[region.bit] = RecentChecks(region.bit, (each for _, each in region.recent))
        return not self._recent_checks[region.bit].clears(since, votes.due)

    def suspected(self) -> dict[str, int]:
        """Return the suspected regions, and since when."""
        return {name: each.suspected_since for name, each in self.regions.items() if each.suspected_until}

    def conditions(self) -> list[Condition]:
        cause = "nearly every check fails in {} but passes elsewhere, so its votes are ignored"
        remedy = "look at the network of the checkers in {}"
        suspected = self.suspected().items()
        return [Condition("suspected", r, since, cause.format(r), remedy.format(r)) for r, since in suspected]

    def postpone(self, duration: int) -> None:
        for name in self.suspected():
            self.regions[name].suspected_until += duration

    def judge(self, now: int) -> list[int]:
        """Judge the regions that are failing or suspected. Returns the bits of those newly suspected."""
        self._recent_checks.clear()
        in_question, self.failing = self.failing | self.void, 0
        changed = [each.bit for each in self.regions.values() if each.bit & in_question and each.judge(now)]
        self.void ^= sum(changed)
        return [bit for bit in changed if bit & self.void]
