"""How numbers, times and states are written on a page."""

import re
from collections.abc import Callable
from urllib.parse import quote

from common.clock import DAY, HOUR, MINUTE, SECOND, floor, format_duration, iso
from common.words import counted
from scheduler.history.availability.figures import Times, percent
from scheduler.history.base import Tally

NOTHING = "\N{EN DASH}"
STATE_LABELS = {
    "down": "Down",
    "degraded": "Degraded",
    "unknown": "Unknown",
    "maintenance": "Maintenance",
    "up": "Up",
    "closed": "Outside hours",
    "paused": "Paused",
}
OUTCOME_STATES = {"success": "up", "degraded": "degraded", "error": "down"}
OUTCOME_LABELS = {
    "success": "Passed",
    "degraded": "Slow",
    "error": "Failed",
    "missed": "Missed",
    "refused": "Refused",
    "invalid": "Invalid",
    None: "No result yet",
}
PHASE_LABELS = {
    "dns": "DNS",
    "connect": "Connect",
    "tls": "TLS",
    "ttfb": "First byte",
    "transfer": "Transfer",
}


def millis(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    if ms >= SECOND:
        return f"{ms / SECOND:,.2f} s"
    return f"{ms:.0f} ms" if ms >= 10 or not ms else f"{ms:.{1 if ms >= 1 else 2}f} ms"


def micros(us: int | None) -> str:
    return millis(None if us is None else us / 1000)


def duration(ms: int) -> str:
    return re.sub(r"(?<=[a-z])(?=\d)", " ", format_duration(ms))


def elapsed(ms: int) -> str:
    return duration(floor(max(ms, 0), MINUTE if ms >= 10 * MINUTE else SECOND))


def uptime(tally: Tally) -> str:
    """Format the uptime, rounded down so that a monitor with any failure never shows 100%."""
    if not tally.checks:
        return NOTHING
    if not tally.failed:
        return "100%"
    return f"{(tally.checks - tally.failed) * 10_000 // tally.checks / 100:.2f}%"


def availability(times: Times) -> str:
    return _share(times.observed - times.down, times.observed)


def coverage(times: Times) -> str:
    return _share(times.observed, times.owed)


def _share(part: int, whole: int) -> str:
    """Rounded down, with a third decimal from 99.9% on."""
    if part == whole:
        return "100%" if whole else NOTHING
    places = 3 if part * 1000 >= whole * 999 else 2
    return f"{percent(part, whole, places):.{places}f}%" if part else "0%"


def downtime(ms: int) -> str:
    """A duration in its two largest units, rounded up."""
    return duration(-floor(-ms, SECOND if ms < HOUR else MINUTE if ms < DAY else HOUR))


def slo(target: float | None) -> str:
    return NOTHING if target is None else f"{target:.10g}%"


def utc(at: int) -> str:
    return f"{iso(at)[:16].replace('T', ' ')} UTC"


def without_controls(text: str) -> str:
    """Remove control characters, most of which XML cannot hold."""
    return "".join(filter(str.isprintable, text))


FILTERS: dict[str, Callable[..., str]] = {
    **{f.__name__: f for f in (millis, micros, duration, elapsed, uptime, counted, utc, iso)},
    **{f.__name__: f for f in (availability, coverage, downtime, slo, without_controls)},
    "number": "{:,}".format,
    "segment": lambda text: quote(text, safe=""),
}
