"""Every route of the API."""

import asyncio
from functools import cache

from aiohttp import web

from common.model.results import Json
from scheduler.web.api.access import AccessApi
from scheduler.web.api.checks import ChecksApi
from scheduler.web.api.editing import EditingApi
from scheduler.web.api.endpoint import ApiEndpoint
from scheduler.web.api.fleet import FleetApi
from scheduler.web.api.holds import HoldsApi
from scheduler.web.api.incidents import IncidentsApi
from scheduler.web.api.jobs import JobsApi
from scheduler.web.api.monitors import MonitorsApi
from scheduler.web.api.openapi import document
from scheduler.web.api.report import ReportApi
from scheduler.web.api.sets import SetsApi
from scheduler.web.api.status import StatusApi


def add_api(
    router: web.UrlDispatcher,
    monitors: MonitorsApi,
    incidents: IncidentsApi,
    checks: ChecksApi,
    fleet: FleetApi,
    status: StatusApi,
    access: AccessApi,
    sets: SetsApi,
    jobs: JobsApi,
    holds: HoldsApi,
    report: ReportApi,
    editing: EditingApi,
) -> None:
    @cache
    def describe() -> Json:
        return document(endpoints)

    async def get_openapi() -> Json:
        """This document."""
        return await asyncio.to_thread(describe)

    endpoints = [
        ApiEndpoint("GET", "/api/monitors", "viewer", monitors.list_monitors),
        ApiEndpoint("GET", "/api/monitors/{id}", "viewer", monitors.get_monitor),
        ApiEndpoint("GET", "/api/monitors/{id}/history", "viewer", monitors.get_history),
        *jobs.endpoints(),
        *incidents.endpoints(),
        ApiEndpoint("GET", "/api/report", "viewer", report.get_report),
        ApiEndpoint("GET", "/api/tags", "viewer", monitors.list_tags),
        ApiEndpoint("POST", "/api/checks", "operator", checks.create_check),
        ApiEndpoint("GET", "/api/checks", "viewer", checks.list_checks),
        ApiEndpoint("GET", "/api/checks/{id}", "viewer", checks.get_check),
        ApiEndpoint("GET", "/api/checks/{id}/events", "viewer", checks.follow_check),
        ApiEndpoint("DELETE", "/api/checks/{id}", "operator", checks.cancel_check),
        ApiEndpoint("GET", "/api/fleet", "viewer", fleet.get_fleet),
        ApiEndpoint("GET", "/api/alerting", "viewer", fleet.get_alerting),
        ApiEndpoint("GET", "/api/transport", "viewer", fleet.get_transport),
        ApiEndpoint("PUT", "/api/transport", "admin", fleet.switch_transport),
        ApiEndpoint("GET", "/api/dead-letters", "viewer", fleet.list_dead_letters),
        ApiEndpoint("POST", "/api/dead-letters/replay", "admin", fleet.replay_dead_letters),
        ApiEndpoint("POST", "/api/dead-letters/purge", "admin", fleet.purge_dead_letters),
        ApiEndpoint("POST", "/api/preflights", "operator", fleet.start_preflight),
        ApiEndpoint("GET", "/api/preflights/{id}", "viewer", fleet.get_preflight),
        *sets.endpoints(),
        *editing.endpoints(),
        *holds.endpoints(),
        ApiEndpoint("GET", "/api/tokens", "admin", access.list_tokens),
        ApiEndpoint("POST", "/api/tokens", "admin", access.create_token),
        ApiEndpoint("DELETE", "/api/tokens/{id}", "admin", access.revoke_token),
        ApiEndpoint("GET", "/api/audit", "viewer", access.list_audit_log),
        *status.endpoints(),
        ApiEndpoint("GET", "/api/openapi.json", "viewer", get_openapi),
    ]
    router.add_routes(endpoint.route() for endpoint in endpoints)
