"""Real alerting and availability on a real database, with a clock that the test moves."""

from dataclasses import replace

from common.clock import MINUTE, SECOND
from scheduler.alerts.service import Alerts
from scheduler.config.model import Config
from scheduler.history.availability.service import Availability
from tests.support.alerting import START, verdicts
from tests.support.virtual_scheduler import NoHistory


class Rig:
    def __init__(self, db, now=START, store=None):
        self.db, self.now, self.started = db, now, now
        self.store = store or NoHistory()
        self.config = Config({})

    async def start(self, *monitors):
        """Also a restart after kill -9: nothing is closed."""
        if monitors:
            self.config = Config({m.id: replace(m, notify=()) for m in monitors})
        self.availability = Availability(self.db, self.store, lambda: self.now, lambda: self.now)
        self.alerts = Alerts(
            self.db, self.config, lambda: self.now, public_url="", availability=self.availability
        )
        await self.alerts.start()
        await self.availability.start()

    async def reload(self, *monitors):
        self.config = Config({m.id: replace(m, notify=()) for m in monitors})
        self.alerts.configure(self.config)
        await self.alerts.sweep()

    async def minutes(self, count, pattern, key="api", offset=20 * SECOND):
        """From the top of a minute, so many minutes with these verdicts in each round."""
        interval = self.config.monitors[key].spec.interval if key in self.config.monitors else MINUTE
        for cron in range(self.now, self.now + count * MINUTE, MINUTE):
            self.now = cron + offset
            if cron % interval == 0:
                await self.alerts.absorb(verdicts(pattern, cron, key, offset))
            self.now = cron + MINUTE
            await self.alerts.sweep()

    async def times(self, key="api", start=None, end=None):
        return (await self.availability.totals([key], start or self.started, end or self.now))[key]
