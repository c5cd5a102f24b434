"""When a message is acked, nacked or requeued. No other module of the checker settles one."""

import asyncio
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from checker.output.reporter import Reporter, rejected_row
from checker.pipeline.in_flight import DELIVERY_OVERHEAD, InFlight
from common.errors import Unavailable
from common.model.check import CheckPolicy
from common.model.packs import BadMessage, Header
from common.model.results import OnDemandResult, Receipt, Result
from common.transports.base import Delivery

log = logging.getLogger(__name__)


class AckTracker:
    """Acks a message once its checks have ended and their results are safe, or nacks it after a failure.

    Other modules say what there is to wait for, and the tracker does the counting.
    """

    def __init__(
        self,
        delivery: Delivery | None,
        header: Header,
        policy: CheckPolicy,
        in_flight: InFlight["AckTracker"],
        reporter: Reporter,
    ) -> None:
        self.delivery = delivery
        """None once it is settled, and for a check that came by no queue."""
        self.header = header
        self.policy = policy
        self._failed = self.finished = False
        self.check_bytes = 0
        """The memory of the checks that have not ended, so it is 0 once they all have."""
        self._receipt_checks = self._receipt_lateness = 0
        self._pending = 0
        """Everything else that the ack waits for."""
        self._followers: set[AckTracker] = set()
        self._in_flight = in_flight
        self._reporter = reporter
        if delivery:
            in_flight.messages.add(self)
            in_flight.add_bytes(len(delivery.data) + DELIVERY_OVERHEAD)

    @contextmanager
    def reading(self, data: bytes) -> Iterator[None]:
        """Hold the ack while the block parses the message. A bad one is dead-lettered; no error gets out."""
        self._pending += 1
        try:
            yield
        except BadMessage as bad:
            self.dead_letter(data, str(bad))
        except Exception as error:
            # The error's own text is left out, since it may quote the message.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("reading a message failed unexpectedly with %s\n%s", type(error).__name__, where)
            self._failed = True
        self._done()

    def wait_for_checks(self, size: int) -> None:
        """Wait until `checks_ended` has been told of this many bytes of checks."""
        self.check_bytes += size
        if self.delivery:
            self._in_flight.add_bytes(size)

    def checks_ended(self, size: int) -> None:
        self.check_bytes -= size
        if self.delivery:
            self._in_flight.add_bytes(-size)
        if self.check_bytes:
            return
        if not self._pending:
            self._finish()
        elif self._in_flight.crowded and self._reporter.stuck and self.policy.scheduled and not self._failed:
            # Packs that wait for rows must not stop new ones. Its checks still count only once written.
            self._settle()

    def store_row(self, line: bytes, monitor_id: str = "", *, expendable: bool = False) -> None:
        """Write a row, and wait until it is safe. With `monitor_id`, then confirm it to the scheduler."""
        if not (rows := self._reporter.rows):
            return
        if self.policy.reply_to == "scheduler":
            # The reply holds the row too, and a redelivery would repeat the request.
            rows.add(line, _UnawaitedRow(self, "", expendable))
        else:
            self._pending += 1
            rows.add(line, _PendingRow(self, sys.intern(monitor_id), expendable))

    def reply(self, result: Result) -> None:
        """Send the scheduler the result that it asked for, and wait until that is safe."""
        reply = OnDemandResult(self.header.ticket, self.header.region, result.row, result.problem)
        self.wait_for(self._reporter.spawn(self._reporter.save_result(self.delivery, reply)))

    def dead_letter(self, data: bytes, reason: str) -> None:
        """Store all or part of the message as a dead letter. The message fails if that cannot be done."""
        log.warning("moving to the dead letters: %s", reason)
        if self.delivery:
            self.wait_for(self._reporter.spawn(self._store_dead_letter(self.delivery, data, reason)))

    def wait_for(self, work: asyncio.Future[None]) -> None:
        self._pending += 1
        work.add_done_callback(lambda _: self._done(failed=work.cancelled() or bool(work.exception())))

    def follow(self, first: "AckTracker") -> None:
        """Wait for another message that holds one of the same checks, and fail if it does."""
        if not first.finished and first is not self and self not in first._followers:
            first._followers.add(self)
            self._pending += 1

    def count_for_receipt(self, lateness: int) -> None:
        """Count a preflight check in the receipt that follows the ack."""
        self._receipt_checks += 1
        self._receipt_lateness = max(self._receipt_lateness, lateness)

    def fail(self) -> None:
        """Nack the message, once there is nothing more to wait for."""
        self._failed = True

    def requeue(self) -> None:
        """Return the message to its queue now, without spending a delivery attempt."""
        self._failed = True
        if delivery := self._release():
            delivery.nack(at_once=True)

    async def _store_dead_letter(self, delivery: Delivery, data: bytes, reason: str) -> None:
        try:
            await delivery.dead_letter(data, reason)
            return
        except Unavailable as error:
            log.error("cannot store a dead letter, so its message stays in its queue: %s", error)
        except Exception:
            log.exception("storing a dead letter failed unexpectedly")
        self._failed = True

    def _done(self, *, failed: bool = False) -> None:
        self._failed |= failed
        self._pending -= 1
        if not (self._pending or self.check_bytes):
            self._finish()

    def _finish(self) -> None:
        self.finished = True
        self._settle()
        while self._followers:
            self._followers.pop()._done(failed=self._failed)

    def _settle(self) -> None:
        if not (delivery := self._release()):
            return
        if self._failed:
            self._in_flight.nacks += not self._in_flight.leaving
            delivery.nack(at_once=self._in_flight.leaving)
            return
        delivery.ack()
        if checks := self._receipt_checks:
            receipt = Receipt(
                self.header.ticket, delivery.topic, checks, self._receipt_lateness, delivery.attempt
            )
            self._reporter.tell(receipt)

    def _release(self) -> Delivery | None:
        delivery, self.delivery = self.delivery, None
        if delivery:
            self._in_flight.messages.remove(self)
            self._in_flight.add_bytes(-len(delivery.data) - DELIVERY_OVERHEAD - self.check_bytes)
        return delivery


class CallerTracker(AckTracker):
    """Answers a waiting caller at the moment when a message would be acked."""

    def __init__(
        self, header: Header, policy: CheckPolicy, in_flight: InFlight[AckTracker], reporter: Reporter
    ) -> None:
        super().__init__(None, header, policy, in_flight, reporter)
        self._result = Result("missed", None, "this check has been run already")
        self._sink_is_stuck = policy.stored and reporter.stuck
        self._answered = asyncio.Event()

    async def result(self) -> Result:
        await self._answered.wait()
        if not self.finished and self.policy.scheduled:
            raise Unavailable("the check ran, but its row is waiting because the sink is not taking rows")
        if self._failed:
            raise Unavailable("the check could not be completed here")
        return self._result

    def reply(self, result: Result) -> None:
        self._result = result
        if self._sink_is_stuck:
            self._answered.set()

    def _finish(self) -> None:
        super()._finish()
        self._answered.set()


class _PendingRow:
    """Tells a tracker what became of one of its rows in the writer's buffer."""

    __slots__ = ("_monitor_id", "_tracker", "expendable")

    def __init__(self, tracker: AckTracker, monitor_id: str, expendable: bool) -> None:
        self._tracker = tracker
        self._monitor_id = monitor_id
        self.expendable = expendable

    def written(self) -> None:
        tracker = self._tracker
        if self._monitor_id:
            tracker._reporter.note_stored(tracker.header, self._monitor_id)
        tracker._done()

    def dropped(self) -> None:
        # A waiting caller is told. A pack is acked, since another delivery could not help.
        self._tracker._done(failed=self._tracker.policy.reply_to == "caller")

    def rejected(self, line: bytes, reason: str) -> None:
        tracker, reporter = self._tracker, self._tracker._reporter

        async def save() -> None:
            await reporter.save_dead_letter(
                tracker.delivery, tracker.header.region, *rejected_row(line, reason)
            )
            self.written()

        reporter.spawn(save())


class _UnawaitedRow(_PendingRow):
    """A row that holds up no ack. It still becomes a dead letter if the sink rejects it."""

    __slots__ = ()

    def written(self) -> None:
        """Do nothing, since nothing waits for it."""

    dropped = written
