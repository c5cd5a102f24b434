"""Puts events into words for people. The result is plain text, which each channel escapes in its own way."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import quote

from common.clock import SECOND, floor, format_duration, iso
from scheduler.state.alert_types import Event, Finding

MAX_DETAILED = 5
MAX_LINES = 10
MAX_FLEET_ALERT_TEXT = 1500
"""Characters of fleet alerts in one message, which is few enough for every chat service to show whole."""
REMEDY, CLEARED = " To fix it: ", "No longer true: "
"""The first parts a fleet alert's cause from its remedy, and the second starts the reason of its recovery."""

_HEADING_END = 25
_SHORTEST_LINE = 20
_MAX_DESCRIPTION = 1000
_MAX_LINKS, _MAX_LINK = 3, 300
_URL = re.compile(r"https?://[^\s<>\"'`]+")
_PLAIN_URL = re.compile(r"[\w~:/?#&=%+,;.-]+", re.ASCII)
"""Has no character with which a service could read a mention or a disguised link into it."""
_OUTCOMES = {"error": "failed", "degraded": "slow", "success": "passed", "pending": "no result yet"}
_ALERTS = {
    "down": "{name} is down",
    "degraded": "{name} is degraded",
    "misconfigured": "{name} cannot be checked",
    "warning": "{name} has a warning",
    "trouble": "farcheck has a problem: {name}",
    "test": "Test message from farcheck",
}
_RECOVERIES = {
    "warning": "{name}'s warning has cleared",
    "misconfigured": "{name} can be checked again",
    "trouble": "farcheck problem cleared: {name}",
}
_COUNTS = {
    "down": "down",
    "degraded": "degraded",
    "misconfigured": "cannot be checked",
    "warning": "with a warning",
    "trouble": "wrong with farcheck",
    "reminder": "still failing",
    "acknowledged": "acknowledged",
    "recovered": "recovered",
    "closed": "no longer monitored",
}


class Paragraph(NamedTuple):
    heading: str
    lines: list[str]
    url: str
    """Empty if the scheduler has no public address."""
    event: Event
    """The one it describes, or the first of those it sums up."""
    links: Sequence[str] = ()
    """The URLs in the monitor's description, for a channel in which `lines` cannot be followed."""


def compose(events: Sequence[Event], public_url: str) -> tuple[str, list[Paragraph]]:
    """Return a title, and a paragraph for each event, or for each type of event if there are many."""
    by_type: dict[str, list[Event]] = {}
    for event in events:
        group = by_type.pop(event.type, [])  # so that the latest news comes last
        group.append(event)
        by_type[event.type] = group
    if len(events) > MAX_DETAILED:
        paragraphs = [_summary(group, public_url) for group in by_type.values()]
    else:
        paragraphs = [_paragraph(event, public_url) for event in events]
    title = paragraphs[0].heading if len(paragraphs) == 1 else ", ".join(map(_count, by_type.values()))
    return title, paragraphs


def fitting(events: Iterable[Event]) -> int:
    """Count the first events that can share a message with no fleet alert cut short or left out."""
    count = fleet_alerts = length = 0
    for event in events:
        if event.type == "trouble":
            fleet_alerts += 1
            length += len(event.name) + len(event.reason)
            if fleet_alerts > 1 and (fleet_alerts > MAX_LINES or length > MAX_FLEET_ALERT_TEXT):
                break
        count += 1
    return count


def plain_text(paragraphs: Sequence[Paragraph]) -> str:
    return "\n\n".join(map(_plain, paragraphs))


def incident_link(event: Event, public_url: str) -> str:
    return (
        f"{public_url.rstrip('/')}/incidents/{event.incident_id}" if public_url and event.has_incident else ""
    )


def monitor_link(event: Event, public_url: str) -> str:
    if not public_url or event.monitor_id is None:
        return public_url
    return f"{public_url.rstrip('/')}/monitors/{quote(event.monitor_id, safe='')}"


def utf16_length(text: str) -> int:
    """Many services count as JavaScript does, where an emoji is two characters."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def fit(text: str, limit: int, escape: Callable[[str], str] = str, *, heading: bool = False) -> str:
    """Escape text, cutting it first so that the result is within the limit and no escape is split.

    A heading loses its middle, because its end says what happened.
    """
    if utf16_length(whole := escape(text)) <= limit:
        return whole
    end = text[-_HEADING_END:] if heading else ""

    def cut(length: int) -> str:
        return escape(f"{text[:length]}…{end}")

    lengths = range(1, len(text) - len(end))
    return cut(bisect_right(lengths, limit, key=lambda length: utf16_length(cut(length))))


def fit_lines(lines: Sequence[str], limit: int, escape: Callable[[str], str] = str) -> str:
    """Escape and join lines. To be within the limit the longest are cut, so that none crowds out another."""
    lengths = [utf16_length(escape(line)) for line in lines]
    shares = range(1, max(lengths, default=0) + 1)
    share = bisect_right(shares, limit + 1, key=lambda most: sum(min(n, most) + 1 for n in lengths))
    if share < _SHORTEST_LINE < len(shares):
        return fit("\n".join(lines), limit, escape)
    return "\n".join(fit(line, share, escape) for line in lines)


def links_within(links: Sequence[str], room: int) -> list[str]:
    """Return the first links, as many as take at most `room` characters."""
    return [link for link, total in zip(links, accumulate(map(len, links)), strict=True) if total <= room]


def _plain(paragraph: Paragraph) -> str:
    text = "\n".join([paragraph.heading, *paragraph.lines])
    return "\n".join([text, *(link for link in paragraph.links if link not in text), paragraph.url]).rstrip()


def _paragraph(event: Event, public_url: str) -> Paragraph:
    url = incident_link(event, public_url) or monitor_link(event, public_url)
    if event.type == "acknowledged":
        lines = [
            f"{event.problem.capitalize()} since {iso(event.since)}",
            "Reminders and escalation have stopped",
        ]
        return Paragraph(headline(event), [*lines, *_about(event, brief=True)], url, event)
    lines = [*_details(event), *_about(event, brief=event.ends)]
    return Paragraph(headline(event), lines, url, event, () if event.ends else _links(event.description))


def _about(event: Event, *, brief: bool) -> list[str]:
    """Describe the monitor. Those who get a brief account have had the rest with the alert."""
    facts = [("Target", event.target, 300)]
    if not brief:
        facts += [
            ("Description", event.description, _MAX_DESCRIPTION),
            ("Tags", ", ".join(event.tags), 300),
            ("Acknowledged by", event.acknowledged_by or "", 64),
        ]
    return [f"{name}: {_one_line(text, limit)}" for name, text, limit in facts if text.strip()]


def _links(description: str) -> list[str]:
    urls = dict.fromkeys(url.rstrip(".,;:!?)]*") for url in _URL.findall(description))
    return [url for url in urls if len(url) <= _MAX_LINK and _PLAIN_URL.fullmatch(url)][:_MAX_LINKS]


def _one_line(text: str, limit: int) -> str:
    """Shorten text, and remove line breaks, control characters and changes of writing direction."""
    visible = (" " if unicodedata.category(c) in ("Cc", "Cf") else c for c in text[: 2 * limit])
    line = " ".join("".join(visible).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def headline(event: Event) -> str:
    if event.type == "reminder":
        template = f"{{name}} is still {event.problem}"
    elif event.type == "acknowledged":
        template = "{name}: acknowledged by {who}"
    elif event.type == "closed":
        if event.problem == "trouble":
            return f"farcheck stopped watching {_one_line(event.name, 100)}"
        template = "{name} is no longer monitored"
    elif event.type == "recovered":
        template = _RECOVERIES.get(event.problem, "{name} has recovered")
    else:
        template = _ALERTS[event.problem]
    cause = event.reason.removeprefix(CLEARED).partition(REMEDY)[0].removesuffix(".")
    name = _one_line(cause if event.problem == "trouble" else event.name, 100)
    return template.format(name=name, who=_one_line(event.acknowledged_by or "", 64))


def _details(event: Event) -> list[str]:
    lasted = format_duration(floor(max(0, event.at - event.since), SECOND))
    lines = [f"Began {iso(event.since)}, lasted {lasted}" if event.ends else f"Since {iso(event.since)}"]
    if event.reason and all(finding.message != event.reason for finding in event.findings):
        lines.append(_reason(event, 300))
    return lines + _first([_finding(finding) for finding in event.findings], len(event.findings))


def _finding(finding: Finding) -> str:
    saw = _OUTCOMES.get(finding.outcome, finding.outcome)
    detail = f" ({_one_line(finding.message, 300)})" if finding.message else ""
    return f"{_one_line(', '.join(finding.regions), 300)}: {saw}{detail}"


def _summary(events: list[Event], public_url: str) -> Paragraph:
    lines = [f"Since {iso(min(event.since for event in events))}"]
    lines += _first([_brief(event) for event in events[:MAX_LINES]], len(events))
    has_incidents = public_url and all(event.has_incident for event in events)
    url = f"{public_url.rstrip('/')}/incidents" if has_incidents else public_url
    return Paragraph(_count(events), lines, url, events[0])


def _brief(event: Event) -> str:
    name = _one_line(event.name, 60)
    if event.type == "acknowledged":
        return f"{name}, by {_one_line(event.acknowledged_by or '', 64)}"
    if event.ends:
        return name
    where = f" ({_one_line(', '.join(event.findings[0].regions), 40)})" if event.findings else ""
    return f"{name}{where}: {_reason(event, 120)}"


def _reason(event: Event, limit: int) -> str:
    return _one_line(event.reason, MAX_FLEET_ALERT_TEXT if event.type == "trouble" else limit)


def _count(events: list[Event]) -> str:
    return f"{len(events):,} {_COUNTS[events[0].type]}"


def _first(lines: list[str], total: int) -> list[str]:
    return lines[:MAX_LINES] + ([f"and {total - MAX_LINES:,} more"] if total > MAX_LINES else [])
