"""What availability is worked out from, and its rounding, which never flatters."""

from collections.abc import Iterable
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import astuple

from common.clock import SECOND

ENOUGH_COVERAGE = 99
"""Below this percentage, coverage is shown wherever availability is."""


class Times(Struct, gc=False):
    """Milliseconds of one range of time, for one monitor or summed over several."""

    owed: int = 0
    """The time that should have been observed."""
    observed: int = 0
    down: int = 0
    """The observed time in which it was down by quorum."""
    degraded: int = 0
    maintenance: int = 0
    """Left out of all the above."""
    down_in_maintenance: int = 0
    incidents: int = 0
    """How many times it was down. Counted only for a whole range, not for its steps."""

    @classmethod
    def sum(cls, several: Iterable["Times"]) -> "Times":
        return cls(*map(sum, zip(*map(astuple, several), strict=True)))

    @property
    def availability_percent(self) -> float | None:
        return percent(self.observed - self.down, self.observed)

    @property
    def coverage_percent(self) -> float | None:
        return percent(self.observed, self.owed)

    @property
    def poorly_covered(self) -> bool:
        return self.observed * 100 < self.owed * ENOUGH_COVERAGE

    def budget(self, slo: float) -> int:
        """The downtime that the SLO allows in the observed time."""
        return (100 - Fraction(str(slo))) * self.observed // 100

    def budget_left_seconds(self, slo: float | None) -> int | None:
        """The budget less the downtime. Negative if the SLO is missed."""
        if slo is None or not self.observed:
            return None
        return (self.budget(slo) - self.down) // SECOND

    def figures(self, slo: float | None = None) -> "Figures":
        return Figures(
            self.availability_percent,
            self.coverage_percent,
            -(-self.down // SECOND),
            self.incidents,
            slo,
            self.budget_left_seconds(slo),
            -(-self.maintenance // SECOND),
            -(-self.down_in_maintenance // SECOND),
            self.observed // SECOND,
        )


class Timeline(Struct):
    total: Times
    bars: list[Times]
    """One for each of the window's `starts`."""


class Figures(Struct, rename="camel", gc=False):
    """Availability is null if no time was observed, and coverage if none should have been."""

    availability_percent: float | None = None
    coverage_percent: float | None = None
    downtime_seconds: int | None = None
    incidents: int | None = None
    slo_percent: float | None = None
    budget_left_seconds: int | None = None
    maintenance_seconds: int | None = None
    down_in_maintenance_seconds: int | None = None
    observed_seconds: int | None = None


def percent(part: int, whole: int, places: int = 4) -> float | None:
    """Rounded down, so that only the whole is 100."""
    scale: int = 10**places
    return part * 100 * scale // whole / scale if whole else None
