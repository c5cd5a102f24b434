"""What History holds about an incident: its first failing response, and the latency around it."""

from msgspec import Struct

from common.clock import DAY, HOUR, MINUTE, SECOND, floor
from common.model.results import Row
from scheduler.history.base import History, Stats, Window
from scheduler.state.alert_types import Incident

MAX_STEPS = 60
_STEPS = (MINUTE, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
_CLOCK_SKEW = 5 * SECOND


class Evidence(Struct, rename="camel"):
    """`total`, `steps` and `regions` cover `window`, which runs from before the incident to after it."""

    first_failure: Row | None
    """None if no check failed, as when all were slow, or if its row is no longer stored."""
    window: Window
    total: Stats
    steps: list[Stats]
    regions: dict[str, list[int | None]]
    """Each region's median latency in each step, in microseconds."""


async def gather_evidence(history: History, incident: Incident, interval: int, now: int) -> Evidence:
    """Raises Unavailable."""
    window, began = _around(incident, interval, now), incident.started_at
    around = await history.monitor(incident.monitor_id, window)
    # Checks are stored by cronTimestamp, so the first round lies just before the incident.
    before = await history.monitor(incident.monitor_id, Window(began + 1 - HOUR, began + 1, HOUR))
    first_round = [row for row in before.failures if row.timestamp >= began - _CLOCK_SKEW]
    # A region that fails alone is not what the incident is about, if others say something else.
    first = min(first_round, key=lambda row: (row.message != incident.reason, row.timestamp), default=None)
    medians = {
        region: [step.latency.p50 if step.latency else None for step in series.steps]
        for region, series in around.regions.items()
    }
    return Evidence(first, window, around.overall.total, around.overall.steps, medians)


def _around(incident: Incident, interval: int, now: int) -> Window:
    start = incident.started_at
    end = max(start, now if incident.ended_at is None else incident.ended_at)
    margin = max(15 * MINUTE, 5 * interval, (end - start) // 4)
    start, end = start - margin, max(end, min(end + margin, now))
    step = next((s for s in _STEPS if s >= interval and end - start <= s * (MAX_STEPS - 2)), _STEPS[-1])
    return Window(floor(start, step), floor(end, step) + step, step)
