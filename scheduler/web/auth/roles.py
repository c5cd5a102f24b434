"""The role that each route needs, and who is calling."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, get_args

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from scheduler.state.tokens import Role
from scheduler.web.auth.audit import AuditLog

ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""
Access = Role | Literal["public", "checker", "metrics"]
"""`checker` is for CRON_SECRET alone, and `metrics` for CRON_SECRET or any role."""


@dataclass(frozen=True)
class Caller:
    name: str
    """The name of the token that was shown, or with which the session began."""
    role: Role
    audit: AuditLog = field(repr=False)
    revoked: asyncio.Event
    token_id: str = field(default="", repr=False)
    """Unlike the name, it is never given to a later token."""
    done: list[tuple[str, str]] = field(default_factory=list)
    """The actions that this request has recorded, with their details."""

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role) -> None:
        if self.revoked.is_set():
            raise unauthorized("the token has been revoked")
        if not self.may(role):
            raise web.HTTPForbidden(
                text=f"this needs the role {role}, and {self.name} has the role {self.role}"
            )

    async def record(self, action: str, detail: str) -> None:
        """Add what the caller has just done to the audit log. Any viewer reads it, so give no secret."""
        self.done.append((action, detail))
        await self.audit.record(self.name, action, detail)


CALLER = web.RequestKey("caller", Caller)
"""Set on every request to a route that needs a role."""


def unauthorized(why: str) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=why, headers={hdrs.WWW_AUTHENTICATE: "Bearer"})


class _Declared(partial[Awaitable[web.StreamResponse]]):
    access: Access
    max_body: int | None = None


def route(method: str, path: str, access: Access, handler: Handler, **options: bool) -> web.RouteDef:
    declared = _Declared(handler)
    declared.access = access
    return web.route(method, path, declared, **options)


def with_large_body(definition: web.RouteDef, max_bytes: int) -> web.RouteDef:
    """Let a route take more than the usual 1 MiB, from those who have its role."""
    assert isinstance(definition.handler, _Declared)
    definition.handler.max_body = max_bytes
    return definition


def max_body_of(route: web.AbstractRoute) -> int | None:
    return route.handler.max_body if isinstance(route.handler, _Declared) else None


def access_of(route: web.AbstractRoute) -> Access:
    """What the route needs. Only those who are logged in learn that a path does not exist."""
    return route.handler.access if isinstance(route.handler, _Declared) else "viewer"


async def refuse_undeclared_routes(app: web.Application) -> None:
    for each in app.router.routes():
        if not isinstance(each.handler, _Declared):
            raise TypeError(f"{each} declares no role; add it with `route`")
