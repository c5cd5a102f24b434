"""`farcheck up`."""

import asyncio
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import quote

import click

from common.model.results import Verdict
from common.output import BackgroundOutput
from common.tasks import running
from common.words import counted
from farcheck import process
from farcheck.client import Login
from farcheck.commands.scheduler import scheduler_settings
from farcheck.local import lasting_secret, local_fleet, localised
from farcheck.monitors import follow_edits, load_monitors
from farcheck.options.servers import UpOptions
from farcheck.output import outcome_line, say
from scheduler.config.model import Config
from scheduler.service import Scheduler

LIST_EVERY_RESULT_UP_TO = 50
SUMMARY_SECONDS = 10


async def up(options: UpOptions) -> None:
    as_written = load_monitors(options.file, as_set=False) if options.file else Config({})
    adapt = partial(localised, simulate=options.simulate_regions)

    def localise(files: Config) -> Config:
        return replace(adapt(files), adapt=adapt)

    folder = options.data_folder()
    token = options.dashboard_token or Login.lasting_token(folder)
    settings = replace(scheduler_settings(options), cron_secret=lasting_secret(folder), dashboard_token=token)
    # Pages and queries run on threads, which must hand the interpreter back to the probes promptly.
    sys.setswitchinterval(0.001)
    fleet = local_fleet(
        settings,
        localise(as_written),
        options.probe_settings(),
        host=options.host,
        port=options.port,
        max_active=options.max_active_checks,
    )
    async with fleet as (scheduler, url):
        stop = process.stop_signal()
        Login(url, token, made_here=not options.dashboard_token).save(folder)
        output = _Output(stop)
        _print_results(scheduler, output, as_json=options.as_json)
        live = scheduler.live_config
        link = url if options.dashboard_token else f"{url}/login?token={quote(token)}"
        _introduce(live.current, options, url, link)
        process.freeze_heap()
        edits = [
            follow_edits(path, as_written, lambda new: live.replace(localise(new)), live.reject)
            for path in filter(None, [options.file])
        ]
        async with running(*edits):
            await stop.wait()
        say("Stopping: finishing the checks that have started.", aside=True)
    await output.finish()
    if output.error:
        raise output.error


def _print_results(scheduler: Scheduler, output: "_Output", *, as_json: bool) -> None:
    if as_json:
        scheduler.feed.on_rows = output.write
        return
    live = scheduler.live_config
    results = _Results(live.current, output)
    live.on_change = lambda: results.configure(live.current)
    scheduler.feed.on_verdicts = scheduler.jobs.on_change = results.show


def _introduce(config: Config, options: UpOptions, url: str, link: str) -> None:
    checked = sum(monitor.is_checked for monitor in config.monitors.values())
    jobs = sum(monitor.active for monitor in config.monitors.values()) - checked
    where = f"simulated regions {', '.join(config.regions)}" if options.simulate_regions else "region local"
    if not config.monitors:
        say("There are no monitors yet: add the first in the dashboard.", aside=True)
    elif checked or not jobs:
        active = counted(checked, "monitor")
        say(f"Checking {active} from this machine, as {where}: each once now, then on schedule.", aside=True)
    if jobs:
        say(
            f"Waiting for {counted(jobs, 'job')} to call {options.public_url or url}/heartbeat/<token>",
            aside=True,
        )
    say(f"Dashboard: {link}", colour="cyan", aside=True)
    store = "PostgreSQL" if options.database_url else options.data_folder()
    say(f"Data is in {store}. Press Ctrl-C to stop.", aside=True)


class _Output:
    """Standard output, which never holds up a check. Its failure ends `up` in good order."""

    def __init__(self, stop: asyncio.Event) -> None:
        self.error: OSError | None = None
        loop = asyncio.get_running_loop()

        def fail(error: OSError) -> None:
            self.error = error
            with suppress(RuntimeError):  # The loop has closed, so `up` is ending already.
                loop.call_soon_threadsafe(stop.set)

        self._output = BackgroundOutput(sys.stdout, "standard output", fail) if sys.stdout else None

    def write(self, text: str | bytes) -> None:
        if self._output:
            click.echo(text, self._output.text, nl=False)

    async def finish(self) -> None:
        if self._output:
            await asyncio.to_thread(self._output.finish)


class _Results:
    """Every result of a small file. For a large one, changes and a regular count."""

    def __init__(self, config: Config, output: _Output) -> None:
        self._output = output
        self._not_up: dict[tuple[str, str], str] = {}
        self._count = 0
        self._next_summary = 0.0
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._checked = {(m.id, region) for m in config.monitors.values() if m.active for region in m.regions}
        self._not_up = {key: outcome for key, outcome in self._not_up.items() if key in self._checked}
        self._all = len(self._checked) <= LIST_EVERY_RESULT_UP_TO

    def show(self, verdicts: Sequence[Verdict]) -> None:
        lines = []
        for v in verdicts:
            before = self._not_up.pop((v.monitor_id, v.region), "success")
            if v.outcome != "success" and (v.monitor_id, v.region) in self._checked:
                self._not_up[v.monitor_id, v.region] = v.outcome
            if self._all or v.outcome != before:
                line = outcome_line(v.outcome, f"{v.monitor_id} ({v.region})", v.latency_us, v.message)
                lines.append(f"{time.strftime('%H:%M:%S', time.localtime(v.timestamp / 1000))} {line}\n")
        self._count += len(verdicts)
        if not self._all and time.monotonic() >= self._next_summary:
            self._next_summary = time.monotonic() + SUMMARY_SECONDS
            so_far = counted(self._count, "check")
            lines.append(f"{time.strftime('%H:%M:%S')} {so_far} so far; {len(self._not_up):,} not up now\n")
        self._output.write("".join(lines))
