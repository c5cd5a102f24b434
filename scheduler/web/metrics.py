"""The scheduler's Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from common.clock import SECOND
from common.web import metrics_response
from scheduler.alerts.service import Alerts
from scheduler.feed import Feed
from scheduler.fleet.status import FleetStatus, RegionStatus, StatusReader
from scheduler.live_config import LiveConfig
from scheduler.planning.tick import Ticker
from scheduler.web.monitor_metrics import monitor_metrics
from scheduler.web.status_cache import StatusCache

RECENT_MINUTES = 10
_ENDINGS = ("planned", "done", "missed", "refused", "invalid", "outstanding")


@dataclass
class Metrics:
    status: StatusReader
    feed: Feed
    alerts: Alerts
    config: LiveConfig
    ticker: Ticker
    cache: StatusCache

    async def serve(self, request: web.Request) -> web.Response:
        each_monitor = await monitor_metrics(await self.cache.snapshot(), self.alerts)
        return metrics_response(await self.collect(), each_monitor)

    async def collect(self) -> list[Metric]:
        status = await self.status.read(RECENT_MINUTES)
        verdicts = CounterMetricFamily(
            "farcheck_verdicts", "Verdicts received.", labels=["region", "outcome"]
        )
        for labels, count in self.feed.verdicts.items():
            verdicts.add_metric(labels, count)
        states = Counter(self.alerts.state(id_).status for id_ in self.config.current.monitors)
        starts = (([c.kind, c.subject], c.since / SECOND) for c in status.conditions)
        return [
            verdicts,
            *_region_metrics(status),
            _gauge(
                "condition_start_timestamp_seconds",
                "When each present health condition began.",
                ["kind", "subject"],
                starts,
            ),
            _gauge("monitors", "Monitors in each state.", ["status"], (([s], n) for s, n in states.items())),
            _single("paging", "0 while a dead target might go unnoticed.", not status.not_paging),
            _single("dead_letters", "Dead letters held.", status.dead_letters),
            _single(
                "last_tick_timestamp_seconds", "The last minute planned.", self.ticker.last_minute / SECOND
            ),
            _single("monitor_file_ok", "0 while a bad edit is being ignored.", not self.config.problem),
        ]


def _region_metrics(status: FleetStatus) -> Iterator[Metric]:
    def each(name: str, text: str, read: Callable[[RegionStatus], float]) -> Metric:
        return _gauge(name, text, ["region"], (([r.region], read(r)) for r in status.regions))

    accounts = (([r.region, end], getattr(r.account, end)) for r in status.regions for end in _ENDINGS)
    problems = (([r.region, kind], 1) for r in status.regions for kind in r.problems)
    yield _gauge(
        "recent_checks", f"Checks of the last {RECENT_MINUTES} minutes.", ["region", "state"], accounts
    )
    yield _gauge("region_problem", "1 for each health condition of a region.", ["region", "kind"], problems)
    yield each("live_checkers", "Checkers heard from lately.", lambda r: sum(c.live for c in r.checkers))
    yield each("last_seen_timestamp_seconds", "The last heartbeat.", lambda r: (r.last_seen or 0) / SECOND)
    yield each(
        "worst_lateness_seconds", "The latest recent start.", lambda r: r.account.worst_lateness / SECOND
    )
    yield each(
        "oldest_unfinished_seconds",
        "How long ago the oldest unfinished check was due.",
        lambda r: (status.now - (r.oldest_unfinished or status.now)) / SECOND,
    )


def _single(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"farcheck_{name}", text, value)


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[tuple[list[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"farcheck_{name}", text, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family
