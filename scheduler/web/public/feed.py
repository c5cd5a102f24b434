"""The entries of the Atom feed. Each piece of news is one, since readers do not announce a changed entry."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from scheduler.web.pages.formats import utc
from scheduler.web.public.model import PublicIncident, PublicMaintenance

_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


class Entry(NamedTuple):
    id: str
    title: str
    text: str
    published: int
    updated: int
    path: str
    """Under /status."""


def xml_text(text: str) -> str:
    return _NOT_XML.sub("", text)


def entries(incidents: Iterable[PublicIncident], maintenance: Iterable[PublicMaintenance]) -> list[Entry]:
    """Newest first."""
    found = [*(entry for each in incidents for entry in _of_incident(each)), *map(_of_window, maintenance)]
    found.sort(key=lambda entry: entry.published, reverse=True)
    return [entry._replace(title=xml_text(entry.title), text=xml_text(entry.text)) for entry in found]


def _of_incident(incident: PublicIncident) -> Iterator[Entry]:
    subject = incident.title if incident.by_hand else incident.monitors[0]
    for update in incident.updates:
        title, text = f"{update.status.capitalize()}: {subject}", update.message
        if update.automatic:
            title, text = text, f"{text}, as of {utc(update.at)}."
        times = update.at, update.corrected_at or update.at
        yield Entry(f"incident:{update.id}", title, text, *times, f"/incidents/{quote(incident.id)}")


def _of_window(window: PublicMaintenance) -> Entry:
    others = window.monitor_count - len(window.monitors)
    names = ", ".join(window.monitors) + (f" and {others:,} more" if others else "")
    text = f"From {utc(window.starts_at)} to {utc(window.ends_at)}.\n\n{window.message}".strip()
    at = window.announced_at
    return Entry(f"maintenance:{window.id}", f"Maintenance of {names}", text, at, at, "")
