"""A WebSocket handshake, optionally with a message to send and one to expect (RFC 6455)."""

import logging
import os
from base64 import b64encode
from contextlib import closing

from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

from checker.measurement import Failure, Measurement, TimedOut
from checker.net.bodies import BODY_KINDS, OPENING_BYTES
from checker.net.connector import DEFAULT_TLS, Connector, Destination
from checker.net.expected import Expected
from checker.net.http.exchange import SWITCHING_PROTOCOLS, Fields, header_tokens
from checker.net.http.http1 import Http1
from checker.net.http.reading import read_head, readable
from checker.net.http.redirects import Hop
from checker.net.stopwatch import Stopwatch
from checker.net.stream import SMALL_READ, Stream
from common.model.spec import Spec, WebsocketRequest

MAX_REPLY_BYTES = 256 * 1024
"""For all of the server's frames together."""
_NO_LOG = logging.Logger("websocket", logging.CRITICAL)
"""At the debug level the library would log messages, which may hold secrets."""


class WebsocketProbe:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        request = spec.request
        assert isinstance(request, WebsocketRequest)
        url = request.parsed_url()
        tls = (request.tls or DEFAULT_TLS) if url.scheme == "wss" else None
        hop = Hop(url, "GET", request.headers, b"", tls)
        name, expected = hop.server_name(), Expected(request.expect, request.binary_expect)
        protocols = ("http/1.1",) if tls else ()
        to = Destination(url.host, url.port, request.ip_version, tls, name, protocols, request.proxy)
        with closing(await self._connector.open(stopwatch, measurement, to)) as stream:
            early = await _upgrade(stream, hop, measurement)
            with closing(_Session(stream, measurement)) as session:
                session.send(request)
                try:
                    if expected.data or any(each.kind in BODY_KINDS for each in spec.assertions):
                        measurement.body = await session.receive(expected, early)
                except TimedOut as error:
                    raise expected.with_reply(error, spec, measurement) from None
        measurement.ttfb_us = stopwatch.lap(measurement.ttfb_us)
        measurement.latency_us = stopwatch.spent // 1000


async def _upgrade(stream: Stream, hop: Hop, measurement: Measurement) -> bytes:
    """Make the handshake. Returns the bytes that came after it."""
    key = b64encode(os.urandom(16)).decode()
    headers = [*hop.all_headers(), ("Connection", "Upgrade"), ("Upgrade", "websocket")]
    headers += [("Sec-WebSocket-Version", "13"), ("Sec-WebSocket-Key", key)]
    exchange = Http1("GET", hop.url.path, headers, b"")
    status, fields = await read_head(stream, exchange)
    measurement.headers = readable(fields, measurement)
    if status != SWITCHING_PROTOCOLS:
        measurement.status_code = status
        measurement.opening = b"".join(exchange.read_body(b""))[:OPENING_BYTES]
        raise Failure(f"expected the status 101 for the WebSocket handshake, got {status}")
    if fault := _fault_in_handshake(fields, key, header_tokens(headers, "sec-websocket-protocol")):
        raise Failure(f"the WebSocket handshake is wrong: {fault}")
    if exchange.unread:
        stream.stopwatch.require_certain_if_slow()
    return exchange.unread


def _fault_in_handshake(fields: Fields, key: str, offered: list[str]) -> str:
    """What would make a browser fail the connection."""
    if header_tokens(fields, "upgrade") != ["websocket"]:
        return "it lacks the header Upgrade: websocket"
    if "upgrade" not in header_tokens(fields, "connection"):
        return "it lacks the header Connection: Upgrade"
    if dict(fields).get("sec-websocket-accept") != accept_key(key):
        return "Sec-WebSocket-Accept does not match our key"
    if header_tokens(fields, "sec-websocket-extensions"):
        return "the server chose an extension that was not offered"
    chosen = header_tokens(fields, "sec-websocket-protocol")
    if (offered or chosen) and not (len(chosen) == 1 and chosen[0] in offered):
        return "the server did not choose one of the subprotocols in Sec-WebSocket-Protocol"
    return ""


class _Session:
    """The frames of an open connection."""

    def __init__(self, stream: Stream, measurement: Measurement) -> None:
        self._stream = stream
        self._measurement = measurement
        self._protocol = Protocol(Side.CLIENT, max_size=None, logger=_NO_LOG)
        self._message = bytearray()

    def send(self, request: WebsocketRequest) -> None:
        if request.binary_send:
            self._protocol.send_binary(request.binary_send)
        elif request.send:
            self._protocol.send_text(request.send.encode())
        self._flush(awaited=True)

    async def receive(self, expected: Expected, data: bytes) -> bytes:
        """The first message that contains what is expected. `data` has been read already."""
        wanted = f"a message with {expected}" if expected.data else "a message"
        self._stream.stopwatch.doing = f"waiting for {wanted}"
        size = len(data)
        while (message := self._find(expected.data, data)) is None:
            if close := self._protocol.close_rcvd:
                reason = f': "{close.reason}"' if close.reason else ""
                raise Failure(f"expected {wanted}, but the server closed with code {close.code:d}{reason}")
            if error := self._protocol.parser_exc:
                raise Failure(f"the server broke the rules of WebSocket: {error}")
            if size >= MAX_REPLY_BYTES:
                raise Failure(f"expected {wanted} in the first {MAX_REPLY_BYTES // 1024} KiB of the reply")
            self._flush(awaited=False)  # Pongs.
            if not (data := await self._stream.receive(SMALL_READ)):
                raise Failure(f"expected {wanted}, but the connection closed")
            size += len(data)
        self._measurement.opening = message[:OPENING_BYTES]
        return message

    def _find(self, wanted: bytes, data: bytes) -> bytes | None:
        self._protocol.receive_data(data)
        frames = self._protocol.events_received()
        for frame in frames:
            if not isinstance(frame, Frame) or frame.opcode not in DATA_OPCODES:
                continue
            self._message += frame.data
            if not frame.fin:
                continue
            message, self._message = bytes(self._message), bytearray()
            if wanted in message:
                if frame is not frames[-1]:
                    self._stream.stopwatch.require_certain_if_slow()
                return message
            self._measurement.opening = self._measurement.opening or message[:OPENING_BYTES]
        return None

    def _flush(self, *, awaited: bool) -> None:
        self._stream.send(b"".join(self._protocol.data_to_send()), awaited=awaited)

    def close(self) -> None:
        """Say goodbye, without waiting for the answer."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        self._flush(awaited=False)
        self._protocol.parser.close()  # It refers to the protocol, which would live until a collection.
