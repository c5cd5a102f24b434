"""A whole fleet in one process. The checkers still write to the scheduler over HTTP, as deployed ones do."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from checker.output.events_api import scheduler_sink
from checker.output.otlp import Exporter
from checker.pipeline.capacity import Capacity
from checker.probes import Probes
from checker.service import Checker, CheckerSettings
from common.clock import SECOND, wall_clock
from common.model.results import FEED
from common.settings import ProbeSettings, QueueSettings
from common.tasks import running, wait_for
from common.transports import open_transport
from common.transports.base import Transport, region_topics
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


class _Checkers:
    """A checker for each region, and for each that an edit adds. They share the probes and the limits."""

    def __init__(
        self,
        settings: SchedulerSettings,
        probe_settings: ProbeSettings,
        transport: Transport,
        max_active: int,
    ) -> None:
        self.exporter = Exporter(probe_settings, wall_clock)
        self.probes = Probes(probe_settings)
        self._settings = settings
        self._transport = transport
        self._max_active = max_active
        self._capacity = Capacity()
        self._by_region: dict[str, Checker] = {}
        self._stopping = asyncio.Event()
        self._stopped = asyncio.Event()

    async def run(self, scheduler: Scheduler, url: str) -> None:
        async with asyncio.TaskGroup() as group:
            while not self._stopping.is_set():
                if added := set(scheduler.live_config.current.regions or [LOCAL]) - self._by_region.keys():
                    for checker in self._add(added, url):
                        group.create_task(self._run_one(checker))
                await wait_for(self._stopping, 2)
        self._stopped.set()

    async def stop(self) -> None:
        """Return once every checker has shut down."""
        self._stopping.set()
        await self._stopped.wait()

    def _add(self, regions: set[str], url: str) -> list[Checker]:
        """Make these regions' checkers, and divide the limits among all of them again."""
        cap = self._capacity.cap(self._max_active, len(self._by_region) + len(regions))
        self._by_region |= {region: self._make(region, cap, url) for region in regions}
        for checker in self._by_region.values():
            checker.pipeline.slots.resize(cap)
            if rows := checker.reporter.rows:  # They have nowhere else to wait.
                rows.resize(self._capacity.buffer_bytes // len(self._by_region))
        return [self._by_region[region] for region in regions]

    def _make(self, region: str, max_active: int, url: str) -> Checker:
        secret, datasource = self._settings.cron_secret, self._settings.tinybird.datasource
        rows, feed = (scheduler_sink([url], name, secret) for name in (datasource, FEED))
        own = CheckerSettings(
            region, max_active, shutdown_timeout=SHUTDOWN_TIMEOUT, simulated=region != LOCAL
        )
        checker = Checker(own, self.probes, rows, feed, wall_clock)
        checker.reporter.export = self.exporter.export
        return checker

    async def _run_one(self, checker: Checker) -> None:
        async with checker.running({LOCAL: self._transport.consumer(region_topics(checker.settings.region))}):
            await self._stopping.wait()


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
    checkers = _Checkers(settings, probe_settings, transport, max_active)
    try:
        async with (
            open_scheduler(settings, config, lambda _: transport, wall_clock) as scheduler,
            serving(build_app(scheduler), host, port) as port,
        ):
            url = local_url(host, port)
            await scheduler.ticker.run_all_now()
            async with scheduler.running(), running(checkers.run(scheduler, url), checkers.exporter.run()):
                yield scheduler, url
                await checkers.stop()
    finally:
        await checkers.probes.close()
