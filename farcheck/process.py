"""Readies this process to run for a long time."""

import asyncio
import gc
import os
import resource
import signal

from common.errors import BadInput

FILES_A_CHECK = 3
SPARE_FILES = 256


def stop_signal() -> asyncio.Event:
    """Set by SIGINT or SIGTERM. A second signal ends the process at once."""
    stop = asyncio.Event()

    def handle(number: int) -> None:
        if stop.is_set():
            os._exit(128 + number)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handle, number)
    return stop


def allow_open_files(max_active: int) -> None:
    """The usual limit of 1,024 is too low for the default cap."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = FILES_A_CHECK * max_active + SPARE_FILES
    if hard != resource.RLIM_INFINITY:
        if hard < max_active + SPARE_FILES:
            raise BadInput(
                f"this process may open only {hard} files; raise `ulimit -n`, or lower MAX_ACTIVE_CHECKS"
            )
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def settle() -> None:
    """Call once started. What has been loaded so far stays, so later collections need not pause over it."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)
