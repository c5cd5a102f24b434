"""Authenticates every request. It must have the role that its route declares."""

import re
import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlencode

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from common.web import has_secret, same_secret
from scheduler.web.auth.audit import AuditLog
from scheduler.web.auth.login_limit import LoginLimit
from scheduler.web.auth.roles import CALLER, Caller, access_of, max_body_of, unauthorized
from scheduler.web.auth.sessions import Sessions
from scheduler.web.auth.tokens import Token, Tokens

MAX_FORM_FIELDS = 5000
COOKIE = "farcheck_session"
REFRESH_HEADER = "X-Live"
CSRF_TOKEN = web.RequestKey("csrf_token", str)
"""Set on a request that came with a valid session."""

READING = ("GET", "HEAD")
_SET_A_TOKEN = "This scheduler has no DASHBOARD_TOKEN: set one (try: openssl rand -hex 24) and restart it."
_MAKE_A_TOKEN = (
    "With the scheduler's DASHBOARD_TOKEN, run `farcheck token create NAME --role viewer|operator|admin`. "
    "Give the new token to commands as DASHBOARD_TOKEN, and to the API as `Authorization: Bearer <token>`."
)
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_api(request: web.Request) -> bool:
    """Whether a program is asking, which wants JSON and no redirect to the login."""
    return request.path.startswith("/api/") or access_of(request.match_info.route) in ("checker", "metrics")


def csrf_field(request: web.Request) -> str:
    """The session's CSRF token and a random id, which tells this page's forms from an earlier page's."""
    return f"{request[CSRF_TOKEN]}_{secrets.token_hex(8)}"


def find_session(request: web.Request, sessions: Sessions) -> tuple[str, Token | None]:
    """The name of the cookie that holds a valid session, and its token."""
    for name, cookie in request.cookies.items():
        if name.startswith(COOKIE) and (token := sessions.token_of(cookie)):
            return name, token
    return "", None


def new_cookie_name(request: web.Request) -> str:
    """Browsers share cookies between a host's ports, so one that is there may be another scheduler's."""
    port = re.search(r":([0-9]{1,5})$", request.host)
    return f"{COOKIE}_{port[1] if port else 0}" if COOKIE in request.cookies else COOKIE


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    response.headers[hdrs.SERVER] = "farcheck"


@dataclass
class AuthMiddleware:
    tokens: Tokens
    sessions: Sessions
    limit: LoginLimit
    audit: AuditLog
    cron_secret: str = field(repr=False)

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        access = access_of(request.match_info.route)
        if access == "public" or (access in ("checker", "metrics") and has_secret(request, self.cron_secret)):
            return await handler(request)
        if access == "checker":
            raise web.HTTPForbidden(text="the Authorization header must carry CRON_SECRET")
        shown = self._token_in_header(request) if is_api(request) else None
        cookie_name, token = ("", shown) if shown else find_session(request, self.sessions)
        if not token:
            raise self._ask_for_login(request)
        request[CALLER] = caller = Caller(
            token.info.name, token.info.role, self.audit, token.revoked, token.digest
        )
        if not shown:
            request[CSRF_TOKEN] = self.sessions.csrf_token(request.cookies[cookie_name])
            await _check_csrf(request)
        caller.require("viewer" if access == "metrics" else access)
        if (max_body := max_body_of(request.match_info.route)) and request.can_read_body:
            request = request.clone(client_max_size=max_body)
        return await handler(request)

    def _token_in_header(self, request: web.Request) -> Token | None:
        scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        if has_secret(request, self.cron_secret) and not (is_bearer and self.tokens.find(given)):
            step = _MAKE_A_TOKEN if self.tokens.dashboard_token else f"{_SET_A_TOKEN} {_MAKE_A_TOKEN}"
            raise web.HTTPForbidden(text=f"CRON_SECRET opens only the checkers' routes and /metrics. {step}")
        return self.limit.accept(given, request.remote) if is_bearer else None

    def _ask_for_login(self, request: web.Request) -> web.HTTPException:
        if is_api(request):
            wanted = "DASHBOARD_TOKEN or a named token that has not been revoked"
            if access_of(request.match_info.route) == "metrics":
                wanted = f"CRON_SECRET, {wanted}"
            why = f"the bearer token must be {wanted}"
            return unauthorized(f"{why}. {_SET_A_TOKEN}" if self.tokens.none_exist else why)
        if request.method not in READING:
            return web.HTTPSeeOther("/login" if request.path == "/logout" else "/login?unsent=1")
        come_back = request.raw_path != "/"
        return web.HTTPSeeOther(f"/login?{urlencode({'next': request.raw_path})}" if come_back else "/login")


async def _check_csrf(request: web.Request) -> None:
    if request.method in READING:
        return
    given = request.headers.get("X-CSRF-Token")
    # A page's form is always read here, so that a token revoked while it arrives is then refused.
    form = {} if given and is_api(request) else await read_form(request)
    token, _, _ = (given or form.get("csrf", [""])[0]).partition("_")
    if not same_secret(token, request[CSRF_TOKEN]):
        raise web.HTTPForbidden(
            text="the CSRF token is missing or out of date; go back, reload the page and try again"
        )


async def read_form(request: web.Request) -> dict[str, list[str]]:
    """Parse a URL-encoded form, without the uploads of `request.post`. Any other body gives no fields.

    It is always read as UTF-8, because a client's `charset` could name a very slow codec.
    """
    body = await request.read()
    if body.count(b"&") >= MAX_FORM_FIELDS:
        raise web.HTTPBadRequest(text=f"the form has too many fields; it can have {MAX_FORM_FIELDS:,}")
    try:
        return parse_qs(body.decode())
    except ValueError:
        return {}
