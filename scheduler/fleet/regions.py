"""Works out what is wrong with each region, from its heartbeats, its verdicts and its accounts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from common.clock import MINUTE, SECOND, Clock, floor, format_duration
from common.model.results import Heartbeat, Verdict
from common.transports.base import region_topics
from scheduler.conditions import NEWS_FOR, Condition
from scheduler.config.model import Config, Monitor
from scheduler.fleet.checkers import GONE_AFTER, Fleet
from scheduler.fleet.ledger import Ledger, Unfinished
from scheduler.fleet.misses import Misses
from scheduler.fleet.overdue import count_overdue
from scheduler.fleet.routing import Router

SILENT_AFTER = 2 * MINUTE
SINK_FAILING_AFTER = MINUTE
PUBLISH_FAILING_AFTER = 20 * SECOND
BACKLOG_AFTER = 3 * MINUTE
LONGEST_CATCH_UP = 4 * MINUTE
"""Less than the time for which the alerts presume that an earlier condition lasts."""
MAX_CLOCK_OFFSET = 20 * SECOND
"""A checker that is further ahead begins to miss the checks of 30 s monitors."""

_PROBED = ("success", "degraded", "error")
_LOST = "they were published and never heard of"
_SET_THE_CLOCK = "set the wrong clock, and keep it right with NTP"


class TimeLimits(Protocol):
    @property
    def longest_check(self) -> int: ...

    @property
    def patience(self) -> int: ...


class RegionHealth:
    def __init__(
        self, fleet: Fleet, ledger: Ledger, router: Router, limits: TimeLimits, clock: Clock
    ) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._router = router
        self._limits = limits
        self._clock = clock
        self._monitors: Mapping[str, Monitor] = {}
        self._misses: dict[str, Misses] = {}
        self._expected_since: dict[str, int] = {}
        """For each region of the monitor file, since when it has had the chance to report."""

    def configure(self, config: Config) -> None:
        regions = self._fleet.expected = config.regions
        self._monitors = config.monitors
        self._expected_since = {region: self._expected_since.get(region, self._clock()) for region in regions}
        self._misses = {region: self._misses.get(region) or Misses(region) for region in regions}

    def restart_timers(self) -> None:
        """Restart each region's timers, after a time in which the scheduler was not listening."""
        self._expected_since = dict.fromkeys(self._expected_since, self._clock())

    def hear(self, beat: Heartbeat) -> None:
        now = self._clock()
        if beat.region in self._expected_since and self._quiet(beat.region, now) > SILENT_AFTER:
            self._expected_since[beat.region] = now  # it gets time to clear its backlog
        self._fleet.hear(beat)

    def record(self, verdicts: Sequence[Verdict], counts: Counter[tuple[str, str]]) -> None:
        """`counts` holds the number of these verdicts for each region and outcome."""
        now = self._clock()
        for (region, outcome), count in counts.items():
            if misses := self._misses.get(region):
                misses.count(count, now, probed=outcome in _PROBED)
        for verdict in [verdict for verdict in verdicts if verdict.outcome == "missed"]:
            monitor = self._monitors.get(verdict.monitor_id)
            if monitor and (misses := self._misses.get(verdict.region)):
                misses.add(verdict, monitor.spec.interval, now)

    def count_lost_checks(self) -> None:
        """Count a check with no verdict as missed, and not as backlog, once a later one has been probed."""
        now = self._clock()
        for region, cron_timestamp, monitor_id in self._ledger.write_off_overtaken(now - BACKLOG_AFTER):
            if misses := self._misses.get(region):
                misses.count(1, now, probed=False)
                misses.add(Verdict(monitor_id, region, cron_timestamp, "missed", now, message=_LOST), 0, now)

    def last_probed(self, region: str) -> int:
        return self._misses[region].last_probed

    def has_consumer(self, region: str) -> bool:
        return not self._fleet.consumer_problem(region, self._router.routes.of(region))

    def stopped(self) -> set[str]:
        """The regions of the monitor file in which nothing takes checks."""
        return {region for region in self._expected_since if not self.has_consumer(region)}

    def overdue(self, since: int) -> Counter[tuple[str, int]]:
        """How many checks are overdue, by region and minute."""
        return count_overdue(
            self._ledger.open_batches(since), self._clock(), self._time_limit, self.stopped()
        )

    def conditions(self) -> Iterator[Condition]:
        now = self._clock()
        overdue = self._ledger.overdue(now, lambda monitor_id: BACKLOG_AFTER + self._time_limit(monitor_id))
        yield from self._clocks(now)
        for region, expected_since in self._expected_since.items():
            yield from self._presence(region, now)
            yield from self._publishing(region, expected_since, now)
            yield from self._misses[region].conditions(now)
            catching_up = now - expected_since < min(MINUTE + self._limits.longest_check, LONGEST_CATCH_UP)
            if region in overdue and not catching_up:
                yield _backlog(region, overdue[region], now)
            yield from self._writing(region, expected_since, now)

    def _time_limit(self, monitor_id: str) -> int:
        monitor = self._monitors.get(monitor_id)
        return monitor.spec.timeout * monitor.spec.attempts if monitor else self._limits.patience

    def _quiet(self, region: str, now: int) -> int:
        heard = self._fleet.last_seen.get(region, 0)
        return now - max(heard if heard <= now else 0, self._expected_since[region])

    def _clocks(self, now: int) -> Iterator[Condition]:
        """Name the scheduler's clock if several regions agree with each other and not with it."""
        offsets = {
            region: [checker.clock_offset for checker in live]
            for region in self._expected_since
            if (live := self._fleet.live(region))
        }
        every = [offset for each in offsets.values() for offset in each]
        if len(offsets) > 1 and max(every) - min(every) < MAX_CLOCK_OFFSET < min(map(abs, every)):
            cause = f"the scheduler's clock is {_offset(-every[0])} every checker's"
            yield Condition("clock", "", now, cause, _SET_THE_CLOCK)
            return
        for region, each in offsets.items():
            if abs(worst := max(each, key=abs)) > MAX_CLOCK_OFFSET:
                cause = f"the clock of a checker in {region} is {_offset(worst)} the scheduler's"
                yield Condition("clock", region, now, cause, _SET_THE_CLOCK)

    def _presence(self, region: str, now: int) -> Iterator[Condition]:
        quiet, transport = self._quiet(region, now), self._router.routes.of(region)
        remedy = f"start a checker in {region}, and see that its SCHEDULER_URL and CRON_SECRET are right"
        if quiet > SILENT_AFTER:
            cause = f"{region} has been silent for {_about(quiet)}"
            yield Condition("silent", region, now - quiet, cause, remedy)
        elif why := self._fleet.consumer_problem(region, transport):
            if self._fleet.live(region):
                remedy = f"see that the checker can reach {transport}, or `farcheck transport set` another"
                yield Condition("consumer", region, now, why, remedy)
            elif quiet > GONE_AFTER or region in self._fleet.last_seen:
                yield Condition("consumer", region, now, why, remedy)

    def _publishing(self, region: str, expected_since: int, now: int) -> Iterator[Condition]:
        for topic in region_topics(region):
            since, why = self._router.failing.get(topic, (now, ""))
            if now - max(since, expected_since) > PUBLISH_FAILING_AFTER:
                remedy = "mend the queue, run `farcheck provision`, or `farcheck transport set` another"
                yield Condition("publish", region, since, f"cannot publish to {topic}: {why}", remedy)
                return

    def _writing(self, region: str, expected_since: int, now: int) -> Iterator[Condition]:
        for checker in self._fleet.live(region):
            if failing_since := checker.sink.failing_since:
                since = failing_since - checker.clock_offset
                if now - max(since, expected_since) > SINK_FAILING_AFTER:
                    cause = f"{region} has written no rows for {_about(now - since)}: {checker.sink.problem}"
                    remedy = "mend the row store or its token; the rows that wait are then written"
                    yield Condition("sink", region, since, cause, remedy)
                    break
        if 0 <= now - (at := self._fleet.rejected_at.get(region, 0)) < NEWS_FOR:
            cause = f"the sink has rejected or quarantined rows from {region}"
            remedy = "see `farcheck dead-letters list`, the sink's quarantine table and the checker's log"
            yield Condition("rejected", region, at, cause, remedy)
        if 0 <= now - (at := self._fleet.dropped_at.get(region, 0)) < NEWS_FOR:
            cause = f"{region} has dropped rows, because its buffer is full and nothing would take them"
            yield Condition("dropped", region, at, cause, "mend the row store, or raise MAX_BUFFER_MB")


def _backlog(region: str, oldest: Unfinished, now: int) -> Condition:
    cause = f"{region} has a check that is {_about(now - oldest.due)} overdue, of {oldest.monitor_id}"
    remedy = "look at the checker's log, and at whether something else takes messages from its queue"
    return Condition("backlog", region, oldest.due, cause, remedy)


def _offset(ms: int) -> str:
    return f"{_about(abs(ms) + SECOND // 2)} {'ahead of' if ms > 0 else 'behind'}"


def _about(ms: int) -> str:
    return format_duration(floor(ms, SECOND))
