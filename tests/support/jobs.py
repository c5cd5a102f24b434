"""A real scheduler with jobs, in virtual time. It can be killed and started again on the same database."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from common.clock import SECOND
from common.errors import Unavailable
from common.model.spec import Spec
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from common.tasks import running
from scheduler.config.channels import Webhook
from scheduler.config.model import Config, Monitor
from scheduler.config.sources.combine import Combined
from scheduler.service import Scheduler
from scheduler.settings import SchedulerSettings
from scheduler.state.retention import RetentionClock
from tests.support.virtual import clock
from tests.support.virtual_scheduler import NoHistory, Queue

HOOK = "http://127.0.0.1:9/hook"


def token(key):
    return f"{key}-0123456789abcdef"


def job(key="backup", every=60, grace=10, cron="", timezone="", **settings):
    """Durations are in seconds."""
    request = HeartbeatRequest(token(key), None if cron else every * SECOND, cron, timezone, grace * SECOND)
    return Monitor(Spec(key, request), key, **{"notify": ("ops",), **settings})


class Rows(NoHistory):
    def __init__(self):
        self.by_id = {}
        self.away = False

    async def insert(self, ndjson):
        if self.away:
            raise Unavailable("the row store is away")
        self.by_id |= {row["id"]: row for row in map(json.loads, ndjson.splitlines())}
        return 0, 0

    def statuses(self):
        return [row["requestStatus"] for row in self.by_id.values()]


class Flaky:
    """A database that fails while `away` is "refusing", and does not answer while it is "silent"."""

    def __init__(self, db):
        self._db = db
        self.away = ""

    def __getattr__(self, name):
        return getattr(self._db, name)

    async def read(self, work):
        await self._reach()
        return await self._db.read(work)

    async def write(self, work, **options):
        await self._reach()
        return await self._db.write(work, **options)

    async def _reach(self):
        while self.away == "silent":
            await asyncio.sleep(1)
        if self.away:
            raise Unavailable("the database is away")


class Reserve:
    """Keeps the copy of the alert state from one life of the scheduler to the next."""

    def __init__(self):
        self.copy = self.left = b""

    async def keep(self, copy):
        self.copy = copy
        return True

    def take(self):
        left, self.left = self.left, b""
        return [left] if left else []


class JobSite:
    """Its methods must all be called from one task. `hook` is a respx route for HOOK."""

    def __init__(self, db, hook, *monitors):
        self.db, self.rows, self.hook = Flaky(db), Rows(), hook
        self.config = Config({m.id: m for m in monitors}, {"ops": Webhook(HOOK)}, ("ops",))
        self.step = 0
        """Milliseconds by which the scheduler's clock is ahead."""
        self.leads = asyncio.Event()
        self.leads.set()
        self.reserve = Reserve()
        self._life = AsyncExitStack()

    def clock(self):
        return clock() + self.step

    async def __aenter__(self):
        settings, ages = SchedulerSettings(Path(), "pubsub"), RetentionClock(self.db, self.clock)
        parts = (self.db, self.rows, None, lambda _: Queue(), self.clock, ages)
        self.reserve.left = self.reserve.copy
        s = Scheduler(settings, self.config, *parts, keeper=self.reserve)
        self.scheduler, self.jobs = s, s.jobs
        s.jobs._gate = self.leads.wait
        await s.start()
        await self._life.enter_async_context(running(s.jobs.run(), s.alerts.run(), s.holds.run()))
        await asyncio.sleep(0.01)
        return self

    async def __aexit__(self, *_):
        """As kill -9: nothing is saved."""
        await self._life.aclose()

    async def restart(self, after=0):
        await self.__aexit__()
        await asyncio.sleep(after)
        await self.__aenter__()

    async def reload(self, *monitors, **fields):
        self.config = replace(self.config, monitors={m.id: m for m in monitors}, **fields)
        await self.scheduler.live_config.use(self.config, {}, Combined(self.config, []))

    async def call(self, event="success", key="backup", status=None, body=b""):
        await self.jobs.call(self.jobs.find(token(key)), event, status, body)

    def status(self, key="backup"):
        return self.scheduler.alerts.state(key).status

    def reason(self, key="backup"):
        return self.scheduler.alerts.state(key).reason

    def heard(self):
        events = [event for call in self.hook.calls for event in json.loads(call.request.content)["events"]]
        return [f"{event['name']} {event['type']}" for event in events]

    async def seconds_until(self, status, key="backup", limit=1000):
        for waited in range(limit):
            if self.status(key) == status:
                return waited
            await asyncio.sleep(1)
        raise AssertionError(f"{key} is still {self.status(key)}")
