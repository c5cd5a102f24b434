"""What a check leaves behind: a row for the store, and messages for the scheduler's feed."""

from typing import Annotated, Any, Literal
from zlib import crc32

from msgspec import Meta, Struct, json

Status = Literal["success", "degraded", "error"]
Outcome = Literal["success", "degraded", "error", "missed", "refused", "invalid"]
Trigger = Literal["cron", "api", "preflight"]
"""On schedule, on demand, or a preflight, which touches no target. `CheckPolicy` says what follows."""

Fault = Literal["", "late", "slots", "resolver", "route", "resources", "stall"]
"""Which failure of the checker's own made it miss a check."""

_Time = Annotated[int, Meta(ge=0, lt=221_845_392_000_000)]
"""Epoch milliseconds, before the year 9000."""
_Span = Annotated[int, Meta(ge=0, le=10**12)]

FEED = "feed"
"""The data source name under which the scheduler's `/v0/events` takes a checker's feed."""
WARNING = "warning: "
"""What begins each warning in the message of a check that passed."""


def check_id(monitor_id: str, region: str, cron_timestamp: int) -> str:
    return f"{cron_timestamp}/{region}/{monitor_id}"


class Row(Struct, rename="camel", kw_only=True, gc=False):
    id: str
    monitor_id: str
    workspace_id: str = ""
    region: str
    job_type: str
    url: str
    method: str = ""
    trigger: str = "cron"
    cron_timestamp: int
    timestamp: int
    request_status: Status
    error: int
    status_code: int | None = None
    message: str | None = None
    latency: int = 0
    latency_us: int | None = None
    """None when the target did not respond, which keeps the row out of percentiles."""
    dns_us: int | None = None
    connect_us: int | None = None
    tls_us: int | None = None
    ttfb_us: int | None = None
    transfer_us: int | None = None
    self_delay_us: int | None = None
    timing: str | None = None
    headers: str | None = None
    assertions: str | None = None
    """A JSON list of {kind, key, compare, target, actual, passed}, with `severity` on a warning."""
    body: str | None = None
    records: str | None = None
    """A JSON object from record type to values, for DNS checks."""
    address: str | None = None
    certificate_expires: int | None = None
    certificate_subject: str | None = None
    certificate_issuer: str | None = None
    attempts: int = 1


class Result(Struct, frozen=True, gc=False):
    """How a check ended, inside the checker."""

    outcome: Outcome
    row: Row | None
    """None when the check did not run."""
    problem: str = ""
    fault: Fault = ""


class Verdict(Struct, array_like=True, tag="v", omit_defaults=True, gc=False):
    """How one scheduled check ended."""

    monitor_id: str
    region: str
    cron_timestamp: _Time
    outcome: Outcome
    timestamp: _Time
    """When it started, or was given up."""
    lateness: _Span = 0
    latency_us: _Span | None = None
    self_delay_us: _Span | None = None
    message: str = ""
    fault: Fault = ""
    row_pending: bool = False
    """The check counts as done only when a `Stored` names it."""
    certificate_expires: Annotated[int, Meta(ge=-(2**62), le=2**62)] | None = None
    warnings: tuple[int, ...] = ()
    """From `warnings_of`."""


def warnings_of(row: Row) -> tuple[int, ...]:
    """Return a number for each warning of a check that passed, which stays the same from check to check."""
    if row.error or not row.message or not row.assertions:
        return ()
    rules = (each for each in json.decode(row.assertions) if not each["passed"])
    return tuple(
        crc32(json.encode([r["kind"], r["key"], r["compare"], r["target"], r.get("step")])) for r in rules
    )


class Stored(Struct, array_like=True, tag="s"):
    """Scheduled checks whose rows are now safe from the loss of their checker."""

    region: str
    cron_timestamp: _Time
    monitor_ids: list[str]


class OnDemandResult(Struct, array_like=True, tag="a"):
    """The result of a check that the scheduler asked for. `ticket` is its id for the request."""

    ticket: str
    region: str
    row: Row | None
    problem: str = ""
    """Why the check did not run, when there is no row."""


class Receipt(Struct, array_like=True, tag="r"):
    """A preflight pack whose rows have all been written."""

    ticket: str
    topic: str
    checks: int
    lateness: int
    attempt: int


class Written(Struct, array_like=True, tag="w"):
    """The sink has taken the parked rows that the scheduler sent back under this token."""

    token: bytes


class DeadLetter(Struct, array_like=True, tag="d"):
    """A message that could not be processed. `data` may hold secrets, and is never shown."""

    topic: str
    """The topic it was first published to."""
    reason: str
    data: bytes


class SinkHealth(Struct, rename="camel", kw_only=True):
    """The counters run from the checker's start."""

    written: int = 0
    rejected: int = 0
    parked: int = 0
    """Moved to the queue or the scheduler, to be written later."""
    dropped: int = 0
    """Lost, because the buffer was full and nothing would take them."""
    requests: int = 0
    throttled: int = 0
    buffered: int = 0
    buffered_bytes: int = 0
    failing_since: _Time | None = None
    problem: str = ""


class Heartbeat(Struct, array_like=True, tag="h"):
    checker_id: str
    region: str
    sent_at: _Time
    transports: dict[str, str]
    """For each transport that the checker pulls from, what is wrong with it, or an empty string."""
    sink: SinkHealth
    sleeping: int
    active: int
    nacks: int
    simulated: bool = False
    leaving: bool = False
    unstamped: bool = False
    """Its kernel puts no timestamps on packets, so latency includes the checker's own delays."""


FeedItem = Verdict | Stored | OnDemandResult | Receipt | Written | DeadLetter | Heartbeat
Json = dict[str, Any]
