"""A TCP connection, optionally with TLS or STARTTLS, something to send and something to expect."""

from contextlib import closing

from checker.measurement import Failure, Measurement, TimedOut
from checker.net.bodies import OPENING_BYTES
from checker.net.connector import DEFAULT_TLS, Connector, Destination, server_name
from checker.net.expected import Expected
from checker.net.starttls import PRELUDES
from checker.net.stopwatch import Stopwatch
from checker.net.stream import SMALL_READ, Stream
from common.hosts import ascii_host
from common.model.spec import Spec, TcpRequest

MAX_REPLY_BYTES = 64 * 1024


class TcpProbe:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        request = spec.request
        assert isinstance(request, TcpRequest)
        host, starttls = ascii_host(request.host), request.starttls
        tls = request.tls or (DEFAULT_TLS if starttls else None)
        name = server_name(host, tls)
        to = Destination(host, request.port, request.ip_version, tls, name, (), request.proxy, starttls)
        message, expected = (
            request.binary_send or request.send.encode(),
            Expected(request.expect, request.binary_expect),
        )
        if starttls and not (message or expected.data):
            message = PRELUDES[starttls].goodbye
        with closing(await self._connector.open(stopwatch, measurement, to)) as stream:
            stream.send(message, awaited=True)
            try:
                if expected.data:
                    await _expect(expected, stream, measurement)
            except TimedOut as error:
                raise expected.with_reply(error, spec, measurement) from None
        measurement.latency_us = stopwatch.spent // 1000


async def _expect(expected: Expected, stream: Stream, measurement: Measurement) -> None:
    stream.stopwatch.doing = f"waiting for {expected}"
    wanted, reply, searched = expected.data, bytearray(), 0
    while reply.find(wanted, searched) < 0:
        if len(reply) >= MAX_REPLY_BYTES:
            raise Failure(f"expected {expected} in the first {MAX_REPLY_BYTES // 1024} KiB of the reply")
        searched = max(0, len(reply) - len(wanted))
        if not (data := await stream.receive(SMALL_READ)):
            raise Failure(f"expected {expected}, but the connection closed after {len(reply)} bytes")
        reply += data
        measurement.opening = bytes(reply[:OPENING_BYTES])
    measurement.ttfb_us = stream.stopwatch.lap()
