"""Applied sets. Their content goes in, and never comes out."""

from collections import Counter
from dataclasses import dataclass

from aiohttp import web
from msgspec import Struct, field

from common.errors import BadInput
from scheduler.applied_sets import AppliedSets, SetOutcome
from scheduler.config.sources.sets import MAX_BYTES, SetContent
from scheduler.state.sets import SetVersion
from scheduler.web.api.endpoint import ApiEndpoint, Input, found
from scheduler.web.auth.roles import Caller, with_large_body

DASHBOARD = "dashboard"
"""The set of the monitors and channels that are made in the dashboard."""


class SetUpload(Input):
    """`places` gives the file and line of a name, such as `monitor shop`, for errors."""

    content: SetContent
    places: dict[str, str] = field(default_factory=dict)


class ChangeQuery(Struct, rename="camel"):
    dry_run: bool = False


class UndoQuery(ChangeQuery):
    version: int | None = None


class SetView(Struct):
    """`versions` has the newest first. The monitors of a set that is not `readable` are not checked."""

    name: str
    readable: bool
    versions: list[SetVersion]


class UploadEndpoint(ApiEndpoint):
    """Takes a body as large as a set."""

    def route(self) -> web.RouteDef:
        return with_large_body(super().route(), MAX_BYTES)


@dataclass
class SetsApi:
    sets: AppliedSets

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/sets", "viewer", self.list_sets),
            ApiEndpoint("GET", "/api/sets/{id}", "viewer", self.get_set),
            UploadEndpoint("PUT", "/api/sets/{id}", "admin", self.apply_set),
            ApiEndpoint("POST", "/api/sets/{id}/undo", "admin", self.undo_set),
            ApiEndpoint("DELETE", "/api/sets/{id}", "admin", self.remove_set),
        ]

    async def list_sets(self) -> list[SetView]:
        """Every set with its newest version, including those removed lately."""
        return [self._view(name, versions[:1]) for name, versions in sorted(self.sets.history().items())]

    async def get_set(self, id: str) -> SetView:
        """A set's last 20 versions: who, when and what changed."""
        return self._view(id, found(self.sets.history().get(id), "set"))

    async def apply_set(self, id: str, query: ChangeQuery, body: SetUpload, caller: Caller) -> SetOutcome:
        """Replace a set, whole or not at all.

        `farcheck apply` makes the body from monitor files. It is stored and in force when this answers.
        """
        if id == DASHBOARD:
            raise BadInput(f"the name {DASHBOARD} is reserved; choose another")
        outcome = await self.sets.apply(id, body.content, body.places, caller.name, dry_run=query.dry_run)
        return await _recorded(caller, "set.apply", outcome)

    async def undo_set(self, id: str, query: UndoQuery, caller: Caller) -> SetOutcome:
        """Return a set to the version before. Each further undo goes one further back.

        With `version`, only if that is still the newest.
        """
        outcome = await self.sets.undo(id, caller.name, dry_run=query.dry_run, version=query.version)
        return await _recorded(caller, "set.undo", outcome)

    async def remove_set(self, id: str, query: ChangeQuery, caller: Caller) -> SetOutcome:
        """Remove a set's monitors, channels and calendars. An undo brings them back."""
        outcome = await self.sets.remove(id, caller.name, dry_run=query.dry_run)
        return await _recorded(caller, "set.remove", outcome)

    def _view(self, name: str, versions: list[SetVersion]) -> SetView:
        return SetView(name, name not in self.sets.unreadable, versions)


async def _recorded(caller: Caller, action: str, outcome: SetOutcome) -> SetOutcome:
    if outcome.applied:
        counts = Counter(change.action for change in outcome.changes)
        summary = ", ".join(f"{count} {word}" for word, count in counts.items()) or "no change"
        await caller.record(action, f"{outcome.name}, version {outcome.version}: {summary}")
    return outcome
