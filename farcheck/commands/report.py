"""`farcheck report`."""

import csv
import sys
from time import monotonic

from common.clock import iso, wall_clock
from common.errors import BadInput
from common.model.results import Json
from common.words import counted
from farcheck.client import Client
from farcheck.options.report import ReportOptions
from farcheck.output import print_json, print_table, say
from farcheck.values import parse_time

_PROGRESS_SECONDS = 1
_COLUMNS = ("monitorId", "region", "checks", "failed", "degraded", "uptimePercent", "p50Ms", "p95Ms", "p99Ms")
_HEADINGS = ("monitor", "region", "checks", "failed", "degraded", "uptime %", "p50 ms", "p95 ms", "p99 ms")


def report(options: ReportOptions) -> None:
    now = wall_clock()
    start, end = parse_time(options.start, now), parse_time(options.end, now)
    if end <= start:
        raise BadInput(
            "--to must be after --from; it is excluded, so one day is --from that day --to the next"
        )
    if options.as_csv and options.as_json:
        raise BadInput("choose either --csv or --json")
    lines = _fetch(Client(options), {"from": start, "to": end, "byRegion": options.by_region})
    if options.as_json:
        print_json(lines)
    elif options.as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(_COLUMNS)
        writer.writerows(map(_as_text, line.values()) for line in lines)
    elif lines:
        say(f"From {iso(start)} to {iso(end)}")
        rows = (["-" if cell is None else cell for cell in line.values()] for line in lines)
        print_table(_HEADINGS, rows, left=(0, 1))
    else:
        say(f"No checks were stored from {iso(start)} to {iso(end)}.")


def _fetch(client: Client, query: Json) -> list[Json]:
    """Fetch every page before any is printed, so that a failure prints no partial report."""
    lines: list[Json] = []
    after, told = "", monotonic()
    while after is not None:
        if monotonic() - told >= _PROGRESS_SECONDS:
            say(f"Reading the report: {counted(len(lines), 'line')} so far", aside=True)
            told = monotonic()
        page = client.call("GET", "/report", **query, after=after)
        lines += map(_flatten, page["lines"])
        after = page["next"]
    return lines


def _flatten(line: Json) -> Json:
    stats = line["stats"]
    checks, failed, latency = stats["checks"], stats["failed"], stats["latency"]
    # Rounded down, so that a monitor with any failure never shows 100.
    uptime = (checks - failed) * 1_000_000 // checks / 10_000 if checks else None
    percentiles = (round(latency[p] / 1000, 2) if latency else None for p in ("p50", "p95", "p99"))
    subject = line["monitorId"], line["region"] or "all"
    values = (*subject, checks, failed, stats["degraded"], uptime, *percentiles)
    return dict(zip(_COLUMNS, values, strict=True))


def _as_text(cell: object) -> object:
    """Quote a cell that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
