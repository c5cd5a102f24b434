"""A TCP connection."""

from typing import Annotated, Any, Literal

from common.hosts import ascii_host
from common.model.spec.keys import Host, IpVersion, Mark, Port, Public
from common.model.spec.parts import Assertion, Tls
from common.model.spec.proxy import ProxyUrl, parse_proxy
from common.model.spec.request import MonitorRequest

StartTls = Literal["smtp", "imap", "pop3", "ftp", "ldap", "postgres"]
Send = Annotated[str, Mark(echoed_as="expect")]
BinarySend = Annotated[bytes, Mark(name="sendBase64", echoed_as="binary_expect")]
BinaryExpect = Annotated[bytes, Mark("public", name="expectBase64")]

_STARTTLS_PORTS = {"smtp": 25, "imap": 143, "pop3": 110, "ftp": 21, "ldap": 389, "postgres": 5432}


def check_one_form(key: str, text: str, binary: bytes) -> None:
    if text and binary:
        raise ValueError(f"give either {key} or {key}Base64")


class TcpRequest(MonitorRequest, frozen=True, tag="tcp"):
    schemes = ("tcp", "tls", *(f"{protocol}+starttls" for protocol in _STARTTLS_PORTS))
    examples = ("host:5432", "tls://host:993", "smtp+starttls://host:587")
    assertion_kinds = ("certificateDays",)

    host: Host
    port: Port
    send: Send = ""
    expect: Public = ""
    ip_version: IpVersion | None = None
    tls: Tls | None = None
    """None for plain TCP, unless `starttls` is set."""
    starttls: Annotated[StartTls, Mark("setting", what="a protocol with STARTTLS")] | None = None
    binary_send: BinarySend = b""
    binary_expect: BinaryExpect = b""
    proxy: ProxyUrl = ""

    @property
    def only_reads(self) -> bool:
        return not (self.send or self.binary_send)

    def __post_init__(self) -> None:
        ascii_host(self.host)
        check_one_form("send", self.send, self.binary_send)
        check_one_form("expect", self.expect, self.binary_expect)
        parse_proxy(self.proxy)

    @classmethod
    def from_address(cls, address: str) -> dict[str, Any] | None:
        """Reads `tcp://host:port`, `tls://host:port`, and `smtp+starttls://host` with an optional port."""
        protocol, starttls, rest = address.partition("+starttls://")
        if starttls and ":" not in rest.rpartition("]")[2]:
            address = f"tcp://{rest.rstrip('/')}:{_STARTTLS_PORTS.get(protocol)}"
        keys = super().from_address(address)
        if keys and starttls:
            return keys | {"starttls": protocol, "tls": {}}
        return keys | {"tls": {}} if keys and address.startswith("tls:") else keys

    def check_assertion(self, assertion: Assertion) -> None:
        super().check_assertion(assertion)
        if self.tls is None and self.starttls is None:
            raise ValueError("a certificateDays assertion on a tcp monitor needs tls or starttls")
