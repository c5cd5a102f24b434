"""The fleet as `farcheck status`, the fleet page and the metrics show it."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec

from common.clock import MINUTE, Clock, floor
from common.errors import Unavailable
from scheduler.alerts.model import ChannelHealth
from scheduler.conditions import KINDS, Condition
from scheduler.fleet.accounts import Account
from scheduler.fleet.checkers import CheckerStatus, Fleet
from scheduler.fleet.dead_letters import DeadLetters
from scheduler.fleet.health import Health
from scheduler.fleet.ledger import Ledger
from scheduler.fleet.letter_listing import Listing
from scheduler.fleet.paging import Paging
from scheduler.fleet.routing import Router

PLANNED_AHEAD = 2 * MINUTE
"""Later accounts than this were made while the clock was fast."""


class RegionStatus(msgspec.Struct, rename="camel"):
    region: str
    transport: str
    account: Account
    last_seen: int | None
    oldest_unfinished: int | None
    """When the oldest check that is past its time, and not yet heard of, was due."""
    oldest_unfinished_monitor: str | None
    checkers: list[CheckerStatus]
    problems: dict[str, str]
    """The cause of each of its conditions, by kind."""


class FleetStatus(msgspec.Struct, rename="camel"):
    now: int
    since: int
    transport: str
    regions: list[RegionStatus]
    minutes: list[Account]
    dead_letters: int
    problems: list[str]
    """The causes of the conditions that belong to no region."""
    conditions: list[Condition]
    not_paging: str
    """Why a dead target might go unnoticed now, which stops the heartbeat. Usually empty."""


class FleetReport(FleetStatus, rename="camel"):
    """With the answers that people want first."""

    paging: Paging
    channels: dict[str, ChannelHealth]
    newest_dead_letter: Listing | None = None
    dead_letters_since: int | None = None


def _is_regional(condition: Condition) -> bool:
    return KINDS[condition.kind].regional and bool(condition.subject)


@dataclass
class StatusReader:
    fleet: Fleet
    ledger: Ledger
    router: Router
    health: Health
    dead_letters: DeadLetters
    clock: Clock

    async def report(self, minutes: int, channels: dict[str, ChannelHealth]) -> FleetReport:
        status = await self.read(minutes)
        paging = await self.health.paging(status.conditions, status.not_paging)
        report = FleetReport(**msgspec.structs.asdict(status), paging=paging, channels=channels)
        with suppress(Unavailable):
            if status.dead_letters and (newest := await self.dead_letters.newest(1)):
                report.dead_letters_since = await self.dead_letters.oldest_at()
                report.newest_dead_letter = newest[0]
        return report

    async def read(self, minutes: int = 10) -> FleetStatus:
        with suppress(Unavailable):
            await self.dead_letters.summary()
        now, conditions = self.clock(), self.health.conditions()
        not_paging = self.health.why_not_paging(conditions)
        since = floor(now, MINUTE) - (minutes - 1) * MINUTE
        status = FleetStatus(
            now=now,
            since=since,
            transport=str(self.router.routes),
            regions=await self._regions(conditions, since, now),
            minutes=await self.ledger.accounts(since, "minute", now + PLANNED_AHEAD),
            dead_letters=self.dead_letters.count,
            problems=[condition.cause for condition in conditions if not _is_regional(condition)],
            conditions=conditions,
            not_paging=not_paging,
        )
        self._count_overdue(status)
        return status

    def _count_overdue(self, status: FleetStatus) -> None:
        overdue = self.health.regions.overdue(status.since)
        totals = {region.region: region.account for region in status.regions}
        for account in status.minutes:
            # Verdicts may have come since the account was added up.
            account.overdue = min(overdue[account.region, account.minute], account.outstanding)
            if total := totals.get(account.region):
                total.overdue += account.overdue

    async def _regions(self, conditions: list[Condition], since: int, now: int) -> list[RegionStatus]:
        totals = {a.region: a for a in await self.ledger.accounts(since, "region", now + PLANNED_AHEAD)}
        unfinished = self.ledger.oldest_unfinished(now)
        return [
            RegionStatus(
                region=region,
                transport=self.router.routes.of(region),
                account=totals.get(region, Account(region, now)),
                last_seen=self.fleet.last_seen.get(region),
                oldest_unfinished=unfinished[region].due if region in unfinished else None,
                oldest_unfinished_monitor=unfinished[region].monitor_id if region in unfinished else None,
                checkers=self.fleet.checkers(region),
                problems={c.kind: c.cause for c in conditions if _is_regional(c) and c.subject == region},
            )
            for region in sorted({*self.fleet.regions, *totals})
        ]
