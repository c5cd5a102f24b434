"""All that the public may know: the names and states of `public: true` monitors.

The public pages are given these types and no others, so a template cannot leak what they lack.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Annotated, Any, TypeVar, cast

from msgspec import Meta, Struct

from common.clock import SECOND, Clock
from scheduler.alerts.service import Alerts
from scheduler.config.model import Config
from scheduler.history.availability.service import Availability
from scheduler.holds.service import Holds
from scheduler.live_config import LiveConfig
from scheduler.web.api.endpoint import ApiEndpoint
from scheduler.web.status_cache import STATES, Snapshot, State, StatusCache

T = TypeVar("T")

FRESH_FOR = 5 * SECOND
PAGE_SIZE = 200
MAX_INCIDENTS = 50


class PublicMonitor(Struct, gc=False):
    name: str
    state: State


class PublicStatus(Struct):
    """`state` is the worst among the monitors that are being checked, and null if there is none."""

    title: str
    state: State | None
    page: int
    pages: int
    monitors: list[PublicMonitor]


class PublicIncident(Struct):
    id: str
    name: str
    state: State
    started_at: int
    ended_at: int | None
    recovered: bool


class StatusQuery(Struct):
    page: Annotated[int, Meta(ge=1)] = 1


class StatusApi:
    def __init__(
        self,
        config: LiveConfig,
        states: StatusCache,
        alerts: Alerts,
        clock: Clock,
        availability: Availability | None = None,
        holds: Holds | None = None,
    ) -> None:
        self._availability = availability
        self._holds = holds
        self._config = config
        self._states = states
        self._alerts = alerts
        self._clock = clock
        self._cache: dict[Hashable, asyncio.Future[Any]] = {}
        self._cached_at = 0
        self._cached_for: Config | None = None

    def endpoints(self) -> list[ApiEndpoint]:
        return [ApiEndpoint("GET", "/api/status", "public", self.get_status)]

    async def cached(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Return a value that is made once for all visitors. Keys must not come from a visitor.

        A new monitor file empties the cache, so that a monitor made private is gone at once.
        """
        now, config = self._clock(), self._config.current
        if config is not self._cached_for or not 0 <= now - self._cached_at < FRESH_FOR:
            self._cache, self._cached_at, self._cached_for = {}, now, config
        if key not in self._cache:
            self._cache[key] = asyncio.ensure_future(make())
        return cast(T, await asyncio.shield(self._cache[key]))

    async def get_status(self, query: StatusQuery) -> PublicStatus:
        """The names and states of public monitors, worst first. Needs no login.

        A page past the end gives the last one.
        """
        listed = await self.cached("listed", self._list)
        pages = max(1, -(-len(listed) // PAGE_SIZE))
        page = min(query.page, pages)
        checked = listed and STATES.index(listed[0].state) <= STATES.index("up")
        return PublicStatus(
            self._config.current.status_title,
            listed[0].state if checked else None,
            page,
            pages,
            listed[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        )

    async def monitor(self, id: str) -> PublicMonitor | None:
        return (await self.cached("monitors", self._by_id)).get(id)

    async def incidents(self) -> list[PublicIncident]:
        return await self.cached("incidents", self._incidents)

    async def _by_id(self) -> dict[str, PublicMonitor]:
        return await asyncio.to_thread(_public_monitors, await self._states.snapshot())

    async def _list(self) -> list[PublicMonitor]:
        return list((await self.cached("monitors", self._by_id)).values())

    async def _incidents(self) -> list[PublicIncident]:
        public = await self.cached("monitors", self._by_id)
        return [
            PublicIncident(
                i.id, public[i.monitor_id].name, i.status, i.started_at, i.ended_at, i.ending == "recovered"
            )
            for i in await self._alerts.incidents(monitor_ids=public, limit=MAX_INCIDENTS)
        ]


def _public_monitors(snapshot: Snapshot) -> dict[str, PublicMonitor]:
    return {
        monitor.id: PublicMonitor(monitor.name, state)
        for state, entries in snapshot.by_state.items()
        for monitor, _ in entries
        if monitor.public
    }
