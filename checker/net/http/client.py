"""One HTTP request to its final response. Each redirect and challenge is looked up, guarded and timed."""

from collections.abc import Sequence
from contextlib import closing
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from checker.measurement import PHASES, Failure, Measurement
from checker.net.bodies import BodyBudget, BodyReader
from checker.net.connector import DEFAULT_TLS, Connector, Destination
from checker.net.http.auth import REFUSALS, Authenticator, authenticator
from checker.net.http.cookies import CookieJar
from checker.net.http.exchange import Exchange, Fields, header_tokens
from checker.net.http.http1 import Http1
from checker.net.http.http2 import Declined, Http2
from checker.net.http.oauth import Tokens
from checker.net.http.reading import read_head, readable, send_pending
from checker.net.http.redirects import MAX_REDIRECTS, REDIRECTS, Hop, first_hop, next_hop
from checker.net.stopwatch import Stopwatch
from checker.net.stream import LARGE_READ, Stream
from common.expressions.matching import as_number
from common.model.spec import Assertion, HttpRequest

_EITHER_VERSION = ("h2", "http/1.1")
_ONLY_HTTP_1 = ("http/1.1",)
Detour = tuple[int, Fields]
"""A response that leads to another request: a redirect, or a refusal that will be answered."""


class Call(Struct, gc=False):
    request: HttpRequest
    stopwatch: Stopwatch
    measurement: Measurement
    keep_body: bool
    timeout: int = 0
    """For fetching a token, in ms."""
    assertions: Sequence[Assertion] = ()
    """A refusal that they expect is the result, and no reason to authenticate again."""
    jar: CookieJar | None = None
    """Given if cookies are shared with other calls."""


class HttpClient:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._budget = BodyBudget()
        self._tokens = Tokens(
            lambda request, watch, response: self.fetch(Call(request, watch, response, True))
        )

    def close(self) -> None:
        self._tokens.close()

    async def fetch(self, call: Call) -> None:
        """Note in the call's measurement what is learned on the way, as a probe does."""
        request, measurement = call.request, call.measurement
        first = hop = first_hop(request)
        auth = request.auth and authenticator(request, measurement, self._tokens, call.timeout)
        jar, redirects = call.jar, 0
        while redirects <= MAX_REDIRECTS:
            if jar:
                hop.cookies = jar.pairs_for(hop.addressed_url())
            certificate = measurement.certificate
            if auth and hop.at_home:
                detour = await self._exchange_as(auth, call, hop)
            else:
                detour = await self._exchange(call, hop, None)
            seen, redirected = measurement.certificate, detour is not None and detour[0] in REDIRECTS
            if (redirected or hop is not first) and seen and seen is not certificate and not seen.label:
                # Among several hops, a message must say whose certificate it means.
                measurement.certificate = replace(seen, label=f"the certificate of {hop.server_name()}")
            if detour is None:
                return
            jar = jar or CookieJar()
            _store_cookies(jar, hop, detour[1])
            if redirected:
                hop, redirects = _follow(first, hop, *detour), redirects + 1
        raise Failure(f"gave up after {MAX_REDIRECTS} redirects")

    async def _exchange_as(self, auth: Authenticator, call: Call, hop: Hop) -> Detour | None:
        hop.authorization = await auth.authorization(hop)
        stopwatch, measurement = call.stopwatch, call.measurement
        spent, before = stopwatch.spent, copy(measurement)
        detour = await self._exchange(call, hop, auth)
        if detour and detour[0] in REFUSALS and not auth.refusals_count:
            measurement.token_us += (stopwatch.spent - spent) // 1000
            stopwatch.discount(stopwatch.spent - spent)
            for field in (*PHASES, "address", "beyond_proxy", "certificate"):
                setattr(measurement, field, getattr(before, field))
        return detour

    async def _exchange(
        self, call: Call, hop: Hop, auth: Authenticator | None, protocols: tuple[str, ...] = _EITHER_VERSION
    ) -> Detour | None:
        """Make one request on a connection of its own, and read the response if it is the final one."""
        url, request, stopwatch, measurement = hop.url, call.request, call.stopwatch, call.measurement
        tls = (hop.tls or DEFAULT_TLS) if url.scheme == "https" else None
        to = Destination(
            url.host, url.port, request.ip_version, tls, hop.server_name(), protocols, request.proxy
        )
        try:
            with closing(await self._connector.open(stopwatch, measurement, to)) as stream:
                version = Http2 if stream.alpn == "h2" else Http1
                exchange = version(hop.method, url.path, hop.all_headers(), hop.body)
                status, fields = await read_head(stream, exchange)
                measurement.ttfb_us = stopwatch.lap(measurement.ttfb_us)
                headers = readable(fields, measurement)
                if status in REDIRECTS and request.follow_redirects and header_tokens(fields, "location"):
                    return status, fields
                if auth and _is_refused(call, hop, status) and auth.tries_again(status, fields):
                    return status, fields
                if call.jar:
                    _store_cookies(call.jar, hop, fields)
                if exchange.unread:
                    stopwatch.require_certain_if_slow()
                measurement.status_code, measurement.headers = status, headers
                measurement.latency_us = stopwatch.spent // 1000
                keep = call.keep_body or (measurement.wants_body and not _is_event_stream(headers))
                await self._read_body(stream, exchange, measurement, keep=keep)
                return None
        except Declined:
            if protocols == _ONLY_HTTP_1:
                raise
        return await self._exchange(call, hop, auth, _ONLY_HTTP_1)

    async def _read_body(
        self, stream: Stream, exchange: Exchange, measurement: Measurement, *, keep: bool
    ) -> None:
        stopwatch = stream.stopwatch
        stopwatch.doing = "reading the body"
        with closing(BodyReader(self._budget, measurement, keep=keep)) as body:
            data = b""
            while body.take(exchange.read_body(data)) and not exchange.done:
                if not data and not keep and _is_event_stream(measurement.headers or []):
                    break
                if body.must_wait():
                    stream.pause()
                    await body.wait_for_turn(stopwatch.seconds_left)
                send_pending(stream, exchange, awaited=False)
                if not (data := await stream.receive(LARGE_READ)):
                    exchange.read_close()
            measurement.transfer_us = stopwatch.lap()
            measurement.body = body.join()


def _is_refused(call: Call, hop: Hop, status: int) -> bool:
    """Whether credentials are asked for, or were turned down when the monitor does not expect that."""
    if status not in REFUSALS:
        return False
    expected = [as_number(a.target) for a in call.assertions if (a.kind, a.compare) == ("statusCode", "eq")]
    return not hop.authorization or status not in expected


def _is_event_stream(headers: Fields) -> bool:
    """Whether the body is meant never to end."""
    values = dict(headers)
    kind = values.get("content-type", "").partition(";")[0].strip().lower()
    return kind == "text/event-stream" and "content-length" not in values


def _store_cookies(jar: CookieJar, hop: Hop, fields: Fields) -> None:
    for name, value in fields:
        if name == "set-cookie":
            jar.store(hop.addressed_url(), value)


def _follow(first: Hop, hop: Hop, status: int, fields: Fields) -> Hop:
    location, *others = {value for name, value in fields if name == "location" and value}
    if others:
        raise Failure("a redirect cannot be followed: it has Location headers that disagree")
    return next_hop(first, hop, status, location)
