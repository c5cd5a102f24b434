import pytest
from msgspec.structs import replace

from common.clock import MINUTE, SECOND
from common.model.packs import encode_spec
from common.model.results import OnDemandResult
from common.model.spread import start_offset
from scheduler.planning.on_demand_rounds import OnDemandRounds
from tests.scheduler.alerts.conftest import fleet  # noqa: F401
from tests.support.alerting import monitor, verdicts
from tests.support.dashboard import row_of

OFFSET = start_offset("api", MINUTE, MINUTE)


@pytest.fixture
async def down(fleet):  # noqa: F811
    """A monitor that has just failed a round, at its own time within the minute."""

    async def scheduled(pattern):
        await fleet.next_round()
        await fleet.wait(OFFSET)
        await fleet.vote(pattern, offset=OFFSET)

    async def check_now(pattern, regions=("ams", "iad", "syd"), **changes):
        await fleet.wait(SECOND)
        rounds = OnDemandRounds(lambda: fleet.config.monitors, fleet.alerts, MINUTE)
        rounds.expect("id", fleet.now, encode_spec(replace(fleet.config.monitors["api"].spec, **changes)))
        for verdict in verdicts(pattern, fleet.now, regions=regions) * 2:
            await rounds.count([OnDemandResult("id", verdict.region, row_of(verdict))])
        await fleet.deliver()

    fleet.scheduled, fleet.check_now = scheduled, check_now
    await fleet.start()
    await scheduled("xxx")
    return fleet


@pytest.mark.parametrize(
    ("pattern", "status"),
    [("...", "up"), (".. ", "up"), ("x..", "up"), ("sss", "degraded")]
    + [(pattern, "down") for pattern in (".  ", ".x ", ".xx", "xxx")],
)
async def test_a_check_counts_by_the_monitors_quorum_and_never_later(down, pattern, status):
    await down.check_now(pattern)
    assert down.status() == status
    await down.wait(2 * MINUTE)
    assert down.status() in (status, "unknown")
    assert len(down.heard()) == (1 if status == "down" else 2)


async def test_the_incident_ends_at_the_check_and_every_region_shows_it(down):
    await down.check_now("...")
    [incident] = await down.alerts.incidents()
    assert (incident.ended_at, down.heard()) == (down.now, ["api down", "api recovered"])
    assert {seen.outcome for seen in down.alerts.state("api").regions.values()} == {"success"}
    await down.check_now("xxx")
    assert down.status() == "up"


async def test_another_request_or_other_regions_do_not_count(down):
    await down.check_now("...", timeout=9 * SECOND)
    await down.check_now("...", regions=("ams", "fra", "sin"))
    assert down.status() == "down"


async def test_it_is_one_of_the_rounds_that_a_recovery_takes(down):
    await down.reload(monitor(rule={"recoveries": 2}))
    await down.check_now("...")
    assert down.status() == "down"
    await down.check_now("...")
    assert down.status() == "up"


async def test_a_scheduled_check_counts_only_if_it_began_later(down):
    await down.next_round()
    await down.check_now("...")
    await down.wait(OFFSET - SECOND)
    await down.vote("xxx", offset=OFFSET)
    assert down.heard() == ["api down", "api recovered", "api down"]
    await down.next_round()
    await down.wait(OFFSET)
    await down.check_now("...")
    await down.vote("xxx", offset=OFFSET)  # These began before the fix, and have only now timed out.
    assert down.heard()[3:] == ["api recovered"]
