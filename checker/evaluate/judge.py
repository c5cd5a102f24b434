"""Decides whether a measurement is a success, degraded or an error."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import Struct

from checker.evaluate import worker_pool
from checker.evaluate.assertions import Evidence
from checker.measurement import AssertionResult, CheckerError, Finding, Measurement
from common.clock import DAY, Clock, iso, wall_clock
from common.expressions.cpu_allowance import Allowance, Overspent
from common.model.results import WARNING, Status
from common.model.spec import Assertion, Spec
from common.model.step_results import step_label

R = TypeVar("R")
T = TypeVar("T")

MAX_MESSAGE_CHARACTERS = 1000
DEFAULT_CERTIFICATE_WARNING = 14 * DAY
INLINE_NANOSECONDS = 20_000_000
"""How much CPU time one check's assertions may take on the event loop."""


class Judgement(Struct, frozen=True, gc=False):
    status: Status
    message: str = ""
    """Empty on a success with no warning. One line, free of secrets."""
    assertions: Sequence[AssertionResult] = ()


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
        if not spec.assertions or measurement.error:
            return judge(spec, measurement)
        now = wall_clock()
        return _conclude(spec, measurement, await test_off_loop(spec, spec.assertions, measurement, now), now)
    except MemoryError:
        raise CheckerError("out of memory while judging the response") from None
    finally:
        measurement.body = None


async def test_off_loop(
    spec: Spec, assertions: Sequence[Assertion], measurement: Measurement, now: int
) -> list[Finding]:
    """Test assertions at once if that is quick, or else in a worker process. Raises CheckerError."""
    findings = inline(spec, Evidence.test, assertions, measurement, now)
    return (
        await worker_pool.test_assertions(spec, assertions, measurement, now)
        if findings is None
        else findings
    )


def inline(
    spec: Spec, method: Callable[[Evidence, R], T], rules: Sequence[R], measurement: Measurement, now: int
) -> list[T] | None:
    """The method's result for each rule, or None if that would hold up the event loop.

    Once this returns, no traceback holds what was parsed so far.
    """
    if not rules:
        return []
    with suppress(Overspent), Allowance(INLINE_NANOSECONDS):
        return list(map(partial(method, Evidence(spec, measurement, now)), rules))
    return None


def status_problem(assertions: Sequence[Assertion], status: int | None) -> str:
    """Unless an assertion says otherwise, a status must be 2xx."""
    if status is None or status // 100 == 2 or _asserts(assertions, "statusCode", "error"):
        return ""
    return f"expected a 2xx status, got {status}"


def _conclude(spec: Spec, measurement: Measurement, findings: Sequence[Finding], now: int) -> Judgement:
    if measurement.steps:
        findings = _findings_of_steps(spec, measurement)
    elif measurement.certificate and not measurement.error:
        findings = [*findings, *expiry_warning(spec, spec.assertions, measurement, now)]
    problems, results = [], [result for result, _ in findings]
    if measurement.error:
        problems.append(measurement.redactor(spec).clip(measurement.error, MAX_MESSAGE_CHARACTERS))
    elif not measurement.steps and (wrong := status_problem(spec.assertions, measurement.status_code)):
        problems.append(wrong)
    problems += [problem for result, problem in findings if problem and result.severity == "error"]
    if problems:
        if measurement.steps:
            problems[0] = f"{step_label(spec, len(measurement.steps) - 1)}: {problems[0]}"
        return Judgement("error", _one_line(problems), results)
    warnings = [WARNING + problem for _, problem in findings if problem]
    latency_us = measurement.latency_us or 0
    if spec.degraded_after is not None and latency_us > spec.degraded_after * 1000:
        took = f"took {latency_us / 1000:.1f} ms, which is over the {spec.degraded_after} ms of degradedAfter"
        return Judgement("degraded", _one_line([took, *warnings]), results)
    return Judgement("success", _one_line(warnings) if warnings else "", results)


def _findings_of_steps(spec: Spec, measurement: Measurement) -> list[Finding]:
    """What each step found, without the values that only a later step showed to be secret."""
    findings = [finding for step in measurement.steps for finding in step.findings]
    if not findings:
        return []
    redactor, shown = measurement.redactor(spec), []
    for result, problem in findings:
        if (before := result.actual) and result.step < len(measurement.steps):
            result.actual = redactor.clip(before.removesuffix("…"), 200, cut=before.endswith("…"))
            problem = problem.replace(before, result.actual)
        if problem and result.severity == "warning":
            problem = f"{step_label(spec, result.step - 1)}: {problem}"
        shown.append((result, problem))
    return shown


def expiry_warning(
    spec: Spec, assertions: Sequence[Assertion], measurement: Measurement, now: int
) -> list[Finding]:
    """Return a failed warning if the certificate is near its end, and no assertion warns of that."""
    notice, certificate = spec.certificate_warning, measurement.certificate
    assert certificate is not None
    if notice is None:
        notice = min(DEFAULT_CERTIFICATE_WARNING, (certificate.expires - certificate.starts) // 6)
    left = certificate.expires - now
    if not notice or left >= notice or _asserts(assertions, "certificateDays", "warning"):
        return []
    which = certificate.label and measurement.redactor(spec).clip(f" ({certificate.label})", 200)
    when = iso(certificate.expires)[:16].replace("T", " at ")
    days, wanted = (f"{int(ms / DAY * 10) / 10:g}" for ms in (left, notice))
    result = AssertionResult("certificateDays", "", "gte", wanted, days, False, "warning")
    return [(result, f"the certificate{which} {'expires' if left > 0 else 'expired'} on {when} UTC")]


def _asserts(assertions: Sequence[Assertion], kind: str, severity: str) -> bool:
    return any(each.kind == kind and each.severity == severity for each in assertions)


def _one_line(problems: Sequence[str]) -> str:
    return "".join(c if c.isprintable() else " " for c in "; ".join(problems)[:MAX_MESSAGE_CHARACTERS])
