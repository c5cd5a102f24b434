"""The checker's own DNS servers: tells their failures from those of a target's name."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from checker.measurement import CheckerError, Failure, TimedOut
from checker.net.dns.queries import Grace, ask, first_working
from checker.net.race import Endpoint
from checker.net.stopwatch import MS, Stopwatch
from common.hosts import with_port

TEST_SERVERS_AFTER = 4000 * MS
"""How long a lookup goes unanswered before the servers themselves are tested."""
BLIP_SECONDS = 0.3
"""The pause before a failed lookup is repeated, so that one short outage cannot fail both."""
TRIAL_EVERY_SECONDS = 0.25
"""While the servers are down, one lookup is let through this often. The others fail at once, and so hold
no slot."""


class Nameservers:
    def __init__(self, endpoints: list[Endpoint]) -> None:
        self._endpoints = endpoints
        self._next_trial: float | None = None
        """None unless the servers are down."""

    async def ask(
        self, stopwatch: Stopwatch, name: str, types: Sequence[int], grace: Grace | None = None
    ) -> tuple[list[bytes], str]:
        """As `queries.ask`. A failure is the name's only if it happens twice, and the servers pass a test
        both before and after the second time. Otherwise this raises CheckerError."""
        if self._next_trial is not None:
            if monotonic() < self._next_trial:
                raise self._outage()
            self._next_trial = monotonic() + TRIAL_EVERY_SECONDS
        began, doing = stopwatch.spent, stopwatch.doing
        try:
            asking = ask(stopwatch, self._endpoints, name, types, grace, ours=True)
            reply = await stopwatch.within(TEST_SERVERS_AFTER, asking)
        except (Failure, TimedOut):
            await asyncio.sleep(BLIP_SECONDS)
            await self._require_working()
            stopwatch.discount(stopwatch.spent - began)
            stopwatch.resume()
            stopwatch.doing = doing
            try:
                reply = await ask(stopwatch, self._endpoints, name, types, grace, ours=True)
            except (Failure, TimedOut):
                await self._require_working()
                raise
        self._next_trial = None
        return reply

    async def ask_once(
        self, stopwatch: Stopwatch, name: str, types: Sequence[int], grace: Grace | None = None
    ) -> tuple[list[bytes], str]:
        """As `queries.ask`, for a caller that can do without the answer and need not know who failed."""
        return await ask(stopwatch, self._endpoints, name, types, grace, ours=True)

    async def _require_working(self) -> None:
        """Test the servers, and put the first that works in front."""
        working = await first_working(self._endpoints)
        if working is None:
            self._next_trial = self._next_trial or monotonic()
            raise self._outage() from None
        self._next_trial = None
        self._endpoints = [working, *(each for each in self._endpoints if each != working)]

    def _outage(self) -> CheckerError:
        servers = ", ".join(with_port(*endpoint) for endpoint in self._endpoints)
        return CheckerError(
            f"this checker's DNS servers ({servers}) are not working; check its network, or set DNS_SERVERS",
            "resolver",
        )
