"""Turns a host into addresses. Nothing is cached: each check measures its own lookup."""

import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path

from checker.probes.base import Failure, OwnTrouble, Refused, TimedOut
from checker.probes.queries import AAAA, NXDOMAIN, A, ask, first_working, response_code
from checker.probes.race import Endpoint
from checker.probes.stopwatch import MS, Stopwatch
from common.errors import BadInput
from common.hosts import ip_literal, parse_server

HOSTS_FILE = Path("/etc/hosts")
RESOLV_CONF = Path("/etc/resolv.conf")
_TYPES = {None: (AAAA, A), 4: (A,), 6: (AAAA,)}
_FAMILIES = {(A, 4): socket.AF_INET, (AAAA, 16): socket.AF_INET6}
_RECORD = struct.Struct("!H6xH")
_MAX_ADDRESSES = 8


class Resolver:
    def __init__(self, servers: Sequence[str]) -> None:
        self._hosts = {"localhost": ["127.0.0.1", "::1"]}
        for address, *names in _lines(HOSTS_FILE):
            for name in names:
                known = self._hosts.setdefault(name.lower(), [])
                if ip_literal(address) and address not in known:
                    known.append(address)
        conf = [] if servers else list(_lines(RESOLV_CONF))
        self._search = [domain for key, *values in conf if key in ("search", "domain") for domain in values]
        system = [values[0] for key, *values in conf if key == "nameserver" and values]
        try:
            self.servers = [parse_server(server) for server in servers or system or ["127.0.0.1"]]
        except ValueError as error:
            raise BadInput(f"DNS_SERVERS: {error}") from None

    def known(self, host: str, version: int | None) -> list[str] | None:
        """The addresses of a host that needs no lookup."""
        literal = ip_literal(host)
        addresses = [literal] if literal else self._hosts.get(host)
        if addresses and version:
            addresses = [address for address in addresses if (":" in address) == (version == 6)]
            if not addresses:
                raise Failure(f"{host} has no IPv{version} address")
        return addresses

    async def look_up(self, watch: Stopwatch, host: str, version: int | None) -> list[str]:
        """IPv6 and IPv4 addresses by turns, so that a dead family costs one step of the race."""
        watch.doing = f"looking up {host}"
        searched = (
            [] if host.endswith(".") else [f"{host}.{domain}" for domain in self._search if domain != "."]
        )
        exists = False
        for name in [host, *searched] if "." in host else [*searched, host]:
            servers = self.servers
            try:
                answers, _ = await ask(watch, servers, name, _TYPES[version], _grace)
            except (Failure, TimedOut) as error:
                await self.rule_out(servers, error)
                raise
            families = map(addresses_in, answers)
            if addresses := [address for address in chain(*zip_longest(*families)) if address]:
                return addresses[:_MAX_ADDRESSES]
            exists = exists or any(response_code(answer) != NXDOMAIN for answer in answers)
        if exists:
            raise Failure(f"{host} has no {f'IPv{version}' if version else 'IP'} address")
        raise Failure(f"{host} does not exist (NXDOMAIN)")

    async def rule_out(self, asked: list[Endpoint], error: Failure | TimedOut) -> None:
        """Returns only if a failed lookup was not the fault of our own servers, `asked` in this order."""
        working = await first_working(asked)
        if working is None:
            raise Refused(
                f"this checker's DNS servers are not working ({error}); check its network, or set DNS_SERVERS"
            )
        if working != asked[0]:
            self.servers = [working, *(server for server in asked if server != working)]
            if isinstance(error, TimedOut):
                raise OwnTrouble(f"this checker's first DNS server, {asked[0][0]}, is not working")


def _lines(path: Path) -> Iterator[list[str]]:
    with suppress(OSError):
        for line in path.read_text(errors="replace").splitlines():
            if words := line.partition("#")[0].split():
                yield words


def _grace(answer: bytes) -> int | None:
    """Many resolvers lose AAAA queries. But many checkers lack IPv6, so an A answer is worth a long wait."""
    addresses = addresses_in(answer)
    if not addresses:
        return None
    return 2000 * MS if ":" in addresses[0] else 50 * MS


def addresses_in(answer: bytes) -> list[str]:
    """Every check of a name comes through here, and a full parse would cost more than its HTTP request."""
    addresses = []
    try:
        at = _after_name(answer, 12) + 4
        for _ in range(int.from_bytes(answer[6:8])):
            at = _after_name(answer, at)
            record_type, size = _RECORD.unpack_from(answer, at)
            at += _RECORD.size + size
            if family := _FAMILIES.get((record_type, size)):
                addresses.append(socket.inet_ntop(family, answer[at - size : at]))
    except (IndexError, ValueError, struct.error):
        raise Failure("the DNS answer is malformed") from None
    return addresses


def _after_name(message: bytes, at: int) -> int:
    while 0 < message[at] < 0xC0:
        at += message[at] + 1
    return at + (2 if message[at] else 1)
