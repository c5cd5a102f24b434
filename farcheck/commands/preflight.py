"""`farcheck preflight`."""

import math
import time

import msgspec

from common.errors import BadInput
from farcheck.client import Client
from farcheck.monitors import load_monitors
from farcheck.options.fleet import PreflightOptions
from farcheck.output import print_json, print_table, progress, say
from scheduler.fleet.preflight import Report, Request
from scheduler.planning.estimates import Estimate, estimate, slots_needed

ASSUMED_DURATION_MS = 500


def preflight(options: PreflightOptions) -> int:
    config = load_monitors(options.file, need_regions=True)
    if unknown := set(options.regions) - set(config.regions):
        raise BadInput(f"{options.file} has no active monitor in {min(unknown)!r}")
    if not config.regions:
        if not any(monitor.active for monitor in config.monitors.values()):
            raise BadInput(f"{options.file} has no active monitor")
        say(
            f"Nothing to test: {options.file} has only heartbeat monitors, which need no checker.", aside=True
        )
        if options.as_json:
            print_json([{"passed": True, "topics": {}, "failures": []}])
        return 0
    client = Client(options)
    measured = {r["region"]: r["account"]["meanLatency"] for r in client.call("GET", "/fleet")["regions"]}
    needs = estimate(config.monitors.values(), options.spread_window)
    if not options.as_json:
        _print_estimate(needs, measured)
    volumes = [volume for volume in needs.volumes if volume.region in (options.regions or config.regions)]
    report = _run(client, Request(volumes, options.load, options.transport or ""))
    if options.as_json:
        print_json([{"passed": not report.failures, **msgspec.to_builtins(report), "estimate": needs}])
    else:
        _print_report(report)
    return 1 if report.failures else 0


def _run(client: Client, request: Request) -> Report:
    report = msgspec.convert(client.call("POST", "/preflights", request), Report)
    with progress("Sending a minute's volume" if request.load else "Sending preflight checks") as advance:
        while not report.finished:
            time.sleep(0.3)
            report = msgspec.convert(client.call("GET", f"/preflights/{report.id}"), Report)
            topics = report.topics.values()
            advance(sum(topic.stored for topic in topics), sum(topic.sent for topic in topics))
    return report


def _print_estimate(needs: Estimate, measured: dict[str, float | None]) -> None:
    rows = []
    for volume in needs.volumes:
        duration = measured.get(volume.region)
        rows.append(
            [
                volume.region,
                f"{volume.checks + volume.half_minute_checks:,}",
                f"{duration:.0f} ms measured" if duration else f"{ASSUMED_DURATION_MS} ms assumed",
                math.ceil(slots_needed(volume, duration or ASSUMED_DURATION_MS)),
                math.ceil(needs.slots_if_all_hang[volume.region]),
            ]
        )
    print_table(["region", "checks a minute", "duration", "slots needed", "if all hang"], rows)
    costs = ", ".join(f"{name} ${dollars:,.2f}" for name, dollars in needs.monthly_cost.items())
    say(
        f"{needs.checks_a_month:,} checks a month, billed by Pub/Sub at {needs.bytes_a_check:.0f} bytes each."
    )
    say(f"A month's queueing at list prices, before free allowances: {costs} plus its server.")
    say()


def _print_report(report: Report) -> None:
    rows = [
        [t.topic, t.transport, f"{t.sent:,}", f"{t.stored:,}", f"{t.worst_lateness} ms"]
        for _, t in sorted(report.topics.items())
    ]
    if rows:
        print_table(["topic", "transport", "sent", "stored", "worst lateness"], rows, left=(0, 1))
    for failure in report.failures:
        say(f"FAILED: {failure}", colour="red")
    if not report.failures:
        say("Passed: every topic has a live consumer, and every row reached the store.", colour="green")
