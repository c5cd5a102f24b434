"""Past rounds from Tinybird, from which availability is worked out for the time before it was recorded.

Queries are rationed, so each one serves many monitors, and rounds come run-length encoded.
"""

from itertools import islice

import numpy as np

from common.clock import DAY, Clock
from scheduler.history.cache import Cache, daily_limit
from scheduler.history.sql.reads import NO_ROUNDS, Rounds
from scheduler.history.tinybird import RoundSeries, TinybirdHistory

ROWS_A_QUERY = 2_000_000
QUERIES_A_DAY = 200
"""A fifth of the free plan's. Failed ones count too, so a store that keeps failing is asked ever less."""


class TinybirdRounds:
    """Its methods raise Unavailable. Monitors are best asked for in order."""

    def __init__(self, history: TinybirdHistory, clock: Clock) -> None:
        self._history = history
        self._limit = daily_limit(QUERIES_A_DAY, clock)
        self._sizes: Cache[None, dict[str, int]] = Cache(clock, lifetime=DAY, size=1)
        self._batches: Cache[tuple[str, int, int], list[RoundSeries]] = Cache(clock, lifetime=DAY, size=1)
        self._fetched: dict[str, list[RoundSeries]] = {}

    async def monitors_after(self, after: str, limit: int) -> list[str]:
        return list(islice((key for key in await self._row_counts() if key > after), limit))

    async def rounds(self, monitor_id: str, start: int, end: int) -> Rounds:
        if monitor_id not in self._fetched:
            await self._fetch_from(monitor_id, start, end)
        return _decode(self._fetched.pop(monitor_id, []))

    async def _row_counts(self) -> dict[str, int]:
        async def fetch(_: object) -> list[dict[str, int]]:
            return [await self._history.row_counts()]

        return (await self._sizes.get([None], fetch, self._limit))[0]

    async def _fetch_from(self, first: str, start: int, end: int) -> None:
        """Fetch this monitor's rounds, and those of as many that follow it as suit one query."""
        last, rows = first, 0
        for key, count in (await self._row_counts()).items():
            rows += count if key >= first else 0
            if key > first and rows <= ROWS_A_QUERY:
                last = key

        async def fetch(_: object) -> list[list[RoundSeries]]:
            return [await self._history.round_series(first, last, start, end)]

        [round_series] = await self._batches.get([(first, start, end)], fetch, self._limit)
        self._fetched = {key: [] for key in await self._row_counts() if first <= key <= last}
        for series in round_series:
            self._fetched.setdefault(series.monitor, []).append(series)


def _decode(round_series: list[RoundSeries]) -> Rounds:
    if not round_series:
        return NO_ROUNDS
    columns = np.array([(s.rounds, s.first, s.gap, s.heard, s.failed) for s in round_series], np.int64).T
    sizes = columns[0]
    first, gap, heard, failed = columns[1:].repeat(sizes, axis=1)
    place = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    return Rounds(first + gap * place, heard, failed)
