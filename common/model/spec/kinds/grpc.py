"""A call of the standard gRPC health service, grpc.health.v1."""

from typing import Any
from urllib.parse import unquote, urlsplit

from common.hosts import ascii_host
from common.model.spec.keys import Headers, Host, IpVersion, Port, Public
from common.model.spec.parts import Assertion, Tls, check_headers
from common.model.spec.proxy import ProxyUrl, parse_proxy
from common.model.spec.request import MonitorRequest

_RESERVED_HEADERS = ("content-type", "content-length", "te")


class GrpcRequest(MonitorRequest, frozen=True, tag="grpc"):
    schemes = ("grpc", "grpcs")
    examples = ("grpcs://host:443/service",)
    assertion_kinds = ("certificateDays",)

    host: Host
    port: Port
    service: Public = ""
    """Empty for the server as a whole."""
    headers: Headers = ()
    """The call's metadata."""
    ip_version: IpVersion | None = None
    tls: Tls | None = None
    """None for HTTP/2 in plain text."""
    proxy: ProxyUrl = ""

    @property
    def only_reads(self) -> bool:
        return True

    def __post_init__(self) -> None:
        ascii_host(self.host)
        parse_proxy(self.proxy)
        check_headers(self.headers)
        for name, _ in self.headers:
            if name.lower() in _RESERVED_HEADERS:
                raise ValueError(f"the header {name} is set by gRPC itself")

    @classmethod
    def from_address(cls, address: str) -> dict[str, Any] | None:
        """Reads `grpc://host:port` and, for TLS, `grpcs://host:port`, each with an optional `/service`."""
        parts = urlsplit(address)
        if (keys := super().from_address(parts._replace(path="").geturl())) is None:
            return None
        if service := unquote(parts.path.strip("/")):
            keys["service"] = service
        return keys | {"tls": {}} if parts.scheme == "grpcs" else keys

    def check_assertion(self, assertion: Assertion) -> None:
        super().check_assertion(assertion)
        if self.tls is None:
            raise ValueError("a certificateDays assertion on a grpc monitor needs tls")
