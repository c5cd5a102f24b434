"""Which batches a jump of the clock closes, and with what accounts. Pure functions."""

from collections.abc import Mapping

from common.clock import MINUTE, floor
from scheduler.state.progress import Key, Summary


def too_late(batches: Mapping[Key, Summary], *, was_slow: bool) -> list[Key]:
    """The latest batches, if a slow clock made them too late for every checker.

    Those that are still outstanding count only if the clock is known to have been slow, not now fast.
    """
    last_run = max((cron for (cron, _), summary in batches.items() if summary.ran), default=0)
    return [
        key
        for key, summary in batches.items()
        if key[0] > last_run and (was_slow or summary.missed == summary.planned)
    ]


def minutes_that_ran(batches: Mapping[Key, Summary]) -> set[int]:
    return {floor(cron, MINUTE) for (cron, _), summary in batches.items() if summary.ran}


def rewound(batches: Mapping[Key, Summary], lost_in_restart: Mapping[Key, int]) -> dict[Key, Summary]:
    """The final accounts of the batches that lie ahead of a clock that was set back.

    Minutes in which checks ran keep their accounts, less the checks that had not ended. The others
    came of a clock that was fast, and are dropped.
    """
    ran, final = minutes_that_ran(batches), {}
    for key, summary in batches.items():
        lost = min(summary.missed, lost_in_restart.get(key, 0))
        planned = summary.planned - summary.outstanding - lost
        ended = summary._replace(planned=planned, missed=summary.missed - lost, outstanding=0)
        final[key] = ended if floor(key[0], MINUTE) in ran else Summary()
    return final
