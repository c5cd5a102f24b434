"""The overview and a monitor's page."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Literal, TypeVar

from aiohttp import web

from common.clock import DAY
from common.errors import Unavailable
from common.tasks import answer_within
from scheduler.fleet.health import Health
from scheduler.history.availability.figures import Timeline
from scheduler.history.base import Window
from scheduler.web.api.endpoint import read_query
from scheduler.web.api.jobs import JobsApi
from scheduler.web.api.monitors import SPANS, HistoryQuery, MonitorQuery, MonitorsApi, TagQuery
from scheduler.web.auth.roles import route
from scheduler.web.pages.rendering import Renderer, is_refresh

T = TypeVar("T")

HISTORY_SECONDS = 5
REFRESH_SECONDS = 2
"""Short enough that a silent database does not make the states late."""
MONITOR_INCIDENTS = 10


class ChartQuery(HistoryQuery):
    percent: Literal[50, 95, 99] = 50


@dataclass
class MonitorPages:
    api: MonitorsApi
    health: Health
    renderer: Renderer
    jobs: JobsApi

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/", "viewer", self._overview),
            route("GET", "/tags", "viewer", self._tags),
            # Some proxies decode the %2F of an id that holds a slash.
            route("GET", "/monitors/{id:.+}", "viewer", self._monitor),
        ]

    async def _overview(self, request: web.Request) -> web.Response:
        api, query = self.api, read_query(request, MonitorQuery)
        listing = await api.listing(query)
        ids, window = [monitor.id for monitor in listing.monitors], Window.last(DAY, api.clock())
        (timelines, problem), (uptimes, history_problem) = await asyncio.gather(
            self._timelines(request, ids, window),
            _from_history(request, lambda: api.history.uptime(ids, window)),
        )
        return await self.renderer.page(
            request,
            "overview.html",
            query=query,
            listing=listing,
            tags=(await api.cache.snapshot()).index.tags,
            conditions=[c.cause for c in self.health.conditions() if c.kind != "config"],
            window=window,
            timelines=timelines or {},
            uptimes=uptimes or {},
            history_problem=history_problem or problem,
        )

    async def _tags(self, request: web.Request) -> web.Response:
        query = read_query(request, TagQuery)
        return await self.renderer.page(
            request, "tags.html", query=query, listing=await self.api.list_tags(query)
        )

    async def _monitor(self, request: web.Request) -> web.Response:
        api, id, query = self.api, request.match_info["id"], read_query(request, ChartQuery)
        monitor = api.state(id)
        window = Window.last(SPANS[query.span], api.clock())
        (timelines, problem), (history, history_problem) = await asyncio.gather(
            self._timelines(request, [id], window),
            _from_history(request, lambda: api.history.monitor(id, window, query.region)),
        )
        return await self.renderer.page(
            request,
            "monitor.html",
            monitor=monitor,
            job=await self.jobs.view(id),
            query=query,
            spans=SPANS,
            window=window,
            timeline=timelines and timelines[id],
            history=history,
            history_problem=history_problem or problem,
            suspected=api.alerts.suspected_regions(),
            incidents=await api.alerts.incidents(monitor_id=id, limit=MONITOR_INCIDENTS),
            incident_limit=MONITOR_INCIDENTS,
        )

    async def _timelines(
        self, request: web.Request, ids: list[str], window: Window
    ) -> tuple[dict[str, Timeline] | None, str]:
        """Availability costs no query of the row store, so live updates read it too."""
        seconds = REFRESH_SECONDS if is_refresh(request) else HISTORY_SECONDS
        return await _within(seconds, self.api.availability.timelines(ids, window))


async def _from_history(
    request: web.Request, ask: Callable[[], Coroutine[None, None, T]]
) -> tuple[T | None, str]:
    return (None, "") if is_refresh(request) else await _within(HISTORY_SECONDS, ask())


async def _within(seconds: float, answer: Awaitable[T]) -> tuple[T | None, str]:
    """Return what a store gives, or why it gave nothing, so that the page can still show the state."""
    try:
        async with answer_within(seconds, "the store"):
            return await answer, ""
    except Unavailable as error:
        return None, str(error)
