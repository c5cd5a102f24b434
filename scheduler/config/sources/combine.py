"""Joins the scheduler's files and the applied sets into one Config, and finds where they conflict."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple, TypeVar

from scheduler.config.calendars import Calendar, Schedule
from scheduler.config.model import Config, Monitor, shared_tokens
from scheduler.config.problems import closest, printable
from scheduler.config.sources.sets import AppliedSet, SetContent, monitor_of

T = TypeVar("T")

FILES = ""
"""The name of the source that is the scheduler's own files."""
_MAX_EXPLAINED = 20


@dataclass(frozen=True)
class Conflict:
    kind: Literal["clash", "missing", "cycle", "token"]
    subject: str
    """Such as `channel ops` or `fleet.heartbeat`."""
    sources: tuple[str, ...]
    """The two that define it, or the one that uses it."""
    detail: str = field(default="", compare=False)
    """What uses it, or the members of the cycle."""
    meant: str | None = field(default=None, compare=False)

    def explain(self, edited: str) -> str:
        """A sentence for whoever has edited this source."""
        if self.kind == "cycle":
            return f"dependsOn forms a cycle: {self.detail}"
        if self.kind == "token":
            return f"{self.subject} has the same token as {self.detail}; give each job its own"
        if self.kind == "clash":
            owner = next(source for source in self.sources if source != edited)
            return f"{self.subject} already belongs to {_describe(owner)}"
        if self.sources == (edited,):
            hint = f"; did you mean {self.meant}?" if self.meant else ""
            return f"{self.subject}, which {self.detail} uses, is not defined here or on the scheduler{hint}"
        return f"{self.subject} cannot be removed: {self.detail} of {_describe(self.sources[0])} uses it"


class Combined(NamedTuple):
    config: Config
    conflicts: list[Conflict]
    """The config works in spite of them: a set wins a clash with the files, and a missing name is idle."""


def explain(conflicts: Collection[Conflict], edited: str, places: Mapping[str, str]) -> str:
    return listed([(each.subject, each.explain(edited)) for each in conflicts], places)


def listed(problems: list[tuple[str, str]], places: Mapping[str, str]) -> str:
    """The first few sentences, each after the file and line of its subject."""
    first = problems[:_MAX_EXPLAINED]
    lines = [
        printable(f"{places[subject]}: {text}" if subject in places else text) for subject, text in first
    ]
    return "\n".join(lines + [f"and {len(problems) - len(first):,} more"] * (len(problems) > len(first)))


def _describe(source: str) -> str:
    return f"the set {source}" if source else "the scheduler's own files"


def combine(files: Config, sets: Mapping[str, AppliedSet], *, complete: bool = True) -> Combined:
    sets = dict(sorted(sets.items()))
    conflicts: list[Conflict] = []

    def merge(what: str, of_sets: Mapping[str, Mapping[str, T]], of_files: Mapping[str, T]) -> dict[str, T]:
        merged: dict[str, T] = {}
        owners: dict[str, str] = {}
        for source, items in (*of_sets.items(), (FILES, of_files)):
            for name, item in items.items():
                if (owner := owners.setdefault(name, source)) == source:
                    merged[name] = item
                else:
                    conflicts.append(Conflict("clash", f"{what} {name}".lstrip(), (owner, source)))
        return merged

    channels = merge("channel", {n: each.content.channels for n, each in sets.items()}, files.channels)
    calendars = merge("calendar", {n: each.calendars for n, each in sets.items()}, files.calendars)
    monitors = merge("monitor", _monitors(sets, calendars), files.monitors)
    setters: dict[str, SetContent | Config] = merge(
        "",
        {name: dict.fromkeys(each.content.fleet_keys, each.content) for name, each in sets.items()},
        dict.fromkeys(files.fleet_keys, files),
    )
    everyone: list[SetContent | Config] = [files, *(each.content for each in sets.values())]
    choosers = [setters["fleet.notify"]] if "fleet.notify" in setters else everyone
    conflicts += _missing(sets, {"channel": channels, "calendar": calendars, "monitor": monitors})
    conflicts += _break_cycles(monitors)
    conflicts += [Conflict("token", f"monitor {key}", (), owner) for key, owner in shared_tokens(monitors)]
    config = replace(
        files,
        monitors=monitors,
        channels=channels,
        calendars=calendars,
        fleet_notify=tuple(dict.fromkeys(name for each in choosers for name in each.fleet_notify)),
        heartbeat_url=setters.get("fleet.heartbeat", files).heartbeat_url,
        status_title=setters.get("statusPage.title", files).status_title,
        status_logo=setters.get("statusPage.logo", files).status_logo,
        status_link=setters.get("statusPage.link", files).status_link,
        complete=complete,
    )
    return Combined(files.adapt(config) if files.adapt else config, conflicts)


def _monitors(
    sets: Mapping[str, AppliedSet], calendars: Mapping[str, Calendar]
) -> dict[str, dict[str, Monitor]]:
    @cache
    def schedule(hours: str | None, names: tuple[str, ...]) -> Schedule | None:
        found = tuple(calendars[name] for name in names if name in calendars)
        return Schedule(calendars.get(hours or ""), found) if found else None

    return {
        name: {key: monitor_of(m, name, schedule(m.hours, m.calendars)) for key, m in each.monitors.items()}
        for name, each in sets.items()
    }


def _missing(sets: Mapping[str, AppliedSet], defined: Mapping[str, Collection[str]]) -> Iterator[Conflict]:
    for source, each in sets.items():
        users = {("channel", name): "fleet.notify" for name in each.content.fleet_notify}
        for key, m in each.monitors.items():
            channels = m.notify + m.alert.escalates_to
            for what, names in (("channel", channels), ("calendar", m.calendars), ("monitor", m.depends_on)):
                for name in names:
                    users[what, name] = f"monitor {key}"
        absent = [(what, name) for what, name in users if name not in defined[what]]
        for number, (what, name) in enumerate(absent):
            meant = closest(name, defined[what]) if number < _MAX_EXPLAINED else None
            yield Conflict("missing", f"{what} {name}", (source,), users[what, name], meant)


def _break_cycles(monitors: dict[str, Monitor]) -> list[Conflict]:
    """If `dependsOn` forms a cycle, take it from the monitors that are in or behind one."""
    graph = {key: monitor.depends_on for key, monitor in monitors.items() if monitor.depends_on}
    sorter = TopologicalSorter(graph)
    try:
        sorter.prepare()
    except CycleError as error:
        members = error.args[1][::-1]
    else:
        return []
    while ready := sorter.get_ready():
        sorter.done(*ready)
        for key in ready:
            graph.pop(key, None)
    monitors.update({key: replace(monitors[key], depends_on=()) for key in graph})
    return [Conflict("cycle", f"monitor {min(members)}", (), " -> ".join(members[:10]))]
