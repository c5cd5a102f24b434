"""An echo request, on the kind of socket that needs no privileges if the kernel allows, or else a raw one."""

import errno
import os
import socket
import struct
from functools import partial

from checker.measurement import Measurement, Refused
from checker.net import kernel
from checker.net.network import Network
from checker.net.race import Contender, race
from checker.net.stopwatch import MS, Stopwatch
from common.hosts import ascii_host
from common.model.spec import IcmpRequest, Spec

_ECHOES = 5
_ECHO_AGAIN_AFTER = 1000 * MS
_NOT_ALLOWED = (
    "this checker may not send ICMP; run it as root, or have its host allow its group with "
    "net.ipv4.ping_group_range='0 2147483647' (sysctl -w, or docker run --sysctl)"
)


class _Echo(Contender):
    _payload = b""

    def protocol(self) -> int:
        return socket.IPPROTO_ICMPV6 if ":" in self.endpoint[0] else socket.IPPROTO_ICMP

    def begin(self) -> None:
        self._payload = os.urandom(16)
        request_type = 128 if ":" in self.endpoint[0] else 8
        # Summing 16-bit words with end-around carry is the same as taking the whole modulo 0xFFFF.
        checksum = -((request_type << 8) + int.from_bytes(self._payload)) % 0xFFFF
        self.sock.connect(self.endpoint)
        self.stopwatch.resume()
        self.sock.send(struct.pack("!BxH4x", request_type, checksum) + self._payload)

    def poll(self) -> int | None:
        try:
            reply, ancillary, _, _ = self.sock.recvmsg(256, kernel.ANCILLARY_BYTES)
        except BlockingIOError:
            return None
        # A raw socket gets all ICMP from the address, and on loopback that includes the request.
        is_reply = reply.endswith(self._payload) and reply[-24:-23] in (b"\0", b"\x81")
        return self.stopwatch.arrival(ancillary) if is_reply else None


class _RawEcho(_Echo):
    kind = socket.SOCK_RAW


class IcmpProbe:
    def __init__(self, network: Network) -> None:
        self._network = network

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        request = spec.request
        assert isinstance(request, IcmpRequest)
        allowed = _allowed_echo()
        host = ascii_host(request.host)
        addresses = await self._network.locate(stopwatch, measurement, host, request.ip_version)
        stopwatch.doing = f"waiting for an echo from {' or '.join(addresses)}"
        endpoints = [(addresses[turn % len(addresses)], 0) for turn in range(_ECHOES)]
        echo = await race(stopwatch, endpoints, partial(allowed, stopwatch), _ECHO_AGAIN_AFTER)
        echo.close()
        measurement.address = echo.endpoint[0]
        measurement.ttfb_us = stopwatch.lap()
        measurement.latency_us = stopwatch.spent // 1000


def _allowed_echo() -> type[_Echo]:
    for echo in (_Echo, _RawEcho):
        try:
            socket.SocketType(socket.AF_INET, echo.kind, socket.IPPROTO_ICMP).close()
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EPROTONOSUPPORT):
                raise
        else:
            return echo
    raise Refused(_NOT_ALLOWED)
