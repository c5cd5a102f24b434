"""Fetches and keeps the tokens of OAuth 2's client credentials grant."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from time import monotonic_ns, time
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec.structs import replace

from checker.measurement import CheckerError, Failure, Measurement, Refused, TimedOut, blame
from checker.net.cache import ExpiringCache
from checker.net.stopwatch import MS, Stopwatch
from common.clock import format_duration
from common.hosts import DEFAULT_PORTS, parse_url, with_port
from common.model.spec import HttpRequest
from common.model.spec.auth import OAuth2

MAX_TOKENS = 5000
MAX_REPLY_BYTES = 64 * 1024
LONGEST_KEPT = 24 * 3600
"""In seconds, which is also the life of a token whose endpoint names none."""
RENEW_EARLY = 30
"""By this many seconds, or by a tenth of the token's life if that is less."""
_TOKEN = re.compile(r"[\x20-\x7e]{1,16384}")
_CLIENT_REFUSED = (400, 401, 403)
_PAST_AUTHENTICATION = ("invalid_scope", "invalid_target", "unsupported_grant_type")
"""Errors which say that the endpoint understood the client's secret."""
_HEADERS = (("Accept", "application/json"), ("Accept-Encoding", "identity"))
_PROBLEMS = (Failure, TimedOut, Refused, CheckerError)

Send = Callable[[HttpRequest, Stopwatch, Measurement], Awaitable[None]]
"""Makes a request, and keeps its body."""


class Grant:
    """All that decides which token a request gets, and by what way."""

    def __init__(self, request: HttpRequest, auth: OAuth2) -> None:
        url = parse_url(auth.token_url)
        if auth.tls is None and request.tls and url.host == parse_url(request.url).host:
            auth = replace(auth, tls=request.tls)
        self.auth, self.proxy = auth, request.proxy
        self.key = sha256(msgspec.json.encode((auth, self.proxy), order="deterministic")).digest()
        self.server = with_port(url.host, None if url.port == DEFAULT_PORTS[url.scheme] else url.port)
        pair = f"{quote_plus(auth.client_id)}:{quote_plus(auth.client_secret)}"
        self.basic = b64encode(pair.encode()).decode()

    def request(self, place: str) -> HttpRequest:
        """The token request, with the client's secret in the header or in the body."""
        auth = self.auth
        fields = {
            "grant_type": "client_credentials",
            "scope": " ".join(auth.scopes),
            "audience": auth.audience,
        }
        headers: tuple[tuple[str, str], ...] = _HEADERS
        if place == "header":
            headers += (("Authorization", f"Basic {self.basic}"),)
        else:
            fields |= {"client_id": auth.client_id, "client_secret": auth.client_secret}
        body = urlencode({name: value for name, value in fields.items() if value} | (auth.params or {}))
        # A redirect would take the body, and the secret in it, to wherever it points.
        return HttpRequest(
            auth.token_url, "POST", headers, body, follow_redirects=False, tls=auth.tls, proxy=self.proxy
        )


class _Fetch(NamedTuple):
    task: asyncio.Task[str | Exception]
    stopwatch: Stopwatch
    timeout: int


class Tokens:
    """Monitors with the same grant share its token, and any fetch that is under way."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._tokens = ExpiringCache[str](MAX_TOKENS, LONGEST_KEPT)
        self._places = ExpiringCache[str](MAX_TOKENS, 7 * LONGEST_KEPT)
        """Where each endpoint last took the client's secret."""
        self._fetches: dict[bytes, _Fetch] = {}

    def kept(self, grant: Grant) -> str | None:
        return self._tokens.get(grant.key)

    def drop(self, grant: Grant, token: str) -> None:
        """Forget a token that was refused, unless another check has already replaced it."""
        if self.kept(grant) == token:
            self._tokens.put(grant.key, "", until=0)

    async def fetch(self, grant: Grant, timeout: int) -> str:
        """A new token. Raises what a probe raises, in words that name the token endpoint."""
        while True:
            fetch = self._fetches.get(grant.key) or self._start(grant, timeout)
            outcome = await _outcome(fetch, timeout)
            if isinstance(outcome, str):
                return outcome
            if not (isinstance(outcome, TimedOut) and fetch.timeout < timeout):
                # Each waiter gets an exception of its own, since callers add to the message.
                error = type(outcome)(f"got no token from the token endpoint {grant.server}: {outcome}")
                vars(error).update(vars(outcome))
                raise error

    def close(self) -> None:
        for fetch in self._fetches.values():
            fetch.task.cancel()

    def _start(self, grant: Grant, timeout: int) -> _Fetch:
        """Fetch in a task of its own, which outlives the check that asked, as others may be waiting."""
        loop = asyncio.get_running_loop()
        stopwatch = Stopwatch(loop, timeout, None)
        fetch = self._fetches[grant.key] = _Fetch(
            loop.create_task(self._run(grant, stopwatch)), stopwatch, timeout
        )
        return fetch

    async def _run(self, grant: Grant, stopwatch: Stopwatch) -> str | Exception:
        try:
            asked_at = time()
            token, life = _read_token(await self._ask(grant, stopwatch))
            self._tokens.put(grant.key, token, until=asked_at + life - min(RENEW_EARLY, life / 10))
            return token
        except OSError as error:
            return blame(error, stopwatch.doing)
        except _PROBLEMS as error:
            return error.with_traceback(None)
        finally:
            stopwatch.stop()
            del self._fetches[grant.key]

    async def _ask(self, grant: Grant, stopwatch: Stopwatch) -> dict[str, Any]:
        """The reply that grants a token. Endpoints differ in where they take the secret, and do not say."""
        places: list[str] = [grant.auth.client_auth]
        if places == ["auto"]:
            places = ["body", "header"] if self._places.get(grant.key) == "body" else ["header", "body"]
        refusals: dict[str, str] = {}
        for place in places:
            response = Measurement()
            await self._send(grant.request(place), stopwatch, response)
            status, reply = response.status_code or 0, _parse(response.body)
            if status // 100 == 2 and (reply.get("access_token") or not reply.get("error")):
                self._places.put(grant.key, place)
                return reply
            refusals.setdefault(_refusal(status, reply), place)
            if reply.get("error") in _PAST_AUTHENTICATION or not (
                status // 100 == 2 or status in _CLIENT_REFUSED
            ):
                break
        if len(refusals) == 1:
            raise Failure(f"it answered {next(iter(refusals))}")
        ways = (f"{refusal} to the secret in the {place}" for refusal, place in refusals.items())
        raise Failure(f"it answered {', and '.join(ways)}")


async def _outcome(fetch: _Fetch, timeout: int) -> str | Exception:
    """Wait until the fetch ends, or has taken `timeout` ms of the endpoint's time."""
    while not fetch.task.done():
        if fetch.timeout <= timeout:
            await asyncio.wait([fetch.task])
        elif (left := fetch.stopwatch.origin + timeout * MS - monotonic_ns()) > 0:
            await asyncio.wait([fetch.task], timeout=left / 1e9)
        else:
            return TimedOut(f"timed out after {format_duration(timeout)} while {fetch.stopwatch.doing}")
    return fetch.task.result()


def _parse(body: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if body and len(body) <= MAX_REPLY_BYTES:
            return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    return {}


def _refusal(status: int, reply: dict[str, Any]) -> str:
    """The status, and the endpoint's own reason. Nothing else is quoted, because it might be a token."""
    reasons = [
        text for key in ("error", "error_description") if isinstance(text := reply.get(key), str) and text
    ]
    if status // 100 == 3:
        reasons = ["a redirect, which is not followed"]
    return f"{status} ({': '.join(reasons)})" if reasons else str(status)


def _read_token(reply: dict[str, Any]) -> tuple[str, float]:
    """The token, and its life in seconds. Raises Failure."""
    token = reply.get("access_token")
    if not token or not isinstance(token, str):
        raise Failure(f"its answer is not JSON with an access_token, within {MAX_REPLY_BYTES // 1024} KiB")
    if not _TOKEN.fullmatch(token):
        raise Failure("its access_token is over 16 KiB, or holds characters that a header cannot carry")
    with suppress(TypeError, ValueError, OverflowError):
        # Some endpoints write the number as a string, and some write 0 for no end.
        if (life := float(reply.get("expires_in", 0))) > 0:
            return token, min(life, LONGEST_KEPT)
    return token, LONGEST_KEPT
