"""Parses the values that people give to commands."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from ipaddress import IPv4Network, IPv6Network, ip_network

import click

from common.clock import SECOND, parse_duration
from common.errors import BadInput
from common.hosts import parse_url

_YEAR_2100 = 4_102_444_800_000


def url(text: str) -> str:
    try:
        parse_url(text.strip())
    except ValueError as error:
        raise ValueError(f"{error}; write it like https://host or http://host:8080") from None
    return text.strip().rstrip("/")


def urls(text: str) -> tuple[str, ...]:
    return tuple(map(url, text.split(",")))


def secret(text: str) -> str:
    if not ((token := text.strip()).isascii() and token.isprintable()):
        raise ValueError("it travels in a header, so it may hold only printable ASCII")
    return token


def listed(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def networks(text: str) -> tuple[IPv4Network | IPv6Network, ...]:
    return tuple(map(ip_network, listed(text)))


def private_targets(text: str) -> bool | tuple[IPv4Network | IPv6Network, ...]:
    with suppress(click.BadParameter):
        return bool(click.BOOL(text))
    try:
        return networks(text)
    except ValueError as error:
        raise BadInput(f"ALLOW_PRIVATE_TARGETS takes true, false or a list of CIDRs: {error}") from None


def parse_time(text: str, now: int, *, need_zone: bool = False, zone: tzinfo = UTC) -> int:
    try:
        at = _read_time(text, now, need_zone, zone)
    except ValueError:
        raise BadInput(f"{text!r} is not a time; write it like 2031-05-04T09:00Z, +2h, -7d or now") from None
    if not 0 <= at < _YEAR_2100:
        raise BadInput(f"{text!r} is not a time from 1970 to 2099")
    return at


def _read_time(text: str, now: int, need_zone: bool, zone: tzinfo) -> int:
    if text == "now":
        return now
    if text.startswith(("+", "-")):
        return now + int(f"{text[0]}1") * parse_duration(text[1:])
    moment = datetime.fromisoformat(text)
    if need_zone and moment.tzinfo is None:
        raise BadInput(f"{text!r} has no time zone; end it with Z for UTC, or an offset such as +02:00")
    return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * SECOND)
