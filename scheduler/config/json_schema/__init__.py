"""The JSON Schema of a monitor file, with which editors complete and check one.

It passes every file that the loader takes. It checks keys, types and choices, and leaves to `validate`
what depends on the environment or on other keys, such as the name of a channel.
"""

from typing import get_args

from common.model.spec import KINDS
from common.model.spec.keys import keys_of
from scheduler.config.channels import Channel
from scheduler.config.json_schema.shapes import (
    HEADERS,
    TEXT,
    Schema,
    by_kind,
    mapping,
    mapping_of,
    one_or_more,
    reference,
    shape_of,
    words,
)
from scheduler.config.json_schema.structs import StructSchemas
from scheduler.config.model import MAX_ESCALATIONS
from scheduler.config.schema.monitors import ALERT_KEYS, SCALAR_KEYS, ZERO_IS_UNSET
from scheduler.config.yaml.documents import INHERIT

_NAMES = one_or_more(TEXT)
_EXTENSIONS: Schema = {"^x-": {}}


def monitor_file_schema() -> Schema:
    structs = StructSchemas()
    settings = _settings()
    zero_allowed = {key: {"anyOf": [settings[key], {"const": 0}]} for key in ZERO_IS_UNSET}
    definitions = {
        "monitor": _monitor(structs, settings),
        "openstatusMonitor": _monitor(structs, settings | zero_allowed),
        "channel": structs.tagged(get_args(Channel)),
        "calendar": _calendar(),
    }
    sections = mapping(
        {
            "monitors": mapping_of(reference("monitor")),
            "defaults": {"if": {"const": INHERIT}, "else": mapping(settings)},
            "channels": mapping_of(reference("channel")),
            "calendars": mapping_of(reference("calendar")),
            "fleet": mapping({"notify": _NAMES, "heartbeat": TEXT}),
            "statusPage": mapping({"title": TEXT, "logo": TEXT, "link": TEXT}),
        }
    )["properties"]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "farcheck monitor file",
        "type": "object",
        "properties": sections,
        # In an openstatus file, which has no sections, the top level is the mapping of monitors.
        "if": {"anyOf": [{"required": [name]} for name in sections]},
        "then": {
            "properties": {name: {} for name in sections},
            "patternProperties": _EXTENSIONS,
            "additionalProperties": False,
        },
        "else": {"patternProperties": _EXTENSIONS, "additionalProperties": reference("openstatusMonitor")},
        "definitions": definitions | structs.definitions,
    }


def _settings() -> dict[str, Schema]:
    """The keys that a monitor may inherit from `defaults`."""
    step = mapping({"after": shape_of(ALERT_KEYS["remindEvery"]), "notify": _NAMES}, ("after", "notify"))
    alert = {key: shape_of(convert) for key, convert in ALERT_KEYS.items()}
    return {
        **{key: shape_of(convert) for key, convert in SCALAR_KEYS.items()},
        **dict.fromkeys(("regions", "notify", "tags", "maintenance"), _NAMES),
        **dict.fromkeys(("hours", "group"), TEXT),
        "openTelemetry": mapping({"endpoint": TEXT, "headers": HEADERS}),
        "alert": mapping(alert | {"escalate": one_or_more(step, MAX_ESCALATIONS)}),
    }


def _monitor(structs: StructSchemas, settings: dict[str, Schema]) -> Schema:
    """The monitor's `kind` selects the key that holds its request, and what that holds."""
    request_keys = dict.fromkeys(struct.file_key for struct in KINDS.values())
    own = {"name": TEXT, "description": TEXT, "kind": words(KINDS), "dependsOn": _NAMES}
    cases = {}
    for kind, struct in KINDS.items():
        key = keys_of(struct).get(struct.file_key)
        request = structs.field(struct, key) if key else structs.struct(struct)
        assertions = one_or_more(structs.assertion(struct.assertion_kinds))
        others = {name: False for name in request_keys if name != struct.file_key}
        cases[kind] = {
            "properties": {struct.file_key: request, "assertions": assertions, **others},
            "required": [struct.file_key],
        }
    keys: dict[str, Schema] = own | {name: {} for name in (*request_keys, "assertions")} | settings
    return mapping(keys) | {"type": "object"} | by_kind(cases, default="http")


def _calendar() -> Schema:
    one_off = mapping(dict.fromkeys(("from", "to", "for"), TEXT), ("from",))
    recurring = mapping({"every": _NAMES, "on": _NAMES, "at": TEXT, "for": TEXT}, ("every", "at", "for"))
    keys = {
        "timezone": TEXT,
        "hours": mapping_of(_NAMES),
        "exceptions": mapping_of(_NAMES),
        "maintenance": one_or_more({"anyOf": [one_off, recurring]}),
    }
    return mapping(keys, ("timezone",), context="calendar")
