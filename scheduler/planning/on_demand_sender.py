"""Sends on-demand checks to their regions, so that none is lost and none runs after it is called over.

A checker starts no attempt later than the spec's interval after it was due, which bounds how long a published
check can still run. A region that is known to have no checker is sent nothing, so its wait can end sooner.

After a restart, a check that has no result is sent again if it only reads. Any other is marked as dispatched
before it is published, and is published once: it may be lost, but is not repeated.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count

import msgspec

from common.backoff import backoff
from common.clock import MINUTE, SECOND, Clock, format_duration
from common.errors import Unavailable
from common.model.packs import BadMessage, Header, decode_spec
from common.model.results import OnDemandResult
from common.model.spec import Spec
from common.tasks import wait_for
from common.transports.base import topic_name
from scheduler.batches import message
from scheduler.fleet.checkers import GONE_AFTER, Fleet
from scheduler.fleet.routing import Router
from scheduler.planning.on_demand_rounds import OnDemandRounds
from scheduler.planning.tick import LEAD
from scheduler.state.on_demand import OnDemandRepository, StoredCheck

log = logging.getLogger(__name__)

START_WITHIN = MINUTE
"""How long each attempt of a check for now may wait to start, in a queue or on its checker."""
BETWEEN_ATTEMPTS = 5 * SECOND
GRACE = 20 * SECOND
"""For a checker whose clock is behind, and for the result to arrive."""
PERSON_WAITS = 3 * SECOND
"""How long a check for now waits for a region to have a checker."""
BOOKING_WAITS = 10 * MINUTE
"""How long a booking waits for a region to have a checker, and then for each attempt to start."""
INTERRUPTED = "interrupted"
"""Stored as the problem of a dispatched check whose queue and checker ended with an earlier process."""


class _Attempts(msgspec.Struct):
    """All that is read of a stored spec, which a newer version may have written."""

    attempts: int = 3


def time_limit(spec: Spec) -> int:
    """The longest from the start of the first attempt to the end of the last."""
    return spec.timeout * spec.attempts + (spec.attempts - 1) * (BETWEEN_ATTEMPTS + START_WITHIN)


def over_at(check: StoredCheck) -> int:
    """When a check that was sent can no longer be running anywhere."""
    return check.at + START_WITHIN + check.time_limit + GRACE


class OnDemandSender:
    def __init__(
        self,
        repository: OnDemandRepository,
        router: Router,
        fleet: Fleet,
        rounds: OnDemandRounds,
        clock: Clock,
    ) -> None:
        self.publish_problems: dict[tuple[str, str], str] = {}
        """By check and region, why the queue has not been seen to take it."""
        self._repository = repository
        self._router = router
        self._fleet = fleet
        self._rounds = rounds
        self._clock = clock
        self._listening_since = clock()
        self._wanted = asyncio.Event()
        self._choosing = asyncio.Lock()
        """Held to choose a check for sending and to cancel one, so that it is never both."""
        self._for_now: set[str] = set()
        self._sending: set[str] = set()
        self._sent: set[str] = set()
        self._answered: dict[tuple[str, str], asyncio.Event] = {}

    async def add(self, check: StoredCheck, line: bytes, *, booked: bool) -> None:
        if not booked:
            self._for_now.add(check.id)
        try:
            await self._repository.add(check, line)
        except BaseException:
            self._for_now.discard(check.id)
            raise
        self._wanted.set()

    async def cancel(self, id_: str) -> bool:
        """One that is due is refused even if it is not marked as sent: an earlier leader may have sent it."""
        async with self._choosing:
            after = self._clock() + LEAD
            return id_ not in self._sending and await self._repository.delete_unsent(id_, after)

    def note_results(self, results: Sequence[OnDemandResult]) -> None:
        for result in results:
            if answered := self._answered.get((result.ticket, result.region)):
                answered.set()

    def checker_problem(self, region: str) -> str:
        """Why nothing would take a check there. Empty while a new scheduler has yet to hear from it."""
        if region not in self._fleet.last_seen and abs(self._clock() - self._listening_since) < GONE_AFTER:
            return ""
        return self._fleet.consumer_problem(region, self._router.routes.of(region))

    async def run(self) -> None:
        """Publish each check just before its time, so that it can be cancelled until then."""
        async with asyncio.TaskGroup() as sending:
            while True:
                self._wanted.clear()
                async with self._choosing:
                    for check, line in await self._due():
                        self._sending.add(check.id)
                        sending.create_task(self._send(check, line))
                await wait_for(self._wanted, 2)

    async def _due(self) -> list[tuple[StoredCheck, bytes]]:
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

    async def _send(self, check: StoredCheck, line: bytes) -> None:
        regions = [region for region in check.regions if region not in check.results]
        wait = START_WITHIN if check.id in self._for_now else BOOKING_WAITS
        longer = (wait - START_WITHIN) * msgspec.json.decode(line, type=_Attempts).attempts
        at = check.at if check.dispatched else self._start_time(check.at)
        check = check._replace(at=at, time_limit=check.time_limit + longer)
        self._rounds.expect(check.id, check.at, line)
        line = _with_wait(line, wait)
        once = not _only_reads(line)
        starts = await asyncio.gather(*(self._send_to(region, check, line, once) for region in regions))
        limit = check.time_limit + max(starts, default=check.at) - check.at
        await _until_stored(partial(self._repository.mark_sent, check.id, check.at, limit))
        self._for_now.discard(check.id)
        self._sent.add(check.id)

    def _start_time(self, at: int) -> int:
        """A late check runs now. One that is a little late keeps its time, so a checker knows a repeat."""
        now = self._clock()
        return at if now - at < START_WITHIN // 2 else now

    async def _send_to(self, region: str, check: StoredCheck, line: bytes, once: bool) -> int:
        """Return the time that the region was given, once nothing is left that a restart would lose."""
        if region in check.dispatched:
            if self._is_local(region):
                await self._give_up(check.id, region, INTERRUPTED)
            return max(check.at, self._clock())  # An earlier scheduler can have given it no later time.
        if once and self._is_local(region):
            # Until its time, a restart must find it not dispatched, or a booking would be lost.
            await asyncio.sleep((check.at - self._clock()) / SECOND)
        if why := await self._wait_for_checker(region, check):
            await self._give_up(check.id, region, why)
            return check.at
        if once:
            await _until_stored(partial(self._repository.mark_dispatched, check.id, region))
        check = check._replace(at=self._start_time(check.at))
        key = check.id, region
        self._answered[key] = answered = asyncio.Event()
        try:
            if refusal := await self._publish(region, check, line, once):
                await self._give_up(check.id, region, f"could not be sent: {refusal}")
            elif key in self.publish_problems or self._is_local(region):
                # The local queue ends with this process, so the stored check is the only lasting copy.
                await wait_for(answered, (over_at(check) - self._clock()) / SECOND)
        finally:
            del self._answered[key]
            self.publish_problems.pop(key, None)
        return check.at

    def _is_local(self, region: str) -> bool:
        return self._router.routes.of(region) == "local"

    async def _wait_for_checker(self, region: str, check: StoredCheck) -> str:
        """Return why the check is not sent, or an empty string as soon as it can be."""
        patience = PERSON_WAITS if check.id in self._for_now else BOOKING_WAITS
        waited = 0
        while (why := self.checker_problem(region)) and waited < patience:
            await asyncio.sleep(1)
            waited += SECOND
        return why and f"not sent, after a wait of {format_duration(patience)}: {why}"

    async def _publish(self, region: str, check: StoredCheck, line: bytes, once: bool) -> str:
        """Return why the queue certainly did not take it. After any other failure it may have."""
        key = check.id, region
        pack = message(Header(region, check.at, trigger="api", ticket=check.id), [line])
        for attempt in count(1):
            try:
                await self._router.publish(region, topic_name(region), [pack])
            except Unavailable as error:
                if error.permanent and attempt == 1:
                    return str(error)
                log.warning("cannot publish an on-demand check to %s: %s", region, error)
                self.publish_problems[key] = str(error)
                if once or self._clock() > check.at + START_WITHIN:
                    break
                await asyncio.sleep(backoff(attempt, first=0.5, longest=4))
            else:
                self.publish_problems.pop(key, None)
                break
        return ""

    async def _give_up(self, id_: str, region: str, why: str) -> None:
        await _until_stored(partial(self._repository.add_results, [OnDemandResult(id_, region, None, why)]))


async def _until_stored(write: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await write()
        except Unavailable as error:
            log.error("cannot note what became of an on-demand check: %s", error)
            await asyncio.sleep(5)


def _only_reads(line: bytes) -> bool:
    try:
        return decode_spec(line).request.only_reads
    except BadMessage:  # A newer version wrote it.
        return False


def _with_wait(line: bytes, wait: int) -> bytes:
    """Set the spec's interval, which every version of the checker takes as how late it may start."""
    return msgspec.json.encode({**msgspec.json.decode(line, type=dict[str, msgspec.Raw]), "interval": wait})
