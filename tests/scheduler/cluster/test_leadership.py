import asyncio
import json
from contextlib import suppress

import pytest
import respx

from common.errors import BadInput, Unavailable
from common.tasks import running
from scheduler.cluster.address import default_advertise_url
from scheduler.cluster.election import Election
from scheduler.cluster.leaderless import NO_LEADER, alert_while_leaderless
from scheduler.cluster.leadership import acquire_unless_led, leading
from scheduler.config.channels import Webhook
from scheduler.config.model import Config
from scheduler.state.lease import Lease, LostLease
from tests.support.virtual import MemoryDatabase, clock, until, virtual


async def away(work):
    raise Unavailable("away")


@pytest.mark.parametrize(("database_is_away", "opens_at"), [(False, 4), (True, 11.5)])
@virtual
async def test_a_suspension_closes_the_gate_until_a_renewal_or_a_term_of_silence(database_is_away, opens_at):
    db, slept = MemoryDatabase(), 0
    lease = Lease(db, "a")
    await lease.acquire()
    async with leading(lease, lambda: clock() + slept) as leadership:
        if database_is_away:
            db.write = away
        await until(3.4)
        assert leadership.may_act()
        slept = 60_000
        await leadership.gate()
        assert asyncio.get_running_loop().time() == pytest.approx(opens_at, abs=0.15)


@virtual
async def test_a_task_that_misses_its_cancellation_does_not_keep_a_former_leader_from_standing_by():
    lease = Lease(MemoryDatabase(), "a")
    await lease.acquire()

    async def stubborn(gate):
        with suppress(asyncio.CancelledError):
            await until(100)
        await gate()

    with pytest.raises(LostLease):
        async with leading(lease, clock) as leadership, running(stubborn(leadership.gate)):
            lease.epoch = None
            await until(100)


@virtual
async def test_a_leader_whose_task_crashes_releases_the_lease():
    db = MemoryDatabase()

    async def crash():
        raise RuntimeError("a bug")

    with pytest.raises(RuntimeError):
        await Election(Lease(db, "a"), clock).run(lambda _: running(crash()), asyncio.Event())
    assert await Lease(db, "b").try_acquire()


@virtual
async def test_a_run_that_cannot_stand_by_follows_only_a_dead_leader():
    db = MemoryDatabase()
    first = Lease(db, "a")
    await first.acquire()
    async with running(first.keep()):
        with pytest.raises(BadInput, match="another scheduler leads"):
            await acquire_unless_led(Lease(db, ""))
    await acquire_unless_led(second := Lease(db, ""))
    assert second.epoch == first.epoch + 1
    db.read = away
    with pytest.raises(BadInput, match="PostgreSQL cannot be reached"):
        await acquire_unless_led(Lease(db, ""))


@pytest.mark.parametrize(("stops_at", "ending"), [(500, "recovered"), (300, "closed")])
@virtual
async def test_a_lasting_lack_of_a_leader_is_alerted_once_and_ended(stops_at, ending):
    config = Config({}, channels={"ops": Webhook("http://127.0.0.1:9/ops")}, fleet_notify=("ops",))
    now = asyncio.get_running_loop().time

    def leaderless():
        return NO_LEADER if now() < 40 or 100 < now() < 400 else None

    with respx.mock() as router:
        hook = router.post().respond(200)
        with suppress(TimeoutError):
            await asyncio.wait_for(alert_while_leaderless(leaderless, lambda: config, "", clock), stops_at)
        events = [event for call in hook.calls for event in json.loads(call.request.content)["events"]]
    assert [(e["name"], e["type"]) for e in events] == [("leader", "trouble"), ("leader", ending)]
    assert events[0]["at"] - events[0]["since"] == 60_000


@pytest.mark.parametrize(
    ("environment", "host", "url"),
    [
        ({"FLY_PRIVATE_IP": "fdaa:0:1::2"}, "0.0.0.0", "http://[fdaa:0:1::2]:80"),
        ({"RAILWAY_PRIVATE_DOMAIN": "one.railway.internal"}, "::", "http://one.railway.internal:80"),
        ({"KOYEB_SERVICE_PRIVATE_DOMAIN": "one.app.internal"}, "0.0.0.0", "http://one.app.internal:80"),
        ({"FLY_PRIVATE_IP": "fdaa:0:1::2"}, "127.0.0.1", "http://127.0.0.1:80"),
    ],
)
def test_the_advertised_url_is_derived(environment, host, url):
    assert default_advertise_url(environment, host, 80) == url
