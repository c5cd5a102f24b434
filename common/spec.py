"""The part of a monitor that a checker needs: what to send, and what to expect.

These structs are the lines of a pack, so a change that an older checker would misread needs a new
pack version. Unknown fields are refused rather than ignored: a check is never run in part.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from common.clock import DAY, MINUTE, SECOND

MAX_TIMEOUT = 5 * MINUTE
MAX_ATTEMPTS = 10

AssertionKind = Literal["statusCode", "header", "textBody", "jsonBody", "certificateDays", "dnsRecord"]
Comparator = Literal[
    "eq", "not_eq", "gt", "gte", "lt", "lte", "contains", "not_contains", "empty", "not_empty", "matches"
]
RecordType = Literal["A", "AAAA", "CNAME", "MX", "NS", "TXT", "SRV", "CAA", "SOA"]
IpVersion = Literal[4, 6]
Headers = tuple[tuple[str, str], ...]


class _Wire(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel", gc=False):
    pass


class Assertion(_Wire, frozen=True):
    kind: AssertionKind
    compare: Comparator
    target: str = ""
    """Always text, as written. It is compared as a number where that makes sense."""
    key: str = ""
    """The header's name, the JSONPath or the record type."""


class Tls(_Wire, frozen=True):
    """Certificates and keys are PEM text, because the checker cannot read the scheduler's files."""

    verify: bool = True
    ca: str = ""
    client_cert: str = ""
    client_key: str = ""
    server_name: str = ""


class HttpRequest(_Wire, frozen=True, tag_field="kind", tag="http"):
    url: str
    method: str = "GET"
    headers: Headers = ()
    body: str = ""
    binary_body: bytes = b""
    follow_redirects: bool = True
    ip_version: IpVersion | None = None
    tls: Tls | None = None


class TcpRequest(_Wire, frozen=True, tag_field="kind", tag="tcp"):
    host: str
    port: Annotated[int, Meta(ge=1, le=65535)]
    send: str = ""
    expect: str = ""
    ip_version: IpVersion | None = None
    tls: Tls | None = None
    """None for plain TCP."""


class DnsRequest(_Wire, frozen=True, tag_field="kind", tag="dns"):
    host: str
    resolver: str = ""
    """An address, with an optional port. Empty for the checker's own resolvers."""
    records: tuple[RecordType, ...] = ()
    """Types to ask for beyond those that the assertions name."""


class IcmpRequest(_Wire, frozen=True, tag_field="kind", tag="icmp"):
    host: str
    ip_version: IpVersion | None = None


Request = HttpRequest | TcpRequest | DnsRequest | IcmpRequest


class Telemetry(_Wire, frozen=True):
    endpoint: str
    headers: Headers = ()


class Spec(_Wire, frozen=True):
    id: Annotated[str, Meta(min_length=1, max_length=200)]
    request: Request
    interval: Annotated[int, Meta(ge=SECOND, le=DAY)] = MINUTE
    timeout: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT)] = 45 * SECOND
    attempts: Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)] = 3
    degraded_after: Annotated[int, Meta(ge=1)] | None = None
    assertions: tuple[Assertion, ...] = ()
    workspace_id: str = ""
    telemetry: Telemetry | None = None
    secrets: tuple[tuple[str, str], ...] = ()
    """The name and value of each `${NAME}` that was expanded, so that results can hide the value."""

    @property
    def kind(self) -> str:
        return str(self.request.__struct_config__.tag)
