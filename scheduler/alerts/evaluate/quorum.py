"""What the regions' votes add up to. Pure functions.

Votes are compared within a round: the checks of one monitor that share a `cronTimestamp`. A round is
decided only once no vote still awaited could change it, so the order of arrival does not matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from scheduler.config.model import AlertRule

UP, DEGRADED, DOWN = range(3)
LEVELS = {"success": UP, "degraded": DEGRADED, "error": DOWN}


class Round(Struct, gc=False):
    """Sets of regions are bit masks, so a million votes take little room and a repeat changes nothing."""

    cron: int
    due: int
    closes: int
    """When to stop waiting for the regions that have not voted."""
    awaited: int
    void: int = 0
    """Regions that were suspected of an outage of their own."""
    partial: bool = False
    """It began before the scheduler did, so a region that seems silent may have voted already."""
    heard: int = 0
    errors: int = 0
    slow: int = 0
    level: int | None = None
    interrupted: bool = False
    """The scheduler has stopped listening since, so the round no longer shows who is reporting."""
    observed: bool = False
    """It has been decided, and counted as observed time."""
    on_demand: bool = False


class Shift(NamedTuple):
    level: int
    began: Round


def votes_needed(votes: Round, regions: int, quorum: int | None) -> int:
    """Return how many regions must agree in this round."""
    eligible = regions & ~votes.void
    if quorum is None:
        return ((votes.heard | votes.awaited) & eligible).bit_count() // 2 + 1
    return min(quorum, eligible.bit_count())


def round_level(votes: Round, regions: int, quorum: int | None) -> int | None:
    """Return the round's level, or None if too few regions have voted to tell."""
    eligible = regions & ~votes.void
    heard = votes.heard & eligible
    reporting = (heard | votes.awaited & eligible).bit_count()
    needed = votes_needed(votes, regions, quorum)
    if reporting < needed:
        reporting = eligible.bit_count()  # the silent regions could tip it either way
    if not heard:
        return None
    unsure = reporting - heard.bit_count()
    errors = (votes.errors & eligible).bit_count()
    if errors >= needed:
        return DOWN
    unwell = errors + (votes.slow & eligible).bit_count()
    if unwell + unsure < needed:
        return UP
    return DEGRADED if unwell >= needed > errors + unsure else None


def shift(
    rounds: Sequence[Round], current: int, settled: int, rule: AlertRule, interval: int
) -> Shift | None:
    """Return the change of status, if any, that the newest rounds call for. `rounds` is oldest first."""
    streak: list[int] = []
    newer = None
    for votes in reversed(rounds):
        if votes.cron <= settled or votes.level == current:
            break
        if newer and votes.partial and newer.cron - votes.cron > interval:
            break  # a round that agreed with the status is not saved, and may have come between
        newer = votes
        if votes.level is None:
            continue
        worse = votes.level > current
        if streak and worse != (streak[0] > current):
            break
        streak.append(votes.level)
        if len(streak) >= (rule.failures if worse else rule.recoveries):
            return Shift(min(streak) if worse else max(streak), votes)
    return None
