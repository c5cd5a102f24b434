"""Two fronts on loopback, with real elections, around a small application that stands for the leader's."""

import asyncio
import gzip
import hashlib
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest
from aiohttp import web

from common.clock import wall_clock
from common.errors import Unavailable
from common.tasks import running
from common.web import serving
from scheduler.cluster.election import Election
from scheduler.state.lease import Lease
from scheduler.web import peers, standbys
from scheduler.web.front import open_front
from tests.support.postgres import opened
from tests.support.waiting import eventually

TERM = 2


class Link:
    """A database that one scheduler can lose."""

    def __init__(self, db):
        self.db, self.cut, self.dialect, self.migrate = db, False, db.dialect, db.migrate

    async def read(self, work):
        return await self._use(self.db.read, work)

    async def write(self, work):
        return await self._use(self.db.write, work)

    async def _use(self, method, work):
        if self.cut:
            raise Unavailable("cut off")
        return await method(work)


class Node:
    def __init__(self, name, db):
        self.name, self.link = name, Link(db)
        self.lease = Lease(self.link, "", TERM)
        self.resign, self.go_on = asyncio.Event(), asyncio.Event()
        self.leads, self.hangs = False, False
        self.bodies = []

    async def start(self, stack, secret="secret", token="token", advertise=None):
        election = Election(self.lease, wall_clock)
        self.front = await stack.enter_async_context(open_front(election, secret, token))
        port = await stack.enter_async_context(serving(self.front.app, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{port}"
        self.lease.url = advertise or self.url
        await stack.enter_async_context(running(election.run(self._lead, self.resign)))
        await eventually(lambda: not self.front.peers.problem())
        return self

    @asynccontextmanager
    async def _lead(self, leadership):
        app = web.Application()
        app.add_routes([web.get("/stream", self._stream), web.route("*", "/{path:(?s:.*)}", self._echo)])
        async with self.front.answering(app, leadership):
            self.leads = True
            try:
                yield
            finally:
                self.leads = False

    async def _echo(self, request):
        self.bodies.append(body := await request.content.read())
        if self.hangs:
            await asyncio.Event().wait()
        seen = {"by": self.name, "path": request.raw_path, "caller": request.remote, "host": request.host}
        seen |= {"cookies": dict(request.cookies), "body": hashlib.sha256(body).hexdigest()}
        response = web.json_response(seen, status=303, headers={"Location": "/elsewhere"})
        response.set_cookie("one", "1")
        response.set_cookie("two", "2")
        return response

    async def _stream(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first\n")
        await self.go_on.wait()
        await response.write(b"second\n")
        return response


@asynccontextmanager
async def pair(folder, **standby_settings):
    async with AsyncExitStack() as stack:
        db = stack.enter_context(opened("", folder))
        leader = await Node("a", db).start(stack)
        await eventually(lambda: leader.leads)
        standby = await Node("b", db).start(stack, **standby_settings)
        transport = httpx.AsyncHTTPTransport(local_address="127.0.0.7")
        async with httpx.AsyncClient(base_url=standby.url, transport=transport, timeout=30) as client:
            yield leader, standby, client


async def test_a_standby_passes_on_the_request_as_it_came_and_answers_health_itself(tmp_path):
    async with pair(tmp_path) as (leader, standby, client):
        headers = {"Cookie": "mine=3", "Host": "status.test", peers.CALLER_HEADER: "10.0.0.1"}
        response = await client.get("/a%2Fb/%0A?q=%26+x", headers=headers)
        seen = response.json()
        assert (response.status_code, dict(response.cookies)) == (303, {"one": "1", "two": "2"})
        assert (seen["by"], seen["path"], seen["caller"]) == ("a", "/a%2Fb/%0A?q=%26+x", "127.0.0.7")
        assert (seen["host"], seen["cookies"]) == ("status.test", {"mine": "3"})
        client.cookies.clear()
        assert (await client.get("/")).json()["cookies"] == {}
        assert (await client.head("/")).status_code == 303
        roles = [(await client.get(f"{node.url}/health")).json()["role"] for node in (leader, standby)]
        assert roles == ["leader", "standby"]


@pytest.mark.parametrize("size", [10, 5 << 20])
async def test_bodies_arrive_whole(tmp_path, size):
    body = bytes(range(256)) * (size // 256) + b"end"
    async with pair(tmp_path) as (leader, _, client):
        await client.put("/", content=body, headers={"Expect": "100-continue"})
        await client.post("/", content=gzip.compress(body), headers={"Content-Encoding": "gzip"})
        assert leader.bodies == [body, body]


async def test_a_stream_is_live_and_is_broken_off_when_its_leader_goes(tmp_path):
    async with pair(tmp_path) as (leader, standby, client):
        async with client.stream("GET", "/stream") as response:
            lines = response.aiter_lines()
            assert await anext(lines) == "first"
            leader.resign.set()
            with pytest.raises(httpx.TransportError):
                await anext(lines)
        standby.go_on.set()
        assert (await client.get("/stream")).text == "first\nsecond\n"


async def test_only_a_scheduler_can_name_the_caller_or_a_new_leader(tmp_path):
    async with pair(tmp_path) as (leader, standby, client):
        named = {peers.CALLER_HEADER: "10.0.0.1"}
        assert (await client.get(leader.url, headers=named)).json()["caller"] == "127.0.0.7"
        for node in (leader, standby):
            wrong = {**named, peers.LEASE_HEADER: "guess"}
            assert (await client.get(node.url, headers=wrong)).status_code == 421
            news = await client.post(node.url + peers.NEW_LEADER_PATH, json=["x", standby.url, 99])
            assert news.status_code == 421
        assert leader.lease.epoch is not None


async def test_a_request_caught_on_a_lost_leader_is_made_again_only_if_that_is_safe(tmp_path):
    async with pair(tmp_path) as (leader, standby, client):
        leader.hangs = True
        answers = asyncio.gather(
            client.get("/status"), client.post("/v0/events", content=b"v"), client.post("/act", content=b"!")
        )
        await eventually(lambda: len(leader.bodies) == 3)
        leader.link.cut = True
        page, feed, action = await answers
        assert (page.json()["by"], feed.json()["by"], action.status_code) == ("b", "b", 503)
        assert sorted(standby.bodies) == [b"", b"v"]
        # The former leader cannot read the lease, so it has this from its successor.
        await eventually(lambda: not leader.leads)
        assert (await client.get(leader.url)).json()["by"] == "b"


async def test_a_form_caught_on_a_lost_leader_gets_a_page_and_the_api_gets_json(tmp_path):
    async with pair(tmp_path) as (leader, _, client):
        leader.hangs = True
        browser = {"Accept": "text/html,*/*;q=0.8"}
        answers = asyncio.gather(*(client.post(path, headers=browser) for path in ("/check", "/api/checks")))
        await eventually(lambda: len(leader.bodies) == 2)
        leader.link.cut = True
        form, call = await answers
        assert (form.status_code, form.headers["content-type"]) == (503, "text/html; charset=utf-8")
        assert "may or may not" in form.text and "Reload this page" in form.text
        assert "may or may not" in call.json()["error"]


async def test_requests_wait_through_a_hand_over_on_their_connections(tmp_path):
    async with pair(tmp_path) as (leader, standby, client):
        standby.link.cut = True
        leader.resign.set()
        await eventually(lambda: not leader.leads)
        waiting = asyncio.create_task(client.post("/act", content=b"once"))
        assert (await client.get("/ready")).status_code == 200
        standby.link.cut = False
        assert (await waiting).json()["caller"] == "127.0.0.7"
        assert (leader.bodies, standby.bodies) == ([], [b"once"])


async def test_a_standby_that_is_sent_to_itself_does_not_loop_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "HAND_OVER_SECONDS", 0.5)
    async with pair(tmp_path) as (leader, standby, client):
        assert standby.front.peers.trouble() is None
        await leader.link.write(lambda db: db.execute("UPDATE lease SET url = ?", (standby.url,)))
        await eventually(lambda: standby.front.peers.given_up)
        assert f"ADVERTISE_URL, {standby.url}" in standby.front.peers.trouble().cause
        assert leader.front.peers.trouble() is None
        error = (await client.get("/status")).json()["error"]
        assert f"ADVERTISE_URL, {standby.url}, which is this scheduler's too" in error
        assert [(await client.get(path)).status_code for path in ("/ready", "/health")] == [503, 200]


@pytest.fixture
def clock(monkeypatch):
    """The time by which a leader judges its standbys. It moves only when a test moves it."""
    now = [0]
    monkeypatch.setattr(peers, "wall_clock", lambda: now[0])
    monkeypatch.setattr(peers, "REPORT_EVERY_SECONDS", 0.02)
    return now


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"secret": "hush"}, "CRON_SECRET"),
        ({"token": ""}, "DASHBOARD_TOKEN"),
        ({"secret": "token", "token": "secret"}, "CRON_SECRET and DASHBOARD_TOKEN"),
    ],
)
async def test_the_leader_names_a_standby_with_other_secrets(tmp_path, clock, settings, names):
    async with pair(tmp_path, **settings) as (leader, standby, _):
        known = leader.front.peers.standbys
        await eventually(known.reports)
        [condition] = known.conditions()
        assert condition.cause == f"the standby at {standby.url} has a different {names} from the leader's"
    clock[0] += standbys.FORGET_AFTER
    assert not list(known.conditions())


@pytest.mark.parametrize("url", ["right", "closed", "the leader's"])
async def test_the_leader_names_a_standby_that_is_not_at_its_url(tmp_path, clock, url):
    async with pair(tmp_path) as (leader, _, _), AsyncExitStack() as stack:
        unused = stack.enter_context(socket.socket())
        unused.bind(("127.0.0.1", 0))
        wrong = {"closed": f"http://127.0.0.1:{unused.getsockname()[1]}", "the leader's": leader.url}.get(url)
        await Node("c", leader.link.db).start(stack, advertise=wrong)
        known = leader.front.peers.standbys
        await eventually(lambda: len(known.reports()) == 2)
        assert not list(known.conditions())
        clock[0] += standbys.UNREACHABLE_AFTER + 1
        await eventually(lambda: all(standby.heard_at for standby in known._known.values()))
        causes = [f"the standby at {wrong} cannot be reached at that ADVERTISE_URL"] if wrong else []
        await eventually(lambda: [condition.cause for condition in known.conditions()] == causes)


async def test_only_a_scheduler_can_report_as_a_standby(tmp_path, clock):
    async with pair(tmp_path) as (leader, standby, client):
        for node in (leader, standby):
            for headers in ({}, {peers.LEASE_HEADER: "guess", "Authorization": "Basic secret"}):
                url, report = node.url + peers.STANDBY_PATH, ["x", standby.url, {}]
                assert (await client.post(url, json=report, headers=headers)).status_code == 421
        await eventually(leader.front.peers.standbys.reports)
        assert not list(leader.front.peers.standbys.conditions())
