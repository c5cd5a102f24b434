"""An HTTP request."""

from typing import Annotated

from common.hosts import parse_url
from common.model.spec.auth import Auth
from common.model.spec.keys import Headers, IpVersion, Mark, UrlText
from common.model.spec.parts import TOKEN, Tls, check_headers, check_host_header
from common.model.spec.proxy import ProxyUrl, parse_proxy
from common.model.spec.request import MonitorRequest


class HttpRequest(MonitorRequest, frozen=True, tag="http"):
    schemes = ("http", "https")
    examples = ("https://host/path",)
    assertion_kinds = ("statusCode", "header", "textBody", "jsonBody", "certificateDays")

    url: UrlText
    method: Annotated[str, Mark("setting", lambda text: text.strip().upper() or "GET")] = "GET"
    headers: Headers = ()
    body: str = ""
    binary_body: Annotated[bytes, Mark(name="bodyBase64")] = b""
    follow_redirects: bool = True
    ip_version: IpVersion | None = None
    tls: Tls | None = None
    auth: Auth | None = None
    proxy: ProxyUrl = ""

    @property
    def target(self) -> str:
        return self.url  # What the base would find, without its search on every check.

    @property
    def only_reads(self) -> bool:
        return self.method in ("GET", "HEAD", "OPTIONS")

    def __post_init__(self) -> None:
        self.check_url(self.url)
        if self.method != "GET" and not TOKEN.fullmatch(self.method):
            raise ValueError("the method must be one word, such as GET or POST")
        if self.body and self.binary_body:
            raise ValueError("a request has a text body or a binary one, not both")
        if self.proxy:
            parse_proxy(self.proxy)
        if not self.headers:
            return
        check_headers(self.headers)
        for name, value in self.headers:
            if name.lower() == "host":
                self.check_host_header(value)
            elif self.auth and name.lower() == "authorization":
                raise ValueError("give either auth or an Authorization header")

    def check_url(self, url: str) -> None:
        if parse_url(url).credentials and self.auth:
            raise ValueError("give either auth or credentials in the URL")

    def check_host_header(self, value: str) -> None:
        check_host_header(value)


def default_content_type(body: bytes) -> str:
    return "application/json" if body.lstrip()[:1] in (b"{", b"[") else "application/x-www-form-urlencoded"
