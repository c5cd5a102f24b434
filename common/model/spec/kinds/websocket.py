"""A WebSocket connection."""

from common.hosts import Url, parse_url
from common.model.spec.keys import Headers, IpVersion, Public, UrlText
from common.model.spec.kinds.tcp import BinaryExpect, BinarySend, Send, check_one_form
from common.model.spec.parts import Assertion, Tls, check_headers, check_host_header
from common.model.spec.proxy import ProxyUrl, parse_proxy
from common.model.spec.request import MonitorRequest

_RESERVED_HEADERS = (
    *("connection", "upgrade", "content-length", "transfer-encoding"),
    *("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions"),
)


class WebsocketRequest(MonitorRequest, frozen=True, tag="websocket"):
    schemes = ("ws", "wss")
    examples = ("wss://host/path",)
    assertion_kinds = ("header", "textBody", "jsonBody", "certificateDays")

    url: UrlText
    headers: Headers = ()
    send: Send = ""
    expect: Public = ""
    binary_send: BinarySend = b""
    binary_expect: BinaryExpect = b""
    ip_version: IpVersion | None = None
    tls: Tls | None = None
    proxy: ProxyUrl = ""

    @property
    def only_reads(self) -> bool:
        return not (self.send or self.binary_send)

    def __post_init__(self) -> None:
        self.parsed_url()
        check_one_form("send", self.send, self.binary_send)
        check_one_form("expect", self.expect, self.binary_expect)
        parse_proxy(self.proxy)
        check_headers(self.headers)
        for name, value in self.headers:
            if name.lower() in _RESERVED_HEADERS:
                raise ValueError(f"the header {name} is set by the WebSocket handshake itself")
            if name.lower() == "host":
                check_host_header(value)

    def parsed_url(self) -> Url:
        return parse_url(self.url, self.schemes)

    def check_assertion(self, assertion: Assertion) -> None:
        super().check_assertion(assertion)
        if assertion.kind == "certificateDays" and self.parsed_url().scheme == "ws":
            raise ValueError("a certificateDays assertion on a websocket monitor needs a wss:// URL")
