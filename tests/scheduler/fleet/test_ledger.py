"""The ledger's states, and its life without a database."""

import asyncio
from itertools import permutations

import pytest
import zstandard

from common.clock import DAY, HOUR, MINUTE, SECOND
from common.errors import Unavailable
from common.model.results import Stored, Verdict
from scheduler.fleet.ledger import RETENTION, Ledger, Unfinished
from scheduler.fleet.routing import Router, Routes
from scheduler.planning.planner import Planner
from scheduler.planning.tick import Ticker
from scheduler.state import ledger as ledger_tables
from scheduler.state.progress import Roster
from tests.support.virtual import EPOCH, MemoryDatabase, clock, until, virtual
from tests.support.virtual_scheduler import Queue, monitor

PENDING = Verdict("a", "ams", EPOCH, "success", EPOCH, lateness=8, latency_us=4000, row_pending=True)
MISSED = Verdict("a", "ams", EPOCH, "missed", EPOCH)
STORED = Stored("ams", EPOCH, ["a", "stranger"])


class BrokenDatabase(MemoryDatabase):
    failure = None

    async def _misbehave(self):
        if self.failure == "hangs":
            await asyncio.Event().wait()
        if self.failure:
            raise Unavailable("disk I/O error")

    async def read(self, work):
        await self._misbehave()
        return await super().read(work)

    async def write(self, work):
        await self._misbehave()
        return await super().write(work)


async def started(db):
    ledger = Ledger(db)
    await ledger.start(queue_survived=True)
    return ledger


async def ledger_of(names, db=None):
    ledger, planner = await started(db or MemoryDatabase()), Planner(map(monitor, names), 0)
    [batch] = planner.plan(EPOCH)
    ledger.open(batch, Roster([(e.id, e.offset) for e in planner.entries])).published = True
    return ledger


async def counts(ledger):
    [account] = await ledger.accounts(0, "region")
    assert account.planned == account.done + account.missed + account.outstanding
    return account.done, account.missed, account.outstanding


@virtual
async def test_a_verdict_and_its_row_make_one_done_check_in_any_order():
    for items in permutations([PENDING, PENDING, STORED, STORED, MISSED]):
        ledger = await ledger_of("a")
        for item in items:
            (ledger.confirm if item is STORED else ledger.record)([item])
        [account] = await ledger.accounts(0, "region")
        assert (account.planned, account.done, account.mean_lateness, account.mean_latency) == (1, 1, 8, 4)


@virtual
async def test_a_check_that_awaits_its_row_is_outstanding_and_then_missed_but_never_unfinished():
    db = MemoryDatabase()
    ledger = await ledger_of("a", db)
    ledger.record([PENDING, MISSED])
    await ledger.save()
    ledger = await started(db)
    assert await counts(ledger) == (0, 0, 1)
    assert ledger.oldest_unfinished(EPOCH + HOUR) == ledger.overdue(EPOCH + HOUR, lambda _: 0) == {}
    ledger.age(EPOCH + HOUR, 15 * MINUTE)
    ledger.record([PENDING])
    assert await counts(ledger) == (0, 1, 0)
    ledger.confirm([STORED])
    assert await counts(ledger) == (1, 0, 0)


@virtual
async def test_each_check_is_overdue_by_its_own_limit():
    ledger, limit_of = await ledger_of("abc"), {"a": 15 * MINUTE, "b": MINUTE, "c": 2 * MINUTE}.get
    assert ledger.overdue(EPOCH + MINUTE, limit_of) == {}
    assert ledger.overdue(EPOCH + 3 * MINUTE, limit_of) == {"ams": Unfinished(EPOCH, "b")}
    ledger.record([Verdict(name, "ams", EPOCH, "success", EPOCH) for name in "bc"])
    assert ledger.overdue(EPOCH + 14 * MINUTE, limit_of) == {}
    assert ledger.overdue(EPOCH + 16 * MINUTE, limit_of) == {"ams": Unfinished(EPOCH, "a")}


@virtual
async def test_a_timeout_stays_out_of_the_mean_latency():
    ledger = await ledger_of("ab")
    ledger.record([Verdict("b", "ams", EPOCH, "error", EPOCH)])
    assert (await ledger.accounts(0, "region"))[0].mean_latency is None
    ledger.record([PENDING])
    assert (await ledger.accounts(0, "region"))[0].mean_latency == 4


@virtual
async def test_the_states_of_an_older_release_keep_their_meaning():
    db, roster = MemoryDatabase(), Roster([(name, 0) for name in "uamird"])
    db.migrate("ledger", ledger_tables.MIGRATIONS[:1])
    row = EPOCH, "ams", 1, 5, 1, 1, 1, 1, 1, 2, 2, 0, 0, 6000, roster.key, zstandard.compress(bytes(range(6)))
    await db.write(lambda c: c.execute("INSERT INTO rosters VALUES (?, ?)", (roster.key, roster.stored)))
    await db.write(lambda c: c.execute(f"INSERT INTO rounds VALUES ({', '.join('?' * 16)})", row))
    ledger = await started(db)
    assert ledger.oldest_unfinished(EPOCH) == {"ams": Unfinished(EPOCH, "a")}
    ledger.record([PENDING])
    ledger.confirm([STORED])
    [a] = await ledger.accounts(0, "region")
    assert (a.planned, a.done, a.missed, a.refused, a.invalid, a.mean_latency) == (5, 2, 1, 1, 1, 5)


@pytest.mark.parametrize("failure", ["fails", "hangs"])
@virtual
async def test_checks_and_accounts_go_on_without_a_database_and_are_saved_when_it_returns(failure):
    db, queue = BrokenDatabase(), Queue()
    router = Router(db, Routes.parse("pubsub"), lambda _: queue, clock)
    await router.start()
    db.failure = failure
    ledger = await started(db)
    ticker = Ticker(ledger, router, MINUTE, clock)
    ticker.configure([monitor("a")])
    for minute in range(1, 101):
        await until(minute * 60 - 5)
        cron = EPOCH + minute * MINUTE
        assert await ticker.tick(cron)
        assert queue.sent[-1][0] <= minute * MINUTE - 4 * SECOND
        ledger.record([Verdict("a", "ams", cron, "success", cron)])
        ledger.age(clock(), ticker.patience)
        await ticker.catch_up()
    assert await counts(ledger) == (100, 0, 0)
    db.failure = None
    await ledger.save()
    assert await counts(await started(db)) == (100, 0, 0)


@virtual
async def test_accounts_that_cannot_be_saved_still_expire():
    db = BrokenDatabase()
    ledger = await ledger_of("a", db)
    db.failure = "fails"
    ledger.record([MISSED])
    ledger.ticked(EPOCH + DAY, EPOCH + DAY)
    ledger.age(EPOCH + DAY, MINUTE)
    assert await counts(ledger) == (0, 1, 0)
    with pytest.raises(Unavailable):
        await ledger.prune(EPOCH + RETENTION + DAY)
    assert await ledger.accounts(0, "region") == []


@pytest.mark.parametrize(("room", "expected"), [(10_000, (1, 0, 0)), (10, (0, 1, 0))])
@virtual
async def test_a_row_that_waited_for_a_day_still_turns_its_check_to_done(room, expected, monkeypatch):
    monkeypatch.setattr("scheduler.fleet.ledger.MAX_AWAITING_ROWS", room)
    ledger = await ledger_of("a")
    ledger.record([PENDING])
    for now in (EPOCH + HOUR, EPOCH + DAY):
        await until((now - EPOCH) / SECOND)
        ledger.ticked(now, now)
        ledger.age(now, 15 * MINUTE)
    assert await counts(ledger) == (0, 1, 0)
    ledger.confirm([STORED])
    assert await counts(ledger) == expected
