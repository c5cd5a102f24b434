"""`farcheck report`."""

import csv
import sys

from common.clock import iso, wall_clock
from common.errors import BadInput
from common.results import Json
from farcheck.client import Client
from farcheck.flags import Flags, parse_time
from farcheck.output import print_json, print_table, say


def report(flags: Flags) -> None:
    now = wall_clock()
    start, end = parse_time(flags.start, now), parse_time(flags.end, now)
    if end <= start:
        raise BadInput(
            "--to must be after --from; it is excluded, so one day is --from that day --to the next"
        )
    if flags.as_csv and flags.as_json:
        raise BadInput("choose either --csv or --json")
    query = {"from": start, "to": end, "byRegion": flags.by_region}
    lines = [_flatten(line) for line in Client(flags).call("GET", "/report", **query)]
    if flags.as_json:
        print_json(lines)
    elif flags.as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(_COLUMNS)
        writer.writerows(map(_as_text, line.values()) for line in lines)
    elif lines:
        say(f"From {iso(start)} to {iso(end)}")
        headings = [
            "monitor",
            "region",
            "checks",
            "failed",
            "degraded",
            "uptime %",
            "p50 ms",
            "p95 ms",
            "p99 ms",
        ]
        print_table(
            headings, (["-" if v is None else v for v in line.values()] for line in lines), left=(0, 1)
        )
    else:
        say(f"No checks were stored from {iso(start)} to {iso(end)}.")


_COLUMNS = ("monitorId", "region", "checks", "failed", "degraded", "uptimePercent", "p50Ms", "p95Ms", "p99Ms")


def _flatten(line: Json) -> Json:
    stats = line["stats"]
    checks, failed, latency = stats["checks"], stats["failed"], stats["latency"]
    # Rounded down, so that a monitor with any failure never shows 100.
    uptime = (checks - failed) * 1_000_000 // checks / 10_000 if checks else None
    percentiles = (round(latency[p] / 1000, 2) if latency else None for p in ("p50", "p95", "p99"))
    values = (
        line["monitorId"],
        line["region"] or "all",
        checks,
        failed,
        stats["degraded"],
        uptime,
        *percentiles,
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
