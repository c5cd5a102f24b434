"""The report's range and its columns, which the command and the dashboard's download share."""

import csv
import re
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import TextIO

from common.clock import SECOND
from common.errors import BadInput
from common.model.results import Json

CHECK_COLUMNS = ("checks", "failed", "degraded", "uptimePercent", "p50Ms", "p95Ms", "p99Ms")
FIGURE_COLUMNS = (
    *("availabilityPercent", "coveragePercent", "downtimeSeconds", "incidents", "sloPercent"),
    *("budgetLeftSeconds", "maintenanceSeconds", "downInMaintenanceSeconds", "observedSeconds"),
)


def month_named(text: str, zone: tzinfo, now: int) -> str:
    """Turn `this` and `last` into months such as 2031-05. Any other text is returned as it is."""
    first = datetime.fromtimestamp(now // SECOND, zone).replace(day=1)
    day = {"this": first, "last": first - timedelta(days=1)}.get(text.strip().lower())
    return f"{day:%Y-%m}" if day else text.strip()


def month_range(month: str, zone: tzinfo) -> tuple[int, int]:
    """Return the first moment of a calendar month in a zone, and that of the next month."""
    match = re.fullmatch(r"(19[7-9]\d|20\d\d)-(0[1-9]|1[0-2])", month.strip(), re.ASCII)
    if not match:
        raise BadInput(f"{month!r} is not a month from 1970 to 2099; write it like 2031-05, this or last")
    year, number = int(match[1]), int(match[2])
    first, following = (year, number), (year + number // 12, number % 12 + 1)
    start, end = (int(datetime(*each, 1, tzinfo=zone).timestamp()) * SECOND for each in (first, following))
    return max(start, 0), end


def columns(by: str) -> tuple[str, ...]:
    shared = ("region", *CHECK_COLUMNS, *FIGURE_COLUMNS, "retried")
    return ("tag", *shared, "monitors") if by == "tag" else ("monitorId", *shared)


def flatten(lines: Iterable[Json], by: str) -> list[Json]:
    """Turn lines of `/api/report` into rows that have exactly the report's columns."""
    names = columns(by)
    rows = ({**line, "region": line["region"] or "all", **_checks(line["stats"])} for line in lines)
    return [{name: row.get(name) for name in names} for row in rows]


def write_csv(file: TextIO, rows: Iterable[Json], by: str) -> None:
    writer = csv.writer(file)
    writer.writerow(columns(by))
    writer.writerows(map(_as_text, row.values()) for row in rows)


def _checks(stats: Json | None) -> Json:
    if stats is None:
        return {}
    checks, failed, latency = stats["checks"], stats["failed"], stats["latency"] or {}
    # Rounded down, so that a monitor with any failure never shows 100.
    uptime = (checks - failed) * 1_000_000 // checks / 10_000 if checks else None
    return {**stats, "uptimePercent": uptime, **{f"{p}Ms": round(us / 1000, 2) for p, us in latency.items()}}


def _as_text(cell: object) -> object:
    """Quote a text that starts like a formula, which a spreadsheet would run."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
