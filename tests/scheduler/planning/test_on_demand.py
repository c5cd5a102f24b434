import pytest

from common.clock import DAY, SECOND
from common.errors import BadInput, Unavailable
from common.model.results import DeadLetter, OnDemandResult, Row
from common.model.spec import HttpRequest, Spec
from common.tasks import running
from scheduler.planning.on_demand import BURST, TooManyChecks
from tests.scheduler.planning.test_on_demand_sender import heartbeats
from tests.scheduler.planning.test_ticks import CONFIG
from tests.support.virtual import EPOCH, MemoryDatabase, pack_of, spec, until, virtual
from tests.support.virtual_scheduler import Queue, start_scheduler


@virtual
async def test_a_booking_waits_in_the_store_across_a_restart_and_can_be_cancelled():
    db, queue = MemoryDatabase(), Queue()
    on_demand = (await start_scheduler(db, CONFIG, queue)).on_demand
    secret = Spec("kept", HttpRequest("https://a.test/", headers=(("Authorization", "Bearer hunter2"),)))
    kept = await on_demand.create(secret, ["ams"], EPOCH + 100 * SECOND)
    cancelled = await on_demand.create(spec("cancelled"), ["all"], EPOCH + 50 * SECOND)
    distant = await on_demand.create(spec("distant"), ["all"], EPOCH + 400 * DAY)
    assert [t.id for t in await on_demand.booked()] == [cancelled.id, kept.id, distant.id]
    on_demand = (scheduler := await start_scheduler(db, CONFIG, queue)).on_demand
    async with running(on_demand.run(), heartbeats(scheduler, "ams")):
        await until(40)
        assert await on_demand.cancel(cancelled.id)
        await until(90)
        assert not queue.sent
        await until(101)
    assert queue.checks() == [("kept", "ams", 100)]
    assert not await on_demand.cancel(kept.id)
    assert [t.id for t in await on_demand.booked()] == [distant.id]
    assert "hunter2" not in str(await db.read(lambda c: c.execute("SELECT * FROM tickets").fetchall()))


@virtual
async def test_bad_requests_for_a_check_are_refused():
    on_demand = (await start_scheduler(MemoryDatabase(), CONFIG, Queue())).on_demand
    with pytest.raises(BadInput, match="unknown region 'mars'; this fleet has ams, syd"):
        await on_demand.create(spec("a"), ["mars"])
    with pytest.raises(BadInput, match="from now to ten years ahead"):
        await on_demand.create(spec("a"), ["ams"], EPOCH - DAY)
    for _ in range(BURST):
        await on_demand.create(spec("a"), ["ams"])
    with pytest.raises(TooManyChecks):
        await on_demand.create(spec("a"), ["ams"])


@virtual
async def test_dead_letters_are_collected_listed_without_content_replayed_and_purged():
    queue = Queue()
    letters = (await start_scheduler(MemoryDatabase(), CONFIG, queue)).dead_letters
    pack = pack_of([spec("hunter2"), spec("b")])
    for letter in [DeadLetter("checker-ams-30s", "why", pack)] * 2 + [
        DeadLetter("checker-syd", "junk", b"?")
    ]:
        await queue.send_dead_letter(letter)
    async with running(letters.collect(queue)):
        await until(1)
    junk, packed = listed = await letters.newest()
    assert [(x.topic, x.holds) for x in listed] == [
        ("checker-syd", "unreadable data"),
        ("checker-ams-30s", "2 checks"),
    ]
    assert "hunter2" not in str(listed)
    with pytest.raises(BadInput, match="no dead letter has the id 99"):
        await letters.purge([junk.id, 99])
    assert (await letters.replay([packed.id])).count == 1
    assert [sent[1:] for sent in queue.sent] == [("checker-ams-30s", pack)]
    assert await letters.purge(None) == 1
    assert await letters.newest() == []


@virtual
async def test_every_due_booking_is_sent_once_though_nothing_can_be_written():
    db, queue = MemoryDatabase(), Queue()
    on_demand = (scheduler := await start_scheduler(db, CONFIG, queue)).on_demand
    for n in range(520):
        await on_demand.create(spec(f"m{n}"), ["ams"], EPOCH + 200 * SECOND)
        await until(n / 4)

    async def full(work):
        raise Unavailable("database or disk is full")

    db.write = full
    async with running(on_demand.run(), heartbeats(scheduler, "ams")):
        await until(215)
    assert len(queue.checks()) == len(set(queue.checks())) == 520


@virtual
async def test_a_result_outlasts_a_later_miss_and_is_pruned_by_the_time_given():
    on_demand = (await start_scheduler(MemoryDatabase(), CONFIG, Queue())).on_demand
    async with running(on_demand.run()):
        check = await on_demand.create(spec("a"), ["ams"])
        await until(1)
    times = {"cron_timestamp": EPOCH, "timestamp": EPOCH}
    row = Row(
        id="a",
        monitor_id="a",
        region="ams",
        job_type="http",
        url="",
        request_status="success",
        error=0,
        **times,
    )
    for result in (None, row, None):
        await on_demand.record([OnDemandResult(check.id, "ams", result)])
    await on_demand.prune(EPOCH + 29 * DAY)
    assert (await on_demand.get(check.id)).results[0].row == row
    await on_demand.prune(EPOCH + 31 * DAY)
    assert await on_demand.get(check.id) is None
