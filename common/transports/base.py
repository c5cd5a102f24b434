"""What farcheck needs from a queue, and topics' names. Transports raise only Unavailable and BadInput."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:  # `--help` imports this module, and should not wait for msgspec.
    from common.model.results import DeadLetter

DEAD_LETTER_TOPIC = "checker-dead-letters"
MAX_DELIVERY_ATTEMPTS = 5
DRY_RUN = "would be created or updated"
PUSH_ATTEMPT_HEADER = "X-CloudTasks-TaskRetryCount"
"""How many times a pushed message was sent before: one less than its attempt."""
PUSH_PATH = "/checker/pack"
"""Where a push transport POSTs a message. The `topic` query parameter says which topic it is from."""


def region_name_problem(name: str) -> str:
    """Why this cannot name a region, as the rest of a sentence that starts with it. Empty if it can."""
    if not re.fullmatch(r"[A-Za-z0-9_.~+%-]+", name):
        return "is not a region name; use letters, digits and - _ . ~ + %"
    if len(name) > 200:
        return "is too long to be part of a topic's name; use up to 200 characters"
    if name == "all":
        return "is reserved for `check --region all`; list the regions by name"
    if topic_name(name) == DEAD_LETTER_TOPIC or name.endswith("-30s"):
        return f"cannot be a region, because the topic {topic_name('<name>')} would have another use"
    return ""


def topic_name(region: str, *, half_minute: bool = False) -> str:
    return f"checker-{region}-30s" if half_minute else f"checker-{region}"


def topic_region(topic: str) -> str:
    return topic.removeprefix("checker-").removesuffix("-30s")


def region_topics(region: str) -> list[str]:
    return [topic_name(region), topic_name(region, half_minute=True)]


def all_topics(regions: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(topic for region in regions for topic in region_topics(region)))


class Message(NamedTuple):
    data: bytes
    key: str
    """The same whenever the same message is published again, for queues that can drop a repeat."""
    due: int
    """When its first check starts. A queue that can delay delivery delivers shortly before."""


class Delivery(Protocol):
    """A leased message. Its lease is extended until it is settled, by one call of `ack` or `nack`."""

    topic: str
    """The topic it was published to. For a dead letter, the topic it was first published to."""
    data: bytes
    attempt: int
    """From 1."""
    reason: str
    """Why a dead letter is one. Empty for any other message."""

    def ack(self) -> None: ...

    def nack(self, *, at_once: bool = False) -> None:
        """Have it redelivered after a back-off, or at once if this consumer is stopping.

        A nack on the last attempt makes a dead letter. A nack `at_once` does not count as an attempt.
        """

    async def dead_letter(self, data: bytes, reason: str) -> None:
        """Store `data`, all or part of this message, as a dead letter. This does not settle it.

        Raises Unavailable if it could not be stored.
        """


class Inbox(Protocol):
    def accept(self, delivery: Delivery) -> None:
        """Start work on a delivery, and settle it later. Never blocks and never raises."""

    async def room(self) -> None:
        """Return once there is room for more messages."""


class Consumer(Protocol):
    async def run(self, inbox: Inbox) -> None:
        """Deliver to the inbox and renew leases, retrying through any outage, until `close` is called."""

    async def stop_pulling(self) -> None:
        """Stop receiving. Deliveries already made keep their leases and can still be settled."""

    async def close(self) -> None:
        """Send the acks and nacks that are waiting, within a few seconds, and end `run`."""

    async def publish(self, topic: str, data: bytes) -> None:
        """Return once the queue holds this new message. Raises Unavailable, as a push queue always does."""

    async def send_dead_letter(self, letter: "DeadLetter") -> None:
        """Return once the dead-letter topic holds it. Raises Unavailable, as a push queue always does."""

    def problem(self) -> str:
        """Why pulling is not working, including "not connected yet", or an empty string."""


class Transport(Protocol):
    async def publish(self, region: str, topic: str, messages: Sequence[Message]) -> None:
        """Return once the queue holds every message. The caller bounds the time, and retries."""

    def consumer(self, topics: Sequence[str]) -> Consumer:
        """A consumer of these topics, which may be just DEAD_LETTER_TOPIC."""

    async def provision(self, regions: Sequence[str], *, dry_run: bool = False) -> list[str]:
        """Create or update what these regions need. Returns a line for each resource."""

    async def close(self) -> None: ...
