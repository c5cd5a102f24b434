"""The checkers of each region, as their heartbeats describe them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from common.clock import MINUTE, SECOND, Clock
from common.errors import BadInput
from common.model.results import Heartbeat, SinkHealth
from common.transports import TRANSPORTS

GONE_AFTER = 20 * SECOND
"""A checker that has sent no heartbeat for this long no longer counts as live."""
HEARD_WITHIN = 10 * SECOND
"""How long after its start a scheduler has had a heartbeat from each running checker."""
FORGET_AFTER = 10 * MINUTE
MAX_CHECKERS = 5000


class CheckerStatus(msgspec.Struct, rename="camel"):
    id: str
    last_seen: int
    live: bool
    transports: dict[str, str]
    sink: SinkHealth
    sleeping: int
    active: int
    nacks: int
    simulated: bool
    clock_offset: int
    """How many milliseconds its clock is ahead of the scheduler's, less the time that a heartbeat takes."""
    kernel_timing: bool = True
    """False where the kernel stamps no packets, so that latency includes the checker's own delays."""


class Fleet:
    def __init__(self, clock: Clock) -> None:
        self.expected: list[str] = []
        """The regions that the monitor file names."""
        self.last_seen: dict[str, int] = {}
        self.rejected_at: dict[str, int] = {}
        """When each region last reported a row that the sink would not keep."""
        self.dropped_at: dict[str, int] = {}
        """When each region last reported a row that it had no room for."""
        self._clock = clock
        self._checkers: dict[str, dict[str, CheckerStatus]] = {}
        self._started = clock()
        self._heard = asyncio.Event()

    @property
    def regions(self) -> list[str]:
        """Those that the monitor file names, and any other in which a checker is live."""
        return sorted({*self.expected, *filter(self.live, self._checkers)})

    async def wait_until_known(self, regions: set[str]) -> None:
        """With no monitors, only heartbeats name regions. Just after a start, wait for these, or for any."""
        left = min(self._started + HEARD_WITHIN - self._clock(), HEARD_WITHIN)
        with suppress(TimeoutError):
            async with asyncio.timeout(left / SECOND):
                while not (self.expected or ((known := self.regions) and regions.issubset(known))):
                    self._heard.clear()
                    await self._heard.wait()

    def refuse_unknown(self, regions: Iterable[str]) -> None:
        known = self.regions
        if unknown := set(regions).difference(known):
            raise BadInput(f"unknown region {min(unknown)!r}; this fleet has {', '.join(known) or 'none'}")

    def hear(self, beat: Heartbeat) -> None:
        now = self.last_seen[beat.region] = self._clock()
        known = self._checkers.get(beat.region, {})
        before = known.get(beat.checker_id)
        if before and beat.sink.rejected > before.sink.rejected:
            self.rejected_at[beat.region] = now
        if before and beat.sink.dropped > before.sink.dropped:
            self.dropped_at[beat.region] = now
        checkers = {c.id: c for c in list(known.values())[-MAX_CHECKERS:] if _is_recent(c, now, FORGET_AFTER)}
        checkers[beat.checker_id] = CheckerStatus(
            id=beat.checker_id,
            last_seen=now,
            live=True,
            transports=beat.transports,
            sink=beat.sink,
            sleeping=beat.sleeping,
            active=beat.active,
            nacks=beat.nacks,
            simulated=beat.simulated,
            clock_offset=beat.sent_at - now,
            kernel_timing=not beat.unstamped,
        )
        if beat.leaving:
            del checkers[beat.checker_id]
        self._checkers[beat.region] = checkers
        self._heard.set()

    def checkers(self, region: str) -> list[CheckerStatus]:
        now = self._clock()
        return [
            msgspec.structs.replace(checker, live=_is_recent(checker, now, GONE_AFTER))
            for checker in self._checkers.get(region, {}).values()
            if _is_recent(checker, now, FORGET_AFTER)
        ]

    def live(self, region: str) -> list[CheckerStatus]:
        return [checker for checker in self.checkers(region) if checker.live]

    def consumer_problem(self, region: str, transport: str) -> str:
        """Why nothing would take this region's checks from this transport, or an empty string."""
        if not (live := self.live(region)):
            return f"no checker is running in {region}"
        if not TRANSPORTS[transport].pulled:
            return ""  # every checker takes pushes
        states = [checker.transports[transport] for checker in live if transport in checker.transports]
        if not states:
            return (
                f"no checker in {region} pulls from {transport}; set {transport.upper()}_ENABLED=true there"
            )
        return f"{region} cannot pull from {transport}: {states[0]}" if all(states) else ""


def _is_recent(checker: CheckerStatus, now: int, within: int) -> bool:
    """A heartbeat from the future was heard before our clock was set back, so it is not recent either."""
    return abs(now - checker.last_seen) < within
