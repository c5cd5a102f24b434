"""Carries alert state from one scheduler to the next, through the database or else through a copy."""

import asyncio
import logging
import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from common.clock import HOUR, MINUTE, SECOND, Clock
from common.tasks import running
from scheduler.alerts.attachments import Attachments
from scheduler.alerts.evaluate.merging import abandon, merge
from scheduler.alerts.evaluation import Evaluation
from scheduler.alerts.journal import INCIDENT_RETENTION, Journal
from scheduler.alerts.mirror import AlertSnapshot, Keeper, Mirror
from scheduler.alerts.notify.dispatcher import Dispatcher
from scheduler.alerts.notify.fleet_alerts import FleetAlerts
from scheduler.history.availability.service import Availability
from scheduler.state.alert_types import Incident, Record
from scheduler.state.alerts import decode_votes

log = logging.getLogger(__name__)

RETRY_DISK_EVERY = 5 * SECOND
CLOSING_SECONDS = 3
"""How long a scheduler that must stop without saving has to close its alerts."""
_ABANDONED = "farcheck stopped before it could save this alert, and alerts again if it finds the problem"


class Persistence:
    def __init__(
        self,
        journal: Journal,
        evaluation: Evaluation,
        dispatcher: Dispatcher,
        fleet_alerts: FleetAlerts,
        clock: Clock,
        retention_clock: Clock,
        availability: Availability | None,
        keeper: Keeper | None,
    ) -> None:
        self.mirror = Mirror(journal, self._snapshot, clock, keeper)
        # Any write will do: the copy is made when it fails.
        self.attachments = Attachments(lambda: journal.changes.delete_votes(expired_by=clock()))
        self._journal = journal
        self._evaluation = evaluation
        self._dispatcher = dispatcher
        self._notifiers = dispatcher.notifiers.values()
        self._fleet_alerts = fleet_alerts
        self._clock = clock
        self._retention_clock = retention_clock
        self._availability = availability
        self._loaded = False
        self._pruned_at = self._retried_at = clock()

    async def start(self) -> None:
        await self.load()
        if not self._loaded:
            self._evaluation.restart({}, self._clock())
        self.adopt_inherited()
        self._prune()
        await self._journal.commit()

    async def save(self, now: int) -> None:
        """Commit, after pruning and trying a failing disk again if either is due."""
        if abs(now - self._pruned_at) >= HOUR:
            self._prune()
        if self._journal.problem and abs(now - self._retried_at) >= RETRY_DISK_EVERY:
            self._retried_at = now
            await self._retry_disk()
        await self._journal.commit()

    async def close(self) -> None:
        await asyncio.gather(*(notifier.close() for notifier in self._notifiers))
        self._evaluation.tracker.shut_down(self._clock())
        if self._loaded:
            await self._journal.retry()
        await self._journal.commit()

    async def save_and_close(self, deadline: float) -> None:
        await self.close()
        if not self._journal.problem:
            return
        log.warning("waiting to save alert state before stopping; a second signal stops at once")
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline), running(*(n.run() for n in self._notifiers)):
                    while self._journal.problem:
                        await asyncio.sleep(0.25)
                        await self._retry_disk()
            await self.close()
            if self._journal.problem and not await self.mirror.confirm(CLOSING_SECONDS):
                await self._close_unsaved_alerts()
        finally:
            if self._journal.problem and self.mirror.kept:
                log.warning("stopping without the database; the next leader gets a copy of the alert state")
            elif self._journal.problem:
                self._log_loss()

    def save_all(self) -> None:
        self._evaluation.tracker.save_all()
        for key, record in self._evaluation.unclaimed.items():
            self._journal.changes.save_record(key, record)
        self._fleet_alerts.save_all()
        for notifier in self._notifiers:
            notifier.save_all()

    def adopt_inherited(self) -> None:
        """Merge into memory what earlier schedulers could not save."""
        for snapshot in self.mirror.inherited():
            own, now = self._evaluation.records(), self._evaluation.now()
            for notifier in self._notifiers:
                notifier.outbox.forget_sent(snapshot.unsaved.sent)
            queued = {e.incident_id for n in self._notifiers for e in n.outbox.saved().events.values()}
            ended = {incident.id for incident in snapshot.unsaved.incidents} - queued
            self._dispatcher.restore(snapshot.outboxes)
            self._fleet_alerts.restore(snapshot.fleet_alerts, now)
            self._evaluation.replace_records(
                {key: merge(own.get(key, Record()), r, ended) for key, r in snapshot.records.items()}, now
            )
            self._journal.adopt(snapshot.unsaved)
            self.attachments.inherit(snapshot.attachments)
            self.mirror.saved_at = max(self.mirror.saved_at, snapshot.saved_at)
            log.info("took up the alert state that an earlier scheduler could not save")

    async def load(self) -> None:
        """Merge the saved state into memory. What has been decided since the start takes precedence."""
        saved = None if self._loaded else await self._journal.load(self._clock())
        if saved is None or self._loaded:  # Another call may have finished meanwhile.
            return
        self._loaded, now = True, self._evaluation.now()
        self._dispatcher.restore(saved.outboxes)
        self._fleet_alerts.restore(saved.fleet_alerts, now)
        newer = self._evaluation.tracker.records().items()
        records = saved.records | {key: merge(saved.records.get(key, Record()), r) for key, r in newer}
        self._repair_lost_rows(records.values(), saved.open_incidents, now)
        self._evaluation.restart(records, now)
        for batch in saved.pending_votes:
            votes = decode_votes(batch)
            self._evaluation.tracker.absorb([vote for vote in votes if vote.cron_timestamp <= now], now)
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

    async def _retry_disk(self) -> None:
        await self.load()
        if self._loaded:
            await self._journal.retry()

    def _snapshot(self) -> AlertSnapshot:
        records = {key: r for key, r in self._evaluation.records().items() if r.decided_at or r.notices()}
        outboxes = {
            name: notifier.outbox.saved(self._evaluation.is_held)
            for name, notifier in self._dispatcher.notifiers.items()
        }
        fleet_alerts, unsaved = self._fleet_alerts.open_alerts(), self._journal.unsaved()
        attachments = self.attachments.encoded()
        return AlertSnapshot(self.mirror.saved_at, records, fleet_alerts, outboxes, unsaved, attachments)

    async def _close_unsaved_alerts(self) -> None:
        """End the alerts that no later scheduler will know of, or they would stay open for good."""
        records, saved_at, now = self._evaluation.records(), self.mirror.saved_at, self._clock()
        self._fleet_alerts.close_since(saved_at, _ABANDONED, now)
        for key, record in records.items():
            step = abandon(record, saved_at, _ABANDONED, now)
            records[key] = step.state.record
            for incident in step.incidents:
                self._journal.save_incident(incident)
            for notification in step.notifications:
                self._dispatcher.notify(*notification)
        self._evaluation.restart(records, now)
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS), running(*(n.run() for n in self._notifiers)):
                while any(notifier.outbox for notifier in self._notifiers):
                    await asyncio.sleep(0.05)
                await self._journal.commit()

    def _log_loss(self) -> None:
        log.error(
            "stopping without saving alert state, so what changed since the last save is lost. An alert "
            "that could not be closed gets no recovery. Monitors with unsaved incidents: %s. "
            "Unsent notifications: %d. Cause: %s",
            textwrap.shorten(", ".join(self._journal.unsaved_monitors()), 500) or "none",
            sum(len(notifier.outbox) for notifier in self._notifiers),
            self._journal.problem,
        )

    def _prune(self) -> None:
        self._pruned_at = self._clock()
        retention = self._availability.retention if self._availability else INCIDENT_RETENTION
        self._journal.prune(min(self._pruned_at, self._retention_clock()), retention)
