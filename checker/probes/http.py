"""HTTP/1.1 and HTTP/2. Redirects are followed here, so that each hop is looked up, guarded and timed."""

from contextlib import closing
from typing import cast

from msgspec.structs import replace

from checker.measurement import Failure, Measurement
from checker.net.bodies import BODY_KINDS, BodyBudget, BodyReader
from checker.net.connector import Connector, Destination
from checker.net.http.cookies import CookieJar
from checker.net.http.exchange import NO_RESPONSE, Exchange, Fields, header_tokens
from checker.net.http.http1 import Http1
from checker.net.http.http2 import Declined, Http2
from checker.net.http.redirects import MAX_REDIRECTS, REDIRECTS, Hop, first_hop, next_hop
from checker.net.stopwatch import Stopwatch
from checker.net.stream import LARGE_READ, SMALL_READ, Stream
from common.model.redaction import MAX_PIECES
from common.model.spec import HttpRequest, Spec, Tls

_EITHER_VERSION = ("h2", "http/1.1")
_ONLY_HTTP_1 = ("http/1.1",)
_DEFAULT_TLS = Tls()
Redirect = tuple[int, Fields]


class HttpProbe:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._budget = BodyBudget()

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        first = hop = first_hop(cast(HttpRequest, spec.request))
        jar = CookieJar()
        for _ in range(MAX_REDIRECTS + 1):
            certificate = measurement.certificate
            try:
                redirect = await self._fetch(spec, hop, _EITHER_VERSION, stopwatch, measurement)
            except Declined:
                redirect = await self._fetch(spec, hop, _ONLY_HTTP_1, stopwatch, measurement)
            seen = measurement.certificate
            if (redirect or hop is not first) and seen and seen is not certificate and not seen.label:
                # Among several hops, a message must say whose certificate it means.
                measurement.certificate = replace(seen, label=f"the certificate of {hop.server_name()}")
            if redirect is None:
                return
            hop = _follow(first, hop, jar, *redirect)
        raise Failure(f"gave up after {MAX_REDIRECTS} redirects")

    async def _fetch(
        self, spec: Spec, hop: Hop, protocols: tuple[str, ...], stopwatch: Stopwatch, measurement: Measurement
    ) -> Redirect | None:
        """Make one request on a connection of its own. Returns the response if it is a redirect to follow."""
        url, request = hop.url, cast(HttpRequest, spec.request)
        tls = (hop.tls or _DEFAULT_TLS) if url.scheme == "https" else None
        to = Destination(
            url.host, url.port, request.ip_version, tls, hop.server_name(), protocols, request.proxy
        )
        with closing(await self._connector.open(stopwatch, measurement, to)) as stream:
            version = Http2 if stream.alpn == "h2" else Http1
            exchange = version(hop.method, url.path, hop.all_headers(), hop.body)
            status, fields = await _read_head(stream, exchange)
            measurement.ttfb_us = stopwatch.lap(measurement.ttfb_us)
            headers = _readable(fields, measurement)
            if status in REDIRECTS and request.follow_redirects and header_tokens(fields, "location"):
                return status, fields
            if exchange.unread:
                stopwatch.require_certain_if_slow()
            measurement.status_code, measurement.headers = status, headers
            measurement.latency_us = stopwatch.spent // 1000
            await self._read_body(spec, stream, exchange, measurement)
            return None

    async def _read_body(
        self, spec: Spec, stream: Stream, exchange: Exchange, measurement: Measurement
    ) -> None:
        stopwatch = stream.stopwatch
        stopwatch.doing = "reading the body"
        keep = any(each.kind in BODY_KINDS for each in spec.assertions)
        with closing(BodyReader(self._budget, measurement, keep=keep)) as body:
            data = b""
            while body.take(exchange.read_body(data)) and not exchange.done:
                if not data and not keep and _is_event_stream(measurement.headers or []):
                    break
                if body.must_wait():
                    stream.pause()
                    await body.wait_for_turn(stopwatch.seconds_left)
                _send(stream, exchange, awaited=False)
                if not (data := await stream.receive(LARGE_READ)):
                    exchange.read_close()
            measurement.transfer_us = stopwatch.lap()
            measurement.body = body.join()


def _send(stream: Stream, exchange: Exchange, *, awaited: bool) -> None:
    if data := exchange.outgoing:
        exchange.outgoing = b""
        stream.send(data, awaited=awaited)


async def _read_head(stream: Stream, exchange: Exchange) -> tuple[int, Fields]:
    """Send the request, and read past any interim response such as 103 Early Hints."""
    stream.stopwatch.doing = "waiting for the response"
    _send(stream, exchange, awaited=True)
    while data := await stream.receive(SMALL_READ):
        if head := exchange.read_head(data):
            return head
        # An HTTP/2 acknowledgement is not awaited: the server works on the request meanwhile.
        _send(stream, exchange, awaited=False)
    raise Failure(NO_RESPONSE)


def _readable(fields: Fields, measurement: Measurement) -> Fields:
    """The headers as valid Unicode. Notes the values of cookies, so that results can hide them."""
    headers = []
    for name, value in fields:
        if not (name.isascii() and value.isascii()):
            name, value = (x.encode(errors="surrogateescape").decode(errors="replace") for x in (name, value))
        if name == "set-cookie" and len(measurement.cookies) < MAX_PIECES:
            measurement.cookies += (value.partition(";")[0].split("=", 1)[-1].strip(' "'),)
        headers.append((name, value))
    return headers


def _is_event_stream(headers: Fields) -> bool:
    """Whether the body is meant never to end."""
    values = dict(headers)
    kind = values.get("content-type", "").partition(";")[0].strip().lower()
    return kind == "text/event-stream" and "content-length" not in values


def _follow(first: Hop, hop: Hop, jar: CookieJar, status: int, fields: Fields) -> Hop:
    location, *others = {value for name, value in fields if name == "location" and value}
    if others:
        raise Failure("a redirect cannot be followed: it has Location headers that disagree")
    for name, value in fields:
        if name == "set-cookie":
            jar.store(hop.addressed_url(), value)
    hop = next_hop(first, hop, status, location)
    hop.cookies = jar.pairs_for(hop.addressed_url())
    return hop
