"""The ways in which an HTTP request may authenticate."""

import re
from typing import Annotated, Literal

from common.hosts import parse_url
from common.model.spec.keys import Mark, Public, UrlText, Wire
from common.model.spec.parts import Tls

_OWN_PARAMS = ("grant_type", "client_id", "client_secret", "scope", "audience")
_SCOPES = re.compile(r"[\x20\x21\x23-\x5b\x5d-\x7e]+")


class Login(Wire, frozen=True, tag_field="kind"):
    username: Public = ""
    """Without a password it is an API key, and so a secret."""
    password: str = ""

    def __post_init__(self) -> None:
        if not (self.username or self.password):
            raise ValueError("a username or a password is required")
        if ":" in self.username or not self.username.isprintable():
            raise ValueError("the username holds a colon, a line break or another control character")


class BasicAuth(Login, frozen=True, tag="basic"):
    pass


class DigestAuth(Login, frozen=True, tag="digest"):
    pass


class OAuth2(Wire, frozen=True, tag_field="kind", tag="oauth2"):
    """The client credentials grant of RFC 6749."""

    token_url: UrlText
    client_id: Public
    client_secret: str
    scopes: tuple[Public, ...] = ()
    audience: Public = ""
    params: dict[str, str] | None = None
    """More fields for the token request, such as `resource`."""
    client_auth: Annotated[
        Literal["auto", "header", "body"], Mark("setting", what="a place for the client's secret")
    ] = "auto"
    tls: Tls | None = None
    """For the token endpoint."""

    def __post_init__(self) -> None:
        try:
            url = parse_url(self.token_url)
        except ValueError as error:
            raise ValueError(f"tokenUrl cannot be used: {error}") from None
        if url.credentials:
            raise ValueError("tokenUrl holds credentials; give them as clientId and clientSecret")
        if not self.client_id:
            raise ValueError("clientId is empty")
        if not all(map(_SCOPES.fullmatch, self.scopes)):
            raise ValueError("one of the scopes is empty, or holds a quote, a backslash or more than ASCII")
        for name in self.params or ():
            if name in _OWN_PARAMS:
                raise ValueError(f"params may not hold {name}, which farcheck sets from the other keys")


Auth = BasicAuth | DigestAuth | OAuth2
