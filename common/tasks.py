"""Background work whose death stops the process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from common.errors import Unavailable


@asynccontextmanager
async def running(*work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run coroutines for the length of the block. If one raises, the block is cancelled and raises that."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event was set in time."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


@asynccontextmanager
async def answer_within(seconds: float, who: str = "the database") -> AsyncIterator[None]:
    """Limit the block's time. Past the limit, raise Unavailable and say who did not answer."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Unavailable(f"{who} did not answer within {seconds} s") from None


async def retry_until(deadline: float, attempt: Callable[[], Awaitable[object]]) -> bool:
    """Repeat an attempt while it raises Unavailable. False if the loop's time reaches `deadline` first."""
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            while True:
                with suppress(Unavailable):
                    await attempt()
                    return True
                await asyncio.sleep(0.25)
    return False
