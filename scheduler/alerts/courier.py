"""Delivers one channel's outbox: in order, within its rate limit, at least once."""

import asyncio
import logging
from contextlib import suppress

from common.clock import DAY, MINUTE, SECOND, Clock
from common.errors import Unavailable
from common.tasks import wait_for
from scheduler.alerts.bundles import Parcel, next_parcel
from scheduler.alerts.channels import send, sender_for
from scheduler.alerts.channels.base import DeliveryError, Message
from scheduler.alerts.model import ChannelHealth
from scheduler.alerts.outbox import Backlog, Outbox, Queued, Retry
from scheduler.config.channels import Channel

log = logging.getLogger(__name__)

KEEP_FOR = 3 * DAY
MAX_BACKOFF = MINUTE
PERMANENT_BACKOFF = 5 * MINUTE
MAX_REJECTIONS = 5


class Courier:
    def __init__(self, name: str, outbox: Outbox, clock: Clock, public_url: str) -> None:
        self._name = name
        self._outbox = outbox
        self._clock = clock
        self._public_url = public_url
        self._channel: Channel | None = None
        self._retry: Retry | None = None
        """Read from disk on first use."""
        self._pending = 0
        self._rejections = 0
        self._batch: int | None = None
        """Smaller than the channel's limit while a rejected event is being singled out."""
        self._paid_until = 0
        """When the whole burst allowance will be back."""
        self._not_before = 0
        self._work = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    def configure(self, channel: Channel | None) -> None:
        """With no channel, whatever is queued is given up."""
        if channel != self._channel:
            if self._retry:
                self._retry = Retry()  # the edit may be the cure
            self._channel = channel

    def stop_waiting(self) -> None:
        self._retry, self._paid_until, self._not_before = Retry(), 0, 0
        self.nudge()

    def nudge(self) -> None:
        self._work.set()

    def health(self) -> ChannelHealth:
        retry = self._retry or Retry()
        return ChannelHealth(self._pending, retry.error, retry.at if retry.error and self._pending else None)

    async def run(self) -> None:
        while True:
            self._work.clear()
            try:
                wait = await self.deliver()
            except Unavailable as error:
                log.warning("cannot use the outbox of channel %s: %s", self._name, error)
                wait = 5 * SECOND
            await (self._work.wait() if wait is None else wait_for(self._work, min(wait / SECOND, 5)))

    async def deliver(self) -> int | None:
        """Send what may be sent now. Returns how long until the rest may be, or None if nothing is left."""
        if self._retry is None:
            self._retry = await self._outbox.retry()
        while True:
            self._pending = await self._outbox.count()
            if not self._pending:
                return None
            channel = self._channel
            if channel is None:
                await self._give_up((await self._outbox.backlog(1000)).events, "it is no longer configured")
            elif (wait := max(self._retry.at, self._not_before) - self._clock()) > 0:
                return wait
            else:
                self._sending = asyncio.create_task(self._send_next(channel))
                await asyncio.shield(self._sending)

    async def close(self) -> None:
        """Let a message that is on its way be struck off, or the next start would send it again."""
        if self._sending and not self._sending.done():
            with suppress(TimeoutError, Unavailable):
                await asyncio.wait_for(self._sending, 3)

    async def _send_next(self, channel: Channel) -> None:
        limits = sender_for(channel).limits
        backlog = await self._outbox.backlog(self._batch or limits.batch)
        if await self._weed(backlog):
            return
        queued = backlog.events
        parcel = next_parcel(queued, backlog.bundles) if limits.keyed else Parcel(queued, [*queued.values()])
        if parcel.events:
            try:
                await send(channel, Message(parcel.events, self._public_url, self._clock()))
            except DeliveryError as error:
                await self._back_off(error, parcel)
                return
            now = self._clock()
            cost = limits.burst if parcel.bundle else 1
            self._paid_until = max(self._paid_until, now) + cost * limits.spacing
            self._not_before = max(now + limits.gap, self._paid_until - (limits.burst - 1) * limits.spacing)
            self._retry, self._rejections, self._batch = Retry(), 0, None
        await self._strike_off(parcel)

    async def _strike_off(self, parcel: Parcel) -> None:
        """Insists, because going on with the parcel still queued would send it again."""
        while True:
            try:
                return await self._outbox.remove(parcel.covers, sent=True, bundle=parcel.bundle)
            except Unavailable as error:
                log.warning("cannot use the outbox of channel %s: %s", self._name, error)
                await asyncio.sleep(1)

    async def _weed(self, backlog: Backlog) -> bool:
        """Drop what must not be sent. True if there was any."""
        events, oldest = backlog.events.items(), self._clock() - KEEP_FOR
        untold = backlog.unsent - {event.incident_id for _, event in events if event.type == "reminder"}
        if stale := {seq: event for seq, event in events if event.at < oldest}:
            await self._give_up(stale, "they could not be delivered in three days")
        elif orphans := {seq: e for seq, e in events if e.ends and e.incident_id in untold}:
            await self._give_up(orphans, "the alerts that they end were never delivered")
        else:
            return False
        return True

    async def _back_off(self, error: DeliveryError, parcel: Parcel) -> None:
        log.warning("cannot notify channel %s: %s", self._name, error)
        failures = (self._retry or Retry()).failures + 1
        delay = min(SECOND << min(failures - 1, 16), MAX_BACKOFF)
        if error.rejected and len(parcel.events) > 1:
            self._batch, delay = len(parcel.events) // 2, SECOND
        elif error.rejected:
            self._rejections += 1
            if self._rejections >= MAX_REJECTIONS:
                await self._give_up(parcel.covers, "the service rejects their content")
                self._rejections, self._batch, failures, delay = 0, None, 0, SECOND
        elif error.permanent:
            delay = PERMANENT_BACKOFF
        self._retry = Retry(failures, self._clock() + max(delay, error.retry_after), str(error))
        await self._outbox.postpone(self._retry)

    async def _give_up(self, events: Queued, why: str) -> None:
        log.error("dropped %d notifications for channel %s: %s", len(events), self._name, why)
        await self._outbox.remove(events, sent=False)
