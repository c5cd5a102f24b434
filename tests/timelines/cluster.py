"""A fleet with two schedulers on PostgreSQL, and what must hold of it after any failover."""

import asyncio
import signal
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx
import psycopg

from common.clock import MINUTE, SECOND, floor, wall_clock
from tests.support.nats_cluster import NatsCluster
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, reserved_port
from tests.timelines.fleet import Fleet, sleep_until

DOOMED = "m0"
"""The monitor whose target dies. It is checked every 30 s."""


class Cluster(Fleet):
    """Each scheduler reaches PostgreSQL through a proxy of its own."""

    def __init__(self, folder, stack, monitors, regions, nats_nodes):
        super().__init__(folder, stack, monitors, regions, MINUTE)
        self.urls = [self.url, f"http://127.0.0.1:{reserved_port()}"]
        self.schedulers = {}
        self.postgres = stack.enter_context(PostgresServer())
        self.database_url = self.postgres.new_database()
        self.to_postgres = {url: stack.enter_context(Proxy(self.postgres.address)) for url in self.urls}
        self.settings["SCHEDULER_URL"] = ",".join(self.urls)
        self.nats_nodes = nats_nodes

    async def start(self, regions=None):
        await asyncio.gather(*map(self.start_checker, self.regions), *map(self.start_at, self.urls))
        await self.leader()
        self.began = wall_clock() + 2 * SECOND
        await self.heard_from(self.regions)

    async def start_at(self, url, **settings):
        database_url = self.database_url.replace(self.postgres.address, self.to_postgres[url].address)
        settings |= {"PORT": url.rpartition(":")[2], "DATABASE_URL": database_url}
        program = self.schedulers[url] = self._program("scheduler", ["scheduler", self.file], settings)
        await eventually(lambda: program.said("serving at"), 90, every=0.1)

    def other(self, url):
        return self.urls[1 - self.urls.index(url)]

    async def role(self, url):
        with suppress(httpx.TransportError):
            return (await self.client.get(f"{url}/health", timeout=2)).json()["role"]

    async def leader(self, among=None):
        async def found():
            assert any(p.process.poll() is None for p in self.schedulers.values()), "no scheduler runs"
            return next(iter([url for url in among or self.urls if await self.role(url) == "leader"]), None)

        return await eventually(found, 60, every=0.1)

    async def replace_leader(self, number=signal.SIGKILL, at=0):
        """Signal the leader. Returns its URL, and the seconds until the other one led."""
        old = await self.leader()
        await sleep_until(at)
        began = wall_clock()
        self.schedulers[old].process.send_signal(number)
        await self.leader([self.other(old)])
        return old, (wall_clock() - began) / SECOND

    def fail_target(self, failing):
        self.target.fail_path(DOOMED, failing)

    async def paged(self, kind):
        def heard():
            return next((p for p in self.pages if (p["channel"], p["type"]) == ("pager", kind)), None)

        return await eventually(heard, 150, every=0.1)

    @asynccontextmanager
    async def visitor(self, url):
        """Ask for the status page over and over. Gives a list of each answer's status and seconds."""
        answers, done = [], asyncio.Event()

        async def visit():
            while not done.is_set():
                began = wall_clock()
                status = (await self.client.get(f"{url}/status")).status_code
                answers.append((status, (wall_clock() - began) / SECOND))
                await asyncio.sleep(0.1)

        async with asyncio.TaskGroup() as group:
            group.create_task(visit())
            yield answers
            done.set()
        assert {status for status, _ in answers} == {200}, [answer for answer in answers if answer[0] != 200]

    def rows(self):
        with psycopg.connect(self.database_url) as db:
            found = db.execute("SELECT id, cronTimestamp FROM checks WHERE trigger = 'cron'")
            return [{"id": id_, "cronTimestamp": cron} for id_, cron in found]

    def assert_paged_once(self):
        """One page and one recovery, of one incident. Returns how many repeats there were."""
        pages = [page for page in self.pages if page["channel"] == "pager"]
        distinct = {page["id"]: (page["name"], page["type"]) for page in pages}
        assert list(distinct.values()) == [(DOOMED, "down"), (DOOMED, "recovered")]
        assert len({page["incidentId"] for page in pages}) == 1
        return len(pages) - 2

    async def assert_all_is_well(self, fleet_alerts=()):
        """Every check up to the end of this minute ran once and has its row, and the incident is stored."""
        until = floor(wall_clock(), MINUTE) + MINUTE
        await sleep_until(until)
        expected = self.expected(until)
        await self.all_written(expected)
        totals = await self.balanced(until)
        repeats = self.assert_paged_once()
        with psycopg.connect(self.database_url) as db:
            incidents = db.execute("SELECT id FROM incidents WHERE ended_at IS NOT NULL").fetchall()
        print(f"{len(expected)} checks due, all with rows; accounts {totals}; {repeats} repeated pages")
        print(f"{self.repeated_probes()} repeated probes; fleet alerts {self.heard('ops')}")
        assert (totals["missed"], self.repeated_probes()) == (0, 0)
        assert incidents == [((await self.paged("down"))["incidentId"],)]
        distinct = {p["id"]: f"{p['name']} {p['type']}" for p in self.pages if p["channel"] == "ops"}
        assert list(distinct.values()) == list(fleet_alerts)
        assert {path.name for path in self.folder.glob("data/*")} <= {"alerts.reserve"}

    async def _start_broker(self, name):
        if self.nats_nodes == 1:
            await super()._start_broker(name)
        else:
            self.brokers[name] = self._stack.enter_context(NatsCluster())
            self.settings |= {"NATS_URL": self.brokers[name].url, "NATS_ENABLED": "true"}


@asynccontextmanager
async def cluster_of(folder, monitors=30, regions=("ams", "iad", "syd"), *, nats_nodes=1):
    async with AsyncExitStack() as stack:
        cluster = Cluster(folder, stack, monitors, regions, nats_nodes)
        cluster.client = await stack.enter_async_context(httpx.AsyncClient(timeout=30))
        await cluster.prepare(("nats",), tinybird=False)
        cluster.config["statusPage"] = {"title": "Shop"}
        cluster.config["monitors"][DOOMED]["public"] = True
        cluster.save_config()
        await cluster.start()
        yield cluster
        for program in cluster._programs:
            assert "Traceback" not in program.output, program.output
