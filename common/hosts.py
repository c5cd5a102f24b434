"""Reads URLs, host names and addresses, the same way where they are validated and where they are used."""

import re
import socket
import string
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

_URL = re.compile(
    r"[a-z0-9]+://(?:([^/?#]*)@)?(\[[^\]/]*\]|[^/?#:@\[\]]*)(?::([0-9]{0,5}))?([/?][^#]*)?(?:#.*)?",
    re.IGNORECASE | re.ASCII,
)
_NAME = re.compile(r"(?:[a-z0-9_*-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_NUMERIC = re.compile(r"[0-9][0-9a-fx.]*")
_SERVER = re.compile(r"\[(.+)\](?::([0-9]{1,5}))?|([^:]+):([0-9]{1,5})|(.+)")
_ZONE = re.compile(r"[A-Za-z0-9_.-]{1,15}")
DEFAULT_PORTS = {"http": 80, "https": 443, "smtp": 587, "smtps": 465}
DEFAULT_PORTS |= {"nats": 4222, "tls": 4222, "ws": 80, "wss": 443, "socks5": 1080, "socks5h": 1080}


class Url(NamedTuple):
    scheme: str
    credentials: str | None
    host: str
    """In lower-case ASCII, without brackets."""
    port: int
    path: str
    """With the query, ready to send."""


@lru_cache(maxsize=512)  # A checker parses each URL as it opens a pack, and again when it probes.
def parse_url(text: str, schemes: tuple[str, ...] = ("http", "https")) -> Url:
    """Validate and split a URL. Raises ValueError, which quotes nothing of it.

    A URL must give its port if its scheme is not in DEFAULT_PORTS.
    """
    if not text.isprintable():
        raise ValueError("the URL holds a line break or another control character")
    scheme, separator, _ = text.partition("://")
    if (scheme := scheme.lower()) not in schemes or not separator:
        raise ValueError(f"the URL must start with {' or '.join(f'{each}://' for each in schemes)}")
    match = _URL.fullmatch(text)
    # A browser reads a backslash as a slash, and would find another host in such a URL.
    if match is None or (scheme.startswith("http") and "\\" in (match[1] or "")):
        raise ValueError("the URL's host or port is malformed")
    credentials, host, port_text, path = match.groups()
    if path and path[0] == "?":
        path = "/" + path
    port = int(port_text) if port_text else DEFAULT_PORTS.get(scheme, 0)
    if not 0 < port < 65536:
        raise ValueError("the URL's port must be from 1 to 65535")
    return Url(scheme, credentials, ascii_host(host), port, sendable(path) if path else "/")


def sendable(path: str) -> str:
    """Percent-encode only what a request line cannot carry: spaces and characters beyond ASCII."""
    return path if path.isascii() and " " not in path else quote(path, string.punctuation, errors="replace")


def ascii_host(host: str) -> str:
    """A name in punycode, or an address without brackets. Raises ValueError, which does not quote it."""
    if not host.isascii():
        import idna

        try:
            labels = idna.uts46_remap(host, std3_rules=False).split(".")
            host = ".".join(each if each.isascii() else idna.alabel(each).decode() for each in labels)
        except UnicodeError:
            raise ValueError("the host is not a valid international domain name") from None
    host = host.lower()
    if len(host) <= 254 and _NAME.fullmatch(host):
        return host
    if address := ip_literal(host.removeprefix("[").removesuffix("]")):
        return address
    raise ValueError("the host must be a name or an IP address, with no scheme, port, path or spaces")


def ip_literal(host: str) -> str | None:
    """The usual spelling of an address, even one written like `127.1`. None for a name."""
    try:
        if ":" in host:
            return socket.inet_ntop(socket.AF_INET6, socket.inet_pton(socket.AF_INET6, host))
        return socket.inet_ntoa(socket.inet_aton(host)) if _NUMERIC.fullmatch(host) else None
    except (OSError, ValueError):
        return None


def parse_server(text: str, *, names: bool = False) -> tuple[str, int]:
    """A DNS server's address, or with `names` its name too, and its port. Raises ValueError."""
    match = _SERVER.fullmatch(text.strip())
    host, port = [*filter(None, match.groups()), "53"][:2] if match else ("", "53")
    address, percent, zone = host.partition("%")
    literal = ip_literal(address)
    if names and literal is None:
        with suppress(ValueError):
            literal = ascii_host(address)
    bad_zone = percent and not (":" in address and _ZONE.fullmatch(zone))
    if literal is None or bad_zone or not 0 < int(port) < 65536:
        what = "a name or an IP address" if names else "an IP address"
        raise ValueError(f"a resolver must be {what} with an optional port, like 192.0.2.1 or [::1]:5353")
    return literal + percent + zone, int(port)


def with_port(host: str, port: int | None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"
