"""Judges one step: first its captures, so that their values are hidden in what its assertions find."""

from typing import cast

from checker.evaluate import worker_pool
from checker.evaluate.assertions import Evidence
from checker.evaluate.judge import expiry_warning, inline, status_problem, test_off_loop
from checker.measurement import CheckerError, Measurement
from checker.net.http.cookies import CookieJar
from common.clock import wall_clock
from common.model.spec import Spec
from common.model.spec.kinds.steps import Capture, StepsRequest

MAX_CAPTURED_CHARACTERS = 128 * 1024
"""For all the values of one attempt together."""


async def judge_step(spec: Spec, index: int, part: Measurement, whole: Measurement, jar: CookieJar) -> bool:
    """Note in `part` what the step captured and found, and return whether it passed. Raises CheckerError."""
    step, now = cast(StepsRequest, spec.request).steps[index], wall_clock()
    earlier = part.captured or {}
    try:
        found, missing = await _capture(spec, step.capture or {}, part, jar, now)
        part.secrets += tuple(found.values())
        findings = await test_off_loop(spec, step.assertions, part, now)
    except MemoryError:
        raise CheckerError("out of memory while judging the response") from None
    part.captured = earlier | found
    if sum(map(len, part.captured.values())) > MAX_CAPTURED_CHARACTERS:
        missing.append(
            f"the captured values are over the limit of {MAX_CAPTURED_CHARACTERS // 1024} KiB together"
        )
    if part.certificate and all(part.certificate != each.certificate for each in whole.steps):
        findings += expiry_warning(spec, step.assertions, part, now)
    for result, _ in findings:
        result.step = index + 1
    part.findings = findings
    # A wrong status explains the missing captures, so it is reported in their place.
    part.error = status_problem(step.assertions, part.status_code) or "; ".join(missing)
    if missing and (part.status_code or 0) < 400:
        part.opening = b""  # The value may be there under another name, where nothing would hide it.
    return not part.error and all(result.passed or result.severity != "error" for result, _ in findings)


async def _capture(
    spec: Spec, captures: dict[str, Capture], part: Measurement, jar: CookieJar, now: int
) -> tuple[dict[str, str], list[str]]:
    """The values that were found, and a sentence for each that was not."""
    read = {name: each for name, each in captures.items() if not each.cookie}
    rules = list(read.values())
    results = inline(spec, Evidence.capture, rules, part, now)
    if results is None:
        results = await worker_pool.run(spec, Evidence.capture, rules, part, now)
    outcomes = dict(zip(read, results, strict=False))
    found, missing = {}, []
    for name, capture in captures.items():
        if capture.cookie:
            value, problem = jar.value_of(capture.cookie), f"no cookie {capture.cookie} has been set"
        else:
            value, problem = outcomes.get(name) or ("", worker_pool.out_of_time("finding it", "capture"))
        if len(value) > MAX_CAPTURED_CHARACTERS:
            value, problem = "", f"it is over the limit of {MAX_CAPTURED_CHARACTERS // 1024} KiB"
        if value:
            found[name] = value
        else:
            missing.append(f"could not capture {name}, because {problem}")
    return found, missing
