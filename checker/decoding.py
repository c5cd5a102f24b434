"""Turns a body as it was sent into text."""

import io
import re
import zlib
from collections.abc import Callable

from checker.probes.bodies import MAX_BODY_BYTES, MIB, OPENING_BYTES

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE | re.ASCII)


class Undecodable(Exception):
    pass


def decode(data: bytes | bytearray, headers: list[tuple[str, str]], *, whole: bool = True) -> str:
    """Undo the content encodings and the charset. Of an opening, as much as can be had."""
    limit = MAX_BODY_BYTES if whole else OPENING_BYTES
    encodings = ",".join(value for name, value in headers if name == "content-encoding").lower()
    names = [name for name in map(str.strip, encodings.split(",")) if name not in ("", "identity", "none")]
    if len(names) > 3:
        raise Undecodable("the body has more than 3 content encodings")
    for name in reversed(names if data else []):
        if name not in _DECODERS:
            raise Undecodable(
                "the body cannot be decoded: its content encoding is not gzip, deflate, br or zstd"
            )
        try:
            data, ended = _DECODERS[name](bytes(data), limit + 1)
        except ValueError:
            raise Undecodable(
                f"the body cannot be decoded: it is not the {name} that it claims to be"
            ) from None
        if whole and len(data) > limit:
            raise Undecodable(f"the body is over the limit of {MAX_BODY_BYTES // MIB} MiB once decoded")
        if whole and not ended:
            raise Undecodable(f"the body cannot be decoded: its {name} data ends early")
    charset = _CHARSET.search(next((value for name, value in headers if name == "content-type"), ""))
    try:
        # Punycode is a codec to Python, but no charset, and takes quadratic time.
        known = charset and not re.search("puny|idna|escape", charset[1].lower())
        text = data.decode(charset[1] if charset and known else "utf-8", "replace")
    except (LookupError, ValueError):
        text = data.decode("utf-8", "replace")
    return text.removeprefix("\ufeff")


def _inflate(data: bytes, limit: int, window: int) -> tuple[bytes, bool]:
    stream = zlib.decompressobj(window)
    try:
        return stream.decompress(data, limit), stream.eof
    except zlib.error as error:
        raise ValueError from error


def _deflate(data: bytes, limit: int) -> tuple[bytes, bool]:
    """Servers disagree on whether `deflate` has a zlib header."""
    try:
        return _inflate(data, limit, zlib.MAX_WBITS)
    except ValueError:
        return _inflate(data, limit, -zlib.MAX_WBITS)


def _gzip(data: bytes, limit: int) -> tuple[bytes, bool]:
    import gzip

    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit), True
    except EOFError:
        return _inflate(data, limit, zlib.MAX_WBITS | 16)[0], False
    except (OSError, zlib.error) as error:
        raise ValueError from error


def _brotli(data: bytes, limit: int) -> tuple[bytes, bool]:
    import brotli

    stream = brotli.Decompressor()
    try:
        return stream.process(data, output_buffer_limit=limit), stream.is_finished()
    except brotli.error as error:
        raise ValueError from error


def _zstd(data: bytes, limit: int) -> tuple[bytes, bool]:
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    try:
        output = decompressor.stream_reader(data, read_across_frames=True).read(limit)
        if len(output) >= limit:
            return output, False
        # Only the other interface tells whether a frame ended, and it is safe now that the size is known.
        for _ in range(1000):
            frame = decompressor.decompressobj()
            frame.decompress(data)
            if not frame.eof or not (data := frame.unused_data):
                break
    except zstandard.ZstdError as error:
        raise ValueError from error
    return output, frame.eof


_DECODERS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
