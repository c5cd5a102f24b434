"""What follows an alert while its incident is open: reminders, escalation and acknowledgement."""

from msgspec.structs import replace

from common.clock import SECOND
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition, latest_findings
from scheduler.config.model import Escalation, Monitor
from scheduler.state.alert_types import Incident, Notice, Notification
from scheduler.state.timeline import TimelineEntry

WAIT_AFTER_START = 90 * SECOND
"""How long a scheduler that has just started waits for a check before it escalates without one."""


def follow_up(
    state: MonitorState, told: Notice, inputs: Inputs, *, confirmed: bool, remind: bool = False
) -> Transition:
    """Escalate and remind if that is due, and alert the channels that the monitor has gained.

    `confirmed` says that a recent check has failed. Only escalation goes on without one, because
    a page that nobody has answered must not wait for a monitor that is seldom checked.
    """
    monitor, now, record = inputs.reports.monitor, inputs.now, state.record
    steps = [] if told.acknowledged_by else [s for s in monitor.alert.escalate if s.after > told.escalated]
    times = [told.unanswered_since + step.after for step in steps]
    if not confirmed:
        if record.outdated or record.recheck_after > told.told_at:
            return Transition(state)
        times = [max(at, inputs.started + WAIT_AFTER_START) for at in times]
    reached = [step for step, at in zip(steps, times, strict=True) if at <= now]
    every = monitor.alert.remind_every if confirmed and not told.acknowledged_by else None
    reminded = [name for step in reached for name in step.notify]
    if reached:
        told = replace(told, escalated=reached[-1].after)
    wanted = _channels(monitor, told) if confirmed else reminded
    if (every and told.told_at + every <= now) or (remind and not told.acknowledged_by):
        told, reminded = replace(told, paged_at=told.unanswered_since, told_at=now), wanted
    notifications = []
    if again := [name for name in told.channels if name in reminded]:
        reminder = replace(told, told_at=now).reminder(latest_findings(state, inputs.reports))
        notifications.append(Notification(again, reminder))
    if added := tuple(dict.fromkeys(name for name in wanted if name not in told.channels)):
        told = replace(told, channels=told.channels + added)
        notifications.append(Notification(added, told.alert(latest_findings(state, inputs.reports))))
    entries = [_escalated(told, step, now) for step in reached]
    due = (*times, told.told_at + (every or 0))
    return Transition(state.with_record(told=told), notifications, due=due, entries=entries)


def inherited(earlier: Notice | None, incident: Incident, told: Notice) -> Notice:
    """Return the alert for an incident, with the escalation of an unanswered alert that it replaces.

    Otherwise a monitor that flaps between down and degraded would never escalate.
    """
    told = replace(told, acknowledged_by=incident.acknowledged_by)
    if earlier is None or earlier.acknowledged_by:
        return told
    return replace(told, paged_at=earlier.unanswered_since, escalated=earlier.escalated)


def succeeding(old: Incident, new: Incident) -> tuple[Incident, Incident]:
    """Link an incident to the one that takes over. Only a milder one keeps its acknowledgement."""
    new = replace(new, follows=old.id)
    if new.status == "degraded":
        new = replace(new, acknowledged_by=old.acknowledged_by, acknowledged_at=old.acknowledged_at)
    return replace(old, followed_by=new.id), new


def revise(state: MonitorState, incident: Incident, now: int) -> Transition:
    """Take a person's change to the open incident. If that acknowledges it, tell those who had its alert."""
    told, notifications = state.record.told, []
    if told and incident.acknowledged_by and not told.acknowledged_by:
        told = replace(told, acknowledged_by=incident.acknowledged_by)
        notifications = told.acknowledgement(now)
    return Transition(state.with_record(incident=incident, told=told), notifications, [incident])


def _channels(monitor: Monitor, told: Notice) -> list[str]:
    reached = (step for step in monitor.alert.escalate if step.after <= told.escalated)
    return [*monitor.notify, *(name for step in reached for name in step.notify)]


def _escalated(told: Notice, step: Escalation, now: int) -> TimelineEntry:
    return TimelineEntry(
        told.incident_id, f"escalated:{step.after}", "escalated", now, ", ".join(step.notify)
    )
