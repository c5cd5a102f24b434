"""The `proxy` key of every kind that runs over TCP."""

from functools import lru_cache
from typing import Annotated, NamedTuple
from urllib.parse import unquote_to_bytes

from common.hosts import parse_url, with_port
from common.model.spec.keys import Mark

ProxyUrl = Annotated[str, Mark("url", str.strip)]
"""Empty for a direct connection. Put it after the target's field, which is the first URL or host."""

_SCHEMES = ("http", "https", "socks5", "socks5h")
_MAX_SOCKS_BYTES = 255


class Proxy(NamedTuple):
    scheme: str
    """`http`, `https` or `socks5`."""
    host: str
    port: int
    login: tuple[bytes, bytes] | None
    """The user name and the password."""

    def __str__(self) -> str:
        return f"the proxy {with_port(self.host, self.port)}"


@lru_cache(maxsize=64)
def parse_proxy(text: str) -> Proxy | None:
    """None for empty text. Raises ValueError, which quotes nothing of it."""
    if not text:
        return None
    advice = "; in a password, write / as %2F, ? as %3F and # as %23" if "@" in text else ""
    try:
        url = parse_url(text, _SCHEMES)
    except ValueError as error:
        problem = str(error).replace("the URL", "the proxy's URL").replace("the host", "the proxy's host")
        raise ValueError(problem + (advice if "malformed" in problem else "")) from None
    if url.path != "/" or "#" in text:
        raise ValueError(f"the proxy's URL must end after its host and port{advice}")
    scheme, login = url.scheme.removesuffix("h"), None
    if url.credentials:
        user, _, password = url.credentials.partition(":")
        login = unquote_to_bytes(user), unquote_to_bytes(password)
        if scheme == "socks5" and max(map(len, login)) > _MAX_SOCKS_BYTES:
            raise ValueError(f"a SOCKS5 user name or password may have at most {_MAX_SOCKS_BYTES} bytes")
    return Proxy(scheme, url.host, url.port, login)
