"""Opens streams: through the address guard and any proxy, with the TLS library that the server needs."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from checker.measurement import CheckerError, Failure, Measurement
from checker.net.cache import ExpiringCache
from checker.net.network import Network
from checker.net.starttls import PRELUDES
from checker.net.stopwatch import Stopwatch
from checker.net.stream import Hangup, Stream, connect
from checker.net.tls.boringssl import BoringSslLayer, ChoseTls12
from checker.net.tls.openssl import OpenSslLayer
from checker.net.tls.trust import Trust
from checker.net.tunnels import ConnectDenied, Forwarding, blaming, tunnel
from common.hosts import ascii_host, ip_literal, with_port
from common.model.spec import Tls
from common.model.spec.proxy import Proxy, parse_proxy

DEFAULT_TLS = Tls()


class Destination(Struct, frozen=True, gc=False):
    host: str
    port: int
    ip_version: int | None
    tls: Tls | None = None
    """None for a plain connection."""
    server_name: str = ""
    """For SNI and for verifying the certificate."""
    protocols: tuple[str, ...] = ()
    """To offer by ALPN. Without TLS, `http/1.1` says that one request follows, which a proxy may forward."""
    proxy: str = ""
    """The monitor's `proxy`."""
    starttls: str | None = None
    """The protocol in which to ask for TLS."""


def server_name(host: str, tls: Tls | None) -> str:
    return ascii_host(tls.server_name) if tls and tls.server_name else host


def _sni(name: str) -> str | None:
    return None if ip_literal(name) else name.removesuffix(".")


class _Untrusted(Failure):
    """The chain was refused, so another library would fare no better."""


class Connector:
    def __init__(self, network: Network, ca_file: str) -> None:
        self._network = network
        self._trust = Trust(ca_file)
        self._openssl_hosts = ExpiringCache[bool](size=50_000, lifetime=3600)
        self._denied_tunnels = ExpiringCache[bool](size=50_000, lifetime=3600)

    async def open(self, stopwatch: Stopwatch, measurement: Measurement, to: Destination) -> Stream:
        """The caller closes the stream. It must `send`, if only b"", for the last flight of TLS to leave."""
        if to.proxy:
            asked_for = await self._network.locate_beyond_proxy(
                stopwatch, measurement, to.host, to.ip_version
            )
            to = replace(to, host=asked_for)
        spent, before = stopwatch.spent, (measurement.dns_us, measurement.connect_us, measurement.address)
        engaged = stopwatch.engaged
        stream = await self._dial(stopwatch, measurement, to)
        if (tls := to.tls) is None:
            return stream
        host = (to.host, to.port, to.server_name)
        if tls.client_cert or tls.legacy or self._openssl_hosts.get(host):
            return await self._add_tls(stream, measurement, to, tls, fast=False)
        try:
            return await self._add_tls(stream, measurement, to, tls, fast=True)
        except _Untrusted:
            raise
        except (Hangup, OSError):
            # It may dislike our hello, or it may be unwell. In doubt the time is the target's.
            measurement.tls_us = stopwatch.lap(measurement.tls_us)
            cut_off = False
        except (ChoseTls12, Failure) as error:
            stopwatch.discount(stopwatch.spent - spent)
            measurement.dns_us, measurement.connect_us, measurement.address = before
            cut_off = isinstance(error, ChoseTls12)
        try:
            stream = await self._dial(stopwatch, measurement, to)
            await self._add_tls(stream, measurement, to, tls, fast=False)
        except (Hangup, OSError) as error:
            if not cut_off:
                raise
            # A small device may still be busy with the connection that we dropped.
            self._openssl_hosts.put(host, True)
            stopwatch.engaged = engaged  # this hop's request has not left
            raise CheckerError(
                f"the server would not take a second connection for TLS 1.2: {error}"
            ) from None
        self._openssl_hosts.put(host, True)
        return stream

    async def _dial(self, stopwatch: Stopwatch, measurement: Measurement, to: Destination) -> Stream:
        """Connect, and add the layers that go below TLS."""
        if to.proxy and (proxy := parse_proxy(to.proxy)):
            with blaming(proxy, stopwatch):
                stream = await self._through_proxy(stopwatch, measurement, proxy, to)
        else:
            stream = await self._connect(stopwatch, measurement, to.host, to.port, to.ip_version)
        measurement.connect_us = stopwatch.lap(measurement.connect_us)
        if to.starttls:
            await stream.add_layer(PRELUDES[to.starttls](stopwatch))
        return stream

    async def _connect(
        self, stopwatch: Stopwatch, measurement: Measurement, host: str, port: int, version: int | None
    ) -> Stream:
        """Connect to the first address that answers."""
        addresses = await self._network.locate(stopwatch, measurement, host, version)
        stopwatch.doing = "connecting to " + " or ".join([with_port(each, port) for each in addresses])
        stream = await connect(stopwatch, [(each, port) for each in addresses])
        stopwatch.connected = True
        measurement.address = stream.endpoint[0]
        return stream

    async def _through_proxy(
        self, stopwatch: Stopwatch, measurement: Measurement, proxy: Proxy, to: Destination
    ) -> Stream:
        """A tunnel comes first even for plain HTTP: it keeps the proxy's answers apart from the target's."""
        forwardable, route = to.tls is None and "http/1.1" in to.protocols, (proxy, to.host, to.port)
        if not (forwardable and self._denied_tunnels.get(route)):
            spent, dns_us = stopwatch.spent, measurement.dns_us
            stream = await self._reach_proxy(stopwatch, measurement, proxy)
            try:
                await stream.add_layer(tunnel(stopwatch, proxy, to.host, to.port))
                return stream
            except ConnectDenied:
                if not forwardable:
                    raise
            self._denied_tunnels.put(route, True)
            stopwatch.discount(stopwatch.spent - spent)
            measurement.dns_us = dns_us
        stream = await self._reach_proxy(stopwatch, measurement, proxy)
        await stream.add_layer(Forwarding(stopwatch, proxy, to.host, to.port))
        return stream

    async def _reach_proxy(self, stopwatch: Stopwatch, measurement: Measurement, proxy: Proxy) -> Stream:
        measurement.address = None  # The monitor chose the proxy, and no redirect did.
        stream = await self._connect(stopwatch, measurement, proxy.host, proxy.port, None)
        if proxy.scheme == "https":
            stopwatch.doing = "making the TLS handshake"
            # Its certificate is not the target's, so it stays out of the measurement.
            check = partial(self._check_chain, Measurement(), proxy.host, DEFAULT_TLS)
            await stream.add_layer(OpenSslLayer(_sni(proxy.host), (), check, DEFAULT_TLS))
        return stream

    async def _add_tls(
        self, stream: Stream, measurement: Measurement, to: Destination, tls: Tls, *, fast: bool
    ) -> Stream:
        name, stopwatch = to.server_name, stream.stopwatch
        offer = (_sni(name), to.protocols, partial(self._check_chain, measurement, name, tls))
        try:
            stopwatch.doing = f"making the TLS handshake with {name}"
            layer = BoringSslLayer(*offer) if fast else OpenSslLayer(*offer, tls)
        except BaseException:
            stream.close()
            raise
        await stream.add_layer(layer)
        stream.alpn = layer.protocol
        measurement.tls_us = stopwatch.lap(measurement.tls_us)
        return stream

    def _check_chain(self, measurement: Measurement, name: str, tls: Tls, chain: list[bytes]) -> None:
        certificate, fault = self._trust.judge(chain, name, tls)
        if certificate and certificate.label:
            certificate = replace(certificate, label=f"{certificate.label}, in the chain of {name}")
            fault = fault and f"{fault} ({certificate.label})"
        earlier = measurement.certificate
        if fault or earlier is None or (certificate and certificate.expires < earlier.expires):
            measurement.certificate = certificate
        if fault:
            raise _Untrusted(fault)
