"""`farcheck report`."""

import sys
from datetime import datetime, tzinfo
from time import monotonic

from common.clock import SECOND, wall_clock
from common.errors import BadInput
from common.model.results import Json
from common.words import counted
from common.zones import parse_zone
from farcheck.client import Client
from farcheck.options.report import ReportOptions
from farcheck.output import print_json, print_table, say
from farcheck.values import parse_time
from scheduler.history.report_table import (
    CHECK_COLUMNS,
    FIGURE_COLUMNS,
    columns,
    flatten,
    month_named,
    month_range,
    write_csv,
)

_PROGRESS_SECONDS = 1
_HEADINGS = {
    "monitorId": "monitor",
    "uptimePercent": "uptime %",
    **{f"{p}Ms": f"{p} ms" for p in ("p50", "p95", "p99")},
    "availabilityPercent": "availability %",
    "coveragePercent": "coverage %",
    "downtimeSeconds": "down s",
    "sloPercent": "SLO %",
    "budgetLeftSeconds": "budget left s",
    "maintenanceSeconds": "maintenance s",
    "downInMaintenanceSeconds": "of it down s",
}
_ONLY_IF_USED = (
    "sloPercent",
    "budgetLeftSeconds",
    "maintenanceSeconds",
    "downInMaintenanceSeconds",
    "retried",
)


def report(options: ReportOptions) -> None:
    zone = parse_zone(options.timezone)
    start, end = _range(options, zone)
    if options.as_csv and options.as_json:
        raise BadInput("choose either --csv or --json")
    if options.by_region and (options.by == "tag" or options.no_checks):
        raise BadInput(
            "--by-region lists each monitor's checks, so it goes with neither --by tag nor --no-checks"
        )
    query = {"from": start, "to": end, "by": options.by, "tag": options.tag or ""}
    query |= {
        "monitor": options.monitor or "",
        "byRegion": options.by_region,
        "checks": not options.no_checks,
    }
    rows = flatten(_fetch(Client(options), query), options.by)
    span = f"{_local(start, zone)} to {_local(end, zone)}"
    if options.as_json:
        print_json(rows)
    elif options.as_csv:
        write_csv(sys.stdout, rows, options.by)
    elif rows:
        say(f"From {span}")
        _print(rows, options)
    if not rows:
        say(f"{_why_empty(options)} from {span}.", aside=options.as_json or options.as_csv)


def _why_empty(options: ReportOptions) -> str:
    if options.monitor:
        return f"No monitor with that id{' and tag' if options.tag else ''} was active"
    if options.tag or options.by == "tag":
        return f"No monitor with {'that' if options.tag else 'a'} tag was active"
    return "No checks were stored"


def _range(options: ReportOptions, zone: tzinfo) -> tuple[int, int]:
    now = wall_clock()
    if options.month is not None:
        if options.start or options.end:
            raise BadInput("choose either --month, or --from and --to")
        return month_range(month_named(options.month, zone, now), zone)
    start, end = (
        parse_time(text, now, zone=zone) for text in (options.start or "-24h", options.end or "now")
    )
    if end <= start:
        raise BadInput(
            "--to must be after --from; it is excluded, so one day is --from that day --to the next"
        )
    return start, end


def _local(at: int, zone: tzinfo) -> str:
    return datetime.fromtimestamp(at // SECOND, zone).isoformat().replace("+00:00", "Z")


def _fetch(client: Client, query: Json) -> list[Json]:
    """Fetch every page before any is printed, so that a failure prints no partial report."""
    lines: list[Json] = []
    after, told, partial = "", monotonic(), False
    while after is not None:
        if monotonic() - told >= _PROGRESS_SECONDS:
            say(f"Reading the report: {counted(len(lines), 'line')} so far", aside=True)
            told = monotonic()
        page = client.call("GET", "/report", **query, after=after)
        lines += page["lines"]
        after, partial = page["next"], partial or page["partial"]
    if partial:
        say(
            "Availability may be incomplete: the time before the upgrade is still being worked out.",
            aside=True,
        )
    return lines


def _print(rows: list[Json], options: ReportOptions) -> None:
    """A table leaves out the columns that have nothing to say, to fit more terminals."""
    unused = {"observedSeconds", *(name for name in _ONLY_IF_USED if not any(row[name] for row in rows))}
    if "sloPercent" not in unused:
        unused.discard("budgetLeftSeconds")
    if options.by_region:
        unused.update(FIGURE_COLUMNS)
    if options.by == "tag":
        unused.update(("region", "p50Ms", "p95Ms", "p99Ms"))
    if options.no_checks:
        unused.update(("region", *CHECK_COLUMNS))
    names = [name for name in columns(options.by) if name not in unused]
    cells = (["-" if row[name] is None else row[name] for name in names] for row in rows)
    print_table([_HEADINGS.get(name, name) for name in names], cells, left=(0, int("region" in names)))
