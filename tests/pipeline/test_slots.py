import asyncio
import gc

from checker.slots import Lane, Slot, Slots
from tests.support.virtual import until, virtual


@virtual
async def test_waiters_that_gave_up_are_not_kept_behind_a_patient_one():
    def mark():
        pass

    slots, holder = Slots(1), Slot(Lane.SLOW, list)
    assert slots.take(holder)
    patient = asyncio.ensure_future(slots.wait(Slot(Lane.SLOW, list), 86_400))
    await until(1)
    for _ in range(100):
        assert not await slots.wait(Slot(Lane.SLOW, mark), 1)
    assert sum(isinstance(each, Slot) for each in gc.get_referrers(mark)) <= 1
    slots.release(holder)
    assert await patient
