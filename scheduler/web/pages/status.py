"""The public status page, its history, its feed and its badges."""

import asyncio
import gzip
from collections.abc import Awaitable, Callable, Hashable
from datetime import date
from functools import lru_cache, partial
from itertools import groupby

from aiohttp import hdrs, web
from markupsafe import Markup
from msgspec import Struct
from msgspec.structs import astuple

from common.clock import SECOND
from common.errors import BadInput, Unavailable
from scheduler.config.schema.status_page import policy_source
from scheduler.history.availability.figures import Timeline, Times
from scheduler.web.api.endpoint import found, read_query
from scheduler.web.api.paging import page_of
from scheduler.web.api.status import FRESH_FOR, PAGE_SIZE, MonthQuery, StatusApi, StatusQuery
from scheduler.web.auth.middleware import CONTENT_POLICY
from scheduler.web.auth.proxies import is_https
from scheduler.web.auth.roles import route
from scheduler.web.errors import describe
from scheduler.web.pages.drawings import time_bar
from scheduler.web.pages.rendering import Renderer
from scheduler.web.public import feed

BADGES_A_PAGE = 50
_SHARED = {
    "Cache-Control": f"public, max-age={FRESH_FOR // SECOND}",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Vary": "Accept-Encoding",
}
_Handler = Callable[[web.Request], Awaitable[web.Response]]


class BadgeQuery(StatusQuery):
    monitor: str = ""


class _Body(Struct):
    plain: bytes
    zipped: bytes


class StatusPages:
    def __init__(self, api: StatusApi, renderer: Renderer, public_url: str) -> None:
        self._api = api
        self._renderer = renderer
        # Never the Host header, which one visitor could plant in the cache for all.
        self._url = f"{public_url.rstrip('/')}/status"

    def routes(self) -> list[web.RouteDef]:
        pages = {
            "/status": self._page,
            "/status/history": self._history,
            "/status/incidents/{id}": self._incident,
            "/status/badges": self._badges,
            "/status/{rest:.*}": self._other,
        }
        return [
            route("GET", "/status/feed.atom", "public", self._feed),
            route("GET", "/status/badges/{id:.+}.svg", "public", self._badge),
            *(route("GET", path, "public", partial(self._in_frame, page)) for path, page in pages.items()),
        ]

    async def _in_frame(self, handler: _Handler, request: web.Request) -> web.Response:
        """Explain a refusal on a page like the others, and let each page load the logo."""
        try:
            response = await handler(request)
        except (web.HTTPNotFound, BadInput, Unavailable) as error:
            status, message, _ = describe(error)
            response = await self._renderer.bare(
                "status_error.html", status, site=self._api.site, why=message
            )
        if logo := self._api.site.logo:
            policy = CONTENT_POLICY.replace("img-src 'self'", f"img-src 'self' {policy_source(logo)}")
            response.headers["Content-Security-Policy"] = policy
        return response

    async def _page(self, request: web.Request) -> web.Response:
        api, present = self._api, await self._api.present()
        number = page_of(present.worst_first, read_query(request, StatusQuery).page, PAGE_SIZE).page

        async def render() -> bytes:
            ids = await asyncio.to_thread(present.by_group, trouble_first=len(present.monitors) > PAGE_SIZE)
            listed, window = page_of(ids, number, PAGE_SIZE), api.window()
            lines = await api.timelines(present, listed.items, window)
            rows = [(present.monitors[id], lines.get(id)) for id in listed.items]
            groups = groupby(rows, lambda row: row[0].group)
            return await self._renderer.text(
                "status.html",
                site=api.site,
                state=present.state,
                groups=[(name, present.groups[name], [*own]) for name, own in groups],
                page=listed.page,
                pages=listed.pages,
                incidents=present.incidents,
                ongoing_count=present.recent.ongoing_count,
                maintenance=present.maintenance,
                maintenance_count=present.maintenance_count,
                complete=present.complete and len(lines) == len(rows),
                window=window,
                bars=_bars,
            )

        return await self._shared(request, ("page", present, number), render, "text/html")

    async def _history(self, request: web.Request) -> web.Response:
        month = await self._api.get_status_history(read_query(request, MonthQuery))
        values = {"site": self._api.site, "month": month, "name_of": _month_name}
        return await self._renderer.bare("status_history.html", 200, **values)

    async def _incident(self, request: web.Request) -> web.Response:
        incident = await self._api.get_public_incident(request.match_info["id"])
        return await self._renderer.bare("status_incident.html", site=self._api.site, incident=incident)

    async def _badges(self, request: web.Request) -> web.Response:
        """This page is not cached, so it may take its address from the request."""
        query, monitors = read_query(request, BadgeQuery), (await self._api.present()).monitors
        if query.monitor:
            monitors = {query.monitor: found(monitors.get(query.monitor), "badge")}
        listed = page_of([*monitors.items()], query.page, BADGES_A_PAGE)
        scheme = "https" if is_https(request) else "http"
        url = self._url if "://" in self._url else f"{scheme}://{request.host}/status"
        return await self._renderer.bare("status_badges.html", site=self._api.site, listed=listed, url=url)

    async def _other(self, request: web.Request) -> web.Response:
        """A customer who mistypes a path must not meet the login form."""
        if request.path.endswith("/"):
            raise web.HTTPFound(request.rel_url.with_path(request.path.rstrip("/"), keep_query=True))
        raise web.HTTPNotFound(text="there is no such page")

    async def _feed(self, request: web.Request) -> web.Response:
        async def render() -> bytes:
            present = await self._api.present()
            entries = feed.entries(present.recent.incidents, present.maintenance)
            updated = max((entry.updated for entry in entries), default=0)
            title = feed.xml_text(self._api.site.title)
            return await self._renderer.text(
                "feed.atom", title=title, entries=entries, updated=updated, url=self._url
            )

        return await self._shared(request, "feed", render, "application/atom+xml")

    async def _badge(self, request: web.Request) -> web.Response:
        id, present = request.match_info["id"], await self._api.present()
        render = partial(self._renderer.text, "badge.svg", monitor=found(present.monitors.get(id), "badge"))
        return await self._shared(request, ("badge", present, id), render, "image/svg+xml")

    async def _shared(
        self, request: web.Request, key: Hashable, render: Callable[[], Awaitable[bytes]], kind: str
    ) -> web.Response:
        async def make() -> _Body:
            plain = await render()
            return _Body(plain, await asyncio.to_thread(gzip.compress, plain, 3, mtime=0))

        body = await self._api.cached(key, make)
        response = web.Response(body=body.plain, content_type=kind, charset="utf-8", headers=_SHARED)
        if "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            response.body, response.headers[hdrs.CONTENT_ENCODING] = body.zipped, "gzip"
        return response


def _bars(timeline: Timeline) -> Markup:
    """A page has 18,000 of these, and most are alike."""
    return Markup("".join(map(_bar, map(astuple, timeline.bars))))


@lru_cache(4096)
def _bar(times: tuple[int, ...]) -> str:
    return str(Markup('<i class="{}" data-words="{}"></i>').format(*time_bar(Times(*times))))


def _month_name(month: str) -> str:
    return f"{date.fromisoformat(f'{month}-01'):%B %Y}"
