"""Counts a monitor's on-demand check as a round, if it shows the monitor to be better than its incident."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from common.model.results import Verdict
from scheduler.alerts.evaluate.monitor_state import MonitorState
from scheduler.alerts.evaluate.outliers import Outliers
from scheduler.alerts.evaluate.quorum import LEVELS, Round
from scheduler.alerts.evaluate.reports import Reports


def count_round(
    state: MonitorState, reports: Reports, outliers: Outliers, verdicts: Sequence[Verdict], now: int
) -> Round | None:
    """Add the round to the reports and return it, or return None if it does not count.

    `verdicts` are all that have come so far. Their timestamp is the time of the check, and their
    cronTimestamp is the one that a scheduled check of this monitor would have, to start then.
    """
    window, at, incident = reports.votes, verdicts[0].timestamp, state.record.incident
    own = {outliers.regions[v.region].bit: v for v in verdicts if v.region in reports.monitor.regions}
    votes = next((each for each in window.rounds if each.on_demand and each.due == at), None)
    if votes is None:
        if incident is None or at < max(incident.started_at, state.record.changed_at):
            return None
        # Rounds are ranked by their cronTimestamp, and this one belongs after all that began before it.
        earlier = (each.cron for each in window.rounds if each.due <= at)
        cron = max(verdicts[0].cron_timestamp, state.record.settled, *earlier) + 1
        # Somebody chose its regions, so it does not show which of them are reporting.
        votes = Round(cron, at, now + window.patience, window.reporting(now), outliers.void)
        votes.interrupted = votes.on_demand = True
        _cast(reports, votes, own, state.level)
        if votes.level is None or votes.level >= state.level:
            return None
        window.add(votes)
    _cast(reports, votes, own, state.level)
    for verdict in own.values():
        reports.readings.note(replace(verdict, cron_timestamp=votes.cron))
    return votes


def _cast(reports: Reports, votes: Round, verdicts: Mapping[int, Verdict], current: int) -> None:
    for bit, verdict in verdicts.items():
        reports.votes.cast(votes, bit, LEVELS[verdict.outcome], current)
