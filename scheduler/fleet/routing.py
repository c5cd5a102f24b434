"""Which transport carries each region's checks, and the switch that changes it."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from common.backoff import backoff
from common.clock import Clock
from common.errors import BadInput, Unavailable
from common.tasks import answer_within
from common.transports import REMOTE, TRANSPORTS
from common.transports.base import Message, Transport
from scheduler.fleet.checkers import Fleet
from scheduler.gate import LeaderGate, always_open
from scheduler.state.base import Database
from scheduler.state.routes import RouteRepository

log = logging.getLogger(__name__)

ATTEMPT_SECONDS = 20
RETRY_FOR_SECONDS = 50


@dataclass(frozen=True)
class Routes:
    default: str
    regions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, *, deployed: bool = False) -> "Routes":
        """Read `cloudtasks,ams=pubsub`. The local transport reaches no deployed checker."""
        chosen: dict[str, str] = {}
        for part in filter(str.strip, text.split(",")):
            region, _, name = (word.strip() for word in part.rpartition("="))
            if name not in (REMOTE if deployed else TRANSPORTS):
                *others, last = REMOTE
                raise BadInput(f"unknown transport {name!r}; choose {', '.join(others)} or {last}")
            if chosen.setdefault(region, name) != name:
                raise BadInput(f"{text!r} gives {region or 'the default'} two transports")
        if "" not in chosen:
            raise BadInput(f"{text!r} names no default transport; write it like cloudtasks,ams=pubsub")
        return cls(chosen.pop(""), chosen)

    def __str__(self) -> str:
        return ",".join(
            [self.default, *(f"{region}={name}" for region, name in sorted(self.regions.items()))]
        )

    @property
    def names(self) -> list[str]:
        return sorted({self.default, *self.regions.values()})

    def of(self, region: str) -> str:
        return self.regions.get(region, self.default)

    def switched(self, name: str, regions: Sequence[str]) -> "Routes":
        """With these regions moved to a transport, or with the whole fleet moved if none is named."""
        if not regions:
            return Routes(name)
        moved = {**self.regions, **dict.fromkeys(regions, name)}
        return Routes(self.default, {region: to for region, to in moved.items() if to != self.default})


class Router:
    """A switch outlasts a restart, until CHECKER_TRANSPORT itself is changed."""

    def __init__(
        self,
        db: Database,
        setting: Routes,
        open_transport: Callable[[str], Transport],
        clock: Clock,
        gate: LeaderGate = always_open,
    ) -> None:
        self.setting = self.routes = setting
        self.opened: dict[str, Transport] = {}
        self.failing: dict[str, tuple[int, str]] = {}
        """For each topic that `publish_with_retries` cannot reach: since when, and why."""
        self._clock = clock
        self._gate = gate
        self._repository = RouteRepository(db)
        self._open_transport = open_transport

    async def start(self) -> None:
        try:
            if saved := await self._repository.load(str(self.setting)):
                self.routes = Routes.parse(saved)
                log.info("using transport %s, as switched from %s", self.routes, self.setting)
            await self._repository.delete_others(str(self.setting))
        except Unavailable as error:
            log.warning("using transport %s; cannot check for a saved switch: %s", self.routes, error)
        for name in self.routes.names:
            self.transport(name)

    def transport(self, name: str) -> Transport:
        if name not in self.opened:
            if name not in TRANSPORTS or (name == "local") != (self.setting.default == "local"):
                raise BadInput(f"this scheduler cannot use a transport called {name!r}")
            self.opened[name] = self._open_transport(name)
        return self.opened[name]

    async def switch(self, name: str, regions: Sequence[str]) -> None:
        self.transport(name)
        self.routes = routes = self.routes.switched(name, regions)
        await self._repository.save(str(self.setting), str(routes))
        log.info("transport switched to %s", routes)

    async def publish(self, region: str, topic: str, messages: Sequence[Message], via: str = "") -> None:
        """One attempt, bounded in time. Raises Unavailable."""
        await self._gate()
        name = via or self.routes.of(region)
        try:
            async with answer_within(ATTEMPT_SECONDS, name):
                await self.transport(name).publish(region, topic, messages)
        except BadInput as error:
            raise Unavailable(str(error), permanent=True) from None

    async def publish_with_retries(self, region: str, topic: str, messages: Sequence[Message]) -> bool:
        """Returns False if the topic did not take the messages within RETRY_FOR_SECONDS."""
        with suppress(TimeoutError):
            async with asyncio.timeout(RETRY_FOR_SECONDS):
                for attempt in count(1):
                    try:
                        await self.publish(region, topic, messages)
                    except Unavailable as error:
                        # Even a permanent error is retried: `transport set` or `provision` may mend it.
                        since, _ = self.failing.get(topic, (self._clock(), ""))
                        self.failing[topic] = since, str(error)
                        log.warning("cannot publish to %s: %s", topic, error)
                        await asyncio.sleep(backoff(attempt, first=0.5, longest=4))
                    else:
                        self.failing.pop(topic, None)
                        return True
        log.error("gave up on %s for this minute; its checks count as missed", topic)
        return False

    def forget_failures(self, *, keep: Collection[str] = ()) -> None:
        """Forget that topics are failing, except these. Safe to call from another thread."""
        for topic in self.failing.copy().keys() - keep:
            self.failing.pop(topic, None)

    async def close(self) -> None:
        await asyncio.gather(*(transport.close() for transport in self.opened.values()))


async def switch_transport(
    router: Router, fleet: Fleet, name: str, regions: Sequence[str], *, force: bool = False
) -> None:
    """Move these regions, or all, to a transport. Unless forced, refuse one that no checker takes from."""
    fleet.refuse_unknown(regions)
    router.transport(name)
    moving = [region for region in regions or fleet.expected if router.routes.of(region) != name]
    if not force and (problems := [why for r in moving if (why := fleet.consumer_problem(r, name))]):
        raise BadInput(f"not switched: {'; '.join(problems)}. Use --force to switch all the same")
    await router.switch(name, regions)
