"""The form that asks for a check, and the page of its results."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

from aiohttp import web
from msgspec import Struct

from common.model.spec import KINDS
from scheduler.config.calendars import epoch_ms
from scheduler.config.schema.adhoc import address_examples
from scheduler.config.schema.kept import Secrets
from scheduler.fleet.checkers import Fleet
from scheduler.web.api.checks import CheckQuery, CheckRequest, ChecksApi
from scheduler.web.api.endpoint import found, read_query
from scheduler.web.api.paging import PageNumber
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.errors import REFUSALS, describe
from scheduler.web.pages.check_form import CheckForm, kind_labels, typed_for_check
from scheduler.web.pages.fields import Field, Values, change_rows
from scheduler.web.pages.rendering import Renderer, see_other
from scheduler.web.status_cache import StatusCache

SUGGESTIONS = 100
LISTED = 20


class FormQuery(Struct):
    target: str = ""
    monitor: str = ""
    like: str = ""
    """An earlier check, whose request fills the form."""
    page: PageNumber = 1
    booked: PageNumber = 1


class Filled:
    """The whole form, as it was filled in."""

    def __init__(self, request: web.Request, values: Values, regions: list[str]) -> None:
        self.of_monitor = "monitor" in request.query
        self.check = CheckForm(values)
        self.monitor = Field("monitor", "Monitor", "line", values.get("monitor", ""))
        self.regions = Field("region", "Regions", "group", value=regions)
        self.at = Field("at", "Run later, at", "line", values.get("at", ""))

    def time(self) -> int | None:
        if not self.at.typed:
            return None
        try:
            zone = ZoneInfo(self.check.values.get("zone", "UTC"))
            return epoch_ms(datetime.fromisoformat(self.at.typed).replace(tzinfo=zone))
        except (ValueError, LookupError, OSError):
            self.at.refuse("the time to run at, or its time zone, cannot be read")
            return None

    def refuse(self, message: str) -> None:
        """Show a refusal of the API by the field that it is about."""
        about = {"region": self.regions, "booked for": self.at}
        about |= {"monitor": self.monitor} if self.of_monitor else {}
        field = next((field for word, field in about.items() if word in message), None)
        (field or self.check).problems.append(message)


@dataclass
class CheckPages:
    api: ChecksApi
    cache: StatusCache
    fleet: Fleet
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/check", "viewer", self._show),
            route("POST", "/check", "operator", self._submit),
            route("GET", "/checks/{id}", "viewer", self._results),
            route("POST", "/checks/{id}/cancel", "operator", self._cancel),
        ]

    async def _show(self, request: web.Request) -> web.Response:
        query = read_query(request, FormQuery)
        values, regions = {"target": query.target, "monitor": query.monitor}, self.fleet.regions
        if query.monitor:
            monitor = found(self.api.config.current.monitors.get(query.monitor), "monitor")
            if monitor.is_job:
                return see_other(f"/monitors/{quote(monitor.id, safe='')}#calls")
            regions = [*monitor.regions]
        elif query.like:
            check = await self.api.stored(query.like)
            values = typed_for_check((await self.api.asked(check, request[CALLER])).keys) | {"like": check.id}
            regions = [result.region for result in check.results]
        return await self._form(request, Filled(request, values, regions))

    async def _submit(self, request: web.Request) -> web.Response:
        """Run the check, unless the button that was pressed only changes which fields the form has."""
        form = await read_form(request)
        values, regions = {name: given[0] for name, given in form.items()}, form.get("region", [])
        if values.keys() & {"add", "remove", "become", "redraw"}:
            values = change_rows(values, values.get("add", ""), values.get("remove", ""))
            values["kind"] = values.get("become", values.get("kind", ""))
            filled = Filled(request, values, regions)
            filled.check.forget_problems()
            return await self._form(request, filled)
        filled, status = Filled(request, values, regions), 400
        try:
            if asked := await self._asked(request, filled):
                check = await self.api.create_check(asked, request[CALLER])
                return see_other(f"/checks/{check.id}")
        except REFUSALS as error:
            status, problem, _ = describe(error)
            filled.refuse(problem)
        return await self._form(request, filled, status)

    async def _asked(self, request: web.Request, filled: Filled) -> CheckRequest | None:
        asked = CheckRequest(regions=tuple(filled.regions.value), at=filled.time())
        if filled.of_monitor:
            asked.monitor_id = filled.monitor.typed
        else:
            secrets: Secrets | None = None
            if like := filled.check.values.get("like"):
                secrets = (await self.api.asked(await self.api.stored(like), request[CALLER])).secrets
            asked.spec = await asyncio.to_thread(filled.check.spec, secrets)
        return None if filled.check.refused or filled.at.problems else asked

    async def _form(self, request: web.Request, filled: Filled, status: int = 200) -> web.Response:
        query = read_query(request, FormQuery)
        entries = (await self.cache.snapshot()).index.entries if filled.of_monitor else []
        return await self.renderer.page(
            request,
            "check.html",
            status,
            form=filled,
            refused=status >= 400,
            kinds=[(kind, label, KINDS[kind].schemes) for kind, label in kind_labels().items()],
            examples=address_examples()[1:],
            regions=self.fleet.regions,
            suggestions=[entry.monitor for entry in entries[:SUGGESTIONS] if not entry.monitor.is_job],
            booked=await self.api.list_checks(CheckQuery("booked", LISTED, query.booked)),
            recent=await self.api.list_checks(CheckQuery("recent", LISTED, query.page)),
        )

    async def _results(self, request: web.Request) -> web.Response:
        check = await self.api.stored(request.match_info["id"])
        monitor = self.api.config.current.monitors.get((await self.api.asked(check, request[CALLER])).id)
        shown = self.api.shown_to(request[CALLER], check)
        return await self.renderer.page(request, "results.html", check=shown, monitor=monitor)

    async def _cancel(self, request: web.Request) -> web.Response:
        await self.api.cancel_check(request.match_info["id"], request[CALLER])
        return see_other("/check")
