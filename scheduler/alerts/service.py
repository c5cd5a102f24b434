"""Alerting, as the rest of the scheduler sees it."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from common.clock import Clock
from common.errors import Unavailable
from common.model.results import Verdict
from scheduler.alerts.evaluate.hold_index import HoldIndex
from scheduler.alerts.evaluate.tracker import Tracker
from scheduler.alerts.evaluate.view import AlertView, view
from scheduler.alerts.evaluation import Evaluation
from scheduler.alerts.incidents import IncidentLog, IncidentPage
from scheduler.alerts.journal import Journal
from scheduler.alerts.mirror import Keeper
from scheduler.alerts.model import ChannelHealth
from scheduler.alerts.notify.channels.http import request
from scheduler.alerts.notify.dispatcher import Dispatcher
from scheduler.alerts.notify.fleet_alerts import FleetAlerts
from scheduler.alerts.notify.notifier import Notifier
from scheduler.alerts.persistence import Persistence
from scheduler.conditions import Condition
from scheduler.config.model import Config, Monitor
from scheduler.gate import LeaderGate, always_open
from scheduler.history.availability.service import Availability
from scheduler.state.alert_types import Incident
from scheduler.state.base import Database
from scheduler.state.timeline import IncidentFilter

log = logging.getLogger(__name__)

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
        ages = retention_clock or clock
        self._clock = clock
        self._gate = gate
        self._journal = journal = Journal(
            db, lambda: self._persistence.save_all(), lambda: self._persistence.mirror.update()
        )
        self._dispatcher = dispatcher = Dispatcher(
            config,
            lambda name: Notifier(
                name, journal, clock, ages, public_url, gate, lambda key: self._evaluation.is_held(key)
            ),
            clock(),
        )
        self.notifiers = dispatcher.notifiers
        self._fleet_alerts = fleet_alerts = FleetAlerts(journal.changes, dispatcher)
        new_tracker = partial(
            Tracker,
            journal,
            dispatcher.notify,
            key=key,
            is_extra_round=is_extra_round,
            delivered=dispatcher.delivered,
        )
        if availability:
            availability.unsaved_incidents = journal.unsaved_incidents.values
            new_tracker = partial(new_tracker, observe=availability.recorder.observe)
        self._evaluation: Evaluation = Evaluation(
            config, clock, new_tracker, fleet_alerts.suspected, self._rewind, availability
        )
        self._persistence: Persistence = Persistence(
            journal, self._evaluation, dispatcher, fleet_alerts, clock, ages, availability, keeper
        )
        self.attachments = self._persistence.attachments
        self.incident_log = IncidentLog(db, journal, lambda: self._evaluation.tracker, self._evaluation.now)

    async def start(self) -> None:
        """Load the saved state. If it cannot be read, start without it and go on trying."""
        await self._persistence.start()

    async def load_if_missing(self) -> None:
        """Try now to read the saved state, if the start could not."""
        await self._persistence.load()

    async def run(self) -> None:
        started: set[str] = set()
        self._evaluation.now()
        self._evaluation.running = True
        async with asyncio.TaskGroup() as tasks:
            while True:
                for name in self.notifiers.keys() - started:
                    started.add(name)
                    tasks.create_task(self.notifiers[name].run())
                await self.sweep()
                await asyncio.sleep(1)

    async def close(self) -> None:
        await self._persistence.close()

    async def save_and_close(self, deadline: float) -> None:
        """Close. If the disk is failing, first retry it and send what is queued until `deadline`."""
        await self._persistence.save_and_close(deadline)

    def configure(self, config: Config) -> None:
        """Apply a new configuration. The next sweep or batch of verdicts commits what it changes."""
        now = self._evaluation.now()
        self._evaluation.config = config
        self._dispatcher.configure(config)
        self._evaluation.configure({}, now)

    def reschedule(self, config: Config) -> None:
        """Like `configure`, for a configuration in which only schedules differ."""
        self._evaluation.config = config
        self._evaluation.tracker.reschedule(config.monitors, self._evaluation.now())

    def silence(self, silences: HoldIndex) -> None:
        """Take the complete set of silences."""
        self._evaluation.tracker.silences = silences
        self._evaluation.tracker.wake_troubled(self._evaluation.now())

    @property
    def config(self) -> Config:
        return self._evaluation.config

    @property
    def silences(self) -> HoldIndex:
        return self._evaluation.tracker.silences

    def take_rechecks(self) -> set[str]:
        """Return the failing monitors whose hold has ended since the last call. Each needs a check."""
        taken, self._evaluation.tracker.rechecks = self._evaluation.tracker.rechecks, set()
        return taken

    def hear_feed(self) -> None:
        """Note that a checker got through. Call this for every batch of the feed, before `absorb`."""
        self._evaluation.hear_feed()

    async def absorb(self, verdicts: Sequence[Verdict]) -> None:
        """Count the verdicts. Returns once what they change is on disk, unless the disk is failing."""
        now = self._evaluation.now()
        pending, lifetime = self._evaluation.tracker.absorb(verdicts, now)
        self._journal.save_votes(pending, now, lifetime)
        await self._journal.commit()

    async def absorb_on_demand(self, verdicts: Sequence[Verdict]) -> None:
        """Count the verdicts of one on-demand check of a monitor, if they show that it has got better."""
        now = self._evaluation.now()
        self._evaluation.tracker.absorb_on_demand(verdicts, now)
        await self._journal.commit()

    async def sweep(self) -> None:
        """Expire votes, judge regions, and queue the reminders and held pages that have come due."""
        self._persistence.adopt_inherited()
        now = self._evaluation.now()
        while self._evaluation.tracker.sweep(now, _SWEEP_SLICE):
            await asyncio.sleep(0)
            now = self._evaluation.now()
        self._fleet_alerts.route(now)
        for notifier in self.notifiers.values():
            notifier.release(self._evaluation.is_released)
        await self._persistence.save(now)

    async def set_conditions(self, conditions: Sequence[Condition], *, lasting: Collection[str] = ()) -> None:
        """Take the complete set of health conditions to alert.

        The keys in `lasting` are true but explained by another condition: neither alerted nor cleared.
        """
        self._fleet_alerts.set_conditions(conditions, lasting, self._evaluation.now())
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
        return [*self._evaluation.tracker.conditions(), *filter(None, channels)]

    def unchecked(self) -> list[tuple[Monitor, int]]:
        """Return the monitors that are overdue for a round that could page, and when each last had one."""
        self._evaluation.now()
        return list(self._evaluation.tracker.unchecked.values())

    def is_settled(self, longest_due: int | None) -> bool:
        """Whether every alert has been sent, and no monitor awaits a verdict or a page.

        A monitor whose interval is over `longest_due` need not have been checked yet.
        """
        now, monitors = self._evaluation.now(), self._evaluation.tracker.monitors.values()
        unsent = any(notifier.outbox for notifier in self._dispatcher.configured().values())
        return not unsent and all(each.is_settled(longest_due, now) for each in monitors)

    def can_notify(self) -> bool:
        """False when there are channels, and every one is failing."""
        notifiers = self._dispatcher.configured().values()
        return not notifiers or any(notifier.failing_since() is None for notifier in notifiers)

    def disk_problem(self) -> str:
        """Why alert state is only in memory, or an empty string."""
        return self._journal.problem

    async def heartbeat(self) -> str:
        """Call the heartbeat URL, if there is one. Returns why that failed, or an empty string."""
        if self._evaluation.config.heartbeat_url:
            await self._gate()
            try:
                await request(self._evaluation.config.heartbeat_url, timeout=5)
            except Unavailable as error:
                log.warning("the heartbeat URL was not reached: %s", error)
                return str(error)
        return ""

    def state(self, monitor_id: str) -> AlertView:
        if tracked := self._evaluation.tracker.monitors.get(monitor_id):
            return view(tracked.state, tracked.reports, self._clock)
        return AlertView(reason="paused" if monitor_id in self._evaluation.config.monitors else "")

    def suspected_regions(self) -> set[str]:
        return set(self._evaluation.tracker.outliers.suspected())

    async def incident_page(self, wanted: IncidentFilter, limit: int, offset: int = 0) -> IncidentPage:
        """List incidents, newest first. Those that maintenance excuses are marked as retracted."""
        page = await self.incident_log.page(wanted, limit, offset)
        marked = [replace(each, retracted=True) if self.is_excused(each) else each for each in page.incidents]
        return page._replace(incidents=marked)

    async def incidents(self, *, monitor_id: str | None = None, limit: int = 100) -> list[Incident]:
        return (await self.incident_page(IncidentFilter(monitor_id), limit)).incidents

    def is_excused(self, incident: Incident) -> bool:
        """Whether it lies wholly inside maintenance, and so counts as retracted while the window stands."""
        schedule = (monitor := self._evaluation.config.monitors.get(incident.monitor_id)) and monitor.schedule
        return bool(schedule and schedule.excuses(incident.started_at, incident.ended_at or self._clock()))

    def channel_health(self) -> dict[str, ChannelHealth]:
        return {name: notifier.health() for name, notifier in self._dispatcher.configured().items()}

    def _rewind(self, now: int) -> None:
        """Drop votes and waits after the clock was set back, or they would outrank every new one."""
        self._journal.changes.delete_votes()
        self._fleet_alerts.presume(now)
        for notifier in self.notifiers.values():
            notifier.stop_waiting()
