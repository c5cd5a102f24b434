"""Set SIMULATION_SEEDS to try more schedules than the usual few."""

import os

import pytest

from tests.simulation.invariants import INVARIANTS, the_accounts_hold_every_check
from tests.simulation.world import World
from tests.support.virtual import run_virtually

SEEDS = int(os.environ.get("SIMULATION_SEEDS", 40))


def simulate(seed, faults=None, invariants=INVARIANTS, kind=World):
    async def run(world):
        await world.run()
        try:
            assert not world.violations, world.violations[0]
            for invariant in invariants:
                invariant(world)
            await the_accounts_hold_every_check(world)
        except AssertionError as error:
            error.add_note(f"seed {seed}, with {world.faults}")
            raise
        finally:
            await world.stop()

    world = kind(seed, faults)
    with world.surroundings():
        run_virtually(run(world), seed)
    return world


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_the_invariants_hold_under_any_schedule_of_faults(seed):
    simulate(seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(SEEDS // 2, SEEDS))
def test_the_invariants_hold_under_more_schedules(seed):
    simulate(seed)
