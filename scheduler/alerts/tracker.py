"""Every monitor's alert state, in memory. Each change is handed to the journal as it is made."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from common.clock import HOUR
from common.results import Verdict
from scheduler.alerts.journal import Journal
from scheduler.alerts.model import Record
from scheduler.alerts.paging import drop_refusals, note_refusal, page
from scheduler.alerts.quorum import LEVELS, Round
from scheduler.alerts.suspicion import EVIDENCE_LASTS, Region
from scheduler.alerts.watch import Watch
from scheduler.config.model import Monitor

_BLANK = Record()


class Tracker:
    def __init__(self, journal: Journal, started: int, suspected: Iterable[str]) -> None:
        self.watches: dict[str, Watch] = {}
        self._journal = journal
        self._started = started
        self._regions: dict[str, Region] = {}
        self._children: dict[str, list[Watch]] = {}
        self._wakes: list[tuple[int, str]] = []
        self._failing = 0
        """The regions that failed in any round voted in since regions were last judged."""
        self._void = 0
        for name in suspected:
            self._void |= self._mask([name])
            self._regions[name].suspected_until = started + EVIDENCE_LASTS

    def suspected(self) -> set[str]:
        return {name for name, region in self._regions.items() if region.suspected_until}

    def configure(self, monitors: Mapping[str, Monitor], now: int, saved: Mapping[str, Record]) -> None:
        records = {**saved, **{key: watch.record for key, watch in self.watches.items()}}
        for key, record in records.items():
            if key not in monitors or not monitors[key].active:
                self._retire(key, record, "paused" if key in monitors else "removed", now)
        masks = {regions: self._mask(regions) for regions in {m.regions for m in monitors.values()}}
        changed = []
        self._children = defaultdict(list)
        for key, monitor in monitors.items():
            if not monitor.active:
                continue
            watch = self.watches.get(key)
            if watch is None:
                watch = self.watches[key] = Watch(
                    monitor, masks[monitor.regions], saved.get(key, _BLANK), now
                )
            if watch.monitor != monitor or watch.record is not _BLANK:
                changed.append(watch)
            watch.configure(monitor, masks[monitor.regions])
            for parent in monitor.depends_on:
                self._children[parent].append(watch)
        for watch in changed:
            if gone := watch.record.refused_in.keys() - watch.monitor.regions:
                drop_refusals(watch, gone, now, self._journal.tell)
                self._journal.save_record(watch.monitor.id, watch.record)
            self._recount(watch, now)

    def absorb(self, verdicts: Sequence[Verdict], now: int) -> tuple[list[Verdict], int]:
        """Returns the votes that dissent from their monitor's status, and how long they can matter."""
        dissent: list[Verdict] = []
        lifetime = 0
        horizon = now + HOUR  # a round from the far future would outrank every real one
        for verdict in verdicts:
            watch = self.watches.get(verdict.monitor_id)
            region = self._regions.get(verdict.region)
            if (
                not (watch and region and region.bit & watch.ballot.regions)
                or verdict.cron_timestamp > horizon
            ):
                continue
            level = LEVELS.get(verdict.outcome)
            if watch.readings.note(verdict) and (level is None or watch.record.refusal):
                self._note_refusal(watch, verdict, now)
            if level is None:
                continue
            ballot = watch.ballot
            votes = ballot.find(verdict.cron_timestamp) or self._begin(watch, verdict, now)
            if votes is None:
                continue
            if level != watch.level and not region.suspected_until:
                dissent.append(verdict)  # a repeat too: it may be here because saving the first failed
                lifetime = max(lifetime, ballot.lifetime)
            if not votes.heard & region.bit:
                region.recent.append((watch.monitor.spec.id, votes))
                if ballot.cast(votes, region.bit, level, watch.level):
                    self._review(watch, now)
                if votes.errors:
                    self._failing |= votes.errors
        return dissent, lifetime

    def sweep(self, now: int, most: int) -> bool:
        """Do what the passing of time calls for, for at most so many monitors. True if more are due."""
        self._judge_regions(now)
        for _ in range(most):
            if not self._wakes or self._wakes[0][0] > now:
                return False
            at, key = heapq.heappop(self._wakes)
            if (watch := self.watches.get(key)) and watch.wake == at:
                watch.wake = 0
                self._recount(watch, now)
        return True

    def save_healthy(self) -> None:
        """Spare a monitor that is seldom checked from being unknown for hours after a restart."""
        for key, watch in self.watches.items():
            if watch.status == "up":
                watch.record = replace(watch.record, up_since=watch.since, up_until=watch.expires)
                self._journal.save_record(key, watch.record)

    def _mask(self, names: Iterable[str]) -> int:
        mask = 0
        for name in names:
            if name not in self._regions:
                self._regions[name] = Region(1 << len(self._regions))
            mask |= self._regions[name].bit
        return mask

    def _begin(self, watch: Watch, verdict: Verdict, now: int) -> Round | None:
        due = verdict.timestamp - verdict.lateness
        votes = watch.ballot.begin(
            verdict.cron_timestamp, due, now, void=self._void, partial=due < self._started
        )
        if votes:
            self._wake_at(watch, votes.closes)
        return votes

    def _note_refusal(self, watch: Watch, verdict: Verdict, now: int) -> None:
        before = watch.record
        note_refusal(watch, verdict, now, self._journal.tell)
        if watch.record is not before:
            self._journal.save_record(watch.monitor.id, watch.record)

    def _recount(self, watch: Watch, now: int) -> None:
        watch.ballot.recount(now)
        self._review(watch, now)
        for votes in watch.ballot.rounds:
            if votes.closes > now:
                self._wake_at(watch, votes.closes)
        if watch.ballot.rounds:
            self._wake_at(watch, max(map(watch.ballot.expiry, watch.ballot.rounds)))

    def _review(self, watch: Watch, now: int) -> None:
        before = watch.record
        for incident in watch.decide(now):
            self._journal.save_incident(incident)
        if watch.expires > now:
            self._wake_at(watch, watch.expires)
        self._page(watch, before, now)
        for child in self._children.get(watch.monitor.id, ()):
            if child.record.incident:
                self._page(child, child.record, now)

    def _page(self, watch: Watch, saved: Record, now: int) -> None:
        parents = [self.watches[key] for key in watch.monitor.depends_on if key in self.watches]
        if again := page(watch, parents, now, self._journal.tell):
            self._wake_at(watch, again)
        if watch.record is not saved:
            self._journal.save_record(watch.monitor.id, watch.record)

    def _wake_at(self, watch: Watch, at: int) -> None:
        """Only the earliest time is kept: each wake works out the next."""
        if not watch.wake or at < watch.wake:
            watch.wake = at
            heapq.heappush(self._wakes, (at, watch.monitor.id))

    def _judge_regions(self, now: int) -> None:
        in_question, self._failing = self._failing | self._void, 0
        for region in self._regions.values():
            if region.bit & in_question and region.judge(now):
                self._void ^= region.bit
                if region.suspected_until:
                    self._strike_out(region.bit, now)

    def _strike_out(self, region: int, now: int) -> None:
        """These votes stay void when the region is cleared, or its old failures would count again."""
        for watch in self.watches.values():
            for votes in watch.ballot.rounds:
                if votes.errors & region or not votes.heard & region:
                    votes.void |= region
                    self._wake_at(watch, now)

    def _retire(self, key: str, record: Record, why: Literal["paused", "removed"], now: int) -> None:
        self.watches.pop(key, None)
        if record.incident:
            self._journal.save_incident(replace(record.incident, ended_at=now, ending=why))
        for notice in filter(None, (record.told, record.refusal)):
            self._journal.tell(notice.channels, notice.end("closed", now, f"the monitor was {why}"))
        if record is not _BLANK:
            self._journal.save_record(key, None)
