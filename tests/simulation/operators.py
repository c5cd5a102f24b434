"""A person who silences, declares maintenance and acknowledges while the faults go on."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import structs

from common.clock import SECOND
from common.errors import Unavailable
from scheduler.state.holds import Hold
from tests.simulation.cluster import ClusterWorld
from tests.simulation.world import CALM_AT, FAULTS_BEGIN, MONITORS, World
from tests.support.virtual import EPOCH, clock, until

TAGGED = ("usual", "often", "ams-only", "seldom")
HOLDS_END_BY = CALM_AT - 140
"""Even one that was made under a clock that is fast."""


@dataclass
class Made:
    """A hold as the person knows it."""

    hold: Hold
    covers: set
    service: object
    asked_at: int
    """By the true clock, as is `lasts_until`."""
    lasts_until: int
    in_force: bool = False
    """From the scheduler's answer until the person asks to end it."""

    def is_promised(self, monitor_id, service, now):
        """One that was not saved is promised only for as long as its scheduler runs."""
        known = service is self.service or self.hold.id not in self.service.holds.store.unsaved
        during = self.hold.starts_at <= now < self.hold.ends_at
        return self.in_force and known and during and monitor_id in self.covers


class Operated:
    def __init__(self, seed, faults=None):
        super().__init__(seed, faults)
        tagged = {key: replace(self.config.monitors[key], tags=("shop",)) for key in TAGGED}
        reminding = {
            key: replace(monitor, alert=structs.replace(monitor.alert, remind_every=90 * SECOND))
            for key, monitor in (self.config.monitors | tagged).items()
        }
        self.config = replace(self.config, monitors=reminding)
        self.holds, self.acknowledged = [], set()
        self.people.on_event = self._judge

    async def run(self):
        errands = [self._hold() for _ in range(self.random.randint(2, 5))]
        await asyncio.gather(super().run(), *errands, *(self._acknowledge() for _ in range(2)))

    async def hold(self, kind, seconds, starts_in=0, **selector):
        """Returns None if no scheduler answers."""
        if not (service := self.scheduler and self.scheduler.service):
            return None
        now, ahead = service.clock(), round(starts_in * SECOND)
        times = {
            "starts_at": now + ahead,
            "ends_at": now + ahead + round(seconds * SECOND),
            "created_at": now,
        }
        hold = Hold(id=str(len(self.holds)), kind=kind, reason="why", created_by="me", **times, **selector)
        covers = self.config.monitors if hold.all else TAGGED if hold.tags else hold.monitors
        self.holds.append(made := Made(hold, set(covers), service, clock(), clock() + hold.ends_at - now))
        await self.scheduler.spawn(service.holds.add(hold))
        made.in_force = True
        return made

    async def end(self, made):
        if (service := self.scheduler.service) and (hold := service.holds.store.holds.get(made.hold.id)):
            made.in_force = False
            await self.scheduler.spawn(service.holds.end(hold, "me"))
            if hold.id not in service.holds.store.unsaved:
                made.lasts_until = min(made.lasts_until, clock())

    async def _hold(self):
        pick = self.random
        begins, kind = pick.uniform(FAULTS_BEGIN, HOLDS_END_BY - 90), pick.choice(["silence", "maintenance"])
        starts_in = pick.choice([0, 0, 40, -40]) if kind == "maintenance" else 0
        seconds = pick.uniform(45, HOLDS_END_BY - begins - starts_in)
        some = tuple(m.id for m in pick.sample(MONITORS[:9], 4))
        selector = pick.choice([{"all": True}, {"tags": ("shop",)}, {"monitors": some}])
        await until(begins)
        if (made := await self.hold(kind, seconds, starts_in, **selector)) and pick.random() < 0.4:
            await until(begins + pick.uniform(0, seconds))
            await self.end(made)

    async def _acknowledge(self):
        await until(self.random.uniform(FAULTS_BEGIN + 100, CALM_AT))
        paged = [e["incidentId"] for e in self.people.events if e["type"] == "down"]
        if paged:
            await self.acknowledge(self.random.choice(paged))

    async def acknowledge(self, incident_id):
        if service := self.scheduler.service:
            with suppress(Unavailable):
                done = await self.scheduler.spawn(service.alerts.incident_log.acknowledge(incident_id, "me"))
                if done and not service.alerts.disk_problem():
                    self.acknowledged.add(incident_id)

    def _judge(self, event, sender):
        """Only the end, or the acknowledgement, of an alert that the channel has got may go out in a hold."""
        got = [e for e in self.people.events if e["channel"] == event["channel"]]
        earlier = {e["type"] for e in got if e["incidentId"] == event["incidentId"]}
        is_new_reminder = event["type"] == "reminder" and event["id"] not in {e["id"] for e in got}
        if is_new_reminder and "acknowledged" in earlier and event["incidentId"] in self.acknowledged:
            self.violations.append(f"reminded after an acknowledgement: {event}")
        if event["type"] in ("recovered", "acknowledged") and "down" in earlier:
            return
        now = sender.clock()
        if any(made.is_promised(event["monitorId"], sender.service, now) for made in self.holds):
            self.violations.append(f"sent while held: {event}")

    def held(self, monitor_id):
        """A hold follows the scheduler's clock, so one that is stepped can stretch it."""
        stepped = any("scheduler" in name and "clock" in name for name in self.faults)
        return [
            (made.asked_at, EPOCH + CALM_AT * SECOND if stepped else made.lasts_until)
            for made in self.holds
            if monitor_id in made.covers
        ]


class OperatedWorld(Operated, World):
    pass


class OperatedCluster(Operated, ClusterWorld):
    pass
