"""Gives each hop of one request its Authorization header, and says when a refusal is worth another try."""

from base64 import b64encode
from time import monotonic_ns
from typing import Protocol

from checker.measurement import Measurement
from checker.net.http import digest
from checker.net.http.exchange import Fields
from checker.net.http.oauth import Grant, Tokens
from checker.net.http.redirects import Hop
from common.model.spec import HttpRequest
from common.model.spec.auth import BasicAuth, DigestAuth, Login, OAuth2

REFUSALS = (401, 403)
"""Gateways and libraries answer a bad token with either."""


class Authenticator(Protocol):
    """Sees only the hops that are on the request's own origin. It notes in the measurement what to hide."""

    refusals_count: bool
    """Whether a refused request is part of the target's latency."""

    async def authorization(self, hop: Hop) -> str: ...

    def tries_again(self, status: int, fields: Fields) -> bool:
        """Take note of a refusal. Raises Failure if it asks for what cannot be given."""


def authenticator(
    request: HttpRequest, measurement: Measurement, tokens: Tokens, timeout: int
) -> Authenticator | None:
    match request.auth:
        case BasicAuth():
            return _Basic(request.auth, measurement)
        case DigestAuth():
            return _Digest(request.auth, measurement)
        case OAuth2():
            return _Bearer(Grant(request, request.auth), measurement, tokens, timeout)
    return None


class _Basic:
    refusals_count = True

    def __init__(self, login: Login, measurement: Measurement) -> None:
        self._pair = b64encode(f"{login.username}:{login.password}".encode()).decode()
        measurement.secrets += (self._pair,)

    async def authorization(self, hop: Hop) -> str:
        return f"Basic {self._pair}"

    def tries_again(self, status: int, fields: Fields) -> bool:
        return False


class _Digest:
    """Each hop asks for its own challenge, and gets a second only if the server calls the first stale."""

    refusals_count = True

    def __init__(self, login: Login, measurement: Measurement) -> None:
        self._login, self._measurement = login, measurement
        self._challenge: digest.Challenge | None = None
        self._answers = 0

    async def authorization(self, hop: Hop) -> str:
        challenge, self._challenge = self._challenge, None
        if challenge is None:
            self._answers = 0
            return ""
        header, proof = digest.answer(self._login, challenge, hop.method, hop.url.path, hop.body)
        self._measurement.secrets += (proof,)
        self._answers += 1
        return header

    def tries_again(self, status: int, fields: Fields) -> bool:
        offers = list(digest.challenges(value for name, value in fields if name == "www-authenticate"))
        if status != 401 or not offers:
            return False
        stale = any(each.get("stale", "").lower() == "true" for each in offers)
        if self._answers > stale:
            return False
        self._challenge = digest.strongest(offers)
        return True


class _Bearer:
    refusals_count = False

    def __init__(self, grant: Grant, measurement: Measurement, tokens: Tokens, timeout: int) -> None:
        self._grant, self._measurement, self._tokens, self._timeout = grant, measurement, tokens, timeout
        self._token = ""
        self._may_replace = True
        """False once the token is as new as one can be, or is already a replacement."""
        measurement.secrets += (grant.basic,)

    async def authorization(self, hop: Hop) -> str:
        if not self._token:
            self._token = self._tokens.kept(self._grant) or await self._fetch()
            self._measurement.secrets += (self._token,)
        return f"Bearer {self._token}"

    async def _fetch(self) -> str:
        self._may_replace, began = False, monotonic_ns()
        try:
            return await self._tokens.fetch(self._grant, self._timeout)
        finally:
            self._measurement.token_us += (monotonic_ns() - began) // 1000

    def tries_again(self, status: int, fields: Fields) -> bool:
        self._tokens.drop(self._grant, self._token)
        again, self._token, self._may_replace = self._may_replace, "", False
        return again
