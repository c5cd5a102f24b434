"""Time zones, by the names that people give."""

from zoneinfo import ZoneInfo

from common.errors import BadInput


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.strip())
    except (KeyError, ValueError, OSError):
        raise BadInput(f"{name!r} is not a time zone; write it like Europe/Berlin") from None
