"""Keeps a tracker in step with the configuration and the clock, and replaces it when it must start over."""

from collections.abc import Callable, Mapping

from common.clock import MINUTE, SECOND, Clock
from scheduler.alerts.evaluate.tracker import Tracker
from scheduler.config.model import Config
from scheduler.history.availability.service import Availability
from scheduler.state.alert_types import Record

AWAY_AFTER = 30 * SECOND
"""A longer time with no sweep, or with nothing from any checker, is one in which no vote could arrive."""


class Evaluation:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        new_tracker: Callable[[int, Mapping[str, int]], Tracker],
        alerted_suspects: Callable[[], dict[str, int]],
        on_set_back: Callable[[int], None],
        availability: Availability | None,
    ) -> None:
        """`alerted_suspects` gives the regions with an open `suspected` alert, and since when."""
        self.config = config
        self.tracker = new_tracker(clock(), {})
        self.unclaimed: dict[str, Record] = {}
        """Records with no monitor, which an applied set that cannot be read may yet bring."""
        self.running = False
        """Whether the clock is read every second, so that a longer gap is a stall."""
        self._clock = clock
        self._new_tracker = new_tracker
        self._alerted_suspects = alerted_suspects
        self._on_set_back = on_set_back
        self._availability = availability
        self._awake_at = clock()
        self._fed_at: int | None = None

    def now(self) -> int:
        """Read the clock, and adjust the waits for a clock step, a stall or a silent feed."""
        before, now = self._awake_at, self._clock()
        self._awake_at = now
        stalled, set_back = self.running and now - before > AWAY_AFTER, now < before - MINUTE
        if stalled:
            self.tracker.postpone(now - before, now)
        elif set_back:
            self._on_set_back(now)
            self.restart(self.tracker.records(), now)
        if self._fed_at and (stalled or set_back):
            self._fed_at += now - before
        if self._fed_at and now - self._fed_at > AWAY_AFTER:
            self.tracker.heard_until = self._fed_at + AWAY_AFTER
        return now

    def hear_feed(self) -> None:
        now = self.now()
        self.tracker.heard_until = None
        if self._fed_at and (silence := now - self._fed_at - AWAY_AFTER) > 0:
            self.tracker.postpone(silence, now)
        self._fed_at = now

    def restart(self, records: dict[str, Record], now: int) -> None:
        suspected = self._alerted_suspects() | self.tracker.outliers.suspected()
        silences, self.tracker = self.tracker.silences, self._new_tracker(now, suspected)
        self.tracker.silences = silences
        self.configure(records, now)

    def configure(self, records: dict[str, Record], now: int) -> None:
        """While a set cannot be read, an absent monitor may not have been removed, so its record waits."""
        config, records = self.config, self.unclaimed | records
        absent = () if config.complete else records.keys() - config.monitors.keys()
        self.unclaimed = {key: records.pop(key) for key in absent}
        if self._availability:
            self._availability.recorder.configure(config, now)
        self.tracker.configure(config.monitors, now, records)

    def records(self) -> dict[str, Record]:
        return self.unclaimed | self.tracker.records()

    def replace_records(self, records: dict[str, Record], now: int) -> None:
        for key in records.keys() & self.tracker.monitors.keys():
            self.tracker.replace_record(key, records.pop(key), now)
        if records:
            self.configure(records, now)

    def is_held(self, monitor_id: str) -> bool:
        if (monitor := self.config.monitors.get(monitor_id)) is None:
            return False
        now, schedule = self._clock(), monitor.schedule
        return bool(
            self.tracker.silences.covering(monitor, now) or (schedule and schedule.in_maintenance(now))
        )

    def is_released(self, monitor_id: str) -> bool:
        """Whether its parked alerts may go: its hold is over, and a check has confirmed its incident."""
        if (tracked := self.tracker.monitors.get(monitor_id)) is None:
            return self.config.complete
        record = tracked.state.record
        return not (record.silenced or record.suspended or record.page_owed or self.is_held(monitor_id))
