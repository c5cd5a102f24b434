"""What requests of several kinds share: assertions, TLS settings and the rules for headers."""

import re
from typing import Annotated, Literal

from common.expressions.matching import as_number
from common.hosts import ascii_host, parse_url
from common.model.spec.keys import Headers, Mark, Public, Wire
from common.record_types import record_type_code

AssertionKind = Literal["statusCode", "header", "textBody", "jsonBody", "certificateDays", "dnsRecord"]
_Order = Literal["eq", "not_eq", "gt", "gte", "lt", "lte"]
_Content = Literal["contains", "not_contains", "empty", "not_empty", "matches", "not_matches"]
Comparator = Literal[_Order, _Content, "length_eq", "length_gte", "length_lte"]
PATTERN_COMPARATORS = ("matches", "not_matches")
Severity = Literal["error", "warning"]

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""Those that a header cannot carry, which is all but the tab."""
_NUMERIC_KINDS = ("statusCode", "certificateDays")


def check_headers(headers: Headers) -> None:
    for name, value in headers:
        if not TOKEN.fullmatch(name):
            raise ValueError("a header's name is empty, or holds a space, a colon or another separator")
        if CONTROL_CHARACTER.search(value):
            raise ValueError(f"the header {name} holds a line break or another control character")


def check_host_header(value: str) -> None:
    try:
        parse_url(f"https://{value}")
    except ValueError:
        raise ValueError("the Host header must be a host name with an optional port") from None


class Assertion(Wire, frozen=True):
    kind: AssertionKind
    compare: Comparator
    target: Public = ""
    """Always text, as written. It is compared as a number where that makes sense."""
    key: Public = ""
    """The header's name, the JSONPath or the record type."""
    severity: Severity = "error"
    """If a `warning` does not hold, the check still passes."""

    def __post_init__(self) -> None:
        if self.compare.startswith("length_"):
            if self.kind in _NUMERIC_KINDS:
                raise ValueError(f"{self.kind} is a number, which has no length")
            if not re.fullmatch(r"[0-9]{1,15}", self.target.strip()):
                raise ValueError(f"the target of {self.compare} must be a whole number")
        ordered = self.compare in ("gt", "gte", "lt", "lte")
        counted = self.kind in _NUMERIC_KINDS and self.compare in ("eq", "not_eq")
        if (ordered or counted) and as_number(self.target) is None:
            raise ValueError(f"the target of a {self.kind} assertion with {self.compare} must be a number")
        if self.kind == "header" and not TOKEN.fullmatch(self.key):
            raise ValueError("a header assertion needs the header's name as its key")
        if self.kind == "dnsRecord":
            try:
                record_type_code(self.key)
            except ValueError:
                raise ValueError(
                    "a dnsRecord assertion needs one of A, AAAA or another type as its key"
                ) from None


def record_type(text: str) -> str:
    """A DNS record type in upper case. Raises ValueError."""
    record_type_code(name := text.strip().upper())
    return name


class Tls(Wire, frozen=True):
    """Certificates and keys are PEM text, because the checker cannot read the scheduler's files."""

    verify: bool = True
    ca: Annotated[str, Mark("public", pem="CERTIFICATE")] = ""
    client_cert: Annotated[str, Mark(pem="CERTIFICATE")] = ""
    """A secret, because it may hold the private key too."""
    client_key: Annotated[str, Mark(pem="PRIVATE KEY")] = ""
    server_name: Public = ""
    legacy: bool = False
    """Allows TLS 1.0 and 1.1, small keys, SHA-1 and old renegotiation."""

    def __post_init__(self) -> None:
        if self.client_key and not self.client_cert:
            raise ValueError("clientKey needs a clientCert")
        if self.client_cert and "PRIVATE KEY" not in (self.client_key or self.client_cert):
            raise ValueError("clientCert needs its private key, in the same PEM text or in clientKey")
        if self.server_name:
            ascii_host(self.server_name)
