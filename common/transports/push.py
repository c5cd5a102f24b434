"""The consumer for a queue that pushes. The open request is the lease, and its response the ack or nack."""

import asyncio
import logging

from common.errors import Unavailable
from common.model.results import DeadLetter
from common.transports.base import Inbox
from common.transports.leased_message import EXHAUSTED, LeasedMessage, Received, SendDeadLetter, Settlement

log = logging.getLogger(__name__)

ROOM_TIMEOUT = 1.0
"""Seconds that a message waits for room before it is refused."""


class PushConsumer:
    def __init__(self, dead_letter: SendDeadLetter) -> None:
        """`dead_letter` stores a dead letter, or raises Unavailable."""
        self._dead_letter = dead_letter
        self._inbox: Inbox | None = None
        self._stopped = False
        self._open: set[LeasedMessage] = set()
        self._closed = asyncio.Event()

    async def run(self, inbox: Inbox) -> None:
        self._inbox = inbox
        try:
            await self._closed.wait()
        finally:
            self._stopped = True
            for message in self._open:
                message.nack(at_once=True)

    async def stop_pulling(self) -> None:
        self._stopped = True

    async def close(self) -> None:
        self._stopped = True
        self._closed.set()

    async def publish(self, topic: str, data: bytes) -> None:
        raise Unavailable("a checker cannot publish to a queue that pushes")

    async def send_dead_letter(self, letter: DeadLetter) -> None:
        raise Unavailable("a queue that pushes has no dead-letter topic")

    def problem(self) -> str:
        return "not connected yet" if self._inbox is None else ""

    async def deliver(self, topic: str, data: bytes, attempt: int) -> bool:
        """Return True once the message is acked or a dead letter, and False if it should be sent again.

        The sender counts refusals as attempts too, so a high `attempt` alone never makes a dead letter.
        """
        if self._inbox is None or not await self._has_room(self._inbox):
            return False
        settlements: asyncio.Queue[Settlement] = asyncio.Queue(1)
        received = Received(None, topic, data, attempt)
        message = LeasedMessage(
            topic, received, lambda _, settlement: settlements.put_nowait(settlement), self._dead_letter
        )
        self._open.add(message)
        try:
            self._inbox.accept(message)
            settlement = await settlements.get()
        finally:
            self._open.remove(message)
        if settlement is Settlement.DEAD:
            try:
                await message.dead_letter(data, EXHAUSTED)
            except Unavailable as error:
                log.warning("could not store a dead letter from %s: %s", topic, error)
                return False
        return settlement in (Settlement.DONE, Settlement.DEAD)

    async def _has_room(self, inbox: Inbox) -> bool:
        try:
            async with asyncio.timeout(ROOM_TIMEOUT):
                await inbox.room()
        except TimeoutError:
            return False
        return not self._stopped
