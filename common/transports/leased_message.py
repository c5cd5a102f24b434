"""A received message and how it is settled, for queues that are pulled and those that push."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from common.backoff import backoff
from common.clock import DAY, SECOND
from common.model.results import DeadLetter
from common.transports.base import DEAD_LETTER_TOPIC, MAX_DELIVERY_ATTEMPTS

EXHAUSTED = f"it was not finished in {MAX_DELIVERY_ATTEMPTS} delivery attempts"
NO_REASON = "it was published to the dead-letter topic with no reason"
MAX_REASON_BYTES = 1024
"""What fits in a Pub/Sub attribute."""
MAX_LETTER_BYTES = 1_000_000
"""More than any pack, and it fits every broker with its reason."""
LONGEST_BACKOFF = 10
"""As a multiple of the first. Short, since it also delays the work of a checker that died."""

SendDeadLetter = Callable[[DeadLetter], Awaitable[None]]


def retention_seconds(topic: str) -> int:
    """How long a topic keeps messages. Dead letters get longer, as they may have to wait for a scheduler."""
    return (7 if topic == DEAD_LETTER_TOPIC else 1) * DAY // SECOND


def redelivery_delay(first: float, attempt: int) -> float:
    """Seconds until a message that was nacked on this attempt is delivered again."""
    return backoff(attempt, first, first * LONGEST_BACKOFF)


class Settlement(Enum):
    DONE = auto()
    RETRY = auto()
    REQUEUED = auto()
    DEAD = auto()


class Received(NamedTuple):
    receipt: Any
    """What the broker knows this delivery by."""
    topic: str
    data: bytes
    attempt: int
    reason: str = ""


class LeasedMessage:
    """The `Delivery` of every transport. Only the first `ack` or `nack` counts."""

    def __init__(
        self,
        source: str,
        received: Received,
        settle: Callable[["LeasedMessage", Settlement], None],
        send_dead_letter: SendDeadLetter,
    ) -> None:
        self.source = source
        """The topic it was taken from, which differs from `topic` for a dead letter."""
        self.receipt, self.topic, self.data, self.attempt, self.reason = received
        self._settle = settle
        self._send_dead_letter = send_dead_letter
        self._settled = False

    def ack(self) -> None:
        self._end(Settlement.DONE)

    def nack(self, *, at_once: bool = False) -> None:
        if self.source == DEAD_LETTER_TOPIC:
            self._end(Settlement.RETRY)
        elif at_once:
            self._end(Settlement.REQUEUED)
        else:
            self._end(Settlement.DEAD if self.attempt >= MAX_DELIVERY_ATTEMPTS else Settlement.RETRY)

    async def dead_letter(self, data: bytes, reason: str) -> None:
        if len(data) > MAX_LETTER_BYTES:
            data, reason = data[:MAX_LETTER_BYTES], f"cut to its first {MAX_LETTER_BYTES} bytes: {reason}"
        short = reason.encode(errors="replace")[:MAX_REASON_BYTES].decode(errors="ignore")
        await self._send_dead_letter(DeadLetter(self.topic, short, data))

    def _end(self, settlement: Settlement) -> None:
        if not self._settled:
            self._settled = True
            self._settle(self, settlement)
