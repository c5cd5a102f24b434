"""The fields of a form, generated from a struct's keys. A field's name is its path in a monitor file."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from msgspec import Struct

from common.model.spec import Assertion, MonitorRequest, Tls
from common.model.spec.keys import Key, keys_of, tag_of
from common.model.spec.request import target_key
from scheduler.config.problems import Problem
from scheduler.web.pages.field_words import FOLDED, HINTS, LONG, OPTIONS, PLACEHOLDERS, label_of

Values = dict[str, str]
"""What was typed, by field. Empty fields are absent."""
Widget = Literal["line", "text", "menu", "group", "fold", "rows", "row"]

ENTRY_NAME = "entry"
"""The field for the name of a row, where the rows are a mapping."""


@dataclass
class Field:
    name: str
    label: str
    widget: Widget
    typed: str = ""
    value: Any = None
    """What it adds to the monitor. None for nothing."""
    options: Sequence[tuple[str, str]] = ()
    placeholder: str = ""
    hint: str = ""
    redraws: bool = False
    """Whether its value decides which other fields there are."""
    children: list["Field"] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def walk(self) -> Iterator["Field"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def in_use(self) -> bool:
        return any(each.typed or each.problems for each in self.walk())

    def refuse(self, message: str) -> None:
        """The loader's messages follow their key, so some of them need a subject."""
        subject = "this " if re.match(r"(is|must|needs|may) ", message) else ""
        self.problems.append(subject + message)


def place_problems(fields: Iterable[Field], problems: Iterable[Problem]) -> list[Problem]:
    """Give each problem to the innermost field that holds its key. Returns those that have none."""
    by_path: dict[str, Field] = {}
    for each in (inner for outer in fields for inner in outer.walk()):
        by_path[each.name] = each
        if each.widget == "row" and each.children[0].name.endswith(f".{ENTRY_NAME}"):
            by_path[f"{each.name.rpartition('[')[0]}.{each.children[0].typed.strip()}"] = each
    others = []
    for problem in problems:
        ends = [match.start() for match in re.finditer(r"[.\[]|$", problem.key)]
        if holder := next(filter(None, (by_path.get(problem.key[:end]) for end in reversed(ends))), None):
            holder.refuse(problem.message)
        else:
            others.append(problem)
    return others


def values_of(fields: Iterable[Field]) -> dict[str, Any]:
    """The mapping that these fields fill in."""
    mapping: dict[str, Any] = {}
    for each in fields:
        if not each.name:
            mapping |= values_of(each.children)
        elif each.value is not None:
            mapping[each.name.rpartition(".")[2]] = each.value
    return mapping


def change_rows(values: Values, add: str, remove: str) -> Values:
    """Add a row to the list named `add`, or drop the row named `remove` and renumber those after it."""
    if add:
        return values | {f"{add}[{_row_count(values, add)}]": "row"}
    if not (match := re.fullmatch(r"(.+)\[(\d{1,4})\]", remove)):
        return values
    rows, gone, kept = match[1], int(match[2]), {}
    for name, typed in values.items():
        row = re.fullmatch(rf"{re.escape(rows)}\[(\d{{1,4}})\](.*)", name)
        if row is None or int(row[1]) < gone:
            kept[name] = typed
        elif int(row[1]) > gone:
            kept[f"{rows}[{int(row[1]) - 1}]{row[2]}"] = typed
    return kept


def _row_count(values: Values, name: str) -> int:
    return next(n for n in range(len(values) + 1) if f"{name}[{n}]" not in values)


def _is_struct(key: Key) -> bool:
    return all(isinstance(each, type) and issubclass(each, Struct) for each in key.types)


def _is_pairs(key: Key) -> bool:
    return key.mark.holds == "headers" or (key.container is dict and not _is_struct(key))


def _variants(key: Key) -> dict[str, type[Struct]]:
    """The structs among which `kind` chooses. Empty if the key holds only one, with no tag."""
    return {tag_of(each): each for each in key.types if tag_of(each) and not issubclass(each, MonitorRequest)}


def struct_fields(struct: type[Struct], values: Values, prefix: str, skip: Sequence[str] = ()) -> list[Field]:
    """The fields of a struct's keys, with the rarely used ones in a fold."""
    keys = [key for key in keys_of(struct).values() if key.name not in skip]
    fields = {key.name: key_field(struct, key, values, prefix + key.name) for key in keys}
    rare = [fields.pop(key.name) for key in keys if key.name in FOLDED or key.types == (bytes,)]
    if len(rare) < 3:
        return sorted([*fields.values(), *rare], key=_layout)
    fold = Field("", f"{rare[-1].label} and more", "fold", children=rare[::-1])
    return sorted([*fields.values(), fold], key=_layout)


def _layout(each: Field) -> int:
    return {"text": 1, "group": 2, "fold": 3, "rows": 4}.get(each.widget, 0)


def key_field(owner: type[Struct], key: Key, values: Values, name: str) -> Field:
    if not _is_struct(key):
        return _simple(key, values, name)
    if key.container:
        return _rows(owner, key, values, name)
    children = _nested(key, values, name)
    target = target_key(owner)
    if key.types == (Tls,) and target and target.mark.holds == "host":
        typed = values.get(f"{name}.on", "")
        options = [("", "Only if set below, or in the address"), ("yes", "Yes")]
        switch = Field(f"{name}.on", "Use TLS", "menu", typed, options=options)
        value = values_of(children) or ({} if typed else None)
        return Field(name, label_of(key.name), "fold", value=value, children=[switch, *children])
    value = values_of(children) or ({} if key.required else None)
    return Field(
        name, label_of(key.name), "group" if key.required else "fold", value=value, children=children
    )


def _nested(key: Key, values: Values, name: str) -> list[Field]:
    if not (variants := _variants(key)):
        return struct_fields(key.types[0], values, f"{name}.")
    typed = values.get(f"{name}.kind", "")
    options = [("", "None"), *((tag, OPTIONS.get(tag, tag.capitalize())) for tag in variants)]
    menu = Field(f"{name}.kind", "Scheme", "menu", typed, typed or None, options, redraws=True)
    return [menu, *(struct_fields(variants[typed], values, f"{name}.") if typed in variants else ())]


def _rows(owner: type[Struct], key: Key, values: Values, name: str) -> Field:
    noun, rows = label_of(key.name).removesuffix("s"), []
    for index in range(max(_row_count(values, name), key.required)):
        at = f"{name}[{index}]"
        children = _assertion(owner, values, at) if key.types == (Assertion,) else _nested(key, values, at)
        rows.append(Field(at, f"{noun} {index + 1}", "row", "row", values_of(children), children=children))
    value: Any = [row.value for row in rows]
    if key.container is dict:
        value = {}
        for row in rows:
            typed = values.get(f"{row.name}.{ENTRY_NAME}", "")
            row.children.insert(0, entry := Field(f"{row.name}.{ENTRY_NAME}", "Name", "line", typed))
            if not typed.strip() or typed.strip() in value:
                entry.refuse("needs a name of its own")
            value[typed.strip()] = row.value
    hint = HINTS.get(key.name, "")
    return Field(name, label_of(key.name), "rows", value=value or None, hint=hint, children=rows)


def _assertion(owner: type[Struct], values: Values, name: str) -> list[Field]:
    """Only the kinds that the owner, or the request in it, can test are offered."""
    structs = [owner, *(each for key in keys_of(owner).values() for each in key.types)]
    kinds = [kind for each in structs for kind in getattr(each, "assertion_kinds", ())]
    keys = keys_of(Assertion)
    fields = {key: _simple(keys[key], values, f"{name}.{key}") for key in ("kind", "key", "compare", *keys)}
    what = fields["kind"]
    what.label, what.options, what.redraws = "Test", [(kind, OPTIONS.get(kind, kind)) for kind in kinds], True
    drawn = what.typed if what.typed in kinds else next(iter(kinds), "")
    what.value = what.typed or drawn
    if key_words := PLACEHOLDERS.get(f"{drawn}.key"):
        fields["key"].label, fields["key"].placeholder = label_of(f"{drawn}.key"), key_words
    else:
        del fields["key"]
    fields["target"].placeholder = PLACEHOLDERS.get(f"{drawn}.target", "")
    return list(fields.values())


def _simple(key: Key, values: Values, name: str) -> Field:
    typed = values.get(name, "")
    shown = Field(name, label_of(key.name), "line", typed, typed or None, hint=HINTS.get(key.name, ""))
    shown.placeholder = PLACEHOLDERS.get(key.name, key.default if isinstance(key.default, str) else "")
    if key.types == (bool,):
        usual, other = ("Yes", "No") if key.default is True else ("No", "Yes")
        shown.widget, shown.options = "menu", [("", usual), (other.lower(), other)]
    elif get_origin(key.types[0]) is Literal and not key.container:
        words = [str(word) for word in get_args(key.types[0])]
        options = [("" if word == key.default else word, OPTIONS.get(word, word)) for word in words]
        shown.widget, shown.options = "menu", options
        if key.default is None:
            options.insert(0, ("", shown.placeholder or "None"))
        shown.value = typed or options[0][0] or None
    elif _is_pairs(key):
        shown.widget, shown.value = "text", _pairs(shown) or None
    elif key.container:
        shown.value = [item.strip() for item in typed.split(",") if item.strip()] or None
    elif key.mark.pem or key.name in LONG or "\n" in typed:
        shown.widget = "text"
        shown.placeholder = f"-----BEGIN {key.mark.pem}-----" if key.mark.pem else shown.placeholder
        # A browser sends every line break as CRLF, which only a line protocol wants.
        shown.value = (typed if key.name == "send" else typed.replace("\r\n", "\n")) or None
    return shown


def _pairs(shown: Field) -> dict[str, Any]:
    pairs: dict[str, list[str]] = {}
    for line in filter(str.strip, shown.typed.split("\n")):
        name, colon, value = line.partition(":")
        if not colon:
            shown.refuse("write one a line, like this: Name: value")
            return {}
        pairs.setdefault(name.strip(), []).append(value.strip())
    return {name: items if items[1:] else items[0] for name, items in pairs.items()}


def typed_for(struct: type[Struct], mapping: Mapping[str, Any], prefix: str) -> Values:
    """What someone would type to get this mapping."""
    values: Values = {}
    for key in keys_of(struct).values():
        if key.name in mapping:
            values |= typed_for_key(key, mapping[key.name], prefix + key.name)
    return values


def typed_for_key(key: Key, value: Any, name: str) -> Values:
    if _is_pairs(key):
        lists = ((left, right if isinstance(right, list) else [right]) for left, right in value.items())
        return {name: "\n".join(f"{left}: {item}" for left, items in lists for item in items)}
    if not _is_struct(key):
        if isinstance(value, bool):
            return {name: "yes" if value else "no"}
        return {name: ", ".join(map(str, value)) if key.container else str(value)}
    if not key.container:
        return _typed_for_struct(key, value, name) | ({} if value else {f"{name}.on": "yes"})
    values: Values = {}
    for index, (entry, item) in enumerate(value.items() if key.container is dict else enumerate(value)):
        at = f"{name}[{index}]"
        values |= {at: "row", f"{at}.{ENTRY_NAME}": str(entry)} | _typed_for_struct(key, item, at)
    return values


def _typed_for_struct(key: Key, mapping: dict[str, Any], name: str) -> Values:
    if variants := _variants(key):
        return {f"{name}.kind": mapping["kind"]} | typed_for(variants[mapping["kind"]], mapping, f"{name}.")
    if key.types == (Assertion,) and "path" in mapping:
        mapping = mapping | {"key": mapping["path"]}
    return typed_for(key.types[0], mapping, f"{name}.")
