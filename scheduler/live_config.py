"""The config that is in use, made of the scheduler's files and the applied sets, and its replacement."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping

from common.clock import Clock
from scheduler.alerts.service import Alerts
from scheduler.conditions import Condition
from scheduler.config.model import Config
from scheduler.config.sources.combine import FILES, Combined, Conflict, combine, explain
from scheduler.config.sources.sets import AppliedSet
from scheduler.fleet.regions import RegionHealth
from scheduler.planning.tick import Ticker

log = logging.getLogger(__name__)


async def _unchanged(config: Config) -> Config:
    return config


class LiveConfig:
    def __init__(
        self, config: Config, ticker: Ticker, regions: RegionHealth, alerts: Alerts, clock: Clock, local: bool
    ) -> None:
        """`local` is true if the checkers run in this process, where a new region gets one by itself."""
        self.current = self.files = config
        self.undeclared = config
        """`current` without the declared maintenance."""
        self.sets: Mapping[str, AppliedSet] = {}
        self.conflicts: list[Conflict] = []
        """Those in the config in use. Only a start can bring any, since an edit that would is refused."""
        self.changing = asyncio.Lock()
        """Held from `combined` until `use`."""
        self.on_change: Callable[[], None] = lambda: None
        self.declare: Callable[[Config], Awaitable[Config]] = _unchanged
        """Adds the declared maintenance to a config."""
        self._invalid = self._refused = ""
        self._edit: Config | None = None
        self._ticker = ticker
        self._regions = regions
        self._alerts = alerts
        self._clock = clock
        self._local = local
        self._work = asyncio.Event()
        self._running = self._unchecked = False
        ticker.configure(config.monitors.values())
        regions.configure(config)

    @property
    def problem(self) -> str:
        """Why the monitor file, as it is now, is not the one in use."""
        return self._invalid or self._refused

    def replace(self, files: Config) -> None:
        """Have `run` put these files to use, as soon as they agree with the applied sets."""
        self._invalid, self._refused, self._edit = "", "", files
        self._work.set()

    def reject(self, problem: str) -> None:
        self._invalid = problem

    def conditions(self) -> Iterator[Condition]:
        if self.problem:
            cause = f"the monitor file was not reloaded: {self.problem}"
            remedy = "correct it; the last good version is in use until then"
            yield Condition("config", "", self._clock(), cause, remedy)
        if self.conflicts and self.current.complete:
            cause = f"the monitor files conflict with an applied set: {explain(self.conflicts, FILES, {})}"
            yield Condition("config", "sets", self._clock(), cause, "correct the files, or the set")

    async def run(self) -> None:
        self._running = True
        async with asyncio.TaskGroup() as extra_rounds:
            while True:
                await self._work.wait()
                self._work.clear()
                async with self.changing:
                    await self._take_up_edit()
                if self._unchecked:
                    self._unchecked = False
                    extra_rounds.create_task(self._ticker.check_changed())

    async def combined(self, files: Config, sets: Mapping[str, AppliedSet], complete: bool) -> Combined:
        if not sets and complete:
            return Combined(files, [])
        return await asyncio.to_thread(combine, files, sets, complete=complete)

    def new_conflicts(self, combined: Combined) -> list[Conflict]:
        known = set(self.conflicts)
        return [conflict for conflict in combined.conflicts if conflict not in known]

    async def use(self, files: Config, sets: Mapping[str, AppliedSet], combined: Combined) -> None:
        config = await self.declare(combined.config)
        await asyncio.to_thread(self._ticker.configure, config.monitors.values())
        added = sorted(set(config.regions) - set(self.current.regions))
        if added and self._running and not self._local:
            log.warning("new regions: %s. Each needs a checker, and `farcheck provision`", ", ".join(added))
        self.current, self.files, self.sets, self.conflicts = config, files, sets, combined.conflicts
        self.undeclared = combined.config
        self._regions.configure(config)
        self._alerts.configure(config)
        self.on_change()
        self._unchecked = self._running  # At a start, the first tick looks for changed monitors.
        self._work.set()

    async def reschedule(self) -> None:
        """Put a change of the declared maintenance to use. Alerting comes first, since it is quick."""
        async with self.changing:
            self.current = config = await self.declare(self.undeclared)
            self._alerts.reschedule(config)
            await asyncio.to_thread(self._ticker.reschedule, config.monitors)

    async def _take_up_edit(self) -> None:
        if (files := self._edit) is None:
            return
        combined = await self.combined(files, self.sets, self.current.complete)
        if self._edit is not files:
            return
        if not (conflicts := self.new_conflicts(combined)):
            self._edit, self._refused = None, ""
            await self.use(files, self.sets, combined)
        elif (refused := explain(conflicts, FILES, {})) != self._refused:
            log.error("keeping the last good monitors:\n%s", refused)
            self._refused = refused
