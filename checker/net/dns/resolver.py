"""Turns a host into addresses. Nothing is cached: each check measures its own lookup."""

import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path

from checker.measurement import Failure
from checker.net.dns.nameservers import Nameservers
from checker.net.dns.queries import AAAA, NXDOMAIN, A, response_code
from checker.net.files import file_version
from checker.net.race import Endpoint
from checker.net.stopwatch import MS, Stopwatch
from common.errors import BadInput
from common.hosts import ip_literal, parse_server

HOSTS_FILE = Path("/etc/hosts")
RESOLV_CONF = Path("/etc/resolv.conf")
_TYPES = {None: (AAAA, A), 4: (A,), 6: (AAAA,)}
_FAMILIES = {(A, 4): socket.AF_INET, (AAAA, 16): socket.AF_INET6}
_RECORD = struct.Struct("!H6xH")
_MAX_ADDRESSES = 8


class Resolver:
    """Follows changes to the hosts file and, unless it is given servers, to resolv.conf."""

    def __init__(self, servers: Sequence[str]) -> None:
        try:
            given = [parse_server(server) for server in servers]
        except ValueError as error:
            raise BadInput(f"DNS_SERVERS: {error}") from None
        self._hosts_file = _SystemFile(HOSTS_FILE)
        self._conf_file = None if given else _SystemFile(RESOLV_CONF)
        self._hosts = _parse_hosts([])
        self._search: list[str] = []
        self._servers = Nameservers(given or _parse_servers([]))

    @property
    def servers(self) -> Nameservers:
        if self._conf_file and (conf := self._conf_file.read_if_changed()) is not None:
            self._search = [name for key, *names in conf if key in ("search", "domain") for name in names]
            self._servers = Nameservers(_parse_servers(conf))
        return self._servers

    def known(self, host: str, version: int | None) -> list[str] | None:
        """The addresses of a host that needs no lookup."""
        literal = ip_literal(host)
        if not literal and (lines := self._hosts_file.read_if_changed()) is not None:
            self._hosts = _parse_hosts(lines)
        addresses = [literal] if literal else self._hosts.get(host)
        if addresses and version:
            addresses = [address for address in addresses if (":" in address) == (version == 6)]
            if not addresses:
                raise Failure(f"{host} has no IPv{version} address")
        return addresses

    async def look_up(
        self, stopwatch: Stopwatch, host: str, version: int | None, *, once: bool = False
    ) -> list[str]:
        """IPv6 and IPv4 addresses by turns, so that a dead family costs one step of the race."""
        stopwatch.doing = f"looking up {host}"
        ask = self.servers.ask_once if once else self.servers.ask
        searched = [f"{host}.{domain}" for domain in self._search if domain != "." and host[-1] != "."]
        exists = False
        for name in [host, *searched] if "." in host else [*searched, host]:
            answers, _ = await ask(stopwatch, name, _TYPES[version], _grace)
            if addresses := list(filter(None, chain(*zip_longest(*map(addresses_in, answers))))):
                return addresses[:_MAX_ADDRESSES]
            exists = exists or any(response_code(answer) != NXDOMAIN for answer in answers)
        if exists:
            raise Failure(f"{host} has no {f'IPv{version}' if version else 'IP'} address")
        raise Failure(f"{host} does not exist (NXDOMAIN)")


class _SystemFile:
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._version: tuple[int, ...] | None = None

    def read_if_changed(self) -> list[list[str]] | None:
        """The words of each line, or None for no change, which costs one `stat`. A missing file is empty."""
        if (version := file_version(self._path)) == self._version:
            return None
        try:
            text = Path(self._path).read_text(errors="replace")
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            text = ""
        self._version = version
        return [words for line in text.splitlines() if (words := line.partition("#")[0].split())]


def _parse_hosts(lines: list[list[str]]) -> dict[str, list[str]]:
    hosts = {"localhost": ["127.0.0.1", "::1"]}
    for address, *names in lines:
        for name in names:
            known = hosts.setdefault(name.lower(), [])
            if ip_literal(address) and address not in known:
                known.append(address)
    return hosts


def _parse_servers(conf: list[list[str]]) -> list[Endpoint]:
    """As the C library does, skip a line that is not an address, and fall back to this machine."""
    servers = []
    for key, *values in conf:
        if key == "nameserver" and values:
            with suppress(ValueError):
                servers.append(parse_server(values[0]))
    return servers or [parse_server("127.0.0.1")]


def _grace(answer: bytes) -> int | None:
    """How long to wait for the other family: resolvers often lose AAAA queries, but IPv4 is often needed."""
    addresses = addresses_in(answer)
    if not addresses:
        return None
    return 2000 * MS if ":" in addresses[0] else 50 * MS


def addresses_in(answer: bytes) -> list[str]:
    """The A and AAAA records. A full parse by dnspython would cost more than the check's HTTP request."""
    if answer[6:8] == b"\0\0":
        return []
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
