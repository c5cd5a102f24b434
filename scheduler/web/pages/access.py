"""The page of tokens, and the audit log."""

from dataclasses import dataclass

from aiohttp import web

from common.errors import BadInput, Unavailable
from scheduler.web.api.access import AccessApi, AuditQuery, TokenRequest
from scheduler.web.api.endpoint import convert, read_query
from scheduler.web.auth.middleware import read_form
from scheduler.web.auth.roles import CALLER, route
from scheduler.web.auth.tokens import NAME
from scheduler.web.errors import describe
from scheduler.web.pages.rendering import Renderer, see_other


@dataclass
class AccessPages:
    api: AccessApi
    renderer: Renderer

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/tokens", "admin", self._tokens),
            route("POST", "/tokens", "admin", self._create),
            route("POST", "/tokens/{id}/revoke", "admin", self._revoke),
            route("GET", "/audit", "viewer", self._audit_log),
        ]

    async def _tokens(self, request: web.Request, status: int = 200, **outcome: object) -> web.Response:
        return await self.renderer.page(
            request,
            "tokens.html",
            status,
            tokens=await self.api.list_tokens(),
            built_in=bool(self.api.tokens.dashboard_token),
            name_pattern=NAME,
            **{"created": None, "problem": "", "fields": {}, **outcome},
        )

    async def _create(self, request: web.Request) -> web.Response:
        form = await read_form(request)
        fields = {name: form.get(name, [""])[0] for name in ("name", "role")}
        try:
            created = await self.api.create_token(convert(fields, TokenRequest, "form"), request[CALLER])
        except (BadInput, Unavailable) as error:
            status, problem, _ = describe(error)
            return await self._tokens(request, status, problem=problem, fields=fields)
        # Not a redirect, whose address would have to carry the token.
        return await self._tokens(request, created=created)

    async def _revoke(self, request: web.Request) -> web.Response:
        await self.api.revoke_token(request.match_info["id"], request[CALLER])
        return see_other("/tokens")

    async def _audit_log(self, request: web.Request) -> web.Response:
        query = read_query(request, AuditQuery)
        entries = await self.api.list_audit_log(query)
        return await self.renderer.page(request, "audit.html", query=query, entries=entries)
