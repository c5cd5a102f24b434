"""Wires the scheduler's parts together, and starts and stops them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

from common.clock import Clock
from common.tasks import retry_until, running
from common.transports.base import Transport
from scheduler.alerts.mirror import Keeper
from scheduler.alerts.service import Alerts
from scheduler.applied_sets import AppliedSets
from scheduler.cluster.leadership import Leadership, acquire_unless_led, fenced, leading
from scheduler.config.model import Config
from scheduler.feed import Feed
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.dead_letters import DeadLetters
from scheduler.fleet.health import Health
from scheduler.fleet.ledger import Ledger
from scheduler.fleet.preflight import Preflights
from scheduler.fleet.regions import RegionHealth
from scheduler.fleet.routing import Router, Routes
from scheduler.fleet.status import StatusReader
from scheduler.fleet.stopping import StopReview
from scheduler.gate import always_open
from scheduler.history.availability.service import Availability
from scheduler.history.base import History
from scheduler.history.sql.store import SqlStore, open_store
from scheduler.history.tinybird import TinybirdHistory
from scheduler.history.tinybird_rounds import TinybirdRounds
from scheduler.holds.rechecks import Rechecks
from scheduler.holds.service import Holds
from scheduler.housekeeping import Housekeeping
from scheduler.jobs.history import SplitHistory
from scheduler.jobs.service import Jobs
from scheduler.live_config import LiveConfig
from scheduler.planning.on_demand import OnDemandChecks
from scheduler.planning.on_demand_rounds import OnDemandRounds
from scheduler.planning.tick import Ticker
from scheduler.planning.trigger import Trigger
from scheduler.settings import SchedulerSettings
from scheduler.state.base import Database
from scheduler.state.lease import Lease
from scheduler.state.lock import sole_use_of
from scheduler.state.opening import open_database
from scheduler.state.reserve_file import ReserveFile
from scheduler.state.retention import RetentionClock
from scheduler.state.starts import Starts
from scheduler.tick_loop import TickLoop

log = logging.getLogger(__name__)


class Scheduler:
    """Build one with `open_scheduler`."""

    def __init__(
        self,
        settings: SchedulerSettings,
        config: Config,
        db: Database,
        store: SqlStore,
        history: History,
        open_transport: Callable[[str], Transport],
        clock: Clock,
        retention_clock: RetentionClock,
        leadership: Leadership | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        gate = leadership.gate if leadership else always_open
        self.leadership = leadership
        self.settings = settings
        self.clock = clock
        self.db = db
        self.retention_clock = retention_clock
        self.store = store
        self.history = history
        self.ledger = Ledger(db)
        self.router = Router(db, Routes.parse(settings.transport), open_transport, clock, gate)
        self.ticker = Ticker(self.ledger, self.router, settings.window, clock, settings.cron_secret)
        self.fleet = Fleet(clock)
        self.regions = RegionHealth(self.fleet, self.ledger, self.router, self.ticker, clock)
        past = TinybirdRounds(history, clock) if isinstance(history, TinybirdHistory) else store
        self.availability = Availability(db, past, clock, retention_clock, settings.raw_days)
        self.alerts = Alerts(
            db,
            config,
            clock,
            public_url=settings.public_url,
            retention_clock=retention_clock,
            key=settings.cron_secret,
            is_extra_round=self.ledger.is_extra_round,
            gate=gate,
            availability=self.availability,
            keeper=keeper,
        )
        self.dead_letters = DeadLetters(db, self.router, clock, self.fleet)
        rounds = OnDemandRounds(lambda: self.live_config.current.monitors, self.alerts, settings.window)
        self.on_demand = OnDemandChecks(db, self.router, self.fleet, rounds, clock)
        self.preflights = Preflights(self.router, self.fleet, history, settings.window, clock)
        self.feed = Feed(
            self.ledger, self.regions, self.alerts, self.on_demand, self.dead_letters, self.preflights, store
        )
        self.dead_letters.relay = self.feed.absorb
        local = settings.transport == "local"
        self.live_config = LiveConfig(config, self.ticker, self.regions, self.alerts, clock, local)
        self.availability.config = lambda: self.live_config.current
        self.sets = AppliedSets(db, self.live_config, clock)
        self.jobs = Jobs(db, lambda: self.live_config.current, self.alerts, self.feed.store_rows, clock, gate)
        if isinstance(history, TinybirdHistory):
            self.history = SplitHistory(history, store, self.jobs.__contains__)
        self.holds = Holds(db, self.live_config, self.alerts, clock, retention_clock)
        self.availability.declared = self.holds.declared
        self.rechecks = Rechecks(self.ticker, self.alerts, clock)
        self.starts = Starts(db, clock)
        watched = (
            self.ticker,
            self.live_config,
            self.sets,
            self.holds,
            self.jobs,
            self.starts,
            self.dead_letters,
            db,
            store,
        )
        sources = [part.conditions for part in watched]
        self.health = Health(sources, self.fleet, self.regions, self.alerts, clock, db.dialect)
        self.stop_review = StopReview(self.alerts, self.health, self.ledger, clock, local)
        self.status = StatusReader(
            self.fleet, self.ledger, self.router, self.health, self.dead_letters, clock
        )
        self.housekeeping = Housekeeping(
            self.ticker, self.ledger, self.router, self.on_demand, self.dead_letters, clock, retention_clock
        )
        self.tick_loop = TickLoop(self.ticker, self.health, self.housekeeping)

    async def start(self) -> None:
        await self.retention_clock.start()
        await self.router.start()
        await self.ledger.start(queue_survived=self.settings.transport != "local")
        await self.sets.start()  # First, or alerting would take their monitors for removed.
        await self.holds.start()
        self.rechecks.start(self.ledger.ticked_at)
        await self.alerts.start()
        await self.availability.start()
        await self.jobs.start()

    @asynccontextmanager
    async def running(self, trigger: Trigger | None = None) -> AsyncIterator[None]:
        """Run the background tasks for the length of the block."""
        trigger = trigger or Trigger(self.clock)
        parts = (self.alerts, self.on_demand, self.preflights, self.dead_letters.parked, self.retention_clock)
        async with (
            running(*(part.run() for part in parts), self.store.maintain(), self.live_config.run()),
            running(
                self.sets.run(), self.holds.run(), self.rechecks.run(), self.starts.run(), self.jobs.run()
            ),
            running(self.availability.run()),
            running(self.tick_loop.run(trigger), self.health.run(), self.housekeeping.run()),
        ):
            with trigger.armed():
                yield
            await self.starts.stop(self.stop_review.hid_nothing)

    async def save_and_close(self, seconds: float) -> None:
        """Save what is only in memory, trying for `seconds` if the database fails, and log what is lost."""
        deadline = asyncio.get_running_loop().time() + seconds
        async with asyncio.TaskGroup() as group:
            group.create_task(self.alerts.save_and_close(deadline))
            group.create_task(self._save_ledger(deadline))
            group.create_task(self.holds.save_and_close(deadline))
            group.create_task(self.availability.close(deadline))
            group.create_task(self.jobs.close(deadline))

    async def _save_ledger(self, deadline: float) -> None:
        if not await retry_until(deadline, self.ledger.save):
            log.error(
                "stopping without saving the ledger of planned checks, so the accounts since the last save "
                "are lost: checks that ran may be counted as missed"
            )


@asynccontextmanager
async def open_scheduler(
    settings: SchedulerSettings,
    config: Config,
    open_transport: Callable[[str], Transport],
    clock: Clock,
    leadership: Leadership | None = None,
    save_seconds: float = 1,
    keeper: Keeper | None = None,
) -> AsyncIterator[Scheduler]:
    """Without `leadership`, this first makes sure that no other scheduler uses the databases.

    After the block, unsaved state waits up to `save_seconds` for a database that is failing.
    `keeper` holds a copy of it meanwhile. With SQLite that is a reserved file.
    """
    async with AsyncExitStack() as stack:
        leadership = leadership or await stack.enter_async_context(_alone(settings, clock))
        db = fenced(open_database(settings, "state", clock), leadership)
        stack.push_async_callback(asyncio.to_thread, db.close)  # It waits for a write to a silent server.
        retention_clock = RetentionClock(db, clock)
        store = open_store(settings, clock, retention_clock, partial(fenced, leadership=leadership))
        stack.push_async_callback(asyncio.to_thread, store.close)
        history: History = store
        if settings.tinybird.read_token:
            history = tinybird = TinybirdHistory(settings.tinybird, clock)
            stack.push_async_callback(tinybird.close)
        if not (keeper or settings.database_url):
            keeper = ReserveFile(settings.data_dir)
        scheduler = Scheduler(
            settings, config, db, store, history, open_transport, clock, retention_clock, leadership, keeper
        )
        stack.push_async_callback(scheduler.router.close)
        try:
            await scheduler.start()
            yield scheduler
            await scheduler.save_and_close(save_seconds)
        except BaseException:
            await scheduler.alerts.close()
            raise


@asynccontextmanager
async def _alone(settings: SchedulerSettings, clock: Clock) -> AsyncIterator[Leadership | None]:
    """Hold the lock on DATA_DIR, or the lease in PostgreSQL."""
    if not settings.database_url:
        async with sole_use_of(settings.data_dir):
            yield None
        return
    with closing(open_database(settings, "lease", clock)) as db:
        await acquire_unless_led(lease := Lease(db, url=""))
        async with leading(lease, clock) as leadership:
            yield leadership
