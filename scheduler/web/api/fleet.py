"""Running the fleet: its accounts, its transport, dead letters and preflights."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from common.clock import MINUTE
from common.errors import BadInput, Unavailable
from common.words import counted
from scheduler.alerts.model import ChannelHealth
from scheduler.alerts.service import Alerts
from scheduler.fleet import ledger, preflight
from scheduler.fleet.checkers import Fleet
from scheduler.fleet.dead_letters import DeadLetters, Replayed
from scheduler.fleet.letter_listing import Listing
from scheduler.fleet.routing import Router, switch_transport
from scheduler.fleet.status import FleetReport, StatusReader
from scheduler.state.dead_letters import MAX_KEPT
from scheduler.web.api.endpoint import ApiEndpoint, Input, found
from scheduler.web.api.paging import PageNumber, read_page
from scheduler.web.auth.roles import Caller


class FleetQuery(Struct):
    minutes: Annotated[int, Meta(ge=1, le=ledger.RETENTION // MINUTE)] = 10


class AlertingStatus(Struct, rename="camel"):
    suspected_regions: list[str]
    channels: dict[str, ChannelHealth]


class TransportStatus(Struct):
    routes: str
    setting: str
    regions: dict[str, str]


class Switch(Input):
    transport: str
    regions: tuple[str, ...] = ()
    force: bool = False


class DeadLetterQuery(Struct):
    limit: Annotated[int, Meta(ge=0, le=MAX_KEPT)] = 100
    page: PageNumber = 1


class DeadLetterList(Struct):
    count: int
    letters: list[Listing]
    page: int
    pages: int


class DeadLetterChoice(Input):
    ids: tuple[int, ...] = ()
    all: bool = False

    def chosen(self) -> tuple[int, ...] | None:
        if bool(self.ids) == self.all:
            raise BadInput("give either `ids` or `all: true`")
        return self.ids or None

    def __str__(self) -> str:
        return ", ".join(map(str, self.ids)) or "all"


class Count(Struct):
    count: int


@dataclass
class FleetApi:
    status: StatusReader
    alerts: Alerts
    router: Router
    fleet: Fleet
    dead_letters: DeadLetters
    preflights: preflight.Preflights

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/fleet", "viewer", self.get_fleet),
            ApiEndpoint("GET", "/api/alerting", "viewer", self.get_alerting),
            ApiEndpoint("GET", "/api/transport", "viewer", self.get_transport),
            ApiEndpoint("PUT", "/api/transport", "admin", self.switch_transport),
            ApiEndpoint("GET", "/api/dead-letters", "viewer", self.list_dead_letters),
            ApiEndpoint("POST", "/api/dead-letters/replay", "admin", self.replay_dead_letters),
            ApiEndpoint("POST", "/api/dead-letters/purge", "admin", self.purge_dead_letters),
            ApiEndpoint("POST", "/api/preflights", "operator", self.start_preflight),
            ApiEndpoint("GET", "/api/preflights/{id}", "viewer", self.get_preflight),
        ]

    async def get_fleet(self, query: FleetQuery) -> FleetReport:
        """Whether an outage would page, the health conditions, and each region's accounts and checkers."""
        return await self.status.report(query.minutes, self.alerts.channel_health())

    async def get_alerting(self) -> AlertingStatus:
        """Each channel's backlog, and the regions that have lost their vote."""
        return AlertingStatus(sorted(self.alerts.suspected_regions()), self.alerts.channel_health())

    async def get_transport(self) -> TransportStatus:
        """The transport of each region."""
        router = self.router
        regions = {region: router.routes.of(region) for region in self.fleet.regions}
        return TransportStatus(str(router.routes), str(router.setting), regions)

    async def switch_transport(self, body: Switch, caller: Caller) -> TransportStatus:
        """Move these regions, or all, to a transport from the next tick.

        Without `force` it is refused if no checker would take the checks.
        """
        await switch_transport(self.router, self.fleet, body.transport, body.regions, force=body.force)
        regions, forced = ", ".join(body.regions) or "all regions", ", forced" if body.force else ""
        await caller.record("transport.switch", f"{regions} to {body.transport}{forced}")
        return await self.get_transport()

    async def list_dead_letters(self, query: DeadLetterQuery) -> DeadLetterList:
        """Dead letters, newest first, without their content."""
        count, _ = await self.dead_letters.summary()
        letters = await read_page(self.dead_letters.newest, count, query.page, query.limit)
        return DeadLetterList(count, letters, letters.page, letters.pages)

    async def replay_dead_letters(self, body: DeadLetterChoice, caller: Caller) -> Replayed:
        """Publish dead letters again, and remove them."""
        try:
            done = await self.dead_letters.replay(body.chosen())
        except Unavailable:  # Some may have been published by then.
            await caller.record("dead-letters.replay", f"stopped by a failure ({body})")
            raise
        await caller.record("dead-letters.replay", f"{counted(done.count, 'dead letter')} ({body})")
        return done

    async def purge_dead_letters(self, body: DeadLetterChoice, caller: Caller) -> Count:
        """Delete dead letters."""
        count = await self.dead_letters.purge(body.chosen())
        await caller.record("dead-letters.purge", f"{counted(count, 'dead letter')} ({body})")
        return Count(count)

    async def start_preflight(self, body: preflight.Request, caller: Caller) -> preflight.Report:
        """Begin a preflight that touches no target."""
        report = self.preflights.start(body)
        regions = ", ".join(volume.region for volume in body.volumes)
        await caller.record("preflight.start", f"{report.id}: {regions}{', under load' if body.load else ''}")
        return report

    async def get_preflight(self, id: str) -> preflight.Report:
        """A preflight's progress, and its failures once it has finished."""
        return found(self.preflights.reports.get(id), "preflight")
