"""A check, and how it is treated by how it was asked for. No other checker code branches on `trigger`."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from common.clock import DAY
from common.model.packs import Header
from common.model.results import Trigger
from common.model.spec import Spec


class CheckPolicy(Struct, frozen=True, gc=False):
    trigger: Trigger
    scheduled: bool = False
    """It has a verdict, counts in metrics, and takes its turn for a slot. Any other check goes first."""
    on_demand: bool = False
    """It starts without pacing, and its row has an excerpt of the body even if it passes."""
    preflight: bool = False
    """It touches no target, and the scheduler gets a receipt for its pack."""
    stored: bool = True
    can_be_late: bool = True
    """It is missed if it repeats an earlier check, or if its patience has run out when it starts."""
    patience: int | None = None
    """How long it may wait to start, in ms. None means the monitor's interval."""
    reply_to: Literal["caller", "scheduler"] | None = None
    """Who gets the whole result."""
    whole_body: bool = False
    """Its row has the whole body in place of an excerpt. Such a row is never stored."""


SCHEDULED = CheckPolicy("cron", scheduled=True)
ON_DEMAND = CheckPolicy("api", on_demand=True)
PING = replace(ON_DEMAND, stored=False, can_be_late=False, reply_to="caller", whole_body=True)
"""For openstatus's `/ping`, whose client runs the assertions itself."""
COMMAND = replace(ON_DEMAND, stored=False, can_be_late=False, patience=DAY, reply_to="caller")
"""For the command line, where there is no next check to make way for."""
_BY_TRIGGER = {"cron": SCHEDULED, "api": ON_DEMAND, "preflight": CheckPolicy("preflight", preflight=True)}


class Check(Struct, frozen=True, gc=False):
    """One monitor, in one region, at one cronTimestamp."""

    spec: Spec
    region: str
    cron_timestamp: int
    policy: CheckPolicy = SCHEDULED

    @property
    def patience(self) -> int:
        """How long an attempt may wait to start, in ms."""
        return self.policy.patience or self.spec.interval


def message_policy(header: Header) -> CheckPolicy:
    """For the checks of a queue message."""
    policy = _BY_TRIGGER[header.trigger]
    return replace(policy, reply_to="scheduler") if policy.on_demand and header.ticket else policy


def caller_policy(trigger: Trigger, *, stored: bool) -> CheckPolicy:
    """For a check whose caller is waiting. An on-demand one runs however old its cronTimestamp is."""
    policy = _BY_TRIGGER[trigger]
    return replace(policy, stored=stored, can_be_late=policy.scheduled, reply_to="caller")
