"""`farcheck checker`."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack

from checker.api.routes import CheckerApi
from checker.output.events_api import EventsApi, Sink, scheduler_sink
from checker.output.otlp import Exporter
from checker.pipeline.capacity import Capacity
from checker.probes import Probes
from checker.region import locate
from checker.service import Checker, CheckerSettings
from common.clock import wall_clock
from common.errors import BadInput
from common.model.results import FEED
from common.tasks import running
from common.transports import open_transport
from common.transports.base import Consumer, region_topics
from common.web import local_url, serving
from farcheck import process
from farcheck.options.servers import CheckerOptions

log = logging.getLogger(__name__)


async def checker(options: CheckerOptions) -> int:
    place = locate(os.environ, options.region)
    pulling = [name for name, enabled in options.enabled.items() if enabled]
    if options.drain and not pulling:
        switches = " or ".join(f"{name.upper()}_ENABLED" for name in options.enabled)
        raise BadInput(f"--drain needs a queue to pull from: set {switches}")
    secret = "" if options.drain else options.require_secret()
    async with AsyncExitStack() as stack:
        probes, exporter = Probes(options.probe_settings()), Exporter(options.probe_settings(), wall_clock)
        stack.push_async_callback(probes.close)
        service = Checker(_settings(options, place.region), probes, *_sinks(options), wall_clock)
        service.reporter.export = exporter.export
        consumers: dict[str, Consumer] = {}
        for name in pulling:
            transport = open_transport(name, options.queue_settings())
            stack.push_async_callback(transport.close)
            consumers[name] = transport.consumer(region_topics(place.region))
        if not options.drain:
            api = CheckerApi(service, secret=secret, provider=place.provider)
            consumers["cloudtasks"] = api.push
            port = await stack.enter_async_context(serving(api.app, options.host, options.port))
            queues, url = " and ".join(pulling) or "nothing", local_url(options.host, port)
            log.info("checker in %s, pulling from %s; serving at %s", place.region, queues, url)
        stop = process.stop_signal()
        process.freeze_heap()
        async with running(exporter.run()), service.running(consumers):
            drained = await _drain(service, stop) if options.drain else await stop.wait()
            log.info("stopping: requeueing sleeping checks, and finishing active ones")
    return 0 if drained else 1


async def _drain(service: Checker, stop: asyncio.Event) -> bool:
    drained = True

    async def drain() -> None:
        nonlocal drained
        drained = await service.drain()
        stop.set()

    async with running(drain()):
        await stop.wait()
    return drained


def _settings(options: CheckerOptions, region: str) -> CheckerSettings:
    return CheckerSettings(
        region=region,
        max_active=Capacity().cap(options.max_active_checks),
        buffer_bytes=options.max_buffer_mb << 20,
        sink_requests_per_second=options.sink_rate,
        shutdown_timeout=options.shutdown_timeout,
    )


def _sinks(options: CheckerOptions) -> tuple[Sink, Sink | None]:
    """Where rows go, and where the feed goes."""
    urls, datasource = options.scheduler_url, options.tinybird_datasource
    feed = scheduler_sink(urls, FEED, options.require_secret()) if urls else None
    if options.tinybird_token:
        return EventsApi(options.tinybird_url, datasource, f"Bearer {options.tinybird_token}"), feed
    if urls:
        return scheduler_sink(urls, datasource, options.cron_secret), feed
    raise BadInput("results have nowhere to go: set SCHEDULER_URL, TINYBIRD_TOKEN or both")
