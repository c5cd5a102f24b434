"""The rule that sends a warning once, when a quorum of regions sees it, and its end when none does."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from common.clock import MINUTE
from common.model.results import WARNING
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition
from scheduler.alerts.evaluate.quorum import votes_needed
from scheduler.alerts.evaluate.readings import Reading
from scheduler.alerts.model import stable_id
from scheduler.state.alert_types import Notice, Notification

CLEAR_AFTER = 10 * MINUTE
"""How long checks must pass without a warning. One server of several may hold the old certificate."""


def warn(state: MonitorState, inputs: Inputs) -> Transition:
    reports, latest = inputs.reports, state.latest
    if latest is None or not (reports.readings.warnings or state.record.warning or state.warnings_seen):
        return Transition(state)
    passing = [
        seen
        for seen in reports.readings.latest().values()
        if seen.outcome in ("success", "degraded") and seen.timestamp > inputs.now - reports.votes.lifetime
    ]
    needed = votes_needed(latest, reports.votes.regions, reports.monitor.alert.quorum)
    if len(passing) < needed:
        return Transition(state)
    counts = Counter(warning for seen in passing for warning in set(seen.warnings))
    agreed = [warning for warning, count in counts.items() if count >= needed]
    state = _forget_cleared(state, passing, counts, inputs)
    # One that is yet to be sent is timed from the round in which a quorum first saw it.
    new = {w: state.warnings_seen.get(w, latest.cron) for w in agreed if w not in state.record.warned_of}
    state = replace(state, warnings_seen={w: state.warnings_seen[w] for w in state.record.warned_of} | new)
    lasted = (reports.monitor.alert.failures - 1) * reports.monitor.spec.interval
    due = [warning for warning, since in new.items() if latest.cron - since >= lasted]
    if due and reports.is_open(inputs.now):
        return _alert(state, due, passing, inputs)
    return _follow_up(state, inputs)


def _forget_cleared(
    state: MonitorState, passing: Sequence[Reading], counts: Mapping[int, int], inputs: Inputs
) -> MonitorState:
    """Note when each warning that was sent was last seen, and drop those that have gone."""
    newest, seen = max(each.timestamp for each in passing), dict(state.warnings_seen)
    for warning in state.record.warned_of:
        last = seen.get(warning, inputs.started)
        seen[warning] = max([last, *(each.timestamp for each in passing if warning in each.warnings)])
    kept = tuple(w for w in state.record.warned_of if w in counts or newest - seen[w] < CLEAR_AFTER)
    return replace(state.with_record(warned_of=kept), warnings_seen=seen)


def _alert(state: MonitorState, due: Sequence[int], passing: Sequence[Reading], inputs: Inputs) -> Transition:
    """A further warning replaces the open one, whose channels get it too."""
    monitor, now, earlier = inputs.reports.monitor, inputs.now, state.record.warning
    seen = next(each for each in passing if due[0] in each.warnings)
    reason = seen.message.partition(WARNING)[2].replace(f"; {WARNING}", "; ")
    channels = tuple(dict.fromkeys(monitor.notify + (earlier.channels if earlier else ())))
    notice_id = stable_id(monitor.id, "warning", due[0], state.warnings_seen[due[0]])
    notice = Notice(notice_id, "warning", monitor.id, monitor.name, now, reason, channels, now)
    notice = replace(notice, duplicates=earlier.duplicates if earlier else ())
    alert = Notification(channels, notice.alert(replaces=earlier.incident_id if earlier else None))
    return Transition(state.with_record(warning=notice, warned_of=(*state.record.warned_of, *due)), [alert])


def _follow_up(state: MonitorState, inputs: Inputs) -> Transition:
    """End the open warning if it has cleared, or send it to channels that were added since."""
    if (notice := state.record.warning) is None:
        return Transition(state)
    if not state.record.warned_of:
        return Transition(state.with_record(warning=None), notice.end("recovered", inputs.now, ""))
    added = tuple(name for name in inputs.reports.monitor.notify if name not in notice.channels)
    if not added or not inputs.reports.is_open(inputs.now):
        return Transition(state)
    notice = replace(notice, channels=notice.channels + added)
    return Transition(state.with_record(warning=notice), [Notification(added, notice.alert())])
