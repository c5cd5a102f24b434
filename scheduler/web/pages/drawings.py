"""The numbers behind uptime bars, charts, waterfalls and badges."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar
from unicodedata import east_asian_width

import msgspec

from common.clock import SECOND
from common.model.results import Json, Row
from common.model.step_results import StepResult, steps_of
from common.words import counted
from scheduler.history.availability.figures import Times
from scheduler.history.base import PERCENTS, PHASES, MonitorHistory, Percentiles, Tally, Window
from scheduler.web.pages.formats import PHASE_LABELS, availability, coverage, downtime

T = TypeVar("T")

BAD_SHARE = 0.1
"""A bar is down with this share of its checks failed, and degraded with this share slow or retried."""


def bar(tally: Tally) -> tuple[str, str]:
    """Return an uptime bar's grade and its label."""
    if not tally.checks:
        return "missing", "no data"
    checks = counted(tally.checks, "check")
    if tally.failed:
        grade = "down" if tally.failed >= tally.checks * BAD_SHARE else "degraded"
        return grade, f"{tally.failed:,} of {checks} failed"
    if tally.degraded >= tally.checks * BAD_SHARE:
        return "degraded", f"{tally.degraded:,} of {checks} slow"
    if tally.retried:
        grade = "degraded" if tally.retried >= tally.checks * BAD_SHARE else "up"
        return grade, f"{checks} passed, {tally.retried:,} only on a retry"
    return "up", f"{checks} passed"


def time_bar(times: Times) -> tuple[str, str]:
    """Return an availability bar's grade and its label. Any downtime shows, and so does a gap."""
    if not times.observed:
        if times.owed:
            return "missing", "not observed"
        return ("maintenance", "maintenance") if times.maintenance else ("missing", "not checked")
    words = [f"{availability(times)} available"]
    for name, ms in (
        ("down", times.down),
        ("degraded", times.degraded),
        ("in maintenance", times.maintenance),
    ):
        words += [f"{downtime(ms)} {name}"] if ms else []
    words += [f"{coverage(times)} coverage"] if times.poorly_covered else []
    slow = times.degraded >= times.observed * BAD_SHARE
    grade = "down" if times.down else "degraded" if slow else "partly" if times.poorly_covered else "up"
    return grade, ", ".join(words)


def charts(history: MonitorHistory, window: Window, percent: int) -> dict[str, Json]:
    """Latency in milliseconds, with None where there is no data so that the line breaks there."""
    steps = history.overall.steps

    def line(points: Iterable[Percentiles | None], percent: int) -> list[float | None]:
        return [getattr(point, f"p{percent}") / 1000 if point else None for point in points]

    def chart(lines: Mapping[str, list[float | None]]) -> Json:
        return {"times": [start // SECOND for start in window.starts], "lines": list(lines.items())}

    return {
        "overall": chart({f"p{p}": line((s.latency for s in steps), p) for p in PERCENTS}),
        "regions": chart(
            {name: line((s.latency for s in own.steps), percent) for name, own in history.regions.items()}
        ),
        "phases": chart(
            {
                PHASE_LABELS[phase]: line((s.phases.get(phase) for s in steps), percent)
                for phase in history.overall.total.phases
            }
        ),
    }


class Stretch(NamedTuple):
    """One phase of a waterfall. `left` and `width` are percentages."""

    phase: str
    us: int
    left: float
    width: float


def _phases(row: Row) -> dict[str, int]:
    return {phase: us for phase in PHASES if (us := getattr(row, f"{phase}_us")) is not None}


def waterfall(row: Row, beside: Sequence[Row]) -> list[Stretch]:
    """Lay out a row's phases, to the scale of the slowest row beside it."""
    scale = 100 / max(1, *(sum(_phases(other).values()) for other in [row, *beside]))
    return _lay_out(_phases(row), scale, 0.0)[0]


class DrawnStep(NamedTuple):
    result: StepResult
    stretches: list[Stretch]


def drawn_steps(row: Row) -> list[DrawnStep]:
    """Lay out a monitor's steps, each beginning where the one before it ended."""
    steps = steps_of(row)
    scale = 100 / max(1, sum(us for step in steps for us in step.phases().values()))
    drawn, left = [], 0.0
    for step in steps:
        stretches, left = _lay_out(step.phases(), scale, left)
        drawn.append(DrawnStep(step, stretches))
    return drawn


def _lay_out(phases: Mapping[str, int], scale: float, left: float) -> tuple[list[Stretch], float]:
    """Place phases one after another from `left`. Also returns where the last one ends."""
    stretches = []
    for phase, us in phases.items():
        stretches.append(Stretch(phase, us, round(left, 2), round(max(us * scale, 0.4), 2)))
        left = min(left + us * scale, 99.6)
    return stretches, left


def text_width(text: str) -> int:
    """Estimate the width in pixels. A badge stretches its text to fit."""
    return sum(11 if east_asian_width(c) in "WF" else 4 if c in " .,:fijlrtI" else 7 for c in text)


class Details(NamedTuple):
    headers: dict[str, object]
    records: dict[str, list[str]]
    assertions: list[Json]


def details(row: Row) -> Details:
    """Decode a row's JSON columns. One that has an unexpected form comes back empty."""

    def read(text: str | None, kind: type[T]) -> T:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text or "", type=kind)
        return kind()

    return Details(
        read(row.headers, dict[str, object]),
        read(row.records, dict[str, list[str]]),
        read(row.assertions, list[Json]),
    )
