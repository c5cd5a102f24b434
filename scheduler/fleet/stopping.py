"""Judges whether a scheduler that stops soon after its start may be hiding an outage.

A signal does not say whether a person or a supervisor sent it, so this looks at what the scheduler got done.
"""

from dataclasses import dataclass

from common.clock import SECOND, Clock
from scheduler.alerts.service import Alerts
from scheduler.conditions import KINDS, Condition
from scheduler.fleet.health import Health
from scheduler.fleet.ledger import Ledger

SETTLING = 30 * SECOND
"""Long enough to notice a region with no checker, and for a check that is due to be answered."""


@dataclass
class StopReview:
    alerts: Alerts
    health: Health
    ledger: Ledger
    clock: Clock
    local: bool
    """Whether the checkers are in this process: they check every monitor at the start, and stop first."""

    def hid_nothing(self, started: int) -> bool:
        """Whether the checks that were due have been judged, and no page or fleet alert is waiting."""
        now = self.clock()
        life = now - started
        longest_due = None if self.local or life < SETTLING else life - SETTLING
        return (
            self.alerts.is_settled(longest_due)
            and not self.ledger.overdue(now, lambda _: max(life, SETTLING))
            and not any(map(self._is_waiting, self.health.conditions()))
        )

    def _is_waiting(self, condition: Condition) -> bool:
        """Whether it can hide an outage, and the next start would begin its grace again."""
        if self.local and condition.kind == "consumer":
            return False
        policy = KINDS[condition.kind]
        return policy.hides_outages and policy.grace > 0 and not self.alerts.reported(condition.key)
