"""HTTP/2 for one request on a connection of its own, which needs little of the protocol (RFC 9113)."""

import re
import struct
from collections.abc import Sequence
from typing import cast

from jh2._hazmat import Decoder, Encoder, HPACKError, OversizedHeaderListError

from checker.measurement import Failure
from checker.net.http.exchange import (
    BODILESS_STATUSES,
    MAX_HEADER_BYTES,
    TOO_MANY_HEADERS,
    Fields,
    content_length,
    cut_short,
)

_DATA, _HEADERS, _RESET, _SETTINGS, _PUSH, _PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 0, 1, *range(3, 10)
_END_STREAM = _ACK = 0x1
_END_HEADERS, _PADDED, _PRIORITY = 0x4, 0x8, 0x20
_ENABLE_PUSH, _MAX_STREAMS, _INITIAL_WINDOW = 2, 3, 4
_REFUSED_STREAM, _HTTP_1_1_REQUIRED = 7, 13
_STREAM = 1
_MAX_FRAME_BYTES = 16 * 1024
_DEFAULT_WINDOW = 65_535
_OUR_WINDOW = 2**30
"""Far beyond any body that is read, so it never has to be renewed."""
_FIELD_OVERHEAD = 8
"""HPACK counts 32 bytes more for each field, where the shortest line of HTTP/1.1 has 4."""
_31_BITS = 2**31 - 1
_FRAME = struct.Struct(">IBI")  # Length and type, flags, stream.
_SETTING = struct.Struct(">HI")
_WORD = struct.Struct(">I")
_LINE_BREAK = re.compile(r"[\r\n\0]")
_HTTP_1_ONLY = {"host", "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"}


class Declined(Failure):
    """The server turned the request away unprocessed, as one does to ask for HTTP/1.1."""


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def _malformed(what: str) -> Failure:
    return Failure(f"the server broke the rules of HTTP/2: {what}")


_OUR_SETTINGS = {_MAX_STREAMS: 100, _INITIAL_WINDOW: _OUR_WINDOW, _ENABLE_PUSH: 0}
_PREFACE = (
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    + _frame(_SETTINGS, 0, 0, b"".join(_SETTING.pack(*each) for each in _OUR_SETTINGS.items()))
    + _frame(_WINDOW_UPDATE, 0, 0, _WORD.pack(_OUR_WINDOW))
)


class Http2:
    unread = b""
    done = False
    trailers: Sequence[tuple[str, str]] = ()
    _head: tuple[int, Fields] | None = None
    _block: bytes | None = None
    """A block of headers that is still to be continued."""
    _block_ends_stream = False
    _header_bytes = 0
    _size = 0
    _length: int | None = None
    _initial_window = _stream_window = _connection_window = _DEFAULT_WINDOW

    def __init__(self, method: str, path: str, headers: Fields, body: bytes, scheme: str = "https") -> None:
        """The first header must be Host."""
        self._bodiless = method == "HEAD"
        self._upload = memoryview(body)
        self._pieces: list[bytes] = []
        self._decoder = Decoder(_FIELD_OVERHEAD * MAX_HEADER_BYTES)
        flags = 0 if body else _END_STREAM
        self.outgoing = _PREFACE + _request_frames(method, scheme, path, headers, flags)
        self._send_body()

    def _send_body(self) -> None:
        """Add as much of the request's body to `outgoing` as the server's windows allow."""
        frames = []
        while self._upload and (room := min(self._stream_window, self._connection_window)) > 0:
            piece = bytes(self._upload[: min(room, _MAX_FRAME_BYTES)])
            self._upload = self._upload[len(piece) :]
            self._stream_window -= len(piece)
            self._connection_window -= len(piece)
            frames.append(_frame(_DATA, 0 if self._upload else _END_STREAM, _STREAM, piece))
        self.outgoing += b"".join(frames)

    def read_head(self, data: bytes) -> tuple[int, Fields] | None:
        self._read_frames(data)
        return self._head

    def read_body(self, data: bytes) -> list[bytes]:
        self._read_frames(data)
        return self._pieces

    def read_close(self) -> None:
        raise cut_short(self._size, self._length)

    def _read_frames(self, data: bytes) -> None:
        """Stops after the head, so that a fault in the body cannot hide it."""
        data, at, head = self.unread + data, 0, self._head
        while len(data) - at >= _FRAME.size and not self.done and self._head is head:
            word, flags, stream = _FRAME.unpack_from(data, at)
            if word >> 8 > _MAX_FRAME_BYTES:
                raise _malformed("a frame is too large")
            end = at + _FRAME.size + (word >> 8)
            if end > len(data):
                break
            try:
                self._read_frame(word & 0xFF, flags, stream & _31_BITS, data[at + _FRAME.size : end])
            except struct.error:
                raise _malformed("a frame has the wrong length") from None
            at = end
        self.unread = data[at:]

    def _read_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if (kind == _CONTINUATION) != (self._block is not None):
            raise _malformed("a block of headers is out of order")
        if stream == 0:
            self._read_connection_frame(kind, flags, payload)
        elif stream != _STREAM:
            return
        elif kind == _DATA:
            self._read_data(flags, _unpadded(flags, payload))
        elif kind == _HEADERS:
            self._block_ends_stream = bool(flags & _END_STREAM)
            self._read_block(flags, _unpadded(flags, payload)[5 if flags & _PRIORITY else 0 :])
        elif kind == _CONTINUATION:
            self._read_block(flags, payload)
        elif kind == _WINDOW_UPDATE:
            self._stream_window += _WORD.unpack(payload)[0] & _31_BITS
            self._send_body()
        elif kind == _RESET:
            self._read_reset(*_WORD.unpack(payload))
        elif kind == _PUSH:
            raise _malformed("it pushed a stream")

    def _read_connection_frame(self, kind: int, flags: int, payload: bytes) -> None:
        if kind == _SETTINGS and not flags & _ACK:
            window = dict(_SETTING.iter_unpack(payload)).get(_INITIAL_WINDOW, self._initial_window)
            self._stream_window += window - self._initial_window
            self._initial_window = window
            self.outgoing += _frame(_SETTINGS, _ACK, 0)
        elif kind == _WINDOW_UPDATE:
            self._connection_window += _WORD.unpack(payload)[0] & _31_BITS
        elif kind == _PING and not flags & _ACK:
            self.outgoing += _frame(_PING, _ACK, 0, payload)
        elif kind == _GOAWAY:
            last_stream, code = struct.unpack_from(">II", payload)
            if last_stream & _31_BITS < _STREAM or code == _HTTP_1_1_REQUIRED:
                self._read_reset(_REFUSED_STREAM)
        self._send_body()

    def _read_reset(self, code: int) -> None:
        if self._head is None and code in (_REFUSED_STREAM, _HTTP_1_1_REQUIRED):
            raise Declined("the server turned the request away")
        if self._head is None or code:
            raise Failure(f"the server reset the HTTP/2 stream with error code {code}")
        self._end_stream()

    def _read_data(self, flags: int, data: bytes) -> None:
        if self._head is None:
            raise _malformed("the body came before the headers")
        self._size += len(data)
        self._pieces.append(data)
        if flags & _END_STREAM:
            self._end_stream()

    def _end_stream(self) -> None:
        if self._length is not None and self._size < self._length:
            raise cut_short(self._size, self._length)
        self.done = True

    def _read_block(self, flags: int, fragment: bytes) -> None:
        block = (self._block or b"") + fragment
        if len(block) > MAX_HEADER_BYTES:
            raise Failure(TOO_MANY_HEADERS)
        self._block = None if flags & _END_HEADERS else block
        if self._block is not None:
            return
        fields = self._decode(block)
        if self._head is None:
            self._read_head(fields)
        elif not self._block_ends_stream:
            raise _malformed("headers came in the middle of the body")
        else:
            self.trailers = fields
        if self._block_ends_stream:
            if self._head is None:
                raise _malformed("the stream ended without a final response")
            self._end_stream()

    def _decode(self, block: bytes) -> Fields:
        try:
            _check_complete(block)
            raw = cast(list[tuple[bytes, bytes, bool]], self._decoder.decode(block, True))
        except OversizedHeaderListError:
            raise Failure(TOO_MANY_HEADERS) from None
        except (HPACKError, IndexError):
            raise _malformed("its headers cannot be decompressed") from None
        return [
            (name.decode(errors="replace").lower(), value.decode(errors="surrogateescape").strip(" \t"))
            for name, value, _ in raw
        ]

    def _read_head(self, fields: Fields) -> None:
        self._header_bytes += sum([len(name) + len(value) + 4 for name, value in fields])
        if self._header_bytes > MAX_HEADER_BYTES:
            raise Failure(TOO_MANY_HEADERS)
        name, digits = fields.pop(0) if fields else ("", "")
        if name != ":status" or len(digits) != 3 or not (digits.isascii() and digits.isdigit()):
            raise _malformed("the response has no status")
        if (status := int(digits)) // 100 != 1:
            fields = [each for each in fields if not _LINE_BREAK.search(each[1])]
            self._head = status, fields
            self._length = 0 if self._bodiless or status in BODILESS_STATUSES else content_length(fields)


def _check_complete(block: bytes) -> None:
    """Raise IndexError if an HPACK block ends inside a field, on which the decoder would panic."""
    at = 0
    while at < len(block):
        first = block[at]
        mask = 0x7F if first & 0x80 else 0x3F if first & 0x40 else 0x1F if first & 0x20 else 0x0F
        index, at = _read_integer(block, at, mask)
        if mask in (0x3F, 0x0F):  # A literal value, after a literal name unless that is indexed.
            for _ in range(1 if index else 2):
                length, at = _read_integer(block, at, 0x7F)
                at += length
    if at > len(block):
        raise IndexError


def _read_integer(block: bytes, at: int, mask: int) -> tuple[int, int]:
    """An HPACK integer whose first byte has this mask, and the position after it."""
    if (value := block[at] & mask) < mask:
        return value, at + 1
    for step in range(5):
        byte = block[at + 1 + step]
        value += (byte & 0x7F) << 7 * step
        if byte < 0x80:
            return value, at + 2 + step
    raise IndexError


def _unpadded(flags: int, payload: bytes) -> bytes:
    if not flags & _PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise _malformed("a frame has too much padding")
    return payload[1 : len(payload) - payload[0]]


def _request_frames(method: str, scheme: str, path: str, headers: Fields, flags: int) -> bytes:
    fields = [(":method", method), (":scheme", scheme), (":authority", headers[0][1]), (":path", path)]
    for name, value in headers:
        name = name.lower()
        if name == "te":
            fields += [(name, "trailers")] if "trailers" in value.lower() else []
        elif name not in _HTTP_1_ONLY:
            fields.append((name, value))
    raw = [(name.encode(), x.strip(" \t").encode(errors="surrogateescape"), False) for name, x in fields]
    block = Encoder().encode(raw)
    frames, kind = b"", _HEADERS
    while len(block) > _MAX_FRAME_BYTES:
        frames += _frame(kind, flags, _STREAM, block[:_MAX_FRAME_BYTES])
        block, kind, flags = block[_MAX_FRAME_BYTES:], _CONTINUATION, 0
    return frames + _frame(kind, flags | _END_HEADERS, _STREAM, block)
