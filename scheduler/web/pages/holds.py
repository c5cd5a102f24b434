"""The page of silences and maintenance."""

from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct

from common.errors import BadInput
from scheduler.web.api.endpoint import convert, read_query
from scheduler.web.api.holds import HoldQuery, HoldsApi, MaintenanceRequest
from scheduler.web.api.paging import PageNumber
from scheduler.web.auth.actions import say
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.pages.rendering import Renderer, see_other
from scheduler.web.query import take_parameters

PAGE_SIZE = 25
SUGGESTIONS = 100
_FORM_FIELDS = ("kind", "covers", "monitor", "tag", "from", "for", "otherFor", "reason")


class PageQuery(Struct):
    page: PageNumber = 1
    made: str = ""
    """The id of the hold to confirm."""


@dataclass
class HoldPages:
    api: HoldsApi
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/silences", "viewer", self._show),
            route("POST", "/silences", "operator", self._add),
            route("POST", "/silences/{id}/end", "operator", self._end),
            route("POST", "/maintenance/{id}/end", "operator", self._end),
            route("POST", "/maintenance/{id}/cancel", "operator", self._end),
        ]

    async def _show(self, request: web.Request) -> web.Response:
        """The query may fill in the form, as from a monitor's page."""
        fields = take_parameters(request, _FORM_FIELDS)
        return await self._page(request, {"covers": "tag" if "tag" in fields else "monitor", **fields})

    async def _page(self, request: web.Request, fields: dict[str, str], problem: str = "") -> web.Response:
        asked = read_query(request, PageQuery)
        query = HoldQuery(all=True, page=asked.page, limit=PAGE_SIZE)
        monitors, store = self.api.config.current.monitors, self.api.holds.store
        made = store.holds.get(asked.made)
        return await self.renderer.page(
            request,
            "silences.html",
            400 if problem else 200,
            listed=self.api.listed(list(store.holds.values()), query),
            made=made and self.api.view(made),
            store_problem=store.problem,
            monitors=list(islice(monitors.values(), SUGGESTIONS)),
            monitor_count=len(monitors),
            tags=sorted(self.api.tagged())[:SUGGESTIONS],
            fields=fields,
            problem=problem,
        )

    async def _add(self, request: web.Request) -> web.Response:
        fields = {name: values[-1].strip() for name, values in (await read_form(request)).items()}
        add = self.api.add_maintenance if fields.get("kind") == "maintenance" else self.api.add_silence
        try:
            made = await add(_request(fields), request[CALLER])
        except BadInput as error:
            return await self._page(request, fields, str(error))
        if not fields.get("back"):
            say(request, "")  # The page confirms it, with the times that were understood.
        return _back(fields.get("back", ""), f"/silences?made={made.id}")

    async def _end(self, request: web.Request) -> web.Response:
        form, api = await read_form(request), self.api
        end = api.end_silence if request.path.startswith("/silences") else api.end_maintenance
        if request.path.endswith("/cancel"):
            end = api.cancel_maintenance
        await end(request.match_info["id"], request[CALLER])
        return _back(form.get("back", [""])[0], "/silences")


def _request(fields: dict[str, str]) -> MaintenanceRequest:
    covers, duration = fields.get("covers", "monitor"), fields.get("for", "")
    if covers != "all" and not fields.get(covers):
        raise BadInput("name the tag" if covers == "tag" else "name the monitor")
    body = {
        "monitors": [fields["monitor"]] if covers == "monitor" else [],
        "tags": [fields["tag"]] if covers == "tag" else [],
        "all": covers == "all",
        "for": fields.get("otherFor", "") if duration == "other" else duration,
        "from": fields.get("from") or "now",
        **{name: fields.get(name, "") for name in ("reason", "message", "zone", "key")},
    }
    return convert(body, MaintenanceRequest, "form")


def _back(monitor_id: str, otherwise: str) -> web.Response:
    return see_other(f"/monitors/{quote(monitor_id, safe='')}" if monitor_id else otherwise)
