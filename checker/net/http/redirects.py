"""What to send on each hop of a redirect chain."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from msgspec.structs import replace

from checker.measurement import Failure
from common.hosts import DEFAULT_PORTS, Url, ascii_host, parse_url, with_port
from common.model.redaction import HARMLESS_HEADERS
from common.model.spec import Headers, HttpRequest, Tls
from common.model.spec.kinds.http import default_content_type

REDIRECTS = {301, 302, 303, 307, 308}
MAX_REDIRECTS = 10
_DEFAULT_HEADERS = (("Accept", "*/*"), ("User-Agent", "farcheck"), ("Accept-Encoding", "gzip"))
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_ABOUT_THE_BODY = {"content-type", "content-length", "content-encoding", "transfer-encoding"}


class Hop(Struct, gc=False):
    url: Url
    method: str
    headers: Headers
    body: bytes
    tls: Tls | None
    cookies: Sequence[str] = ()
    """Each `name=value` that earlier hops set for this one."""
    at_home: bool = True
    """Whether it is on the origin that the monitor names, and so may be given its credentials."""
    authorization: str = ""

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name), None)

    def server_name(self) -> str:
        """The name for SNI and for verifying the certificate."""
        if self.tls is not None and self.tls.server_name:
            return ascii_host(self.tls.server_name)
        return self.addressed_url().host

    def addressed_url(self) -> Url:
        """The URL as the server sees it, which is what its cookies are for."""
        host = self.headers and self.header("host")
        return self.url._replace(host=parse_url(f"https://{host}").host) if host else self.url

    def all_headers(self) -> list[tuple[str, str]]:
        """The monitor's headers and our defaults, with Host first."""
        url = self.url
        host = with_port(url.host, None if url.port == DEFAULT_PORTS[url.scheme] else url.port)
        plain = not (self.headers or self.body or url.credentials or self.cookies or self.authorization)
        if plain and self.method == "GET":
            return [("Host", host), *_DEFAULT_HEADERS]
        own = [(name, value) for name, value in self.headers if name.lower() != "host"]
        if self.cookies:
            cookies = [*self.cookies, *(value for name, value in own if name.lower() == "cookie")]
            own = [each for each in own if each[0].lower() != "cookie"] + [("Cookie", "; ".join(cookies))]
        given = {name.lower() for name, _ in own}
        defaults = [each for each in self._default_headers() if each[0].lower() not in given]
        return [("Host", self.header("host") or host), *own, *defaults]

    def _default_headers(self) -> Iterator[tuple[str, str]]:
        yield from _DEFAULT_HEADERS
        if self.authorization:
            yield "Authorization", self.authorization
        elif credentials := self.url.credentials:
            pair = unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")
            yield "Authorization", f"Basic {b64encode(pair).decode()}"
        if self.body or self.method in ("POST", "PUT", "PATCH"):
            yield "Content-Type", default_content_type(self.body)
            yield "Content-Length", str(len(self.body))


def first_hop(request: HttpRequest) -> Hop:
    body = b"" if request.method == "HEAD" else request.binary_body or request.body.encode()
    return Hop(parse_url(request.url), request.method, request.headers, body, request.tls)


def next_hop(first: Hop, previous: Hop, status: int, location: str) -> Hop:
    try:
        url = _resolve(previous.url, location)
    except ValueError as error:
        raise Failure(f"a redirect cannot be followed: {error}") from None
    method, body, headers, tls = previous.method, previous.body, first.headers, first.tls
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        method, body = "GET", b""
    if body and (previous.url.scheme, url.scheme) == ("https", "http"):
        raise Failure("a redirect to plain HTTP was not followed, because the body would go unencrypted")
    if method != first.method or body != first.body:
        headers = tuple(header for header in headers if header[0].lower() not in _ABOUT_THE_BODY)
    if _is_same_site(first.url, url):
        url = url._replace(credentials=url.credentials or first.url.credentials)
    elif url.host != first.url.host and _is_same_site(first.url._replace(host=first.server_name()), url):
        # The server names itself as the Host header told it to. Stay on the machine being checked.
        url = url._replace(host=first.url.host, credentials=first.url.credentials)
    else:
        headers = tuple(header for header in headers if header[0].lower() in HARMLESS_HEADERS - {"host"})
        tls = tls and replace(tls, client_cert="", client_key="", server_name="")
        return Hop(url, method, headers, body, tls, at_home=False)
    return Hop(url, method, headers, body, tls)


def _resolve(base: Url, location: str) -> Url:
    """As browsers do. `urljoin` would drop empty segments, and keep `..` in an absolute URL."""
    start, mark, query = location.replace("\t", "").partition("#")[0].partition("?")
    location = start.replace("\\", "/") + mark + query
    if not location.isprintable():
        location = "".join(c if c.isprintable() else quote(c, errors="surrogateescape") for c in location)
    if location.lower().startswith(f"{base.scheme}:"):
        location = location.partition(":")[2]
        location = f"./{location}" if _SCHEME.match(location) else location
    if location.startswith("//"):
        location = f"{base.scheme}://{location.lstrip('/')}"
    elif scheme := _SCHEME.match(location):
        location = f"{scheme[0]}//{location[scheme.end() :].lstrip('/')}"
    else:
        path = base.path.partition("?")[0]
        kept = {"": base.path, "?": path, "/": ""}.get(location[:1], path[: path.rfind("/") + 1])
        location = f"{base.scheme}://{with_port(base.host, base.port)}{kept}{location}"
    url = parse_url(location)
    path, mark, query = url.path.partition("?")
    segments: list[str] = []
    for segment in path.split("/")[1:]:
        if segment == "..":
            del segments[-1:]
        elif segment != ".":
            segments.append(segment)
    if path.endswith(("/.", "/..")):
        segments.append("")
    return url._replace(path=f"/{'/'.join(segments)}{mark}{query}")


def _is_same_site(first: Url, url: Url) -> bool:
    """Whether credentials meant for the first URL may go to the other: its origin, or its upgrade to TLS."""
    upgraded = (first.scheme, first.port, url.scheme, url.port) == ("http", 80, "https", 443)
    return url.host == first.host and (upgraded or (url.scheme, url.port) == (first.scheme, first.port))
