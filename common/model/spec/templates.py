"""Puts captured values in the place of each `{{name}}`, escaped so that they stay text where they land.

Errors name a value and never quote it.
"""

import html
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote

import msgspec

from common.hosts import parse_url
from common.model.spec.parts import CONTROL_CHARACTER

Values = Mapping[str, str]

PLACEHOLDER = re.compile(r"\{\{ *([\w.$-]{1,64}) *\}\}")
"""Wider than a capture's name, so that a misspelt one is reported instead of being sent."""
MAX_FILLED_CHARACTERS = 1024 * 1024
_ORIGIN = re.compile(r"[^/?#]*://[^/?#]*")
_JSON_LITERAL = re.compile(r"true|false|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_JSON_ESCAPE = re.compile(r"\\.", re.DOTALL)
_FIXED_HOST = "a captured value cannot choose the url's scheme, host or port; write https://host{{name}}"


class _Unfit(Exception):
    """Says why a value cannot go where it was asked for."""


def names_in(text: str) -> list[str]:
    return PLACEHOLDER.findall(text) if "{{" in text else []


def fill(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    """Fill a text in which every place needs the same escaping. Raises ValueError."""
    return _fill(text, values, lambda _, value: escape(value)) if "{{" in text else text


def _fill(text: str, values: Values, escape: Callable[[str, str], str]) -> str:
    """`escape` gets the text since the last placeholder, and the value. Values are not searched again."""
    parts, size = PLACEHOLDER.split(text), 0
    for at in range(1, len(parts), 2):
        name = parts[at]
        try:
            parts[at] = escape(parts[at - 1], values[name])
        except _Unfit as reason:
            raise ValueError(f"the value captured as {name} {reason}") from None
        if (size := size + len(parts[at])) > MAX_FILLED_CHARACTERS:
            raise ValueError(f"the captured values would add over {MAX_FILLED_CHARACTERS:,} characters")
    return "".join(parts)


def split_url(url: str) -> tuple[str, str, str]:
    """A URL's origin, the name of a link that directly follows it, and the rest. Raises ValueError."""
    origin = match[0] if (match := _ORIGIN.match(url)) else url
    rest = url[len(origin) :]
    if not (link := PLACEHOLDER.search(origin)):
        return origin, "", rest
    start = origin[: link.start()]
    if not match or link.end() < len(origin) or start.endswith(("/", ":", ".", "@", "-")):
        raise ValueError(_FIXED_HOST)
    return start, link[1], rest


def fill_url(url: str, values: Values) -> str:
    """Each value becomes part of one path segment or query field, unless it is a link. Raises ValueError."""
    if "{{" not in url:
        return url
    origin, link, rest = split_url(url)
    path, mark, query = rest.partition("?")
    written, segments = path.split("/"), fill(path, values, _percent).split("/")
    for before, segment in zip(written, segments, strict=True):
        if segment != before and segment in (".", ".."):
            raise ValueError(f"the value captured as {names_in(before)[0]} would lead out of the URL's path")
    start = _linked_path(origin, link, values[link]) if link else ""
    mark = "&" if mark and "?" in start else mark
    return origin + start + "/".join(segments) + mark + fill(query, values, _percent)


def _linked_path(origin: str, name: str, link: str) -> str:
    """The path and query of a link, which must stay on the origin."""
    home = parse_url(origin)
    try:
        url = parse_url(
            f"{home.scheme}:{link}" if link[:2] == "//" else origin + link if link[:1] == "/" else link
        )
    except ValueError:
        raise ValueError(f"the value captured as {name} is not a URL, or a path that starts with /") from None
    if (url.scheme, url.host, url.port) != (home.scheme, home.host, home.port):
        raise ValueError(f"the value captured as {name} is a link to another scheme, host or port")
    return url.path


def fill_header(name: str, text: str, values: Values) -> str:
    return fill(text, values, _cookie if name.lower() == "cookie" else _line)


def fill_body(text: str, content_type: str, values: Values) -> str:
    kind = content_type.partition(";")[0].lower()
    if "json" in kind or "graphql" in kind:
        return _fill(text, values, _JsonEscaper())
    if "urlencoded" in kind:
        return fill(text, values, _percent)
    if "xml" in kind or "html" in kind:
        return fill(text, values, html.escape)
    return fill(text, values, _line if "multipart" in kind else str)


class _JsonEscaper:
    """Escapes a value inside a string. Outside one, a value is a number, a boolean or a string of its own."""

    _in_string = False

    def __call__(self, before: str, value: str) -> str:
        bare = _JSON_ESCAPE.sub("", before)
        if bare.endswith("\\"):
            raise _Unfit("follows a backslash in the body, which would undo its escaping")
        self._in_string ^= bare.count('"') % 2 == 1
        if not self._in_string and _JSON_LITERAL.fullmatch(value):
            return value
        quoted = msgspec.json.encode(value).decode()
        return quoted[1:-1] if self._in_string else quoted


def _percent(value: str) -> str:
    return quote(value, safe="")


def _line(value: str) -> str:
    if CONTROL_CHARACTER.search(value):
        raise _Unfit("holds a line break or another control character")
    return value


def _cookie(value: str) -> str:
    if ";" in value:
        raise _Unfit("holds a semicolon, which would start another cookie")
    return _line(value)
