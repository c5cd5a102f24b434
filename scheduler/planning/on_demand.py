"""Checks that someone asked for, now or at a later time, and the result from each region."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from typing import Literal

import msgspec

from common.clock import DAY, SECOND, Clock
from common.errors import BadInput
from common.model import packs
from common.model.redaction import shown_target
from common.model.results import OnDemandResult, Row
from common.model.spec import Spec
from common.ratelimit import RateLimit
from common.tasks import wait_for
from scheduler.config.schema.export import monitor_yaml
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.routing import Router
from scheduler.planning.on_demand_rounds import OnDemandRounds
from scheduler.planning.on_demand_sender import INTERRUPTED, OnDemandSender, over_at, time_limit
from scheduler.state.base import Database
from scheduler.state.on_demand import OnDemandRepository, StoredCheck

PER_SECOND, BURST = 5, 50
MAX_AHEAD = 3660 * DAY
RETENTION = 30 * DAY
INTERRUPTED_WORDS = (
    "no result came before farcheck stopped; the request may have been sent, so it was not sent again"
)


CheckState = Literal["booked", "running", "finished"]


class TooManyChecks(Exception):
    pass


class RegionResult(msgspec.Struct, rename="camel"):
    region: str
    state: Literal["waiting", "answered", "unanswered"]
    row: Row | None = None
    problem: str = ""
    """Why there is no row, or what a region that is waiting lacks."""


class OnDemandCheck(msgspec.Struct, rename="camel"):
    id: str
    at: int
    target: str
    yaml: str
    """The check as an entry for a monitor file, without its secrets."""
    state: CheckState
    results: list[RegionResult]


class OnDemandChecks:
    def __init__(
        self, db: Database, router: Router, fleet: Fleet, rounds: OnDemandRounds, clock: Clock
    ) -> None:
        self._repository = OnDemandRepository(db)
        self._sender = OnDemandSender(self._repository, router, fleet, rounds, clock)
        self._fleet = fleet
        self._rounds = rounds
        self._clock = clock
        self._limit = RateLimit(PER_SECOND, BURST, clock)
        self._result_arrived = asyncio.Event()

    async def create(self, spec: Spec, regions: Sequence[str], at: int | None = None) -> OnDemandCheck:
        """`regions` may hold `all`. Raises BadInput or TooManyChecks."""
        now = self._clock()
        if at is not None and not now - SECOND <= at <= now + MAX_AHEAD:
            raise BadInput("a check can be booked for any time from now to ten years ahead")
        chosen = await self._resolve(regions)
        due = at or self._clock()
        if len(line := packs.encode_spec(spec)) > packs.MAX_SPEC_BYTES:
            raise BadInput(f"a check may take at most {packs.MAX_SPEC_BYTES} bytes")
        if not self._limit.allow():
            raise TooManyChecks(f"at most {PER_SECOND} checks a second can be asked for")
        id_ = secrets.token_hex(8)
        yaml = monitor_yaml(spec, chosen, id_)
        check = StoredCheck(
            id_, due, shown_target(spec), yaml, chosen, time_limit(spec), sent=False, results={}
        )
        await self._sender.add(check, line, booked=at is not None)
        return self._describe(check)

    async def get(self, id_: str) -> OnDemandCheck | None:
        check = await self._repository.get(id_)
        return self._describe(check) if check else None

    async def booked(self, limit: int = 1000, offset: int = 0) -> list[OnDemandCheck]:
        return list(map(self._describe, await self._repository.booked(self._clock(), limit, offset)))

    async def recent(self, limit: int = 20, offset: int = 0) -> list[OnDemandCheck]:
        return list(map(self._describe, await self._repository.recent(self._clock(), limit, offset)))

    async def count(self, *, booked: bool) -> int:
        """How many checks `booked` has to list, or else `recent`."""
        return await self._repository.count(self._clock(), booked=booked)

    async def cancel(self, id_: str) -> bool:
        """False if there is no such booking, or it has gone to the checkers."""
        return await self._sender.cancel(id_)

    async def follow(self, id_: str) -> AsyncIterator[OnDemandCheck]:
        """Yield the check each time it changes, until it is finished."""
        last = None
        while last is None or last.state != "finished":
            arrived = self._result_arrived
            if (check := await self.get(id_)) is None:
                return
            if check != last:
                yield (last := check)
            else:
                await wait_for(arrived, 1)

    async def record(self, results: Sequence[OnDemandResult]) -> None:
        await self._rounds.count(results)
        await self._repository.add_results(results)
        self._sender.note_results(results)
        arrived, self._result_arrived = self._result_arrived, asyncio.Event()
        arrived.set()

    async def run(self) -> None:
        await self._sender.run()

    async def prune(self, now: int) -> None:
        await self._repository.delete_sent_before(now - RETENTION)

    async def _resolve(self, regions: Sequence[str]) -> list[str]:
        named = set(regions) - {"all"}
        await self._fleet.wait_until_known(named)
        self._fleet.refuse_unknown(named)
        if not (chosen := self._fleet.regions if "all" in regions else sorted(set(regions))):
            raise BadInput("choose at least one region")
        return chosen

    def _describe(self, check: StoredCheck) -> OnDemandCheck:
        now = self._clock()
        results = [self._result(check, region, now) for region in check.regions]
        waiting = any(result.state == "waiting" for result in results)
        state: CheckState = "booked" if now < check.at else "running" if waiting else "finished"
        return OnDemandCheck(check.id, check.at, check.target, check.yaml, state, results)

    def _result(self, check: StoredCheck, region: str, now: int) -> RegionResult:
        if result := check.results.get(region):
            if result.problem == INTERRUPTED:
                return RegionResult(region, "unanswered", problem=INTERRUPTED_WORDS)
            return RegionResult(region, "answered", result.row, result.problem)
        if check.sent and now > over_at(check):
            problem = f"{region} did not answer; the check may have run, and can no longer start"
            return RegionResult(region, "unanswered", problem=problem)
        if now < check.at:
            return RegionResult(region, "waiting")
        if why := self._sender.publish_problems.get((check.id, region)):
            return RegionResult(region, "waiting", problem=f"the queue may not have taken it: {why}")
        return RegionResult(region, "waiting", problem=self._sender.checker_problem(region))
