"""What operators tell customers: updates, their corrections, and incidents opened by hand."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta
from msgspec.structs import replace

from common.clock import Clock
from common.errors import BadInput, Unavailable
from scheduler.alerts.incidents import IncidentLog
from scheduler.alerts.updates import DELETED, UpdateStatus
from scheduler.holds.rules import require_known
from scheduler.live_config import LiveConfig
from scheduler.state.alert_types import Incident
from scheduler.web.api.endpoint import ApiEndpoint, Input
from scheduler.web.api.incident_report import IncidentReport
from scheduler.web.auth.roles import Caller

MAX_TEXT = 4000
ID_LENGTH = 20
MAX_TITLE = 200
MAX_AFFECTED = 100
LATEST = "latest"
Impact = Literal["degraded", "down"]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
_Title = Annotated[str, Meta(max_length=MAX_TITLE)]
_Monitors = Annotated[tuple[str, ...], Meta(max_length=MAX_AFFECTED)]


class UpdateRequest(Input):
    status: UpdateStatus
    message: Text


class OpeningRequest(Input, kw_only=True):
    """The title and the message are public. Each of `monitors` is shown with the impact until the end."""

    title: _Title
    message: Text
    status: UpdateStatus = "investigating"
    impact: Impact = "degraded"
    monitors: _Monitors = ()


class EditRequest(Input):
    """What is left out stays as it is."""

    title: _Title | None = None
    impact: Impact | None = None
    monitors: _Monitors | None = None


class DeletionRequest(Input):
    """`update` is the id of one of the incident's `updates`, or `latest`."""

    update: str


class CorrectionRequest(Input):
    """`update` is the id of one of the incident's `updates`, or `latest`. What is left out stays."""

    update: str = LATEST
    status: UpdateStatus | None = None
    message: Text | None = None


@dataclass
class IncidentUpdatesApi:
    config: LiveConfig
    log: IncidentLog
    report: Callable[[str], Awaitable[IncidentReport]]
    clock: Clock

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("POST", "/api/incidents", "operator", self.open_incident),
            ApiEndpoint("POST", "/api/incidents/{id}/edit", "operator", self.edit_incident),
            ApiEndpoint("POST", "/api/incidents/{id}/updates", "operator", self.post_update),
            ApiEndpoint("POST", "/api/incidents/{id}/correct-update", "operator", self.correct_update),
            ApiEndpoint("POST", "/api/incidents/{id}/delete-update", "operator", self.delete_update),
        ]

    async def open_incident(self, body: OpeningRequest, caller: Caller) -> IncidentReport:
        """Open an incident on the status page. It pages nobody, and leaves availability as it is."""
        return await self._open(secrets.token_hex(ID_LENGTH // 2), body, caller)

    async def open_once(self, key: str, body: OpeningRequest, caller: Caller) -> IncidentReport:
        """The id comes from `key`, so a repeat is known even if the database never had the first."""
        with suppress(Unavailable):
            if earlier := await self.log.get(key[:ID_LENGTH]):
                return await self.report(earlier.id)
        return await self._open(key[:ID_LENGTH], body, caller)

    async def _open(self, id: str, body: OpeningRequest, caller: Caller) -> IncidentReport:
        title, message = _title(body.title), _message(body.message)
        incident = Incident(
            *(id, "", title, body.impact, self.clock(), "Opened by hand", ()),
            opened_by=caller.name,
            affects=self._known(body.monitors),
        )
        id, is_new = await self.log.open_by_hand(incident, body.status, message)
        return await self._answer(id, caller, "open", is_new)

    async def edit_incident(self, id: str, body: EditRequest, caller: Caller) -> IncidentReport:
        """Change the title, impact or monitors of an incident that was opened by hand."""
        if (incident := await self.report(id)).monitor_id:
            raise BadInput("only an incident that was opened by hand can be edited")
        if body == EditRequest():
            raise BadInput("give a new title, impact or list of monitors")
        title = None if body.title is None else _title(body.title)
        affects = None if body.monitors is None else self._known(body.monitors, incident.affects)

        def change(old: Incident) -> Incident:
            new = replace(old, monitor_name=title or old.monitor_name, status=body.impact or old.status)
            return new if affects is None else replace(new, affects=affects)

        return await self._answer(id, caller, "edit", await self.log.edit(id, caller.name, change))

    async def post_update(self, id: str, body: UpdateRequest, caller: Caller) -> IncidentReport:
        """Tell customers how things stand.

        `resolved` ends an incident that was opened by hand, and any other status reopens it.
        A monitor's incident ends only when its checks pass.
        """
        message = _message(body.message)
        await self.report(id)
        changed = await self.log.post_update(id, caller.name, body.status, message)
        return await self._answer(id, caller, "update", changed)

    async def correct_update(self, id: str, body: CorrectionRequest, caller: Caller) -> IncidentReport:
        """Change an update's status or message. It keeps its place, and is marked as edited."""
        if body.status is None and body.message is None:
            raise BadInput("give a new status or message")
        message = None if body.message is None else _message(body.message)
        changed = await self._correct(id, body.update, caller, body.status, message)
        return await self._answer(id, caller, "correct-update", changed)

    async def delete_update(self, id: str, body: DeletionRequest, caller: Caller) -> IncidentReport:
        """Take an update off the status page and the feed. It stays in the timeline."""
        changed = await self._correct(id, body.update, caller, DELETED, None)
        return await self._answer(id, caller, "delete-update", changed)

    async def _correct(
        self, id: str, update: str, caller: Caller, status: str | None, message: str | None
    ) -> bool:
        if (updates := (await self.report(id)).updates) and update == LATEST:
            update = updates[-1].id
        try:
            return await self.log.correct_update(id, update, caller.name, status, message)
        except LookupError:
            raise web.HTTPNotFound(text="the incident has no such update") from None

    async def _answer(self, id: str, caller: Caller, action: str, changed: bool) -> IncidentReport:
        incident = await self.report(id)
        if changed:
            await caller.record(f"incident.{action}", f"{id}: {incident.monitor_name}")
        return incident

    def _known(self, ids: tuple[str, ...], already: tuple[str, ...] = ()) -> tuple[str, ...]:
        added = (id for id in ids if id not in already)
        require_known(added, self.config.current.monitors, "no monitor has the id")
        return tuple(dict.fromkeys(ids))


def _title(text: str) -> str:
    if not (title := " ".join(text.split())):
        raise BadInput("an incident needs a title")
    return title


def _message(text: str) -> str:
    if not (message := "\n".join(text.splitlines()).strip()):
        raise BadInput("an update needs a message")
    return message
