"""Checks that someone asked for, now or at a later time, and the result from each region."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Sequence
from typing import Literal

import msgspec

from common.clock import DAY, SECOND, Clock
from common.errors import BadInput, Unavailable
from common.model import packs
from common.model.packs import Header
from common.model.redaction import shown_target
from common.model.results import OnDemandResult, Row
from common.model.spec import Spec
from common.ratelimit import RateLimit
from common.tasks import wait_for
from common.transports.base import topic_name
from scheduler.batches import message
from scheduler.config.schema.export import monitor_yaml
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.routing import Router
from scheduler.planning.on_demand_rounds import OnDemandRounds
from scheduler.planning.tick import LEAD
from scheduler.state.base import Database
from scheduler.state.on_demand import OnDemandRepository, StoredCheck

log = logging.getLogger(__name__)

PER_SECOND, BURST = 5, 50
MAX_AHEAD = 3660 * DAY
RETENTION = 30 * DAY
GRACE = 15 * SECOND
"""Added to a check's own time limit before a region is said not to have answered."""
GRACE_WITHOUT_CHECKER = 3 * SECOND


CheckState = Literal["booked", "running", "finished"]


class TooManyChecks(Exception):
    pass


class RegionResult(msgspec.Struct, rename="camel"):
    region: str
    state: Literal["waiting", "answered", "unanswered"]
    row: Row | None = None
    problem: str = ""
    """Why there is no row."""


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
        self._router = router
        self._fleet = fleet
        self._rounds = rounds
        self._clock = clock
        self._limit = RateLimit(PER_SECOND, BURST, clock)
        self._result_arrived = asyncio.Event()
        self._wanted = asyncio.Event()
        self._sending: set[str] = set()
        self._sent: set[str] = set()

    async def create(self, spec: Spec, regions: Sequence[str], at: int | None = None) -> OnDemandCheck:
        """`regions` may hold `all`. Raises BadInput or TooManyChecks."""
        now = self._clock()
        chosen = self._resolve(regions)
        if at is not None and not now - SECOND <= at <= now + MAX_AHEAD:
            raise BadInput("a check can be booked for any time from now to ten years ahead")
        if len(line := packs.encode_spec(spec)) > packs.MAX_SPEC_BYTES:
            raise BadInput(f"a check may take at most {packs.MAX_SPEC_BYTES} bytes")
        if not self._limit.allow():
            raise TooManyChecks(f"at most {PER_SECOND} checks a second can be asked for")
        id_ = secrets.token_hex(8)
        time_limit = spec.timeout * spec.attempts
        yaml = monitor_yaml(spec, chosen)
        check = StoredCheck(
            id_, at or now, shown_target(spec), yaml, chosen, time_limit, sent=False, results={}
        )
        await self._repository.add(check, line)
        self._wanted.set()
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
        return id_ not in self._sending and await self._repository.delete_unsent(id_)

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
        arrived, self._result_arrived = self._result_arrived, asyncio.Event()
        arrived.set()

    async def run(self) -> None:
        """Publish each check just before its time, so that it can be cancelled until then."""
        async with asyncio.TaskGroup() as sending:
            while True:
                self._wanted.clear()
                for id_, at, regions, line in await self._due():
                    self._sending.add(id_)
                    sending.create_task(self._send(id_, at, regions, line))
                await wait_for(self._wanted, 2)

    async def prune(self, now: int) -> None:
        await self._repository.delete_sent_before(now - RETENTION)

    async def _due(self) -> list[tuple[str, int, list[str], bytes]]:
        sent = self._sent.copy()
        try:
            due = await self._repository.due(self._clock() + LEAD, skip=self._sending.copy())
        except Unavailable as error:
            log.error("cannot look for booked checks: %s", error)
            return []
        # Only a read that began after a check was marked as sent is sure to leave it out.
        self._sent -= sent
        self._sending -= sent
        return due

    async def _send(self, id_: str, at: int, regions: list[str], line: bytes) -> None:
        # One booked for a time when the scheduler was down runs now, late rather than never.
        at = max(at, self._clock())
        self._rounds.expect(id_, at, line)
        unsent: list[OnDemandResult] = []

        async def send_to(region: str) -> None:
            try:
                pack = message(Header(region, at, trigger="api", ticket=id_), [line])
                await self._router.publish(region, topic_name(region), [pack])
            except Unavailable as error:
                unsent.append(OnDemandResult(id_, region, None, f"could not be sent: {error}"))

        await asyncio.gather(*map(send_to, regions))
        while True:
            try:
                if unsent:
                    await self.record(unsent)
                await self._repository.mark_sent(id_, at)
                break
            except Unavailable as error:
                log.error("cannot note that a booked check was sent: %s", error)
                await asyncio.sleep(5)
        self._sent.add(id_)

    def _resolve(self, regions: Sequence[str]) -> list[str]:
        self._fleet.refuse_unknown(set(regions) - {"all"})
        if not (chosen := self._fleet.regions if "all" in regions else sorted(set(regions))):
            raise BadInput("choose at least one region")
        return chosen

    def _describe(self, check: StoredCheck) -> OnDemandCheck:
        waited = self._clock() - check.at
        results = [self._result(check, region, waited if check.sent else 0) for region in check.regions]
        waiting = any(result.state == "waiting" for result in results)
        state: CheckState = "booked" if waited < 0 else "running" if waiting else "finished"
        return OnDemandCheck(check.id, check.at, check.target, check.yaml, state, results)

    def _result(self, check: StoredCheck, region: str, waited: int) -> RegionResult:
        if result := check.results.get(region):
            return RegionResult(region, "answered", result.row, result.problem)
        if waited > check.time_limit + GRACE:
            return RegionResult(region, "unanswered", problem=f"{region} did not answer")
        why = self._fleet.consumer_problem(region, self._router.routes.of(region))
        if why and waited > GRACE_WITHOUT_CHECKER:
            return RegionResult(region, "unanswered", problem=f"{region} did not answer: {why}")
        return RegionResult(region, "waiting")
