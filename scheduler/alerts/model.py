"""Alerting's types that are not stored. The others are in `scheduler.state.alert_types`."""

from hashlib import blake2b
from typing import Literal

from msgspec import Struct

Status = Literal["up", "degraded", "down", "unknown"]


def stable_id(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=10).hexdigest()


class ChannelHealth(Struct, frozen=True, rename="camel"):
    pending: int
    last_error: str
    """Empty once a message has gone through."""
    retry_at: int | None
    failing_since: int | None = None
