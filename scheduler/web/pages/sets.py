"""The pages of the applied sets."""

from aiohttp import web

from common.model.spec.keys import tag_of
from scheduler.web.api.endpoint import read_query
from scheduler.web.api.sets import DASHBOARD, SetsApi, SetView, UndoQuery
from scheduler.web.auth.actions import say
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.pages.rendering import Renderer, see_other


class SetPages:
    def __init__(self, api: SetsApi, renderer: Renderer) -> None:
        self._api = api
        self._renderer = renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/sets", "viewer", self._list),
            route("GET", "/sets/{id}", "viewer", self._show),
            route("POST", "/sets/{id}/undo", "admin", self._undo),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        return await self._page(request, None, await self._api.list_sets())

    async def _show(self, request: web.Request) -> web.Response:
        one = await self._api.get_set(request.match_info["id"])
        return await self._page(request, one.name, [one])

    async def _page(self, request: web.Request, name: str | None, sets: list[SetView]) -> web.Response:
        own = self._api.sets.current(DASHBOARD).content.channels if name in (None, DASHBOARD) else {}
        channels = {id: tag_of(type(channel)) for id, channel in sorted(own.items())}
        return await self._renderer.page(request, "sets.html", name=name, sets=sets, channels=channels)

    async def _undo(self, request: web.Request) -> web.Response:
        name = request.match_info["id"]
        outcome = await self._api.undo_set(name, read_query(request, UndoQuery), request[CALLER])
        say(request, f"The change was undone, as version {outcome.version}.")
        return see_other(f"/sets/{name}")
