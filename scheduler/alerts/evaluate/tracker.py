"""Holds every monitor's alert state, feeds it verdicts and time, and runs the rules."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from common.clock import MINUTE, SECOND, floor
from common.model.results import Verdict
from scheduler.alerts.evaluate import follow_ups, transitions
from scheduler.alerts.evaluate.effects import Effects
from scheduler.alerts.evaluate.hold_index import HoldIndex
from scheduler.alerts.evaluate.holds import awaits_check, is_excused
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState, Transition
from scheduler.alerts.evaluate.observations import GATHER_FOR, is_news
from scheduler.alerts.evaluate.on_demand import count_round
from scheduler.alerts.evaluate.outliers import Outliers
from scheduler.alerts.evaluate.quorum import LEVELS, UP, Round
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.evaluate.unchecked import VerdictDeadline
from scheduler.alerts.journal import Journal
from scheduler.conditions import Condition
from scheduler.config.model import Monitor
from scheduler.state.alert_types import Event, Incident, Notice, Record
from scheduler.state.timeline import TimelineEntry

_BLANK = Record()
_PLANNED_AHEAD = 10 * SECOND


class Tracked(Struct):
    reports: Reports
    deadline: VerdictDeadline
    state: MonitorState
    """Only `Tracker._apply` replaces it."""
    wake: int = 0
    """When it is next advanced without a verdict."""
    rechecking: bool = False

    def is_settled(self, longest_due: int | None, now: int) -> bool:
        """Whether a restart now would put off no page of this monitor. See `Alerts.is_settled`."""
        monitor, window, record = self.reports.monitor, self.reports.votes, self.state.record
        if record.refusal or not self.reports.is_open(now):
            return True
        newest = window.rounds[-1] if window.rounds else None
        if newest and (newest.errors or newest.slow):
            may_get_worse = not record.incident if newest.level is None else newest.level > self.state.level
            if may_get_worse:
                return False
        if incident := record.incident:
            is_told = record.told and record.told.incident_id == incident.id and not record.page_owed
            if not (is_told or record.silenced or record.held_by):
                return False
            if incident.status == "down":
                return True
        if monitor.is_job or window.last_conclusive():
            return True
        return not window.missed_at and longest_due is not None and monitor.spec.interval > longest_due


class Tracker:
    def __init__(
        self,
        journal: Journal,
        notify: Callable[[Sequence[str], Event], None],
        started: int,
        suspected: Mapping[str, int],
        key: str = "",
        is_extra_round: Callable[[int], bool] = lambda cron: False,
        delivered: Callable[[Notice], bool] = bool,
        observe: Callable[[Monitor, int, int], None] = lambda monitor, cron, due: None,
    ) -> None:
        self.monitors: dict[str, Tracked] = {}
        self.outliers = Outliers(suspected, started)
        self.unchecked: dict[str, tuple[Monitor, int]] = {}
        self.heard_until: int | None = None
        """Set while the feed is silent. No round closes after this time, as no vote could have arrived."""
        self.silences = HoldIndex()
        self.rechecks: set[str] = set()
        """The failing monitors whose hold has ended. Whoever has them checked takes them out."""
        self._delivered = delivered
        self._journal = journal
        self._effects = Effects(journal, notify)
        self._key = key
        self._is_extra_round = is_extra_round
        self._observe = observe
        self._started = started
        self._gap = (0, 0)
        """The start and end of the last time in which no verdict could arrive."""
        self._children: dict[str, list[Tracked]] = {}
        self._wakes: list[tuple[int, str]] = []

    def conditions(self) -> list[Condition]:
        return [*self.outliers.conditions(), *self._effects.conditions()]

    def records(self) -> dict[str, Record]:
        return {key: each.state.record for key, each in self.monitors.items() if each.state.record != _BLANK}

    def open_incidents(self) -> Iterator[Incident]:
        return filter(None, (each.state.record.incident for each in self.monitors.values()))

    def open_incident(self, incident_id: str) -> Incident | None:
        return next((incident for incident in self.open_incidents() if incident.id == incident_id), None)

    def revise(self, incident: Incident, now: int) -> bool:
        """Take a person's change to an incident. False if it is not a monitor's open one."""
        tracked = self.monitors.get(incident.monitor_id)
        if not (tracked and (current := tracked.state.record.incident) and current.id == incident.id):
            return False
        self._apply(tracked, follow_ups.revise(tracked.state, incident, now), now)
        return True

    def absorb_on_demand(self, verdicts: Sequence[Verdict], now: int) -> None:
        """Count the verdicts of one on-demand check of a monitor, if they show that it has got better."""
        if (tracked := self.monitors.get(verdicts[0].monitor_id)) is None:
            return
        incident = tracked.state.record.incident
        if votes := count_round(tracked.state, tracked.reports, self.outliers, verdicts, now):
            if incident and incident.started_at < votes.due:
                self._journal.record(TimelineEntry(incident.id, "checked", "checked", votes.due))
            self._recount(tracked, now)

    def configure(self, monitors: Mapping[str, Monitor], now: int, saved: Mapping[str, Record]) -> None:
        """Track exactly the active ones of these monitors. `saved` has records for those not yet tracked."""
        active = {key: monitor for key, monitor in monitors.items() if monitor.active}
        for key in [key for key in {**saved, **self.monitors} if key not in active]:
            tracked = self.monitors.pop(key, None)
            state = tracked.state if tracked else MonitorState(saved[key])
            retired = transitions.retire(state.record, "paused" if key in monitors else "removed", now)
            self._effects.publish(key, state, retired, None)
            self.unchecked.pop(key, None)
        masks = {regions: self.outliers.mask(regions) for regions in {m.regions for m in monitors.values()}}
        self.outliers.configure(active.values())
        changed = []
        self._children = defaultdict(list)
        for key, monitor in active.items():
            tracked = self.monitors.get(key) or self._add(monitor, masks[monitor.regions], saved, now)
            if tracked.reports.monitor != monitor or tracked.state.record != _BLANK:
                changed.append(tracked)
            self._edit(tracked, monitor, masks[monitor.regions], now)
            for parent in monitor.depends_on:
                self._children[parent].append(tracked)
        for tracked in changed:  # all of them first, because a parent advances its children
            tracked.reports.votes.recount(self.heard_until or now)
        for tracked in changed:
            self._recount(tracked, now)

    def replace_record(self, key: str, record: Record, now: int) -> None:
        """Give a monitor a record that was decided elsewhere. Its votes are kept."""
        tracked = self.monitors[key]
        self._apply(tracked, transitions.replace_record(tracked.state, record, tracked.reports, now), now)
        self._recount(tracked, now)

    def reschedule(self, monitors: Mapping[str, Monitor], now: int) -> None:
        """Take the same monitors with other schedules, which is far quicker than `configure`."""
        for key, tracked in self.monitors.items():
            tracked.reports.monitor = monitors[key]
        self.wake_troubled(now)

    def wake_troubled(self, now: int) -> None:
        """Have the next sweep advance the monitors that a change of holds could affect."""
        for tracked in self.monitors.values():
            if tracked.state.record.incident or tracked.state.record.suspended or tracked.deadline.overdue:
                self._wake_at(tracked, now)

    def absorb(self, verdicts: Sequence[Verdict], now: int) -> tuple[list[Verdict], int]:
        """Count verdicts. Returns the votes against their monitor's status, and how long they can matter."""
        pending: list[Verdict] = []
        lifetime, horizon, outliers = 0, now + transitions.MAX_AHEAD, self.outliers
        for verdict in verdicts:
            tracked, region = self.monitors.get(verdict.monitor_id), outliers.regions.get(verdict.region)
            if tracked is None or region is None or verdict.cron_timestamp > horizon:
                continue
            reports, state, cron = tracked.reports, tracked.state, verdict.cron_timestamp
            window, record = reports.votes, state.record
            if not region.bit & window.regions or (record.changed_at and self._predates(cron, tracked)):
                continue
            level, newest, decided = LEVELS.get(verdict.outcome), reports.readings.note(verdict), False
            if level is None:
                if verdict.outcome == "missed":
                    window.missed_at = now
                    continue
            elif level != UP and reports.monitor.schedule and is_excused(verdict, reports.monitor, now):
                tracked.deadline.renew(now)
                continue
            elif votes := window.find(cron) or self._begin(tracked, verdict, now):
                current = state.level if record.incident else UP  # spares most verdicts a call
                if level != current and not region.suspected_until:
                    pending.append(verdict)
                    lifetime = max(lifetime, window.lifetime)
                if not votes.heard & region.bit:
                    region.recent.append((reports.monitor.spec.id, votes))
                    decided = window.cast(votes, region.bit, level, current) or tracked.deadline.overdue
                    if votes.errors:
                        outliers.failing |= votes.errors
            if newest and (level is None or record.refused_in or record.refusal or state.refusing):
                self._advance(tracked, now, verdict)
            # Most verdicts leave their round's result as it was, and run no rule.
            elif decided or verdict.warnings or state.warnings_seen:
                self._advance(tracked, now)
            elif newest and record.incident and is_news(record.incident, verdict):
                self._observe_soon(tracked, cron, now)
        return pending, lifetime

    def postpone(self, duration: int, now: int) -> None:
        """Extend every wait by a time, ending now, in which no verdict could arrive."""
        self._gap = (now - duration, now)
        self.outliers.postpone(duration)
        for tracked in self.monitors.values():
            tracked.reports.votes.postpone(duration)
            tracked.deadline.postpone(duration)
            self._apply(tracked, transitions.postpone(tracked.state, duration, now), now)
            self._wake_at(tracked, now)

    def sweep(self, now: int, most: int) -> bool:
        """Judge the regions, and advance at most so many monitors that are due. True if more are due."""
        for region in self.outliers.judge(now):
            for each in self.monitors.values():
                if each.reports.votes.void(region):
                    self._wake_at(each, now)
        for _ in range(most):
            if not self._wakes or self._wakes[0][0] > now:
                return False
            at, key = heapq.heappop(self._wakes)
            if (tracked := self.monitors.get(key)) and tracked.wake == at:
                tracked.wake = 0
                self._recount(tracked, now)
        return True

    def shut_down(self, now: int) -> None:
        for tracked in self.monitors.values():
            self._apply(tracked, transitions.shut_down(tracked.state), now)

    def save_all(self) -> None:
        for key, record in self.records().items():
            self._effects.save(key, record, self.monitors[key].reports)
        for incident in self.open_incidents():
            self._journal.save_incident(incident)

    def _add(self, monitor: Monitor, regions: int, saved: Mapping[str, Record], now: int) -> Tracked:
        reports, record = Reports(monitor, regions, self._key), saved.get(monitor.id, _BLANK)
        tracked = self.monitors[monitor.id] = Tracked(reports, VerdictDeadline(now), MonitorState(record))
        self._apply(tracked, transitions.resume(record, reports, now), now)
        return tracked

    def _edit(self, tracked: Tracked, monitor: Monitor, regions: int, now: int) -> None:
        reports, lifetime = tracked.reports, tracked.reports.votes.lifetime
        edited = reports.configure(monitor, regions)
        if reports.votes.lifetime < lifetime:
            tracked.deadline.renew(now)
        if edited:
            self._apply(tracked, transitions.edit_request(tracked.state, reports, now), now)

    def _predates(self, cron: int, tracked: Tracked) -> bool:
        """Whether a round was planned before the request changed.

        Scheduled rounds are planned shortly before their minute begins. Extra ones and jobs' are not.
        """
        record = tracked.state.record
        if tracked.reports.monitor.is_job or self._is_extra_round(cron):
            return cron < record.changed_at - SECOND
        return cron < floor(record.changed_at + _PLANNED_AHEAD, MINUTE) + MINUTE

    def _begin(self, tracked: Tracked, verdict: Verdict, now: int) -> Round | None:
        """Start a round, unless its votes have expired already."""
        reports, cron, due = tracked.reports, verdict.cron_timestamp, verdict.timestamp - verdict.lateness
        not_listening = max(0, self._gap[1] - max(self._gap[0], due))
        if due + reports.votes.lifetime + not_listening <= now:
            return None
        votes = reports.votes.begin(cron, due, now, void=self.outliers.void, partial=due < self._started)
        reports.last_round = max(reports.last_round, cron)
        self._wake_at(tracked, votes.closes)
        return votes

    def _observe_soon(self, tracked: Tracked, cron: int, now: int) -> None:
        window = tracked.reports.votes
        if (votes := window.find(cron)) and votes.heard == window.regions:
            self._advance(tracked, now)
        else:
            self._wake_at(tracked, now + GATHER_FOR)

    def _recount(self, tracked: Tracked, now: int) -> None:
        window = tracked.reports.votes
        window.recount(self.heard_until or now)
        self._advance(tracked, now)
        for at in (*(v.closes for v in window.rounds), max(map(window.expiry, window.rounds), default=0)):
            if at > now:
                self._wake_at(tracked, at)

    def _advance(self, tracked: Tracked, now: int, verdict: Verdict | None = None) -> None:
        """Run the rules for a monitor, and then for its failing children, whose pages it may hold."""
        self._run_rules(tracked, now, verdict)
        for child in self._children.get(tracked.reports.monitor.spec.id, ()):
            if child.state.record.incident:
                self._run_rules(child, now, None)

    def _run_rules(self, tracked: Tracked, now: int, verdict: Verdict | None) -> None:
        found = map(self.monitors.get, tracked.reports.monitor.depends_on)
        parents = [(parent.state, parent.reports) for parent in found if parent]
        inputs = Inputs(
            tracked.reports,
            parents,
            now,
            self._started,
            self.heard_until or now,
            verdict,
            self.outliers.doubts,
            self.silences,
            self._delivered,
            self._expected_by(tracked, now),
        )
        self._apply(tracked, transitions.advance(tracked.state, inputs), now)

    def _expected_by(self, tracked: Tracked, now: int) -> int:
        reports, state = tracked.reports, tracked.state
        if state.status != "up" or not reports.monitor.schedule:
            return 0
        expires = reports.votes.expiry(state.latest) if state.latest else state.expires
        return tracked.deadline.put_off_until(reports.monitor, reports.votes.lifetime, expires, now)

    def _apply(self, tracked: Tracked, transition: Transition, now: int) -> None:
        """Make a transition take effect."""
        monitor, window, deadline = tracked.reports.monitor, tracked.reports.votes, tracked.deadline
        self._effects.publish(monitor.id, tracked.state, transition, tracked.reports)
        tracked.state = transition.state
        was_rechecking, tracked.rechecking = (
            tracked.rechecking,
            awaits_check(tracked.state, tracked.reports, now),
        )
        if tracked.rechecking and not was_rechecking:
            self.rechecks.add(monitor.id)
        for votes in window.rounds:
            if votes.level is not None and not votes.observed:
                votes.observed = True
                self._observe(monitor, votes.cron, votes.due)
        deadline.renew(now if tracked.state.record.refusal else window.last_conclusive())
        for at in (*transition.due, deadline.check(monitor, window.lifetime, now)):
            if at > now:
                self._wake_at(tracked, at)
        if deadline.overdue:
            self.unchecked[monitor.id] = monitor, deadline.since
        else:
            self.unchecked.pop(monitor.id, None)

    def _wake_at(self, tracked: Tracked, at: int) -> None:
        """Only the earliest time is kept: each wake works out the next."""
        if not tracked.wake or at < tracked.wake:
            tracked.wake = at
            heapq.heappush(self._wakes, (at, tracked.reports.monitor.id))
