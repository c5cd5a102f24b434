"""What the import could not keep exactly, as comments in its output and as a grouped list."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from textwrap import wrap
from typing import NamedTuple

from scheduler.config.problems import Problem, printable
from scheduler.config.yaml.section import Context, Place, Section

_PLACES_LISTED = 3
_QUOTED_CHARACTERS = 100


class Level(IntEnum):
    """The most important is first."""

    INACTIVE = 0
    LEFT_OUT = 1
    CHANGED = 2
    DETAIL = 3

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", " ")


class Note(NamedTuple):
    level: Level
    message: str
    """The same for every place that has this difference, so that notes can be grouped."""
    subject: str
    """The condition or the key that it is about."""
    place: str


@dataclass
class Notes(Context):
    notes: list[Note] = field(default_factory=list)


def note(section: Section, key: Place | None, level: Level, message: str, subject: str = "") -> None:
    assert isinstance(section.context, Notes)
    about = subject[:_QUOTED_CHARACTERS] or (key if isinstance(key, str) else "")
    section.context.notes.append(Note(level, message, about, place(section.locate(key, ""))))


def place(at: Problem) -> str:
    return f"{at.key} ({at.file}:{at.line})"


def comments(notes: Iterable[Note], indent: str = "") -> str:
    ordered = sorted(notes, key=lambda each: each.level)
    return "".join(
        dict.fromkeys(_comment(each.level, each.subject, each.message, indent) for each in ordered)
    )


@lru_cache(maxsize=1024)
def _comment(level: Level, subject: str, message: str, indent: str) -> str:
    text = printable(": ".join(filter(None, [level.word, subject, message])))
    lines = wrap(text, 104, subsequent_indent="  ", break_on_hyphens=False)
    return "".join(f"{indent}# {line}\n" for line in lines)


def grouped(notes: Iterable[Note]) -> list[str]:
    """One entry for each kind of difference, with its first few places."""
    places: dict[tuple[Level, str], dict[str, None]] = {}
    for each in sorted(notes, key=lambda each: each.level):
        places.setdefault((each.level, each.message), {})[each.place] = None
    entries = []
    for (level, message), found in places.items():
        more = f" and {len(found) - _PLACES_LISTED:,} more" if len(found) > _PLACES_LISTED else ""
        where = ", ".join(list(found)[:_PLACES_LISTED])
        entries.append(f"{level.word}: {printable(message)}\n    {printable(where)}{more}")
    return entries
