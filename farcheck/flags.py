"""Turns parsed flags into each part's settings."""

import dataclasses
from datetime import UTC, datetime
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from types import SimpleNamespace

from common.clock import SECOND, parse_duration
from common.errors import BadInput
from common.settings import ProbeSettings, QueueSettings

Flags = SimpleNamespace

_YEAR_2100 = 4_102_444_800_000


def queue_settings(flags: Flags) -> QueueSettings:
    given = vars(flags)
    return QueueSettings(
        **{f.name: given[f.name] for f in dataclasses.fields(QueueSettings) if given.get(f.name)}
    )


def probe_settings(flags: Flags) -> ProbeSettings:
    """A command without ALLOW_PRIVATE_TARGETS runs on the user's own machine, and may reach their network."""
    return ProbeSettings(
        allow_private=_private_targets(getattr(flags, "allow_private_targets", "true") or "false"),
        ca_file=flags.ssl_cert_file or "",
        dns_servers=tuple(_listed(flags.dns_servers or "")),
    )


def data_dir(flags: Flags) -> Path:
    import platformdirs

    return Path(flags.data_dir or platformdirs.user_data_path("farcheck")).expanduser()


def cron_secret(flags: Flags) -> str:
    if not flags.cron_secret:
        raise BadInput(
            "set CRON_SECRET, the same on the scheduler and every checker (try: openssl rand -hex 32)"
        )
    return str(flags.cron_secret)


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def parse_time(text: str, now: int, *, need_zone: bool = False) -> int:
    try:
        at = _read_time(text, now, need_zone)
    except ValueError:
        raise BadInput(f"{text!r} is not a time; write it like 2031-05-04T09:00Z, +2h, -7d or now") from None
    if not 0 <= at < _YEAR_2100:
        raise BadInput(f"{text!r} is not a time from 1970 to 2099")
    return at


def _read_time(text: str, now: int, need_zone: bool) -> int:
    if text == "now":
        return now
    if text.startswith(("+", "-")):
        return now + int(f"{text[0]}1") * parse_duration(text[1:])
    moment = datetime.fromisoformat(text)
    if need_zone and moment.tzinfo is None:
        raise BadInput(f"{text!r} has no time zone; end it with Z for UTC, or an offset such as +02:00")
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND)


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _private_targets(text: str) -> bool | tuple[IPv4Network | IPv6Network, ...]:
    import click

    try:
        return bool(click.BOOL(text))
    except click.BadParameter:
        pass
    try:
        return tuple(map(ip_network, _listed(text)))
    except ValueError as error:
        raise BadInput(f"ALLOW_PRIVATE_TARGETS takes true, false or a list of CIDRs: {error}") from None
