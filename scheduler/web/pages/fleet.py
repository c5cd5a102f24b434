"""The fleet's page."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from aiohttp import web

from common.words import counted
from scheduler.fleet.accounts import Account
from scheduler.web.api.endpoint import convert, read_query
from scheduler.web.api.fleet import DeadLetterChoice, DeadLetterQuery, FleetApi, FleetQuery
from scheduler.web.api.paging import PageNumber, page_of
from scheduler.web.auth.actions import say
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.pages.rendering import Renderer, see_other

LISTED_LETTERS = 20
LISTED_CHECKERS = 50


class FleetPageQuery(FleetQuery):
    page: PageNumber = 1
    """Of the dead letters."""
    checkers: PageNumber = 1


@dataclass
class FleetPages:
    api: FleetApi
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/fleet", "viewer", self._show),
            route("POST", "/fleet/dead-letters", "admin", self._replay_or_purge),
        ]

    async def _show(self, request: web.Request) -> web.Response:
        query = read_query(request, FleetPageQuery)
        fleet = await self.api.get_fleet(query)
        checkers = [(region, checker) for region in fleet.regions for checker in region.checkers]
        return await self.renderer.page(
            request,
            "fleet.html",
            query=query,
            fleet=fleet,
            minutes=await asyncio.to_thread(_by_minute, fleet.minutes),
            checkers=page_of(checkers, query.checkers, LISTED_CHECKERS),
            dead=await self.api.list_dead_letters(DeadLetterQuery(LISTED_LETTERS, query.page)),
        )

    async def _replay_or_purge(self, request: web.Request) -> web.Response:
        form = await read_form(request)
        choice = convert({"ids": form.get("id", []), "all": "all" in form}, DeadLetterChoice, "form")
        if "purge" in form:
            purged = await self.api.purge_dead_letters(choice, request[CALLER])
            say(request, f"Purged {counted(purged.count, 'dead letter')}.")
            return see_other("/fleet")
        done = await self.api.replay_dead_letters(choice, request[CALLER])
        # Those that failed again are left out, because the top of the page reports them.
        sent = done.count - done.failed_again
        late = f" {done.too_late:,} held only checks that are too old to run." if done.too_late else ""
        say(request, f"Replayed {counted(sent, 'dead letter')}.{late}" if sent else "")
        return see_other("/fleet")


def _by_minute(accounts: list[Account]) -> list[Account]:
    """All regions together, the latest minute first."""
    groups = defaultdict(list)
    for account in accounts:
        groups[account.minute].append(account)
    return [_combined(groups[minute]) for minute in sorted(groups, reverse=True)]


def _combined(accounts: list[Account]) -> Account:
    total = Account("", accounts[0].minute)
    for name in ("planned", "done", "missed", "refused", "invalid", "outstanding", "overdue", "probed"):
        setattr(total, name, sum(getattr(account, name) for account in accounts))
    if total.probed:
        total.mean_lateness = sum((a.mean_lateness or 0) * a.probed for a in accounts) / total.probed
        total.mean_self_delay = sum((a.mean_self_delay or 0) * a.probed for a in accounts) / total.probed
        total.worst_lateness = max(account.worst_lateness for account in accounts)
        total.worst_self_delay = max(account.worst_self_delay for account in accounts)
    return total
