"""The rule that keeps an open incident's name, reason and findings current, and adds to its timeline."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from common.clock import SECOND
from common.model.results import Verdict
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition
from scheduler.alerts.evaluate.readings import MAX_MESSAGE, Reading, Readings, as_findings
from scheduler.state.alert_types import Finding, Incident
from scheduler.state.timeline import ENTRY_KINDS, EntryKind, TimelineEntry

MAX_CAUSES = 20
"""The changes of cause that get an entry each. Later ones share one more."""

GATHER_FOR = 2 * SECOND
"""How long news from some regions waits for the rest, so that an incident is not saved once for each."""

_RANKS = {"error": 0, "degraded": 1, "success": 2}


def observe(state: MonitorState, inputs: Inputs) -> Transition:
    record, reports = state.record, inputs.reports
    if (old := record.incident) is None or record.outdated:
        return Transition(state)
    latest = {
        r: seen for r, seen in reports.readings.latest().items() if seen.cron_timestamp >= record.settled
    }
    incident = replace(old, monitor_name=reports.monitor.name, findings=_findings(old, latest))
    entries = [] if incident == old else first_failures(incident, old.findings, reports.readings)
    recent = state.latest.cron - reports.monitor.spec.interval if state.latest else 0
    if reason := _new_cause(old, [seen for seen in latest.values() if seen.cron_timestamp >= recent]):
        incident, entry = with_cause(incident, reason, inputs.now)
        entries.append(entry)
    if incident == old:
        return Transition(state)
    told = record.told and replace(record.told, name=incident.monitor_name, reason=incident.reason)
    return Transition(state.with_record(incident=incident, told=told), incidents=[incident], entries=entries)


def is_news(incident: Incident, verdict: Verdict) -> bool:
    """Whether the incident's findings lack what this region has just seen."""
    for finding in incident.findings:
        if verdict.region in finding.regions:
            return _supersedes(verdict.outcome, verdict.message[:MAX_MESSAGE], finding)
    return True


def first_failures(incident: Incident, known: Sequence[Finding], readings: Readings) -> list[TimelineEntry]:
    """Return entries for the failures that `known` lacks. Regions that failed together share one."""
    before = {(finding.outcome, region) for finding in known for region in finding.regions}
    groups: dict[tuple[EntryKind, int, str], list[tuple[int, str]]] = defaultdict(list)
    for finding in incident.findings:
        kind = ENTRY_KINDS.get(finding.outcome)
        for region in finding.regions:
            if kind and (finding.outcome, region) not in before and (first := readings.first_failure(region)):
                at, message = first
                groups[kind, at // SECOND, message].append((at, region))
    entries = []
    for (kind, _, message), members in groups.items():
        regions = [region for _, region in members]
        key, at = f"{kind}:{regions[0]}", min(members)[0]
        entries.append(TimelineEntry(incident.id, key, kind, at, ", ".join(regions), text=message))
    return entries


def with_cause(incident: Incident, reason: str, now: int) -> tuple[Incident, TimelineEntry]:
    incident = replace(incident, reason=reason, cause_changes=incident.cause_changes + 1)
    key = f"cause:{min(incident.cause_changes, MAX_CAUSES + 1)}"
    return incident, TimelineEntry(incident.id, key, "cause", now, text=reason)


def _supersedes(outcome: str, message: str, finding: Finding) -> bool:
    """A region's finding is the worst that it has seen in the incident, and its latest error.

    A slow check's message quotes its latency, so it differs every time without being news.
    """
    if outcome == finding.outcome:
        return outcome == "error" and message != finding.message
    return outcome in _RANKS and _RANKS[outcome] < _RANKS.get(finding.outcome, len(_RANKS))


def _findings(incident: Incident, latest: dict[str, Reading]) -> tuple[Finding, ...]:
    findings = {region: finding for finding in incident.findings for region in finding.regions}
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for region in sorted(findings.keys() | latest.keys()):
        old, new = findings.get(region), latest.get(region)
        if new and (old is None or _supersedes(new.outcome, new.message, old)):
            groups[new.outcome, new.message].append(region)
        elif old:
            groups[old.outcome, old.message].append(region)
    return as_findings(groups)


def _new_cause(incident: Incident, recent: list[Reading]) -> str:
    """Return the error that more regions now report than report the incident's reason, if there is one."""
    errors = Counter(seen.message for seen in recent if seen.outcome == "error" and seen.message)
    if incident.status != "down" or not errors:
        return ""
    commonest, count = errors.most_common(1)[0]
    return commonest if count > errors[incident.reason] else ""
