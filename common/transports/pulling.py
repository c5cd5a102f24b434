"""The consumer of every queue that is pulled from: flow control, fair shares and reconnecting."""

import asyncio
import logging
import math
import random
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from common.backoff import backoff
from common.errors import Unavailable
from common.model.results import DeadLetter
from common.transports.base import DEAD_LETTER_TOPIC, MAX_DELIVERY_ATTEMPTS, Inbox
from common.transports.leased_message import LeasedMessage
from common.transports.leases import FIRST_PAUSE, LONGEST_PAUSE, Broker, Leases

log = logging.getLogger(__name__)

FIRST_PULL = 2
LARGEST_PULL = 100
STEP = 0.04
"""Seconds between pulls that are being held back."""
QUIET = 2.0
"""Seconds without a message that end a burst."""
LAST_PULL_TIMEOUT = 0.2
"""Seconds that a closing consumer's open pulls get to bring in what it has just requeued."""
CLOSE_TIMEOUT = 4.0


class Share:
    """How much of a burst one consumer may have taken by now.

    A minute's packs arrive together and mostly sleep, so the first consumer to ask could take them all.
    Instead all follow one curve in time, and so take equal shares without knowing of each other. It starts
    gently, to split a small burst too, then steepens: 30 messages in 1 s, 600 in 4 s and 10,000 in 10 s.
    """

    def __init__(self) -> None:
        self._began = self._latest = -math.inf
        self._taken = self._expired = 0

    def record(self, count: int, now: float) -> None:
        if now - self._latest > QUIET:
            self._began, self._taken, self._expired = now, 0, 0
        self._latest = now
        self._taken += count
        # What builds up during a lull would let the first to ask take all that follows it. A little is
        # kept, so that pulls can still grow over a slow link.
        self._expired += max(0, self._unused(now) - 1 - self._taken // 4)

    def allowance(self, now: float) -> int:
        return FIRST_PULL if now - self._latest > QUIET else min(self._unused(now), LARGEST_PULL)

    def _unused(self, now: float) -> int:
        age = now - self._began
        return int(FIRST_PULL + 15 * age + 10 * age**3) - self._taken - self._expired


class PullConsumer:
    def __init__(
        self, broker: Broker, topics: Sequence[str], lease_seconds: float, *, shared: bool = True
    ) -> None:
        self._broker = broker
        self._shared = shared
        self._leases = Leases(broker, lease_seconds)
        self._problems = dict.fromkeys(topics, "not connected yet")
        self._failures = dict.fromkeys(topics, 0)
        self._waiting: dict[str, deque[LeasedMessage]] = {topic: deque() for topic in topics}
        """Received and leased, and waiting for room in the inbox."""
        self._feeders: list[asyncio.Task[None]] = []
        self._pulls: dict[str, asyncio.Task[int]] = {}
        self._stopped = False
        self._closed = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    def problem(self) -> str:
        return "; ".join(dict.fromkeys(filter(None, self._problems.values())))

    async def run(self, inbox: Inbox) -> None:
        self._idle.clear()
        try:
            async with asyncio.TaskGroup() as tasks:
                keepers = [
                    tasks.create_task(self._leases.keep_renewing()),
                    tasks.create_task(self._leases.keep_settling()),
                ]
                if not self._stopped:
                    self._feeders = [tasks.create_task(self._feed(t, inbox, tasks)) for t in self._waiting]
                await self._closed.wait()
                for task in (*keepers, *self._feeders, *self._pulls.values()):
                    task.cancel()
        finally:
            await self._leases.abandon()
            self._idle.set()

    async def publish(self, topic: str, data: bytes) -> None:
        await self._broker.requeue(topic, [data])

    async def send_dead_letter(self, letter: DeadLetter) -> None:
        await self._broker.send_dead_letter(letter)

    async def stop_pulling(self) -> None:
        self._stopped = True
        for feeder in self._feeders:
            feeder.cancel()
        self._requeue_waiting()

    async def close(self) -> None:
        await self.stop_pulling()
        if not self._idle.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await self._leases.flushed()
                    if self._shared and self._pulls:
                        await asyncio.wait(self._pulls.values(), timeout=LAST_PULL_TIMEOUT)
                    await self._leases.flushed()
        self._closed.set()
        await self._idle.wait()

    async def _feed(self, topic: str, inbox: Inbox, tasks: asyncio.TaskGroup) -> None:
        share, waiting, backlog = Share(), self._waiting[topic], False
        while not self._stopped:
            if self._problems[topic]:
                await self._connect(topic)
            await inbox.room()
            limit = await self._wait_for_share(share) if self._shared else FIRST_PULL
            # A pull that may idle asks for little, or it would be handed most of the next burst.
            limit = limit if backlog else min(limit, FIRST_PULL)
            pull = self._pulls[topic] = tasks.create_task(self._pull(topic, limit, wait=not backlog))
            # Stopping leaves the pull open: a reply already on its way would otherwise be lost for a lease.
            count = await asyncio.shield(pull)
            backlog = count >= limit
            if count:
                share.record(count, asyncio.get_running_loop().time())
            while waiting:
                await inbox.room()
                inbox.accept(waiting.popleft())

    async def _wait_for_share(self, share: Share) -> int:
        while (limit := share.allowance(asyncio.get_running_loop().time())) < 1:
            await asyncio.sleep(STEP)
        return limit

    async def _connect(self, topic: str) -> None:
        while self._problems[topic]:
            try:
                await self._broker.check(topic)
                self._problems[topic] = ""
            except Unavailable as error:
                await self._pause(topic, error)

    async def _pause(self, topic: str, error: Unavailable) -> None:
        self._problems[topic] = str(error)
        self._failures[topic] += 1
        log.warning("cannot pull from %s: %s", topic, error)
        pause = backoff(self._failures[topic], FIRST_PAUSE, LONGEST_PAUSE)
        await asyncio.sleep(pause * random.uniform(1, 1.5))

    async def _pull(self, topic: str, limit: int, *, wait: bool) -> int:
        try:
            batch = await self._broker.receive(topic, limit, wait=wait)
        except Unavailable as error:
            await self._pause(topic, error)
            return 0
        self._failures[topic] = 0
        for received in batch:
            message = self._leases.hold(topic, received)
            if message.attempt > MAX_DELIVERY_ATTEMPTS and topic != DEAD_LETTER_TOPIC:
                message.nack()  # Every consumer that took it died, so none could make it a dead letter.
            else:
                self._waiting[topic].append(message)
        if self._stopped:
            self._requeue_waiting()
        return len(batch)

    def _requeue_waiting(self) -> None:
        for waiting in self._waiting.values():
            while waiting:
                waiting.popleft().nack(at_once=True)
