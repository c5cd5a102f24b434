"""Every query of the state repositories, on each database."""

import zlib

import pytest

from common.errors import BadInput, Unavailable
from common.model import parked
from common.model.results import DeadLetter, OnDemandResult, Verdict
from scheduler.state import dead_letters, on_demand
from scheduler.state.alert_types import Incident, Notice, Record, Retry
from scheduler.state.alerts import AlertChanges, AlertRepository, decode_votes
from scheduler.state.audit import AuditEntry, AuditRepository
from scheduler.state.dead_letters import DeadLetterRepository
from scheduler.state.ledger import Changes, LedgerRepository
from scheduler.state.on_demand import OnDemandRepository, StoredCheck
from scheduler.state.parked_rows import Chunk, ParkedRowRepository
from scheduler.state.progress import BatchProgress, Roster, Summary, Sums
from scheduler.state.retention import RetentionRepository
from scheduler.state.routes import RouteRepository
from scheduler.state.timeline import IncidentFilter, TimelineRepository
from tests.support.stored_rows import NOW, row

ODD = "a\0%s?'é"


def incident(n, monitor=ODD, ended=None):
    return Incident(f"i{n}", monitor, monitor, "down", NOW + n, ODD, (), ended)


async def test_alert_state(db):
    repository, changes = AlertRepository(db), AlertChanges()
    notice = Notice("i1", "down", ODD, ODD, NOW, ODD, ("ops",), NOW)
    votes = [[Verdict(ODD, region, NOW, "error", NOW, 0, 5, 0, ODD)] for region in ("old", "b", "a")]
    for key, record in [(ODD, Record()), ("gone", Record()), ("gone", None), (ODD, Record(decided_at=NOW))]:
        changes.save_record(key, record)
    changes.save_fleet_alert("key", notice)
    for seq in (2**40, 3):
        changes.save_event("ops", seq, notice.alert())
    changes.save_retry("ops", Retry(2, NOW, ODD))
    changes.save_unsent("ops", "i1", unsent=True)
    changes.save_group("ops", "i1", "g")
    for n, batch in enumerate(votes):
        changes.add_votes(batch, NOW + n)
    changes.delete_votes(NOW)
    await repository.write(changes.statements, [incident(1), incident(2, ended=NOW + 9)])

    saved = await repository.load(NOW - 1)
    assert (saved.records, saved.fleet_alerts) == ({ODD: Record(decided_at=NOW)}, {"key": notice})
    assert saved.open_incidents == [incident(1)]
    assert list(map(decode_votes, saved.pending_votes)) == votes[1:]
    outbox = saved.outboxes["ops"]
    assert list(outbox.events.items()) == [(3, notice.alert()), (2**40, notice.alert())]
    assert (outbox.retry, outbox.unsent, outbox.groups) == (Retry(2, NOW, ODD), {"i1"}, {"i1": "g"})

    changes = AlertChanges()
    changes.clear_tables()
    changes.delete_votes()
    changes.delete_incidents(NOW + 10)
    await repository.write(changes.statements, [])
    assert await repository.load(0) == ({}, {}, [incident(1)], {}, [])
    assert await TimelineRepository(db).newest(IncidentFilter(), 9, 0) == [incident(1)]


async def test_incidents(db):
    repository = AlertRepository(db)
    await repository.write([], [incident(1, "a"), incident(2, "b"), incident(3, "a", ended=NOW + 9)])
    for wanted, limit, ids in [
        (IncidentFilter(), 2, ["i3", "i2"]),
        (IncidentFilter(open_only=True, end=NOW + 2), 9, ["i1"]),
        (IncidentFilter("a"), 9, ["i3", "i1"]),
        (IncidentFilter("other"), 9, []),
    ]:
        assert [found.id for found in await TimelineRepository(db).newest(wanted, limit, 0)] == ids


async def test_the_ledger_and_the_retention_clock(db):
    ledger, retention = LedgerRepository(db), RetentionRepository(db)
    assert await ledger.load() == ({}, set(), set(), 0, None)
    batch = BatchProgress(Roster([(ODD, 0)]), bytearray([1]), Sums(latency=2**50), published=True)
    closed = {(NOW - 1, "ams"): Summary(planned=3, done=3)}
    await ledger.save(Changes({(NOW, "ams"): batch}, closed, {NOW, NOW - 1}, set(), 5, b"old"))
    await ledger.save(Changes({(NOW, "ams"): batch}, {}, {NOW}, {NOW - 1}, NOW, b"\0"))
    saved = await ledger.load()
    assert saved[1:] == ({NOW - 1}, {NOW}, NOW, b"\0")
    loaded = saved.open[NOW, "ams"]
    assert (loaded.summary(), loaded.published, loaded.state_of(ODD) > 0) == (batch.summary(), True, True)
    assert await ledger.summaries(0, NOW - 1) == closed
    await ledger.delete_before(NOW)
    assert await ledger.summaries(0, NOW) == {(NOW, "ams"): batch.summary()}

    assert await retention.load() == (0, NOW, 0, 0)
    for wall in (1, NOW):
        await retention.save(wall, 2, -3, 4)
    assert await retention.load() == (NOW, 2, -3, 4)


async def test_dead_letters(db, monkeypatch):
    monkeypatch.setattr(dead_letters, "MAX_KEPT", 60)
    repository = DeadLetterRepository(db)
    assert await repository.summary() == (0, 0)
    letters = [DeadLetter("topic", ODD, bytes([n])) for n in range(62)]
    for batch in (letters[:30], letters[:30] * 3, letters[30:]):
        await repository.add(batch, NOW)
    assert await repository.summary() == (60, NOW)
    assert await repository.newest(55, lambda *row: DeadLetter(*row[2:])) == letters[:-56:-1]
    last = max(await repository.ids())
    assert await repository.begin_replay(last) == [("topic", bytes([61]))]
    await repository.add(letters[-1:], NOW + 1)
    await repository.delete([last])
    assert await repository.summary() == (59, NOW + 1)
    assert await repository.begin_replay(last) == []


async def test_on_demand_checks(db, monkeypatch):
    monkeypatch.setattr(on_demand, "MAX_BOOKED", 3)
    repository = OnDemandRepository(db)
    a, b, c, d = (
        StoredCheck(id_, NOW + n, ODD, ODD, ["x", "y"], 5, False, {}) for n, id_ in enumerate("abcd")
    )
    for check in (a, b, c):
        await repository.add(check, check.id.encode())
    with pytest.raises(BadInput):
        await repository.add(d, b"")
    assert await repository.booked(NOW, 9) == [b, c]
    assert await repository.booked(NOW, 9, 1) == [c]
    assert await repository.due(NOW + 1, {"a"}) == [(b, b"b")]
    await repository.mark_sent("a", NOW, 5)
    assert [await repository.delete_unsent(id_, NOW + 1) for id_ in "abc"] == [False, False, True]
    assert [await repository.count(NOW - 1, booked=booked) for booked in (True, False)] == [2, 0]
    ran, skipped = OnDemandResult("a", "x", row()), OnDemandResult("a", "x", None, ODD)
    await repository.add_results([skipped, ran, skipped, OnDemandResult("unknown", "x", None)])
    assert await repository.recent(NOW + 9, 9) == [b, a._replace(sent=True, results={"x": ran})]
    await repository.delete_sent_before(NOW + 9)
    assert [await repository.get(id_) for id_ in ("a", "b", "\0\udcff")] == [None, b, None]


async def test_parked_rows(db):
    repository, size = ParkedRowRepository(db), parked.MAX_BYTES // 2
    assert await repository.totals() == (0, 0)
    chunks = [Chunk("ams", 2, 10, bytes([n]) * size) for n in range(3)]
    await repository.add([*chunks, chunks[0]], 1)
    with pytest.raises(Unavailable, match="no room"):
        await repository.add([Chunk("iad", 1, 1, b"x")], 3 * size)
    assert (await repository.totals(), await repository.regions()) == ((6, 3 * size), ["ams"])
    for expected in (chunks[0].gzipped + chunks[1].gzipped, chunks[2].gzipped, b""):
        last_id, joined = await repository.oldest("ams")
        assert zlib.crc32(joined) == zlib.crc32(expected)
        await repository.delete_up_to("ams", last_id)


async def test_routes(db):
    repository = RouteRepository(db)
    await repository.save("old", "pubsub")
    await repository.save("pubsub", "nats")
    await repository.delete_others("pubsub")
    assert [await repository.load(setting) for setting in ("old", "pubsub")] == [None, "nats"]
    await repository.delete_others("nats")
    assert await repository.load("pubsub") is None


async def test_dead_letters_and_the_audit_log_are_read_from_an_offset(db):
    letters, log = DeadLetterRepository(db), AuditRepository(db)
    assert await letters.oldest_at() == 0
    for n in range(3):
        await letters.add([DeadLetter("checker-ams", f"why {n}", b"%d" % n)], NOW + n)
        await log.add([AuditEntry(n + 1, NOW, "ci", "check.run", f"run {n}")])
    pages = [await letters.newest(2, lambda *row: row[3], offset) for offset in (0, 2, 4)]
    assert (pages, await letters.oldest_at()) == ([["why 2", "why 1"], ["why 0"], []], NOW)
    assert [entry.detail for entry in await log.newest(2, offset=2)] == ["run 0"]
    assert [await log.count(*chosen) for chosen in [(None, "", ""), (3, "ci", ""), (None, "x", "")]] == [
        3,
        2,
        0,
    ]
