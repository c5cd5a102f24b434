"""The report's page, and its download."""

import asyncio
import io
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from zoneinfo import available_timezones

import msgspec
from aiohttp import web
from msgspec import Struct

from common.clock import SECOND, Clock
from common.zones import parse_zone
from scheduler.history.report_table import flatten, month_named, month_range, write_csv
from scheduler.live_config import LiveConfig
from scheduler.web.api.endpoint import read_query
from scheduler.web.api.paging import PageNumber, page_of
from scheduler.web.api.report import By, Name, ReportApi, ReportQuery
from scheduler.web.auth.roles import route
from scheduler.web.pages.rendering import Renderer

LINES_A_PAGE = 50


class ReportPageQuery(Struct):
    month: Name = "this"
    timezone: Name = "UTC"
    by: By = "monitor"
    tag: Name = ""
    monitor: Name = ""
    page: PageNumber = 1


@dataclass
class ReportPages:
    api: ReportApi
    config: LiveConfig
    renderer: Renderer
    clock: Clock

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/report", "viewer", self._page),
            route("GET", "/report.csv", "viewer", self._csv),
        ]

    async def _page(self, request: web.Request) -> web.Response:
        """It shows no checks, so it never asks the row store."""
        query = read_query(request, ReportPageQuery)
        zone = parse_zone(query.timezone)
        query.month = month_named(query.month, zone, self.clock())
        start, end = month_range(query.month, zone)
        chosen = ReportQuery(by=query.by, tag=query.tag, monitor=query.monitor)
        found, monitors = self.api.groups(chosen, start, end), self.config.current.monitors
        if query.by == "monitor":
            found.sort(key=lambda group: monitors.get(group.name, group).name.casefold())
        groups = page_of(found, query.page, LINES_A_PAGE)
        return await self.renderer.page(
            request,
            "report.html",
            query=query,
            title=datetime.fromtimestamp(start // SECOND, zone).strftime("%B %Y"),
            start=start,
            end=end,
            earlier=month_named("last", zone, start),
            later=month_named("this", zone, end),
            zones=await asyncio.to_thread(_zones),
            listing=groups,
            lines=list(zip(groups.items, await self.api.times(groups.items, start, end), strict=True)),
            monitors=monitors,
            partial=self.api.availability.catching_up,
        )

    async def _csv(self, request: web.Request) -> web.Response:
        query, file = read_query(request, ReportQuery), io.StringIO()
        query.month = month_named(query.month, parse_zone(query.timezone), self.clock())
        pages = await self.api.pages(query)
        lines = (line for page in pages for line in msgspec.to_builtins(page.lines))
        await asyncio.to_thread(lambda: write_csv(file, flatten(lines, query.by), query.by))
        name = f"farcheck-{query.month or f'{pages[0].start}-{pages[0].end}'}-by-{query.by}.csv"
        return web.Response(
            text=file.getvalue(),
            content_type="text/csv",
            headers={"Content-Disposition": f'attachment; filename="{name}"'},
        )


@cache
def _zones() -> list[str]:
    return sorted(zone for zone in available_timezones() if "/" in zone and not zone.startswith("Etc/"))
