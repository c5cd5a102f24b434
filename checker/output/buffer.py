"""The lines that wait for a writer, and which of them are dropped when there are too many."""

import asyncio
from collections import deque

from checker.output.batches import (
    LINE_OVERHEAD,
    OWNER_OVERHEAD,
    LineBatch,
    Owner,
    SealedBatch,
    compress,
    overhead,
)
from common.model.results import SinkHealth

SMALL_BATCH = 64 * 1024
"""Up to here, compressing takes less time than handing the work to a thread."""


class Buffer:
    """Counts in `health` every line from `add` until `release`, including those being sent."""

    def __init__(self, health: SinkHealth, max_bytes: int, batch_bytes: int) -> None:
        self.sealed: deque[SealedBatch] = deque()
        self.lines: list[bytes] = []
        """The open batch, which is the newest."""
        self.open_since = 0.0
        self._owners: list[Owner | None] = []
        self._open_bytes = 0
        self._health = health
        self.max_bytes = max_bytes
        self._batch_bytes = batch_bytes

    @property
    def full(self) -> bool:
        return self._health.buffered_bytes >= self.max_bytes

    def add(self, line: bytes, owner: Owner | None) -> None:
        if not self.lines:
            self.open_since = asyncio.get_running_loop().time()
        self.lines.append(line)
        self._owners.append(owner)
        self._open_bytes += len(line) + 1
        self._health.buffered += 1
        self._health.buffered_bytes += len(line) + 1 + LINE_OVERHEAD + (OWNER_OVERHEAD if owner else 0)
        if self._open_bytes >= self._batch_bytes:
            # A backlog is held compressed, so the buffer outlasts an outage many times as long.
            self._seal(*self._empty_open())

    async def take_open(self) -> LineBatch:
        small = self._open_bytes <= SMALL_BATCH
        lines, owners, since = self._empty_open()
        return self._taken(
            compress(lines) if small else await asyncio.to_thread(compress, lines), owners, since
        )

    async def take_sealed(self) -> LineBatch:
        """Take the oldest, compressed as a sink wants it."""
        batch = self.sealed.popleft()
        gzipped = await asyncio.to_thread(lambda: compress(batch.lines()))
        self._health.buffered_bytes -= len(batch.compressed)
        return self._taken(gzipped, batch.owners, batch.since)

    def release(self, batch: LineBatch | SealedBatch) -> None:
        self._health.buffered -= len(batch.owners)
        self._health.buffered_bytes -= batch.size

    def shed(self) -> int:
        """Drop lines until there is room, expendable ones first and oldest first. Returns how many."""
        before = self._health.dropped
        if self.lines:
            self._seal(*self._empty_open())
        for _ in range(len(self.sealed)):
            batch = self.sealed.popleft()
            if self.full and any(map(_is_expendable, batch.owners)):
                self._drop_expendable(batch)
            else:
                self.sealed.append(batch)
        while self.full and self.sealed:
            batch = self.sealed.popleft()
            self._drop(batch.owners, len(batch.compressed))
        return self._health.dropped - before

    def _empty_open(self) -> tuple[list[bytes], list[Owner | None], float]:
        taken = self.lines, self._owners, self.open_since
        self._health.buffered_bytes -= self._open_bytes
        self.lines, self._owners, self._open_bytes = [], [], 0
        return taken

    def _seal(self, lines: list[bytes], owners: list[Owner | None], since: float) -> None:
        self.sealed.append(batch := SealedBatch.of(lines, owners, since))
        self._health.buffered_bytes += len(batch.compressed)

    def _taken(self, gzipped: bytes, owners: list[Owner | None], since: float) -> LineBatch:
        self._health.buffered_bytes += len(gzipped)
        return LineBatch(gzipped, owners, since)

    def _drop_expendable(self, batch: SealedBatch) -> None:
        """Drop the batch's expendable lines, and seal the others again."""
        self._drop(list(filter(_is_expendable, batch.owners)), len(batch.compressed))
        if kept := [n for n, owner in enumerate(batch.owners) if not _is_expendable(owner)]:
            lines = batch.lines()
            self._seal([lines[n] for n in kept], [batch.owners[n] for n in kept], batch.since)

    def _drop(self, owners: list[Owner | None], size: int) -> None:
        self._health.dropped += len(owners)
        self._health.buffered -= len(owners)
        self._health.buffered_bytes -= size + overhead(owners)
        for owner in filter(None, owners):
            owner.dropped()


def _is_expendable(owner: Owner | None) -> bool:
    return owner is not None and owner.expendable
