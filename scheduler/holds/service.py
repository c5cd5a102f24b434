"""Makes and ends holds. Each takes effect from memory, so none needs the database to be there."""

import asyncio
import logging
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter

from msgspec.structs import replace

from common.clock import Clock
from common.errors import Unavailable
from scheduler.alerts.evaluate.hold_index import HoldIndex
from scheduler.alerts.service import Alerts
from scheduler.conditions import Condition
from scheduler.config.intervals import Intervals
from scheduler.config.model import Config, Monitor
from scheduler.holds import rules
from scheduler.holds.declared import declared_for, follow_tags, with_maintenance
from scheduler.holds.store import HoldStore
from scheduler.live_config import LiveConfig
from scheduler.state.base import Database
from scheduler.state.holds import Hold, HoldKind

log = logging.getLogger(__name__)

RETRY_SECONDS = 5
SAVE_SECONDS = 3
"""How long an answer waits for the database."""


class Holds:
    """Methods that change a hold return once the change is in force."""

    def __init__(
        self, db: Database, config: LiveConfig, alerts: Alerts, clock: Clock, retention_clock: Clock
    ) -> None:
        self.store = HoldStore(db)
        self._config = config
        self._alerts = alerts
        self._clock = clock
        self._retention_clock = retention_clock
        self._indexes: dict[HoldKind, HoldIndex] = {"silence": HoldIndex(), "maintenance": HoldIndex()}
        self._tags_at = clock()
        """When the tags of monitors were last looked at."""
        config.declare = self._declare
        alerts.attachments.sources["holds"] = self._unsaved

    async def start(self) -> None:
        """Put the stored holds in force. If they cannot be read, `run` tries again."""
        await self.store.load()
        if self.store.loaded and self.store.holds:
            self._follow_tags(self._config.current, self._tags_at)
            await self._enforce("silence")
            await self._enforce("maintenance")

    async def run(self) -> None:
        while True:
            await self._adopt_inherited()
            await asyncio.sleep(RETRY_SECONDS)
            if not self.store.loaded:
                await self.start()
            await self.store.save()

    async def save_and_close(self, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self.store.save()
                while self.store.unsaved:
                    await asyncio.sleep(0.25)
                    await self.store.save()
        if lost := self.store.unsaved:
            log.error("stopping without saving the changes to %d silences and maintenance windows", len(lost))

    def conditions(self) -> Iterator[Condition]:
        if not (self.store.loaded or self.store.nothing_stored):
            cause = f"silences and maintenance cannot be read, so they hold nothing: {self.store.problem}"
            yield Condition("holds", "", self._clock(), cause, "bring the database back")

    def of_kind(self, kind: HoldKind) -> list[Hold]:
        return [hold for hold in self.store.holds.values() if hold.kind == kind]

    def find(self, hold_id: str) -> Hold | None:
        """Raises Unavailable if it may be among those that cannot be read."""
        if hold_id not in self.store.holds and not self.store.loaded:
            raise Unavailable(f"stored silences and maintenance cannot be read: {self.store.problem}")
        return self.store.holds.get(hold_id)

    def covering(self, kind: HoldKind, monitor: Monitor) -> Hold | None:
        """Return the active hold on this monitor that ends last."""
        return self._indexes[kind].covering(monitor, self._clock())

    def declared(self, monitor_ids: Iterable[str]) -> dict[str, tuple[Intervals, ...]]:
        """Return the maintenance of these monitors, which may have been removed."""
        declared_of = declared_for(self.of_kind("maintenance"), self.store.tags)
        return {key: declared_of(key) for key in monitor_ids}

    async def add(self, hold: Hold) -> tuple[Hold, bool]:
        """Returns the hold, and False if it is an earlier one that this repeats. Raises BadInput."""
        await asyncio.to_thread(rules.check, hold, self._config.current)
        self._prune()
        others = self.of_kind(hold.kind)
        if earlier := next((each for each in others if rules.repeats(hold, each)), None):
            return earlier, False
        rules.check_room(hold, others)
        while hold.id in self.store.holds:
            hold = replace(hold, id=secrets.token_hex(5))
        self.store.put(hold)
        await self._change(hold.kind)
        return hold, True

    async def end(self, hold: Hold, by: str, *, cancel: bool = False) -> Hold:
        """End it now, or with `cancel` take back its past too. Returns `hold` if there is nothing to do."""
        now = self._clock()
        ends_at = hold.starts_at if cancel else max(hold.starts_at, now)
        if ends_at >= hold.ends_at or (hold.ended_at and not cancel):
            return hold
        self.store.put(hold := replace(hold, ends_at=ends_at, ended_at=now, ended_by=by))
        await self._change(hold.kind)
        return hold

    async def _change(self, kind: HoldKind) -> None:
        await asyncio.shield(self._enforce(kind))  # A caller that hangs up must not leave it half done.
        with suppress(TimeoutError):
            await asyncio.wait_for(self.store.save(), SAVE_SECONDS)
        if self.store.unsaved:
            self._alerts.attachments.changed()

    def _unsaved(self) -> list[Hold]:
        return [self.store.holds[key] for key in self.store.unsaved if key in self.store.holds]

    async def _adopt_inherited(self) -> None:
        """Take up what an earlier scheduler could not save. A change only ever shortens a hold."""
        kinds = set()
        for holds in self._alerts.attachments.take("holds", list[Hold]):
            for hold in holds:
                if (own := self.store.holds.get(hold.id)) is None or hold.ends_at < own.ends_at:
                    self.store.put(hold)
                    kinds.add(hold.kind)
        for kind in kinds:
            await self._change(kind)

    async def _enforce(self, kind: HoldKind) -> None:
        now = self._clock()
        index = self._indexes[kind] = HoldIndex(
            hold for hold in self.of_kind(kind) if hold.ends_at > now and not hold.ended_at
        )
        if kind == "silence":
            self._alerts.silence(index)
        else:
            await self._config.reschedule()

    async def _declare(self, config: Config) -> Config:
        if not (windows := self.of_kind("maintenance")):
            return config
        self._follow_tags(config, self._clock())
        return await asyncio.to_thread(with_maintenance, config, windows, self.store.tags)

    def _follow_tags(self, config: Config, at: int) -> None:
        windows, known = self.of_kind("maintenance"), self.store.tags
        tags = {tag for window in windows for tag in window.tags}
        self._tags_at = at
        self.store.put_tags(follow_tags(known, tags, config, at, self._oldest()))

    def _oldest(self) -> int:
        return min(self._clock(), self._retention_clock()) - rules.HORIZON

    def _prune(self) -> None:
        now, oldest = self._clock(), self._oldest()
        over = sorted((h for h in self.of_kind("silence") if h.ends_at <= now), key=attrgetter("ends_at"))
        old = [hold for hold in self.of_kind("maintenance") if hold.ends_at < oldest]
        for hold in old + over[: -rules.KEPT_SILENCES]:
            self.store.delete(hold)
