"""Turns a judged measurement into the row that is stored: bounded in size, and free of secrets."""

from itertools import zip_longest
from typing import cast

import msgspec

from checker.evaluate.decoding import Undecodable, decode
from checker.evaluate.judge import Judgement
from checker.measurement import PHASES, CheckerError, Measurement
from checker.net.bodies import OPENING_BYTES
from common.model.check import Check
from common.model.escapes import may_be_escaped
from common.model.redaction import HIDDEN, Redactor, hide_cookie, shown_target, with_variables
from common.model.results import Row, check_id
from common.model.spec import HttpRequest, Spec
from common.model.spec.kinds.steps import StepsRequest
from common.model.step_results import StepResult

EXCERPT_CHARACTERS = 1024
MAX_VALUE_CHARACTERS = 1024
MAX_URL_CHARACTERS = 200
"""For each step."""
MAX_STORED_CHARACTERS = 8192
"""For all of a row's headers, and for each type of its DNS records."""

_SECRET_HEADERS = frozenset({"set-cookie", "authorization", "cookie"})
_encode = msgspec.json.Encoder().encode
_TIMING = (
    '{"dnsStart":%d,"dnsDone":%d,"connectStart":%d,"connectDone":%d,"tlsHandshakeStart":%d,'
    '"tlsHandshakeDone":%d,"firstByteStart":%d,"firstByteDone":%d,"transferStart":%d,"transferDone":%d'
)


def make_row(
    check: Check, measurement: Measurement, judgement: Judgement, *, started: int, attempts: int
) -> Row:
    """Raises CheckerError if memory runs out."""
    try:
        return _row(check, measurement, judgement, started, attempts)
    except MemoryError:
        raise CheckerError("out of memory while making the row") from None


def _row(check: Check, measurement: Measurement, judgement: Judgement, started: int, attempts: int) -> Row:
    spec = check.spec
    kind, failed = spec.kind, judgement.status == "error"
    redactor = measurement.redactor(spec)
    row = Row(
        id=check_id(spec.id, check.region, check.cron_timestamp),
        monitor_id=spec.id,
        workspace_id=spec.workspace_id,
        region=check.region,
        job_type=kind,
        url=shown_target(spec),
        method=spec.request.method if isinstance(spec.request, HttpRequest) else "",
        trigger=check.policy.trigger,
        cron_timestamp=check.cron_timestamp,
        timestamp=started,
        request_status=judgement.status,
        error=int(failed),
        status_code=measurement.status_code,
        message=judgement.message or None,
        latency=((measurement.latency_us or 0) + 500) // 1000,
        latency_us=measurement.latency_us,
        dns_us=measurement.dns_us,
        connect_us=measurement.connect_us,
        tls_us=measurement.tls_us,
        ttfb_us=measurement.ttfb_us,
        transfer_us=measurement.transfer_us,
        self_delay_us=measurement.self_delay_us,
        timing=_timing(measurement, started, kind),
        headers=None if measurement.headers is None else _headers(measurement.headers, redactor),
        assertions=_encode(judgement.assertions).decode() if judgement.assertions else None,
        body=_excerpt(measurement, redactor)
        if measurement.opening and (failed or check.policy.on_demand)
        else None,
        records=None if measurement.records is None else _records(measurement.records, redactor),
        address=measurement.address and redactor(measurement.address),
        attempts=attempts,
    )
    if measurement.steps and row.timing:
        row.timing = (
            f'{row.timing[:-1]},"steps":{_encode(_steps(spec, measurement, failed=failed)).decode()}}}'
        )
    if certificate := measurement.certificate:
        row.certificate_expires = certificate.expires
        row.certificate_subject = redactor.clip(certificate.subject, MAX_VALUE_CHARACTERS)
        row.certificate_issuer = redactor.clip(certificate.issuer, MAX_VALUE_CHARACTERS)
    return row


def _timing(measurement: Measurement, started: int, kind: str) -> str:
    """The phases laid end to end from the start, in epoch ms. One that did not happen is 0 to 0."""
    at_us = started * 1000 + 500
    moments: list[int] = []
    for phase_us in (
        measurement.dns_us,
        measurement.connect_us,
        measurement.tls_us,
        measurement.ttfb_us,
        measurement.transfer_us,
    ):
        if phase_us is None:
            moments += (0, 0)
        else:
            moments += (at_us // 1000, (at_us + phase_us) // 1000)
            at_us += phase_us
    text = _TIMING % tuple(moments)
    return f'{text},"tcpStart":{started},"tcpDone":{at_us // 1000}}}' if kind == "tcp" else text + "}"


def _steps(spec: Spec, measurement: Measurement, *, failed: bool) -> list[StepResult]:
    results = []
    for step, part in zip_longest(cast(StepsRequest, spec.request).steps, measurement.steps):
        url = shown_target(spec, step.request.url)
        url = url if len(url) <= MAX_URL_CHARACTERS else url[: MAX_URL_CHARACTERS - 1] + "…"
        result = StepResult(
            name=with_variables(spec, step.name), method=step.request.method, url=url, status="skipped"
        )
        if part is not None:
            result.status = "error" if failed and part is measurement.steps[-1] else "success"
            for field in ("status_code", "latency_us", *PHASES):
                setattr(result, field, getattr(part, field))
        results.append(result)
    return results


def _headers(headers: list[tuple[str, str]], redactor: Redactor) -> str:
    stored: dict[str, str] = {}
    room = MAX_STORED_CHARACTERS
    secrets = redactor.has_secrets
    # One search of them all spares most headers a search of their own.
    echoed = secrets and redactor.is_plainly_in("\n".join(map("\n".join, headers)))
    for name, value in headers:
        if name in _SECRET_HEADERS:
            value = hide_cookie(value) if name == "set-cookie" else HIDDEN
        if echoed or (secrets and may_be_escaped(name + value)) or len(value) > MAX_VALUE_CHARACTERS:
            name = redactor.clip(name, MAX_VALUE_CHARACTERS)
            value = redactor.clip(value, MAX_VALUE_CHARACTERS)
        room -= len(name) + len(value) + 6
        if room < 0:
            break
        name = name.title()
        stored[name] = f"{stored[name]}, {value}" if name in stored else value
    return _encode(stored).decode()


def _records(records: dict[str, list[str]], redactor: Redactor) -> str:
    stored: dict[str, list[str]] = {}
    for record_type, values in records.items():
        stored[record_type], room = [], MAX_STORED_CHARACTERS
        for value in values:
            shown = redactor.clip(value, MAX_VALUE_CHARACTERS)
            if (room := room - len(shown) - 3) < 0:
                break
            stored[record_type].append(shown)
    return _encode(stored).decode()


def _excerpt(measurement: Measurement, redactor: Redactor) -> str | None:
    try:
        text = decode(measurement.opening, measurement.headers or [], whole=False)
    except Undecodable:
        return None
    last = measurement.steps[-1] if measurement.steps else measurement
    cut = len(measurement.opening) >= OPENING_BYTES or last.transfer_us is None
    return redactor.clip(text, EXCERPT_CHARACTERS, cut=cut)
