"""Builds the scheduler's web application, and gives each handler the parts that it uses."""

import logging
from collections.abc import AsyncIterator
from contextlib import closing

from aiohttp import web

from common.tasks import running
from common.web import same_secret
from scheduler.cluster.leadership import fenced
from scheduler.service import Scheduler
from scheduler.state.audit import AuditRepository
from scheduler.state.opening import open_database
from scheduler.state.sessions import SessionRepository
from scheduler.state.submissions import SubmissionRepository
from scheduler.state.tokens import TokenRepository
from scheduler.web.api.access import AccessApi
from scheduler.web.api.checks import ChecksApi
from scheduler.web.api.editing import EditingApi
from scheduler.web.api.fleet import FleetApi
from scheduler.web.api.holds import HoldsApi
from scheduler.web.api.incidents import IncidentsApi
from scheduler.web.api.jobs import JobsApi
from scheduler.web.api.monitors import MonitorsApi
from scheduler.web.api.report import ReportApi
from scheduler.web.api.sets import SetsApi
from scheduler.web.api.status import StatusApi
from scheduler.web.api.table import add_api
from scheduler.web.auth.actions import Actions
from scheduler.web.auth.audit import AuditLog
from scheduler.web.auth.login_limit import LoginLimit
from scheduler.web.auth.middleware import AuthMiddleware, add_headers
from scheduler.web.auth.proxies import behind_proxies
from scheduler.web.auth.roles import refuse_undeclared_routes, route
from scheduler.web.auth.sessions import Sessions
from scheduler.web.auth.submissions import Submissions
from scheduler.web.auth.tokens import Tokens
from scheduler.web.errors import explain_refusals
from scheduler.web.health import health_routes
from scheduler.web.ingest import Ingest
from scheduler.web.job_calls import JobCalls
from scheduler.web.metrics import Metrics
from scheduler.web.pages.access import AccessPages
from scheduler.web.pages.checks import CheckPages
from scheduler.web.pages.editing import EditingPages
from scheduler.web.pages.fleet import FleetPages
from scheduler.web.pages.holds import HoldPages
from scheduler.web.pages.incidents import IncidentPages
from scheduler.web.pages.login import LoginPages
from scheduler.web.pages.monitors import MonitorPages
from scheduler.web.pages.rendering import Assets, Renderer
from scheduler.web.pages.report import ReportPages
from scheduler.web.pages.sets import SetPages
from scheduler.web.pages.status import StatusPages
from scheduler.web.query import refuse_ignored_parameters
from scheduler.web.status_cache import StatusCache

log = logging.getLogger(__name__)


def build_app(scheduler: Scheduler) -> web.Application:
    settings, clock = scheduler.settings, scheduler.clock
    db = fenced(open_database(settings, "sessions", clock), scheduler.leadership)
    scheduler.health.sources.append(db.conditions)
    tokens = Tokens(TokenRepository(scheduler.db), settings.dashboard_token, clock)
    sessions = Sessions(SessionRepository(db), tokens, clock)
    audit = AuditLog(AuditRepository(scheduler.db), clock)
    submissions = Submissions(SubmissionRepository(scheduler.db), clock)
    limit = LoginLimit(tokens, clock)
    assets, cache = Assets(), StatusCache(scheduler.live_config, scheduler.alerts, clock)
    renderer = Renderer(assets, scheduler.live_config, scheduler.fleet, clock)

    async def lifetime(app: web.Application) -> AsyncIterator[None]:
        with closing(db), closing(renderer):
            await tokens.load()
            await sessions.load()
            await audit.load()
            await submissions.sync()
            # Later this work would compete with checks for the interpreter, and take twice as long.
            renderer.prepare("overview.html", "private.html", "document.html", "parts.html")
            await cache.snapshot()
            async with running(tokens.run(), audit.run(), submissions.run()):
                yield
            await audit.save()
            await submissions.sync()

    if same_secret(settings.dashboard_token, settings.cron_secret):
        log.warning("DASHBOARD_TOKEN is the same as CRON_SECRET, so every checker is an admin; change it")
    auth = AuthMiddleware(tokens, sessions, limit, audit, settings.cron_secret)
    app = web.Application(
        middlewares=[
            behind_proxies(settings.trusted_proxies),
            explain_refusals(renderer),
            auth.admit,
            Actions(submissions, clock).once,
            refuse_ignored_parameters,
        ]
    )
    app.on_startup.append(refuse_undeclared_routes)
    app.cleanup_ctx.append(lifetime)
    app.on_response_prepare.append(add_headers)
    app.add_routes(_machine_routes(scheduler, cache))
    app.add_routes([route("GET", "/static/{name}", "public", assets.serve)])
    app.add_routes(LoginPages(sessions, limit, renderer, tokens).routes())
    _add_dashboard(app, scheduler, AccessApi(tokens, audit), cache, renderer)
    return app


def _machine_routes(s: Scheduler, cache: StatusCache) -> list[web.RouteDef]:
    metrics = Metrics(s.status, s.feed, s.alerts, s.live_config, s.ticker, cache)
    return [
        route("POST", "/v0/events", "checker", Ingest(s.feed, s.settings.tinybird.datasource).serve),
        route("GET", "/metrics", "metrics", metrics.serve),
        *JobCalls(s.jobs, s.clock).routes(),
        *health_routes(s.health, local=s.settings.transport == "local"),
    ]


def _add_dashboard(
    app: web.Application, s: Scheduler, access: AccessApi, cache: StatusCache, renderer: Renderer
) -> None:
    """Add the API and the pages, which call the API's functions."""
    monitors = MonitorsApi(s.live_config, cache, s.alerts, s.history, s.clock, s.holds, s.availability)
    report = ReportApi(s.availability, s.history)
    checks = ChecksApi(s.live_config, s.on_demand)
    fleet = FleetApi(s.status, s.alerts, s.router, s.fleet, s.dead_letters, s.preflights)
    status = StatusApi(s.live_config, cache, s.alerts, s.clock, s.availability, s.holds)
    sets = SetsApi(s.sets)
    editing = EditingApi(s.sets, s.live_config, checks, s.settings.public_url)
    holds = HoldsApi(s.holds, s.live_config, s.clock)
    jobs = JobsApi(s.jobs, s.settings.public_url)
    incidents = IncidentsApi(s.live_config, s.alerts, s.history, s.clock)
    add_api(
        app.router, monitors, jobs, incidents, report, checks, fleet, sets, editing, holds, access, status
    )
    app.add_routes(ReportPages(report, s.live_config, renderer, s.clock).routes())
    app.add_routes(HoldPages(holds, renderer).routes())
    app.add_routes(SetPages(sets, renderer).routes())
    app.add_routes(MonitorPages(monitors, s.health, renderer, jobs).routes())
    app.add_routes(IncidentPages(incidents, renderer).routes())
    app.add_routes(CheckPages(checks, cache, s.fleet, renderer).routes())
    app.add_routes(EditingPages(editing, s.fleet, renderer).routes())
    app.add_routes(FleetPages(fleet, renderer).routes())
    app.add_routes(AccessPages(access, renderer).routes())
    app.add_routes(StatusPages(status, renderer, s.settings.public_url).routes())
