"""A TCP connection, optionally with TLS, something to send and something to expect."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

import pycurl

from checker.probes.base import Failure, Measurement
from checker.probes.bodies import OPENING_BYTES
from checker.probes.curl import Engine, Session
from checker.probes.network import Network
from checker.probes.stopwatch import Stopwatch
from checker.probes.tls import explain, shake_hands
from checker.probes.wire import SIP, Wire
from common.hosts import ascii_host, with_port
from common.spec import Spec, TcpRequest, Tls

MAX_REPLY_BYTES = 64 * 1024


class TcpProbe:
    def __init__(self, network: Network, engine: Engine) -> None:
        self._network = network
        self._engine = engine

    async def measure(self, spec: Spec, watch: Stopwatch, found: Measurement) -> None:
        request = spec.request
        assert isinstance(request, TcpRequest)
        host = ascii_host(request.host)
        with closing(await self._network.dial(watch, found, host, request.port, request.ip_version)) as wire:
            if request.tls is not None:
                await self._over_tls(request, request.tls, wire, found)
            else:
                if request.send:
                    wire.send(request.send.encode(), awaited=True)
                await _expect(request.expect, partial(wire.receive, SIP), watch, found)
        found.latency_us = watch.spent // 1000

    async def _over_tls(self, request: TcpRequest, tls: Tls, wire: Wire, found: Measurement) -> None:
        name = ascii_host(tls.server_name or request.host)
        session = self._engine.borrow()
        try:
            session.customise(pycurl.CONNECT_ONLY, 1)
            session.customise(pycurl.FORBID_REUSE, 0)  # Or the connection would close with the handshake.
            session.customise(pycurl.SSL_ENABLE_ALPN, 0)
            session.use_tls(tls)
            wire.send(session.start(f"https://{with_port(name, request.port)}"), awaited=True)
            await shake_hands(session, wire, found, name)
            unsent = request.send.encode()
            while unsent:
                unsent = unsent[session.easy.send(unsent[:SIP]) :]
                wire.send(session.drain(), awaited=True)
            await _expect(request.expect, partial(_decrypted, session, wire), wire.watch, found)
        except pycurl.error as error:
            raise explain((pycurl.E_RECV_ERROR, str(error.args[-1])), name, wire.watch.doing) from None
        finally:
            session.finish()
            self._engine.give_back(session)


async def _decrypted(session: Session, wire: Wire) -> bytes:
    while True:
        try:
            return session.easy.recv(SIP)
        except BlockingIOError:
            if not session.unread():
                if not (data := await wire.receive(SIP)):
                    return b""
                session.feed(data)


async def _expect(
    text: str, receive: Callable[[], Awaitable[bytes]], watch: Stopwatch, found: Measurement
) -> None:
    if not text:
        return
    watch.doing = f'waiting for "{text}"'
    wanted, reply, searched = text.encode(), bytearray(), 0
    while reply.find(wanted, searched) < 0:
        if len(reply) >= MAX_REPLY_BYTES:
            raise Failure(f'expected "{text}" in the first {MAX_REPLY_BYTES // 1024} KiB of the reply')
        searched = max(0, len(reply) - len(wanted))
        if not (data := await receive()):
            raise Failure(f'expected "{text}", but the connection closed after {len(reply)} bytes')
        reply += data
        found.opening = bytes(reply[:OPENING_BYTES])
    found.ttfb_us = watch.lap()
