"""HTTP requests in a row. Each is judged before the next is sent, because the next depends on it."""

from typing import cast

from checker.evaluate.assertions import compile_expressions
from checker.evaluate.steps import judge_step
from checker.measurement import PHASES, CheckerError, Failure, Measurement, NoRoute, Refused
from checker.net.bodies import BODY_KINDS
from checker.net.http.client import Call, HttpClient
from checker.net.http.cookies import CookieJar
from checker.net.stopwatch import Stopwatch
from common.model.redaction import DISTINCTIVE
from common.model.spec import Spec
from common.model.spec.kinds.steps import StepsRequest
from common.model.step_results import step_label


class StepsProbe:
    def __init__(self, http: HttpClient) -> None:
        self._http = http

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        steps, jar = cast(StepsRequest, spec.request).steps, CookieJar()
        for step in steps:
            compile_expressions(step.assertions, (step.capture or {}).values())
        for index, step in enumerate(steps):
            part = Measurement(secrets=measurement.secrets, captured=measurement.captured or {})
            began_us = stopwatch.spent // 1000
            try:
                if not await self._run(
                    spec, index, Call(step.request, stopwatch, part, False, jar=jar), measurement
                ):
                    return
            except (Refused, CheckerError, NoRoute) as error:
                # The judge names the step in a failure, but these end the attempt without a judgement.
                error.args = (f"{step_label(spec, index)}: {error}",)
                raise
            finally:
                _add(measurement, part, began_us)

    async def _run(self, spec: Spec, index: int, call: Call, whole: Measurement) -> bool:
        """Send one step and judge it. Returns whether it passed."""
        step, part = cast(StepsRequest, spec.request).steps[index], call.measurement
        captures = (step.capture or {}).values()
        try:
            call.request = step.request.filled(part.captured or {})
        except ValueError as error:
            raise Failure(f"the request was not sent, because {error}") from None
        if part.captured:
            part.secrets += (call.request,)
        call.keep_body = any(a.kind in BODY_KINDS for a in step.assertions) or any(
            c.reads_body for c in captures
        )
        call.timeout, call.assertions = spec.timeout, step.assertions
        try:
            await self._http.fetch(call)
            assert call.jar is not None
            return await judge_step(spec, index, part, whole, call.jar)
        except BaseException:
            if captures:
                # What came may hold values that were not yet captured, and so could not be hidden.
                part.headers, part.opening = None, b""
            raise


def _add(whole: Measurement, part: Measurement, began_us: int) -> None:
    """Add a step to the whole check, whose response is that of its last step."""
    for phase in PHASES:
        if (us := getattr(part, phase)) is not None:
            setattr(whole, phase, us + (getattr(whole, phase) or 0))
    whole.token_us += part.token_us
    whole.latency_us, whole.address, whole.status_code = part.latency_us, part.address, part.status_code
    whole.headers, whole.opening, whole.error = part.headers, part.opening, part.error
    whole.secrets = (*part.secrets, *(each for each in part.cookies if len(each) >= DISTINCTIVE))
    whole.cookies, whole.captured = part.cookies, part.captured
    seen, earlier = part.certificate, whole.certificate
    untrusted = part.tls_us is None
    if seen and (untrusted or earlier is None or seen.expires < earlier.expires):
        whole.certificate = seen
    part.latency_us, part.body = None if part.latency_us is None else part.latency_us - began_us, None
    whole.steps += (part,)
