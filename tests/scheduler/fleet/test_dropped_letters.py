from common.model.results import DeadLetter
from scheduler.fleet.dead_letters import DeadLetters
from tests.support.virtual import MemoryDatabase, clock, virtual


@virtual
async def test_deleting_a_dead_letter_to_make_room_is_a_condition(monkeypatch):
    monkeypatch.setattr("scheduler.state.dead_letters.MAX_KEPT", 2)
    letters = DeadLetters(MemoryDatabase(), None, clock)
    for number, conditions in enumerate([[], [], ["dropped:dead-letters"]]):
        await letters.add([DeadLetter("checker-ams", "unreadable", bytes([number]))])
        assert [condition.key for condition in letters.conditions()] == conditions
