"""The list of incidents, and an incident's page."""

from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from common.clock import SECOND
from common.errors import BadInput, Unavailable
from common.model.results import Json
from scheduler.web.api.endpoint import convert, read_query
from scheduler.web.api.incident_evidence import Evidence
from scheduler.web.api.incidents import MAX_TEXT, IncidentQuery, IncidentsApi, NoteRequest, RetractionRequest
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.errors import describe
from scheduler.web.pages.login import see_other
from scheduler.web.pages.rendering import Renderer, is_refresh

MAX_LINES = 8
"""With more regions than this, the chart shows their overall percentiles."""


@dataclass
class IncidentPages:
    api: IncidentsApi
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/incidents", "viewer", self._list),
            route("GET", "/incidents/{id}", "viewer", self._show),
            route("POST", "/incidents/{id}/ack", "operator", self._acknowledge),
            route("POST", "/incidents/{id}/notes", "operator", self._note),
            route("POST", "/incidents/{id}/retract", "operator", self._retract),
            route("POST", "/incidents/{id}/restore", "operator", self._restore),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        query = read_query(request, IncidentQuery)
        listing = await self.api.listing(query)
        return await self.renderer.page(request, "incidents.html", query=query, listing=listing)

    async def _show(
        self, request: web.Request, status: int = 200, problem: str = "", draft: str = ""
    ) -> web.Response:
        read = self.api.report if is_refresh(request) else self.api.get_incident
        incident = await read(request.match_info["id"])
        return await self.renderer.page(
            request,
            "incident.html",
            status,
            incident=incident,
            chart=_chart(incident.evidence) if incident.evidence else None,
            problem=problem,
            draft=draft,
            max_text=MAX_TEXT,
        )

    async def _acknowledge(self, request: web.Request) -> web.Response:
        with suppress(web.HTTPConflict):  # It ended just before the tap, which its page shows.
            await self.api.acknowledge_incident(request.match_info["id"], request[CALLER])
        return _back(request)

    async def _note(self, request: web.Request) -> web.Response:
        text = await _field(request, "text")
        try:
            note = convert({"text": text}, NoteRequest, "note")
            await self.api.add_note(request.match_info["id"], note, request[CALLER])
        except (BadInput, Unavailable) as error:
            status, problem, _ = describe(error)
            return await self._show(request, status, problem, text)
        return _back(request, "#notes")

    async def _retract(self, request: web.Request) -> web.Response:
        body = convert({"reason": await _field(request, "reason")}, RetractionRequest, "form")
        await self.api.retract_incident(request.match_info["id"], body, request[CALLER])
        return _back(request)

    async def _restore(self, request: web.Request) -> web.Response:
        await self.api.restore_incident(request.match_info["id"], request[CALLER])
        return _back(request)


async def _field(request: web.Request, name: str) -> str:
    return (await read_form(request)).get(name, [""])[0].replace("\r\n", "\n")


def _back(request: web.Request, anchor: str = "") -> web.Response:
    return see_other(request.rel_url.parent.raw_path + anchor)


def _chart(evidence: Evidence) -> Json:
    lines = evidence.regions
    if len(lines) > MAX_LINES:
        percentiles = [step.latency for step in evidence.steps]
        lines = {p: [getattr(each, p, None) for each in percentiles] for p in ("p50", "p95")}
    return {
        "times": [start // SECOND for start in evidence.window.starts],
        "lines": [(name, [us and us / 1000 for us in values]) for name, values in lines.items()],
    }
