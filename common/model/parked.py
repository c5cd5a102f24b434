"""Messages that hold results while their destination is away.

A row message is `FCP`, an 8-byte token, and gzipped NDJSON. The token is zeros unless the scheduler keeps
a copy, which it deletes when a `Written` names the token. A relayed message is `FCF` and one feed item, or
`FCG` and gzipped NDJSON of many. `FCQ` and gzipped NDJSON is a dead letter of rows, some of them quarantined.
"""

import gzip
import zlib
from io import BytesIO

import msgspec

from common.model.packs import BadMessage
from common.model.results import FeedItem

MAGIC = b"FCP"
RELAY_MAGIC = b"FCF"
FEED_MAGIC = b"FCG"
QUARANTINED_MAGIC = b"FCQ"
NO_TOKEN = bytes(8)
MAX_BYTES = 900_000
"""Of compressed rows in one message, which then fits every broker."""
MAX_INFLATED_BYTES = 8_000_000

_ROWS_START = len(MAGIC) + len(NO_TOKEN)


def is_parked(data: bytes) -> bool:
    return data.startswith(MAGIC)


def message(gzipped: bytes, token: bytes = NO_TOKEN) -> bytes:
    return MAGIC + token + gzipped


def token_of(data: bytes) -> bytes:
    return data[len(MAGIC) : _ROWS_START]


def gzipped_of(data: bytes) -> bytes:
    return data[_ROWS_START:]


def rows_of(data: bytes) -> list[bytes]:
    """Raises BadMessage."""
    return lines_of(gzipped_of(data))


def lines_of(gzipped: bytes) -> list[bytes]:
    """Raises BadMessage."""
    try:
        text = gzip.GzipFile(fileobj=BytesIO(gzipped)).read(MAX_INFLATED_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise BadMessage("the row message is damaged") from None
    if len(text) > MAX_INFLATED_BYTES:
        raise BadMessage(f"the row message inflates past the limit of {MAX_INFLATED_BYTES} bytes")
    if not text.endswith(b"\n"):
        raise BadMessage("the row message is empty or cut short")
    return text.split(b"\n")[:-1]


def relayed(item: FeedItem) -> bytes:
    return RELAY_MAGIC + msgspec.json.encode(item)
