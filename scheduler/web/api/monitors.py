"""Monitors: their present state and their history."""

import asyncio
from dataclasses import dataclass
from itertools import chain, islice
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from common.clock import DAY, HOUR, Clock
from common.model.redaction import shown_target
from common.model.results import Outcome
from scheduler.alerts.service import Alerts
from scheduler.config.model import Monitor
from scheduler.history.base import History, MonitorHistory, ReportPage, Window
from scheduler.live_config import LiveConfig
from scheduler.web.api.endpoint import found
from scheduler.web.status_cache import State, StatusCache, state_of

Span = Literal["1h", "6h", "24h", "7d", "30d", "90d"]
SPANS: dict[Span, int] = {
    "1h": HOUR,
    "6h": 6 * HOUR,
    "24h": DAY,
    "7d": 7 * DAY,
    "30d": 30 * DAY,
    "90d": 90 * DAY,
}
Time = Annotated[int, Meta(ge=0, le=2**47)]


class RegionReading(Struct, rename="camel"):
    """A region's latest verdict. The outcome is null if it has sent none."""

    region: str
    outcome: Outcome | None = None
    timestamp: int | None = None
    latency_us: int | None = None
    message: str = ""


class MonitorView(Struct, rename="camel", kw_only=True):
    id: str
    name: str
    description: str
    kind: str
    target: str
    interval: int
    tags: tuple[str, ...]
    public: bool
    source: str
    """The applied set that holds it. Empty for the scheduler's own files."""
    state: State
    since: int | None
    reason: str
    problem: str
    held_by: str | None
    regions: list[RegionReading]


class MonitorQuery(Struct):
    search: Annotated[str, Meta(max_length=200)] = ""
    tag: str = ""
    state: State | None = None
    page: Annotated[int, Meta(ge=1)] = 1
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


class MonitorPage(Struct):
    """`counts` covers the search and the tag; `total` and `pages` the state too."""

    counts: dict[State, int]
    total: int
    page: int
    pages: int
    monitors: list[MonitorView]


class HistoryQuery(Struct):
    span: Span = "24h"
    region: str | None = None


class HistoryView(Struct):
    window: Window
    history: MonitorHistory


class ReportQuery(Struct, rename="camel"):
    start: Time = field(name="from")
    end: Time = field(name="to")
    by_region: bool = False
    after: str = ""


@dataclass
class MonitorsApi:
    config: LiveConfig
    cache: StatusCache
    alerts: Alerts
    history: History
    clock: Clock

    async def list_monitors(self, query: MonitorQuery) -> MonitorPage:
        """Monitors, worst first and then by name.

        Every word of `search` must be in the id, name, target or tags. A page past the end is empty.
        """
        groups = await (await self.cache.snapshot()).matching(query.search, query.tag)
        chosen = [groups[query.state]] if query.state else list(groups.values())
        total = sum(map(len, chosen))
        start = min((query.page - 1) * query.limit, total)
        views = []
        for entry in islice(chain(*chosen), start, start + query.limit):
            views.append(self._view(entry.monitor))
            if len(views) % 25 == 0:
                await asyncio.sleep(0)
        counts = {state: len(entries) for state, entries in groups.items()}
        return MonitorPage(counts, total, query.page, max(1, -(-total // query.limit)), views)

    async def get_monitor(self, id: str) -> MonitorView:
        """A monitor's state, and what each region saw last."""
        return self._view(self._find(id))

    async def get_history(self, id: str, query: HistoryQuery) -> HistoryView:
        """Uptime and latency percentiles, step by step, by region and phase, and recent failures.

        Durations are in microseconds.
        """
        window = Window.last(SPANS[query.span], self.clock())
        return HistoryView(window, await self.history.monitor(self._find(id).id, window, query.region))

    async def get_report(self, query: ReportQuery) -> ReportPage:
        """Uptime and latency percentiles of every monitor, from `from` up to but excluding `to`.

        Give each page's `next` as `after`, until it is null. Pages vary in length, and may be empty.
        """
        return await self.history.report(query.start, query.end, by_region=query.by_region, after=query.after)

    def _find(self, id: str) -> Monitor:
        return found(self.config.current.monitors.get(id), "monitor")

    def _view(self, monitor: Monitor) -> MonitorView:
        now = self.alerts.state(monitor.id)
        phase = monitor.schedule.phase(self.clock()) if monitor.schedule else "open"
        state, readings = state_of(monitor, phase, now.status), now.regions
        checked = state == now.status
        return MonitorView(
            id=monitor.id,
            name=monitor.name,
            description=monitor.description,
            kind=monitor.spec.kind,
            target=shown_target(monitor.spec),
            interval=monitor.spec.interval,
            tags=monitor.tags,
            public=monitor.public,
            source=monitor.source,
            state=state,
            since=now.since if checked else None,
            reason=now.reason if checked else "",
            problem=now.problem,
            held_by=now.held_by,
            regions=[
                RegionReading(region, seen.outcome, seen.timestamp, seen.latency_us, seen.message)
                if (seen := readings.get(region))
                else RegionReading(region)
                for region in monitor.regions
            ],
        )
