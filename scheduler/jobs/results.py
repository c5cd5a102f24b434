"""Puts a job's state and its calls in the forms that a check's result has."""

import re
import textwrap

from common.clock import DAY, iso
from common.model.redaction import HIDDEN, Redactor
from common.model.results import Row, Verdict, check_id
from common.model.spec import Spec
from common.model.spec.kinds.heartbeat import JOB_REGION
from scheduler.state.jobs import JobState

EXCERPT = 1000
BODY_BYTES = 4 * EXCERPT
"""How much of a body is read."""
_QUOTED = 150

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CREDENTIALS = re.compile(
    r"""(?ix)
    ( /heartbeat/
    | authorization["']?\s?[:=]\s?["']?(?:(?:bearer|basic|token)\s)?
    | (?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key)["']?\s?[:=]\s?
    ) (?: "[^"\n]*"? | '[^'\n]*'? | [^\s"'&]+ )
    | (://) [^\s/]+ (?=@)
    """
)
"""What a script's trace gives away, and no monitor file marks as secret."""


def excerpt_of(spec: Spec, body: bytes) -> str:
    """The beginning of a posted body as plain text, without the monitor's secrets or obvious credentials."""
    text = _UNPRINTABLE.sub("", _TERMINAL_CODES.sub("", body[:BODY_BYTES].decode(errors="replace"))).strip()
    if not text:
        return ""
    text = _CREDENTIALS.sub(lambda match: (match[1] or match[2]) + HIDDEN, text)
    return Redactor(spec).clip(text, EXCERPT, cut=len(body) > BODY_BYTES)


def failure_message(exit_status: int | None, excerpt: str) -> str:
    what = (
        "the job reported a failure" if exit_status is None else f"the job exited with status {exit_status}"
    )
    quoted = textwrap.shorten(excerpt, _QUOTED, placeholder="…")
    return f"{what}: {quoted}" if quoted.strip("…") else what


def verdict_of(spec: Spec, state: JobState, round_: int, now: int) -> Verdict:
    waiting = "" if state.ended else f"no run has ended yet; one is due at {iso(state.due)}"
    return Verdict(
        spec.id,
        JOB_REGION,
        round_,
        "error" if state.problem else "success",
        now,
        latency_us=None if state.duration is None else min(state.duration, DAY) * 1000,
        message=state.problem or waiting,
    )


def row_of(spec: Spec, verdict: Verdict, excerpt: str | None) -> Row:
    """The row of a run. One that was missed has no excerpt, not even an empty one."""
    latency_us = None if excerpt is None else verdict.latency_us
    return Row(
        id=check_id(spec.id, JOB_REGION, verdict.cron_timestamp),
        monitor_id=spec.id,
        workspace_id=spec.workspace_id,
        region=JOB_REGION,
        job_type=spec.kind,
        url="",
        cron_timestamp=verdict.cron_timestamp,
        timestamp=verdict.timestamp,
        request_status="error" if verdict.outcome == "error" else "success",
        error=int(verdict.outcome == "error"),
        message=verdict.message or None,
        latency=(latency_us or 0) // 1000,
        latency_us=latency_us,
        body=excerpt or None,
    )
