"""The list of incidents, and an incident's page."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from aiohttp import web
from msgspec import Struct

from common.clock import SECOND
from common.errors import BadInput, Unavailable
from common.model.results import Json
from scheduler.web.api.endpoint import convert, read_query
from scheduler.web.api.incident_evidence import Evidence
from scheduler.web.api.incident_updates import (
    MAX_TEXT,
    MAX_TITLE,
    CorrectionRequest,
    DeletionRequest,
    EditRequest,
    OpeningRequest,
    UpdateRequest,
)
from scheduler.web.api.incidents import IncidentQuery, IncidentsApi, NoteRequest, RetractionRequest
from scheduler.web.auth.actions import FORM_KEY, say
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.errors import describe
from scheduler.web.pages.rendering import Renderer, is_refresh, see_other

MAX_LINES = 8
"""With more regions than this, the chart shows their overall percentiles."""
MAX_CHOICES = 60
"""With more public monitors than this, a form takes ids and has no box to tick for each."""
_DONE = {
    "updates": "The update was posted.",
    "correct-update": "The update was corrected.",
    "delete-update": "The update was deleted.",
    "edit": "The incident was saved.",
}

T = TypeVar("T", bound=Struct)
_Fields = dict[str, str | list[str]]


@dataclass
class IncidentPages:
    api: IncidentsApi
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/incidents", "viewer", self._list),
            route("GET", "/incidents/new", "operator", self._new),
            route("POST", "/incidents/new", "operator", self._open),
            route("GET", "/incidents/{id}", "viewer", self._show),
            route("POST", "/incidents/{id}/ack", "operator", self._acknowledge),
            route("POST", "/incidents/{id}/notes", "operator", self._note),
            route("POST", "/incidents/{id}/retract", "operator", self._retract),
            route("POST", "/incidents/{id}/restore", "operator", self._restore),
            *(
                route("POST", f"/incidents/{{id}}/{action}", "operator", self._tell_customers)
                for action in _DONE
            ),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        query = read_query(request, IncidentQuery)
        listing = await self.api.listing(query)
        return await self.renderer.page(request, "incidents.html", query=query, listing=listing)

    async def _new(
        self, request: web.Request, status: int = 200, problem: str = "", draft: _Fields | None = None
    ) -> web.Response:
        values = {"problem": problem, "draft": draft or {}, **self._form_values()}
        return await self.renderer.page(request, "incident_new.html", status, **values)

    async def _open(self, request: web.Request) -> web.Response:
        fields = await _fields(request)
        try:
            body = _body(fields, OpeningRequest)
            incident = await self.api.updates.open_once(request[FORM_KEY], body, request[CALLER])
        except (BadInput, Unavailable) as error:
            return await self._new(request, *describe(error)[:2], fields)
        say(request, "The incident was opened.")
        return see_other(f"/incidents/{incident.id}")

    async def _tell_customers(self, request: web.Request) -> web.Response:
        api, id, caller = self.api.updates, request.match_info["id"], request[CALLER]
        fields, action = await _fields(request), request.rel_url.name
        try:
            if action == "updates":
                await api.post_update(id, _body(fields, UpdateRequest), caller)
            elif action == "correct-update":
                await api.correct_update(id, _body(fields, CorrectionRequest), caller)
            elif action == "delete-update":
                await api.delete_update(id, _body(fields, DeletionRequest), caller)
            else:
                await api.edit_incident(id, _body(fields, EditRequest), caller)
        except (BadInput, Unavailable) as error:
            return await self._show(request, *describe(error)[:2], {**fields, "action": action})
        say(request, _DONE[action])
        return _back(request, "#updates")

    def _form_values(self) -> dict[str, object]:
        public = (monitor for monitor in self.api.config.current.monitors.values() if monitor.public)
        choices = {monitor.id: monitor.name for monitor in islice(public, MAX_CHOICES + 1)}
        limits = {"max_text": MAX_TEXT, "max_title": MAX_TITLE}
        return {"choices": choices if len(choices) <= MAX_CHOICES else None, **limits}

    async def _show(
        self, request: web.Request, status: int = 200, problem: str = "", draft: _Fields | None = None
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
            draft=draft or {},
            **self._form_values(),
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
            return await self._show(request, status, problem, {"text": text})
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


async def _fields(request: web.Request) -> _Fields:
    """Monitors come as ticked boxes, or as ids on lines of their own."""
    form = await read_form(request)
    ids = [id.strip() for value in form.get("monitors", ()) for id in value.splitlines() if id.strip()]
    texts = {name: values[0].replace("\r\n", "\n") for name, values in form.items()}
    return {"title": "", "message": "", **texts, "monitors": ids}


def _body(fields: _Fields, kind: type[T]) -> T:
    return convert({name: fields[name] for name in kind.__struct_fields__ if name in fields}, kind, "form")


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
