"""What a probe gives back. A probe knows nothing of queues, retries or storage."""

import errno
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from common.model.redaction import Redactor
from common.model.results import Fault
from common.model.spec import Spec

PHASES = ("dns_us", "connect_us", "tls_us", "ttfb_us", "transfer_us")
_EXHAUSTION = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EADDRNOTAVAIL, errno.EADDRINUSE}


class CheckerError(Exception):
    """The checker could not measure, through no fault of the target's. Worth trying again."""

    def __init__(self, message: str, fault: Fault = "resources", *, sent: bool = False) -> None:
        super().__init__(message)
        self.fault: Fault = fault
        self.sent = sent
        """Whether the request may have reached the target, which spends one of the check's attempts."""


class Refused(Exception):
    """This checker may not or cannot run the check as configured. It is not downtime."""


class Failure(Exception):
    """The target could not be reached or understood. It leaves a probe as `Measurement.error`."""


class TimedOut(Exception):
    """The target used up the whole timeout. Unlike a Failure, it leaves no time to try another address."""


class NoRoute(Failure):
    """The checker cannot reach an address. That says nothing about the target, which may have others."""


def blame(error: OSError, doing: str) -> Exception:
    """Decide whose fault a system error is."""
    message = f"{error.strerror or error} while {doing}"
    return CheckerError(message) if error.errno in _EXHAUSTION else Failure(message)


class Certificate(Struct, frozen=True, gc=False):
    expires: int
    subject: str
    issuer: str
    label: str = ""
    """Which certificate this is, for messages, when it is not simply that of the monitor's host."""
    starts: int = 0


class AssertionResult(Struct, gc=False, omit_defaults=True):
    """One assertion's result, free of secrets."""

    kind: str
    key: str
    compare: str
    target: str
    actual: str | None
    passed: bool
    severity: str = "error"
    step: int = 0
    """Counted from 1, in a monitor that has steps."""


Finding = tuple[AssertionResult, str]
"""An assertion's result and, if it failed, what was expected and what came."""


class Measurement(Struct, kw_only=True, gc=False):
    """Durations are microseconds of the target's time, and None for a phase that did not finish."""

    error: str = ""
    """Why the target could not be reached or understood, in words a person can act on."""
    timed_out: bool = False
    latency_us: int | None = None
    dns_us: int | None = None
    connect_us: int | None = None
    tls_us: int | None = None
    ttfb_us: int | None = None
    transfer_us: int | None = None
    self_delay_us: int | None = None
    token_us: int = 0
    """Spent on getting an OAuth token, which is neither the target's time nor our own."""
    address: str | None = None
    beyond_proxy: str | None = None
    """With a proxy, `address` is the proxy's, and this is the last hop's own, if the checker knows it."""
    certificate: Certificate | None = None
    """Across redirects, the one that expires first."""
    status_code: int | None = None
    headers: list[tuple[str, str]] | None = None
    """Of the final response, with names in lower case."""
    cookies: tuple[str, ...] = ()
    """The values that any response set, so that results can hide them."""
    secrets: tuple[str | Struct, ...] = ()
    """What else results must hide: tokens, encoded credentials, captured values and requests with them."""
    opening: bytes = b""
    """The start of the body as it was sent, for a failure's excerpt."""
    body: bytes | None = None
    """The whole body as it was sent, if an assertion needs it and it is within the limit."""
    wants_body: bool = False
    """Set before probing, to have `body` kept even though no assertion needs it."""
    records: dict[str, list[str]] | None = None
    steps: tuple["Measurement", ...] = ()
    """One for each step that was begun. If the check failed, the last is why."""
    captured: dict[str, str] | None = None
    findings: Sequence[Finding] = ()
    """Of a step, which is judged as soon as it has its response."""

    def redactor(self, spec: Spec) -> Redactor:
        return Redactor(spec, self.cookies, self.secrets)


class Probe(Protocol):
    async def probe(self, spec: Spec, *, keep_body: bool = False) -> Measurement:
        """Make one attempt, within the spec's timeout. Safe to cancel."""

    async def close(self) -> None: ...
