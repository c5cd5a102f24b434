"""Lines of NDJSON, compressed for a sink, and who is waiting for each."""

import gzip
from typing import NamedTuple, Protocol

import zstandard

LINE_OVERHEAD = 8
"""What a line costs in memory while it waits, beyond its own bytes."""
OWNER_OVERHEAD = 80
"""What its owner costs, with its share of a pack."""


class Owner(Protocol):
    """Waits for a line. Exactly one of its three methods is called, once."""

    expendable: bool
    """Whether the line is among the first to go when the buffer is full."""

    def written(self) -> None:
        """The line is in the sink, or parked."""

    def dropped(self) -> None: ...

    def rejected(self, line: bytes, reason: str) -> None: ...


def compress(lines: list[bytes]) -> bytes:
    return gzip.compress(b"\n".join([*lines, b""]), 1, mtime=0)


def overhead(owners: list[Owner | None]) -> int:
    return (LINE_OVERHEAD + OWNER_OVERHEAD) * len(owners) - OWNER_OVERHEAD * owners.count(None)


class LineBatch(NamedTuple):
    gzipped: bytes
    owners: list[Owner | None]
    since: float = 0
    """When its first line began to wait, by the event loop's clock."""

    @property
    def size(self) -> int:
        return len(self.gzipped) + overhead(self.owners)

    def lines(self) -> list[bytes]:
        return gzip.decompress(self.gzipped).split(b"\n")[:-1]

    def halves(self) -> list["LineBatch"]:
        lines, middle = self.lines(), len(self.owners) // 2
        return [LineBatch(compress(lines[h]), self.owners[h]) for h in (slice(middle), slice(middle, None))]


class SealedBatch(NamedTuple):
    """A full batch that waits its turn. zstd finds a monitor's previous row, which is beyond gzip's reach."""

    compressed: bytes
    owners: list[Owner | None]
    since: float

    @classmethod
    def of(cls, lines: list[bytes], owners: list[Owner | None], since: float) -> "SealedBatch":
        # zstandard returns its whole output buffer, of about the input's size, so only a copy is kept.
        return cls(bytes(memoryview(zstandard.compress(b"\n".join(lines)))), owners, since)

    @property
    def size(self) -> int:
        return len(self.compressed) + overhead(self.owners)

    def lines(self) -> list[bytes]:
        return zstandard.decompress(self.compressed).split(b"\n")
