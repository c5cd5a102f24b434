"""The JSON Schema of each form of value that the loader reads.

As in the loader, a key may be left blank, one item may stand for a list, and any single value may be
written as text or hold a `${NAME}`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from common.clock import DURATION_PATTERN
from scheduler.config.json_schema.descriptions import describe
from scheduler.config.yaml import values

Schema = dict[str, Any]

TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}


def _text_like(pattern: str, example: str, *types: str) -> Schema:
    return {
        "type": [*types, "string", "null"],
        "pattern": rf"^\s*({pattern})\s*$|\$\{{",
        "patternErrorMessage": f"Expected {example}.",
    }


def _any_spelling(choices: Collection[str]) -> str:
    """Matches the words in any case, with or without hyphens and underscores."""
    return "|".join(
        "".join(f"[{char.lower()}{char.upper()}][-_]*" for char in word if char.isalnum()) for word in choices
    )


def words(choices: Collection[str]) -> Schema:
    """Editors offer the enum, and the pattern passes the other spellings."""
    return {"anyOf": [{"enum": list(choices)}, _other_spellings(choices)]}


def _other_spellings(choices: Collection[str]) -> Schema:
    return _text_like(_any_spelling(choices), " or ".join(choices)) | {"doNotSuggest": True}


def reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def one_or_more(item: Schema, most: int | None = None) -> Schema:
    return {
        "anyOf": [{"type": ["array", "null"], "items": item} | ({"maxItems": most} if most else {}), item]
    }


def mapping_of(value: Schema) -> Schema:
    """A mapping whose keys the user chooses."""
    return {"type": ["object", "null"], "additionalProperties": value}


def mapping(keys: Mapping[str, Schema], required: Collection[str] = (), context: str = "") -> Schema:
    """A mapping that has no keys but these. `context` selects their descriptions."""
    properties = {}
    for name, shape in keys.items():
        # In draft 7, whatever stands beside a $ref is ignored.
        plain = {"allOf": [shape]} if "$ref" in shape else shape
        properties[name] = {"description": text} | plain if (text := describe(context, name)) else shape
    schema = {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


def by_kind(cases: Mapping[str, Schema], default: str = "") -> Schema:
    """Applies the case that the mapping's `kind` selects."""
    rules = []
    for kind, case in cases.items():
        types = ["string", "null"] if kind == default else "string"
        written = {"properties": {"kind": {"type": types, "pattern": rf"^\s*{_any_spelling([kind])}\s*$"}}}
        rules.append({"if": written if kind == default else written | {"required": ["kind"]}, "then": case})
    return {"allOf": rules}


def shape_of(convert: object) -> Schema:
    """What one of the loader's converters takes."""
    if isinstance(convert, values.whole):
        limits = {"minimum": convert.low, "maximum": convert.high}
        return _text_like(r"\d+(\.0)?", "a whole number", "integer") | limits
    if isinstance(convert, values.duration):
        off = [word for word, value in values.BOOLEANS.items() if not value]
        return (
            {"anyOf": [DURATION, {"const": False}, _other_spellings(off)]} if convert.or_false else DURATION
        )
    if convert is values.frequency:
        return DURATION | {"examples": ["30s", "1m", "5m", "1h"]}
    if convert is values.percentage:
        limits = {"exclusiveMinimum": 1, "maximum": 100}
        return _text_like(r"[\d.]+\s*%?", "a percentage such as 99.9", "number") | limits
    return BOOLEAN if convert is values.boolean else TEXT


BOOLEAN = _text_like(_any_spelling(values.BOOLEANS), "true or false", "boolean")
DURATION = _text_like(DURATION_PATTERN, "a duration such as 500ms, 10s, 5m or 1h", "number")
HEADERS = mapping_of(one_or_more(TEXT))
