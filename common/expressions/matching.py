"""Numbers, regular expressions and JSONPath, read the same way where they are validated and where they run.

The text that they run on comes from the target, so each first checks that its cost fits the CPU allowance.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import Any

import msgspec

from common.expressions.cpu_allowance import spend

ReadFloat = Callable[[str], float]
"""Takes the text of each JSON number that has a fraction or an exponent."""

MAX_JSON_DEPTH = 100
MAX_JSON_VALUES = 500_000
"""Parsed, a value takes up to 30 times the memory of its text."""
MAX_MATCHES = 100_000
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,100}(?:\.[0-9]{0,100})?|\.[0-9]{1,100})(?:[eE][+-]?[0-9]{1,4})?")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F]\w\w)"
)
_TOO_DEEP = f"the JSON is nested more than {MAX_JSON_DEPTH} levels deep"
_MAX_SKIMMED_NAMES = 8
_NS_PER_JSON_BYTE = 2
_NS_PER_JSON_VALUE = 150
_NS_PER_PATTERN_STEP = 4
"""At worst, RE2 runs every instruction of a pattern for every byte."""


class TooMany(ValueError):
    """A path selects more values than may be held."""


def as_number(text: str) -> Decimal | None:
    """Exact, so that neither 0.1 nor a 64-bit id is rounded."""
    text = text.strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


class Pattern:
    """A regular expression that runs in linear time. Raises ValueError."""

    def __init__(self, pattern: str) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_capture = True
        try:
            self._compiled = re2.compile(pattern, options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise ValueError(f"not a regular expression in RE2 syntax: {reason}") from None
        self.pattern = pattern
        self._ns_per_byte = self._compiled.programsize * _NS_PER_PATTERN_STEP

    def search(self, text: str) -> bool:
        return self._compiled.search(self._encode(text)) is not None

    def fullmatch(self, text: str) -> bool:
        return self._compiled.fullmatch(self._encode(text)) is not None

    def _encode(self, text: str) -> bytes:
        """Also counts the worst case of matching the text against the CPU allowance."""
        data = text.encode(errors="replace")
        spend(len(data) * self._ns_per_byte)
        return data


class Path:
    """A JSONPath. Raises ValueError."""

    def __init__(self, path: str) -> None:
        import jsonpath

        from common.expressions.jsonpath_engine import ENVIRONMENT, plain_steps

        try:
            self._query = ENVIRONMENT.compile(path)
        except (jsonpath.JSONPathError, RecursionError) as error:
            raise ValueError(f"not a JSONPath: {error.args[0]}") from None
        self._steps = plain_steps(self._query)
        self.singular = isinstance(self._query, jsonpath.JSONPath) and self._query.singular_query()
        """Whether it names one place, with no wildcard, slice or filter."""
        # The library intersects two paths in one quadratic step.
        self._cost = math.inf if "&" in dict(getattr(self._query, "paths", ())) else 0

    def skim(self, text: str, read_float: ReadFloat | None = None) -> list[Any] | None:
        """The values at a plain path, parsing only the part of the JSON text that is under its first names.

        None if that does not find the part. The whole document must then be parsed, to learn why.
        """
        if self._steps is None or self._skimmer is None:
            return None
        decoder, names = self._skimmer
        spend(len(text) * _NS_PER_JSON_BYTE)
        try:
            part = decoder.decode(text)
            for _ in range(names):
                part = part.value
            return _follow(self._steps[names:], parse_json(str(part, "utf-8"), read_float))
        except (ValueError, RecursionError):
            return None

    @cached_property
    def _skimmer(self) -> tuple[msgspec.json.Decoder[Any], int] | None:
        """A decoder of nested one-field structs, which checks the syntax of all else but builds nothing."""
        names = list(takewhile(_is_field_name, (self._steps or ())[:_MAX_SKIMMED_NAMES]))
        shape: Any = msgspec.Raw
        for name in reversed(names):
            shape = msgspec.defstruct("Part", [("value", shape)], rename={"value": str(name)}, gc=False)
        return (msgspec.json.Decoder(shape), len(names)) if names else None

    def select(self, document: Any) -> list[Any]:
        """The values at the path. Raises ValueError."""
        if self._steps is not None:
            return _follow(self._steps, document)
        import jsonpath

        spend(self._cost)
        if isinstance(document, str):
            # The library would take a string for JSON text, and parse it again.
            document = msgspec.json.encode(document).decode()
        try:
            values = [match.obj for match in islice(self._query.finditer(document), MAX_MATCHES + 1)]
        except TooMany:
            raise
        except (jsonpath.JSONPathError, ValueError, TypeError, AttributeError, RecursionError):
            raise ValueError("the path cannot be applied to this JSON; check any pattern in it") from None
        if len(values) > MAX_MATCHES:
            raise TooMany(f"the path selects more than {MAX_MATCHES:,} values")
        return values

    def float_as_written(self, text: str) -> str:
        """The text of the first value at the path, which must be a float: `1.10`, where parsing gives 1.1."""
        # By identity, since 1.1 and 1.10 are equal, and a filter must still see plain floats.
        written: dict[int, str] = {}

        def read_float(number: str) -> float:
            spend()
            written[id(value := float(number))] = number
            return value

        values = self.skim(text, read_float) or self.select(parse_json(text, read_float))
        return written[id(values[0])]


def _is_field_name(step: str | int) -> bool:
    return isinstance(step, str) and step.isprintable() and '"' not in step and "\\" not in step


def _follow(steps: tuple[str | int, ...], value: Any) -> list[Any]:
    for step in steps:
        if type(value) is dict and str(step) in value:
            value = value[str(step)]
        elif type(value) is list and type(step) is int and -len(value) <= step < len(value):
            value = value[step]
        else:
            return []
    return [value]


compile_pattern = lru_cache(maxsize=1024)(Pattern)
compile_path = lru_cache(maxsize=1024)(Path)


def parse_json(text: str, read_float: ReadFloat | None = None) -> Any:
    """Raises ValueError."""
    decode = msgspec.json.Decoder(float_hook=read_float).decode if read_float else msgspec.json.decode
    spend(len(text) * _NS_PER_JSON_BYTE)
    data = text.encode(errors="replace")
    if len(data) <= MAX_JSON_DEPTH:  # Too short to break a limit.
        try:
            return decode(data)
        except ValueError:
            pass
    escaped = b"\\" in data
    marks = _structure(data.replace(b"\\\\", b"").replace(b'\\"', b"") if escaped else data)
    values = len(marks) - marks.count(b"]")
    if values > MAX_JSON_VALUES:
        raise ValueError(f"the JSON holds more than {MAX_JSON_VALUES:,} values")
    spend((values + (data.count(b"\\") if escaped else 0)) * _NS_PER_JSON_VALUE)
    if escaped and _LONE_SURROGATE.search(data):
        # JavaScript writes one when it cuts a string inside an emoji. JSON allows it, and msgspec does not.
        data = _LONE_SURROGATE.sub(rb"\\ufffd", data.replace(b"\\\\", b"\\u005c"))
    try:
        document = decode(data)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"the body is not JSON ({error})") from None
    brackets = marks.translate(None, b",")
    for _ in range(MAX_JSON_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return document
    raise ValueError(_TOO_DEEP)


def _structure(data: bytes) -> bytes:
    """The brackets and commas that are outside strings, of JSON that has no escaped quotes."""
    marks = data.translate(_ONE_BRACKET, _NOT_STRUCTURE).replace(b'""', b"")
    spend(marks.count(b'"') * _NS_PER_JSON_VALUE)
    return b"".join(marks.split(b'"', 2 * MAX_JSON_VALUES)[::2])
