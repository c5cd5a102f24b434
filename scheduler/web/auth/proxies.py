"""Finds a visitor's address behind the proxies that TRUSTED_PROXIES names."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

Networks = Sequence[IPv4Network | IPv6Network]


def visitor_address(peer: str, forwarded_for: Sequence[str], trusted: Networks) -> str:
    """Each proxy appends the address that it was called from. Earlier entries may be the visitor's lies."""
    hops = ",".join(forwarded_for).split(",")
    address = _parse(peer)
    while address and hops and any(address in net for net in trusted) and (before := _parse(hops.pop())):
        address = before
    return str(address or peer)


def behind_proxies(trusted: Networks) -> Middleware:
    @web.middleware
    async def set_address(request: web.Request, handler: Handler) -> web.StreamResponse:
        if trusted and (forwarded_for := request.headers.getall(hdrs.X_FORWARDED_FOR, [])):
            request = request.clone(remote=visitor_address(request.remote or "", forwarded_for, trusted))
        return await handler(request)

    return set_address


def is_https(request: web.Request) -> bool:
    """Whether the visitor used HTTPS, even if it ended at a proxy."""
    return request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO) == "https"


def _parse(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip())
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
