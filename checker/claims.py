"""What the checker owes for each delivery, and which checks it has already taken on."""

import sys
from collections.abc import Callable

from checker.attempts import Result
from common.packs import ROW_MAGIC, Header
from common.spec import Spec
from common.transports.base import Delivery


class Claim:
    """A delivery is settled only when it is owed nothing: every row written, every bad part set aside."""

    __slots__ = (
        "_followers",
        "_on_finish",
        "_owed",
        "_rejected",
        "_set_aside",
        "checks",
        "delivery",
        "failed",
        "finished",
        "header",
        "lateness",
        "on_result",
        "stores_rows",
    )

    def __init__(
        self,
        delivery: Delivery | None,
        header: Header,
        on_finish: Callable[["Claim"], None],
        set_aside: Callable[["Claim", bytes, str], None],
    ) -> None:
        self.delivery = delivery
        """None for a check that was asked for directly, and once the delivery is settled."""
        self.header = header
        self.stores_rows = header.trigger != "api" or not header.ticket
        self.on_result: Callable[[Result], None] | None = None
        self.checks = self.lateness = 0
        self.failed = self.finished = False
        self._owed = 1  # until its creator has listed all the rest
        self._followers: set[Claim] = set()
        self._rejected: dict[bytes, str] = {}
        """Rows that the sink refused, with its reasons, until all are known to be dead letters."""
        self._on_finish = on_finish
        self._set_aside = set_aside

    def owe(self) -> None:
        self._owed += 1

    def paid(self, *, failed: bool = False) -> None:
        self.failed |= failed
        self._owed -= 1
        if self._owed:
            return
        self.finished = True
        if not self.failed:
            self._rejected.clear()
        self._on_finish(self)
        while self._followers:
            self._followers.pop().paid(failed=self.failed)

    def follow(self, first: "Claim") -> None:
        """Wait for the claim that is running a check which this one holds too."""
        if first.finished:
            # It will not be probed again, so what the first could not set aside falls to this one.
            for line, reason in first._rejected.items():
                self._set_row_aside(line, reason)
        elif first is not self and self not in first._followers:
            first._followers.add(self)
            self.owe()

    def written(self) -> None:
        self.paid()

    def rejected(self, line: bytes, reason: str) -> None:
        self._set_row_aside(line, reason)
        self.paid()

    def _set_row_aside(self, line: bytes, reason: str) -> None:
        if line not in self._rejected:
            self._rejected[line] = reason
            self._set_aside(self, ROW_MAGIC + line, f"the sink rejected this row: {reason}")


class Taken:
    """The claim that first took on each recent check, so that a repeat is not probed again."""

    def __init__(self) -> None:
        self._rounds: dict[tuple[int, int, str], dict[str, Claim]] = {}

    def first(self, spec: Spec, claim: Claim) -> Claim | None:
        """The earlier claim on this check. If there is none, `claim` now has it."""
        claims = self._rounds.setdefault(self._key(spec, claim.header), {})
        if (earlier := claims.get(spec.id)) is None:
            claims[sys.intern(spec.id)] = claim
        return earlier

    def give_up(self, spec: Spec, claim: Claim) -> None:
        self._rounds.get(self._key(spec, claim.header), {}).pop(spec.id, None)

    def forget(self, now: int) -> None:
        """Drop rounds so old that a repeat would be missed anyway, unless they still have rows to write."""
        for key, claims in list(self._rounds.items()):
            cron_timestamp, interval, _ = key
            if now > cron_timestamp + 2 * interval and all(claim.finished for claim in claims.values()):
                del self._rounds[key]

    def __len__(self) -> int:
        return sum(map(len, self._rounds.values()))

    @staticmethod
    def _key(spec: Spec, header: Header) -> tuple[int, int, str]:
        return header.cron_timestamp, spec.interval, header.ticket
