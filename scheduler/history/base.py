"""The interface for reading stored checks, and the types that it returns.

Only scheduled checks count, each at its `cronTimestamp`. A range includes its start and excludes its end.
"""

from collections.abc import Sequence
from typing import Protocol, Self

from msgspec import Struct

from common.clock import DAY, HOUR, MINUTE, floor
from common.errors import BadInput
from common.model.results import Row

PHASES = ("dns", "connect", "tls", "ttfb", "transfer")
PERCENTS = (50, 95, 99)
GROWTH = 1.02
"""Durations are counted in bins, each this much wider than the last, so a percentile is within 1%."""
MAX_STEPS = 400
RECENT_FAILURES = 20

_STEPS = ((2 * HOUR, MINUTE), (12 * HOUR, 5 * MINUTE), (7 * DAY, HOUR))


class Window(Struct, frozen=True):
    """A range of time, cut into equal steps from its start."""

    start: int
    end: int
    step: int

    def __post_init__(self) -> None:
        if self.end <= self.start:
            raise BadInput("a time range must end after it starts")
        if not 0 < self.end - self.start <= self.step * MAX_STEPS:
            raise BadInput(f"a time range can be cut into at most {MAX_STEPS} steps")

    @classmethod
    def last(cls, span: int, now: int, step: int | None = None) -> Self:
        """Whole UTC steps, of which the last holds `now`. Such windows read fastest, and can be cached."""
        step = step or next((step for longest, step in _STEPS if span <= longest), DAY)
        end = floor(now, step) + step
        return cls(floor(end - span, step), end, step)

    @property
    def starts(self) -> range:
        return range(self.start, self.end, self.step)


class Tally(Struct, rename="camel", kw_only=True, gc=False):
    checks: int = 0
    failed: int = 0
    degraded: int = 0
    retried: int = 0
    """The checks that did not fail, but needed more than one attempt."""

    def tally(self) -> "Tally":
        """These counts, without what a subclass adds."""
        return Tally(checks=self.checks, failed=self.failed, degraded=self.degraded, retried=self.retried)


class Percentiles(Struct, gc=False):
    """Microseconds, by nearest rank."""

    p50: int
    p95: int
    p99: int


class Stats(Tally, kw_only=True):
    latency: Percentiles | None = None
    """None when the target never answered."""
    phases: dict[str, Percentiles] = {}
    """Those of PHASES that took place, in that order."""


class Series(Struct):
    total: Stats
    steps: list[Stats]
    """One for each of the window's `starts`."""


class MonitorHistory(Struct):
    overall: Series
    regions: dict[str, Series]
    """The regions that have checks, by name. Their steps carry no phases: ask for one region to get those."""
    failures: list[Row]
    """The latest RECENT_FAILURES of the window, newest first."""


class Uptime(Struct):
    total: Tally
    bars: list[Tally]
    """One for each of the window's `starts`."""

    @classmethod
    def of(cls, bars: list[Tally]) -> Self:
        total = Tally(
            checks=sum(bar.checks for bar in bars),
            failed=sum(bar.failed for bar in bars),
            degraded=sum(bar.degraded for bar in bars),
            retried=sum(bar.retried for bar in bars),
        )
        return cls(total, bars)


class ReportLine(Struct, rename="camel"):
    monitor_id: str
    region: str | None
    """None for all regions together."""
    stats: Stats
    """Without phases."""


class ReportPage(Struct):
    """Whole monitors, sorted by monitor and region. A page may be empty without being the last."""

    lines: list[ReportLine]
    next: str | None
    """The `after` that gives the next page. None on the last."""


class History(Protocol):
    """Methods raise Unavailable when the store cannot answer. Results may be shared: do not edit them."""

    async def monitor(self, monitor_id: str, window: Window, region: str | None = None) -> MonitorHistory:
        """Everything on one monitor's page, for all regions or for one."""

    async def uptime(self, monitor_ids: Sequence[str], window: Window) -> dict[str, Uptime]:
        """An entry for each monitor asked for, even one with no checks."""

    async def report(self, start: int, end: int, *, by_region: bool = False, after: str = "") -> ReportPage:
        """The monitors with checks in the range whose ids follow `after`, as many as suit the store."""

    async def preflight_rows(self, monitor_id: str) -> int:
        """How many rows of this monitor have the trigger `preflight`. Never cached."""


def bin_middle(code: int) -> int:
    """The duration that stands for a bin. Bin `1 + round(log(us + 1, GROWTH))` holds `us`."""
    return round(GROWTH ** (code - 1)) - 1
