"""libcurl as a protocol engine with no network of its own.

It speaks TLS and HTTP into one end of a socket pair, and we carry the bytes between the other end and the
target. So it only ever reads bytes whose arrival we know, we know the moment at which each of its flights
leaves, and it can reach no proxy and no address that the guard has not seen.
"""

import fcntl
import socket
import ssl
import termios
from _socket import socketpair
from array import array

import pycurl

from checker.probes.base import OwnTrouble
from common.clock import HOUR
from common.errors import BadInput
from common.spec import Tls

_SPARE_SESSIONS = 128
_READ_BYTES = 64 * 1024
OPTIONS: dict[int, int | str] = {
    pycurl.UNIX_SOCKET_PATH: "/relay",  # Never opened. It turns off libcurl's own name lookup.
    pycurl.PROXY: "",
    pycurl.NOSIGNAL: 1,
    pycurl.FRESH_CONNECT: 1,
    pycurl.FORBID_REUSE: 1,
    pycurl.SSL_SESSIONID_CACHE: 0,
    pycurl.SSL_EC_CURVES: "X25519:P-256:P-384:P-521:X25519MLKEM768",
    pycurl.CONNECTTIMEOUT_MS: HOUR,  # The stopwatch keeps the timeout.
    pycurl.EXPECT_100_TIMEOUT_MS: 0,
    pycurl.PATH_AS_IS: 1,
    pycurl.COOKIEFILE: "",
    pycurl.OPT_CERTINFO: 1,
}


def trust_store(ca_file: str) -> str:
    if not ca_file:
        import certifi

        return ssl.get_default_verify_paths().cafile or certifi.where()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
    except OSError as error:
        reason = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(f"SSL_CERT_FILE: cannot use {ca_file}: {reason}") from None
    return ca_file


class Engine:
    """One multi handle for all sessions, because the parsed trust store is cached in it."""

    def __init__(self, ca_file: str) -> None:
        self.ca_file = trust_store(ca_file)
        self.multi = pycurl.CurlMulti()
        self.multi.setopt(pycurl.M_SOCKETFUNCTION, self._note_interest)
        self.interest: dict[int, int] = {}
        """What libcurl is waiting for on each descriptor that it still holds."""
        self.results: dict[pycurl.Curl, tuple[int, str]] = {}
        self._spare: list[Session] = []

    def _note_interest(self, what: int, fd: int, _multi: object, _data: object) -> None:
        if what == pycurl.POLL_REMOVE:
            self.interest.pop(fd, None)
        else:
            self.interest[fd] = what

    def run(self, fd: int) -> None:
        multi = self.multi
        multi.socket_action(fd, 0)
        while multi.timeout() == 0:
            multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, finished, failed = multi.info_read()
        for easy in finished:
            self.results[easy] = (pycurl.E_OK, "")
        for easy, code, message in failed:
            self.results[easy] = (code, message)

    def borrow(self) -> "Session":
        return self._spare.pop() if self._spare else Session(self)

    def give_back(self, session: "Session") -> None:
        if session.reusable and len(self._spare) < _SPARE_SESSIONS:
            session.easy.setopt(pycurl.COOKIELIST, "ALL")
            self._spare.append(session)
        else:
            session.easy.close()

    def close(self) -> None:
        while self._spare:
            self._spare.pop().easy.close()
        self.multi.close()


class Session:
    """An easy handle, which runs one connection at a time and keeps cookies from one to the next."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.reusable = True
        self.result: tuple[int, str] | None = None
        """libcurl's code and message, once the transfer has ended."""
        self.lines: list[bytes] = []
        self.chunks: list[bytes] = []
        self._fd = pycurl.SOCKET_TIMEOUT
        self._ours: socket.SocketType | None = None
        self._theirs: socket.SocketType | None = None
        self._count = array("i", [0])
        self.easy = easy = pycurl.Curl()
        for option, value in OPTIONS.items():
            easy.setopt(option, value)
        easy.setopt(pycurl.CAINFO, engine.ca_file)
        easy.unsetopt(pycurl.CAPATH)  # With a folder to search, libcurl would not cache the store.
        easy.setopt(pycurl.HEADERFUNCTION, self.lines.append)
        easy.setopt(pycurl.WRITEFUNCTION, self.chunks.append)
        easy.setopt(pycurl.OPENSOCKETFUNCTION, self._lend_socket)
        easy.setopt(pycurl.SOCKOPTFUNCTION, self._note_descriptor)

    def _lend_socket(self, _purpose: int, _address: object) -> socket.SocketType | int:
        return self._theirs or pycurl.SOCKET_BAD

    def _note_descriptor(self, fd: int, _purpose: int) -> int:
        self._fd = fd
        return pycurl.SOCKOPT_ALREADY_CONNECTED

    def customise(self, option: int, value: int | str | bytes | None) -> None:
        """Set an option that the next check must not inherit."""
        self.reusable = False
        if value is None:
            self.easy.unsetopt(option)
        else:
            self.easy.setopt(option, value)

    def use_tls(self, tls: Tls) -> None:
        if not tls.verify:
            self.customise(pycurl.SSL_VERIFYPEER, 0)
            self.customise(pycurl.SSL_VERIFYHOST, 0)
        if tls.ca:
            self.customise(pycurl.CAINFO, None)
            self.customise(pycurl.CAINFO_BLOB, tls.ca.encode())
        if tls.client_cert:
            self.customise(pycurl.SSLCERT_BLOB, tls.client_cert.encode())
            self.customise(pycurl.SSLKEY_BLOB, (tls.client_key or tls.client_cert).encode())
            self.customise(pycurl.KEYPASSWD, "")  # Or OpenSSL would ask the terminal for one.
        elif not self.reusable:
            self.customise(pycurl.SSLCERT_BLOB, None)
            self.customise(pycurl.SSLKEY_BLOB, None)

    def start(self, url: str) -> bytes:
        """Returns the first bytes to send. Whatever happens, `finish` must follow."""
        self.easy.setopt(pycurl.URL, url)
        self.result, self._fd = None, pycurl.SOCKET_TIMEOUT
        self._ours, self._theirs = socketpair()
        try:
            self._ours.setblocking(False)
            self._theirs.setblocking(False)
            self._engine.multi.add_handle(self.easy)
            output = self._run(self._ours, b"")
        finally:
            self._theirs.close()  # pycurl has taken a duplicate.
            self._theirs = None
        if self.result and self.result[0] == pycurl.E_COULDNT_CONNECT:
            raise OwnTrouble("no file descriptor was left for libcurl")
        return output

    def feed(self, data: bytes) -> bytes:
        """Pass on what the target sent, or its close. Returns what to send back."""
        assert self._ours is not None
        if not data:
            self._ours.shutdown(socket.SHUT_WR)
        return self._run(self._ours, data)

    def _run(self, ours: socket.SocketType, data: bytes) -> bytes:
        engine, output, unread_before = self._engine, b"", -1
        while True:
            if data:
                data, unread_before = data[ours.send(data) :], -1
            if self.result is not None:
                # A bare TLS connection, which its owner reads from now on.
                return output
            engine.run(self._fd)
            self.result = engine.results.pop(self.easy, None)
            written = self.drain()
            output += written
            if self.result is not None:
                return output
            if written and engine.interest.get(self._fd, 0) & pycurl.POLL_OUT:
                continue
            # Bytes that libcurl left for later would be credited to a later arrival, or to none.
            unread = self.unread()
            if not data and unread in (0, unread_before):
                return output
            unread_before = unread

    def unread(self) -> int:
        fcntl.ioctl(self._fd, termios.FIONREAD, self._count)
        return self._count[0]

    def drain(self) -> bytes:
        assert self._ours is not None
        output = b""
        try:
            while True:
                data = self._ours.recv(_READ_BYTES)
                output += data
                if len(data) < _READ_BYTES:
                    return output
        except (BlockingIOError, ConnectionResetError):
            return output

    def finish(self) -> None:
        if self._ours is None:
            return
        engine = self._engine
        self._ours.close()
        self._ours = None
        engine.multi.remove_handle(self.easy)
        if self._fd in engine.interest:
            # libcurl is waiting for the peer's half of a TLS shutdown. Let it see the close.
            engine.run(self._fd)
        engine.results.pop(self.easy, None)
        self.lines.clear()
        self.chunks.clear()
