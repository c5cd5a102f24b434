"""HTTP/1.1 and HTTP/2. Redirects are followed here, so that each hop is looked up, guarded and timed."""

import re

import pycurl

from checker.probes.base import Failure, Measurement
from checker.probes.bodies import BodyReader, Budget
from checker.probes.curl import Engine, Session
from checker.probes.hops import MAX_REDIRECTS, REDIRECTS, Hop, first_hop, next_hop
from checker.probes.network import Network
from checker.probes.stopwatch import Stopwatch
from checker.probes.tls import explain, shake_hands
from checker.probes.wire import GULP, SIP, Wire
from common.redact import MAX_PIECES
from common.spec import HttpRequest, Spec

MAX_HEADER_BYTES = 64 * 1024
_TOO_MANY_HEADERS = f"the response's headers are over the limit of {MAX_HEADER_BYTES // 1024} KiB"
_E_TOO_LARGE = 100
_SWITCHING_PROTOCOLS = 101
_FIELD = re.compile(r"\n([^:\n]+):[ \t]*([^\r\n]*)")
_INTERIM = re.compile(rb"\S+ +1(?!01)")
_BLANK = (b"\r\n", b"\n")


class _Declined(Failure):
    """An HTTP/2 server turned the request away unprocessed, as one does to ask for HTTP/1.1."""


class HttpProbe:
    def __init__(self, network: Network, engine: Engine) -> None:
        self._network = network
        self._engine = engine
        self._budget = Budget()

    async def measure(self, spec: Spec, watch: Stopwatch, found: Measurement) -> None:
        request = spec.request
        assert isinstance(request, HttpRequest)
        first = hop = first_hop(request)
        session = self._engine.borrow()
        try:
            for _ in range(MAX_REDIRECTS + 1):
                name = _prepare(session, hop, first)
                try:
                    redirect = await self._fetch(spec, request, session, hop, name, watch, found)
                except _Declined:
                    session.customise(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
                    redirect = await self._fetch(spec, request, session, hop, name, watch, found)
                if redirect is None:
                    return
                hop = next_hop(first, hop, *redirect)
            raise Failure(f"gave up after {MAX_REDIRECTS} redirects")
        finally:
            self._engine.give_back(session)

    async def _fetch(
        self,
        spec: Spec,
        request: HttpRequest,
        session: Session,
        hop: Hop,
        name: str,
        watch: Stopwatch,
        found: Measurement,
    ) -> tuple[int, str] | None:
        """One request on a connection of its own. Returns the status and location of a redirect to follow."""
        wire = await self._network.dial(watch, found, hop.url.host, hop.url.port, request.ip_version)
        try:
            wire.send(session.start(hop.address_as(name)), awaited=True)
            if hop.url.scheme == "https":
                await shake_hands(session, wire, found, name)
            status, headers = await _read_head(session, wire, found, name)
            if status in REDIRECTS and request.follow_redirects and dict(headers).get("location"):
                return status, _location(session.lines)
            if session.chunks:
                watch.require_certain_if_slow()
            found.status_code, found.headers, found.latency_us = status, headers, watch.spent // 1000
            if status == _SWITCHING_PROTOCOLS:
                found.body = b""
            else:
                await self._read_body(spec, session, wire, found, name)
            return None
        finally:
            wire.close()
            session.finish()

    async def _read_body(
        self, spec: Spec, session: Session, wire: Wire, found: Measurement, name: str
    ) -> None:
        watch = wire.watch
        watch.doing = "reading the body"
        keep = bool(spec.assertions) and any(
            each.kind in ("textBody", "jsonBody") for each in spec.assertions
        )
        body = BodyReader(self._budget, found, keep=keep)
        try:
            while (within_limit := body.take(session.chunks)) and session.result is None:
                if body.must_queue():
                    wire.pause()
                    await body.queue(watch.seconds_left)
                if reply := session.feed(await wire.receive(GULP)):
                    wire.send(reply, awaited=False)
                del session.lines[:]  # Trailers.
            if within_limit and session.result and session.result[0] != pycurl.E_OK:
                if session.result[0] != pycurl.E_PARTIAL_FILE:
                    raise explain(session.result, name, watch.doing)
                promised = session.easy.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T)
                rest = f"of {promised} bytes" if promised > 0 else "bytes, before the end"
                raise Failure(f"the connection ended after {body.size} {rest} of the body")
            found.transfer_us = watch.lap()
            found.body = body.kept if within_limit else None
        finally:
            body.close()


def _prepare(session: Session, hop: Hop, first: Hop) -> str:
    """Set the hop's options. Returns the name that the server is addressed by."""
    name = hop.server_name()
    lines = hop.header_lines(name)
    if hop.tls is not None:
        session.use_tls(hop.tls)
    if first.method != "GET" or first.body:
        session.customise(pycurl.HTTPGET, 1)
        if hop.method == "HEAD":
            session.customise(pycurl.NOBODY, 1)
        elif hop.body or hop.method in ("POST", "PUT", "PATCH"):
            session.customise(pycurl.POSTFIELDS, hop.body)
        session.customise(pycurl.CUSTOMREQUEST, hop.method)
    if hop is not first and first.header("cookie"):
        # As an option they join the cookies that the chain has set, instead of making a second header.
        session.customise(pycurl.COOKIE, (hop.header("cookie") or "").encode() or None)
        lines = [line for line in lines if not line.lower().startswith(b"cookie:")]
    session.easy.setopt(pycurl.HTTPHEADER, lines)
    session.easy.setopt(pycurl.REQUEST_TARGET, hop.url.path)  # From the URL, libcurl would normalise it.
    return name


async def _read_head(
    session: Session, wire: Wire, found: Measurement, name: str
) -> tuple[int, list[tuple[str, str]]]:
    """The status and headers of the response, past any interim ones such as 103 Early Hints."""
    watch, lines = wire.watch, session.lines
    watch.doing = "waiting for the response"
    start = seen = size = 0
    while True:
        for line in lines[seen:]:
            seen += 1
            size += len(line)
            if size > MAX_HEADER_BYTES:
                raise Failure(_TOO_MANY_HEADERS)
            if line in _BLANK:
                if not _INTERIM.match(lines[start]):
                    found.ttfb_us = watch.lap(found.ttfb_us)
                    return session.easy.getinfo(pycurl.RESPONSE_CODE), _parse(lines[start:seen], found)
                start = seen
        if session.result is not None:
            raise _no_response(session.result, name, watch.doing)
        # An HTTP/2 acknowledgement is not awaited: the server works on the request meanwhile.
        if reply := session.feed(await wire.receive(SIP)):
            wire.send(reply, awaited=False)


def _parse(lines: list[bytes], found: Measurement) -> list[tuple[str, str]]:
    fields = _FIELD.findall(b"".join(lines).decode(errors="replace"))
    headers = [(name.lower(), value.rstrip()) for name, value in fields]
    for name, value in headers:
        if name == "set-cookie" and len(found.cookies) < MAX_PIECES:
            found.cookies += (value.partition(";")[0].split("=", 1)[-1].strip(' "'),)
    return headers


def _location(lines: list[bytes]) -> str:
    """With the bytes that are not UTF-8 kept, because the server expects them back."""
    fields = _FIELD.findall(b"".join(lines).decode(errors="surrogateescape"))
    return [str(value).rstrip(" \t") for name, value in fields if name.lower() == "location"][-1]


def _no_response(result: tuple[int, str], name: str, doing: str) -> Exception:
    code, message = result
    if code == _E_TOO_LARGE:
        return Failure(_TOO_MANY_HEADERS)
    if code in (pycurl.E_OK, pycurl.E_GOT_NOTHING):
        return Failure("the server closed the connection without a complete response")
    if code == pycurl.E_COULDNT_CONNECT:
        # libcurl wanted a second connection, which only we can open.
        return _Declined("the server turned the request away")
    if "HTTP/0.9" in message:
        return Failure("the server's answer is not HTTP")
    return explain(result, name, doing)
