"""Checks on demand, now or booked for later."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from common.clock import iso
from common.errors import BadInput
from common.model.spec import MAX_ASSERTIONS, IpVersion, Spec
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from scheduler.config.schema.adhoc import spec_from_target
from scheduler.config.schema.export import export_check, monitor_yaml, ordinary_bodies
from scheduler.config.schema.kept import Secrets
from scheduler.live_config import LiveConfig
from scheduler.planning.on_demand import OnDemandCheck, OnDemandChecks
from scheduler.web.api.endpoint import ApiEndpoint, Input, found
from scheduler.web.api.paging import PagedList, PageNumber, read_page
from scheduler.web.auth.roles import Caller

KEPT_CHECKS = 200
"""Of how many checks the secrets stay in memory, for a repeat or a save. They are never stored for that."""


class CheckRequest(Input):
    """Exactly one of `target`, `monitorId` and `spec`. The fields from `method` on go with `target`."""

    target: str | None = None
    monitor_id: str | None = None
    spec: Spec | None = None
    regions: tuple[str, ...] | None = None
    at: int | None = None
    method: str = ""
    headers: dict[str, str] | tuple[tuple[str, str], ...] = ()
    body: str = ""
    timeout: int | str | None = None
    follow_redirects: bool = True
    verify: bool = True
    ip_version: IpVersion | None = None
    proxy: str = ""
    assertions: Annotated[tuple[dict[str, Any], ...], Meta(max_length=MAX_ASSERTIONS)] = ()


class CheckQuery(Struct):
    state: Literal["booked", "recent"] = "recent"
    limit: Annotated[int, Meta(ge=1, le=1000)] | None = None
    page: PageNumber = 1


class AskedCheck(NamedTuple):
    """What a check asked for, in the keys of a monitor file."""

    id: str
    keys: dict[str, Any]
    secrets: Secrets
    """Empty if they are forgotten, or belong to a monitor or to someone else."""


class _Given(NamedTuple):
    """What is not stored of a check."""

    token_id: str
    """Who gave it."""
    secrets: Secrets
    yaml: str
    """With its ordinary bodies written out."""


@dataclass
class ChecksApi:
    config: LiveConfig
    on_demand: OnDemandChecks
    _given: dict[str, _Given] = field(default_factory=dict, repr=False)
    """By check, oldest first."""

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("POST", "/api/checks", "operator", self.create_check),
            ApiEndpoint("GET", "/api/checks", "viewer", self.list_checks),
            ApiEndpoint("GET", "/api/checks/{id}", "viewer", self.get_check),
            ApiEndpoint("GET", "/api/checks/{id}/events", "viewer", self.follow_check),
            ApiEndpoint("DELETE", "/api/checks/{id}", "operator", self.cancel_check),
        ]

    async def create_check(self, body: CheckRequest, caller: Caller) -> OnDemandCheck:
        """Ask regions for one check, now or at the time `at`.

        `regions` may hold `all`. Without it a monitor is checked from its own regions, and anything
        else from all.
        """
        if [body.target, body.monitor_id, body.spec].count(None) != 2:
            raise BadInput("give exactly one of `target`, `monitorId` and `spec`")
        usual: tuple[str, ...] = ("all",)
        if body.target is not None:
            spec = await asyncio.to_thread(_spec_for, body.target, body)
        elif replace(body, monitor_id=None, spec=None, regions=None, at=None) != CheckRequest():
            raise BadInput("a method, headers, a timeout and the like go only with `target`")
        elif body.spec:
            spec = body.spec
        else:
            monitor = found(self.config.current.monitors.get(body.monitor_id or ""), "monitor")
            spec, usual = monitor.spec, monitor.regions
        if isinstance(spec.request, HeartbeatRequest):
            raise BadInput("a heartbeat monitor cannot be checked: its job calls farcheck, as its page shows")
        check = await self.on_demand.create(spec, usual if body.regions is None else body.regions, body.at)
        if body.monitor_id is None:
            await self._keep_secrets(check, spec, caller)
        what = f"monitor {body.monitor_id}" if body.monitor_id else _without_path(check.target)
        when = f" at {iso(check.at)}" if body.at else ""
        regions = ", ".join(result.region for result in check.results)
        await caller.record("check.book" if when else "check.run", f"{check.id}: {what}{when} from {regions}")
        return self.shown_to(caller, check)

    async def _keep_secrets(self, check: OnDemandCheck, spec: Spec, caller: Caller) -> None:
        if secrets := (await asyncio.to_thread(export_check, spec, (), check.id)).secrets:
            regions = [result.region for result in check.results]
            text = await asyncio.to_thread(
                lambda: monitor_yaml(spec, regions, check.id, ordinary_bodies(secrets))
            )
            self._given[check.id] = _Given(caller.token_id, secrets, text)
            if len(self._given) > KEPT_CHECKS:
                del self._given[next(iter(self._given))]

    def shown_to(self, caller: Caller, check: OnDemandCheck) -> OnDemandCheck:
        """Only whoever gave a body sees it again, since it may hold a secret that nothing marks."""
        given = self._given.get(check.id)
        return replace(check, yaml=given.yaml) if given and given.token_id == caller.token_id else check

    async def asked(self, check: OnDemandCheck, caller: Caller) -> AskedCheck:
        """For a repeat or a save. Only an admin, or whoever gave its secrets, may use them again."""
        [(id, keys)] = (await asyncio.to_thread(yaml.load, check.yaml, yaml.CSafeLoader))["monitors"].items()
        given = self._given.get(check.id)
        if given and (given.token_id == caller.token_id or caller.may("admin")):
            return AskedCheck(id, keys, given.secrets)
        return AskedCheck(id, keys, {})

    async def list_checks(self, query: CheckQuery) -> PagedList[OnDemandCheck]:
        """Booked checks, soonest first, or recent ones, newest first."""
        booked = query.state == "booked"
        read, usual = (self.on_demand.booked, 1000) if booked else (self.on_demand.recent, 20)
        return await read_page(
            read, await self.on_demand.count(booked=booked), query.page, query.limit or usual
        )

    async def stored(self, id: str) -> OnDemandCheck:
        return found(await self.on_demand.get(id), "check")

    async def get_check(self, id: str, caller: Caller) -> OnDemandCheck:
        """A check, with the results that have come so far."""
        return self.shown_to(caller, await self.stored(id))

    async def follow_check(self, id: str, caller: Caller) -> AsyncIterator[OnDemandCheck]:
        """Server-sent events: the check each time it changes, until it is finished."""
        await self.stored(id)
        return (self.shown_to(caller, check) async for check in self.on_demand.follow(id))

    async def cancel_check(self, id: str, caller: Caller) -> None:
        """Cancel a booking."""
        if not await self.on_demand.cancel(id):
            raise web.HTTPNotFound(text="there is no such booking, or it has gone to the checkers already")
        await caller.record("check.cancel", id)


def _without_path(target: str) -> str:
    """A path or a query may hold a secret that nothing marks as one."""
    return re.sub(r"(://[^/?#]*).*", r"\1", target)


def _spec_for(target: str, asked: CheckRequest) -> Spec:
    return spec_from_target(
        target,
        method=asked.method,
        headers=list(asked.headers.items()) if isinstance(asked.headers, dict) else asked.headers,
        body=asked.body,
        timeout=asked.timeout,
        follow_redirects=asked.follow_redirects,
        verify=asked.verify,
        ip_version=asked.ip_version,
        proxy=asked.proxy,
        assertions=asked.assertions,
    )
