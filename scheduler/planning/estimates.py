"""What a monitor file asks of the queue and of each region."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from common.clock import DAY, MINUTE
from common.model.packs import Header
from common.transports.base import Message
from scheduler.batches import HALF_MINUTE, messages_by_topic
from scheduler.config.model import Monitor
from scheduler.fleet.preflight import Volume
from scheduler.planning.planner import Planner

MINUTES_A_MONTH = 30 * DAY // MINUTE
GIB = 1 << 30

# List prices in US dollars, before free allowances.
PUBSUB_PER_GIB = 40 / 1024
EGRESS_PER_GIB = 0.12
CLOUD_TASKS_PER_OPERATION = 0.40 / 1_000_000
PUBSUB_MESSAGE_OVERHEAD = 20 + 17
"""A timestamp and a message id."""
PUBSUB_SMALLEST_REQUEST = 1000
CLOUD_TASKS_OPERATION_BYTES = 32_000


class Estimate(msgspec.Struct, rename="camel"):
    volumes: list[Volume]
    checks_a_month: int
    bytes_a_check: float
    """As Pub/Sub bills a publish."""
    monthly_cost: dict[str, float]
    slots_if_all_hang: dict[str, float]


def billed_bytes(request: Iterable[Message]) -> int:
    return max(PUBSUB_SMALLEST_REQUEST, sum(len(m.data) + PUBSUB_MESSAGE_OVERHEAD for m in request))


def estimate(monitors: Iterable[Monitor], window: int) -> Estimate:
    """Calendars are ignored, so this is the most that the file can ask for."""
    monitors = [Monitor(m.spec, m.name, m.regions) for m in monitors if m.is_checked]
    planner = Planner(monitors, window)
    sampled = 60 if len(monitors) <= 1000 else 10 if len(monitors) <= 10_000 else 2
    busiest: Counter[tuple[str, bool]] = Counter()
    checks = published = delivered = operations = 0
    for minute in range(0, sampled * MINUTE, MINUTE):
        counts: Counter[tuple[str, bool]] = Counter()
        for region, cron_timestamp, entries in planner.plan(minute):
            counts.update((region, entry.interval == HALF_MINUTE) for entry in entries)
            for messages in messages_by_topic(Header(region, cron_timestamp, window), entries).values():
                published += billed_bytes(messages)
                delivered += sum(billed_bytes([message]) for message in messages)
                operations += sum(2 * -(-len(m.data) // CLOUD_TASKS_OPERATION_BYTES) for m in messages)
        busiest |= counts
        checks += counts.total()
    hanging: dict[str, float] = {}
    for m in monitors:
        for region in m.regions:
            hanging[region] = hanging.get(region, 0) + m.spec.timeout * m.spec.attempts / m.spec.interval
    scale = MINUTES_A_MONTH / sampled
    egress = delivered / GIB * EGRESS_PER_GIB
    return Estimate(
        volumes=[Volume(region, busiest[region, False], busiest[region, True]) for region in sorted(hanging)],
        checks_a_month=round(
            sum(len(m.regions) * MINUTE / m.spec.interval for m in monitors) * MINUTES_A_MONTH
        ),
        bytes_a_check=published / max(checks, 1),
        monthly_cost={
            "pubsub": scale * ((published + delivered) / GIB * PUBSUB_PER_GIB + egress),
            "cloudtasks": scale * (operations * CLOUD_TASKS_PER_OPERATION + egress),
            "nats": 0.0,
        },
        slots_if_all_hang=hanging,
    )


def slots_needed(volume: Volume, duration_ms: float) -> float:
    """How many checks are active at once: their rate times their duration."""
    return (volume.checks + volume.half_minute_checks) / MINUTE * duration_ms
