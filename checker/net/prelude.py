"""A layer that holds a short dialogue, and then passes bytes on unchanged."""

from collections.abc import Generator
from typing import TypeVar

from checker.net.stopwatch import Stopwatch
from checker.net.stream import LayerError

T = TypeVar("T")
Reading = Generator[None, None, T]
"""Yields whenever it needs more of the peer's bytes."""

MAX_PRELUDE_BYTES = 64 * 1024


class Prelude:
    """A subclass writes its dialogue in `talk`."""

    outgoing = b""
    end: Exception | None = None
    unread = b""
    _received = 0

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch
        self._dialogue = self.talk()

    def talk(self) -> Reading[None]:
        raise NotImplementedError

    def read(self, size: int) -> Reading[bytes]:
        while len(self.unread) < size:
            yield
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def read_line(self) -> Reading[str]:
        while (end := self.unread.find(b"\n")) < 0:
            yield
        line, self.unread = self.unread[:end], self.unread[end + 1 :]
        return line.decode(errors="replace").rstrip("\r")

    def handshake(self, data: bytes) -> bool:
        self._received += len(data)
        if self._received > MAX_PRELUDE_BYTES:
            raise LayerError(f"more than {MAX_PRELUDE_BYTES // 1024} KiB came")
        self.unread += data
        return next(self._dialogue, True) is True

    def encode(self, data: bytes) -> None:
        self.outgoing += data

    def decode(self, data: bytes) -> bytes:
        data, self.unread = self.unread + data, b""
        return data
