"""What is known of each region: its accounts, its checkers, and what is wrong with it."""

from collections.abc import Iterable

import msgspec

from common.clock import MINUTE, SECOND, Clock, floor, format_duration
from common.errors import BadInput
from common.results import Heartbeat, SinkHealth
from common.transports.base import region_topics
from scheduler.ledger import Account, Ledger
from scheduler.routing import Router
from scheduler.ticker import Ticker

GONE_AFTER = 20 * SECOND
"""A checker that has sent no heartbeat for this long no longer counts as live."""
FORGET_AFTER = 10 * MINUTE
SILENT_AFTER = 2 * MINUTE
FAILING_AFTER = MINUTE
PUBLISH_FAILING_AFTER = 20 * SECOND
BACKLOG_AFTER = 3 * MINUTE
LONGEST_CATCH_UP = 4 * MINUTE
"""Less than the time for which the alerts presume that an earlier trouble lasts."""
NEWS_FOR = 10 * MINUTE
"""How long a single event, such as a rejected row, is held up as trouble."""
MAX_CHECKERS = 5000


class CheckerStatus(msgspec.Struct, rename="camel"):
    id: str
    last_seen: int
    live: bool
    transports: dict[str, str]
    sink: SinkHealth
    sleeping: int
    active: int
    nacks: int
    simulated: bool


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
    """A sentence for each kind of trouble: silent, consumer, publish, backlog, sink, rejected."""


class FleetStatus(msgspec.Struct, rename="camel"):
    now: int
    since: int
    transport: str
    regions: list[RegionStatus]
    minutes: list[Account]
    dead_letters: int
    problems: list[str]
    """Trouble that belongs to no region."""


class Fleet:
    def __init__(self, ledger: Ledger, router: Router, ticker: Ticker, clock: Clock) -> None:
        self._ledger = ledger
        self._router = router
        self._ticker = ticker
        self._clock = clock
        self._checkers: dict[str, dict[str, CheckerStatus]] = {}
        self._last_seen: dict[str, int] = {}
        self._watched_since: dict[str, int] = {}
        """For each region of the monitor file, since when it has had the chance to report."""
        self._rejected_at: dict[str, int] = {}

    @property
    def regions(self) -> list[str]:
        """Those that the monitor file names, and any other in which a checker is live."""
        return sorted({*self._watched_since, *filter(self.live, self._checkers)})

    def refuse_unknown(self, regions: Iterable[str]) -> None:
        known = self.regions
        if unknown := set(regions).difference(known):
            raise BadInput(f"unknown region {min(unknown)!r}; this fleet has {', '.join(known) or 'none'}")

    def expect(self, regions: list[str]) -> None:
        self._watched_since = {region: self._watched_since.get(region, self._clock()) for region in regions}

    def watch_afresh(self) -> None:
        """Hold against no region the time in which the scheduler was not listening."""
        self._watched_since = dict.fromkeys(self._watched_since, self._clock())

    def hear(self, beat: Heartbeat) -> None:
        now = self._clock()
        if beat.region in self._watched_since and self._quiet(beat.region, now) > SILENT_AFTER:
            self._watched_since[beat.region] = now
        self._last_seen[beat.region] = now
        known = self._checkers.get(beat.region, {})
        before = known.get(beat.checker_id)
        if before and beat.sink.rejected > before.sink.rejected:
            self._rejected_at[beat.region] = now
        checkers = {c.id: c for c in list(known.values())[-MAX_CHECKERS:] if now - c.last_seen < FORGET_AFTER}
        checkers[beat.checker_id] = CheckerStatus(
            id=beat.checker_id,
            last_seen=now,
            live=True,
            transports=beat.transports,
            sink=beat.sink,
            sleeping=beat.sleeping,
            active=beat.active,
            nacks=beat.nacks,
            simulated=beat.simulated,
        )
        if beat.leaving:
            del checkers[beat.checker_id]
        self._checkers[beat.region] = checkers

    def checkers(self, region: str) -> list[CheckerStatus]:
        now = self._clock()
        return [
            msgspec.structs.replace(checker, live=now - checker.last_seen < GONE_AFTER)
            for checker in self._checkers.get(region, {}).values()
            if now - checker.last_seen < FORGET_AFTER
        ]

    def live(self, region: str) -> list[CheckerStatus]:
        return [checker for checker in self.checkers(region) if checker.live]

    def consumer_problem(self, region: str, transport: str) -> str:
        """Why nothing would take this region's checks from this transport, or an empty string."""
        if not (live := self.live(region)):
            return f"no checker is running in {region}"
        if transport == "cloudtasks":
            return ""  # every checker takes pushes
        states = [checker.transports[transport] for checker in live if transport in checker.transports]
        if not states:
            return (
                f"no checker in {region} pulls from {transport}; set {transport.upper()}_ENABLED=true there"
            )
        return f"{region} cannot pull from {transport}: {states[0]}" if all(states) else ""

    async def status(self, minutes: int, dead_letters: int, problems: list[str]) -> FleetStatus:
        now = self._clock()
        since = floor(now, MINUTE) - (minutes - 1) * MINUTE
        totals = {account.region: account for account in await self._ledger.accounts(since, "region")}
        by_minute = await self._ledger.accounts(since, "minute")
        return FleetStatus(
            now, since, str(self._router.routes), self.survey(totals), by_minute, dead_letters, problems
        )

    def survey(self, totals: dict[str, Account]) -> list[RegionStatus]:
        now = self._clock()
        unfinished = self._ledger.oldest_unfinished(now)
        statuses = []
        for region in sorted({*self.regions, *totals}):
            due, monitor_id = unfinished.get(region, (None, None))
            statuses.append(
                RegionStatus(
                    region=region,
                    transport=self._router.routes.of(region),
                    account=totals.get(region, Account(region, now)),
                    last_seen=self._last_seen.get(region),
                    oldest_unfinished=due,
                    oldest_unfinished_monitor=monitor_id,
                    checkers=self.checkers(region),
                    problems=self._problems(region, due, now) if region in self._watched_since else {},
                )
            )
        return statuses

    def _quiet(self, region: str, now: int) -> int:
        return now - max(self._last_seen.get(region, 0), self._watched_since[region])

    def _problems(self, region: str, oldest_due: int | None, now: int) -> dict[str, str]:
        problems = {}
        quiet, watched = self._quiet(region, now), now - self._watched_since[region]
        if quiet > SILENT_AFTER:
            problems["silent"] = f"{region} has been silent for {_about(quiet)}"
        elif (quiet > GONE_AFTER or region in self._last_seen) and (
            why := self.consumer_problem(region, self._router.routes.of(region))
        ):
            problems["consumer"] = why
        for topic in region_topics(region):
            since, why = self._ticker.failing.get(topic, (now, ""))
            if min(now - since, watched) > PUBLISH_FAILING_AFTER:
                problems["publish"] = f"cannot publish to {topic}: {why}"
        longest = self._ticker.planner.longest_check
        catching_up = watched < min(MINUTE + longest, LONGEST_CATCH_UP)
        if oldest_due and now - oldest_due > BACKLOG_AFTER + longest and not catching_up:
            problems["backlog"] = f"{region} has a check that is {_about(now - oldest_due)} overdue"
        for checker in self.live(region):
            since = checker.sink.failing_since or now
            if min(now - since, watched) > FAILING_AFTER:
                problems["sink"] = (
                    f"{region} has written no rows for {_about(now - since)}: {checker.sink.problem}"
                )
        if now - self._rejected_at.get(region, 0) < NEWS_FOR:
            problems["rejected"] = f"the sink has rejected or quarantined rows from {region}"
        return problems


def _about(ms: int) -> str:
    return format_duration(floor(ms, SECOND))
