"""A ticker that has been through many edits plans exactly what a new one does."""

from dataclasses import replace
from datetime import UTC
from random import Random

import pytest
from msgspec.structs import replace as edit

from common.clock import DAY, HOUR, MINUTE, SECOND
from common.model import packs
from common.model.spec import Assertion, HttpRequest
from scheduler.batches import entries_of
from scheduler.config.calendars import Calendar, OneOff, Schedule
from scheduler.fleet.ledger import Ledger
from scheduler.fleet.routing import Router, Routes
from scheduler.planning.tick import Ticker
from tests.support.dashboard import open_site
from tests.support.virtual import EPOCH, MemoryDatabase
from tests.support.virtual_scheduler import monitor

SCHEDULES = [None] + [
    Schedule(maintenance=(Calendar(UTC, maintenance=(OneOff(EPOCH, EPOCH + minutes * MINUTE),)),))
    for minutes in (1, 3)
]
MONITOR_EDITS = {
    "active": [True, True, False],
    "regions": [(), ("ams",), ("ams", "syd"), ("syd", "iad")],
    "schedule": SCHEDULES,
    "name": ["one", "two"],
}
SPEC_EDITS = {
    "interval": [30 * SECOND, MINUTE, 2 * MINUTE, 5 * MINUTE, HOUR, DAY],
    "timeout": [SECOND, 20 * SECOND],
    "request": [HttpRequest("https://a.test/"), HttpRequest("https://b.test/")],
    "assertions": [(), (Assertion("statusCode", "eq", "204"),)],
}


@pytest.fixture
def new_ticker():
    db = MemoryDatabase()
    ledger, router = Ledger(db), Router(db, Routes("local"), lambda _: None, lambda: EPOCH)
    return lambda: Ticker(ledger, router, MINUTE, lambda: EPOCH, "secret")


def change_one(monitors, random):
    key = f"m{random.randrange(12)}"
    field, values = random.choice([*MONITOR_EDITS.items(), *SPEC_EDITS.items()])
    old, change = monitors.get(key) or monitor(key), {field: random.choice(values)}
    if random.random() < 0.1:
        monitors.pop(key, None)
    elif field in SPEC_EDITS:
        monitors[key] = replace(old, spec=edit(old.spec, **change))
    else:
        monitors[key] = replace(old, **change)


def planned(ticker):
    planner, roster, *rest = ticker._current
    plans = [planner.plan(EPOCH + n * MINUTE) for n in range(5)]
    return plans, planner.entries, planner.schedules, planner.longest_check, roster.key, rest


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_edits_ends_as_a_new_start_would(new_ticker, seed):
    random, monitors, ticker = Random(seed), {}, new_ticker()
    for _ in range(150):
        for _ in range(random.randrange(4)):
            change_one(monitors, random)
        ticker.configure(monitors.values())
        if random.random() < 0.2:
            monitors = {key: replace(m, schedule=random.choice(SCHEDULES)) for key, m in monitors.items()}
            ticker.reschedule(monitors)
            assert all(entry.schedule is monitors[entry.id].schedule for entry in ticker.planner.entries)
            ticker.configure(monitors.values())
        (fresh := new_ticker()).configure(monitors.values())
        assert planned(ticker) == planned(fresh)
        active = [m for m in monitors.values() if m.active and m.regions]
        assert ticker.planner.entries == entries_of(active, MINUTE)


async def test_an_edit_in_the_dashboard_encodes_only_its_own_monitor(tmp_path, monkeypatch):
    text = "{regions: [ams], request: {url: 'http://a.test/'}}"
    async with open_site(tmp_path, f"monitors: {{filed: {text}}}") as site:
        await site.api.post("/monitors", json={"yaml": f"monitors: {{a: {text}, b: {text}}}"})
        encoded, encode = [], packs.encode_spec
        monkeypatch.setattr(packs, "encode_spec", lambda spec: encoded.append(spec.id) or encode(spec))
        for action in ("pause", "resume"):
            (await site.api.post(f"/monitors/b/{action}")).raise_for_status()
        assert {entry.id for entry in site.scheduler.ticker.planner.entries} == {"filed", "a", "b"}
        assert encoded == ["b"]
