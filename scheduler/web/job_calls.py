"""`/heartbeat/<token>`, which jobs call. No answer and no log line here holds any part of the path."""

import asyncio
import re
from contextlib import suppress

from aiohttp import hdrs, web

from common.clock import Clock
from common.connections import connection_of
from common.errors import Unavailable
from common.ratelimit import RateLimit
from scheduler.jobs.results import BODY_BYTES
from scheduler.jobs.service import Jobs, TooManyCalls
from scheduler.state.jobs import CallEvent
from scheduler.web.auth.roles import route

BODY_SECONDS = 2
WRONG_A_SECOND, WRONG_BURST = 1, 30
_SLOTS = 256
"""Addresses share this many counters of wrong tokens, which bounds their memory."""

_EVENTS: dict[str, CallEvent] = {"": "success", "start": "start", "fail": "failure"}
_EXIT_STATUS = re.compile(r"-?[0-9]{1,10}")
"""Windows has 32 bits for it, and Python gives a signal as a negative number."""
_PREVIEWER = re.compile(
    r"(?i)slackbot|slack-imgproxy|discordbot|telegrambot|twitterbot|whatsapp|facebookexternalhit|linkedinbot"
    r"|skypeuripreview|microsoftpreview|bingpreview|mattermost-bot|synapse|googlebot|bingbot|applebot"
    r"|google-pagerenderer|zulipurlpreview|embedly|iframely"
)


class JobCalls:
    def __init__(self, jobs: Jobs, clock: Clock) -> None:
        self._jobs = jobs
        self._wrong = [RateLimit(WRONG_A_SECOND, WRONG_BURST, clock) for _ in range(_SLOTS)]

    def routes(self) -> list[web.RouteDef]:
        # It takes every method and path, or the login's redirect would repeat the token.
        return [route("*", "/heartbeat/{rest:(?s:.*)}", "public", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        try:
            return await self._take(request)
        except Unavailable as error:
            return _answer(503, str(error), {hdrs.RETRY_AFTER: "5"})
        except TooManyCalls:
            return _answer(429, "the call was counted, but this job calls too often", {hdrs.RETRY_AFTER: "1"})

    async def _take(self, request: web.Request) -> web.Response:
        if request.method not in ("GET", "POST", "HEAD"):
            return _answer(405, "call with GET or POST", {hdrs.ALLOW: "GET, POST, HEAD"})
        token, _, ending = request.match_info["rest"].removesuffix("/").partition("/")
        # A right token is never held to this limit: behind a proxy, strangers share the job's address.
        if (job := self._jobs.find(token)) is None:
            if self._wrong[hash(request.remote) % _SLOTS].allow():
                return _answer(404, "no heartbeat monitor has this token")
            return _answer(429, "too many wrong tokens", {hdrs.RETRY_AFTER: "1"})
        exit_status = int(ending) if _EXIT_STATUS.fullmatch(ending) else None
        event = _EVENTS.get(ending if exit_status is None else "fail" if exit_status else "")
        if event is None:
            return _answer(400, "after the token may come /start, /fail, or an exit status such as /0")
        if _only_looks(request):
            return _answer(200, "not counted: this is a preview")
        if not job.monitor.active:
            return _answer(200, "not counted: the monitor is paused")
        if (connection := connection_of(request)) and not job.limit.wait():
            connection.trust()
        await self._jobs.call(job, event, exit_status, await _start_of_body(request))
        return _answer(200, "OK")


def _only_looks(request: web.Request) -> bool:
    """Whether a chat's preview, a link scanner or a browser's prefetch is asking, and not the job."""
    headers = request.headers
    if request.method != "GET":
        return request.method == "HEAD"
    purpose = "".join(headers.get(name, "") for name in ("Sec-Purpose", "Purpose", "X-Purpose"))
    return bool(purpose or _PREVIEWER.search(headers.get(hdrs.USER_AGENT, "")))


async def _start_of_body(request: web.Request) -> bytes:
    """Up to a byte more than is used. A call counts even if its body is slow, broken or cut off."""
    body = b""
    if request.body_exists:
        with suppress(TimeoutError, web.RequestPayloadError, ConnectionError):
            async with asyncio.timeout(BODY_SECONDS):
                while len(body) <= BODY_BYTES and not request.content.at_eof():
                    body += await request.content.read(BODY_BYTES + 1 - len(body))
    return body


def _answer(status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        status=status, text=f"{text}\n", headers={"X-Robots-Tag": "noindex", **(headers or {})}
    )
