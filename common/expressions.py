"""Numbers, regular expressions and JSONPath, read the same way where they are validated and where they run.

The text that they run on comes from the target, so none may take more than linear time in it.
"""

import re
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import msgspec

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


def as_number(text: str) -> Decimal | None:
    """Exact, so that neither 0.1 nor a 64-bit id is rounded."""
    text = text.strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """A linear-time regular expression. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"not a regular expression in RE2 syntax: {reason}") from None


@cache
def _environment() -> Any:
    """JSONPath with RE2 behind `=~`, `match()` and `search()`, in place of a backtracking engine."""
    import jsonpath
    from jsonpath import filter, function_extensions, parse, token

    class Parser(parse.Parser):
        def parse_regex(self, stream: Any) -> Any:
            pattern = stream.current().value
            if stream.peek().kind == token.TOKEN_RE_FLAGS:
                stream.next()
                pattern = f"(?{stream.next().value.replace('a', '')}:{pattern})"
            return Regex(value=compile_pattern(pattern))

    class Regex(filter.RegexLiteral):
        def __str__(self) -> str:
            return f"/{self.value.pattern}/"

    class Environment(jsonpath.JSONPathEnvironment):
        parser_class = Parser
        max_recursion_depth = MAX_JSON_DEPTH + 1

    class Match(function_extensions.Match):
        def check_cache(self, pattern: str) -> Any:
            return compile_pattern(pattern)

    class Search(function_extensions.Search):
        check_cache = Match.check_cache

    environment = Environment()
    environment.function_extensions.update(match=Match(), search=Search())
    return environment


@lru_cache(maxsize=1024)
def compile_path(path: str) -> Any:
    """Raises ValueError."""
    import jsonpath

    try:
        return _environment().compile(path)
    except (jsonpath.JSONPathError, RecursionError) as error:
        raise ValueError(f"not a JSONPath: {error.args[0]}") from None


def parse_json(text: str) -> Any:
    """Raises ValueError."""
    data = text.encode(errors="replace")
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_ONE_BRACKET, _NOT_STRUCTURE)
    marks = b"".join(marks.replace(b'""', b"").split(b'"', 2 * MAX_JSON_VALUES)[::2])
    if len(marks) - marks.count(b"]") > MAX_JSON_VALUES:
        raise ValueError(f"the JSON holds more than {MAX_JSON_VALUES:,} values")
    if b"\\" in data and _LONE_SURROGATE.search(data):
        # JavaScript writes one when it cuts a string inside an emoji. JSON allows it, and msgspec does not.
        data = _LONE_SURROGATE.sub(rb"\\ufffd", data.replace(b"\\\\", b"\\u005c"))
    try:
        document = msgspec.json.decode(data)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"the body is not JSON ({error})") from None
    brackets = marks.replace(b",", b"")
    for _ in range(MAX_JSON_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return document
    raise ValueError(_TOO_DEEP)


def select(path: str, document: Any) -> list[Any]:
    """The values at a path. Raises ValueError."""
    import jsonpath

    if isinstance(document, str):
        # The library would take a string for JSON text, and parse it again.
        document = msgspec.json.encode(document).decode()
    try:
        values = [match.obj for match in islice(compile_path(path).finditer(document), MAX_MATCHES + 1)]
    except (jsonpath.JSONPathError, ValueError, TypeError):
        raise ValueError("the path cannot be applied to this JSON; check any pattern in it") from None
    if len(values) > MAX_MATCHES:
        raise ValueError(f"the path selects more than {MAX_MATCHES:,} values")
    return values
