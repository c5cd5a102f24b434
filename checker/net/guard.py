"""Which addresses a check may reach. Judged for each socket, which covers redirects and DNS rebinding."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

AllowPrivate = bool | tuple[IPv4Network | IPv6Network, ...]

_METADATA = {
    ip_address(each) for each in ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")
}
"""The cloud metadata services that lie outside the link-local ranges."""
_METADATA_NAMES = {"metadata", "metadata.google.internal", "metadata.goog"}
_METADATA_NAMES |= {"instance-data", "instance-data.ec2.internal"}
_NAT64 = ip_network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")


@lru_cache(maxsize=4096)
def refusal(address: str, allow_private: AllowPrivate, redirected_from: str | None = None) -> str | None:
    """Why this address may not be reached, or None if it may."""
    ip = _destination(address)
    if ip.is_link_local or ip in _METADATA:
        return f"{address} is a link-local or cloud metadata address, which is never checked"
    if ip.is_multicast:
        return f"{address} is a multicast address, which is never checked"
    if _is_public(ip):
        return None
    if redirected_from is not None and is_public(redirected_from):
        return f"a public address redirected to the private address {address}, which is never followed"
    if allow_private is True or any(ip in network for network in allow_private or ()):
        return None
    return f"{address} is a private address; to check it, allow it in the checker's ALLOW_PRIVATE_TARGETS"


def is_public(address: str) -> bool:
    return _is_public(_destination(address))


def customary_addresses(name: str) -> list[str]:
    """What a name means on any machine that knows it, such as a proxy, even if the checker does not."""
    if name in _METADATA_NAMES:
        return ["169.254.169.254"]
    return ["127.0.0.1"] if name.endswith(".localhost") or name == "localhost.localdomain" else []


def _destination(address: str) -> IPv4Address | IPv6Address:
    """Where packets end up: several kinds of IPv6 address only wrap an IPv4 one."""
    ip = ip_address(address.partition("%")[0])
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    if isinstance(ip, IPv6Address) and ip.is_site_local:
        return False
    return ip.is_global and not ip.is_reserved and ip not in _PROTOCOL_ASSIGNMENTS
