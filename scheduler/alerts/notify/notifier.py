"""Delivers one channel's outbox: in order, within its rate limit, at least once."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from common.backoff import backoff
from common.clock import DAY, MINUTE, SECOND, Clock
from common.ratelimit import RateLimit
from common.tasks import wait_for
from scheduler.alerts.journal import Journal
from scheduler.alerts.model import ChannelHealth
from scheduler.alerts.notify.channels import send, sender_of
from scheduler.alerts.notify.channels.base import ChannelMessage, DeliveryError
from scheduler.alerts.notify.deliveries import DeliveryLog
from scheduler.alerts.notify.formatting import fitting, headline
from scheduler.alerts.notify.grouping import EventBatch, next_batch
from scheduler.alerts.notify.outbox import Outbox, Queued
from scheduler.alerts.notify.remedies import channel_remedy
from scheduler.conditions import Condition
from scheduler.config.channels import Channel
from scheduler.gate import LeaderGate
from scheduler.state.alert_types import Event, Retry
from scheduler.state.alerts import SavedOutbox

log = logging.getLogger(__name__)

KEEP_FOR = 3 * DAY
MAX_QUEUED = 200_000
MAX_BACKOFF = MINUTE
BARE_AFTER = 3
MAX_REJECTIONS = 5
DROP_LISTED_FOR = 10 * MINUTE


class Notifier:
    def __init__(
        self,
        name: str,
        journal: Journal,
        clock: Clock,
        retention_clock: Clock,
        public_url: str,
        gate: LeaderGate,
        is_held: Callable[[str], bool],
    ) -> None:
        self.outbox = Outbox(name, journal.changes)
        self._deliveries = DeliveryLog(name, journal, clock)
        self._name = name
        self._journal = journal
        self._clock = clock
        self._retention_clock = retention_clock
        self._public_url = public_url
        self._gate = gate
        self._is_held = is_held
        self._channel: Channel | None = None
        """None if the channel has not been in the configuration since the start. Its queue then waits."""
        self._retry = Retry()
        self._failing_since = 0
        self._dropped_at = 0
        self._dropped = ""
        self._rejections = 0
        self._batch_size: int | None = None
        """Smaller than the channel's limit while a rejected event is being singled out."""
        self._rate: RateLimit | None = None
        self._not_before = 0
        self._work = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    def configure(self, channel: Channel) -> None:
        if channel != self._channel:
            if self._channel:
                self.stop_waiting()  # the edit may have fixed it
            self._channel, limits = channel, sender_of(channel)
            self._rate = RateLimit(SECOND / limits.spacing, limits.burst, self._clock)
        self._work.set()

    def restore(self, saved: SavedOutbox) -> None:
        now = self._clock()
        self.outbox.restore(saved, self._retention_clock())
        if saved.retry.error and saved.events:
            self._retry = replace(saved.retry, at=min(saved.retry.at, now + MAX_BACKOFF))
            self._failing_since = min(now, next(iter(saved.events.values())).at)
        self._work.set()

    def save_all(self) -> None:
        self.outbox.save_all()
        self._journal.changes.save_retry(self._name, self._retry)

    def add(self, seq: int, event: Event) -> None:
        if not self._has_condition():
            self._retry, self._failing_since = Retry(), 0
        self.outbox.add(seq, event, self._retention_clock())
        if len(self.outbox) > MAX_QUEUED:
            self._drop(self.outbox.first(MAX_QUEUED // 100), f"more than {MAX_QUEUED:,} were waiting")
        self._work.set()

    def release(self, may_go: Callable[[str], bool]) -> None:
        """Send the events that were parked for these monitors' holds."""
        if self.outbox.release(may_go, self._retention_clock()):
            self._work.set()

    def stop_waiting(self) -> None:
        now = self._clock()
        self._retry, self._not_before = Retry(error=self._retry.error), 0
        self._failing_since, self._dropped_at = min(self._failing_since, now), min(self._dropped_at, now)
        self._work.set()

    def health(self) -> ChannelHealth:
        retry, pending = self._retry, len(self.outbox)
        retry_at = retry.at if retry.error and pending and retry.at else None
        return ChannelHealth(pending, retry.error, retry_at, self.failing_since())

    def failing_since(self) -> int | None:
        """Return when the present run of failures began, or None if the channel is not failing."""
        return self._failing_since if self._retry.error and self._has_condition() else None

    def condition(self) -> Condition | None:
        """Describe what is wrong with the channel, if it is failing or has lately dropped an event."""
        if not self._has_condition():
            return None
        remedy = channel_remedy(self._name, self._retry.error)
        if self._retry.error and self.outbox:
            waiting = _summary(self.outbox.first(1), len(self.outbox))
            cause = f"channel {self._name} is failing: {self._retry.error}. Waiting to be sent: {waiting}"
        else:
            cause = f"channel {self._name} dropped {self._dropped}"
        return Condition("channel", self._name, self._failing_since or self._dropped_at, cause, remedy)

    async def run(self) -> None:
        while True:
            self._work.clear()
            wait = await self.deliver()
            await (self._work.wait() if wait is None else wait_for(self._work, min(wait / SECOND, 5)))

    async def deliver(self) -> int | None:
        """Send what may be sent now. Returns how long until the rest may be, or None if nothing is left."""
        while True:
            if stale := self.outbox.queued_before(self._retention_clock() - KEEP_FOR):
                self._drop(stale, "they could not be delivered in three days")
            if not self.outbox:
                return None
            if self._channel is None or self._rate is None:
                return MINUTE
            if (wait := max(self._retry.at, self._not_before) - self._clock()) > 0:
                return wait
            self._sending = asyncio.create_task(self._send_next(self._channel, self._rate))
            await asyncio.shield(self._sending)

    async def close(self) -> None:
        """Wait briefly for a send in progress to be recorded, or the next start would repeat it."""
        if self._sending and not self._sending.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sending, 3)

    def _has_condition(self) -> bool:
        return bool(self._retry.error and self.outbox) or self._clock() < self._dropped_at + DROP_LISTED_FOR

    async def _send_next(self, channel: Channel, rate: RateLimit) -> None:
        limits = sender_of(channel)
        queued = self.outbox.first(self._batch_size or limits.batch)
        if self._drop_orphans(queued):
            return
        queued = self.outbox.first(fitting(queued.values()))
        await self._journal.commit()
        await self._gate()
        if self.outbox.park(queued, self._is_held):  # Nothing may be awaited between this and the send.
            return
        groups = self.outbox.groups
        batch = next_batch(queued, groups) if limits.keyed else EventBatch(queued, [*queued.values()])
        try:
            if batch.events:
                events = [*map(_bare, batch.events)] if self._rejections >= BARE_AFTER else batch.events
                await send(channel, ChannelMessage(events, self._public_url, self._clock()))
                rate.spend(limits.burst if batch.group else 1)
                self._not_before = self._clock() + max(limits.gap, rate.wait())
                self._retry, self._failing_since, self._rejections, self._batch_size = Retry(), 0, 0, None
            self.outbox.remove(batch.covers, sent=True, group=batch.group)
            self._journal.note_sent(batch.covers)
            self._deliveries.sent(batch.sent)
        except DeliveryError as error:
            self._deliveries.failed(queued, str(error))
            self._back_off(error, batch)
        self._journal.changes.save_retry(self._name, self._retry)
        await self._journal.commit()

    def _drop_orphans(self, queued: Queued) -> bool:
        """Drop the ends and acknowledgements of alerts that were never delivered. True if there were any."""
        unsent = self.outbox.unsent - {e.incident_id for e in queued.values() if e.type == "reminder"}
        sequels = {seq: e for seq, e in queued.items() if e.ends or e.type == "acknowledged"}
        orphans = {seq: event for seq, event in sequels.items() if event.incident_id in unsent}
        if orphans:
            log.warning(
                "channel %s: skipped %d recoveries and acknowledgements whose alerts were never delivered",
                self._name,
                len(orphans),
            )
            self.outbox.remove(orphans, sent=False)
        return bool(orphans)

    def _back_off(self, error: DeliveryError, batch: EventBatch) -> None:
        log.warning("cannot notify channel %s: %s", self._name, error)
        self._failing_since = self._failing_since or self._clock()
        failures = self._retry.failures + 1
        delay = round(backoff(failures, SECOND, MAX_BACKOFF))
        if error.rejected and len(batch.events) > 1:
            self._batch_size, delay = len(batch.events) // 2, SECOND
        elif error.rejected:
            self._rejections += 1
            if self._rejections >= MAX_REJECTIONS:
                self._drop(batch.covers, f"the content was rejected ({error})")
                self._rejections, self._batch_size, failures, delay = 0, None, 0, SECOND
        self._retry = Retry(failures, self._clock() + max(delay, error.retry_after), str(error))

    def _drop(self, events: Queued, why: str) -> None:
        log.error("dropped %d notifications for channel %s: %s", len(events), self._name, why)
        self._dropped_at, self._dropped = self._clock(), f"{_summary(events, len(events))}, because {why}"
        self._deliveries.dropped(events, why)
        self.outbox.remove(events, sent=False)


def _bare(event: Event) -> Event:
    """Leave out the target's and the monitor's text, which is the likeliest thing for a service to reject."""
    return replace(
        event,
        reason="the details were rejected by this channel",
        findings=(),
        target="",
        description="",
        tags=(),
    )


def _summary(events: Queued, total: int) -> str:
    first = f'"{headline(next(iter(events.values())))}"'
    return first if total == 1 else f"{first} and {total - 1:,} more"
