"""Alerting, as the rest of the scheduler sees it."""

import asyncio
import logging
import textwrap
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from common.clock import HOUR, MINUTE, SECOND, Clock
from common.errors import Unavailable
from common.model.results import Verdict
from common.tasks import running
from scheduler.alerts.evaluate.hold_index import HoldIndex
from scheduler.alerts.evaluate.merging import abandon, merge
from scheduler.alerts.evaluate.tracker import Tracker
from scheduler.alerts.evaluate.view import AlertView, view
from scheduler.alerts.incidents import IncidentLog
from scheduler.alerts.journal import INCIDENT_RETENTION, Journal
from scheduler.alerts.mirror import Keeper, Mirror, Snapshot
from scheduler.alerts.model import ChannelHealth
from scheduler.alerts.notify.channels.http import request
from scheduler.alerts.notify.dispatcher import Dispatcher
from scheduler.alerts.notify.fleet_alerts import FleetAlerts
from scheduler.alerts.notify.notifier import Notifier
from scheduler.conditions import Condition
from scheduler.config.model import Config, Monitor
from scheduler.gate import LeaderGate, always_open
from scheduler.history.availability.service import Availability
from scheduler.state.alert_types import Incident, Record
from scheduler.state.alerts import decode_votes
from scheduler.state.base import Database

log = logging.getLogger(__name__)

AWAY_AFTER = 30 * SECOND
"""A longer time with no sweep, or with nothing from any checker, is one in which no vote could arrive."""
RETRY_DISK_EVERY = 5 * SECOND
CLOSING_SECONDS = 3
"""How long a scheduler that must stop without saving has to close its alerts."""
_ABANDONED = "farcheck stopped before it could save this alert, and alerts again if it finds the problem"
_SWEEP_SLICE = 200
"""Monitors advanced between two turns of the event loop, which may also be starting checks."""


class Alerts:
    def __init__(
        self,
        db: Database,
        config: Config,
        clock: Clock,
        *,
        public_url: str,
        retention_clock: Clock | None = None,
        key: str = "",
        is_extra_round: Callable[[int], bool] = lambda cron: False,
        gate: LeaderGate = always_open,
        availability: Availability | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        """`retention_clock` tells the age of whatever is deleted or dropped for being old.

        `key` keys the saved digests of requests, which hold secrets. It should outlast a restart.
        `is_extra_round` tells whether a cronTimestamp was planned outside the schedule, as after an edit.
        `keeper` holds a copy of the state while the database cannot.
        """
        self._config = config
        self._clock = clock
        self._gate = gate
        self._retention_clock = ages = retention_clock or clock
        self._journal = journal = Journal(db, self._save_all, lambda: self._mirror.update())
        self._mirror: Mirror = Mirror(journal, self._snapshot, clock, keeper)
        self._dispatcher = Dispatcher(
            config,
            lambda name: Notifier(name, journal, clock, ages, public_url, gate, self._is_held),
            clock(),
        )
        self.notifiers = self._dispatcher.notifiers
        self._fleet_alerts = FleetAlerts(journal.changes, self._dispatcher)
        self._new_tracker = partial(
            Tracker,
            journal,
            self._dispatcher.notify,
            key=key,
            is_extra_round=is_extra_round,
            delivered=self._dispatcher.delivered,
        )
        self._availability = availability
        if availability:
            availability.unsaved_incidents = journal.unsaved_incidents.values
            self._new_tracker = partial(self._new_tracker, observe=availability.recorder.observe)
        self._tracker = self._new_tracker(clock(), {})
        self.incident_log = IncidentLog(db, journal, lambda: self._tracker, self._now)
        self._unclaimed: dict[str, Record] = {}
        self._loaded = self._running = False
        self._awake_at = self._pruned_at = self._retried_at = clock()
        self._fed_at: int | None = None

    async def start(self) -> None:
        """Load the saved state. If it cannot be read, start without it and go on trying."""
        await self._load()
        if not self._loaded:
            self._restart_tracker({}, self._clock())
        self._adopt_inherited()
        self._prune()
        await self._journal.commit()

    async def run(self) -> None:
        started: set[str] = set()
        self._now()
        self._running = True
        async with asyncio.TaskGroup() as tasks:
            while True:
                for name in self.notifiers.keys() - started:
                    started.add(name)
                    tasks.create_task(self.notifiers[name].run())
                await self.sweep()
                await asyncio.sleep(1)

    async def close(self) -> None:
        await asyncio.gather(*(notifier.close() for notifier in self.notifiers.values()))
        self._tracker.shut_down(self._clock())
        if self._loaded:
            await self._journal.retry()
        await self._journal.commit()

    async def save_and_close(self, deadline: float) -> None:
        """Close. If the disk is failing, first retry it and send what is queued until `deadline`."""
        await self.close()
        if not self._journal.problem:
            return
        log.warning("waiting to save alert state before stopping; a second signal stops at once")
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline), running(*(n.run() for n in self.notifiers.values())):
                    while self._journal.problem:
                        await asyncio.sleep(0.25)
                        await self._retry_disk()
            await self.close()
            if self._journal.problem and not await self._mirror.confirm(CLOSING_SECONDS):
                await self._close_unsaved_alerts()
        finally:
            if self._journal.problem and self._mirror.kept:
                log.warning("stopping without the database; the next leader gets a copy of the alert state")
            elif self._journal.problem:
                self._log_loss()

    def configure(self, config: Config) -> None:
        """Apply a new configuration. The next sweep or batch of verdicts commits what it changes."""
        now = self._now()
        self._config = config
        self._dispatcher.configure(config)
        self._configure_tracker({}, now)

    def reschedule(self, config: Config) -> None:
        """Like `configure`, for a configuration in which only schedules differ."""
        self._config = config
        self._tracker.reschedule(config.monitors, self._now())

    def silence(self, silences: HoldIndex) -> None:
        """Take the complete set of silences."""
        self._tracker.silences = silences
        self._tracker.wake_troubled(self._now())

    def take_rechecks(self) -> set[str]:
        """Return the failing monitors whose hold has ended since the last call. Each needs a check."""
        taken, self._tracker.rechecks = self._tracker.rechecks, set()
        return taken

    def hear_feed(self) -> None:
        """Note that a checker got through. Call this for every batch of the feed, before `absorb`."""
        now = self._now()
        self._tracker.heard_until = None
        if self._fed_at and (silence := now - self._fed_at - AWAY_AFTER) > 0:
            self._tracker.postpone(silence, now)
        self._fed_at = now

    async def absorb(self, verdicts: Sequence[Verdict]) -> None:
        """Count the verdicts. Returns once what they change is on disk, unless the disk is failing."""
        now = self._now()
        pending, lifetime = self._tracker.absorb(verdicts, now)
        self._journal.save_votes(pending, now, lifetime)
        await self._journal.commit()

    async def absorb_on_demand(self, verdicts: Sequence[Verdict]) -> None:
        """Count the verdicts of one on-demand check of a monitor, if they show that it has got better."""
        now = self._now()
        self._tracker.absorb_on_demand(verdicts, now)
        await self._journal.commit()

    async def sweep(self) -> None:
        """Expire votes, judge regions, and queue the reminders and held pages that have come due."""
        self._adopt_inherited()
        now = self._now()
        while self._tracker.sweep(now, _SWEEP_SLICE):
            await asyncio.sleep(0)
            now = self._now()
        self._fleet_alerts.route(now)
        for notifier in self.notifiers.values():
            notifier.release(self._is_released)
        if abs(now - self._pruned_at) >= HOUR:
            self._prune()
        if self._journal.problem and abs(now - self._retried_at) >= RETRY_DISK_EVERY:
            self._retried_at = now
            await self._retry_disk()
        await self._journal.commit()

    async def set_conditions(self, conditions: Sequence[Condition], *, lasting: Collection[str] = ()) -> None:
        """Take the complete set of health conditions to alert.

        The keys in `lasting` are true but explained by another condition: neither alerted nor cleared.
        """
        self._fleet_alerts.set_conditions(conditions, lasting, self._now())
        await self._journal.commit()

    def presume_conditions(self) -> None:
        """Keep the alerted conditions open for a while, because health checking is starting over."""
        self._fleet_alerts.presume(self._clock())

    def reported(self, key: str) -> bool:
        """Whether the alert for this condition has been delivered to at least one channel."""
        return self._fleet_alerts.reported(key)

    def conditions(self) -> list[Condition]:
        """The health conditions that alerting sees: suspected and refusing regions, and failing channels."""
        channels = (notifier.condition() for notifier in self._dispatcher.configured().values())
        return [*self._tracker.conditions(), *filter(None, channels)]

    def unchecked(self) -> list[tuple[Monitor, int]]:
        """Return the monitors that are overdue for a round that could page, and when each last had one."""
        self._now()
        return list(self._tracker.unchecked.values())

    def can_notify(self) -> bool:
        """False when there are channels, and every one is failing."""
        notifiers = self._dispatcher.configured().values()
        return not notifiers or any(notifier.failing_since() is None for notifier in notifiers)

    def disk_problem(self) -> str:
        """Why alert state is only in memory, or an empty string."""
        return self._journal.problem

    async def heartbeat(self) -> str:
        """Call the heartbeat URL, if there is one. Returns why that failed, or an empty string."""
        if self._config.heartbeat_url:
            await self._gate()
            try:
                await request(self._config.heartbeat_url, timeout=5)
            except Unavailable as error:
                log.warning("the heartbeat URL was not reached: %s", error)
                return str(error)
        return ""

    def state(self, monitor_id: str) -> AlertView:
        if tracked := self._tracker.monitors.get(monitor_id):
            return view(tracked.state, tracked.reports, self._clock)
        return AlertView(reason="paused" if monitor_id in self._config.monitors else "")

    def suspected_regions(self) -> set[str]:
        return set(self._tracker.outliers.suspected())

    async def incidents(
        self,
        *,
        monitor_ids: Collection[str] | None = None,
        open_only: bool = False,
        limit: int = 100,
        before: int | None = None,
    ) -> list[Incident]:
        """List incidents, newest first. `before` is compared with `started_at`."""
        open_now = self._tracker.open_incidents()
        found = await self._journal.incidents(open_now, monitor_ids, open_only, limit, before)
        return [replace(each, retracted=True) if self.is_excused(each) else each for each in found]

    def is_excused(self, incident: Incident) -> bool:
        """Whether it lies wholly inside maintenance, and so counts as retracted while the window stands."""
        schedule = (monitor := self._config.monitors.get(incident.monitor_id)) and monitor.schedule
        return bool(schedule and schedule.excuses(incident.started_at, incident.ended_at or self._clock()))

    def channel_health(self) -> dict[str, ChannelHealth]:
        return {name: notifier.health() for name, notifier in self._dispatcher.configured().items()}

    def _is_held(self, monitor_id: str) -> bool:
        if (monitor := self._config.monitors.get(monitor_id)) is None:
            return False
        now, schedule = self._clock(), monitor.schedule
        return bool(
            self._tracker.silences.covering(monitor, now) or (schedule and schedule.in_maintenance(now))
        )

    def _is_released(self, monitor_id: str) -> bool:
        """Whether its parked alerts may go: its hold is over, and a check has confirmed its incident."""
        if (tracked := self._tracker.monitors.get(monitor_id)) is None:
            return self._config.complete
        record = tracked.state.record
        return not (record.silenced or record.suspended or record.page_owed or self._is_held(monitor_id))

    def _now(self) -> int:
        """Read the clock, and adjust the waits for a clock step, a stall or a silent feed."""
        before, now = self._awake_at, self._clock()
        self._awake_at = now
        stalled, set_back = self._running and now - before > AWAY_AFTER, now < before - MINUTE
        if stalled:
            self._tracker.postpone(now - before, now)
        elif set_back:
            self._rewind(now)
        if self._fed_at and (stalled or set_back):
            self._fed_at += now - before
        if self._fed_at and now - self._fed_at > AWAY_AFTER:
            self._tracker.heard_until = self._fed_at + AWAY_AFTER
        return now

    def _rewind(self, now: int) -> None:
        """Drop votes and waits after the clock was set back, or they would outrank every new one."""
        self._journal.changes.delete_votes()
        self._restart_tracker(self._tracker.records(), now)
        self._fleet_alerts.presume(now)
        for notifier in self.notifiers.values():
            notifier.stop_waiting()

    def _restart_tracker(self, records: dict[str, Record], now: int) -> None:
        suspected = self._fleet_alerts.suspected() | self._tracker.outliers.suspected()
        silences, self._tracker = self._tracker.silences, self._new_tracker(now, suspected)
        self._tracker.silences = silences
        self._configure_tracker(records, now)

    def _configure_tracker(self, records: dict[str, Record], now: int) -> None:
        """While a set cannot be read, an absent monitor may not have been removed, so its record waits."""
        config, records = self._config, self._unclaimed | records
        absent = () if config.complete else records.keys() - config.monitors.keys()
        self._unclaimed = {key: records.pop(key) for key in absent}
        if self._availability:
            self._availability.recorder.configure(config, now)
        self._tracker.configure(config.monitors, now, records)

    async def _retry_disk(self) -> None:
        if not self._loaded:
            await self._load()
        if self._loaded:
            await self._journal.retry()

    def _records(self) -> dict[str, Record]:
        return self._unclaimed | self._tracker.records()

    def _snapshot(self) -> Snapshot:
        records = {key: r for key, r in self._records().items() if r.decided_at or r.notices()}
        outboxes = {name: notifier.outbox.saved(self._is_held) for name, notifier in self.notifiers.items()}
        fleet_alerts, unsaved = self._fleet_alerts.open_alerts(), self._journal.unsaved()
        return Snapshot(self._mirror.saved_at, records, fleet_alerts, outboxes, unsaved)

    def _adopt_inherited(self) -> None:
        """Merge into memory what earlier schedulers could not save."""
        for snapshot in self._mirror.inherited():
            own, now = self._records(), self._now()
            queued = {
                e.incident_id for n in self.notifiers.values() for e in n.outbox.saved().events.values()
            }
            ended = {incident.id for incident in snapshot.unsaved.incidents} - queued
            self._dispatcher.restore(snapshot.outboxes)
            self._fleet_alerts.restore(snapshot.fleet_alerts, now)
            self._replace_records(
                {key: merge(own.get(key, Record()), r, ended) for key, r in snapshot.records.items()}, now
            )
            self._journal.adopt(snapshot.unsaved)
            self._mirror.saved_at = max(self._mirror.saved_at, snapshot.saved_at)
            log.info("took up the alert state that an earlier scheduler could not save")

    def _replace_records(self, records: dict[str, Record], now: int) -> None:
        for key in records.keys() & self._tracker.monitors.keys():
            self._tracker.replace_record(key, records.pop(key), now)
        if records:
            self._configure_tracker(records, now)

    async def _close_unsaved_alerts(self) -> None:
        """End the alerts that no later scheduler will know of, or they would stay open for good."""
        records, saved_at, now = self._records(), self._mirror.saved_at, self._clock()
        self._fleet_alerts.close_since(saved_at, _ABANDONED, now)
        for key, record in records.items():
            step = abandon(record, saved_at, _ABANDONED, now)
            records[key] = step.state.record
            for incident in step.incidents:
                self._journal.save_incident(incident)
            for notification in step.notifications:
                self._dispatcher.notify(*notification)
        self._restart_tracker(records, now)
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS), running(*(n.run() for n in self.notifiers.values())):
                while any(notifier.outbox for notifier in self.notifiers.values()):
                    await asyncio.sleep(0.05)
                await self._journal.commit()

    def _log_loss(self) -> None:
        log.error(
            "stopping without saving alert state, so what changed since the last save is lost. An alert "
            "that could not be closed gets no recovery. Monitors with unsaved incidents: %s. "
            "Unsent notifications: %d. Cause: %s",
            textwrap.shorten(", ".join(self._journal.unsaved_monitors()), 500) or "none",
            sum(len(notifier.outbox) for notifier in self.notifiers.values()),
            self._journal.problem,
        )

    async def _load(self) -> None:
        """Merge the saved state into memory. What has been decided since the start takes precedence."""
        if (saved := await self._journal.load(self._clock())) is None:
            return
        self._loaded, now = True, self._now()
        self._dispatcher.restore(saved.outboxes)
        self._fleet_alerts.restore(saved.fleet_alerts, now)
        newer = self._tracker.records().items()
        records = saved.records | {key: merge(saved.records.get(key, Record()), r) for key, r in newer}
        self._repair_lost_rows(records.values(), saved.open_incidents, now)
        self._restart_tracker(records, now)
        for batch in saved.pending_votes:
            votes = decode_votes(batch)
            self._tracker.absorb([vote for vote in votes if vote.cron_timestamp <= now], now)
            if any(vote.cron_timestamp > now + MINUTE for vote in votes):
                self._journal.changes.delete_votes()  # or a start at that time would count them

    def _repair_lost_rows(
        self, records: Collection[Record], saved_open: Sequence[Incident], now: int
    ) -> None:
        """End the incidents that no monitor remembers, and repeat the alerts that damage may have taken."""
        remembered = {record.incident.id for record in records if record.incident}
        for incident in saved_open:
            if incident.monitor_id and incident.id not in remembered:
                ended_at = max(now, incident.started_at)
                self._journal.save_incident(replace(incident, ended_at=ended_at, ending="changed"))
        if self._journal.repaired():
            for notice in filter(None, (record.told for record in records)):
                self._dispatcher.repeat(notice)

    def _prune(self) -> None:
        self._pruned_at = self._clock()
        retention = self._availability.retention if self._availability else INCIDENT_RETENTION
        self._journal.prune(min(self._pruned_at, self._retention_clock()), retention)

    def _save_all(self) -> None:
        self._tracker.save_all()
        for key, record in self._unclaimed.items():
            self._journal.changes.save_record(key, record)
        self._fleet_alerts.save_all()
        for notifier in self.notifiers.values():
            notifier.save_all()
