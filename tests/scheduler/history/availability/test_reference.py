"""Seeded timelines, against a calculation that walks through time and shares no code with the product's."""

import os
import random
from dataclasses import replace
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import astuple

from common.clock import HOUR, MINUTE, SECOND
from scheduler.config.calendars import Calendar, OneOff, Recurring, Schedule
from scheduler.history.base import Window
from tests.support.alerting import monitor, verdicts
from tests.support.availability import Rig
from tests.support.postgres import database_url, db  # noqa: F401

TICK = 10 * SECOND
LENGTH = 3 * HOUR
BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_CHANGE = [
    int(datetime(*day, 1, tzinfo=UTC).timestamp()) * SECOND for day in [(2026, 10, 25), (2027, 3, 28)]
]
HOURS = ((30, 130), (140, 160), (195, 400))
"""Minutes after midnight in Berlin. The clocks change at 120 or 180."""
UP = ["...", "...", "...", "..x", ".. ", "sss"]
DOWN = ["xxx", "xxx", "xx.", "xx "]
SEEDS = int(os.environ.get("SIMULATION_SEEDS", "2"))


def ticks(start, end):
    return set(range(start, end, TICK))


class Target:
    """What happens to one monitor, and what is then expected of its figures."""

    def __init__(self, rng, key, interval, start):
        self.key, self.interval = key, interval
        self.minute = rng.randrange(max(1, interval // MINUTE)) * MINUTE
        self.offset = rng.randrange(0, min(interval, MINUTE), TICK)
        self.has_hours = rng.random() < 0.6
        window = start + rng.randrange(0, LENGTH, MINUTE)
        self.window = window, window + rng.randrange(1, 15) * MINUTE
        self.declared = []
        self.active, self.rounds, self.outages = set(), {}, []
        self.failing = False
        self.down_since = None

    def monitor(self, active):
        windows = (OneOff(*self.window), Recurring(time(1, 40), 7 * MINUTE))
        calendar = Calendar(BERLIN, (HOURS,) * 7, maintenance=windows)
        schedule = Schedule(calendar if self.has_hours else None, (calendar,), (tuple(self.declared),))
        return monitor(self.key, interval=self.interval, schedule=schedule, active=active, rule={"quorum": 2})

    def phase(self, at):
        local = datetime.fromtimestamp(at // SECOND, BERLIN)
        minute = local.hour * 60 + local.minute
        if 100 <= minute < 107 or any(start <= at < end for start, end in [self.window, *self.declared]):
            return "maintenance"
        return "closed" if self.has_hours and not any(a <= minute < b for a, b in HOURS) else "open"

    def slot(self, at):
        return at - at % self.interval

    def see(self, at, failed):
        self.rounds[self.slot(at)] = at
        if failed and self.down_since is None:
            self.down_since = at
        elif not failed:
            self.end_outage(at)

    def end_outage(self, at):
        if self.down_since is not None:
            self.outages.append((self.down_since, max(at, self.down_since)))
            self.down_since = None

    def close(self, now):
        stopped = now
        while (
            self.down_since is not None and stopped > self.down_since and self.phase(stopped - TICK) != "open"
        ):
            stopped -= TICK
        self.end_outage(stopped if stopped != self.down_since else now)

    def in_maintenance(self, at):
        return self.phase(at) == "maintenance"

    def outages_until(self, now, lead_in):
        """An outage that follows a gap counts from the start of its interval, if `lead_in` lets it."""
        down = set()
        for start, end in [*self.outages, *([(self.down_since, now)] if self.down_since is not None else [])]:
            after_gap = self.slot(start) - self.interval not in self.rounds
            down |= ticks(self.slot(start) if after_gap and lead_in(start) else start, min(end, now))
        return down

    def down(self, now):
        down = self.outages_until(now, lambda start: True)
        for start in [at for at in down if at - TICK not in down]:
            before = max((at + TICK for at in down if at < start), default=None)
            reopened = before
            while reopened and self.phase(reopened) != "open":
                reopened += TICK
            if reopened != before and start - reopened < self.interval:
                down |= ticks(reopened, start)
        return down

    def expected(self, now):
        """The ticks that are owed, observed, down, in maintenance, and down in maintenance."""
        phases = {at: self.phase(at) for at in self.active if at < now}
        open_ = {at for at, phase in phases.items() if phase == "open"}
        observed = {at for at in open_ if self.slot(at) in self.rounds}
        whole = {
            slot
            for slot in map(self.slot, open_)
            if slot + self.interval + 30 * SECOND <= now
            and {slot, slot + self.interval - TICK} <= self.active
        }
        maintenance, down = {at for at, phase in phases.items() if phase == "maintenance"}, self.down(now)
        owed = observed | {at for at in open_ if self.slot(at) in whole}
        return (
            owed,
            observed,
            observed & down,
            maintenance,
            set(filter(self.in_maintenance, self.outages_until(now, self.in_maintenance))),
        )


class Story:
    def __init__(self, db, seed):  # noqa: F811
        self.rng = rng = random.Random(seed)
        self.start = CLOCKS_CHANGE[seed % 2] - 90 * MINUTE
        self.rig = Rig(db, self.start)
        intervals = {
            "half": 30 * SECOND,
            "late": MINUTE,
            "paused": MINUTE,
            "five": 5 * MINUTE,
            "slow": 20 * MINUTE,
        }
        self.targets = [Target(rng, key, interval, self.start) for key, interval in intervals.items()]
        self.inactive = {"late"}
        self.silent_until = self.stepped_at = 0

    def monitors(self):
        return [each.monitor(each.key not in self.inactive) for each in self.targets]

    async def live(self):
        rng, rig = self.rng, self.rig
        await rig.start(*self.monitors())
        edits = dict(zip(sorted(rng.sample(range(1, 300, 13), 3)), ["paused", "late", "paused"], strict=True))
        faults = [self.restart, self.silence, self.step_back, self.step_ahead] * 2
        faults = dict(zip(rng.sample(range(480, LENGTH // TICK - 60, 40), len(faults)), faults, strict=True))
        for number in range(LENGTH // TICK):
            if key := edits.get(number):
                self.inactive ^= {key}
                next(each for each in self.targets if each.key == key).end_outage(rig.now)
                await rig.reload(*self.monitors())
            if number in faults:
                await faults[number]()
            await rig.alerts.sweep()
            for target in self.targets:
                if target.key not in self.inactive:
                    await self.check(target)
            self.pass_time(TICK)
            if rng.random() < 0.02:
                await rig.availability.save()

    async def check(self, target):
        rng, now = self.rng, self.rig.now
        if target.phase(now) != "open":
            return target.close(now)
        cron = now - target.offset
        if cron % target.interval != target.minute or cron <= self.stepped_at:
            return None
        if any(start == now for start, _ in target.outages):
            return None  # Lived again, this round could replace its own incident.
        target.failing ^= rng.random() < 0.25
        if now < self.silent_until or rng.random() < 0.05:
            pattern = rng.choice(["   ", "mmm", "s  ", "x  "])  # Too few to decide.
        else:
            pattern = rng.choice(DOWN if target.failing else UP)
            target.see(now, target.failing)
        return await self.rig.alerts.absorb(verdicts(pattern, cron, target.key, target.offset))

    def pass_time(self, duration):
        for target in self.targets:
            if target.key not in self.inactive:
                target.active |= ticks(self.rig.now, self.rig.now + duration)
        self.rig.now += duration

    async def restart(self):
        await self.rig.availability.save()
        self.pass_time(self.rng.randrange(TICK, 20 * MINUTE, TICK))
        await self.rig.start()

    async def silence(self):
        self.silent_until = self.rig.now + self.rng.randrange(MINUTE, 10 * MINUTE)

    async def step_back(self):
        self.rig.now -= self.rng.randrange(2 * MINUTE, 10 * MINUTE, TICK)
        self.stepped_at = self.rig.now

    async def step_ahead(self):
        self.pass_time(self.rng.randrange(2 * MINUTE, 10 * MINUTE, TICK))

    async def declare_past_maintenance(self):
        for target in self.targets:
            start = self.rng.randrange(self.start, self.rig.now - HOUR, MINUTE)
            target.declared.append((start, start + self.rng.randrange(1, 20) * MINUTE))
        self.rig.availability.config = lambda: replace(
            self.rig.config, monitors={m.id: m for m in self.monitors()}
        )


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_every_figure_equals_the_reference(db, seed):  # noqa: F811
    story = Story(db, seed)
    await story.live()
    await story.declare_past_maintenance()
    rig, rng = story.rig, story.rng
    expected = {target.key: target.expected(rig.now) for target in story.targets}
    assert all(any(sets[n] for sets in expected.values()) for n in range(5))
    assert any(owed > observed for owed, observed, *_ in expected.values())
    first = story.start + rng.randrange(0, HOUR, TICK)
    for window in (
        Window(story.start - HOUR, rig.now + HOUR, HOUR),
        Window(first, first + 2 * HOUR, 7 * MINUTE),
    ):
        for key, timeline in (await rig.availability.timelines(list(expected), window)).items():
            ranges = [(at, min(at + window.step, window.end)) for at in window.starts]
            for times, span in zip(
                [timeline.total, *timeline.bars], [astuple(window)[:2], *ranges], strict=True
            ):
                found = times.owed, times.observed, times.down, times.maintenance, times.down_in_maintenance
                assert found == tuple(len(each & ticks(*span)) * TICK for each in expected[key]), (key, span)
