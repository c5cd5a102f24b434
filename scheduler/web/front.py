"""The server of one of several schedulers. It answers as the leader, or passes requests to the leader.

It outlasts every change of role, so no connection is dropped by one.
"""

import asyncio
import html
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
from aiohttp import hdrs, web

from common.tasks import running
from common.web import error_response, has_secret, local_url, readiness_response
from scheduler.cluster.election import Election, Leader
from scheduler.cluster.leadership import Leadership
from scheduler.web.auth.middleware import add_headers
from scheduler.web.forwarding import Forwarding, NotDelivered, open_session
from scheduler.web.health import alive_response
from scheduler.web.peers import (
    CALLER_HEADER,
    COPY_PATH,
    HAND_OVER_SECONDS,
    LEASE_HEADER,
    NEW_LEADER_PATH,
    STANDBY_PATH,
    Peers,
    misdirected,
)

RETRY_SECONDS = 0.1
LAST_WORDS_SECONDS = 0.3
"""How long a response that is already on its way from a former leader is waited for."""
_UNCERTAIN = "the leader changed during this request, which may or may not have been carried out"
_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>No answer · farcheck</title>
<main>
<h1>No answer</h1>
<p>farcheck could not answer: {why}.</p>
<p>Reload this page to try again. If it was a form, let the browser send it again.</p>
</main>
</html>
"""
"""It stands alone, since the templates and the styles are served by a leader."""


class _Leading(NamedTuple):
    server: web.Server
    leadership: Leadership


class Front:
    """Build one with `open_front`."""

    def __init__(
        self,
        election: Election,
        secret: str,
        dashboard_token: str,
        pooled: aiohttp.ClientSession,
        fresh: aiohttp.ClientSession,
    ) -> None:
        self.peers = Peers(election, pooled, secret, dashboard_token)
        self._election = election
        self._secret = secret
        self._instance = secrets.token_hex(8)
        self._pooled = pooled
        self._fresh = fresh
        """For a request that cannot be repeated: a pooled connection may close just as it is sent."""
        self._leading: _Leading | None = None
        self._under_way: set[asyncio.Timeout] = set()
        election.on_change = self._abandon_requests
        self.app = web.Application()
        self.app.on_response_prepare.append(add_headers)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/ready", self._ready)
        self.app.router.add_post(NEW_LEADER_PATH, self.peers.hear_new_leader)
        self.app.router.add_post(COPY_PATH, self.peers.hear_copy)
        self.app.router.add_route("*", STANDBY_PATH, self.peers.hear_standby)
        self.app.router.add_route("*", "/{path:(?s:.*)}", self._handle)

    @asynccontextmanager
    async def answering(self, app: web.Application, leadership: Leadership) -> AsyncIterator[None]:
        """Answer requests with the leader's application for the length of the block."""
        runner = web.AppRunner(app)
        await runner.setup()
        assert runner.server
        self._leading = _Leading(runner.server, leadership)
        self.peers.found_leader()
        try:
            yield
        finally:
            self._leading = None
            self._abandon_requests(0)
            await runner.cleanup()

    async def watch(self) -> None:
        """End the requests that wait on a silent leader whom nobody replaces."""
        while True:
            await asyncio.sleep(1)
            if self.peers.given_up:
                self._abandon_requests()

    def _acting(self) -> _Leading | None:
        return self._leading if self._leading and self._leading.leadership.may_act() else None

    async def _health(self, request: web.Request) -> web.Response:
        if LEASE_HEADER in request.headers and not (self.peers.is_for_us(request) and self._acting()):
            return misdirected()
        return alive_response("scheduler", "leader" if self._acting() else "standby", self._instance)

    async def _ready(self, request: web.Request) -> web.Response:
        """The leader's own troubles are left out. All schedulers share them, so all would be taken away."""
        return readiness_response([problem] if (problem := self.peers.problem()) else [])

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if LEASE_HEADER not in request.headers:
            return await self._handle_for_client(request)
        if not (self.peers.is_for_us(request) and (leading := self._acting())):
            return misdirected()
        try:
            return await self._answer(request.clone(remote=request.headers.get(CALLER_HEADER, "")), leading)
        except TimeoutError:
            return _hang_up(request)  # The standby decides whether to try again.

    async def _handle_for_client(self, request: web.Request) -> web.StreamResponse:
        forwarding, now = Forwarding(request), asyncio.get_running_loop().time
        repeatable = request.method in ("GET", "HEAD") or request.path == "/v0/events"
        deadline = now() + HAND_OVER_SECONDS
        while now() < deadline and not self.peers.given_up and not forwarding.has_streamed:
            here = None if forwarding.has_read else self._acting()
            try:
                with suppress(NotDelivered):
                    if here:
                        return await self._answer(request, here)
                    return await self._forward(request, forwarding, repeatable)
            except (TimeoutError, aiohttp.ClientError):
                if request.writer.output_size or not request.transport:
                    return _hang_up(request)
                if not repeatable or (here and request.body_exists):
                    return _unavailable(request, _UNCERTAIN)
            except (web.RequestPayloadError, UnicodeError):
                return error_response(400, "the request's headers or body cannot be decoded")
            await asyncio.sleep(RETRY_SECONDS)
        return _unavailable(request, self.peers.problem() or "the leader is changing; try again")

    async def _answer(self, request: web.Request, leading: _Leading) -> web.StreamResponse:
        if hdrs.EXPECT in request.headers:  # It has been answered already.
            request = request.clone(headers=[h for h in request.headers.items() if h[0].lower() != "expect"])
        async with self._until_the_leader_changes():
            response = await leading.server.request_handler(request)
            await leading.leadership.gate()  # or a checker would take its verdicts for delivered
            return response

    async def _forward(
        self, request: web.Request, forwarding: Forwarding, repeatable: bool
    ) -> web.StreamResponse:
        has_secret(request, self._secret)  # for its effect: a checker's connection is the last to be closed
        leader = self._election.leader
        if leader and leader.holder == self._election.lease.holder:
            leader = _at_own_address(leader, request) if self._acting() else None
        if not (leader and leader.url):
            raise NotDelivered
        async with self._until_the_leader_changes():
            return await forwarding.send(self._pooled if repeatable else self._fresh, leader)

    @asynccontextmanager
    async def _until_the_leader_changes(self) -> AsyncIterator[None]:
        """Raises TimeoutError when it does."""
        async with asyncio.timeout(None) as timeout:
            self._under_way.add(timeout)
            try:
                yield
            finally:
                self._under_way.discard(timeout)

    def _abandon_requests(self, after: float = LAST_WORDS_SECONDS) -> None:
        while self._under_way:
            self._under_way.pop().reschedule(asyncio.get_running_loop().time() + after)


def _at_own_address(leader: Leader, request: web.Request) -> Leader:
    """A request whose body was read while this scheduler stood by can only be made anew."""
    host, port, *_ = request.get_extra_info("sockname") or ("", 0)
    return leader._replace(url=host and local_url(host, port))


def _unavailable(request: web.Request, why: str) -> web.Response:
    """A 503: a page for a browser, and JSON for a program."""
    if request.path.startswith("/api/") or "text/html" not in request.headers.get(hdrs.ACCEPT, ""):
        return error_response(503, why)
    return web.Response(status=503, text=_PAGE.format(why=html.escape(why)), content_type="text/html")


def _hang_up(request: web.Request) -> web.Response:
    """Close the connection, so that part of a response is not taken for the whole."""
    if request.transport:
        request.transport.abort()
    return web.Response(status=503)


@asynccontextmanager
async def open_front(election: Election, secret: str, dashboard_token: str) -> AsyncIterator[Front]:
    async with open_session(reuse=True) as pooled, open_session(reuse=False) as fresh:
        front = Front(election, secret, dashboard_token, pooled, fresh)
        async with running(front.peers.run(), front.watch()):
            yield front
