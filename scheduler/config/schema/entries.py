"""Monitors and channels as the YAML that an admin edits in the dashboard."""

import errno
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import structs

from common.errors import BadInput
from scheduler.config.problems import InvalidConfig, Problem, printable
from scheduler.config.schema.export import Exported, export_channel, export_monitor, to_yaml
from scheduler.config.schema.kept import KeptSecrets, Secrets, under
from scheduler.config.schema.load import load_from
from scheduler.config.sources.files import CopiedSources
from scheduler.config.sources.sets import AppliedSet, SetContent, SetMonitor, content_of
from scheduler.config.yaml.documents import read_documents
from scheduler.config.yaml.section import Context

MAX_BYTES = 768 * 2**10
_FILE = Path("/typed")
_ONLY_IN_FILES = ("calendars", "fleet", "statusPage")


class Entry(NamedTuple):
    kind: Literal["monitor", "channel"]
    id: str

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"

    @property
    def path(self) -> tuple[str, str]:
        return f"{self.kind}s", self.id

    def within(self, content: SetContent) -> object | None:
        """Its stored form, if the set has it."""
        return (content.monitors if self.kind == "monitor" else content.channels).get(self.id)

    def exported(self, content: SetContent) -> Exported:
        """As a whole monitor file."""
        if self.kind == "monitor":
            keys, secrets = export_monitor(msgspec.json.decode(content.monitors[self.id], type=SetMonitor))
        else:
            keys, secrets = export_channel(content.channels[self.id])
        return Exported({self.path[0]: {self.id: keys}}, under(self.path, secrets))


class InvalidText(InvalidConfig):
    """Problems in text that has lines, but is in no file."""

    def __str__(self) -> str:
        lines = (
            f"line {p.line}: " * bool(p.line) + str(Problem("", 0, p.key, p.message)) for p in self.problems
        )
        return "\n".join(lines)


class Typed(NamedTuple):
    content: SetContent
    places: Mapping[str, str]
    """The line of each name, such as `monitor shop`."""
    warnings: list[str]

    @property
    def entries(self) -> list[Entry]:
        monitors, channels = self.content.monitors, self.content.channels
        return [*(Entry("monitor", id) for id in monitors), *(Entry("channel", id) for id in channels)]

    def problem(self, entry: Entry, message: str) -> Problem:
        line = int(self.places[str(entry)].removeprefix("line "))
        return Problem("", line, printable(".".join(entry.path)), message)


class _OnlyText(CopiedSources):
    def read(self, path: Path) -> bytes:
        if path is not _FILE:
            raise OSError(errno.EACCES, "the dashboard reads no files, so paste the PEM text itself")
        return self.contents[path]


def entry_yaml(entry: Entry, content: SetContent) -> str:
    return to_yaml(entry.exported(content).keys, block=True)


def read_typed(text: str, secrets: Secrets, edited: Entry | None = None) -> Typed:
    """Read YAML whose only variables are the `secrets` of `edited`. Raises BadInput, or InvalidText."""
    if len(data := text.encode(errors="replace")) > MAX_BYTES:
        raise BadInput(f"the YAML may take at most {MAX_BYTES >> 10} KiB; use `farcheck apply` for more")
    try:
        return _read(_OnlyText(contents={_FILE: data}, listed=[_FILE]), KeptSecrets(secrets), edited)
    except InvalidConfig as error:
        problems = (structs.replace(p, message=_by_line(p.message)) for p in error.problems)
        raise InvalidText(problems) from None


def _read(sources: _OnlyText, kept: KeptSecrets, edited: Entry | None) -> Typed:
    context = Context()
    documents, _ = read_documents(_FILE, context, sources)
    context.report.raise_any()
    if edited and not any(edited.id in part for each in documents if (part := each.section(edited.path[0]))):
        raise BadInput(f"the YAML must still define the {edited}: an id cannot be changed")
    for document in documents:
        kept.check_places(document.top)
        for key in _ONLY_IN_FILES:
            if key in document.top.node and not document.openstatus:
                document.top.problem(key, "cannot be set in the dashboard; use a file, or `farcheck apply`")
    context.report.raise_any()
    config = load_from(sources, _FILE, kept.env, as_set=True)
    # A kept secret is hidden by the key that holds it, and needs no variable's name in results.
    monitors = {id: replace(m, spec=structs.replace(m.spec, secrets=())) for id, m in config.monitors.items()}
    content = content_of(replace(config, monitors=monitors))
    if not (content.monitors or content.channels):
        raise BadInput("the YAML defines no monitor and no channel")
    if edited:
        kept.check_still_hidden(edited.exported(content).secrets)
        context.report.raise_any()
    places = {name: _by_line(place) for name, place in config.places.items()}
    return Typed(content, places, list(map(_by_line, config.warnings)))


def _by_line(text: str) -> str:
    return text.replace(f"{_FILE}:", "line ").replace("to be read from //", "that may be read")


def merged(old: AppliedSet, new: SetContent, without: Entry | None = None) -> SetContent:
    """A set with more entries, or one fewer. As in a file, all its channels hear about farcheck itself."""
    monitors, channels = old.content.monitors | new.monitors, old.content.channels | new.channels
    if without:
        del (monitors if without.kind == "monitor" else channels)[without.id]
    return SetContent(monitors, channels, fleet_notify=tuple(channels))
