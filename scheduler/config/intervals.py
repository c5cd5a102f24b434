"""Sets of time, as sorted intervals that do not touch. An interval includes its start and not its end."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter

Interval = tuple[int, int]
Intervals = tuple[Interval, ...]

FOREVER = 2**62

_end = itemgetter(1)


def union(intervals: Iterable[Interval]) -> Intervals:
    """Sort any intervals, join those that touch and drop the empty ones."""
    joined: list[Interval] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return tuple(joined)


def following(intervals: Sequence[Interval], at: int) -> Interval:
    """Return the interval that holds `at`, or else the next. After the last, both ends are FOREVER."""
    index = bisect_right(intervals, at, key=_end)
    return intervals[index] if index < len(intervals) else (FOREVER, FOREVER)


def within(intervals: Sequence[Interval], start: int, end: int) -> Intervals:
    """Return the parts that lie between two times."""
    parts = []
    for index in range(bisect_right(intervals, start, key=_end), len(intervals)):
        first, last = max(intervals[index][0], start), min(intervals[index][1], end)
        if first >= last:
            break
        parts.append((first, last))
    return tuple(parts)


def without(intervals: Sequence[Interval], holes: Sequence[Interval]) -> Intervals:
    parts = []
    for start, end in intervals:
        edges = [start, *(edge for hole in within(holes, start, end) for edge in hole), end]
        parts += [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    return tuple(parts)
