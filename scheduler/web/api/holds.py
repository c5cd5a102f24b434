"""Silences and declared maintenance."""

import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from common.clock import Clock, format_duration, iso
from scheduler.alerts.model import stable_id
from scheduler.config.model import Config
from scheduler.holds.service import Holds
from scheduler.holds.times import read_duration, read_time
from scheduler.live_config import LiveConfig
from scheduler.state.holds import Hold, HoldKind
from scheduler.web.api.endpoint import ApiEndpoint, Input, Milliseconds, found
from scheduler.web.api.paging import PagedObject, PageNumber, page_of
from scheduler.web.auth.roles import Caller

HoldState = Literal["active", "planned", "over", "cancelled"]
Text = Annotated[str, Meta(max_length=100)]
_NAMES: dict[HoldKind, str] = {"silence": "silence", "maintenance": "maintenance window"}


class SilenceRequest(Input, kw_only=True):
    """Give one of `monitors`, `tags` and `all`. `for` is milliseconds, or text such as `30m`.

    The same request with the same `key` makes nothing new.
    """

    monitors: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    all: bool = False
    duration: Milliseconds | Text = field(name="for")
    reason: str
    key: Text = ""


class MaintenanceRequest(SilenceRequest, kw_only=True):
    """As for a silence. `from` is milliseconds since the epoch, or text. `zone` is for text that has none."""

    start: Milliseconds | Text = field(name="from", default="now")
    zone: Text | None = None
    message: Annotated[str, Meta(max_length=1000)] = ""
    """For the status page, which never shows `reason`."""


class HoldView(Hold, frozen=True, kw_only=True):
    """`matches` counts the monitors that it selects now. Unless `saved`, a restart would lose its change."""

    state: HoldState
    matches: int
    saved: bool


class HoldQuery(Struct):
    all: bool = False
    page: PageNumber = 1
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class HoldPage(PagedObject):
    """`counts` covers every state; `total` and `pages` only those listed."""

    counts: dict[HoldState, int]
    holds: list[HoldView]


@dataclass
class HoldsApi:
    holds: Holds
    config: LiveConfig
    clock: Clock
    _tags: tuple[Config, defaultdict[str, set[str]]] | None = None

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/silences", "viewer", self.list_silences),
            ApiEndpoint("POST", "/api/silences", "operator", self.add_silence),
            ApiEndpoint("POST", "/api/silences/{id}/end", "operator", self.end_silence),
            ApiEndpoint("GET", "/api/maintenance", "viewer", self.list_maintenance),
            ApiEndpoint("POST", "/api/maintenance", "operator", self.add_maintenance),
            ApiEndpoint("POST", "/api/maintenance/{id}/end", "operator", self.end_maintenance),
            ApiEndpoint("POST", "/api/maintenance/{id}/cancel", "operator", self.cancel_maintenance),
        ]

    async def list_silences(self, query: HoldQuery) -> HoldPage:
        """Active silences. With `all`, those that are over follow, latest first."""
        return self.listed(self.holds.of_kind("silence"), query)

    async def add_silence(self, body: SilenceRequest, caller: Caller) -> HoldView:
        """Hold the notifications of some monitors, from now. Checks and incidents go on."""
        return await self._add("silence", body, "now", None, caller)

    async def end_silence(self, id: str, caller: Caller) -> HoldView:
        """End a silence. A monitor that is still down is checked, and pages."""
        return await self._end("silence", id, caller, "end")

    async def list_maintenance(self, query: HoldQuery) -> HoldPage:
        """Active and planned maintenance. With `all`, past and cancelled windows follow, latest first."""
        return self.listed(self.holds.of_kind("maintenance"), query)

    async def add_maintenance(self, body: MaintenanceRequest, caller: Caller) -> HoldView:
        """Declare maintenance for now, later or the past: no incident, alert or effect on availability."""
        return await self._add("maintenance", body, body.start, body.zone, caller)

    async def end_maintenance(self, id: str, caller: Caller) -> HoldView:
        """End a window now. Its time so far stays excluded."""
        return await self._end("maintenance", id, caller, "end")

    async def cancel_maintenance(self, id: str, caller: Caller) -> HoldView:
        """Take back a whole window, so that its time and its incidents count again."""
        return await self._end("maintenance", id, caller, "cancel")

    def listed(self, holds: list[Hold], query: HoldQuery) -> HoldPage:
        """A page past the end gives the last one."""
        now = self.clock()
        states = [_state(hold, now) for hold in holds]
        is_over = [state in ("over", "cancelled") for state in states]
        chosen = sorted((h for h, over in zip(holds, is_over, strict=True) if not over), key=_soonest)
        if query.all:
            chosen += sorted((h for h, over in zip(holds, is_over, strict=True) if over), key=_latest)
        page = page_of(chosen, query.page, query.limit)
        return HoldPage(
            page.total, page.page, page.pages, dict(Counter(states)), [*map(self.view, page.items)]
        )

    def view(self, hold: Hold) -> HoldView:
        state, saved = _state(hold, self.clock()), hold.id not in self.holds.store.unsaved
        return HoldView(**asdict(hold), state=state, matches=self._matches(hold), saved=saved)

    def tagged(self) -> dict[str, set[str]]:
        """Return the ids of each tag's monitors."""
        if self._tags is None or self._tags[0] is not self.config.undeclared:
            self._tags = self.config.undeclared, defaultdict(set)
            for monitor in self.config.undeclared.monitors.values():
                for tag in monitor.tags:
                    self._tags[1][tag].add(monitor.id)
        return self._tags[1]

    async def _add(
        self, kind: HoldKind, body: SilenceRequest, start: int | str, zone: str | None, caller: Caller
    ) -> HoldView:
        now = self.clock()
        starts_at = read_time(start, now, zone) if isinstance(start, str) else start
        duration = read_duration(body.duration) if isinstance(body.duration, str) else body.duration
        # The page sends one form for both kinds, and a silence is never public.
        message = body.message if kind == "maintenance" and isinstance(body, MaintenanceRequest) else ""
        wanted = Hold(
            id=stable_id(kind, caller.name, body)[:10] if body.key else secrets.token_hex(5),
            kind=kind,
            monitors=tuple(sorted(set(body.monitors))),
            tags=tuple(sorted(set(body.tags))),
            all=body.all,
            starts_at=starts_at,
            ends_at=starts_at + duration,
            reason=" ".join(body.reason.split()),
            message=message.strip(),
            created_at=now,
            created_by=caller.name,
        )
        hold, is_new = await self.holds.add(wanted)
        if is_new:
            await caller.record(f"{kind}.add", _describe(hold))
        return self.view(hold)

    async def _end(self, kind: HoldKind, id: str, caller: Caller, action: str) -> HoldView:
        hold = self.holds.find(id)
        hold = found(hold if hold and hold.kind == kind else None, _NAMES[kind])
        if (ended := await self.holds.end(hold, caller.name, cancel=action == "cancel")) is not hold:
            await caller.record(f"{kind}.{action}", _describe(hold))
        return self.view(ended)

    def _matches(self, hold: Hold) -> int:
        config = self.config.current
        if not hold.tags:
            return len(config.monitors) if hold.all else sum(key in config.monitors for key in hold.monitors)
        first, *others = (self.tagged().get(tag, set()) for tag in hold.tags)
        return len(first.union(*others) if others else first)


def _state(hold: Hold, now: int) -> HoldState:
    if hold.ends_at == hold.starts_at and hold.kind == "maintenance":
        return "cancelled"
    return "over" if hold.ended_at or hold.ends_at <= now else "active" if hold.is_active(now) else "planned"


def _soonest(hold: Hold) -> int:
    return hold.starts_at


def _latest(hold: Hold) -> int:
    return -max(hold.ends_at, hold.created_at)


def _describe(hold: Hold) -> str:
    names = ", ".join(hold.monitors or (f"the tag {tag}" for tag in hold.tags)) or "all monitors"
    length = format_duration(hold.ends_at - hold.starts_at)
    return f"{hold.id}, from {iso(hold.starts_at)} for {length}, on {names}: {hold.reason}"
