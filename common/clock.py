"""Time, as whole milliseconds since the epoch."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

Clock = Callable[[], int]

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_NUMBER = r"\d{1,12}(?:\.\d{1,6})?"
_TERM = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*")
DURATION_PATTERN = rf"{_NUMBER}|({_NUMBER}\s*([mM][sS]|[sSmMhHdD])\s*)+"
"""What `parse_duration` takes, in a form that JSON Schema shares with Python."""


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


def floor(at: int, step: int) -> int:
    return at - at % step


def iso(at: int) -> str:
    return datetime.fromtimestamp(at / SECOND, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_duration(text: str) -> int:
    """Read `10s`, `1h30m` or a bare number of milliseconds. Raises ValueError."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        return round(float(cleaned))
    if not cleaned or _TERM.sub("", cleaned):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 10s, 5m or 1h")
    return round(sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(cleaned)))


def format_duration(ms: int) -> str:
    """The two largest units of a duration, such as `1h30m`."""
    parts: list[str] = []
    for unit, size in _UNITS.items():
        count, ms = divmod(ms, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
