"""Reads a monitor file, or a folder of them, into a Config."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from scheduler.config.calendars import Calendar
from scheduler.config.channels import Channel, PagerDuty
from scheduler.config.model import Config, Monitor, shared_tokens
from scheduler.config.problems import InvalidConfig, Problem
from scheduler.config.schema import status_page
from scheduler.config.schema.calendars import read_calendar
from scheduler.config.schema.monitors import MonitorReader, Settings
from scheduler.config.schema.structs import read_channel
from scheduler.config.sources.files import Sources
from scheduler.config.yaml import values
from scheduler.config.yaml.documents import Document, read_documents
from scheduler.config.yaml.section import Context, Section

MAX_MONITORS = 250_000
_MAX_CYCLES = 10
"""Finding each takes a walk over all the monitors."""
_REFERENCES = {"notify": "channel", "hours": "calendar", "maintenance": "calendar", "dependsOn": "monitor"}

Named = dict[str, tuple[Section, int]]
"""For each name, the mapping that holds it and the number of its document."""


def load(path: Path, env: Mapping[str, str], **options: bool) -> Config:
    """Raises InvalidConfig with every problem found.

    With `need_regions`, each active monitor must have some. With `as_set`, the files may name channels,
    calendars and monitors that they do not define. With `no_secrets`, variables may be unset, and the
    result is fit only to be counted.
    """
    return load_from(Sources(), path, env, **options)


def load_from(
    sources: Sources,
    path: Path,
    env: Mapping[str, str],
    *,
    need_regions: bool = False,
    as_set: bool = False,
    no_secrets: bool = False,
) -> Config:
    """As `load`, but the caller learns which files were read even if they are invalid."""
    with _no_collection():
        context = Context(env=env, sources=sources, unset=set() if no_secrets else None)
        documents, whole = read_documents(path, context, sources)
        if not whole:
            context.report.raise_any()
        fields = _assemble(documents, need_regions, as_set)
        shares = as_set and (fields["channels"] or fields["calendars"])
        if not (context.report.problems or shares or any(each.section("monitors") for each in documents)):
            context.report.add(Problem(str(path), 0, "", "defines no monitors; add a `monitors:` mapping"))
        context.report.raise_any()
        del documents
        warnings, unchecked = context.report.first_warnings(), tuple(sorted(context.unset or ()))
        return Config(**fields, warnings=warnings, sources=sources, unchecked=unchecked)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector. The tree has no cycles, and looking for some takes longer than loading."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _AnyName(dict[str, Any]):
    """Has every name, since another source may define it. One that is looked up gets a blank calendar."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Calendar:
        stand_in = self[name] = Calendar(UTC)
        return stand_in


def _assemble(documents: list[Document], need_regions: bool, as_set: bool) -> dict[str, Any]:
    named = {what: _named(documents, f"{what}s") for what in ("channel", "calendar", "monitor")}
    named_channels, named_monitors = named["channel"], named["monitor"]
    if len(named_monitors) > MAX_MONITORS:
        raise InvalidConfig([documents[-1].top.locate(None, f"there are more than {MAX_MONITORS} monitors")])
    channels = {name: section and _channel(section) for name, section in _bodies(named_channels)}
    calendars = {
        name: read_calendar(section) if section else Calendar(UTC)
        for name, section in _bodies(named["calendar"])
    }
    known = _AnyName if as_set else dict[str, Any]
    usable = known(calendars)
    reader = MonitorReader(known(channels), usable, known(named_monitors))
    defaults = _defaults(documents, reader)
    monitors = _monitors(documents, named_monitors, reader, defaults, need_regions)
    fleet = _fleet(documents, known(named_channels), defaults)
    if named_monitors and len(monitors) == len(named_monitors):
        _warn_of_idle_channels(named_channels, monitors, fleet["fleet_notify"])
    fleet_keys = _fleet_keys(documents)
    return {
        "monitors": monitors,
        "channels": channels,
        "calendars": calendars,
        "borrowed_calendars": {name: each for name, each in usable.items() if name not in calendars},
        "fleet_keys": frozenset(fleet_keys),
        "places": _places(documents, named) | fleet_keys if as_set else {},
        "unread": frozenset(named_monitors.keys() - monitors.keys()),
        **fleet,
        **status_page.read_status_page(_single(documents, "statusPage", status_page.KEYS)),
    }


def _monitors(
    documents: list[Document],
    named_monitors: Named,
    reader: MonitorReader,
    defaults: list[Settings],
    need_regions: bool,
) -> dict[str, Monitor]:
    monitors = {}
    for id, section in _bodies(named_monitors):
        number = named_monitors[id][1]
        if section is None:
            continue
        before = section.context.report.count
        if monitor := reader.read(id, section, defaults[number], openstatus=documents[number].openstatus):
            monitors[id] = monitor
            written = section.context.report.count > before and section.raw("regions")
            if need_regions and monitor.active and not monitor.regions and not written:
                section.problem("regions", "is required to run on a fleet; set it here or under `defaults`")
    _refuse_cycles(monitors, named_monitors)
    for id, owner in shared_tokens(monitors):
        named_monitors[id][0].problem(id, f"has the same token as {owner}; give each job its own")
    return monitors


def _channel(section: Section) -> Channel | None:
    channel = read_channel(section)
    if isinstance(channel, PagerDuty) and ".pagerduty.com/" in channel.url and len(channel.routing_key) != 32:
        section.warn("routingKey", "PagerDuty will refuse it: an integration key has 32 characters")
    return channel


def _warn_of_idle_channels(channels: Named, monitors: Mapping[str, Monitor], fleet: tuple[str, ...]) -> None:
    alerted = {name for m in monitors.values() for name in m.notify + m.alert.escalates_to}
    for name, (parent, _) in channels.items():
        if not alerted or (name not in alerted and name not in fleet):
            parent.warn(name, "no monitor alerts this channel; name it under `notify`")


def _place(section: Section, key: str) -> str:
    return f"{section.file}:{section.node.lines[key]}"


def _places(documents: list[Document], named: Mapping[str, Named]) -> dict[str, str]:
    """Where each name is defined or else, for one of another source, first used."""
    places = {
        f"{what} {name}": _place(parent, name) for what in named for name, (parent, _) in named[what].items()
    }
    users = [each.section(key) for each in documents for key in ("defaults", "fleet")]
    for section in filter(None, [*users, *(body for _, body in _bodies(named["monitor"]))]):
        for key in _REFERENCES.keys() & section.node.keys():
            for name in section.each(key, str):
                places.setdefault(f"{_REFERENCES[key]} {name}", _place(section, key))
    return places


def _fleet_keys(documents: list[Document]) -> dict[str, str]:
    """Those that the documents set, and where."""
    return {
        f"{name}.{key}": _place(section, key)
        for document in documents
        for name in ("fleet", "statusPage")
        if (section := document.section(name))
        for key in section
        if section.raw(key) is not None
    }


def _named(documents: list[Document], key: str) -> Named:
    named: Named = {}
    for number, document in enumerate(documents):
        if section := document.section(key):
            for name in section.names():
                if name in named:
                    _already(section, name, named[name][0])
                else:
                    named[name] = section, number
    return named


def _already(section: Section, key: str, first: Section) -> None:
    section.problem(key, f"is already defined at {_place(first, key)}")


def _bodies(named: Named) -> Iterator[tuple[str, Section | None]]:
    return ((name, parent.mapping(name, required=True)) for name, (parent, _) in named.items())


def _defaults(documents: list[Document], reader: MonitorReader) -> list[Settings]:
    """Each document's own or inherited defaults, over those of the documents that have no monitors."""
    shared: Settings = {}
    origins: dict[str, Section] = {}
    own = []
    latest: dict[str, Settings] = {}
    for document in documents:
        section = document.section("defaults")
        if section:
            latest[document.top.file] = reader.defaults(section)
        own.append(latest.get(document.top.file, {}) if section or document.inherits else {})
        if section and "monitors" not in document.top.node:
            shared |= own[-1]
            for key in section:
                if origins.setdefault(key, section) is not section:
                    _already(section, key, origins[key])
    return [shared | settings for settings in own]


def _refuse_cycles(monitors: Mapping[str, Monitor], named: Named) -> None:
    graph = {id: monitor.depends_on for id, monitor in monitors.items() if monitor.depends_on}
    for _ in range(_MAX_CYCLES):
        try:
            return TopologicalSorter(graph).prepare()
        except CycleError as error:
            members = error.args[1][:0:-1]
        first = members.index(min(members))
        cycle = members[first:] + members[: first + 1]
        shown = cycle if len(cycle) <= 10 else [*cycle[:8], "...", cycle[-1]]
        if section := named[cycle[0]][0].mapping(cycle[0]):
            section.problem("dependsOn", f"forms a cycle: {' -> '.join(shown)}")
        del graph[cycle[0]]
    return None


def _single(documents: list[Document], key: str, keys: tuple[str, ...]) -> Section | None:
    found = [(document.top, section) for document in documents if (section := document.section(key))]
    for top, section in found:
        section.allow(keys)
        if top is not found[0][0]:
            _already(top, key, found[0][0])
    return found[0][1] if found else None


def _fleet(documents: list[Document], channels: Named, defaults: list[Settings]) -> dict[str, Any]:
    notify = [name for settings in defaults for name in settings.get("notify", ())] or list(channels)
    heartbeat = ""
    if section := _single(documents, "fleet", ("notify", "heartbeat")):
        heartbeat = section.get("heartbeat", values.web_url, "", "secret")
        if section.raw("notify") is not None:
            notify = list(section.each("notify", values.reference("channel", channels)))
    return {"fleet_notify": tuple(dict.fromkeys(notify)), "heartbeat_url": heartbeat}
