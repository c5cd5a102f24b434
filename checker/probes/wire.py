"""A TCP connection whose every wait is on the stopwatch."""

import errno
import os
import socket
from collections.abc import Sequence
from functools import partial
from time import monotonic_ns

from checker.probes import kernel
from checker.probes.base import Failure
from checker.probes.race import Endpoint, Try, race
from checker.probes.stopwatch import MS, Stopwatch

SIP = 8 * 1024
"""A read has one stamp, that of its last packet. Small reads keep a body's stamps off the headers."""
GULP = 64 * 1024
_MAX_UNSENT = 4 * 1024 * 1024
"""Far above any request. Only replies to a flood of HTTP/2 pings come to this."""
_NEXT_ADDRESS_AFTER = 250 * MS  # RFC 8305


class Wire(Try):
    kind = socket.SOCK_STREAM
    _dialled = 0
    _last_read = 0
    _reading = False
    _unsent = b""

    def begin(self) -> None:
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._dialled = self.watch.resume()
        code = self.sock.connect_ex(self.endpoint)
        if code not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))

    def poll(self) -> int | None:
        code = self.sock.connect_ex(self.endpoint)
        if code in (0, errno.EISCONN):
            return kernel.connected_at(self.sock, self._dialled)
        if code == errno.EALREADY:
            return None
        code = self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or code
        raise OSError(code, os.strerror(code))

    def send(self, data: bytes, *, awaited: bool) -> None:
        """`awaited` says that the target could not go on without this, so the time before it was ours."""
        backed_up = bool(self._unsent)
        self._unsent += data
        if not backed_up:
            if awaited:
                self.watch.resume()
            self._flush()
        elif len(self._unsent) > _MAX_UNSENT:
            raise Failure("the server keeps sending, but has stopped reading")

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[self.sock.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            # The peer has gone. The next read says so, after any answer that it left.
            self._unsent = b""
        if not self._unsent:
            self.unlisten()
        elif not self.watched:
            self.watch.loop.add_writer(self.sock.fileno(), self._on_room)
            self.watched = True

    def _on_room(self) -> None:
        self.watch.doubt += monotonic_ns() - kernel.last_heard(self.sock)
        self._flush()

    async def receive(self, size: int) -> bytes:
        """The next bytes, or none once the peer has closed."""
        watch = self.watch
        if not self._reading:
            watch.loop.add_reader(self.sock.fileno(), watch.wake)
            self._reading = True
        while True:
            await watch.wait()
            looked = monotonic_ns()
            try:
                data, ancillary, _, _ = self.sock.recvmsg(size, kernel.ANCILLARY_BYTES)
            except BlockingIOError:
                watch.silent_until(looked)
                continue
            arrived = watch.arrival(ancillary) if data else kernel.last_heard(self.sock)
            if len(data) == size:
                # So much was waiting that our full window may have held the sender back.
                watch.doubt += max(0, looked - max(arrived, self._last_read))
            self._last_read = looked
            watch.reach(arrived)
            return data

    def pause(self) -> None:
        """Call before waiting for anything else, or unread bytes would keep the event loop spinning."""
        if self._reading:
            self.watch.loop.remove_reader(self.sock.fileno())
            self._reading = False

    def close(self) -> None:
        self.pause()
        super().close()


async def connect(watch: Stopwatch, endpoints: Sequence[Endpoint]) -> Wire:
    return await race(watch, endpoints, partial(Wire, watch), _NEXT_ADDRESS_AFTER)
