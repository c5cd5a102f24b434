"""The few bytes of a check that history needs, and the arithmetic on many of them.

These layouts are on disk: changing one takes a migration.
"""

from collections.abc import Mapping, Sequence
from math import log
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.clock import HOUR
from common.model.results import Row
from scheduler.history.base import GROWTH, PERCENTS, PHASES, Percentiles, Stats, bin_middle
from scheduler.state.faults import Undecodable

Array = NDArray[Any]

DURATIONS = ("latency", *PHASES)
MEASURES = ("status", *DURATIONS)
STATUS = {"success": 1, "degraded": 2, "error": 3}
RETRIED = 3
"""Added to the status of a check that did not fail, but needed more than one attempt."""
SAMPLE = np.dtype(
    [("offset", "<u4"), ("region", "<u2"), ("status", "u1"), *((name, "<u2") for name in DURATIONS)]
)
"""`offset` is the time since the start of the hour. A duration is its bin's code, or 0 if there is none."""
BIN = np.dtype([("region", "<u2"), ("code", "<u2"), ("count", "<u4")])

_durations = attrgetter(*(f"{name}_us" for name in DURATIONS))
_MIDDLES = np.array([bin_middle(code) for code in range(1400)])


class Counts(NamedTuple):
    """Parallel arrays: how many checks had each code of one measure, in each step and region."""

    step: Array
    region: Array
    code: Array
    weight: Array


def encode_durations(micros: Array) -> Array:
    """NaN, for a duration that is absent, becomes 0."""
    codes: Array = np.nan_to_num(1 + np.rint(np.log1p(micros) / log(GROWTH)))
    return codes


def was_retried(row: Row) -> bool:
    return row.attempts > 1 and row.request_status != "error"


def pack(rows: Sequence[Row], regions: Mapping[str, int]) -> list[bytes]:
    samples = np.empty(len(rows), SAMPLE)
    samples["offset"] = [row.cron_timestamp % HOUR for row in rows]
    samples["region"] = [regions[row.region] for row in rows]
    samples["status"] = [STATUS[row.request_status] + RETRIED * was_retried(row) for row in rows]
    codes = encode_durations(np.array([_durations(row) for row in rows], float).reshape(-1, len(DURATIONS)))
    codes[codes[:, 0] == 0] = 0
    for name, column in zip(DURATIONS, codes.T, strict=True):
        samples[name] = column
    packed: list[bytes] = samples.view(f"V{SAMPLE.itemsize}").tolist()
    return packed


def unpack(blocks: Sequence[tuple[int, bytes]], layout: np.dtype[Any]) -> tuple[Array, Array]:
    """Join (start, data) pairs into one array, and give each item its block's start."""
    sizes, items = unpack_column(blocks, 1, layout)
    return integers(blocks, 0).repeat(sizes), items


def unpack_column(rows: Sequence[Any], column: int, layout: np.dtype[Any]) -> tuple[Array, Array]:
    """Return how many items each row has in a column of data, and all of them as one array."""
    data = list(map(itemgetter(column), rows))
    sizes, spare = np.divmod(np.fromiter(map(len, data), np.int64, len(data)), layout.itemsize)
    if spare.any():
        raise Undecodable(data[spare.argmax()], "a block of history is cut short")
    return sizes, np.frombuffer(b"".join(data), layout)


def integers(rows: Sequence[Any], column: int) -> Array:
    return np.fromiter(map(itemgetter(column), rows), np.int64, len(rows))


def histogram(samples: Array, measure: str) -> bytes:
    keys, counts = np.unique(samples["region"].astype(np.uint32) << 16 | samples[measure], return_counts=True)
    return _bins(keys, counts).tobytes()


def histograms(counts: Counts, steps: int) -> list[bytes]:
    """Sum the counts into one histogram for each step."""
    keys, place = np.unique(
        counts.step << 32 | counts.region.astype(np.int64) << 16 | counts.code, return_inverse=True
    )
    bins = _bins(keys, np.bincount(place, counts.weight))
    return [own.tobytes() for own in np.split(bins, keys.searchsorted(np.arange(1, steps) << 32))]


def summarise(measures: Mapping[str, Counts], group: Mapping[str, Array], groups: int) -> list[Stats]:
    """Stats for each of `groups` groups. `group` places the entries of each measure that is wanted."""
    tables = {name: _table(measures[name], members, groups) for name, members in group.items()}
    statuses = tables.pop("status")
    stats = [
        Stats(
            checks=success + degraded + failed + retried + retried_degraded,
            failed=failed,
            degraded=degraded + retried_degraded,
            retried=retried + retried_degraded,
        )
        for _, success, degraded, failed, retried, retried_degraded in statuses.astype(np.int64).tolist()
    ]
    for name, table in tables.items():
        for index, found in _percentiles(table):
            if name == "latency":
                stats[index].latency = found
            else:
                stats[index].phases[name] = found
    return stats


def _bins(keys: Array, counts: Array) -> Array:
    """A key's lowest 16 bits are a code, and the next 16 a region."""
    bins = np.empty(len(keys), BIN)
    bins["region"], bins["code"], bins["count"] = keys >> 16 & 0xFFFF, keys & 0xFFFF, counts
    return bins


def _table(counts: Counts, group: Array, groups: int) -> Array:
    """A row for each group, and a column for each code."""
    width = int(counts.code.max(initial=STATUS["degraded"] + RETRIED)) + 1
    return np.bincount(group * width + counts.code, counts.weight, groups * width).reshape(groups, width)


def _percentiles(table: Array) -> list[tuple[int, Percentiles]]:
    """Find every group's percentiles with one search of a running total, which overwrites the table."""
    width = table.shape[1]
    table[:, 0] = 0
    running = np.cumsum(table.ravel(), out=table.ravel())
    before = running[::width]
    sizes = running[width - 1 :: width] - before
    (filled,) = sizes.nonzero()
    ranks = before[filled, None] + np.ceil(sizes[filled, None] * PERCENTS / 100)
    values = _MIDDLES[running.searchsorted(ranks) % width]
    return [(index, Percentiles(*row)) for index, row in zip(filled.tolist(), values.tolist(), strict=True)]
