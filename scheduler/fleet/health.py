"""The one list of health conditions, the fleet alerts that they cause, and the heartbeat."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from common.clock import MINUTE, SECOND, Clock
from common.words import counted
from scheduler.alerts.service import Alerts
from scheduler.conditions import KINDS, STATE_FILE, Condition
from scheduler.config.model import Monitor
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.paging import NAMED_MONITORS, Outlook, Paging, would_page
from scheduler.fleet.regions import RegionHealth
from scheduler.state.base import Dialect

log = logging.getLogger(__name__)

ALERT_EVERY_SECONDS = 5
AWAY_AFTER = 30 * SECOND
"""A longer gap between alert runs means that the scheduler slept or stalled, or its clock was set."""
DELIVERY_TIME = 20 * SECOND
"""How long a fleet alert may take to arrive before it counts as unheard."""
IDLE_AFTER = MINUTE
"""How long a region with a condition must have probed nothing to count as checking nothing."""
EFFECTS_LAST = 4 * MINUTE
"""How long a condition that was alerted goes on explaining its effects, once it has cleared."""
_STATE_DATABASE = {
    "sqlite": (STATE_FILE, "free or repair the disk that holds DATA_DIR"),
    "postgres": ("PostgreSQL", "see that it is running, can be reached and has room"),
}

Source = Callable[[], Iterable[Condition]]


class Health:
    def __init__(
        self,
        sources: Sequence[Source],
        fleet: Fleet,
        regions: RegionHealth,
        alerts: Alerts,
        clock: Clock,
        dialect: Dialect,
    ) -> None:
        self.sources = [self._own_conditions, *sources, regions.conditions, alerts.conditions]
        self._dialect = dialect
        self._fleet = fleet
        self.regions = regions
        self._alerts = alerts
        self._clock = clock
        self._listed_at = self._last_run_at = clock()
        self._heartbeat_due = False
        self._heartbeat_error = ""
        self._first_seen: dict[str, int] = {}
        self._started: dict[str, int] = {}
        self._alerted: dict[str, tuple[Condition, int]] = {}
        """The conditions that were alerted lately, and when each was last true."""
        self._unable_to_vote_at: dict[str, int] = {}
        """When each region last had a condition that keeps it from voting."""

    def conditions(self) -> list[Condition]:
        """Everything that is wrong with farcheck now, causes before their effects."""
        now = self._listed_at = self._clock()
        conditions = list({c.key: c for source in self.sources for c in source()}.values())
        for condition in conditions:
            if KINDS[condition.kind].stops_votes:
                regions = [condition.subject] if condition.subject else self._fleet.expected
                self._unable_to_vote_at |= dict.fromkeys(regions, now)
        conditions += self._unchecked(conditions, now)
        self._first_seen = {c.key: min(now, self._first_seen.get(c.key, now)) for c in conditions}
        self._started = {c.key: min(c.since, self._started.get(c.key, now)) for c in conditions}
        order = list(KINDS)
        conditions.sort(key=lambda condition: (order.index(condition.kind), condition.subject))
        return [replace(condition, since=self._started[condition.key]) for condition in conditions]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(ALERT_EVERY_SECONDS)
            await self.alert()

    async def request_heartbeat(self) -> None:
        """Send one heartbeat, now or as soon as a dead target would be paged. Each tick calls this."""
        self._heartbeat_due = True
        await self._send_heartbeat()

    async def alert(self) -> None:
        """Send the fleet alerts and recoveries that are due, and a heartbeat that was held back."""
        before, self._last_run_at = self._last_run_at, self._clock()
        if abs(self._last_run_at - before) > AWAY_AFTER:
            self.regions.restart_timers()
            self._alerts.presume_conditions()
            self._unable_to_vote_at = {
                key: min(at, self._last_run_at) for key, at in self._unable_to_vote_at.items()
            }
        self.regions.count_lost_checks()
        conditions = self.conditions()
        due, now = self._due(conditions, 0), self._listed_at
        self._alerted = {
            key: seen for key, seen in self._alerted.items() if 0 <= now - seen[1] < EFFECTS_LAST
        }
        self._alerted |= {condition.key: (condition, now) for condition in due}
        await self._alerts.set_conditions(due, lasting={c.key for c in conditions} - {c.key for c in due})
        if why := await self._send_heartbeat():
            log.warning("a dead target might not be paged, so no heartbeat is sent: %s", why)

    def why_not_ready(self) -> list[str]:
        """Regions are left out: a proxy that routes by readiness would cut their checkers off for good."""
        conditions = self.conditions()
        problems = [c.cause for c in conditions if c.kind in ("tick", "unwritable")]
        return [*problems, "no alert channel works"] if self._cannot_notify(conditions) else problems

    def why_not_paging(self, conditions: list[Condition]) -> str:
        """Why a dead target might go unnoticed now. Empty if it would be paged, or if people know why not."""
        if stopped := next((c for c in self._due(conditions, 0) if c.kind == "tick"), None):
            return stopped.cause
        if self._cannot_notify(conditions):
            return "no alert channel works"
        if self._fleet.expected and all(map(self._runs_no_checks, self._fleet.expected)):
            return "no region is running checks"
        for condition in self._due(conditions, DELIVERY_TIME):
            if KINDS[condition.kind].hides_outages and not self._alerts.reported(condition.key):
                return f"no channel has been told that {condition.cause}"
        return ""

    async def paging(self, conditions: list[Condition], heartbeat_held: str) -> Paging:
        outlook = Outlook(self._clock(), conditions, self.regions.stopped(), heartbeat_held)
        return await would_page(self._alerts, outlook)

    async def _send_heartbeat(self) -> str:
        """Send the heartbeat if one is due. Returns why it is held back, if it is."""
        why = self.why_not_paging(self.conditions()) if self._heartbeat_due else ""
        if self._heartbeat_due and not why:
            self._heartbeat_due = False
            self._heartbeat_error = await self._alerts.heartbeat()
        return why

    def _own_conditions(self) -> Iterator[Condition]:
        if self._heartbeat_error:
            cause = f"the heartbeat URL cannot be reached: {self._heartbeat_error}"
            yield Condition("heartbeat", "", self._clock(), cause, "correct `fleet.heartbeat`")
        if problem := self._alerts.disk_problem():
            cause = f"alerts are sent but not recorded: {problem}"
            subject, remedy = _STATE_DATABASE[self._dialect]
            yield Condition("unwritable", subject, self._clock(), cause, remedy)

    def _cannot_notify(self, conditions: list[Condition]) -> bool:
        """Whether every channel is failing, and for longer than a hiccup."""
        return not self._alerts.can_notify() and any(c.kind == "channel" for c in self._due(conditions, 0))

    def _due(self, conditions: list[Condition], margin: int) -> list[Condition]:
        """Those that have outlasted their grace by this margin, and that no other condition explains."""
        now, causes = self._listed_at, [*conditions, *(alerted for alerted, _ in self._alerted.values())]
        return [
            condition
            for condition in conditions
            if now - self._first_seen[condition.key] >= self._grace(condition) + margin
            and not any(map(condition.is_explained_by, causes))
        ]

    def _grace(self, condition: Condition) -> int:
        """A region with no checker at all is reported when it turns silent, which outlasts a deployment."""
        absent = condition.kind == "consumer" and not self._fleet.live(condition.subject)
        return 5 * MINUTE if absent else KINDS[condition.kind].grace

    def _runs_no_checks(self, region: str) -> bool:
        if not self.regions.has_consumer(region):
            return True
        now = self._listed_at
        return (
            self._unable_to_vote_at.get(region) == now and now - self.regions.last_probed(region) > IDLE_AFTER
        )

    def _unchecked(self, others: list[Condition], now: int) -> list[Condition]:
        """A condition for the monitors that have had no verdict, if no other condition explains why."""
        partly = {c.subject for c in others if c.kind in ("route", "refused")}
        unexplained = [
            (since, monitor.id)
            for monitor, since in self._alerts.unchecked()
            if not self._is_explained(monitor, partly, now)
        ]
        if not unexplained:
            return []
        names = ", ".join(name for _, name in sorted(unexplained)[:NAMED_MONITORS])
        more = ", and others" if len(unexplained) > NAMED_MONITORS else ""
        cause = f"{counted(len(unexplained), 'monitor')} got no verdict in time: {names}{more}"
        remedy = "see what each region last said on the monitor's page, and look at the checkers' logs"
        return [Condition("unchecked", "", min(unexplained)[0], cause, remedy)]

    def _is_explained(self, monitor: Monitor, partly: set[str], now: int) -> bool:
        """Whether known conditions left it too few regions. `partly` are those that skip some monitors."""
        spec = monitor.spec
        not_rechecked_after = now - spec.interval - spec.timeout * spec.attempts - MINUTE
        able = {r for r in monitor.regions if self._unable_to_vote_at.get(r, 0) < not_rechecked_after}
        if able & partly:
            able -= partly & self._alerts.state(monitor.id).not_run_in()
        return len(able) < (monitor.alert.quorum or 1)
