"""Follows changes to the monitor files.

It polls, because change notifications miss link swaps, network mounts and folders mounted in containers.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from scheduler.config.files import Stamp, monitor_files, stamp
from scheduler.config.model import Config
from scheduler.config.problems import InvalidConfig
from scheduler.config.reload import load_aside

_REMOVAL_POLLS = 10
"""A file that is half written can be valid. It then lacks monitors, so a set that lacks some is believed
only when its files have been left alone for this many polls."""
_RETRY_POLLS = 20


def _look(path: Path, known: Iterable[Path]) -> dict[Path, Stamp]:
    files = set(known)
    with suppress(OSError, InvalidConfig):  # A load reports these.
        files.update(monitor_files(path))
    return {file: stamp(file) for file in files}


async def _stays(path: Path, stamps: Mapping[Path, Stamp], polls: int, poll: float) -> bool:
    for _ in range(polls):
        await asyncio.sleep(poll)
        if await asyncio.to_thread(_look, path, stamps) != stamps:
            return False
    return True


async def watch(
    path: Path,
    env: Mapping[str, str],
    current: Config,
    on_change: Callable[[Config], None],
    on_problem: Callable[[str], None],
    *,
    need_regions: bool = False,
    poll: float = 0.5,
) -> None:
    """Runs until cancelled. Each edit leads to one call, and after a bad one `current` stays in force."""
    seen = current.stamps
    while True:
        if await _stays(path, seen, 1, poll):
            continue
        settled = await asyncio.to_thread(_look, path, seen)
        if not await _stays(path, settled, 1, poll):
            continue
        try:
            config, problem, stamps = await load_aside(path, env, need_regions=need_regions)
        except OSError as error:
            on_problem(f"could not reload the monitor files, and will try again: {error}")
            await asyncio.sleep(_RETRY_POLLS * poll)
            continue
        if config is None:
            # A load that stops early has not read every file that matters.
            stamps = settled | stamps
        removes = config is not None and not current.monitors.keys() <= config.monitors.keys()
        if not await _stays(path, stamps, _REMOVAL_POLLS if removes else 1, poll):
            continue
        seen = stamps
        if config is None:
            on_problem(problem)
        else:
            on_change(current := config)
