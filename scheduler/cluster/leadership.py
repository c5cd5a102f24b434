"""One scheduler's time as the leader: it renews the lease, and closes the gate when the lease is in doubt."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from common.clock import SECOND, Clock
from common.errors import BadInput
from common.tasks import running
from scheduler.state.base import Database
from scheduler.state.lease import Lease, LostLease


class Leadership:
    """Begin one with `leading`."""

    def __init__(self, lease: Lease, clock: Clock) -> None:
        self.fenced = lease.fenced
        self._lease = lease
        self.epoch = lease.epoch or 0
        self._clock = clock
        self._now = asyncio.get_running_loop().time
        self._awake_at, self._awake_by_clock = lease.renewed_at, clock()
        self._woke_at = -math.inf

    @property
    def lost(self) -> bool:
        return self._lease.epoch != self.epoch

    def may_act(self) -> bool:
        """False after a stall in which a standby could have taken over, until a renewal shows that none did.

        If the database is away, a successor has a whole term in which to say so. Then the work goes on,
        because a repeated page is better than none.
        """
        now, lease = self._note_awake(), self._lease
        return not self.lost and (lease.renewed_at > self._woke_at or now - self._woke_at > lease.term)

    async def gate(self) -> None:
        while not self.may_act():
            # `asyncio.wait_for` can swallow a cancellation, and the caller would then wait here for good.
            if self.lost and (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            await asyncio.sleep(self._lease.term / 64)

    async def watch(self) -> None:
        """Keep track of stalls. Raises LostLease."""
        while not self.lost:
            self._note_awake()
            await asyncio.sleep(self._lease.term / 32)
        raise LostLease

    def _note_awake(self) -> float:
        # The loop's clock stands still while a machine is suspended, and the wall clock can be set back.
        now, by_clock = self._now(), self._clock()
        if max(now - self._awake_at, (by_clock - self._awake_by_clock) / SECOND) > self._lease.term / 2:
            self._woke_at = now
        self._awake_at, self._awake_by_clock = now, by_clock
        return now


def fenced(db: Database, leadership: Leadership | None) -> Database:
    """Return `db` with writes that fail once the leadership is over. SQLite has no leader and no fence."""
    return leadership.fenced(db) if leadership else db


@asynccontextmanager
async def leading(lease: Lease, clock: Clock) -> AsyncIterator[Leadership]:
    """Keep a lease that was just won, and release it however the block ends.

    If the lease is lost, the block is cancelled and raises LostLease.
    """
    leadership = Leadership(lease, clock)
    try:
        async with running(lease.keep(), leadership.watch()):
            yield leadership
    finally:
        if not leadership.lost:
            await lease.release()


async def acquire_unless_led(lease: Lease) -> None:
    """Take the lease for a process that cannot stand by. Raises BadInput."""
    try:
        await asyncio.wait_for(lease.acquire(), 1.5 * lease.term)
    except TimeoutError:
        if lease.seen:
            raise BadInput("another scheduler leads on this DATABASE_URL; stop it first") from None
        raise BadInput("PostgreSQL cannot be reached, and another scheduler may be leading") from None
