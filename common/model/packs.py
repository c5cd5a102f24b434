"""The queue's message format.

A pack is `FCK`, a version byte, and one zstd frame. The frame holds lines of JSON: a header, then
one spec for each check. Lines are decoded one by one, so a bad check spoils only itself.
"""

import re
from collections.abc import Sequence
from typing import Annotated

import msgspec
import zstandard

from common.model.results import Trigger
from common.model.spec import Spec

MAGIC = b"FCK"
ROW_MAGIC = b"FCR"
"""Starts a row that the sink rejected. A checker that is sent one writes it again."""
VERSION = 1
MAX_CHECKS = 100
MAX_SPEC_BYTES = 512 * 1024
"""The most that one check may take, and the size at which a pack is closed early. Even if nothing in
it compresses, a pack then fits the smallest broker limit, NATS's 1 MiB."""
MAX_INFLATED_BYTES = 2 * 1024 * 1024
MAX_REASON_CHARACTERS = 500

_QUOTED_VALUE = re.compile(r"(Invalid (?:enum )?value) .*?( - at `[^`]{0,100}`)?$", re.DOTALL)
"""Where msgspec's messages repeat their input."""
_UNKNOWN_TO_CHECKER = re.compile(r"(?:\.kind|\.compare|\.starttls|unknown field `[^`]*(?:` - at `[^`]*)?)`$")


class BadMessage(Exception):
    """A message, or one check in it, that can never be run. The reason quotes none of its values."""

    def __init__(self, reason: str) -> None:
        super().__init__(with_remedy(_QUOTED_VALUE.sub(r"\1\2", reason[:MAX_REASON_CHARACTERS])))


def with_remedy(reason: str) -> str:
    """Advise an upgrade if a check is too new for its checker. A 0.1.0 checker gives no such advice."""
    if "invalid check" in reason and _UNKNOWN_TO_CHECKER.search(reason):
        return f"{reason}; the checker does not know this kind or key, so upgrade it"
    return reason


class Header(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    region: str
    cron_timestamp: Annotated[int, msgspec.Meta(ge=0)]
    window: Annotated[int, msgspec.Meta(ge=0)] = 0
    trigger: Trigger = "cron"
    ticket: Annotated[str, msgspec.Meta(max_length=200)] = ""
    """Set when the scheduler wants the result sent back to it."""


encode_spec = msgspec.json.Encoder().encode
_spec_decoder = msgspec.json.Decoder(Spec)


def is_pack(data: bytes) -> bool:
    return data.startswith(MAGIC)


def pack(header: Header, lines: Sequence[bytes]) -> bytes:
    text = b"\n".join([msgspec.json.encode(header), *lines])
    return MAGIC + bytes([VERSION]) + zstandard.compress(text, 1)


def unpack(data: bytes) -> tuple[Header, list[bytes]]:
    version = int.from_bytes(data[len(MAGIC) : len(MAGIC) + 1])
    if version != VERSION:
        raise BadMessage(f"unknown pack version {version}; this checker reads version {VERSION}")
    frame = data[len(MAGIC) + 1 :]
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= MAX_INFLATED_BYTES:
            raise BadMessage(f"the pack may inflate past the limit of {MAX_INFLATED_BYTES} bytes")
        first, *lines = zstandard.decompress(frame).split(b"\n", MAX_CHECKS + 1)
        header = msgspec.json.decode(first, type=Header)
    except (zstandard.ZstdError, ValueError, RecursionError) as error:
        raise BadMessage(f"the pack is damaged: {error}") from None
    if len(lines) > MAX_CHECKS:
        raise BadMessage(f"the pack holds more than {MAX_CHECKS} checks")
    return header, lines


def decode_spec(line: bytes) -> Spec:
    try:
        return _spec_decoder.decode(line)
    except (ValueError, RecursionError) as error:
        raise BadMessage(f"invalid check: {error}") from None


class _Named(msgspec.Struct):
    id: str = ""


def monitor_id_of(line: bytes) -> str:
    """The id on a line that may be invalid otherwise, or an empty string."""
    try:
        return msgspec.json.decode(line, type=_Named).id
    except (ValueError, RecursionError):
        return ""
