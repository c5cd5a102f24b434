import logging

import pytest

from checker.reporter import Reporter
from common.clock import MINUTE, SECOND
from common.spread import fnv1a64
from tests.simulation.world import BUFFER_BYTES, MAX_ACTIVE, MINUTES, MONITORS, REGIONS, World
from tests.support.virtual import EPOCH, clock, run_virtually

SEEDS = 300
ROW_BYTES = 1000
CHECKS_A_MINUTE = sum(-(-MINUTE // m.spec.interval) for m in MONITORS)


def owed_in_each_region():
    """Worked out without the planner. The first second belongs to the scheduler's start."""
    ends = EPOCH + (MINUTES + 1) * MINUTE
    starts = [range(EPOCH + fnv1a64(m.id) % m.spec.interval, ends, m.spec.interval) for m in MONITORS]
    return sum(at >= EPOCH + SECOND for each in starts for at in each)


async def simulate(seed):
    world = World(seed)
    await world.run()
    assert not world.violations
    for process in world.processes:
        assert process.targets.most_active <= MAX_ACTIVE
        assert max(process.ran.values(), default=1) == 1
        # Past the limit, only the checks that were held by then can add rows.
        assert process.most_buffered <= BUFFER_BYTES + 2 * CHECKS_A_MINUTE * ROW_BYTES
    for process in world.checkers.values():
        pipeline = process.checker.pipeline
        assert (len(pipeline.taken), pipeline.sleeping, pipeline.busy) == (0, 0, False)
    await check_accounts(world)


async def check_accounts(world):
    ledger = world.scheduler.ledger
    ran = {id_ for process in world.processes for id_ in process.ran}
    # A checker that dies, or leaves while the sink or scheduler is away, takes its unsent lines with it,
    # and a pack that becomes a dead letter is never heard of again. Those checks are written off.
    lossy = {"checker_killed", "checker_restarted", "unknown_errors"} & set(world.faults)
    if lossy:
        ledger.age(clock(), 0)
        await ledger.save()
    accounts = await ledger.accounts(0, "region")
    assert [a.planned for a in accounts] == [owed_in_each_region()] * len(REGIONS)
    assert all(a.planned == a.done + a.missed + a.refused + a.invalid for a in accounts)
    done = sum(a.done for a in accounts)
    assert world.store.ids <= ran
    assert done <= len(ran)
    if not lossy:
        assert done == len(ran) == len(world.store.ids)
    if set(world.faults) <= {"publishes_repeat"}:
        assert done == sum(a.planned for a in accounts)


@pytest.fixture(autouse=True)
def quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_the_guarantees_hold_under_any_schedule_of_faults(first):
    for seed in range(first, first + 50):
        try:
            run_virtually(simulate(seed), seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise


def test_the_simulation_catches_an_ack_before_the_write(monkeypatch):
    monkeypatch.setattr(Reporter, "store", lambda self, line, claim: self.rows.add(line))
    with pytest.raises(AssertionError, match="ack before the write"):
        run_virtually(simulate(0))
