"""The form that asks for a check, and the page of its results."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

from aiohttp import web

from common.errors import BadInput
from scheduler.config.calendars import epoch_ms
from scheduler.config.schema.adhoc import address_examples
from scheduler.fleet.checkers import Fleet
from scheduler.web.api.checks import CheckQuery, CheckRequest, ChecksApi
from scheduler.web.api.endpoint import convert
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.errors import REFUSALS, describe
from scheduler.web.pages.login import see_other
from scheduler.web.pages.rendering import Renderer
from scheduler.web.status_cache import StatusCache

SUGGESTIONS = 100
LISTED = 20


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
        config = (await self.cache.snapshot()).index.config
        monitor = config.monitors.get(request.query.get("monitor", ""))
        if monitor and monitor.is_job:
            return see_other(f"/monitors/{quote(monitor.id, safe='')}#calls")
        fields = {name: request.query.get(name, "") for name in ("target", "monitor")}
        return await self._form(request, fields, [*(monitor.regions if monitor else self.fleet.regions)])

    async def _submit(self, request: web.Request) -> web.Response:
        form = await read_form(request)
        fields, regions = {name: values[0] for name, values in form.items()}, form.get("region", [])
        try:
            check = await self.api.create_check(_request(fields, regions), request[CALLER])
        except REFUSALS as error:
            status, problem, _ = describe(error)
            return await self._form(request, fields, regions, status, problem)
        return see_other(f"/checks/{check.id}")

    async def _form(
        self,
        request: web.Request,
        fields: dict[str, str],
        chosen: list[str],
        status: int = 200,
        problem: str = "",
    ) -> web.Response:
        entries = (await self.cache.snapshot()).index.entries
        return await self.renderer.page(
            request,
            "check.html",
            status,
            of_monitor="monitor" in request.query,
            examples=address_examples()[1:],
            fields=fields,
            chosen=chosen,
            problem=problem,
            regions=self.fleet.regions,
            suggestions=[entry.monitor for entry in entries[:SUGGESTIONS] if not entry.monitor.is_job],
            booked=await self.api.list_checks(CheckQuery("booked", LISTED)),
            recent=await self.api.list_checks(CheckQuery("recent", LISTED)),
        )

    async def _results(self, request: web.Request) -> web.Response:
        check = await self.api.get_check(request.match_info["id"])
        return await self.renderer.page(request, "results.html", check=check)

    async def _cancel(self, request: web.Request) -> web.Response:
        await self.api.cancel_check(request.match_info["id"], request[CALLER])
        return see_other("/check")


def _request(fields: dict[str, str], regions: list[str]) -> CheckRequest:
    asked: dict[str, object] = {"regions": regions, "at": _time(fields)}
    if "monitor" in fields:
        asked["monitorId"] = fields["monitor"]
    else:
        status = fields.get("status")
        asked |= {name: fields[name] for name in ("method", "timeout", "ipVersion") if name in fields}
        asked |= {
            "target": fields.get("target", ""),
            "headers": _headers(fields.get("headers", "")),
            # A browser sends every line break as CRLF, whatever was typed.
            "body": fields.get("body", "").replace("\r\n", "\n"),
            "followRedirects": "noRedirects" not in fields,
            "verify": "insecure" not in fields,
            "assertions": [{"kind": "statusCode", "compare": "eq", "target": status}] if status else [],
        }
    return convert(asked, CheckRequest, "form")


def _headers(text: str) -> list[tuple[str, str]]:
    lines = [line.partition(":") for line in text.splitlines() if line.strip()]
    if not all(colon for _, colon, _ in lines):
        raise BadInput("write one header a line, like this: Accept: application/json")
    return [(name.strip(), value.strip()) for name, _, value in lines]


def _time(fields: dict[str, str]) -> int | None:
    if "at" not in fields:
        return None
    try:
        return epoch_ms(
            datetime.fromisoformat(fields["at"]).replace(tzinfo=ZoneInfo(fields.get("zone", "UTC")))
        )
    except (ValueError, LookupError, OSError):
        raise BadInput("the time to run at, or its time zone, cannot be read") from None
