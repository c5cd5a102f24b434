"""The pages on which an admin adds, edits, pauses and deletes the dashboard's monitors and channels."""

import secrets
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct

from common.errors import BadInput, Unavailable
from scheduler.config.problems import Problem
from scheduler.config.schema.entries import Entry, InvalidText
from scheduler.config.schema.export import to_yaml
from scheduler.fleet.checkers import Fleet
from scheduler.web.api.editing import EditingApi, NewMonitor, NewYaml, Saved, Source
from scheduler.web.api.endpoint import convert, read_query
from scheduler.web.api.sets import DASHBOARD
from scheduler.web.auth.actions import say
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.errors import REFUSALS, describe
from scheduler.web.pages.fields import Field, place_problems
from scheduler.web.pages.rendering import Renderer, see_other

FREQUENCIES = ("30s", "1m", "2m", "5m", "10m", "30m", "1h", "6h", "24h")
SAID_CHANGES = 3


class NewQuery(Struct):
    example: Literal["monitor", "heartbeat", "channel"] = "monitor"


@dataclass
class EditingPages:
    api: EditingApi
    fleet: Fleet
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        entries = ("/edit/monitor/{id:.+}", "/edit/channel/{id:.+}")
        return [
            route("GET", "/checks/{id}/save", "admin", self._show_save),
            route("POST", "/checks/{id}/save", "admin", self._save),
            route("GET", "/add", "admin", self._show_new),
            route("POST", "/add", "admin", self._add),
            *(route("GET", path, "admin", self._show_entry) for path in entries),
            *(route("POST", path, "admin", self._act) for path in entries),
            route("POST", "/test/channel/{id:.+}", "operator", self._test),
        ]

    async def _show_save(self, request: web.Request) -> web.Response:
        check = await self.api.checks.stored(request.match_info["id"])
        new = NewMonitor(
            id=self.api.free_id(check.target),
            regions=tuple(result.region for result in check.results),
            notify=tuple(channels) if len(channels := self.api.config.current.channels) == 1 else (),
        )
        return await self._save_form(request, new, _save_fields(new))

    async def _save(self, request: web.Request) -> web.Response:
        form, id, caller = await read_form(request), request.match_info["id"], request[CALLER]
        given = {name: form[name][0].strip() for name in ("id", "name", "frequency") if name in form}
        new = convert(given | {key: form.get(key, []) for key in ("regions", "notify")}, NewMonitor, "form")
        fields = _save_fields(new)
        try:
            return _done(request, await self.api.save_check(id, new, caller))
        except InvalidText as error:
            entry, text, _ = await self.api.draft(id, new, caller)
            if place_problems(fields.values(), (_within(entry, problem) for problem in error.problems)):
                # The scheduler no longer has the check's secrets, so they must be written again.
                return await self._editor(request, None, text, problem=str(error), status=400)
            return await self._save_form(request, new, fields, 400)
        except REFUSALS as error:
            status, problem, _ = describe(error)
        return await self._save_form(request, new, fields, status, problem)

    async def _save_form(
        self,
        request: web.Request,
        new: NewMonitor,
        fields: dict[str, Field],
        status: int = 200,
        problem: str = "",
    ) -> web.Response:
        return await self.renderer.page(
            request,
            "save.html",
            status,
            check=await self.api.checks.stored(request.match_info["id"]),
            new=new,
            fields=fields,
            problem=problem,
            regions=self.fleet.regions,
            channels=sorted(self.api.config.current.channels),
        )

    async def _show_new(self, request: web.Request) -> web.Response:
        example = read_query(request, NewQuery).example
        return await self._editor(request, None, self._example(example), example=example)

    def _example(self, name: str) -> str:
        notify = {"notify": sorted(self.api.config.current.channels)[:1]}
        request = {"request": {"url": "https://example.com/health"}}
        job = {"kind": "heartbeat", "heartbeat": {"token": secrets.token_hex(16), "every": "24h"}}
        examples = {
            "monitor": {"monitors": {"website": {"regions": self.fleet.regions, **request, **notify}}},
            "heartbeat": {"monitors": {"nightly-backup": job | notify}},
            "channel": {"channels": {"ops": {"kind": "webhook", "url": "https://example.com/alerts"}}},
        }
        return to_yaml(examples[name], block=True)

    async def _add(self, request: web.Request) -> web.Response:
        text = _text(await read_form(request))
        try:
            return _done(request, await self.api.add_yaml(NewYaml(yaml=text), request[CALLER]))
        except REFUSALS as error:
            status, problem, _ = describe(error)
        return await self._editor(request, None, text, problem=problem, status=status)

    async def _show_entry(self, request: web.Request) -> web.Response:
        source = await self.api.source(entry := _entry(request))
        return await self._editor(request, entry, source.yaml, version=source.version)

    async def _act(self, request: web.Request) -> web.Response:
        form, entry, caller = await read_form(request), _entry(request), request[CALLER]
        action = form.get("action", ["save"])[0]
        if action == "save":
            given = {"yaml": _text(form), "version": form.get("version", [""])[0]}
            return await self._edit(request, entry, convert(given, Source, "form"))
        if action == "delete":
            await self.api.delete(entry, caller)
            say(request, f"Deleted the {entry}. To bring it back, undo this version.")
            return see_other(f"/sets/{DASHBOARD}")
        if action not in ("pause", "resume") or entry.kind != "monitor":
            raise BadInput("the action must be save or delete or, for a monitor, pause or resume")
        await (self.api.pause_monitor if action == "pause" else self.api.resume_monitor)(entry.id, caller)
        say(request, "The monitor is paused." if action == "pause" else "The monitor is active again.")
        return see_other(_page_of(entry))

    async def _test(self, request: web.Request) -> web.Response:
        tested = await self.api.test_channel(request.match_info["id"], request[CALLER])
        if tested.problem:
            raise Unavailable(f"the channel {tested.channel} did not take the test message: {tested.problem}")
        say(request, f"The channel {tested.channel} took the test message.")
        return see_other(f"/sets/{DASHBOARD}")

    async def _edit(self, request: web.Request, entry: Entry, typed: Source) -> web.Response:
        try:
            return _done(request, await self.api.edit(entry, typed, request[CALLER]), entry)
        except REFUSALS as error:
            status, problem, _ = describe(error)
        if status == HTTPStatus.NOT_FOUND:
            problem = f"the {entry} has been deleted; saving this adds it again"
            return await self._editor(request, None, typed.yaml, problem=problem, status=status)
        theirs = await self.api.source(entry) if status == HTTPStatus.CONFLICT else None
        version = (theirs or typed).version
        return await self._editor(
            request, entry, typed.yaml, status, version=version, problem=problem, theirs=theirs
        )

    async def _editor(
        self, request: web.Request, entry: Entry | None, text: str, status: int = 200, **more: object
    ) -> web.Response:
        values = {"problem": "", "theirs": None, "example": ""} | more
        back = _page_of(entry) if entry else "/"
        return await self.renderer.page(
            request, "edit.html", status, entry=entry, text=text, back=back, **values
        )


def _entry(request: web.Request) -> Entry:
    return Entry(
        "monitor" if request.path.startswith("/edit/monitor/") else "channel", request.match_info["id"]
    )


def _within(entry: Entry, problem: Problem) -> Problem:
    """The problem by its key in the monitor. One that is with the monitor as a whole is about its id."""
    _, is_inside, key = problem.key.partition(f"{'.'.join(entry.path)}.")
    return Problem("", 0, key if is_inside else "id", problem.message)


def _text(form: dict[str, list[str]]) -> str:
    return form.get("yaml", [""])[0].replace("\r\n", "\n")


def _page_of(entry: Entry) -> str:
    return f"/monitors/{quote(entry.id, safe='')}" if entry.kind == "monitor" else f"/sets/{DASHBOARD}"


def _save_fields(new: NewMonitor) -> dict[str, Field]:
    fields = [
        Field("name", "Name", "line", new.name, placeholder="Its id"),
        Field("id", "Id", "line", new.id, hint="For links and history. It cannot be changed."),
        Field(
            "frequency", "Check every", "menu", new.frequency, options=[(each, each) for each in FREQUENCIES]
        ),
        Field("regions", "Regions", "group"),
        Field("notify", "Alert", "group"),
    ]
    return {field.name: field for field in fields}


def _done(request: web.Request, saved: Saved, edited: Entry | None = None) -> web.Response:
    """Say what has changed, and go to the monitor if there is just one."""
    changes = [change for change in saved.changes if change.kind != "setting"]
    said = [
        f"{change.action.capitalize()} the {change.kind} {change.id}." for change in changes[:SAID_CHANGES]
    ]
    said += [f"And {len(changes) - SAID_CHANGES} more."] if changes[SAID_CHANGES:] else []
    warnings = [f"Warning, {warning}." for warning in saved.warnings[:SAID_CHANGES]]
    say(request, " ".join([*(said or ["Nothing has changed."]), *warnings]))
    monitors = [Entry("monitor", change.id) for change in changes if change.kind == "monitor"]
    entry = edited or (monitors[0] if len(monitors) == 1 else None)
    return see_other(_page_of(entry) if entry else f"/sets/{DASHBOARD}")
