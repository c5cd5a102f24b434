"""What schedulers say to each other: a standby watches and reports to the leader, and a replaced one is told.

A request between them carries the id under which its recipient holds the lease. Only those who can read
the database know that id, so it shows both that a scheduler sent the request and whom it was meant for.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus

import aiohttp
import msgspec
from aiohttp import web

from common.clock import wall_clock
from common.model.results import FEED, FeedItem
from common.tasks import running
from common.web import error_response, same_secret
from scheduler.cluster.copies import Copies, Copy, Peer
from scheduler.cluster.election import Election, Leader
from scheduler.cluster.leaderless import NO_LEADER, Trouble, unreachable_leader
from scheduler.web.standbys import Report, Standbys, digests

log = logging.getLogger(__name__)

LEASE_HEADER = "X-Farcheck-Lease"
CALLER_HEADER = "X-Farcheck-Caller"
"""The address of the client whose request is being passed on."""
NEW_LEADER_PATH = "/peers/leader"
STANDBY_PATH = "/peers/standby"
COPY_PATH = "/peers/alerts"
MAX_COPY_BYTES = 128 << 20
HAND_OVER_SECONDS = 20
"""How long a scheduler may be without a leader before it stops waiting for one."""
EVERY_SECONDS = 0.5
REPORT_EVERY_SECONDS = 2.0
_ITEMS_AT_ONCE = 2000
_TIMEOUT = aiohttp.ClientTimeout(total=2)


def misdirected() -> web.Response:
    """The refusal of a peer's request, which was not carried out. A new connection may find the leader."""
    response = error_response(HTTPStatus.MISDIRECTED_REQUEST, "this scheduler is not the leader")
    response.force_close()
    return response


class Peers:
    def __init__(
        self, election: Election, session: aiohttp.ClientSession, secret: str, dashboard_token: str
    ) -> None:
        self._secret = secret
        self._shared = {"CRON_SECRET": secret, "DASHBOARD_TOKEN": dashboard_token}
        self.standbys = Standbys(digests(self._shared, election.lease.holder), wall_clock)
        self.copies = Copies(election, self._standby_peers, self._send_copy)
        self._unsaved: list[FeedItem] = []
        self._election = election
        self._session = session
        self._now = asyncio.get_running_loop().time
        self._missing_since: float | None = self._now()
        self._ever_found = False

    def is_for_us(self, request: web.Request) -> bool:
        return same_secret(request.headers.get(LEASE_HEADER, ""), self._election.lease.holder)

    @property
    def given_up(self) -> bool:
        """Whether the leader has been missing for longer than a hand-over takes."""
        return self._missing_since is not None and self._now() - self._missing_since > HAND_OVER_SECONDS

    def problem(self) -> str:
        """Why requests cannot be answered. Empty during a hand-over, in which they only wait."""
        if self._ever_found and not self.given_up:
            return ""
        if self._election.lease.seen is None:
            return "neither PostgreSQL nor a leader can be reached"
        if not (leader := self._election.leader):
            return "no scheduler leads"
        problem = f"the leader cannot be reached at its ADVERTISE_URL, {leader.url}"
        shared = leader.url == self._election.lease.url and leader.holder != self._election.lease.holder
        return f"{problem}, which is this scheduler's too" if shared else problem

    def leaderless(self) -> bool:
        """Whether no leader answers, and this scheduler cannot become one."""
        return self._missing_since is not None and self._election.lease.seen is None

    def trouble(self) -> Trouble | None:
        """What this scheduler must alert itself, because it cannot tell a leader."""
        if self.leaderless():
            return NO_LEADER
        leader = self._election.leader
        return unreachable_leader(leader.url) if leader and self._missing_since is not None else None

    def found_leader(self) -> None:
        self._missing_since, self._ever_found = None, True

    def hand_over(self, items: Iterable[FeedItem]) -> None:
        """Send the next leader what checkers delivered to this one and it could not save."""
        self._unsaved = list(items)

    async def run(self) -> None:
        async with running(self._tell_replaced(), self._keep_in_touch(), self.copies.run()):
            while True:
                if await self._leader_answers():
                    self.found_leader()
                    await self._send_unsaved()
                elif self._missing_since is None:
                    self._missing_since = self._now()
                elif self.given_up:
                    log.error("cannot answer requests: %s", self.problem())
                await asyncio.sleep(EVERY_SECONDS)

    async def hear_new_leader(self, request: web.Request) -> web.Response:
        if not self.is_for_us(request) or CALLER_HEADER in request.headers:
            return misdirected()
        self._election.hear_of(msgspec.json.decode(await request.read(), type=Leader))
        return web.Response()

    async def hear_standby(self, request: web.Request) -> web.Response:
        """A POST is a standby's report. A GET is the leader's test of the standby's URL."""
        if not self.is_for_us(request) or CALLER_HEADER in request.headers:
            return misdirected()
        if request.method == "POST":
            self.standbys.hear(msgspec.json.decode(await request.read(), type=Report))
        return web.Response()

    async def hear_copy(self, request: web.Request) -> web.Response:
        if not self.is_for_us(request) or CALLER_HEADER in request.headers:
            return misdirected()
        body = await request.clone(client_max_size=MAX_COPY_BYTES).read()
        self.copies.receive(msgspec.msgpack.decode(body, type=Copy))
        return web.Response()

    def _standby_peers(self) -> list[Peer]:
        return [Peer(report.holder, report.url) for report in self.standbys.reports()]

    async def _send_copy(self, peer: Peer, copy: Copy) -> bool:
        return await self._ask(peer, "POST", COPY_PATH, msgspec.msgpack.encode(copy)) == HTTPStatus.OK

    async def _keep_in_touch(self) -> None:
        async def reach(standby: Report) -> None:
            if await self._ask(standby, "GET", STANDBY_PATH) == HTTPStatus.OK:
                self.standbys.note_reached(standby)

        while True:
            await asyncio.sleep(REPORT_EVERY_SECONDS)
            lease, leader = self._election.lease, self._election.leader
            if lease.epoch is not None:
                await asyncio.gather(*map(reach, self.standbys.reports()))
            elif leader and leader.holder != lease.holder and self._missing_since is None:
                report = Report(lease.holder, lease.url, digests(self._shared, leader.holder))
                await self._ask(leader, "POST", STANDBY_PATH, msgspec.json.encode(report))

    async def _leader_answers(self) -> bool:
        if self._election.lease.epoch is not None:
            return True
        leader = self._election.leader
        return leader is not None and await self._ask(leader, "GET", "/health") == HTTPStatus.OK

    async def _send_unsaved(self) -> None:
        while (items := self._unsaved[:_ITEMS_AT_ONCE]) and (leader := self._election.leader):
            lines = msgspec.json.Encoder().encode_lines(items)
            if await self._ask(leader, "POST", f"/v0/events?name={FEED}", lines) != HTTPStatus.OK:
                return
            del self._unsaved[: len(items)]

    async def _tell_replaced(self) -> None:
        async def tell(former: Leader, news: bytes) -> None:
            if await self._ask(former, "POST", NEW_LEADER_PATH, news):
                with suppress(ValueError):
                    self._election.replaced.remove(former)

        while True:
            if leader := self._election.leader:
                news = msgspec.json.encode(leader)
                await asyncio.gather(*(tell(former, news) for former in self._election.replaced))
            await asyncio.sleep(EVERY_SECONDS)

    async def _ask(
        self, peer: Leader | Report | Peer, method: str, path: str, body: bytes | None = None
    ) -> int | None:
        """Returns the status, or None if there was no answer."""
        url = peer.url + path
        headers = {LEASE_HEADER: peer.holder}
        if path.startswith("/v0/"):  # The others may go to a wrong URL, and need no secret.
            headers["Authorization"] = f"Basic {self._secret}"
        try:
            async with self._session.request(
                method, url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                await response.read()
                return response.status
        except (aiohttp.ClientError, TimeoutError, ValueError):
            return None
