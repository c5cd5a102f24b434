"""The copies of alert state that leaders could not save. Every scheduler holds them until a leader does."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from scheduler.alerts.mirror import Keeper
from scheduler.cluster.election import Election, Leader
from scheduler.cluster.leadership import Leadership

EVERY_SECONDS = 0.5


class Peer(NamedTuple):
    holder: str
    url: str


class Copy(NamedTuple):
    epoch: int
    """Of the leadership whose state this is."""
    content: bytes
    """Empty once that leader has saved its state."""
    holders: int = 1
    """In how many places it was put."""


Send = Callable[[Peer, Copy], Awaitable[bool]]
"""Has the peer `receive` the copy. False if it may not have."""


class Copies:
    def __init__(self, election: Election, standbys: Callable[[], Collection[Peer]], send: Send) -> None:
        self.held: dict[int, Copy] = {}
        """By epoch. This scheduler's own is among them, to be handed on if it is replaced."""
        self.received_at = 0.0
        """The loop's time when a peer last sent one."""
        self._election = election
        self._standbys = standbys
        self._send = send
        self._own = Copy(0, b"")
        self._sent: dict[Peer, Copy] = {}
        self._sending = asyncio.Lock()
        self._file: Keeper | None = None
        self._in_file = 0
        """The epoch of the copy that is in the file, if any."""

    def fall_back_on(self, file: Keeper) -> None:
        """Hold what an earlier process left in the file, and keep there a copy that no standby takes."""
        self._file = file
        for content in file.take():
            with suppress(ValueError):  # It was killed while it wrote.
                copy = msgspec.msgpack.decode(content, type=Copy)
                self.hold(copy._replace(holders=2))  # The file goes on holding it too.
                self._in_file = copy.epoch

    def keeper(self, leadership: Leadership) -> "_LeadersKeeper":
        return _LeadersKeeper(self, leadership)

    def receive(self, copy: Copy) -> None:
        self.received_at = asyncio.get_running_loop().time()
        self.hold(copy)

    def hold(self, copy: Copy) -> None:
        if copy.content:
            self.held[copy.epoch] = copy
        else:
            self.held.pop(copy.epoch, None)

    async def share(self, copy: Copy) -> bool:
        """Send the leader's own copy to its standbys. True if any of them has it.

        The file does not count, because a host may give the next scheduler another disk.
        """
        self._own = copy
        self.hold(copy)
        shared = await self._update_standbys()
        await self._write_file(None if shared or not copy.content else copy)
        return shared

    async def run(self) -> None:
        """As the leader, serve the standbys that are new or were away. As a standby, hand copies on."""
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            lease, leader = self._election.lease, self._election.leader
            if lease.epoch == self._own.epoch:
                await self._update_standbys()
            elif leader and leader.holder != lease.holder:
                await self._hand_on(leader)
            if self._in_file not in self.held:
                await self._write_file(None)

    async def _write_file(self, copy: Copy | None) -> None:
        async with self._sending:
            if self._file and (copy or self._in_file):
                self._in_file = copy.epoch if copy else 0
                await self._file.keep(msgspec.msgpack.encode(copy) if copy else b"")

    async def _update_standbys(self) -> bool:
        async def update(peer: Peer) -> None:
            if self._sent.get(peer) is not own and await self._send(peer, own._replace(holders=len(peers))):
                self._sent[peer] = own

        async with self._sending:  # or an older copy could overtake a newer one
            own, peers = self._own, self._standbys()
            self._sent = {peer: copy for peer, copy in self._sent.items() if peer in peers}
            await asyncio.gather(*map(update, peers))
            return any(copy is own for copy in self._sent.values())

    async def _hand_on(self, leader: Leader) -> None:
        for copy in [copy for copy in self.held.values() if copy.epoch < leader.epoch]:
            if await self._send(Peer(leader.holder, leader.url), copy) and self.held.get(copy.epoch) is copy:
                del self.held[copy.epoch]


@dataclass
class _LeadersKeeper:
    copies: Copies
    leadership: Leadership

    async def keep(self, copy: bytes) -> bool:
        """A leader that may have been replaced pages nobody, not even through its successor."""
        return self.leadership.may_act() and await self.copies.share(Copy(self.leadership.epoch, copy))

    def take(self) -> list[bytes]:
        held = self.copies.held
        return [held.pop(epoch).content for epoch in sorted(held) if epoch < self.leadership.epoch]
