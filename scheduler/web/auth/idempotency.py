"""Runs an action once for each key, and remembers its answer for whoever asks again."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from common.clock import DAY, Clock
from common.errors import Unavailable

KEEP_FOR = DAY
MAX_ANSWERS = 10_000
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Answer:
    status: int
    headers: tuple[tuple[str, str], ...]
    body: bytes
    final: bool
    """False if nothing was done, so that the same request may be tried again."""
    message: str = ""

    @classmethod
    def of(cls, response: web.StreamResponse, *, final: bool, message: str = "") -> "Answer":
        body = response.body if isinstance(response, web.Response) else None
        content = body if isinstance(body, bytes) else b""
        return cls(response.status, tuple(response.headers.items()), content, final, message)

    def response(self) -> web.Response:
        return web.Response(status=self.status, headers=self.headers, body=self.body or None)


@dataclass(frozen=True)
class _Action:
    fingerprint: bytes
    started_at: int
    outcome: asyncio.Future[Answer | Exception]


class Answers:
    """Kept in memory, so that it works while the database is away. The oldest are forgotten first."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._actions: dict[bytes, _Action] = {}
        self._sizes: OrderedDict[bytes, int] = OrderedDict()
        """Of the finished actions' answers, oldest first."""
        self._bytes = 0
        self._complete_since = clock()

    def may_have_missed(self, key: bytes, since: int) -> bool:
        """Whether an action with this key may have run since then, here or elsewhere, and not be known."""
        self._forget_oldest()
        return key not in self._actions and since <= self._complete_since

    async def once(self, key: bytes, fingerprint: bytes, act: Callable[[], Awaitable[Answer]]) -> Answer:
        """Call `act`, unless the key is known. A repeat that overlaps the first shares even its failure."""
        self._forget_oldest()
        if action := self._actions.get(key):
            if action.fingerprint != fingerprint:
                raise web.HTTPUnprocessableEntity(text="this Idempotency-Key was used for another request")
            if isinstance(earlier := await asyncio.shield(action.outcome), Exception):
                raise earlier
            return earlier
        action = self._actions[key] = _Action(fingerprint, self._clock(), asyncio.Future())
        outcome: Answer | Exception = Unavailable("the request was interrupted, and may have been done")
        try:
            outcome = answer = await act()
        except Exception as error:
            outcome = error
            raise
        finally:
            action.outcome.set_result(outcome)
            if isinstance(outcome, Answer) and outcome.final:
                self._sizes[key] = len(outcome.body)
                self._bytes += len(outcome.body)
            else:
                del self._actions[key]
        return answer

    def _forget_oldest(self) -> None:
        while self._sizes:
            key = next(iter(self._sizes))
            started_at = self._actions[key].started_at
            fits = len(self._sizes) <= MAX_ANSWERS and self._bytes <= MAX_BYTES
            if fits and started_at > self._clock() - KEEP_FOR:
                return
            self._bytes -= self._sizes.pop(key)
            self._complete_since = max(self._complete_since, started_at)
            del self._actions[key]
