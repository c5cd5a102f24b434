"""Applies, undoes and removes sets: each change is checked, then stored, then put to use."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Literal

from msgspec import Struct

from common.clock import Clock
from common.errors import BadInput, Unavailable
from scheduler.conditions import Condition
from scheduler.config.schema.load import MAX_MONITORS
from scheduler.config.sources.combine import Combined, listed
from scheduler.config.sources.difference import Change, difference
from scheduler.config.sources.sets import (
    AppliedSet,
    SetContent,
    channels_that_read_files,
    check_name,
    read_set,
)
from scheduler.live_config import LiveConfig
from scheduler.state.base import Database
from scheduler.state.faults import DECODE_ERRORS, NothingStored
from scheduler.state.sets import KEPT_VERSIONS, SetRepository, SetVersion, decode, encode

log = logging.getLogger(__name__)

MAX_SETS = 200
KEPT_REMOVED_SETS = 20
KEPT_CHANGES = 100
"""Of one version. The answer to the change itself has them all."""
RETRY_SECONDS = 2
_NOTHING = AppliedSet()

Edited = tuple[SetContent, Mapping[str, str]]
"""A set's new content, and the place of each name in it, for errors."""


class SetOutcome(Struct, rename="camel"):
    name: str
    version: int
    """The set's newest version. 0 if it has none."""
    applied: bool
    """False for a dry run, and if nothing differs."""
    changes: list[Change]
    new_regions: list[str]
    """The regions that no monitor used before."""


class AppliedSets:
    """Methods that change a set raise BadInput or Unavailable, and return once the change is in force."""

    def __init__(self, db: Database, config: LiveConfig, clock: Clock) -> None:
        self._versions: dict[str, list[SetVersion]] = {}
        self.unreadable: set[str] = set()
        self._problem = ""
        """Why no set has been read since the start."""
        self._nothing_stored = False
        self._repository = SetRepository(db)
        self._config = config
        self._clock = clock
        self._loaded = False
        self._stale = asyncio.Event()
        """Set while the database may hold what memory does not."""

    async def start(self) -> None:
        """Put the stored sets to use. If they cannot be read, start without them, and `run` tries again."""
        self._stale.set()
        await self._try_to_load()

    async def run(self) -> None:
        while True:
            await self._stale.wait()
            await asyncio.sleep(RETRY_SECONDS)
            await self._try_to_load()

    def conditions(self) -> Iterator[Condition]:
        if self._problem and not self._nothing_stored:
            cause = f"the applied sets cannot be read, so their monitors are not checked: {self._problem}"
            yield Condition("sets", "", self._clock(), cause, "bring the database back")
        for name in sorted(self.unreadable):
            cause = f"the set {name} is damaged, or from a newer farcheck, so its monitors are not checked"
            yield Condition("sets", name, self._clock(), cause, "apply it again")

    def history(self) -> Mapping[str, list[SetVersion]]:
        """Each set's versions, newest first. Raises Unavailable if the sets have not been read."""
        if self._problem:
            raise Unavailable(f"the applied sets cannot be read: {self._problem}")
        return self._versions

    async def apply(
        self, name: str, content: SetContent, places: Mapping[str, str], by: str, *, dry_run: bool
    ) -> SetOutcome:
        """`places` gives the files and lines for errors."""
        async with self._config.changing:
            await self._prepare(name)
            new = await asyncio.to_thread(read_set, content, self._config.sets.get(name, _NOTHING))
            return await self._change(name, "apply", new, self._newest(name) or None, by, dry_run, places)

    async def edit(
        self, name: str, change: Callable[[AppliedSet], Awaitable[Edited]], by: str, *, dry_run: bool = False
    ) -> SetOutcome:
        """Apply what `change` makes of a set as it is now. No other change can come in between."""
        async with self._config.changing:
            await self._prepare(name)
            if name in self.unreadable:
                raise BadInput(f"the set {name} cannot be read; undo its last change, or remove it")
            old = self._config.sets.get(name, _NOTHING)
            content, places = await change(old)
            new = await asyncio.to_thread(read_set, content, old)
            return await self._change(name, "apply", new, self._newest(name) or None, by, dry_run, places)

    def current(self, name: str) -> AppliedSet:
        """Empty if there is no such set."""
        return self._config.sets.get(name, _NOTHING)

    async def settled(self, name: str) -> tuple[int, AppliedSet]:
        """A set's newest version and its content, once no change is under way. Raises Unavailable."""
        async with self._config.changing:
            await self._load()
            return self._newest(name), self.current(name)

    async def as_of(self, name: str, version: int) -> AppliedSet | None:
        """A version of a set, if it is still kept."""
        versions = self._versions.get(name, [])
        if not any(each.version == version and not each.removed for each in versions):
            return None
        is_newest = version == versions[0].version
        return self._config.sets.get(name) if is_newest else await self._read(name, version)

    async def undo(self, name: str, by: str, *, dry_run: bool, version: int | None = None) -> SetOutcome:
        """Return to the version before. Each further undo goes one version further back.

        With `version`, only if that is still the newest.
        """
        async with self._config.changing:
            await self._prepare(name)
            versions = self._versions_of(name)
            if version not in (None, versions[0].version):
                raise BadInput(f"nothing was undone: {versions[0].by} has changed the set {name} since")
            target = next((each for each in versions if each.version == versions[0].undo_to), None)
            if target is None:
                raise BadInput(f"the set {name} has no earlier version to return to")
            old = None if target.removed else await self._read(name, target.version)
            if old is None and not target.removed:
                raise BadInput(f"version {target.version} of the set {name} cannot be read")
            return await self._change(name, "undo", old, target.undo_to, by, dry_run, {})

    async def remove(self, name: str, by: str, *, dry_run: bool) -> SetOutcome:
        async with self._config.changing:
            await self._prepare(name)
            return await self._change(
                name, "remove", None, self._versions_of(name)[0].version, by, dry_run, {}
            )

    def _versions_of(self, name: str) -> list[SetVersion]:
        if name not in self._versions:
            raise BadInput(f"there is no set named {name}")
        return self._versions[name]

    def _newest(self, name: str) -> int:
        return self._versions[name][0].version if name in self._versions else 0

    async def _prepare(self, name: str) -> None:
        check_name(name)
        await self._load()
        if self.unreadable and name not in self.unreadable:
            raise BadInput(
                f"the set {min(self.unreadable)} cannot be read; apply it again or remove it first"
            )

    async def _change(
        self,
        name: str,
        action: Literal["apply", "undo", "remove"],
        new: AppliedSet | None,
        undo_to: int | None,
        by: str,
        dry_run: bool,
        places: Mapping[str, str],
    ) -> SetOutcome:
        live, old = self._config, self._config.sets.get(name)
        sets = {key: each for key, each in {**live.sets, name: new}.items() if each}
        combined = await live.combined(live.files, sets, complete=self.unreadable <= {name})
        await asyncio.to_thread(self._check, name, sets, combined, places)
        changes = await asyncio.to_thread(difference, old or _NOTHING, new or _NOTHING)
        regions = sorted(set(combined.config.regions) - set(live.current.regions))
        if dry_run or not (changes or action == "undo" or name in self.unreadable):
            return SetOutcome(name, self._newest(name), False, changes, regions)
        version = SetVersion(
            version=self._newest(name) + 1,
            at=self._clock(),
            by=by,
            action=action,
            removed=new is None,
            monitors=len(new.monitors) if new else 0,
            undo_to=undo_to,
            counts=dict(Counter(change.action for change in changes)),
            changes=changes[:KEPT_CHANGES],
        )
        await self._store(name, version, new)
        await live.use(live.files, sets, combined)
        self._stale.clear()
        log.info("%s made version %d of the set %s (%s)", by, version.version, name, action)
        return SetOutcome(name, version.version, True, changes, regions)

    def _check(
        self, name: str, sets: Mapping[str, AppliedSet], combined: Combined, places: Mapping[str, str]
    ) -> None:
        if len(sets) > MAX_SETS or len(combined.config.monitors) > MAX_MONITORS:
            raise BadInput(f"a scheduler takes at most {MAX_SETS} sets and {MAX_MONITORS:,} monitors")
        problems = [(each.subject, each.explain(name)) for each in self._config.new_conflicts(combined)]
        for key, monitor in combined.config.monitors.items():
            if monitor.source == name and monitor.active and not monitor.regions:
                problems.append((f"monitor {key}", f"monitor {key} needs regions to run on a fleet"))
        for key in channels_that_read_files(sets.get(name, _NOTHING).content):
            reason = "would use a file or program on the scheduler, which only the scheduler's own files may"
            problems.append((f"channel {key}", f"channel {key} {reason}"))
        if problems:
            raise BadInput(f"the set {name} was not changed:\n{listed(problems, places)}")

    async def _store(self, name: str, version: SetVersion, new: AppliedSet | None) -> None:
        stored = await asyncio.to_thread(encode, new.content) if new else None
        versions = self._versions | {name: [version, *self._versions.get(name, [])][:KEPT_VERSIONS]}
        removed = sorted(
            (each[0].at, key) for key, each in versions.items() if each[0].removed and key != name
        )
        forget = [key for _, key in removed[:-KEPT_REMOVED_SETS]]
        self._stale.set()  # A write whose answer is lost may have been committed.
        await self._repository.add(name, version, stored, forget)
        self._versions = {key: each for key, each in versions.items() if key not in forget}
        self.unreadable -= {name}

    async def _try_to_load(self) -> None:
        live = self._config
        async with live.changing:
            try:
                await self._load()
            except Unavailable as error:
                if self._loaded:
                    return
                known, self._problem = self._problem, str(error)
                self._nothing_stored = isinstance(error, NothingStored)
                if not known:
                    log.error("cannot read the applied sets, and will try again: %s", error)
                    await live.use(live.files, {}, await live.combined(live.files, {}, complete=False))

    async def _load(self) -> None:
        if not self._stale.is_set():
            return
        live, versions = self._config, await self._repository.versions()
        found = {
            name: await self._read(name, v[0].version) for name, v in versions.items() if not v[0].removed
        }
        sets = {name: each for name, each in found.items() if each}
        unreadable = found.keys() - sets.keys()
        if sets != live.sets or live.current.complete == bool(unreadable):
            await live.use(live.files, sets, await live.combined(live.files, sets, complete=not unreadable))
        self._versions, self.unreadable, self._problem, self._loaded = versions, unreadable, "", True
        self._stale.clear()

    async def _read(self, name: str, version: int) -> AppliedSet | None:
        stored, before = await self._repository.content(name, version), self._config.sets.get(name, _NOTHING)
        try:
            return await asyncio.to_thread(lambda: read_set(decode(stored), before))
        except (BadInput, *DECODE_ERRORS):  # Their text may quote the set.
            log.error("version %d of the set %s is damaged, or from a newer farcheck", version, name)
            return None
