"""Readies this process to run for a long time."""

import asyncio
import gc
import os
import signal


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


def settle() -> None:
    """Call once started. What has been loaded so far stays, so later collections need not pause over it."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)
