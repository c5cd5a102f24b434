"""What sets a heartbeat monitor apart in a monitor file."""

from typing import Any

from scheduler.config.yaml.section import Section

_FOR_CHECKS = (
    "regions",
    "frequency",
    "timeout",
    "retry",
    "degradedAfter",
    "certificateWarning",
    "openTelemetry",
)
_FOR_ROUNDS = ("quorum", "failures", "recoveries")
_UNUSED = frozenset([*_FOR_CHECKS, *(f"alert.{key}" for key in _FOR_ROUNDS)])


def job_settings(section: Section, settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the settings that only a checked monitor can use, and warn of those that the job sets itself."""
    alert = section.mapping("alert") if isinstance(section.raw("alert"), dict) else None
    for place, keys in ((section, _FOR_CHECKS), (alert, _FOR_ROUNDS)):
        for key in keys:
            if place and place.raw(key):
                place.warn(key, "is ignored, because a heartbeat monitor goes by its job's calls")
    return {key: value for key, value in settings.items() if key not in _UNUSED}
