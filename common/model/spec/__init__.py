"""The part of a monitor that a checker needs: what to send, and what to expect.

Each kind of request is a struct in `kinds/`, and `KINDS` is the registry that everything else reads.

These structs are the lines of a pack, so a change that an older checker would misread needs a new
pack version. Unknown fields are refused rather than ignored: a check is never run in part.
"""

import pkgutil
from functools import reduce
from importlib import import_module
from operator import or_
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from common.clock import DAY, MINUTE, SECOND
from common.hosts import parse_url
from common.model.spec import kinds
from common.model.spec.keys import Headers, IpVersion, UrlText, Wire, tag_of
from common.model.spec.kinds.dns import DnsRequest
from common.model.spec.kinds.grpc import GrpcRequest
from common.model.spec.kinds.http import HttpRequest
from common.model.spec.kinds.icmp import IcmpRequest
from common.model.spec.kinds.tcp import TcpRequest
from common.model.spec.kinds.websocket import WebsocketRequest
from common.model.spec.parts import Assertion, AssertionKind, Comparator, Tls, check_headers
from common.model.spec.request import MonitorRequest

__all__ = [
    "KINDS",
    "Assertion",
    "AssertionKind",
    "Comparator",
    "DnsRequest",
    "GrpcRequest",
    "Headers",
    "HttpRequest",
    "IcmpRequest",
    "IpVersion",
    "MonitorRequest",
    "Spec",
    "TcpRequest",
    "Telemetry",
    "Tls",
    "WebsocketRequest",
]

MAX_TIMEOUT = 5 * MINUTE
MAX_ATTEMPTS = 10
MAX_ASSERTIONS = 100


def _find_kinds() -> dict[str, type[MonitorRequest]]:
    for module in pkgutil.iter_modules(kinds.__path__):
        import_module(f"{kinds.__name__}.{module.name}")
    return {"http": HttpRequest} | {tag_of(struct): struct for struct in MonitorRequest.__subclasses__()}


KINDS = _find_kinds()
"""The request struct of each kind of monitor. HTTP, the default, is first."""

if TYPE_CHECKING:
    AnyRequest = MonitorRequest
else:
    AnyRequest = reduce(or_, KINDS.values())  # msgspec decodes a union of tagged structs, but not their base.


class Telemetry(Wire, frozen=True):
    endpoint: UrlText
    headers: Headers = ()

    def __post_init__(self) -> None:
        parse_url(self.endpoint)
        check_headers(self.headers)


class Spec(Wire, frozen=True):
    id: Annotated[str, Meta(min_length=1, max_length=200)]
    request: AnyRequest
    interval: Annotated[int, Meta(ge=SECOND, le=DAY)] = MINUTE
    timeout: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT)] = 45 * SECOND
    attempts: Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)] = 3
    degraded_after: Annotated[int, Meta(ge=1)] | None = None
    assertions: tuple[Assertion, ...] = ()
    workspace_id: str = ""
    telemetry: Telemetry | None = None
    secrets: tuple[tuple[str, str], ...] = ()
    """The name and value of each `${NAME}` that was expanded, so that results can hide the value."""
    certificate_warning: Annotated[int, Meta(ge=0)] | None = None
    """How long before a certificate expires to warn. 0 for never, and None to go by its lifetime."""

    def __post_init__(self) -> None:
        if len(self.assertions) > MAX_ASSERTIONS:
            raise ValueError(f"a monitor may have at most {MAX_ASSERTIONS} assertions")
        for assertion in self.assertions:
            self.request.check_assertion(assertion)

    @property
    def kind(self) -> str:
        return str(self.request.__struct_config__.tag)
