"""Monitors: their present state and their history."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from common.clock import DAY, HOUR, Clock
from common.errors import Unavailable
from common.model.redaction import shown_target
from common.model.results import Outcome
from scheduler.alerts.service import Alerts
from scheduler.config.model import Monitor
from scheduler.history.availability.figures import Figures
from scheduler.history.availability.service import Availability
from scheduler.history.base import History, MonitorHistory, Window
from scheduler.holds.service import Holds
from scheduler.live_config import LiveConfig
from scheduler.state.holds import Hold
from scheduler.web.api.endpoint import ApiEndpoint, found
from scheduler.web.api.paging import PagedObject, PageNumber, page_of
from scheduler.web.status_cache import IndexEntry, State, StatusCache, state_of

Span = Literal["1h", "6h", "24h", "7d", "30d", "90d"]
SPANS: dict[Span, int] = {
    "1h": HOUR,
    "6h": 6 * HOUR,
    "24h": DAY,
    "7d": 7 * DAY,
    "30d": 30 * DAY,
    "90d": 90 * DAY,
}
AVAILABILITY_SECONDS = 1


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
    availability_percent: float | None = None
    """Over the last 24 hours, as is coverage. Null if nothing was observed, or the database is away."""
    coverage_percent: float | None = None
    slo_percent: float | None
    since: int | None
    reason: str
    problem: str
    warning: str
    incident_id: str | None
    """Its open incident."""
    acknowledged_by: str | None
    held_by: str | None
    silence: Hold | None
    """The active one that ends last."""
    maintenance: Hold | None
    """The same, of declared windows. A calendar's show only in `state`."""
    regions: list[RegionReading]


class MonitorQuery(Struct):
    search: Annotated[str, Meta(max_length=200)] = ""
    tag: str = ""
    state: State | None = None
    page: PageNumber = 1
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


class MonitorPage(PagedObject):
    """`counts` covers the search and the tag; `total` and `pages` the state too."""

    counts: dict[State, int]
    monitors: list[MonitorView]


class HistoryQuery(Struct):
    span: Span = "24h"
    region: str | None = None


class HistoryView(Struct):
    availability: Figures
    window: Window
    history: MonitorHistory


class TagQuery(Struct):
    search: Annotated[str, Meta(max_length=200)] = ""
    page: PageNumber = 1
    limit: Annotated[int, Meta(ge=1, le=1000)] = 200


class TagCount(Struct):
    tag: str
    monitors: int


class TagPage(PagedObject):
    tags: list[TagCount]


@dataclass
class MonitorsApi:
    config: LiveConfig
    cache: StatusCache
    alerts: Alerts
    history: History
    clock: Clock
    holds: Holds
    availability: Availability

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/monitors", "viewer", self.list_monitors),
            ApiEndpoint("GET", "/api/monitors/{id}", "viewer", self.get_monitor),
            ApiEndpoint("GET", "/api/monitors/{id}/history", "viewer", self.get_history),
            ApiEndpoint("GET", "/api/tags", "viewer", self.list_tags),
        ]

    async def list_monitors(self, query: MonitorQuery) -> MonitorPage:
        """Monitors, worst first and then by name.

        Every word of `search` must be in the id, name, target or tags, and the closest matches come first.
        A page past the end is empty.
        """
        listing = await self.listing(query)
        if listing.page != query.page:
            return replace(listing, page=query.page, monitors=[])
        await self._add_availability(listing.monitors)
        return listing

    async def listing(self, query: MonitorQuery) -> MonitorPage:
        """Return the monitors' states, from memory. A page past the end gives the last one."""
        groups = await (await self.cache.snapshot()).matching(query.search, query.tag)
        entries = groups[query.state] if query.state else list(chain(*groups.values()))
        if query.search.strip():
            entries = await asyncio.to_thread(_closest_first, entries, query.search)
        page, views = page_of(entries, query.page, query.limit), []
        for entry in page.items:
            views.append(self._view(entry.monitor))
            if len(views) % 25 == 0:
                await asyncio.sleep(0)
        counts = {state: len(entries) for state, entries in groups.items()}
        return MonitorPage(page.total, page.page, page.pages, counts, views)

    async def list_tags(self, query: TagQuery) -> TagPage:
        """Tags by name, and how many monitors have each. A page past the end gives the last one."""
        counts = Counter(
            tag for monitor in self.config.current.monitors.values() for tag in set(monitor.tags)
        )
        search = query.search.strip().casefold()
        tags = sorted((tag for tag in counts if search in tag.casefold()), key=lambda t: (t.casefold(), t))
        page = page_of(tags, query.page, query.limit)
        return TagPage(page.total, page.page, page.pages, [TagCount(tag, counts[tag]) for tag in page.items])

    async def get_monitor(self, id: str) -> MonitorView:
        """A monitor's state, its availability in the last 24 hours, and what each region saw last."""
        await self._add_availability([view := self.state(id)])
        return view

    def state(self, id: str) -> MonitorView:
        return self._view(self._find(id))

    async def get_history(self, id: str, query: HistoryQuery) -> HistoryView:
        """Availability, then uptime and latency percentiles by step, region and phase, and recent failures.

        Durations are in microseconds. Availability is by quorum, so `region` does not change it.
        """
        monitor, window = self._find(id), Window.last(SPANS[query.span], self.clock())
        history = await self.history.monitor(id, window, query.region)
        times = (await self.availability.totals([id], window.start, window.end))[id]
        return HistoryView(times.figures(monitor.slo), window, history)

    async def _add_availability(self, views: Sequence[MonitorView]) -> None:
        """The state comes from memory, so it is still given while the database is away."""
        window = Window.last(DAY, self.clock())
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(AVAILABILITY_SECONDS):
                totals = await self.availability.totals([view.id for view in views], window.start, window.end)
            for view in views:
                view.availability_percent = totals[view.id].availability_percent
                view.coverage_percent = totals[view.id].coverage_percent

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
            interval=monitor.period,
            tags=monitor.tags,
            public=monitor.public,
            source=monitor.source,
            state=state,
            slo_percent=monitor.slo,
            since=now.since if checked else None,
            reason=now.reason if checked else "",
            problem=now.problem,
            warning=now.warning,
            incident_id=now.incident_id,
            acknowledged_by=now.acknowledged_by,
            held_by=now.held_by,
            silence=self.holds.covering("silence", monitor),
            maintenance=self.holds.covering("maintenance", monitor),
            regions=[
                RegionReading(region, seen.outcome, seen.timestamp, seen.latency_us, seen.message)
                if (seen := readings.get(region))
                else RegionReading(region)
                for region in monitor.regions
            ],
        )


def _closest_first(entries: Sequence[IndexEntry], search: str) -> list[IndexEntry]:
    """Put first a monitor that the search names, then those that have more of its words as whole words."""
    words = search.casefold().split()
    whole = [re.compile(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])").search for word in set(words)]

    def distance(entry: IndexEntry) -> int:
        if words in (entry.monitor.name.casefold().split(), entry.monitor.id.casefold().split()):
            return -1
        return sum(not find(entry.words) for find in whole)

    return sorted(entries, key=distance)
