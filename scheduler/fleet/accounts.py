"""Adds batches up into accounts, for each region or for each region and minute."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import msgspec

from common.clock import MINUTE, floor
from scheduler.state.progress import Key, Summary


class Account(msgspec.Struct, rename="camel"):
    """Times are in milliseconds; the means are over the checks that were probed."""

    region: str
    minute: int
    """The first minute that it covers."""
    planned: int = 0
    done: int = 0
    missed: int = 0
    refused: int = 0
    invalid: int = 0
    outstanding: int = 0
    overdue: int = 0
    """Those of the outstanding that should have been heard of by now."""
    mean_lateness: float | None = None
    worst_lateness: int = 0
    mean_self_delay: float | None = None
    worst_self_delay: float = 0
    mean_latency: float | None = None
    probed: int = 0
    """Unlike `done`, this includes the checks whose rows are not stored yet."""


def add_up(batches: Mapping[Key, Summary], by: Literal["region", "minute"]) -> list[Account]:
    groups: defaultdict[tuple[str, int], list[Summary]] = defaultdict(list)
    first: dict[str, int] = {}
    for (cron_timestamp, region), summary in sorted(batches.items()):
        if summary.planned:
            minute = floor(cron_timestamp, MINUTE)
            groups[region, minute if by == "minute" else first.setdefault(region, minute)].append(summary)
    return [_account(region, minute, summaries) for (region, minute), summaries in sorted(groups.items())]


def _account(region: str, minute: int, summaries: list[Summary]) -> Account:
    total = Summary(*map(sum, zip(*summaries, strict=True)))
    return Account(
        region,
        minute,
        planned=total.planned,
        done=total.done,
        missed=total.missed,
        refused=total.refused,
        invalid=total.invalid,
        outstanding=total.outstanding,
        mean_lateness=total.lateness / total.probed if total.probed else None,
        worst_lateness=max(summary.worst_lateness for summary in summaries),
        mean_self_delay=total.self_delay / total.probed / 1000 if total.probed else None,
        worst_self_delay=max(summary.worst_self_delay for summary in summaries) / 1000,
        mean_latency=total.latency / total.answered / 1000 if total.answered else None,
        probed=total.probed,
    )
