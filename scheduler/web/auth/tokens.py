"""The tokens that open the dashboard and the API: DASHBOARD_TOKEN, and named ones."""

import asyncio
import hashlib
import logging
import os
import re
import secrets
from dataclasses import dataclass, field

from common.clock import Clock
from common.errors import BadInput, Unavailable
from common.web import same_secret
from scheduler.state.tokens import Role, TokenInfo, TokenRepository

log = logging.getLogger(__name__)

BUILT_IN = "DASHBOARD_TOKEN"
PREFIX = "farcheck_"
"""Lets people and secret scanners recognise a token."""
NAME = r"[A-Za-z0-9][A-Za-z0-9._@\-]{0,63}"
MAX_TOKENS = 1000
RETRY_SECONDS = 5


@dataclass(frozen=True)
class Token:
    info: TokenInfo
    digest: str = field(default="", repr=False)
    """Empty for DASHBOARD_TOKEN, which may be short enough to be guessed from its digest."""
    revoked: asyncio.Event = field(default_factory=asyncio.Event)


class Tokens:
    """Looks tokens up in memory, so that they work while the database is away."""

    def __init__(self, repository: TokenRepository, dashboard_token: str, clock: Clock) -> None:
        self.dashboard_token = dashboard_token
        self._repository = repository
        self._clock = clock
        self._built_in = Token(TokenInfo(BUILT_IN, "admin", 0, "")) if dashboard_token else None
        self._loaded: dict[str, Token] | None = None
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        try:
            stored = await self._repository.load()
        except Unavailable as error:
            log.warning("cannot read the named tokens, so only DASHBOARD_TOKEN works for now: %s", error)
        else:
            self._loaded = {digest: Token(info, digest) for digest, info in stored.items()}

    async def run(self) -> None:
        """Keep trying to load the tokens, if that failed at the start."""
        while self._loaded is None:
            await asyncio.sleep(RETRY_SECONDS)
            await self.load()

    @property
    def none_exist(self) -> bool:
        return not self._built_in and self._loaded == {}

    def find(self, secret: str) -> Token | None:
        secret = without_spaces(secret)
        if same_secret(secret, without_spaces(self.dashboard_token)):
            return self._built_in
        return self.with_digest(_digest(secret)) if secret.startswith(PREFIX) else None

    def with_digest(self, digest: str) -> Token | None:
        return self._named.get(digest) if digest else self._built_in

    def listed(self) -> list[TokenInfo]:
        return sorted((token.info for token in self._named.values()), key=lambda info: info.name.lower())

    async def create(self, name: str, role: Role, created_by: str) -> tuple[TokenInfo, str]:
        """Return the new token with its secret, which is not kept."""
        if not re.fullmatch(NAME, name):
            raise BadInput("a token's name has 1 to 64 letters, digits and . _ @ -, and starts with no sign")
        async with self._changing:
            if name.upper() == BUILT_IN or self._called(name):
                raise BadInput(f"the name {name} is taken; choose another, or revoke that token first")
            if len(self._named) >= MAX_TOKENS:
                raise BadInput(f"there can be at most {MAX_TOKENS} tokens; revoke one first")
            secret = PREFIX + secrets.token_hex(24)
            token = Token(TokenInfo(name, role, self._clock(), created_by), _digest(secret))
            try:
                await self._repository.save(token.digest, token.info)
            except Unavailable as error:
                raise Unavailable(
                    f"the token was not created, because it cannot be stored: {error}"
                ) from None
            self._named[token.digest] = token
        return token.info, secret

    async def revoke(self, name: str) -> TokenInfo | None:
        """Return the token that was revoked, or None if there is no such name."""
        if name.upper() == BUILT_IN:
            raise BadInput("DASHBOARD_TOKEN is a setting; change it on the scheduler and restart it")
        async with self._changing:
            if not (token := self._called(name)):
                return None
            try:
                await self._repository.delete(token.info.name)
            except Unavailable as error:
                raise Unavailable(f"the token still works, because it cannot be deleted: {error}") from None
            self._named.pop(token.digest).revoked.set()
        return token.info

    @property
    def _named(self) -> dict[str, Token]:
        if self._loaded is None:
            raise Unavailable("the named tokens cannot be read from the database yet; try again shortly")
        return self._loaded

    def _called(self, name: str) -> Token | None:
        """Case is ignored, so that two names in the audit log cannot be mistaken for each other."""
        return next((t for t in self._named.values() if t.info.name.lower() == name.lower()), None)


def without_spaces(pasted: str) -> str:
    """Mail and chat add spaces, line breaks and invisible marks to a token, and not only at its ends."""
    return re.sub(r"[\s\u00ad\u200b-\u200f\u2060\ufeff]+", "", pasted)


def _digest(secret: str) -> str:
    """A token has 192 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(os.fsencode(secret)).hexdigest()
