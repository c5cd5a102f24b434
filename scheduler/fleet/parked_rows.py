"""Rows that checkers could not write. They are kept here, and sent back until written."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from common.backoff import backoff
from common.clock import Clock
from common.errors import Unavailable
from common.model import parked
from common.model.packs import BadMessage
from common.model.results import DeadLetter, Written
from common.tasks import wait_for
from common.transports.base import Message, topic_name, topic_region
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.routing import Router
from scheduler.history.sql.disk import MIN_RESERVE
from scheduler.state.base import Database
from scheduler.state.parked_rows import Chunk, ParkedRowRepository
from scheduler.state.sqlite import SqliteDatabase

log = logging.getLogger(__name__)

MAX_KEPT_BYTES = 1 << 30
FIRST_RESEND_SECONDS = 30
POLL_SECONDS = 5


@dataclass
class _Sent:
    """A region's oldest rows, as one message that awaits its `Written`."""

    token: bytes
    last_id: int
    data: bytes
    sends: int = 0
    resend_at: float = 0
    written: bool = False


class ParkedRows:
    """Each region has one message out at a time, so the traffic does not grow with the backlog."""

    def __init__(self, db: Database, router: Router, clock: Clock, fleet: Fleet | None = None) -> None:
        self._repository = ParkedRowRepository(db)
        self._folder = db.path.parent if isinstance(db, SqliteDatabase) else None
        self._router = router
        self._clock = clock
        self._fleet = fleet or Fleet(clock)
        self._sent: dict[str, _Sent] = {}
        self._changed = asyncio.Event()

    async def keep(self, letters: Sequence[DeadLetter]) -> list[DeadLetter]:
        """Store those that are valid row messages, and return the others. Raises Unavailable."""
        chunks, others = await asyncio.to_thread(_split_off_chunks, letters)
        if chunks:
            await self._repository.add(chunks, self._max_bytes())
            self._changed.set()
        return others

    async def forward(self, letter: DeadLetter) -> bool:
        """Send rows that cannot be kept here to a region that can write them now. Returns whether it did."""
        if not parked.is_parked(letter.data):
            return False
        for region in self._regions_with_checkers(topic_region(letter.topic)):
            if not any(checker.sink.failing_since for checker in self._fleet.live(region)):
                with suppress(Unavailable):
                    await self._publish(region, letter.data)
                    return True
        return False

    def confirm(self, written: Written) -> None:
        for sent in self._sent.values():
            if sent.token == written.token:
                sent.written = True
                self._changed.set()

    async def summary(self) -> tuple[int, int]:
        """How many rows are waiting, and their compressed bytes."""
        return await self._repository.totals()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            try:
                regions = await self._repository.regions()
            except Unavailable as error:
                log.error("cannot look for parked rows: %s", error)
            else:
                await asyncio.gather(*map(self._send_back, regions))
            await wait_for(self._changed, POLL_SECONDS)

    async def _send_back(self, region: str) -> None:
        now = asyncio.get_running_loop().time()
        try:
            if (sent := await self._outstanding(region)) and now >= sent.resend_at:
                sent.sends += 1
                sent.resend_at = now + backoff(sent.sends, FIRST_RESEND_SECONDS, 10 * FIRST_RESEND_SECONDS)
                await self._publish(next(self._regions_with_checkers(region), region), sent.data)
        except Unavailable as error:
            log.warning("cannot send parked rows back to %s: %s", region, error)

    def _regions_with_checkers(self, preferred: str) -> Iterator[str]:
        """Any checker can write any region's rows, so those of a region that is retired are not stranded."""
        for region in sorted(self._fleet.regions, key=lambda region: region != preferred):
            if not self._fleet.consumer_problem(region, self._router.routes.of(region)):
                yield region

    async def _publish(self, region: str, data: bytes) -> None:
        message = Message(data, secrets.token_hex(16), self._clock())
        await self._router.publish(region, topic_name(region), [message])

    async def _outstanding(self, region: str) -> _Sent | None:
        """Delete what has been written, and return the message that is next."""
        if (sent := self._sent.get(region)) and sent.written:
            await self._repository.delete_up_to(region, sent.last_id)
            del self._sent[region]
        if region not in self._sent:
            last_id, gzipped = await self._repository.oldest(region)
            if gzipped:
                token = secrets.token_bytes(len(parked.NO_TOKEN))
                self._sent[region] = _Sent(token, last_id, parked.message(gzipped, token))
        return self._sent.get(region)

    def _max_bytes(self) -> int:
        """Parked rows share a file with the alerts, so they leave most of the free disk alone."""
        if self._folder is None:
            return MAX_KEPT_BYTES
        try:
            return min(MAX_KEPT_BYTES, (shutil.disk_usage(self._folder).free - MIN_RESERVE) // 4)
        except OSError as error:
            raise Unavailable(f"cannot measure the disk: {error.strerror}") from None


def _split_off_chunks(letters: Sequence[DeadLetter]) -> tuple[list[Chunk], list[DeadLetter]]:
    chunks: list[Chunk] = []
    others = []
    for letter in letters:
        try:
            rows = parked.rows_of(letter.data) if parked.is_parked(letter.data) else []
        except BadMessage:
            rows = []
        gzipped = parked.gzipped_of(letter.data)
        if not rows or len(gzipped) > parked.MAX_BYTES:
            others.append(letter)
        elif parked.token_of(letter.data) == parked.NO_TOKEN:  # Any other is a copy of rows that are kept.
            inflated = sum(map(len, rows)) + len(rows)
            chunks.append(Chunk(topic_region(letter.topic), len(rows), inflated, gzipped))
    return chunks, others
