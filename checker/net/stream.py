"""A TCP connection whose every wait is on the stopwatch, under layers such as TLS that do no I/O."""

import errno
import os
import socket
from collections.abc import Sequence
from functools import partial
from time import monotonic_ns
from typing import Protocol

from checker.measurement import Failure
from checker.net import kernel
from checker.net.race import Contender, Endpoint, race
from checker.net.stopwatch import MS, Stopwatch

SMALL_READ = 8 * 1024
"""A read has one stamp, that of its last packet. Small reads keep a body's stamps off the headers."""
LARGE_READ = 64 * 1024
_MAX_UNSENT = 4 * 1024 * 1024
"""Far above any request. Only replies to a flood of HTTP/2 pings come to this."""
_NEXT_ADDRESS_AFTER = 250 * MS  # RFC 8305


class Hangup(Failure):
    """The server closed the connection during a layer's handshake."""


class LayerError(Exception):
    """A layer cannot go on. The stream adds what the check was doing, and makes it a Failure."""


class Layer(Protocol):
    """Turns bytes into bytes. Its methods raise LayerError, or Failure if they have the whole message."""

    outgoing: bytes
    """What the layer has for the peer. The stream takes it."""
    end: Exception | None
    """Why nothing more will be decoded: EOFError for an orderly close, or else the error to raise."""

    def handshake(self, data: bytes) -> bool:
        """Take the peer's next bytes, which are empty the first time. Returns whether it is complete."""

    def encode(self, data: bytes) -> None:
        """Add the bytes to `outgoing`."""

    def decode(self, data: bytes) -> bytes:
        """Return what can now be read, with anything that came after the handshake. Errors go in `end`."""


class Stream(Contender):
    kind = socket.SOCK_STREAM
    alpn: str | None = None
    """The protocol that TLS agreed on."""
    _layers: tuple[Layer, ...] = ()
    _after_handshake = False
    _dialled = 0
    _last_read = 0
    _reading = False
    _unsent: bytearray | None = None

    def begin(self) -> None:
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._dialled = self.stopwatch.resume()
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

    async def add_layer(self, layer: Layer) -> None:
        """Make the layer's handshake through those below it, and close the stream if that fails.

        The layer's last flight leaves with the next `send`.
        """
        data = b""
        try:
            while not layer.handshake(data):
                if flight := layer.outgoing:
                    layer.outgoing = b""
                    self.send(flight, awaited=True)
                if not (data := await self.receive(LARGE_READ)):
                    raise Hangup(f"the server closed the connection while {self.stopwatch.doing}")
        except LayerError as error:
            self.close()
            raise self._failure(error) from None
        except BaseException:
            self.close()
            raise
        self._layers += (layer,)
        self._after_handshake = True

    def send(self, data: bytes, *, awaited: bool) -> None:
        """Send through the layers. `awaited`: the target was waiting for this, so the delay was ours."""
        for layer in reversed(self._layers):
            if data and layer.end is None:
                layer.encode(data)
            data, layer.outgoing = layer.outgoing, b""
        if not data:
            return
        if self._unsent:
            self._unsent += data
            if len(self._unsent) > _MAX_UNSENT:
                raise Failure("the server keeps sending, but has stopped reading")
            return
        if awaited:
            self.stopwatch.resume()
        if (sent := self._write(data)) < len(data):
            self._unsent = bytearray(data[sent:])
            self.listen(self._on_room)

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self.sock.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            # The peer has gone. The next read says so, after any answer that it left.
            return len(data)

    def _on_room(self) -> None:
        assert self._unsent is not None
        self.stopwatch.uncertain_ns += monotonic_ns() - kernel.last_heard(self.sock)
        del self._unsent[: self._write(self._unsent)]
        if not self._unsent:
            self.unlisten()

    async def receive(self, size: int) -> bytes:
        """The next bytes from the top layer, or none once the peer has closed."""
        if self._after_handshake:
            self._after_handshake = False
            if data := self._decode(b""):
                return data
        stopwatch = self.stopwatch
        if not self._reading:
            stopwatch.loop.add_reader(self.sock.fileno(), stopwatch.wake)
            self._reading = True
        while True:
            for layer in self._layers:
                if isinstance(layer.end, EOFError):
                    return b""
                if layer.end is not None:
                    raise self._failure(layer.end)
            await stopwatch.wait()
            looked = monotonic_ns()
            try:
                data, ancillary, _, _ = self.sock.recvmsg(size, kernel.ANCILLARY_BYTES)
            except BlockingIOError:
                stopwatch.silent_until(looked)
                continue
            arrived = stopwatch.arrival(ancillary) if data else kernel.last_heard(self.sock)
            if len(data) == size:
                # So much was waiting that our full window may have held the sender back.
                stopwatch.uncertain_ns += max(0, looked - max(arrived, self._last_read))
            self._last_read = looked
            stopwatch.reach(arrived)
            if not data or (data := self._decode(data)):
                return data

    def _decode(self, data: bytes) -> bytes:
        for layer in self._layers:
            data = layer.decode(data)
            if layer.outgoing:
                self.send(b"", awaited=False)
        return data

    def _failure(self, error: Exception) -> Exception:
        return Failure(f"{error} while {self.stopwatch.doing}") if isinstance(error, LayerError) else error

    def pause(self) -> None:
        """Call before waiting for anything else, or unread bytes would keep the event loop spinning."""
        if self._reading:
            self.stopwatch.loop.remove_reader(self.sock.fileno())
            self._reading = False

    def close(self) -> None:
        self.pause()
        super().close()


async def connect(stopwatch: Stopwatch, endpoints: Sequence[Endpoint]) -> Stream:
    return await race(stopwatch, endpoints, partial(Stream, stopwatch), _NEXT_ADDRESS_AFTER)
