"""Logging in and out."""

import re
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from common.clock import SECOND
from common.errors import Unavailable
from scheduler.web.auth.login_limit import LoginLimit, TooManyAttempts
from scheduler.web.auth.middleware import find_session, new_cookie_name, read_form
from scheduler.web.auth.proxies import is_https
from scheduler.web.auth.roles import route
from scheduler.web.auth.sessions import LIFETIME, Sessions
from scheduler.web.auth.tokens import Tokens
from scheduler.web.errors import describe
from scheduler.web.pages.rendering import Renderer, see_other

_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")
"""To a browser, `//host` is another site, and so is the same with a backslash or a tab in it."""


@dataclass
class LoginPages:
    """The form needs no CSRF token: a forged login only gives away the forger's own token."""

    sessions: Sessions
    limit: LoginLimit
    renderer: Renderer
    tokens: Tokens

    def routes(self) -> list[web.RouteDef]:
        return [
            route("GET", "/login", "public", self._show, allow_head=False),
            route("POST", "/login", "public", self._submit),
            route("POST", "/logout", "viewer", self._log_out),
        ]

    async def _show(self, request: web.Request) -> web.Response:
        if any(find_session(request, self.sessions)):
            return see_other(_destination(request))
        if "token" in request.query:
            return await self._log_in(request, request.query["token"])
        return await self._form(request)

    async def _submit(self, request: web.Request) -> web.Response:
        form = {}
        with suppress(web.HTTPBadRequest):  # A malformed login counts as a wrong one.
            form = await read_form(request)
        return await self._log_in(request, form.get("token", [""])[0])

    async def _log_in(self, request: web.Request, given: str) -> web.Response:
        try:
            if not (token := self.limit.accept(given, request.remote)):
                return await self._form(request, 401, "that token is wrong, or has been revoked")
        except (TooManyAttempts, Unavailable) as error:
            status, message, headers = describe(error)
            response = await self._form(request, status, message)
            response.headers.update(headers)
            return response
        response = see_other(_destination(request))
        own_cookie, _ = find_session(request, self.sessions)
        response.set_cookie(
            own_cookie or new_cookie_name(request),
            await self.sessions.begin(token),
            max_age=LIFETIME // SECOND,
            httponly=True,
            samesite="Lax",  # so that the link in an alert opens logged in
            secure=is_https(request),
        )
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        response = see_other("/login")
        # Two logins at once leave two sessions.
        while name := find_session(request, self.sessions)[0]:
            await self.sessions.end(request.cookies[name])
            response.del_cookie(name)
        return response

    async def _form(self, request: web.Request, status: int = 200, problem: str = "") -> web.Response:
        return await self.renderer.bare(
            "login.html",
            status,
            possible=not self.tokens.none_exist,
            problem=problem,
            unsent="unsent" in request.query,
            next=_destination(request),
        )


def _destination(request: web.Request) -> str:
    wanted = request.query.get("next", "")
    return wanted if _OWN_PATH.fullmatch(wanted) else "/"
