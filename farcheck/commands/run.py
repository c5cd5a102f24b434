"""`farcheck run`."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import click

from checker.pipeline.capacity import Capacity
from checker.probes import Probes
from checker.service import Checker, CheckerSettings
from common.clock import MINUTE, wall_clock
from common.errors import BadInput
from common.model.check import COMMAND
from common.model.packs import Header
from common.model.results import Result
from common.model.spec import Spec
from common.settings import ProbeSettings
from common.words import counted
from farcheck.monitors import load_monitors
from farcheck.options.checks import RunOptions
from farcheck.output import outcome_line, print_json, progress, say
from farcheck.waterfall import print_steps
from scheduler.config.model import Monitor
from scheduler.config.problems import suggest

MS_BETWEEN_STARTS = 1
"""On average. Starting them all at once would measure the queue at the target."""
_JOBS_CALL = "a job calls `farcheck up` or `farcheck scheduler`"


async def check_here(
    specs: Sequence[Spec], settings: ProbeSettings, max_active: int, on_result: Callable[[Spec, Result], None]
) -> None:
    """Run each spec once, through the checker's own pipeline, and store nothing."""
    max_active = Capacity().cap(max_active, needed=len(specs))
    probes = Probes(settings)
    pipeline = Checker(CheckerSettings("local", max_active), probes, None, None, wall_clock).pipeline
    header = Header("local", wall_clock(), min(MS_BETWEEN_STARTS * (len(specs) - 1), MINUTE), "api")

    async def check(spec: Spec) -> None:
        on_result(spec, await pipeline.check(header, spec, COMMAND))

    try:
        await asyncio.gather(*map(check, specs))
    finally:
        await pipeline.stop(0)
        await probes.close()


def as_json(monitor_id: str, result: Result) -> object:
    return result.row or {"monitorId": monitor_id, "requestStatus": result.outcome, "message": result.problem}


def exit_status(outcomes: Counter[str]) -> int:
    return 2 if outcomes["refused"] else 1 if outcomes.keys() - {"success", "degraded"} else 0


def _selected(monitors: Mapping[str, Monitor], options: RunOptions) -> list[Spec]:
    """The monitors that are named, active or not, and the active ones with any of the tags."""
    ids, tags = set(options.monitors), set(options.tags)
    active = {key: monitor for key, monitor in monitors.items() if monitor.active}
    if unknown := sorted(ids - monitors.keys()):
        raise BadInput(f"{options.file} has no monitor {unknown[0]!r}{suggest(unknown[0], monitors)}")
    known = sorted({tag for monitor in active.values() for tag in monitor.tags})
    if unknown := sorted(tags.difference(known)):
        tag = unknown[0]
        raise BadInput(f"{options.file} has no active monitor with the tag {tag!r}{suggest(tag, known)}")
    ids |= {key for key, monitor in active.items() if tags.intersection(monitor.tags) or not (ids or tags)}
    if not ids:
        raise BadInput(f"{options.file} has no active monitor")
    jobs = {key for key in ids if monitors[key].is_job}
    if named := sorted(jobs.intersection(options.monitors)):
        raise BadInput(f"{named[0]!r} is a heartbeat monitor, so there is nothing to run: {_JOBS_CALL}")
    if jobs:
        say(f"note: skipped {counted(len(jobs), 'heartbeat monitor')}: {_JOBS_CALL}", aside=True)
    return [monitor.spec for key, monitor in monitors.items() if key in ids and key not in jobs]


async def run(options: RunOptions) -> int:
    specs = _selected(load_monitors(options.file).monitors, options)
    if not specs:
        return 0
    results: dict[str, Result] = {}
    with progress("Checking") as advance:

        def on_result(spec: Spec, result: Result) -> None:
            results[spec.id] = result
            advance(len(results), len(specs))
            if options.as_json:
                print_json([as_json(spec.id, result)])

        await check_here(specs, options.probe_settings(), options.max_active_checks, on_result)
    outcomes: Counter[str] = Counter(result.outcome for result in results.values())
    if not options.as_json:
        # Failures come last, where the end of a CI log shows them.
        for spec in sorted(specs, key=lambda spec: results[spec.id].outcome != "success"):
            result = results[spec.id]
            outcome, row, problem = result.outcome, result.row, result.problem
            latency, message = (row.latency_us, row.message) if row else (None, problem)
            click.echo(outcome_line(outcome, spec.id, latency, message))
            if row:
                print_steps(row)
        words = {"success": "up", "error": "down"}
        counts = ", ".join(
            f"{count:,} {words.get(outcome, outcome)}" for outcome, count in outcomes.most_common()
        )
        say(f"{counted(len(specs), 'monitor')}: {counts}")
    return exit_status(outcomes)
