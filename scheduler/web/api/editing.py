"""Monitors and channels that are made in the dashboard. Each change is a version of one applied set."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Raw, Struct, structs

from common.errors import BadInput
from scheduler.alerts.notify.channels import send_test
from scheduler.alerts.notify.channels.base import DeliveryError
from scheduler.applied_sets import AppliedSets, Edited
from scheduler.config.problems import printable, suggest
from scheduler.config.schema.entries import Entry, InvalidText, Typed, entry_yaml, merged, read_typed
from scheduler.config.schema.export import id_for, to_yaml
from scheduler.config.schema.kept import Secrets, under
from scheduler.config.sources.difference import Change
from scheduler.config.sources.sets import AppliedSet, SetContent
from scheduler.config.yaml.section import VARIABLE
from scheduler.live_config import LiveConfig
from scheduler.web.api.checks import ChecksApi
from scheduler.web.api.endpoint import ApiEndpoint, Input, found
from scheduler.web.api.sets import DASHBOARD
from scheduler.web.auth.roles import Caller

AUDITED_NAMES = 10


class NewYaml(Input):
    """`yaml` is a monitor file with `monitors`, `channels` or both."""

    yaml: str


class Source(Input):
    """`yaml` has a variable in the place of each secret. `version` is that of the set when it was read."""

    yaml: str
    version: int


class NewMonitor(Input):
    """By default its id comes from its host, and it has the check's regions and alerts no channel."""

    id: str = ""
    name: str = ""
    frequency: str = "1m"
    regions: tuple[str, ...] | None = None
    notify: tuple[str, ...] = ()


class Saved(Struct):
    """`version` is the set's newest. There are no `changes` if everything was so already."""

    version: int
    changes: list[Change]
    warnings: list[str]


class Tested(Struct):
    """`problem` is empty if the channel took the message."""

    channel: str
    problem: str


@dataclass
class EditingApi:
    sets: AppliedSets
    config: LiveConfig
    checks: ChecksApi
    public_url: str = ""

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("POST", "/api/checks/{id}/save", "admin", self.save_check),
            ApiEndpoint("POST", "/api/monitors", "admin", self.add_yaml),
            ApiEndpoint("GET", "/api/monitors/{id}/yaml", "admin", self.get_monitor_yaml),
            ApiEndpoint("PUT", "/api/monitors/{id}/yaml", "admin", self.edit_monitor),
            ApiEndpoint("POST", "/api/monitors/{id}/pause", "admin", self.pause_monitor),
            ApiEndpoint("POST", "/api/monitors/{id}/resume", "admin", self.resume_monitor),
            ApiEndpoint("DELETE", "/api/monitors/{id}", "admin", self.delete_monitor),
            ApiEndpoint("GET", "/api/channels/{id}/yaml", "admin", self.get_channel_yaml),
            ApiEndpoint("PUT", "/api/channels/{id}/yaml", "admin", self.edit_channel),
            ApiEndpoint("DELETE", "/api/channels/{id}", "admin", self.delete_channel),
            ApiEndpoint("POST", "/api/channels/{id}/test", "operator", self.test_channel),
        ]

    async def save_check(self, id: str, body: NewMonitor, caller: Caller) -> Saved:
        """Make a monitor of an on-demand check."""
        entry, text, secrets = await self.draft(id, body, caller)
        return await self._add(await asyncio.to_thread(read_typed, text, secrets, entry), caller)

    async def add_yaml(self, body: NewYaml, caller: Caller) -> Saved:
        """Add monitors and channels to the set `dashboard`. No variable is expanded, and no file read."""
        return await self._add(await asyncio.to_thread(read_typed, body.yaml, {}), caller)

    async def get_monitor_yaml(self, id: str) -> Source:
        """A monitor of the set `dashboard`, to be edited."""
        return await self.source(Entry("monitor", id))

    async def edit_monitor(self, id: str, body: Source, caller: Caller) -> Saved:
        """Replace a monitor. A secret whose variable is left alone is kept. 409 if it has changed since."""
        return await self.edit(Entry("monitor", id), body, caller)

    async def pause_monitor(self, id: str, caller: Caller) -> Saved:
        """Stop checking a monitor of the set `dashboard`."""
        return await self._activate(Entry("monitor", id), False, caller)

    async def resume_monitor(self, id: str, caller: Caller) -> Saved:
        """Check a paused monitor again."""
        return await self._activate(Entry("monitor", id), True, caller)

    async def delete_monitor(self, id: str, caller: Caller) -> Saved:
        """Delete a monitor of the set `dashboard`. Its history stays, and an undo brings it back."""
        return await self.delete(Entry("monitor", id), caller)

    async def get_channel_yaml(self, id: str) -> Source:
        """A channel of the set `dashboard`, to be edited."""
        return await self.source(Entry("channel", id))

    async def edit_channel(self, id: str, body: Source, caller: Caller) -> Saved:
        """Replace a channel. A secret whose variable is left alone is kept. 409 if it has changed since."""
        return await self.edit(Entry("channel", id), body, caller)

    async def delete_channel(self, id: str, caller: Caller) -> Saved:
        """Delete a channel of the set `dashboard` that no monitor alerts."""
        return await self.delete(Entry("channel", id), caller)

    async def test_channel(self, id: str, caller: Caller) -> Tested:
        """Send a test message to a channel, whichever source defines it."""
        if id not in (channels := self.config.current.channels):
            raise web.HTTPNotFound(text=printable(f"there is no channel {id[:100]!r}{suggest(id, channels)}"))
        await caller.record("channel.test", id)
        try:
            await send_test(channels[id], self.public_url)
        except DeliveryError as error:
            return Tested(id, str(error))
        return Tested(id, "")

    def free_id(self, target: str) -> str:
        id, taken = id_for(target), self.config.current.monitors
        names = (f"{id}-{n}" if n > 1 else id for n in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    async def draft(self, check_id: str, new: NewMonitor, caller: Caller) -> tuple[Entry, str, Secrets]:
        """The monitor that a check would become, with its YAML and its secrets."""
        check = await self.checks.stored(check_id)
        asked = await self.checks.asked(check, caller)
        entry = Entry("monitor", new.id or self.free_id(check.target))
        keys: dict[str, Any] = {"name": _literal(new.name)} if new.name else {}
        keys |= asked.keys | {"frequency": _literal(new.frequency)}
        if new.regions is not None:
            keys["regions"] = list(map(_literal, new.regions))
        if new.notify:
            keys["notify"] = list(map(_literal, new.notify))
        return entry, to_yaml({"monitors": {entry.id: keys}}, block=True), under(entry.path, asked.secrets)

    async def source(self, entry: Entry) -> Source:
        version, current = await self.sets.settled(DASHBOARD)
        self._require(entry, current)
        return Source(yaml=await asyncio.to_thread(entry_yaml, entry, current.content), version=version)

    async def edit(self, entry: Entry, body: Source, caller: Caller) -> Saved:
        warnings: list[str] = []

        async def change(old: AppliedSet) -> Edited:
            self._require(entry, old)
            seen = await self.sets.as_of(DASHBOARD, body.version)
            if seen is None or entry.within(seen.content) != entry.within(old.content):
                raise web.HTTPConflict(
                    text=f"the {entry} has changed since you read it, so nothing was saved"
                )
            typed = await asyncio.to_thread(read_typed, body.yaml, entry.exported(old.content).secrets, entry)
            self._refuse_taken(typed, but=entry)
            warnings.extend(typed.warnings)
            return merged(old, typed.content), typed.places

        return await self._change(change, f"{entry.kind}.edit", [entry], warnings, caller)

    async def delete(self, entry: Entry, caller: Caller) -> Saved:
        async def change(old: AppliedSet) -> Edited:
            self._require(entry, old)
            for id, m in old.monitors.items():
                if entry.id in (m.depends_on if entry.kind == "monitor" else m.notify + m.alert.escalates_to):
                    raise BadInput(f"the {entry} cannot be deleted: the monitor {id} uses it")
            return merged(old, SetContent(), without=entry), {}

        return await self._change(change, f"{entry.kind}.delete", [entry], [], caller)

    async def _add(self, typed: Typed, caller: Caller) -> Saved:
        async def change(old: AppliedSet) -> Edited:
            self._refuse_taken(typed)
            return merged(old, typed.content), typed.places

        return await self._change(
            change, f"{typed.entries[0].kind}.add", typed.entries, typed.warnings, caller
        )

    async def _activate(self, entry: Entry, active: bool, caller: Caller) -> Saved:
        async def change(old: AppliedSet) -> Edited:
            self._require(entry, old)
            monitor = structs.replace(old.monitors[entry.id], active=active)
            return merged(old, SetContent({entry.id: Raw(msgspec.json.encode(monitor))})), {}

        return await self._change(
            change, "monitor.resume" if active else "monitor.pause", [entry], [], caller
        )

    async def _change(
        self,
        change: Callable[[AppliedSet], Awaitable[Edited]],
        action: str,
        entries: list[Entry],
        warnings: list[str],
        caller: Caller,
    ) -> Saved:
        outcome = await self.sets.edit(DASHBOARD, change, caller.name)
        if outcome.applied:
            more = f" and {len(entries) - AUDITED_NAMES} more" if entries[AUDITED_NAMES:] else ""
            names = ", ".join(map(str, entries[:AUDITED_NAMES])) + more
            await caller.record(action, f"{names}, in version {outcome.version} of the set {DASHBOARD}")
        return Saved(outcome.version, outcome.changes, warnings)

    def _owner(self, entry: Entry) -> str | None:
        """Where an entry comes from, in words. None if there is no such entry."""
        config = self.config.current
        if entry.id not in (config.monitors if entry.kind == "monitor" else config.channels):
            return None
        sets = (f"the set {name}" for name, each in self.config.sets.items() if entry.within(each.content))
        return next(sets, "the scheduler's monitor file")

    def _require(self, entry: Entry, dashboard: AppliedSet) -> None:
        if not entry.within(dashboard.content):
            owner = found(self._owner(entry), entry.kind)
            raise BadInput(f"the {entry} comes from {owner}, and can be changed only there")

    def _refuse_taken(self, typed: Typed, but: Entry | None = None) -> None:
        taken = {entry: owner for entry in typed.entries if entry != but and (owner := self._owner(entry))}
        if taken:
            raise InvalidText(
                typed.problem(entry, f"{owner} has a {entry.kind} with this id already; choose another")
                for entry, owner in taken.items()
            )


def _literal(text: str) -> str:
    """Text as a monitor file writes it, so that nothing in it is taken for a variable."""
    return VARIABLE.sub(r"$\g<0>", text)
