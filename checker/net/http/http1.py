"""HTTP/1.1, with the tolerance that browsers have for untidy replies."""

import re

from checker.measurement import Failure
from checker.net.http.exchange import (
    BODILESS_STATUSES,
    MAX_HEADER_BYTES,
    SWITCHING_PROTOCOLS,
    TOO_MANY_HEADERS,
    Fields,
    content_length,
    cut_short,
    header_tokens,
)

_PROTOCOL = re.compile(rb".{0,4}?HTTP", re.IGNORECASE | re.DOTALL)
_PROTOCOL_BYTES = 8
_STATUS = re.compile(r"[^ \t\n]*[ \t]+0*([0-9]{1,3})")
_END_OF_HEAD = re.compile(rb"\n\r*\n")
_FOLD = re.compile(r"\n[ \t]+")
_FIELD = re.compile(r"[\r\n]([^:\r\n]+):[ \t]*([^\r\n]*)")
_CHUNK_SIZE = re.compile(rb"[0-9A-Fa-f]{1,16}(?![0-9A-Fa-f])")
_PART_OF_CHUNK_SIZE = re.compile(rb"[0-9A-Fa-f]{0,16}")
_FIRST_CHUNK = re.compile(rb"[0-9A-Fa-f]{1,16}[\s;]")
_BAD_CHUNK = "the body's chunked encoding is malformed"


class Http1:
    unread = b""
    done = False
    _after_status = ""
    _searched = 0
    _interim_bytes = 0
    _size = 0
    _may_be_unchunked = False
    """HTTP/1.0 has no chunks, but some servers send them all the same, and others only say that they do."""
    _length: int | None = None
    _chunks: "_Chunks | None" = None

    def __init__(self, method: str, path: str, headers: Fields, body: bytes) -> None:
        self._method = method
        if "chunked" in header_tokens(headers, "transfer-encoding"):
            headers = [each for each in headers if each[0].lower() != "content-length"]
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers])
        self.outgoing = f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode(errors="surrogateescape") + body

    def read_head(self, data: bytes) -> tuple[int, Fields] | None:
        self.unread += data
        while (head := self._take_head()) is not None:
            if "\0" in head:
                raise Failure("the response's headers hold a NUL byte")
            if not (match := _STATUS.match(head)):
                raise Failure("the response has no status code")
            status = int(match[1])
            if status // 100 != 1 or status == SWITCHING_PROTOCOLS:
                if "\n " in head or "\n\t" in head:
                    head = _FOLD.sub(" ", head.replace("\r\n", "\n"))
                fields = [(name.rstrip().lower(), text.rstrip(" \t")) for name, text in _FIELD.findall(head)]
                self._choose_framing(status, fields)
                self._after_status = head[match.end() :]
                self._may_be_unchunked = self._chunks is not None and head.startswith("/1.0")
                return status, fields
        return None

    @property
    def reason(self) -> str:
        """The words after the final status code."""
        return self._after_status.partition("\n")[0].strip().encode(errors="replace").decode()

    def _take_head(self) -> str | None:
        unread = self.unread
        if not (start := _PROTOCOL.match(unread)):
            if len(unread) >= _PROTOCOL_BYTES:
                raise Failure("the server's answer is not HTTP")
            return None
        end = _END_OF_HEAD.search(unread, self._searched or start.end())
        size = end.end() if end else len(unread)
        if self._interim_bytes + size > MAX_HEADER_BYTES:
            raise Failure(TOO_MANY_HEADERS)
        if not end:
            self._searched = max(unread.rfind(b"\n"), start.end())
            return None
        self.unread, self._searched = unread[size:], 0
        self._interim_bytes += size
        return unread[start.end() : end.start()].decode(errors="surrogateescape")

    def _choose_framing(self, status: int, fields: Fields) -> None:
        if status in BODILESS_STATUSES or self._method == "HEAD":
            self._length = 0
        elif "chunked" in header_tokens(fields, "transfer-encoding"):
            self._chunks = _Chunks()
        else:
            self._length = content_length(fields)

    def read_body(self, data: bytes) -> list[bytes]:
        data, self.unread = self.unread + data, b""
        if self._may_be_unchunked:
            if _PART_OF_CHUNK_SIZE.fullmatch(data):
                self.unread = data
                return []
            self._may_be_unchunked = False
            self._chunks = self._chunks if _FIRST_CHUNK.match(data) else None
        if self._chunks is not None:
            data = self._chunks.read(data)
            self.done = self._chunks.done
        elif self._length is not None:
            data = data[: self._length - self._size]
            self.done = self._size + len(data) == self._length
        self._size += len(data)
        return [data]

    def read_close(self) -> None:
        if self._length is not None or (self._chunks is not None and not self._chunks.in_trailers):
            raise cut_short(self._size, self._length)
        self.done, self._chunks = True, None


class _Chunks:
    """Decodes a chunked body."""

    done = False
    _partial_line = b""
    _left = 0
    _after_data = False
    in_trailers = False

    def read(self, data: bytes) -> bytes:
        data, at, pieces = self._partial_line + data, 0, []
        while at < len(data) and not self.done:
            if self._left:
                pieces.append(data[at : at + self._left])
                at += len(pieces[-1])
                self._left -= len(pieces[-1])
            elif (end := data.find(b"\n", at)) >= 0:
                self._read_line(data[at:end].rstrip(b"\r"))
                at = end + 1
            else:
                break
        self._partial_line = data[at:]
        if len(self._partial_line) > MAX_HEADER_BYTES and not self.done:
            raise Failure(_BAD_CHUNK)
        return b"".join(pieces)

    def _read_line(self, line: bytes) -> None:
        if self.in_trailers:
            self.done = not line
        elif self._after_data:
            if line:
                raise Failure(_BAD_CHUNK)
            self._after_data = False
        elif size := _CHUNK_SIZE.match(line):
            self._left = int(size[0], 16)
            self._after_data, self.in_trailers = True, not self._left
        else:
            raise Failure(_BAD_CHUNK)
