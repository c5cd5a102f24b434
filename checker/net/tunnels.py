"""Asks a proxy for a tunnel, by HTTP CONNECT or SOCKS5. The proxy's login is used nowhere else."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

from checker.measurement import Failure, NoRoute, Refused, TimedOut, blame
from checker.net.http.exchange import Fields
from checker.net.http.http1 import Http1
from checker.net.prelude import Prelude, Reading
from checker.net.stopwatch import Stopwatch
from checker.net.stream import Hangup
from common.hosts import ip_literal, with_port
from common.model.spec.proxy import Proxy

_SOCKS_ADDRESS_BYTES = {1: 4, 4: 16}
_SOCKS_UNREACHABLE = {
    1: "it gave no reason, as is usual for a name that it cannot resolve",
    3: "the network is unreachable",
    4: "the host is unreachable",
    5: "the connection was refused",
    6: "the connection timed out",
}


class _NoTunnel(Failure):
    """The proxy works, and says that it could not reach the target."""


class ConnectDenied(Failure):
    """The proxy will not open this tunnel, though it may still forward a plain HTTP request."""


@contextmanager
def blaming(proxy: Proxy, stopwatch: Stopwatch) -> Iterator[None]:
    """Name every failure inside as the proxy's own, unless the proxy may have been waiting for the target."""
    try:
        try:
            yield
        except OSError as error:
            raise blame(error, stopwatch.doing) from None
    except (_NoTunnel, NoRoute):
        raise
    except Hangup:
        raise Failure(f"{proxy} failed: it closed the connection without an answer") from None
    except Refused as error:
        raise Refused(f"{proxy} may not be used: {error}") from None
    except (Failure, TimedOut) as error:
        if isinstance(error, TimedOut) and str(proxy) in stopwatch.doing:
            raise
        raise type(error)(f"{proxy} failed: {error}") from None


class _Tunnel(Prelude):
    def __init__(self, stopwatch: Stopwatch, proxy: Proxy, host: str, port: int) -> None:
        super().__init__(stopwatch)
        self.proxy, self.host, self.port = proxy, host, port
        self.target = with_port(host, port)

    def await_target(self) -> None:
        self.stopwatch.doing = f"waiting for {self.proxy} to reach {self.target}"

    def unreachable(self, reason: str) -> Failure:
        return _NoTunnel(f"{self.proxy} could not reach {self.target}: {reason}")

    def bad_login(self) -> Failure:
        if self.proxy.login:
            return Failure("it refused the user name and password")
        return Failure("it wants a user name and password")


class _HttpTunnel(_Tunnel):
    """RFC 9110, section 9.3.6."""

    def talk(self) -> Reading[None]:
        headers = [("Host", self.target), ("User-Agent", "farcheck"), *self.login_headers()]
        exchange = Http1("CONNECT", self.target, headers, b"")
        self.outgoing = exchange.outgoing
        self.await_target()
        while not (head := exchange.read_head(self.decode(b""))):
            yield
        self.unread, status = exchange.unread, head[0]
        if status in (403, 405):
            raise ConnectDenied(f"its rules do not allow CONNECT to {self.target} (status {status})")
        if status // 100 != 2:
            raise self.refusal(status, exchange.reason)

    def login_headers(self) -> Fields:
        login = self.proxy.login
        return [("Proxy-Authorization", f"Basic {b64encode(b':'.join(login)).decode()}")] if login else []

    def refusal(self, status: int, reason: str) -> Failure:
        """The meaning of a response that the proxy wrote itself."""
        if status in (401, 407):
            return self.bad_login()
        # tinyproxy says so with a 500.
        if status in (502, 503, 504) or (status == 500 and "unable to connect" in reason.lower()):
            return self.unreachable(f"it answered {status} {reason}")
        return Failure(f"it answered {status} {reason}")


class Forwarding(_HttpTunnel):
    """Has the proxy forward one plain HTTP request, for those like Squid that tunnel only to port 443."""

    _response: Http1 | None = None
    """Reads along until the head has shown who wrote the response."""

    def handshake(self, data: bytes) -> bool:
        return True

    def encode(self, data: bytes) -> None:
        """Takes the whole request, whose first header is Host."""
        line, host, rest = data.split(b"\r\n", 2)
        method, path, version = line.split(b" ")
        authority = self.target.removesuffix(":80").encode()
        if host.lower().removeprefix(b"host: ").removesuffix(b":80") != authority:
            # A proxy replaces Host with the URL's own, so another site would be checked.
            raise Failure(
                f"{self.proxy} failed: its rules do not allow CONNECT to {self.target}, "
                "which a Host header or ipVersion needs"
            )
        added = [*self.login_headers(), ("Cache-Control", "no-cache")]
        lines = [b"%b http://%b%b %b" % (method, authority, path, version), host]
        lines += [f"{name}: {value}".encode() for name, value in added]
        self.outgoing = b"\r\n".join([*lines, rest])
        self._response = Http1(method.decode(), "", [], b"")

    def decode(self, data: bytes) -> bytes:
        if self._response and (head := self._response.read_head(data)):
            reason, self._response = self._response.reason, None
            if _is_from_proxy(*head):
                with blaming(self.proxy, self.stopwatch):
                    raise self.refusal(head[0], reason)
        return data


def _is_from_proxy(status: int, fields: Fields) -> bool:
    """Whether an error has the marks of a proxy's own (RFC 9209, or those of Squid or tinyproxy)."""
    values = dict(fields)
    marked = "x-squid-error" in values or "error=" in values.get("proxy-status", "")
    return status == 407 or (status >= 400 and (marked or values.get("server", "").startswith("tinyproxy")))


class _SocksTunnel(_Tunnel):
    """RFC 1928, and RFC 1929 for the login."""

    _VERSION, _NO_LOGIN, _LOGIN, _NAME = 5, 0, 2, 3

    def talk(self) -> Reading[None]:
        yield from self._log_in()
        self.outgoing = b"\5\1\0" + self._address() + self.port.to_bytes(2)
        self.await_target()
        code = yield from self._read_code()
        if code in _SOCKS_UNREACHABLE:
            raise self.unreachable(_SOCKS_UNREACHABLE[code])
        if code == 2:
            raise Failure(f"its rules do not allow a connection to {self.target}")
        if code:
            raise Failure(f"it does not support the request (SOCKS5 reply {code})")
        _, kind = yield from self.read(2)
        size = (yield from self.read(1))[0] if kind == self._NAME else _SOCKS_ADDRESS_BYTES.get(kind)
        if size is None:
            raise Failure("its answer is not SOCKS5")
        yield from self.read(size + 2)  # The address and port from which it connected.

    def _log_in(self) -> Reading[None]:
        self.stopwatch.doing = "waiting for its SOCKS5 greeting"
        login = self.proxy.login
        self.outgoing = b"\5\2\0\2" if login else b"\5\1\0"
        method = yield from self._read_code()
        if method == self._NO_LOGIN:
            return
        if not login:
            raise self.bad_login()
        if method != self._LOGIN:
            raise Failure("it does not take a login by user name and password")
        self.stopwatch.doing = "logging in"
        self.outgoing = b"\1" + b"".join(len(each).to_bytes() + each for each in login)
        if (yield from self.read(2))[1]:
            raise self.bad_login()

    def _read_code(self) -> Reading[int]:
        version, code = yield from self.read(2)
        if version != self._VERSION:
            raise Failure("its answer is not SOCKS5")
        return code

    def _address(self) -> bytes:
        if ip_literal(self.host):
            address = ip_address(self.host)
            return (b"\1" if address.version == 4 else b"\4") + address.packed
        return bytes([self._NAME, len(self.host)]) + self.host.encode()


def tunnel(stopwatch: Stopwatch, proxy: Proxy, host: str, port: int) -> Prelude:
    return (_SocksTunnel if proxy.scheme == "socks5" else _HttpTunnel)(stopwatch, proxy, host, port)
