"""Checks attempts at a token, and slows down whoever keeps getting it wrong."""

from math import ceil

from common.clock import SECOND, Clock
from common.ratelimit import RateLimit
from scheduler.web.auth.tokens import Token, Tokens, without_spaces

FREE_FAILURES = 10
FORGIVE_EVERY = 10 * SECOND
UNGUESSABLE_LENGTH = 32
_SLOTS = 1024
"""Addresses share this many counters, which bounds both memory and the rate of all guesses together."""


class TooManyAttempts(Exception):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"too many wrong tokens; try again in {seconds} s")
        self.seconds = seconds


class LoginLimit:
    def __init__(self, tokens: Tokens, clock: Clock) -> None:
        self._tokens = tokens
        self._failures = [RateLimit(SECOND / FORGIVE_EVERY, FREE_FAILURES, clock) for _ in range(_SLOTS)]

    def accept(self, given: str, address: str | None) -> Token | None:
        """Return the token, if it is one. Raises TooManyAttempts.

        `address` must not be one that a stranger can choose, who would get a new allowance each time.
        """
        token = self._tokens.find(given)
        # Behind a proxy everyone has one address, so a stranger's failures would shut the owner out.
        # Only a token short enough to be guessed is worth that risk.
        if token and len(without_spaces(given)) >= UNGUESSABLE_LENGTH:
            return token
        failures = self._failures[hash(address) % _SLOTS]
        if wait := failures.wait():
            raise TooManyAttempts(ceil(wait / SECOND))
        if not token:
            failures.spend()
        return token
