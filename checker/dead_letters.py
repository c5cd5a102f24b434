"""Dead letters of a push queue, which has no place for them. The scheduler keeps them."""

import asyncio
import logging

import msgspec

from checker.writer import BatchWriter
from common.errors import Unavailable
from common.results import DeadLetter
from common.tasks import wait_for

log = logging.getLogger(__name__)

STORE_SECONDS = 20


class _Fate:
    def __init__(self) -> None:
        self.known = asyncio.Event()
        self.problem = ""

    def written(self) -> None:
        self.known.set()

    def rejected(self, line: bytes, reason: str) -> None:
        self.problem = reason
        self.known.set()


async def send_to_scheduler(feed: BatchWriter | None, letter: DeadLetter) -> None:
    """Return once the scheduler has stored it. Raises Unavailable, so that the queue keeps the message."""
    if feed is None:
        log.error("a message from %s cannot run and stays in its queue: %s", letter.topic, letter.reason)
        raise Unavailable("SCHEDULER_URL is not set, so there is nowhere to keep it")
    fate = _Fate()
    feed.add(msgspec.json.encode(letter), fate)
    feed.hurry()
    if not await wait_for(fate.known, STORE_SECONDS):
        raise Unavailable(f"the scheduler did not take it within {STORE_SECONDS}s")
    if fate.problem:
        raise Unavailable(f"the scheduler rejected it: {fate.problem}")
