"""What a probe gives back. A probe knows nothing of queues, retries or storage."""

from typing import Protocol

from msgspec import Struct

from common.spec import Spec


class OwnTrouble(Exception):
    """The checker could not measure, through no fault of the target's. Worth trying again."""


class Refused(Exception):
    """This checker may not or cannot run the check as configured. It is not downtime."""


class Measurement(Struct, kw_only=True, gc=False):
    error: str = ""
    """Why the target could not be reached or understood, in words a person can act on."""
    timed_out: bool = False


class Probe(Protocol):
    async def probe(self, spec: Spec) -> Measurement:
        """Make one attempt, within the spec's timeout. Safe to cancel."""

    async def close(self) -> None: ...
