"""All that is known of one incident, and the same as Markdown for a post-mortem."""

import re
from collections.abc import Iterator

from common.clock import format_duration, iso
from common.model.results import Row
from scheduler.alerts.narrative import ENDINGS, TimelineItem
from scheduler.alerts.updates import Update
from scheduler.state.alert_types import Incident
from scheduler.web.api.incident_evidence import Evidence
from scheduler.web.pages import drawings, formats

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$@]|:(?=\S)(?!\d)|(?<=www)\.", re.IGNORECASE)
"""What CommonMark and GitHub would read as markup, a link, a mention or an emoji, within a line."""


class IncidentReport(Incident, frozen=True, kw_only=True):
    """An incident, with its monitor's present details. Those are empty if the monitor has been removed."""

    monitor_kind: str = ""
    target: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    in_maintenance: bool = False
    """It lies wholly in maintenance, so it is neither downtime nor public."""
    public: bool = False
    """Whether the status page shows it."""
    updates: list[Update]
    """What customers have been told, oldest first."""
    timeline: list[TimelineItem]
    timeline_problem: str = ""
    """Why the timeline has only what is in memory, or is not saved yet."""
    evidence: Evidence | None = None
    evidence_problem: str = ""


def markdown(report: IncidentReport) -> str:
    title = f"# {_inline(report.monitor_name)}: {report.status} at {iso(report.started_at)}"
    blocks = [title, "\n".join(_facts(report))]
    if report.description:
        blocks.append(_fenced(report.description))
    blocks += ["## Timeline", *filter(None, [_inline(report.timeline_problem)])]
    blocks.append("\n".join(map(_timeline_item, report.timeline)))
    if evidence := report.evidence:
        blocks += _response(evidence.first_failure) if evidence.first_failure else ()
        blocks += _latency(evidence) if evidence.total.checks else ()
    elif report.evidence_problem:
        blocks.append(f"History is unavailable: {_inline(report.evidence_problem)}")
    return "\n\n".join(blocks) + "\n"


def _facts(report: IncidentReport) -> Iterator[str]:
    ending = ENDINGS.get(report.ending or "", "Ended")
    facts = {
        "Incident": report.id,
        "Monitor": report.monitor_id,
        "Affects": ", ".join(report.affects),
        "Target": report.target,
        "Tags": ", ".join(report.tags),
        "Cause": report.reason,
        "Began": iso(report.started_at),
        "End": "Ongoing" if report.ended_at is None else f"{ending}, at {iso(report.ended_at)}",
        "Acknowledged by": report.acknowledged_by,
        "Retracted": "yes, so it is not counted as downtime" if report.retracted else "",
        "In maintenance": "yes, so it is not counted as downtime" if report.in_maintenance else "",
    }
    for name, value in facts.items():
        if value:
            yield f"- **{name}:** {_code(value) if name in ('Target', 'Cause') else _inline(value)}"


def _timeline_item(item: TimelineItem) -> str:
    repeats = f" ({item.times:,} times, the last at {iso(item.last_at)})" if item.last_at else ""
    line = f"- **{iso(item.at)}** {_inline(item.summary)}{repeats}"
    if "\n" in item.text:
        return "\n  ".join([line, *_fenced(item.text).split("\n")])
    return f"{line}: {_code(item.text)}" if item.text.strip() else line


def _response(row: Row) -> Iterator[str]:
    yield "## First failing response"
    status = f", status {row.status_code}" if row.status_code else ""
    message = _code(row.message or "the check failed")
    yield f"From {_inline(row.region)} at {iso(row.timestamp)}{status}: {message}"
    parsed = drawings.details(row)
    if pairs := parsed.headers | parsed.records:
        yield _fenced("\n".join(f"{name}: {value}" for name, value in pairs.items()))
    if row.body:
        yield _fenced(row.body)


def _latency(evidence: Evidence) -> Iterator[str]:
    yield "## Latency"
    yield f"In steps of {format_duration(evidence.window.step)}, over all regions."
    lines = ["| From | Checks | Failed | p50 | p95 |", "|---|---:|---:|---:|---:|"]
    for start, step in zip(evidence.window.starts, evidence.steps, strict=True):
        if step.checks:
            p50, p95 = (step.latency.p50, step.latency.p95) if step.latency else (None, None)
            cells = (iso(start), step.checks, step.failed, formats.micros(p50), formats.micros(p95))
            lines.append(f"| {' | '.join(map(str, cells))} |")
    yield "\n".join(lines)


def _line(text: str) -> str:
    return formats.without_controls(" ".join(text.split()))


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _line(text))


def _code(text: str) -> str:
    ticks = _more_backticks_than(line := _line(text), 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def _fenced(text: str) -> str:
    lines = "\n".join(formats.without_controls(line.expandtabs(4)) for line in text.splitlines())
    fence = _more_backticks_than(lines, 3)
    return f"{fence}text\n{lines}\n{fence}"


def _more_backticks_than(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
