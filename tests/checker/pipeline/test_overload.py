"""Real checkers and real alerts in virtual time, with more hanging targets than slots."""

import asyncio
from collections import defaultdict
from itertools import pairwise

import pytest

from checker.pipeline.retries import Attempts
from common.clock import MINUTE, SECOND
from common.model.check import Check
from common.model.results import Verdict
from common.model.spread import start_offset
from scheduler.alerts.service import Alerts
from scheduler.config.model import AlertRule, Config, Monitor
from tests.support.virtual import EPOCH, MemoryDatabase, Targets, clock, spec, until, virtual

HANG, QUICK, SLOW, FAIL = (999, 200), (0.05, 200), (5, 200), (0.05, 500)


class Fleet:
    """Each region has its own slots. `behave(kind, minute)` says what a kind of target does at that time."""

    def __init__(self, counts, behave, regions, slots, quorum=None, attempts=3):
        """`regions` maps each name to the minute in which its checker starts."""
        self.specs = [spec(f"{kind}-{n}", attempts=attempts) for kind in counts for n in range(counts[kind])]
        self.regions = regions
        self.targets = Targets(lambda s: behave(s.id.split("-")[0], (clock() - EPOCH) / MINUTE))
        self.checkers = {region: Attempts(self.targets, slots, clock) for region in regions}
        monitors = {s.id: Monitor(s, s.id, tuple(regions), alert=AlertRule(quorum)) for s in self.specs}
        self.alerts = Alerts(MemoryDatabase(), Config(monitors), clock, public_url="")
        self.verdicts, self.unsent = defaultdict(list), []
        self.down_at, self.up_at = {}, {}

    async def run(self, minutes):
        await self.alerts.start()
        by_second = defaultdict(list)
        for each in self.specs:
            by_second[start_offset(each.id, MINUTE, MINUTE) // SECOND].append(each)
        checks = []
        for second in range(minutes * 60):
            await until(second)
            for region, first_minute in self.regions.items():
                if second // 60 >= first_minute:
                    cron = EPOCH + second // 60 * MINUTE
                    due = [Check(each, region, cron) for each in by_second[second % 60]]
                    checks += [asyncio.create_task(self._check(check)) for check in due]
            if second % 5 == 0:
                await self._report()
        for check in checks:
            check.cancel()

    async def _check(self, check):
        # On a grid of 100 ms, which spares the virtual loop most of its turns.
        due = check.cron_timestamp + start_offset(check.spec.id, MINUTE, MINUTE) // 100 * 100
        await asyncio.sleep((due - clock()) / SECOND)
        result = await self.checkers[check.region].run(check, due + MINUTE)
        at = result.row.timestamp if result.row else clock()
        verdict = Verdict(check.spec.id, check.region, check.cron_timestamp, result.outcome, at, at - due)
        self.verdicts[check.spec.id].append(verdict)
        self.unsent.append(verdict)

    async def _report(self):
        verdicts, self.unsent = self.unsent, []
        await self.alerts.absorb(verdicts)
        await self.alerts.sweep()
        minute = (clock() - EPOCH) / MINUTE
        for key in {verdict.monitor_id for verdict in verdicts}:
            status = self.alerts.state(key).status
            if status == "down":
                self.down_at.setdefault(key, minute)
            elif status == "up" and key in self.down_at:
                self.up_at.setdefault(key, minute)

    def ids(self, *kinds):
        return [each.id for each in self.specs if each.id.split("-")[0] in kinds]

    def last(self, minutes, kind):
        return max(minutes.get(key, float("inf")) for key in self.ids(kind))

    def verdicts_of(self, *kinds):
        return [verdict for key in self.ids(*kinds) for verdict in self.verdicts[key]]


def outage(kind, minute):
    """It begins at minute 1.5."""
    if kind == "dead" and minute >= 1.5:
        return HANG
    if kind in ("fails", "hangs") and minute >= 4:
        return FAIL if kind == "fails" else HANG
    return SLOW if kind == "slow" else QUICK


@pytest.mark.parametrize(
    ("dead", "slots", "regions", "quorum"),
    [
        pytest.param(4000, 1000, {"ams": 0}, None, marks=pytest.mark.long),
        (800, 200, {"ams": 0, "iad": 2, "syd": 3}, 3),
    ],
    ids=["one region", "three regions that started at different times"],
)
@virtual
async def test_four_hanging_monitors_a_slot_are_all_paged_within_8_minutes(dead, slots, regions, quorum):
    counts = {"dead": dead, "live": 50, "slow": 20, "fails": 10, "hangs": 10}
    fleet = Fleet(counts, outage, regions, slots, quorum)
    await fleet.run(10)
    assert fleet.last(fleet.down_at, "dead") <= 1.5 + 8
    assert fleet.last(fleet.down_at, "fails") <= 4 + 1.2
    assert fleet.last(fleet.down_at, "hangs") <= 4 + 4
    healthy = fleet.verdicts_of("live", "slow")
    assert {(verdict.outcome, verdict.lateness <= 10) for verdict in healthy} == {("success", True)}


@pytest.mark.parametrize("attempts", [1, 3])
@virtual
async def test_ten_hanging_monitors_a_slot_are_all_paged_and_seen_to_recover(attempts):
    def behave(kind, minute):
        return HANG if kind == "dead" or (kind == "back" and minute < 19) else QUICK

    fleet = Fleet({"dead": 190, "back": 10, "live": 10}, behave, {"ams": 0, "iad": 1}, 20, 2, attempts)
    await fleet.run(38)
    assert max(fleet.last(fleet.down_at, kind) for kind in ("dead", "back")) <= 20
    assert fleet.last(fleet.up_at, "back") <= 19 + 18
    assert {verdict.outcome for verdict in fleet.verdicts_of("live")} == {"success"}


@pytest.mark.parametrize("crowd", [(1, 200), (30, 200), (30, 500)], ids=["quick", "slow", "slow to fail"])
@virtual
async def test_no_monitor_is_starved_by_a_crowd_that_does_not_hang(crowd):
    count = 800 if crowd[0] == 1 else 40
    fleet = Fleet(
        {"crowd": count, "dead": 1, "live": 3},
        lambda kind, _: {"crowd": crowd, "dead": HANG, "live": QUICK}[kind],
        {"ams": 0},
        slots=10,
    )
    await fleet.run(12)
    for key, verdicts in fleet.verdicts.items():
        probed = sorted((v.cron_timestamp - EPOCH) // MINUTE for v in verdicts if v.outcome != "missed")
        assert max(b - a for a, b in pairwise([0, *probed, 10])) <= 5, key
