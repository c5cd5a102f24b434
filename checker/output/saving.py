"""Keeps trying to save something that must not be lost."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count

from common.backoff import backoff
from common.errors import Unavailable

log = logging.getLogger(__name__)

FIRST_PAUSE = 0.5
"""Seconds before another attempt."""


async def until_one_works(what: str, *ways: Callable[[], Awaitable[None]]) -> None:
    for failures in count(1):
        problems = []
        for way in ways:
            try:
                await way()
                return
            except Unavailable as error:
                problems.append(str(error))
        log.warning("cannot save %s yet: %s", what, "; ".join(problems))
        await asyncio.sleep(backoff(failures, FIRST_PAUSE, 10 * FIRST_PAUSE))
