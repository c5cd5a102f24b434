"""What lies outside farcheck in the simulation: targets, the row store, and the people who are paged."""

import asyncio
import json
from collections import defaultdict
from contextlib import contextmanager

import httpx
import msgspec
import respx

from checker.measurement import Measurement
from checker.output.events_api import TryLater
from common.clock import SECOND
from common.model.results import Row
from tests.simulation.processes import current_check, current_process
from tests.support.virtual import EPOCH, MemorySink, clock

SERVICES = "http://127.0.0.1:9"
FOR_EVER = 1 << 62


class Internet:
    """Answers probes. A healthy target now and then fails a request, but never two in a row."""

    def __init__(self, random):
        self.outages = defaultdict(list)
        """For each monitor, the start and end of each time that its target was down."""
        self.obstacles = {}
        """Functions of a region and a spec, which give what a probe raises before it sends anything."""
        self.spoilers = {}
        """The same, for what a probe raises once the target has had the request."""
        self._random = random
        self._down = {}
        self._just_flaked = set()

    def take_down(self, monitor_id, how):
        if monitor_id not in self._down:
            self.outages[monitor_id].append([clock(), FOR_EVER])
            self._down[monitor_id] = how

    def bring_up(self, monitor_id):
        if self._down.pop(monitor_id, None):
            self.outages[monitor_id][-1][1] = clock()

    def is_down(self, monitor_id):
        return monitor_id in self._down

    async def probe(self, process, spec):
        await self._raise_any(self.obstacles, process, spec)
        process.requests[current_check.get()] += 1
        if self._down.get(spec.id) == "hangs":
            await asyncio.sleep(spec.timeout / SECOND)
            return Measurement(error="timed out", timed_out=True)
        place = (process.machine, spec.id)
        flaky = spec.attempts > 1 and place not in self._just_flaked and self._random.random() < 0.1
        failing = flaky or spec.id in self._down
        await asyncio.sleep(seconds := self._random.uniform(0.01, 0.5))
        await self._raise_any(self.spoilers, process, spec)
        (self._just_flaked.add if flaky else self._just_flaked.discard)(place)
        return Measurement(status_code=503 if failing else 200, latency_us=round(seconds * 1e6))

    async def _raise_any(self, hooks, process, spec):
        for hook in list(hooks.values()):
            if error := hook(process.machine, spec):
                await asyncio.sleep(0.01)
                raise error


class Store(MemorySink):
    """Keeps one row for each id, as both real stores do."""

    def __init__(self):
        super().__init__()
        self.ids = set()
        self.loses_replies = self.full = False

    async def store(self, lines):
        if self.full:
            raise TryLater("answered 503")
        self.ids.update(msgspec.json.decode(line, type=Row).id for line in lines)
        if self.loses_replies:
            raise TryLater("timed out")


class People:
    """Two webhooks and a dead man's switch."""

    def __init__(self):
        self.events = []
        """Each with the `channel` that heard it, and when it was `heard`."""
        self.heartbeats = [EPOCH]
        self.broken = {}
        """The status with which each broken channel answers."""
        self.ever_broken = set()
        self.on_request = lambda: None
        self.on_event = lambda event, sender: None

    @contextmanager
    def listening(self):
        with respx.mock(assert_all_called=False) as router:
            router.route().mock(side_effect=self._answer)
            yield

    def _answer(self, request):
        self.on_request()
        channel = request.url.path.strip("/")
        if channel in self.broken:
            self.ever_broken.add(channel)
            return httpx.Response(self.broken[channel])
        if channel == "heartbeat":
            self.heartbeats.append(clock())
        else:
            for event in json.loads(request.content)["events"]:
                self.on_event(event := {**event, "channel": channel, "heard": clock()}, current_process.get())
                self.events.append(event)
        return httpx.Response(200)
