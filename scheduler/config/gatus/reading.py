"""What all the parts of a Gatus file share: variables, settings, and maintenance windows."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from scheduler.config.gatus.notes import Level, note
from scheduler.config.schema.calendars import read_calendar
from scheduler.config.yaml import values
from scheduler.config.yaml.section import VARIABLE, Context, Place, Section, variables_in
from scheduler.config.yaml.tree import Map, Seq, from_data

T = TypeVar("T")
Data = dict[str, Any]
"""A mapping in the monitor file that is being written."""

_DOLLAR = re.compile(r"\$\$(\{[A-Za-z_]\w*\})?|\$([A-Za-z_]\w*)", re.ASCII)
_ODD_VARIABLE = re.compile(r"(?<!\$)\$(\{(?![A-Za-z_]\w*\})|[0-9*#@!?-])", re.ASCII)


class Untranslatable(Exception):
    """A Gatus setting that farcheck has no counterpart for. The message says why."""


def variables(written: str) -> str:
    """Gatus also expands `$NAME`, and takes every `$$` for one dollar sign."""
    return _DOLLAR.sub(
        lambda match: f"${{{match[2]}}}" if match[2] else match[0] if match[1] else "$", written
    )


def text(section: Section, key: Place) -> str:
    written = section.get(key, str, "", "secret")
    if "$" not in written:
        return written
    if _ODD_VARIABLE.search(written):
        message = "a $ that starts no plain variable, as in $1 or ${A:-b}, stays as written; Gatus drops it"
        note(section, key, Level.CHANGED, message)
    return variables(written)


def texts(section: Section, key: str) -> list[str]:
    items = section.sequence(key)
    return [item for index in items if (item := text(items, index))]


def pairs(section: Section, key: str) -> dict[str, str]:
    mapping = section.mapping(key)
    return {str(name): text(mapping, name) for name in mapping} if mapping else {}


def setting(section: Section, key: str, convert: Callable[[str], T], default: T) -> T | str:
    """The converted value, or its text if that holds a variable, which the loader will expand."""
    written = section.raw(key)
    if isinstance(written, str) and variables_in(expanded := variables(written)):
        return expanded
    return section.get(key, convert, default)


def flag(section: Section, key: str, default: bool = False) -> bool:
    value = setting(section, key, values.boolean, default)
    if isinstance(value, str):
        note(
            section, key, Level.CHANGED, f"this cannot be a variable, and is taken as {str(default).lower()}"
        )
        return default
    return value


def is_set(section: Section, key: str) -> bool:
    return bool(section.raw(key)) and section.raw(key) != "false"


def leave_out(section: Section, advice: dict[str, str], level: Level = Level.LEFT_OUT) -> None:
    for key, message in advice.items():
        if is_set(section, key):
            note(section, key, level, message)


def merged(layers: Sequence[Section]) -> Section:
    """One mapping in which later layers win, and nested mappings are merged too. Empty text sets nothing."""
    first = layers[0]
    return Section(first.context, first.file, _merge([each.node for each in layers]), first.path, first.line)


def _merge(maps: Sequence[Map]) -> Map:
    result = Map()
    result.lines = {}
    for each in maps:
        for key, value in each.items():
            if isinstance(earlier := result.get(key), Map) and isinstance(value, Map):
                result[key] = _merge([earlier, value])
            elif isinstance(earlier, Seq) and isinstance(value, Seq) and key == "overrides":
                result[key] = both = Seq([*earlier, *value])
                both.lines = earlier.lines + value.lines
            elif (type(value) is str and value) or isinstance(value, Map | Seq):
                result[key], result.lines[key] = value, each.lines[key]
    return result


def require_valid(read: Callable[[Section], object], data: Data) -> None:
    """Raise Untranslatable unless one of the loader's own readers accepts the converted data."""
    context, node = Context(), from_data(_with_stand_ins(data, ""))
    assert isinstance(node, Map)
    read(Section(context, "", node))
    if context.report.problems:
        raise Untranslatable("; ".join(map(str, context.report.problems)))


_STAND_INS = {
    **dict.fromkeys(("url", "tokenUrl", "proxy"), "https://a.example"),
    **dict.fromkeys(("frequency", "timeout", "every", "for", "remindEvery"), "5m"),
    **dict.fromkeys(("port", "failures", "recoveries"), "1"),
    **dict.fromkeys(("from", "to"), "a@a.example"),
    "host": "a.example",
    "resolver": "192.0.2.1",
    "token": "a" * 16,
    "method": "GET",
    "records": "A",
    "timezone": "UTC",
    "at": "00:00",
    "active": "true",
    "degradedAfter": "1s",
}


def _with_stand_ins(value: Any, key: str) -> Any:
    """Replace the variables and files of the machine that will run the result."""
    if isinstance(value, dict):
        return {
            name: _with_stand_ins(item, "" if key == "headers" else name)
            for name, item in value.items()
            if name not in ("clientCert", "clientKey")
        }
    if isinstance(value, list):
        return [_with_stand_ins(item, key) for item in value]
    if not isinstance(value, str) or not variables_in(value):
        return value
    if key == "url" and value.startswith(("smtp", "ws", "http")):
        return value.partition(":")[0] + "://a.example/" + "".join(re.findall(r"\{\{.*?\}\}", value))
    return _STAND_INS.get(key) or VARIABLE.sub("1", value)


def calendar(window: Section) -> Data | None:
    if not flag(window, "enabled", True):
        return None
    every = [day.lower() for day in texts(window, "every")] or "day"
    converted = {
        "timezone": text(window, "timezone") or "UTC",
        "maintenance": [{"every": every, "at": text(window, "start"), "for": text(window, "duration")}],
    }
    try:
        require_valid(read_calendar, converted)
    except Untranslatable as reason:
        note(window, None, Level.LEFT_OUT, f"a maintenance window: {reason}")
        return None
    return converted
