"""Counts the checks that should have been heard of by now, long before the ledger writes them off."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import compress

from common.clock import MINUTE, SECOND, floor
from scheduler.state.progress import OUTSTANDING, BatchProgress, Key, Roster

SLACK = 15 * SECOND
"""For the pauses between attempts, and for the verdict to arrive."""


def count_overdue(
    batches: Mapping[Key, BatchProgress], now: int, limit_of: Callable[[str], int], stopped: Collection[str]
) -> Counter[tuple[str, int]]:
    """By region and minute. A check is overdue after its time limit, or at once in a `stopped` region."""

    @cache
    def deadlines(roster: Roster, is_stopped: bool) -> tuple[list[int], int]:
        each = [offset + (0 if is_stopped else limit_of(id_) + SLACK) for id_, offset in roster.starts]
        return each, max(each)

    counts: Counter[tuple[str, int]] = Counter()
    for (cron, region), progress in batches.items():
        if cron < now and (unheard := progress.states.count(OUTSTANDING)):
            each, latest = deadlines(progress.roster, region in stopped)
            if latest >= (age := now - cron):
                unheard = sum(map(age.__gt__, compress(each, progress.unheard())))
            counts[region, floor(cron, MINUTE)] += unheard
    return counts
