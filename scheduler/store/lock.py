"""Keeps two schedulers off one data folder."""

import asyncio
import fcntl
import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from common.errors import BadInput

log = logging.getLogger(__name__)


@asynccontextmanager
async def sole_use_of(folder: Path) -> AsyncIterator[None]:
    """A second scheduler on the same data waits here, and takes over when the first has gone."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise BadInput(f"cannot keep data in {folder} ({error.strerror}); set DATA_DIR") from None
    with lock:
        for attempt in itertools.count():
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if not attempt:
                log.warning(
                    "another farcheck is using %s; waiting for it to stop. "
                    "To run beside it, set another DATA_DIR and PORT",
                    folder,
                )
            await asyncio.sleep(0.2)
        yield
