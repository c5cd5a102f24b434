"""Converts a Gatus configuration into a monitor file."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unicodedata import normalize

from common.errors import BadInput
from scheduler.config.gatus.alerting import Alerting
from scheduler.config.gatus.endpoints import DEFAULT_TIMEOUT, convert_endpoint, convert_job, duration
from scheduler.config.gatus.notes import Level, Note, Notes, comments, grouped, note, place
from scheduler.config.gatus.reading import (
    Data,
    Untranslatable,
    calendar,
    leave_out,
    merged,
    require_valid,
    text,
)
from scheduler.config.gatus.suites import convert_suite
from scheduler.config.schema.export import given, to_yaml
from scheduler.config.schema.monitors import MonitorReader
from scheduler.config.sources.files import Sources, monitor_files
from scheduler.config.yaml.section import Section, variables_in
from scheduler.config.yaml.tree import Map, Parser

_HEADER = """\
# Converted from Gatus. Comments say what differs, and docs/migrating.md has what differs everywhere.
# To run on a fleet, add `regions` under `defaults`.
# Set `public: true` on the monitors that belong on the status page.
"""
_CONVERTERS = {"endpoints": convert_endpoint, "services": convert_endpoint, "suites": convert_suite}
_LEFT_OUT = {
    "remote": "other instances are not read; import their files too",
    "announcements": "announcements are not carried over; post them from the dashboard",
}
_SERVER_SETTINGS = dict.fromkeys(
    ("storage", "web", "security", "metrics", "connectivity", "concurrency"),
    "the server's own settings are not part of a monitor file",
)


def import_gatus(path: Path) -> tuple[str, list[str]]:
    """The monitor file, and a note on each kind of thing that was left out or changed. Raises BadInput."""
    context = Notes()
    documents = _read(path, context)
    output = _Output(documents, context)
    jobs = [item for top in documents for item in top.mappings("external-endpoints")]
    convert = partial(convert_job, uses=Counter(text(job, "token") for job in jobs))
    for top in documents:
        for key, converter in _CONVERTERS.items():
            for item in top.mappings(key):
                output.add(item, converter)
    for job in jobs:
        output.add(job, convert)
    for each in context.report.problems:
        context.notes.append(Note(Level.LEFT_OUT, each.message, each.key, place(each)))
    if not output.monitors:
        raise BadInput("\n".join([f"{path} has no Gatus endpoint that can be converted", *output.summary()]))
    return output.text(), output.summary()


def _read(path: Path, context: Notes) -> list[Section]:
    parser, sources = Parser(context.report), Sources()
    try:
        documents = [
            Section(context, str(file), node)
            for file in monitor_files(path)
            for node in parser.parse(str(file), sources.read(file))
            if isinstance(node, Map)
        ]
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be read: {error.strerror}") from None
    context.report.raise_any()
    return documents


class _Output:
    def __init__(self, documents: list[Section], context: Notes) -> None:
        self.monitors: dict[str, Data] = {}
        self._context, self._alerting = context, Alerting(documents, context)
        self._notes: dict[str, list[Note]] = {}
        self._repeats = Counter[str]()
        self._calendars: Data = {}
        self._reader = MonitorReader((), {}, ())
        for top in documents:
            leave_out(top, _LEFT_OUT)
            leave_out(top, _SERVER_SETTINGS, Level.DETAIL)
        if (window := _whole(documents, "maintenance")) and (converted := calendar(window)):
            self._calendars["maintenance"] = converted
        self._everywhere = list(self._calendars)
        ui = _whole(documents, "ui")
        self._title = ui and (text(ui, "header") or text(ui, "title"))

    def add(self, item: Section, convert: Callable[[Section], Data]) -> None:
        notes = self._context.notes
        start, item.path = len(notes), self._id(item)
        parts = list(item.mappings("endpoints")) if convert is convert_suite else [item]
        try:
            monitor = convert(item)
            require_valid(lambda section: self._reader.read(item.path, section, {}), monitor)
        except Untranslatable as reason:
            del notes[start:]
            note(item, None, Level.LEFT_OUT, f"a whole monitor: {reason}", item.path)
        else:
            monitor |= self._alerting.rule(item, parts, monitor) | self._maintenance(item.path, parts)
            if any(each.level == Level.INACTIVE for each in notes[start:]):
                monitor["active"] = False
            self.monitors[item.path] = monitor
        self._notes[item.path] = notes[start:]
        del notes[start:]

    def _id(self, item: Section) -> str:
        names = (normalize("NFC", text(item, key)).lower() for key in ("group", "name"))
        words = (re.sub(r"[\W_]+", "-", name).strip("-") for name in names)
        id = "_".join(word[:80] for word in words if word) or "endpoint"
        self._repeats[id] += 1
        return f"{id}.{self._repeats[id]}" if self._repeats[id] > 1 else id

    def _maintenance(self, id: str, parts: list[Section]) -> Data:
        windows = filter(
            None, (calendar(each) for part in parts for each in part.mappings("maintenance-windows"))
        )
        own = {f"{id}/{number}": window for number, window in enumerate(windows, 1)}
        self._calendars |= own
        return {"maintenance": [*self._everywhere, *own]} if own else {}

    def summary(self) -> list[str]:
        lists = (*self._notes.values(), *self._alerting.notes.values(), self._context.notes)
        return grouped(each for notes in lists for each in notes)

    def text(self) -> str:
        # As in Gatus, which gives up after ten seconds and never tries again.
        defaults = given({"timeout": duration(DEFAULT_TIMEOUT), "retry": 1, "maintenance": self._everywhere})
        page = self._title and {"title": self._title}
        top = given({"defaults": defaults, "statusPage": page, "calendars": self._calendars})
        channels, header = self._alerting.channels, _HEADER
        if names := sorted(set(variables_in(str([top, channels, self.monitors])))):
            header += f"# Environment variables: {', '.join(names)}\n"
        return (
            header
            + comments(self._context.notes)
            + to_yaml(top)
            + _commented("channels", channels, self._alerting.notes)
            + _commented("monitors", self.monitors, self._notes)
        )


def _whole(documents: list[Section], key: str) -> Section | None:
    """A mapping that the files of a folder may each hold a part of."""
    parts = [part for top in documents if (part := top.mapping(key))]
    return merged(parts) if parts else None


def _commented(key: str, entries: dict[str, Data], notes: dict[str, list[Note]]) -> str:
    """Each entry below its notes. One that was left out has only those."""
    endings: dict[str, str] = {}
    blocks = (
        comments(found, "  ") + (_entry(name, entries[name], endings) if name in entries else "")
        for name, found in notes.items()
    )
    return (f"\n{key}:\n" if entries else "") + "\n".join(blocks)


def _entry(name: str, entry: Data, endings: dict[str, str]) -> str:
    """Most monitors are alike from their assertions on, so `endings` keeps that part's YAML."""
    items = list(entry.items())
    cut = list(entry).index("assertions") if "assertions" in entry else len(items)
    if (key := repr(ending := items[cut:])) not in endings:
        endings[key] = _indented("any", dict(ending)).partition("\n")[2]
    return _indented(name, dict(items[:cut])) + endings[key]


def _indented(name: str, keys: Data) -> str:
    return to_yaml({"any": {name: keys}}).partition("\n")[2]
