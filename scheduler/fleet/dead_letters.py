"""Messages that could not be processed, gathered from every transport into one place."""

import asyncio
import gzip
import hashlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from common.clock import Clock
from common.errors import BadInput, Unavailable
from common.model import packs, parked
from common.model.results import DeadLetter, FeedItem, OnDemandResult, Receipt, Stored, Verdict, Written
from common.tasks import running
from common.transports.base import DEAD_LETTER_TOPIC, Delivery, Message, Transport, topic_region
from common.words import counted
from scheduler.conditions import NEWS_FOR, Condition
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.letter_listing import FAILED_AGAIN, Listing, is_too_late, listing
from scheduler.fleet.parked_rows import ParkedRows
from scheduler.fleet.routing import Router
from scheduler.state.base import Database
from scheduler.state.dead_letters import MAX_KEPT, DeadLetterRepository

log = logging.getLogger(__name__)

RETRY_SECONDS = 5
RETURN_SECONDS = 2
_Relayed = Verdict | Stored | Receipt | OnDemandResult | Written
_decode_relayed: Callable[[bytes], _Relayed] = msgspec.json.Decoder(_Relayed).decode


class Replayed(msgspec.Struct, rename="camel", omit_defaults=True):
    count: int
    failed_again: int = 0
    """How many came back at once. One that comes back later is marked in the list."""
    too_late: int = 0
    """How many held only checks that are too old to run."""


class DeadLetters:
    def __init__(self, db: Database, router: Router, clock: Clock, fleet: Fleet | None = None) -> None:
        self.parked = ParkedRows(db, router, clock, fleet)
        self.relay: Callable[[Sequence[FeedItem]], Awaitable[None]] | None = None
        """Takes the feed items that came by queue because the scheduler was away."""
        self.count = self._newest_at = 0
        """As `summary` last read them."""
        self._dropped_at = 0
        self._repository = DeadLetterRepository(db)
        self._router = router
        self._fleet = fleet
        self._came_back: dict[bytes, bool] = {}
        """For the digest of each letter that was replayed lately, whether it has failed again."""
        self._clock = clock

    async def add(self, letters: Sequence[DeadLetter]) -> None:
        """Store these, but pass on the parked rows and relayed feed items among them. Raises Unavailable."""
        items: list[FeedItem] = []
        others = []
        for letter in letters:
            if self.relay and (relayed := _relayed_items(letter.data)):
                items += relayed
            else:
                others.append(letter)
        if self.relay and items:
            await self.relay(items)
        if dead := await self.parked.keep(others):
            await self._keep(dead)
            log.warning("%d new dead letters, such as: %s", len(dead), dead[0].reason[:200])

    async def summary(self) -> tuple[int, int]:
        """How many there are, and when the newest came."""
        self.count, self._newest_at = await self._repository.summary()
        return self.count, self._newest_at

    def conditions(self) -> Iterator[Condition]:
        if 0 <= self._clock() - self._newest_at < NEWS_FOR:
            cause = f"there are new dead letters, {self.count:,} in all"
            remedy = "see why with `farcheck dead-letters list`, then replay or purge them"
            yield Condition("dead-letters", "", self._newest_at, cause, remedy)
        if 0 <= self._clock() - self._dropped_at < NEWS_FOR:
            cause = "the oldest dead letters are being deleted to make room, with any rows that they hold"
            yield Condition("dropped", "dead-letters", self._dropped_at, cause, "replay or purge the others")

    async def newest(self, limit: int = 100, offset: int = 0) -> list[Listing]:
        return await self._repository.newest(limit, partial(listing, self._clock()), offset)

    async def oldest_at(self) -> int:
        return await self._repository.oldest_at()

    async def replay(self, ids: Sequence[int] | None) -> Replayed:
        """Publish these, or all, to the topics they came from, and remove them. Raises Unavailable.

        Rows are parked instead, which keeps them until a checker in any region has written them.
        """
        chosen, done = await self._existing(ids), Replayed(0)
        awaited: list[bytes] = []
        try:
            for id_ in chosen:
                for topic, data in await self._repository.begin_replay(id_):
                    digest = await self._publish(topic, data)
                    done.too_late += is_too_late(data, self._clock())
                    if self._fleet and self._fleet.live(topic_region(topic)):
                        awaited.append(digest)
                await self._repository.delete([id_])
                done.count += 1
        except Unavailable as error:
            left = f"{len(chosen) - done.count:,} of {counted(len(chosen), 'dead letter')}"
            raise Unavailable(f"{left} could not be replayed, and can be tried again: {error}") from None
        done.failed_again = await self._count_returns(awaited)
        return done

    async def _publish(self, topic: str, data: bytes) -> bytes:
        """Return the digest by which it is known if it comes back."""
        self._came_back[digest := _digest(data)] = False
        if len(self._came_back) > MAX_KEPT:
            del self._came_back[next(iter(self._came_back))]
        rows = _row_message(data)
        if not rows or await self.parked.keep([DeadLetter(topic, "", rows)]):
            message = Message(data, secrets.token_hex(16), self._clock())
            await self._router.publish(topic_region(topic), topic, [message])
        return digest

    async def _count_returns(self, digests: list[bytes]) -> int:
        """Wait a moment, since a checker refuses at once what it cannot read."""
        with suppress(TimeoutError):
            async with asyncio.timeout(RETURN_SECONDS):
                while not all(map(self._came_back.get, digests)):
                    await asyncio.sleep(0.1)
        return sum(self._came_back.get(digest, False) for digest in digests)

    async def _keep(self, letters: Sequence[DeadLetter]) -> None:
        returned = {d for letter in letters if (d := _digest(letter.data)) in self._came_back}
        marked = [
            replace(letter, reason=FAILED_AGAIN + letter.reason)
            if returned and _digest(letter.data) in returned
            else letter
            for letter in letters
        ]
        if await self._repository.add(marked, self._clock()):
            self._dropped_at = self._clock()
        self._came_back |= dict.fromkeys(returned, True)

    async def purge(self, ids: Sequence[int] | None) -> int:
        chosen = await self._existing(ids)
        await self._repository.delete(chosen)
        return len(chosen)

    async def collect(self, transport: Transport) -> None:
        """Move a transport's dead letters here, until cancelled. A push transport has none of its own."""
        try:
            consumer = transport.consumer([DEAD_LETTER_TOPIC])
        except BadInput:
            return
        inbox = _Inbox()
        try:
            async with running(consumer.run(inbox)):
                while True:
                    await self._store(await inbox.take())
        finally:
            await consumer.close()

    async def _store(self, deliveries: list[Delivery]) -> None:
        """Verdicts go first and apart, since they need no disk."""
        unstored = []
        for are_verdicts in (True, False):
            group = [d for d in deliveries if d.data.startswith(parked.FEED_MAGIC) == are_verdicts]
            try:
                await self.add(list(map(_letter, group)))
            except Unavailable as error:
                log.error("cannot store dead letters: %s", error)
                unstored += group
            else:
                for delivery in group:
                    delivery.ack()
        if unstored:
            await asyncio.sleep(RETRY_SECONDS)
        for delivery in unstored:
            # It goes back to the queue, since a message behind it may be the one that makes room.
            (delivery.ack if await self.parked.forward(_letter(delivery)) else delivery.nack)()

    async def _existing(self, ids: Sequence[int] | None) -> list[int]:
        known = await self._repository.ids()
        if unknown := set(ids or ()) - known:
            raise BadInput(f"no dead letter has the id {min(unknown)}")
        return sorted(known if ids is None else set(ids))


class _Inbox:
    LIMIT = 1000
    MAX_BYTES = 2 << 20

    def __init__(self) -> None:
        self._waiting: list[Delivery] = []
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()

    def accept(self, delivery: Delivery) -> None:
        self._waiting.append(delivery)
        self._arrived.set()

    async def room(self) -> None:
        while len(self._waiting) >= self.LIMIT or sum(len(d.data) for d in self._waiting) >= self.MAX_BYTES:
            self._taken.clear()
            await self._taken.wait()

    async def take(self) -> list[Delivery]:
        await self._arrived.wait()
        self._arrived.clear()
        taken, self._waiting = self._waiting, []
        self._taken.set()
        return taken


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def _letter(delivery: Delivery) -> DeadLetter:
    return DeadLetter(delivery.topic, delivery.reason, delivery.data)


def _relayed_items(data: bytes) -> list[_Relayed]:
    """The feed items that a message carries. Like the feed itself, it skips those that it cannot read."""
    lines, items = [], []
    if data.startswith(parked.RELAY_MAGIC):
        lines = [data.removeprefix(parked.RELAY_MAGIC)]
    elif data.startswith(parked.FEED_MAGIC):
        with suppress(packs.BadMessage):
            lines = parked.lines_of(data.removeprefix(parked.FEED_MAGIC))
    for line in lines:
        try:
            items.append(_decode_relayed(line))
        except (ValueError, RecursionError) as error:
            log.warning("ignored a line of a checker's feed: %s", error)
    return items


def _row_message(data: bytes) -> bytes | None:
    """The rows of a dead letter as a row message, or None if it holds something else."""
    if data.startswith(packs.ROW_MAGIC):
        row = data.removeprefix(packs.ROW_MAGIC).replace(b"\n", b" ")
        return parked.message(gzip.compress(row + b"\n", mtime=0))
    if data.startswith(parked.QUARANTINED_MAGIC):
        return parked.message(data.removeprefix(parked.QUARANTINED_MAGIC))
    return None
