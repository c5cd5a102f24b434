"""Decides whether a measurement is a success, degraded or an error."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from checker.evaluate import worker_pool
from checker.evaluate.assertions import AssertionResult, Evidence, Finding
from checker.measurement import Certificate, CheckerError, Measurement
from common.clock import DAY, Clock, iso, wall_clock
from common.expressions.cpu_allowance import Allowance, Overspent
from common.model.redaction import Redactor
from common.model.results import WARNING, Status
from common.model.spec import Spec

MAX_MESSAGE_CHARACTERS = 1000
DEFAULT_CERTIFICATE_WARNING = 14 * DAY
INLINE_NANOSECONDS = 20_000_000
"""How much CPU time one check's assertions may take on the event loop."""


class Judgement(Struct, frozen=True, gc=False):
    status: Status
    message: str = ""
    """Empty on a success with no warning. One line, free of secrets."""
    outcomes: Sequence[AssertionResult] = ()


def judge(spec: Spec, measurement: Measurement, clock: Clock = wall_clock) -> Judgement:
    """Judge a measurement on this thread, however long that takes. This drops its body."""
    findings, now = [], clock()
    if spec.assertions and not measurement.error:
        findings = list(map(Evidence(spec, measurement, now).test, spec.assertions))
    measurement.body = None
    return _conclude(spec, measurement, findings, now)


async def judge_off_loop(spec: Spec, measurement: Measurement) -> Judgement:
    """Judge a measurement and drop its body: at once if that is quick, or else in a worker process.

    Raises CheckerError if the checker could not. Safe to cancel.
    """
    try:
        if not spec.assertions:
            return judge(spec, measurement)
        # The worker is called outside this block, where no traceback holds what was parsed so far.
        with suppress(Overspent), Allowance(INLINE_NANOSECONDS):
            return judge(spec, measurement)
        now = wall_clock()
        return _conclude(spec, measurement, await worker_pool.test_assertions(spec, measurement, now), now)
    except MemoryError:
        raise CheckerError("out of memory while judging the response") from None
    finally:
        measurement.body = None


def _conclude(spec: Spec, measurement: Measurement, findings: Sequence[Finding], now: int) -> Judgement:
    if measurement.certificate and not measurement.error:
        findings = [*findings, *_expiry_warning(spec, measurement, measurement.certificate, now)]
    problems, outcomes = [], [result for result, _ in findings]
    status = measurement.status_code
    if measurement.error:
        problems.append(Redactor(spec, measurement.cookies).clip(measurement.error, MAX_MESSAGE_CHARACTERS))
    elif status is not None and status // 100 != 2 and not _asserts(spec, "statusCode", "error"):
        problems.append(f"expected a 2xx status, got {status}")
    problems += [problem for result, problem in findings if problem and result.severity == "error"]
    if problems:
        return Judgement("error", _one_line(problems), outcomes)
    warnings = [WARNING + problem for _, problem in findings if problem]
    latency_us = measurement.latency_us or 0
    if spec.degraded_after is not None and latency_us > spec.degraded_after * 1000:
        took = f"took {latency_us / 1000:.1f} ms, which is over the {spec.degraded_after} ms of degradedAfter"
        return Judgement("degraded", _one_line([took, *warnings]), outcomes)
    return Judgement("success", _one_line(warnings) if warnings else "", outcomes)


def _expiry_warning(
    spec: Spec, measurement: Measurement, certificate: Certificate, now: int
) -> list[Finding]:
    """Return a failed warning if the certificate is near its end, and no assertion warns of that."""
    notice = spec.certificate_warning
    if notice is None:
        notice = min(DEFAULT_CERTIFICATE_WARNING, (certificate.expires - certificate.starts) // 6)
    left = certificate.expires - now
    if not notice or left >= notice or _asserts(spec, "certificateDays", "warning"):
        return []
    which = certificate.label and Redactor(spec, measurement.cookies).clip(f" ({certificate.label})", 200)
    when = iso(certificate.expires)[:16].replace("T", " at ")
    days, wanted = (f"{int(ms / DAY * 10) / 10:g}" for ms in (left, notice))
    result = AssertionResult("certificateDays", "", "gte", wanted, days, False, "warning")
    return [(result, f"the certificate{which} {'expires' if left > 0 else 'expired'} on {when} UTC")]


def _asserts(spec: Spec, kind: str, severity: str) -> bool:
    return any(each.kind == kind and each.severity == severity for each in spec.assertions)


def _one_line(problems: Sequence[str]) -> str:
    return "".join(c if c.isprintable() else " " for c in "; ".join(problems)[:MAX_MESSAGE_CHARACTERS])
