"""Turns a host name into the addresses that the guard allows. Every probe gets its addresses here."""

from checker.measurement import Failure, Measurement, Refused, TimedOut
from checker.net.dns.resolver import Resolver
from checker.net.guard import AllowPrivate, customary_addresses, is_public, refusal
from checker.net.stopwatch import Stopwatch
from common.hosts import ip_literal

_GUARD_LOOKUP_MS = 1500
"""Time for one repeat of a lost query. A checker behind a proxy may have no DNS at all."""


class Network:
    def __init__(self, resolver: Resolver, allow_private: AllowPrivate) -> None:
        self.resolver = resolver
        self._allow_private = allow_private

    def permitted(self, addresses: list[str], redirected_from: str | None = None) -> list[str]:
        allowed = [each for each in addresses if not refusal(each, self._allow_private, redirected_from)]
        if not allowed:
            raise Refused(refusal(addresses[0], self._allow_private, redirected_from))
        return allowed

    async def locate(
        self, stopwatch: Stopwatch, measurement: Measurement, host: str, version: int | None
    ) -> list[str]:
        """Look the host up. `measurement.address` goes from that of the hop before to the first allowed."""
        addresses = self.resolver.known(host, version)
        if not addresses:
            addresses = await self.resolver.look_up(stopwatch, host, version)
            measurement.dns_us = stopwatch.lap(measurement.dns_us)
        addresses = self.permitted(addresses, measurement.address)
        measurement.address = addresses[0]
        return addresses

    async def locate_beyond_proxy(
        self, stopwatch: Stopwatch, measurement: Measurement, host: str, version: int | None
    ) -> str:
        """Judge a target that a proxy is to reach, and return the name or address to ask it for.

        The proxy is given the name, because its rules and its resolver may need it. It may then pick any of
        the name's addresses, so the guard must allow every one that the checker can find.
        """
        earlier, bare = measurement.beyond_proxy, host.removesuffix(".")
        addresses = customary_addresses(bare) or self.resolver.known(bare, version)
        if not addresses and (version or (earlier and is_public(earlier))):
            # We choose the family, or a public site may be redirecting to a name inside the proxy's network.
            addresses = await self.resolver.look_up(stopwatch, host, version)
            measurement.dns_us = stopwatch.lap(measurement.dns_us)
        addresses = addresses or await self._look_up_aside(stopwatch, host)
        for address in addresses:
            self.permitted([address], earlier)
        measurement.beyond_proxy = addresses[0] if addresses else None
        return addresses[0] if version or ip_literal(bare) else host

    async def _look_up_aside(self, stopwatch: Stopwatch, host: str) -> list[str]:
        """The addresses that the checker can find, in time of its own."""
        own = Stopwatch(stopwatch.loop, _GUARD_LOOKUP_MS, None)
        try:
            return await self.resolver.look_up(own, host, None, once=True)
        except (Failure, TimedOut):
            return []
        finally:
            own.stop()
