"""What changes between two versions of a set. A value that could be secret shows only as changed."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from common.clock import format_duration
from common.model.redaction import shown_target
from common.model.spec import Spec
from common.model.spec.keys import keys_of, tag_of
from common.model.spec.request import target_key
from scheduler.config.sources.sets import AppliedSet, SetContent, SetMonitor

T = TypeVar("T")
Kind = Literal["monitor", "channel", "calendar", "setting"]
Values = dict[str, tuple[object, str | None]]
"""For each key of a monitor file, its value and how to show it. None if it may not be shown."""

_LONGEST_SHOWN = 200


class KeyChange(Struct, omit_defaults=True):
    """`before` and `after` are absent if the value may be secret."""

    key: str
    before: str | None = None
    after: str | None = None


class Change(Struct):
    action: Literal["added", "changed", "removed"]
    kind: Kind
    id: str
    keys: list[KeyChange] = []


def difference(old: AppliedSet, new: AppliedSet) -> list[Change]:
    return [
        *_changes("setting", _settings(old.content), _settings(new.content), _setting_keys),
        *_changes("channel", old.content.channels, new.content.channels, _hidden_keys),
        *_changes("calendar", old.content.calendars, new.content.calendars, _hidden_keys),
        *_changes("monitor", old.monitors, new.monitors, _monitor_keys),
    ]


def _changes(
    kind: Kind, old: Mapping[str, T], new: Mapping[str, T], values: Callable[[T, T], Values]
) -> Iterator[Change]:
    """`values` describes its first argument, hiding the secrets of both."""
    for name, item in new.items():
        if name not in old:
            yield Change("added", kind, name)
        elif old[name] != item:
            yield Change(
                "changed", kind, name, [*_key_changes(values(old[name], item), values(item, old[name]))]
            )
    yield from (Change("removed", kind, name) for name in old if name not in new)


def _key_changes(old: Values, new: Values) -> Iterator[KeyChange]:
    for key in new:
        if key in old and old[key][0] != new[key][0]:
            before, after = old[key][1], new[key][1]
            if before is None or after is None or before[:_LONGEST_SHOWN] == after[:_LONGEST_SHOWN]:
                yield KeyChange(key)
            else:
                yield KeyChange(key, before[:_LONGEST_SHOWN], after[:_LONGEST_SHOWN])


def _shown(value: object) -> tuple[object, str]:
    if isinstance(value, tuple):
        return value, f"[{', '.join(map(str, value))}]"
    return value, value if isinstance(value, str) and value else msgspec.json.encode(value).decode()


def _settings(content: SetContent) -> dict[str, tuple[object, str | None]]:
    settings = {
        "fleet.notify": _shown(content.fleet_notify),
        "fleet.heartbeat": (content.heartbeat_url, None),
        "statusPage.title": _shown(content.status_title),
        "statusPage.logo": _shown(content.status_logo),
        "statusPage.link": _shown(content.status_link),
    }
    chosen = {key: value for key, value in settings.items() if key in content.fleet_keys}
    if content.fleet_notify and "fleet.notify" not in chosen:
        chosen["fleet.notify (by default)"] = settings["fleet.notify"]
    return chosen


def _setting_keys(value: tuple[object, str | None], other: object) -> Values:
    return {"value": value}


def _hidden_keys(item: Any, other: object) -> Values:
    keys = msgspec.structs.fields(item)
    return {"kind": _shown(tag_of(type(item)))} | {k.encode_name: (getattr(item, k.name), None) for k in keys}


def _monitor_keys(m: SetMonitor, other: SetMonitor) -> Values:
    spec, alert = m.spec, m.alert
    durations = {
        "frequency": spec.interval,
        "timeout": spec.timeout,
        "degradedAfter": spec.degraded_after,
        "alert.remindEvery": alert.remind_every,
    }
    plain = {
        "kind": spec.kind,
        "name": m.name,
        "description": m.description,
        "regions": m.regions,
        "active": m.active,
        "public": m.public,
        "tags": m.tags,
        "notify": m.notify,
        "dependsOn": m.depends_on,
        "hours": m.hours,
        "maintenance": tuple(name for name in m.calendars if name != m.hours),
        "retry": spec.attempts,
        "workspaceId": spec.workspace_id,
        "alert.quorum": alert.quorum,
        "alert.failures": alert.failures,
        "alert.recoveries": alert.recoveries,
        "alert.escalate": tuple(f"{format_duration(s.after)}: {' '.join(s.notify)}" for s in alert.escalate),
        "slo": m.slo,
        "group": m.group,
        "certificateWarning": spec.certificate_warning and format_duration(spec.certificate_warning),
        "variables": tuple(sorted(name for name, _ in spec.secrets)),
    }
    return {
        **{key: _shown(value) for key, value in plain.items()},
        **{key: _shown(ms and format_duration(ms)) for key, ms in durations.items()},
        **_request_keys(spec, other.spec),
        "assertions": (spec.assertions, None),
        "openTelemetry": (spec.telemetry, None),
    }


def _request_keys(spec: Spec, other: Spec) -> Values:
    struct, values = type(spec.request), Values()
    for key in keys_of(struct).values():
        name, value = f"{struct.file_key}.{key.name}", getattr(spec.request, key.attribute)
        if key is target_key(struct):
            # A value that one version writes out may be a variable in the other. A query often holds a key.
            both = msgspec.structs.replace(spec, secrets=spec.secrets + other.secrets)
            values[name] = value, shown_target(both).partition("?")[0]
        else:
            values[name] = _shown(value) if isinstance(value, int) else (value, None)
    return values
