"""The status page's data. It comes from memory and the state database, never from the row store."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from common.clock import DAY, SECOND, Clock, iso
from common.errors import BadInput, Unavailable
from scheduler.alerts.incident_reader import in_time
from scheduler.alerts.service import Alerts
from scheduler.config.intervals import FOREVER, Interval
from scheduler.config.model import Config, Monitor
from scheduler.history.availability.figures import Timeline, Times
from scheduler.history.availability.service import Availability
from scheduler.history.base import Window
from scheduler.history.report_table import month_range
from scheduler.holds.service import Holds
from scheduler.live_config import LiveConfig
from scheduler.web.api.endpoint import ApiEndpoint, found
from scheduler.web.api.paging import PageNumber, page_of
from scheduler.web.public.incidents import PublicIncidents, Run
from scheduler.web.public.maintenance import maintenance_between
from scheduler.web.public.model import (
    PublicDay,
    PublicIncident,
    PublicMaintenance,
    PublicMonitor,
    PublicMonth,
    PublicStatus,
    Site,
)
from scheduler.web.public.present import Present, public_monitors
from scheduler.web.status_cache import StatusCache

T = TypeVar("T")

FRESH_FOR = 5 * SECOND
PAGE_SIZE = 200
HISTORY_PAGE_SIZE = 50
WINDOWS_SHOWN = 10
DAYS = 90
_RUN_ON = 7 * DAY
"""How far past a month's end its incidents are followed from one impact to the next."""


class StatusQuery(Struct):
    page: PageNumber = 1
    days: bool = False


class MonthQuery(Struct):
    month: str = ""
    page: PageNumber = 1


@dataclass
class StatusApi:
    config: LiveConfig
    states: StatusCache
    alerts: Alerts
    clock: Clock
    availability: Availability
    holds: Holds
    _cache: dict[Hashable, asyncio.Future[Any]] = field(default_factory=dict)
    _cached_for: tuple[Config | None, int, int] = (None, 0, 0)

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/status", "public", self.get_status),
            ApiEndpoint("GET", "/api/status/history", "public", self.get_status_history),
            ApiEndpoint("GET", "/api/status/incidents/{id}", "public", self.get_public_incident),
        ]

    @property
    def site(self) -> Site:
        config = self.config.current
        return Site(config.status_title, config.status_logo, config.status_link)

    async def cached(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Return a value that is made once for all visitors. A visitor must not be able to invent keys.

        A new monitor file or a person's change empties the cache, so that what they took back is gone.
        """
        now, revision = self.clock(), self.alerts.incident_log.revision
        config, cached_revision, at = self._cached_for
        if config is not self.config.current or cached_revision != revision or not 0 <= now - at < FRESH_FOR:
            self._cache, self._cached_for = {}, (self.config.current, revision, now)
        if key not in self._cache:
            self._cache[key] = asyncio.ensure_future(make())
        return cast(T, await asyncio.shield(self._cache[key]))

    async def get_status(self, query: StatusQuery) -> PublicStatus:
        """Public monitors, worst first, with incidents and maintenance. Needs no login.

        `days` adds each monitor's last 90 days. A page past the end gives the last one.
        """
        present = await self.present()
        listed = page_of(present.worst_first, query.page, PAGE_SIZE)

        async def with_figures() -> list[PublicMonitor]:
            window = self.window()
            steps = window if query.days else replace(window, step=window.end - window.start)
            lines = await self.timelines(present, listed.items, steps)
            dates = [iso(start)[:10] for start in window.starts] if query.days else None
            return await asyncio.to_thread(
                lambda: [_with_figures(present.monitors[id], lines.get(id), dates) for id in listed.items]
            )

        monitors = await self.cached(("monitors", present, listed.page, query.days), with_figures)
        return PublicStatus(
            title=self.site.title,
            state=present.state,
            page=listed.page,
            pages=listed.pages,
            monitors=monitors,
            incidents=present.incidents,
            ongoing_count=present.recent.ongoing_count,
            maintenance=present.maintenance,
            maintenance_count=present.maintenance_count,
            complete=present.complete,
        )

    async def get_status_history(self, query: MonthQuery) -> PublicMonth:
        """One month's public incidents and maintenance. Needs no login.

        `month` is such as 2031-05, and by default the present one. A page past the end gives the last one.
        """
        now = self.clock()
        month, first, last = (
            query.month or _month(now),
            _month(now - self.availability.retention),
            _month(now),
        )
        start, end = _month_range(month)
        if not first <= month <= last:
            raise BadInput(f"the history goes from {first} to {last}")

        async def read() -> tuple[PublicIncidents, list[Run]]:
            incidents = self._incidents()
            runs = await incidents.between(start, end + _RUN_ON)
            return incidents, [run for run in runs if run[0].started_at < end]

        incidents, runs = await self.cached(("runs", month), read)
        listed = page_of(runs, query.page, HISTORY_PAGE_SIZE)

        async def make() -> PublicMonth:
            told = await incidents.told(listed.items)
            windows, count = await self._maintenance(start, min(end, now + 1), HISTORY_PAGE_SIZE)
            around = (_month(start - 1) if month > first else None, _month(end) if month < last else None)
            return PublicMonth(
                *(month, *around, listed.page, listed.pages, told, listed.total),
                *(windows[::-1], count, incidents.reader.complete),
            )

        return await self.cached(("month", incidents, listed.page), make)

    async def get_public_incident(self, id: str) -> PublicIncident:
        """One public incident with its updates. Needs no login."""
        present = await self.present()
        if recent := next((each for each in present.recent.incidents if each.id == id), None):
            return recent
        incidents = self._incidents()
        incident = await incidents.one(id) if id.isprintable() else None
        if incident is None and not incidents.reader.complete:
            raise Unavailable("past incidents cannot be read at the moment")
        return found(incident, "incident")

    async def present(self) -> Present:
        return await self.cached("present", self._present)

    def window(self) -> Window:
        return Window.last(DAYS * DAY, self.clock(), DAY)

    async def timelines(self, present: Present, ids: Sequence[str], window: Window) -> dict[str, Timeline]:
        """Empty while the database is away."""
        try:
            return await in_time(self.availability.timelines(ids, window)) if present.complete else {}
        except Unavailable:
            return {}

    async def _present(self) -> Present:
        snapshot = await self.states.snapshot()
        public = _public(snapshot.index.config)
        incidents = PublicIncidents(self.alerts.incident_log.reader(), public, snapshot.at)
        recent = await incidents.recent()
        monitors = await asyncio.to_thread(public_monitors, snapshot, incidents.reader.open, recent.by_hand)
        maintenance = await self._maintenance(snapshot.at, FOREVER, WINDOWS_SHOWN)
        return Present(public, monitors, recent, *maintenance, incidents.reader.complete)

    def _incidents(self) -> PublicIncidents:
        return PublicIncidents(self.alerts.incident_log.reader(), _public(self.config.current), self.clock())

    async def _maintenance(self, start: int, end: int, limit: int) -> tuple[list[PublicMaintenance], int]:
        monitors = (monitor for monitor in self.config.current.monitors.values() if monitor.public)
        holds = self.holds.of_kind("maintenance")
        return await asyncio.to_thread(maintenance_between, monitors, holds, start, end, self.clock(), limit)


def _public(config: Config) -> dict[str, Monitor]:
    return {id: monitor for id, monitor in config.monitors.items() if monitor.public}


def _with_figures(monitor: PublicMonitor, line: Timeline | None, dates: list[str] | None) -> PublicMonitor:
    if line is None:
        return monitor
    return replace(
        monitor,
        availability_percent=line.total.availability_percent,
        coverage_percent=line.total.coverage_percent,
        days=[*map(_day, dates, line.bars)] if dates else None,
    )


def _day(date: str, times: Times) -> PublicDay:
    return PublicDay(date, times.availability_percent, times.coverage_percent, -(-times.down // SECOND))


def _month(at: int) -> str:
    return iso(at)[:7]


def _month_range(month: str) -> Interval:
    """The report's message would offer `this` and `last`, which the public history does not take."""
    with suppress(BadInput):
        if month == month.strip():
            return month_range(month, UTC)
    raise BadInput("write a month such as 2031-05")
