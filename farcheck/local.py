"""A whole fleet in one process. The checkers still write to the scheduler over HTTP, as deployed ones do."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from checker.output.events_api import EventsApi
from checker.output.otlp import Exporter
from checker.pipeline.capacity import Capacity
from checker.probes import Probes
from checker.service import Checker, CheckerSettings
from common.clock import SECOND, wall_clock
from common.model.results import FEED
from common.settings import ProbeSettings, QueueSettings
from common.tasks import running, wait_for
from common.transports import open_transport
from common.transports.base import region_topics
from common.web import local_url, serving
from scheduler.config.model import Config
from scheduler.service import Scheduler, open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.web.app import build_app

LOCAL = "local"
SHUTDOWN_TIMEOUT = 8 * SECOND
_SECRET_BYTES = 16


def lasting_secret(folder: Path) -> str:
    """Return the CRON_SECRET of the fleet that uses this folder, which is made at its first start.

    It keys the digests of requests, so with a new one every monitor would count as edited.
    """
    path, made = folder / "secret", secrets.token_bytes(_SECRET_BYTES)
    with suppress(OSError):  # What is wrong with the folder is reported when the databases are opened.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        if len(kept := path.read_bytes()) == _SECRET_BYTES:
            return kept.hex()
        path.write_bytes(made)
    return made.hex()


def localised(config: Config, *, simulate: bool) -> Config:
    """The monitors as they run on one machine: all in one region, unless their own are simulated."""
    monitors = {
        id_: m
        if simulate and m.regions
        else replace(m, regions=(LOCAL,), alert=structs.replace(m.alert, quorum=None))
        for id_, m in config.monitors.items()
    }
    return replace(config, monitors=monitors)


def _checker(region: str, max_active: int, probes: Probes, url: str, settings: SchedulerSettings) -> Checker:
    rows, feed = (
        EventsApi(url, name, f"Basic {settings.cron_secret}") for name in (settings.tinybird.datasource, FEED)
    )
    own = CheckerSettings(region, max_active, shutdown_timeout=SHUTDOWN_TIMEOUT, simulated=region != LOCAL)
    return Checker(own, probes, rows, feed, wall_clock)


@asynccontextmanager
async def local_fleet(
    settings: SchedulerSettings,
    config: Config,
    probe_settings: ProbeSettings,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    max_active: int = 1000,
) -> AsyncIterator[tuple[Scheduler, str]]:
    """Run for the length of the block, which gets the scheduler and its URL. Each region has a checker."""
    transport = open_transport(LOCAL, QueueSettings())
    exporter = Exporter(probe_settings, wall_clock)
    probes = Probes(probe_settings)
    capacity = Capacity()
    stop = asyncio.Event()

    async def run_checker(checker: Checker) -> None:
        checker.reporter.export = exporter.export
        async with checker.running({LOCAL: transport.consumer(region_topics(checker.settings.region))}):
            await stop.wait()

    async def run_checkers() -> None:
        checkers: dict[str, Checker] = {}
        async with asyncio.TaskGroup() as group:
            while not stop.is_set():
                if added := set(scheduler.live_config.current.regions or [LOCAL]) - checkers.keys():
                    cap = capacity.cap(max_active, len(checkers) + len(added))
                    for checker in checkers.values():
                        checker.pipeline.slots.resize(cap)
                    for region in added:
                        checkers[region] = _checker(region, cap, probes, url, settings)
                        group.create_task(run_checker(checkers[region]))
                    for checker in checkers.values():  # Their rows have nowhere else to wait.
                        if rows := checker.reporter.rows:
                            rows.resize(capacity.buffer_bytes // len(checkers))
                await wait_for(stop, 2)
        stopped.set()

    stopped = asyncio.Event()
    try:
        async with (
            open_scheduler(settings, config, lambda _: transport, wall_clock) as scheduler,
            serving(build_app(scheduler), host, port) as port,
        ):
            url = local_url(host, port)
            await scheduler.ticker.run_all_now()
            async with scheduler.running(), running(run_checkers(), exporter.run()):
                yield scheduler, url
                stop.set()
                await stopped.wait()
    finally:
        await probes.close()
