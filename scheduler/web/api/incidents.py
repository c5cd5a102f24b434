"""Incidents: the list, each one's timeline, and what responders do to them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from aiohttp import web
from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace

from common.clock import MINUTE, Clock
from common.errors import BadInput, Unavailable
from common.model.redaction import shown_target
from common.tasks import answer_within
from scheduler.alerts.incidents import IncidentPage
from scheduler.alerts.narrative import narrate
from scheduler.alerts.service import Alerts
from scheduler.alerts.updates import standing
from scheduler.history.base import History
from scheduler.live_config import LiveConfig
from scheduler.state.alert_types import Incident
from scheduler.state.timeline import IncidentFilter
from scheduler.web.api.endpoint import ApiEndpoint, Input, Milliseconds, found
from scheduler.web.api.incident_evidence import gather_evidence
from scheduler.web.api.incident_report import IncidentReport, markdown
from scheduler.web.api.incident_updates import IncidentUpdatesApi, Text
from scheduler.web.api.paging import PagedList, place_of
from scheduler.web.auth.roles import Caller
from scheduler.web.public.incidents import public_names

HISTORY_SECONDS = 5


class IncidentQuery(Struct, rename="camel"):
    monitor_id: str | None = None
    open: bool = False
    start: Milliseconds | None = field(name="from", default=None)
    end: Milliseconds | None = field(name="to", default=None)
    before: Milliseconds | None = None
    page: Annotated[int, Meta(ge=1, le=2**40)] = 1
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100

    def filter(self) -> IncidentFilter:
        if self.start is not None and self.end is not None and self.end <= self.start:
            raise BadInput("`to` must be later than `from`")
        end = min((at for at in (self.end, self.before) if at is not None), default=None)
        return IncidentFilter(self.monitor_id, self.open, self.start, end)


class NoteRequest(Input):
    text: Text


class RetractionRequest(Input):
    reason: Text = ""


class IncidentListing(NamedTuple):
    found: IncidentPage
    page: int
    pages: int


@dataclass
class IncidentsApi:
    config: LiveConfig
    alerts: Alerts
    history: History
    clock: Clock

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/incidents", "viewer", self.list_incidents),
            ApiEndpoint("GET", "/api/incidents/{id}", "viewer", self.get_incident),
            ApiEndpoint(
                "GET", "/api/incidents/{id}/markdown", "viewer", self.export_incident, "text/markdown"
            ),
            ApiEndpoint("POST", "/api/incidents/{id}/ack", "operator", self.acknowledge_incident),
            ApiEndpoint("POST", "/api/incidents/{id}/notes", "operator", self.add_note),
            ApiEndpoint("POST", "/api/incidents/{id}/retract", "operator", self.retract_incident),
            ApiEndpoint("POST", "/api/incidents/{id}/restore", "operator", self.restore_incident),
            *self.updates.endpoints(),
        ]

    @property
    def updates(self) -> IncidentUpdatesApi:
        return IncidentUpdatesApi(self.config, self.alerts.incident_log, self.report, self.clock)

    async def list_incidents(self, query: IncidentQuery) -> PagedList[Incident]:
        """Incidents, newest first.

        `from` and `to` choose those that were open at any time from the first up to the second.
        `before` is compared with `startedAt`. A page past the end gives the last one.
        """
        listed, page, pages = await self.listing(query)
        return PagedList(listed.incidents, listed.total, page, pages)

    async def listing(self, query: IncidentQuery) -> IncidentListing:
        """Return a page with its place in the whole list. One past the end gives the last."""
        listed = await self._page(query, query.page)
        page, pages = place_of(listed.total, query.page, query.limit)
        return IncidentListing(listed if page == query.page else await self._page(query, page), page, pages)

    async def get_incident(self, id: str) -> IncidentReport:
        """An incident with its timeline, its first failing response and the latency around it."""
        report = await self.report(id)
        if not report.monitor_id:
            return report
        monitor = self.config.current.monitors.get(report.monitor_id)
        interval = monitor.spec.interval if monitor else MINUTE
        # History is often in the database that is failing, and must not keep a responder waiting.
        seconds = 1 if report.timeline_problem else HISTORY_SECONDS
        try:
            async with answer_within(seconds, "the store"):
                evidence = await gather_evidence(self.history, report, interval, self.clock())
            return replace(report, evidence=evidence)
        except Unavailable as error:
            return replace(report, evidence_problem=str(error))

    async def export_incident(self, id: str) -> str:
        """The same, as Markdown."""
        return markdown(await self.get_incident(id))

    async def acknowledge_incident(self, id: str, caller: Caller) -> Incident:
        """Stop an incident's reminders and escalation, and tell its channels.

        A second call changes nothing. An incident that ended unacknowledged answers 409.
        """
        changed = await self.alerts.incident_log.acknowledge(id, caller.name)
        incident = await self._answer(id, caller, "ack", changed)
        if not incident.acknowledged_by:
            successor = f", and continues as {incident.followed_by}" if incident.followed_by else ""
            raise web.HTTPConflict(text=f"the incident has ended{successor}")
        return incident

    async def add_note(self, id: str, body: NoteRequest, caller: Caller) -> Incident:
        """Add a note to the timeline. It is never public, and notifies nobody."""
        if not (text := body.text.strip()):
            raise BadInput("a note needs some text")
        await self._find(id)
        return await self._answer(
            id, caller, "note", await self.alerts.incident_log.add_note(id, caller.name, text)
        )

    async def retract_incident(self, id: str, body: RetractionRequest, caller: Caller) -> Incident:
        """Mark an incident as false, so that it is neither downtime nor public.

        An open one is acknowledged too, and still ends only when its checks pass.
        """
        changed = await self.alerts.incident_log.retract(id, caller.name, body.reason.strip())
        return await self._answer(id, caller, "retract", changed)

    async def restore_incident(self, id: str, caller: Caller) -> Incident:
        """Undo a retraction."""
        changed = await self.alerts.incident_log.retract(id, caller.name, "", retracted=False)
        return await self._answer(id, caller, "restore", changed)

    async def report(self, id: str) -> IncidentReport:
        """Return all but the evidence, so that History is not read."""
        incident = await self._find(id)
        entries, problem = await self.alerts.incident_log.timeline(id)
        report = IncidentReport(
            **asdict(incident),
            public=self._is_public(incident),
            updates=standing(entries),
            timeline=narrate(incident, entries),
            timeline_problem=problem or self.alerts.disk_problem(),
        )
        if (monitor := self.config.current.monitors.get(incident.monitor_id)) is None:
            return report
        return replace(
            report,
            monitor_kind=monitor.spec.kind,
            target=shown_target(monitor.spec),
            description=monitor.description,
            tags=monitor.tags,
            in_maintenance=self.alerts.is_excused(incident),
        )

    async def _page(self, query: IncidentQuery, page: int) -> IncidentPage:
        listed = await self.alerts.incident_page(query.filter(), query.limit, (page - 1) * query.limit)
        return listed._replace(incidents=[*map(self._named, listed.incidents)])

    async def _find(self, id: str) -> Incident:
        return self._named(found(await self.alerts.incident_log.get(id), "incident"))

    async def _answer(self, id: str, caller: Caller, action: str, changed: bool) -> Incident:
        """Return the incident as it now is, after entering a change in the audit log."""
        incident = await self._find(id)
        if changed:
            await caller.record(f"incident.{action}", f"{id}: {incident.monitor_name}")
        return incident

    def _is_public(self, incident: Incident) -> bool:
        is_shown = public_names(incident, self.config.current.monitors) is not None
        return is_shown and not (incident.retracted or self.alerts.is_excused(incident))

    def _named(self, incident: Incident) -> Incident:
        monitor = self.config.current.monitors.get(incident.monitor_id)
        return replace(incident, monitor_name=monitor.name) if monitor else incident
