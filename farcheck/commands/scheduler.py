"""`farcheck scheduler`."""

import asyncio
import gc
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from functools import partial

from common.clock import MINUTE, floor, iso, wall_clock
from common.settings import TinybirdSettings
from common.tasks import running
from common.transports import open_transport
from common.web import local_url, serving
from common.words import counted
from farcheck import process
from farcheck.monitor_files import MonitorFiles
from farcheck.options import Scheduling
from farcheck.options.servers import SchedulerOptions
from scheduler.alerts.mirror import Keeper
from scheduler.cluster.address import default_advertise_url
from scheduler.cluster.caretaker import taking_care
from scheduler.cluster.channels import FleetChannels
from scheduler.cluster.election import Election
from scheduler.cluster.leaderless import alert_while_leaderless
from scheduler.cluster.leadership import Leadership
from scheduler.config.model import Config
from scheduler.fleet.routing import Routes
from scheduler.service import Scheduler, open_scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.base import Database
from scheduler.state.lease import Lease
from scheduler.state.opening import open_database
from scheduler.state.reserve_file import ReserveFile
from scheduler.web.app import build_app
from scheduler.web.front import Front, open_front

log = logging.getLogger(__name__)

SAVE_SECONDS = 20
"""How long a stopping scheduler tries to save its state. The hosts in deploy/ kill it after 30 s."""


def scheduler_settings(options: Scheduling) -> SchedulerSettings:
    """What `up` and `scheduler` have in common."""
    return SchedulerSettings(
        data_dir=options.data_folder(),
        database_url=options.database_url,
        window=options.spread_window,
        dashboard_token=options.dashboard_token,
        public_url=options.public_url or local_url(options.host, options.port),
        raw_days=options.retention_days,
        trusted_proxies=options.trusted_proxies or (),
    )


async def scheduler(options: SchedulerOptions) -> int:
    store = TinybirdSettings(options.tinybird_url, options.tinybird_read_token, options.tinybird_datasource)
    settings = replace(
        scheduler_settings(options),
        transport=str(Routes.parse(options.checker_transport, deployed=True)),
        cron_secret=options.cron_secret if options.once else options.require_secret(),
        tinybird=store,
    )
    command = _Command(options, settings)
    if options.once:
        return await command.tick_once()
    await (command.run_among_others() if settings.database_url else command.run_alone())
    return 0


class _Command:
    def __init__(self, options: SchedulerOptions, settings: SchedulerSettings) -> None:
        self._options = options
        self._settings = settings
        self._files = MonitorFiles(options.file, settings)
        self._transports = partial(open_transport, settings=options.queue_settings())

    async def tick_once(self) -> int:
        async with self._open() as service:
            minute = floor(wall_clock(), MINUTE) + MINUTE
            published = await service.tick_loop.tick_once(minute)
            log.info("%s %s", "published" if published else "could not publish all of", iso(minute))
            return 0 if published else 1

    async def run_alone(self) -> None:
        host = self._options.host
        async with self._open() as service:
            stop = process.stop_signal()
            async with serving(build_app(service), host, self._options.port) as port, self._run(service):
                log.info("%s; serving at %s", _work_of(service), local_url(host, port))
                await stop.wait()

    async def run_among_others(self) -> None:
        options, settings = self._options, self._settings
        config, stop, resign = await self._files.load(), process.stop_signal(), asyncio.Event()
        # A bad setting shows now and not at a takeover, which also need not wait for the client's import.
        for name in Routes.parse(settings.transport).names:
            await self._transports(name).close()

        @asynccontextmanager
        async def lead(leadership: Leadership) -> AsyncIterator[None]:
            async with self._open(leadership, front.peers.copies.keeper(leadership)) as service:
                service.health.sources.append(front.peers.standbys.conditions)
                try:
                    async with front.answering(build_app(service), leadership), self._run(service):
                        log.info("%s", _work_of(service))
                        yield
                finally:
                    front.peers.hand_over(service.feed.unsaved)

        with closing(open_database(settings, "lease", wall_clock)) as db:
            election = Election(lease := Lease(db, url=""), wall_clock)
            async with (
                open_front(election, settings.cron_secret, settings.dashboard_token) as front,
                AsyncExitStack() as server,
            ):
                front.peers.copies.fall_back_on(ReserveFile(settings.data_dir, size=0))
                port = await server.enter_async_context(serving(front.app, options.host, options.port))
                lease.url = options.advertise_url or default_advertise_url(os.environ, options.host, port)
                log.info("serving at %s; other schedulers use %s", local_url(options.host, port), lease.url)

                async def finish_requests_and_resign() -> None:
                    await stop.wait()
                    await server.aclose()
                    resign.set()

                async with running(finish_requests_and_resign()), self._watch_for_leader(front, config, db):
                    await election.run(lead, resign)

    @asynccontextmanager
    async def _watch_for_leader(self, front: Front, config: Config, db: Database) -> AsyncIterator[None]:
        known = FleetChannels(config, db)
        watch = (lambda: known.config, self._settings.public_url, wall_clock)
        async with (
            running(known.run(), alert_while_leaderless(front.peers.trouble, *watch)),
            taking_care(front.peers.copies, front.peers.leaderless, *watch),
        ):
            yield

    @asynccontextmanager
    async def _open(
        self, leadership: Leadership | None = None, keeper: Keeper | None = None
    ) -> AsyncIterator[Scheduler]:
        config = await self._files.load()
        async with open_scheduler(
            self._settings, config, self._transports, wall_clock, leadership, SAVE_SECONDS, keeper
        ) as service:
            await self._files.attach(service)
            yield service

    @asynccontextmanager
    async def _run(self, service: Scheduler) -> AsyncIterator[None]:
        async with service.running(), running(self._files.follow(service)):
            gc.unfreeze()  # or the Scheduler of an earlier leadership would never be collected
            process.freeze_heap()
            yield


def _work_of(service: Scheduler) -> str:
    config = service.live_config.current
    monitors, regions = counted(len(config.monitors), "monitor"), counted(len(config.regions), "region")
    return f"scheduling {monitors} in {regions} over {service.router.routes}"
