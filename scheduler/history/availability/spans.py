"""Sets of time for many monitors at once.

Each monitor has a lane of its own on one number line, so one operation on sorted arrays serves them all.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from common.clock import DAY
from scheduler.history.sql.samples import Array

LANE = 50_000 * DAY
"""The length of a lane, which is from 1970 to 2106. A point is `LANE * monitor's number + time`."""


@dataclass(frozen=True)
class Spans:
    edges: Array
    """Starts and ends in turn, strictly increasing. A span includes its start and not its end."""

    @classmethod
    def of(cls, starts: Array, ends: Array) -> "Spans":
        """Return the union of spans, which may be in any order, overlap or be empty."""
        filled = starts < ends
        starts, ends = np.sort(starts[filled], kind="stable"), np.sort(ends[filled], kind="stable")
        apart = np.ones(len(starts) + 1, bool)
        apart[1:-1] = starts[1:] > ends[:-1]
        return cls(np.column_stack([starts[apart[:-1]], ends[apart[1:]]]).ravel())

    @property
    def starts(self) -> Array:
        return self.edges[::2]

    @property
    def ends(self) -> Array:
        return self.edges[1::2]

    def __or__(self, other: "Spans") -> "Spans":
        return self._combine(other, np.logical_or) if len(other.edges) else self

    def __and__(self, other: "Spans") -> "Spans":
        return self._combine(other, np.logical_and) if len(other.edges) else other

    def __sub__(self, other: "Spans") -> "Spans":
        return self._combine(other, np.greater) if len(other.edges) else self

    def widened(self, step: int) -> "Spans":
        """Return these spans with their edges moved out to multiples of `step`, which divides a day."""
        return Spans.of(self.starts // step * step, -(-self.ends // step) * step)

    def length_before(self, points: Array) -> Array:
        """Return, for each point, the total length of what lies before it."""
        lengths = np.zeros(len(self.edges) + 1, np.int64)
        lengths[2::2] = self.ends - self.starts
        place = self.edges.searchsorted(points, "right")
        inside = (place & 1) * (points - np.append(0, self.edges)[place])
        total: Array = lengths.cumsum()[place] + inside
        return total

    def _combine(self, other: "Spans", keep: Callable[[Array, Array], Array]) -> "Spans":
        edges = np.concatenate([self.edges, other.edges])
        order = edges.argsort(kind="stable")
        edges, own = edges[order], order < len(self.edges)
        kept = keep(np.logical_xor.accumulate(own), np.logical_xor.accumulate(~own))
        last = np.append(edges[1:] != edges[:-1], True)  # Where both have an edge, the second decides.
        edges, kept = edges[last], kept[last]
        return Spans(edges[kept != np.append(False, kept[:-1])])
