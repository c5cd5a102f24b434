"""One monitor's recent rounds: which regions are awaited, and when votes expire."""

from bisect import insort
from operator import attrgetter

from common.clock import MINUTE, SECOND
from scheduler.alerts.evaluate.quorum import DEGRADED, DOWN, UP, Round, round_level
from scheduler.config.model import Monitor


class VoteWindow:
    __slots__ = ("lifetime", "missed_at", "patience", "regions", "rounds", "rule")

    def __init__(self, monitor: Monitor, regions: int) -> None:
        self.rounds: list[Round] = []
        self.missed_at = 0
        """When a region last said that it had missed the check."""
        self.configure(monitor, regions)

    def configure(self, monitor: Monitor, regions: int) -> None:
        spec = monitor.spec
        self.regions = regions
        self.rule = monitor.alert
        # Long enough for a check that starts late, as after a deployment, and then times out every time.
        self.patience = spec.timeout * spec.attempts + min(spec.interval, 5 * MINUTE) + 30 * SECOND
        self.lifetime = spec.interval + self.patience

    def find(self, cron: int) -> Round | None:
        if self.rounds and self.rounds[-1].cron == cron:  # nearly always
            return self.rounds[-1]
        for votes in self.rounds:
            if votes.cron == cron:
                return votes
        return None

    def begin(self, cron: int, due: int, now: int, *, void: int, partial: bool) -> Round:
        self._forget(now)
        awaited = self.regions if partial else self.reporting(now)
        votes = Round(cron, due, now + self.patience, awaited, void, partial)
        self.add(votes)
        return votes

    def add(self, votes: Round) -> None:
        insort(self.rounds, votes, key=attrgetter("cron"))

    def cast(self, votes: Round, region: int, level: int, current: int) -> bool:
        """Add a region's vote. True if that changed the round's result."""
        if level != current and self._overtaken(votes, region, level):
            level = current
        votes.heard |= region
        if level == DOWN:
            votes.errors |= region
        elif level == DEGRADED:
            votes.slow |= region
        before = votes.level
        if level != before:
            votes.level = round_level(votes, self.regions, self.rule.quorum)
        return votes.level != before

    def recount(self, now: int) -> None:
        """Stop waiting for regions that have been silent too long, and drop what has expired."""
        self._forget(now)
        reporting = self.reporting(now)
        for votes in self.rounds:
            if not votes.partial:
                votes.awaited = 0 if votes.closes <= now else votes.awaited & reporting
            votes.level = round_level(votes, self.regions, self.rule.quorum)

    def void(self, region: int) -> bool:
        """Ignore a region's failures and missing votes so far, for good. True if it had any."""
        affected = [votes for votes in self.rounds if votes.errors & region or not votes.heard & region]
        for votes in affected:
            votes.void |= region
        return bool(affected)

    def newest_decided(self) -> Round | None:
        return next((votes for votes in reversed(self.rounds) if votes.level is not None), None)

    def last_conclusive(self) -> int:
        """Return when the newest decided round with enough voters for a page began, or zero."""
        for votes in reversed(self.rounds):
            eligible = self.regions & ~votes.void
            needed = min(self.rule.quorum or 1, eligible.bit_count())
            if votes.level is not None and (
                votes.level != UP or (votes.heard & eligible).bit_count() >= needed
            ):
                return votes.closes - self.patience
        return 0

    def postpone(self, duration: int) -> None:
        """Extend the rounds by a time in which no vote could arrive, and await every region again."""
        for votes in self.rounds:
            votes.closes += duration
            votes.interrupted = True

    def expiry(self, votes: Round) -> int:
        """Return when the round after this one would have closed."""
        return votes.closes + self.lifetime - self.patience

    def _overtaken(self, votes: Round, region: int, level: int) -> bool:
        """Whether the region has voted differently in a newer round."""
        for newer in reversed(self.rounds):
            if newer.heard & region and newer.cron > votes.cron:
                return level != (DOWN if newer.errors & region else bool(newer.slow & region))
        return False

    def reporting(self, now: int) -> int:
        """Return the regions heard in the last closed round or since, or all if there is no such round."""
        heard = 0
        for votes in reversed(self.rounds):
            if votes.partial or votes.interrupted:
                break
            heard |= votes.heard
            if votes.closes <= now:
                return heard
        return self.regions

    def _forget(self, now: int) -> None:
        if all(self.expiry(votes) <= now for votes in reversed(self.rounds)):
            if now >= self.missed_at + self.lifetime:
                self.rounds.clear()
            # Overloaded checkers skip many rounds in a row, and those must not break a streak.
            for votes in self.rounds:
                votes.interrupted = True
        closed = sum(votes.closes <= now for votes in self.rounds)
        del self.rounds[: max(0, closed - max(self.rule.failures, self.rule.recoveries))]
