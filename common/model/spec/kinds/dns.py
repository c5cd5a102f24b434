"""A lookup of a name's records."""

from typing import Annotated, Any
from urllib.parse import parse_qs, urlsplit

from common.errors import BadInput
from common.hosts import ascii_host, parse_server
from common.model.spec.keys import Host, Mark
from common.model.spec.parts import record_type
from common.model.spec.request import MonitorRequest
from common.record_types import record_type_code


class DnsRequest(MonitorRequest, frozen=True, tag="dns"):
    schemes = ("dns",)
    examples = ("dns://name?type=MX",)
    assertion_kinds = ("dnsRecord",)

    host: Host
    resolver: Host = ""
    """A name or an address, with an optional port. Empty for the checker's own resolvers."""
    records: tuple[Annotated[str, Mark("setting", record_type, "a record type")], ...] = ()
    """Types to ask for beyond those that the assertions name."""

    @property
    def only_reads(self) -> bool:
        return True

    def __post_init__(self) -> None:
        ascii_host(self.host)
        if self.resolver:
            parse_server(self.resolver, names=True)
        for name in self.records:
            record_type_code(name)

    @classmethod
    def from_address(cls, address: str) -> dict[str, Any] | None:
        """Reads `dns://name` and `dns://resolver/name`, with an optional `?type=A,MX&resolver=host`."""
        parts = urlsplit(address)
        query = parse_qs(parts.query.replace(";", "&"), keep_blank_values=True)
        if query.keys() - {"type", "resolver"} or parts.fragment or "@" in parts.netloc:
            raise BadInput("a dns target takes only a type and a resolver: dns://name?type=MX&resolver=host")
        name = parts.path.strip("/")
        resolvers = query.get("resolver", []) + [parts.netloc] * bool(name)
        if resolvers[1:] or "" in resolvers:
            raise BadInput("a dns target takes one resolver, as in dns://name?resolver=host")
        if not name and parts.port is not None:
            return None
        types = [each for value in query.get("type", []) for each in value.split(",")]
        return {"host": name or parts.hostname, "resolver": "".join(resolvers), "records": types}
