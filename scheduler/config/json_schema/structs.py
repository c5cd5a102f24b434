"""The JSON Schema of a request, a channel or any struct inside one, from the keys that the loader reads."""

from collections.abc import Collection
from typing import Literal, get_args, get_origin

from msgspec import Struct

from common.clock import parse_duration
from common.model.spec import Assertion, AssertionKind, MonitorRequest, Tls
from common.model.spec.keys import Key, keys_of, tag_of
from common.model.spec.request import target_key
from scheduler.config.json_schema.shapes import (
    BOOLEAN,
    DURATION,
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
from scheduler.config.schema.structs import converter


class StructSchemas:
    """Describes each struct once, in `definitions`, and gives references to it."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def struct(self, struct: type[Struct], also: Collection[str] = ()) -> Schema:
        if (name := struct.__name__) not in self.definitions:
            keys = keys_of(struct).values()
            shapes = dict.fromkeys(also, TEXT) | {key.name: self.field(struct, key) for key in keys}
            required = [key.name for key in keys if key.required]
            self.definitions[name] = mapping(shapes, required, tag_of(struct) or name)
        return reference(name)

    def tagged(self, structs: Collection[type[Struct]]) -> Schema:
        cases = {tag_of(struct): self.struct(struct, ["kind"]) for struct in structs}
        kind = {"properties": {"kind": words(cases)}, "required": ["kind"]}
        return {"type": ["object", "null"]} | kind | by_kind(cases)

    def assertion(self, kinds: Collection[str]) -> Schema:
        if not kinds:
            return {"type": "null"}
        keys = {name: self.field(Assertion, key) for name, key in keys_of(Assertion).items()}
        keys |= {"kind": words(kinds), "path": TEXT}
        name = "_".join(["Assertion", *kinds])
        self.definitions[name] = mapping(keys, ("kind", "compare"), "Assertion")
        return reference(name)

    def field(self, struct: type[Struct], key: Key) -> Schema:
        if key.mark.holds == "headers":
            return HEADERS
        one = self._value(struct, key)
        return mapping_of(one) if key.container is dict else one_or_more(one) if key.container else one

    def _value(self, struct: type[Struct], key: Key) -> Schema:
        first = key.types[0]
        if first is Assertion:
            return self.assertion(get_args(AssertionKind))
        if first is Tls:
            target = target_key(struct)
            by_scheme = target is not None and target.mark.holds == "url"
            return self.struct(Tls) if by_scheme else {"anyOf": [self.struct(Tls), BOOLEAN]}
        if isinstance(first, type) and issubclass(first, Struct):
            plain = not tag_of(first) or issubclass(first, MonitorRequest)
            return self.struct(first) if plain else self.tagged(key.types)
        if get_origin(first) is Literal:
            choices = get_args(first)
            if key.mark.convert:  # It takes other spellings too, such as IPv6.
                return TEXT | {"examples": list(choices)}
            return words(choices)
        if key.mark.convert is parse_duration:
            return DURATION
        return shape_of(converter(key)) if first in (int, bool) else TEXT
