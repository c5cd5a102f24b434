"""A Gatus suite as a monitor with steps."""

import re
from base64 import b64encode

from common.clock import MINUTE
from common.model.spec import MAX_TIMEOUT
from common.model.spec.templates import names_in
from scheduler.config.gatus.bodies import json_path
from scheduler.config.gatus.conditions import Checks
from scheduler.config.gatus.endpoints import (
    any_duration,
    degraded_after,
    duration,
    frequency,
    heading,
    timeout,
)
from scheduler.config.gatus.language import parse_operand
from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.reading import Data, Untranslatable, flag, pairs, setting, text
from scheduler.config.gatus.requests import convert_request
from scheduler.config.schema.export import given
from scheduler.config.yaml.section import Section, variables_in
from scheduler.config.yaml.tree import Map

_REFERENCE = re.compile(r"(?:(len|has)\()?\[CONTEXT\]\.([\w.-]+)(?(1)\))", re.ASCII)


class _Context:
    """A suite's values. A stored one is captured only if it is used, as a capture can fail its step."""

    def __init__(self, initial: Section | None) -> None:
        self._fixed = _flattened(initial) if initial else {}
        self._stored: dict[str, tuple[Data, str]] = {}
        self._names: dict[str, str] = {}

    def store(self, step: Data, sources: dict[str, str]) -> None:
        self._stored |= {key: (step, source) for key, source in sources.items()}

    def fill(self, written: str) -> str:
        return _REFERENCE.sub(self._resolve, written)

    def _resolve(self, match: re.Match[str]) -> str:
        function, key = match.groups()
        if key not in self._stored and key not in self._fixed:
            if function == "has":
                return "false"
            raise Untranslatable(f"nothing that can be converted sets [CONTEXT].{key}")
        if key not in self._stored:
            value = self._fixed[key]
            return {"has": "true", "len": str(len(value.encode()))}.get(function, value)
        if function == "len":
            raise Untranslatable("a captured value has no len()")
        step, source = self._stored[key]
        name = re.sub(r"^(?![A-Za-z_])|\.", "_", key)[:60]
        if self._names.setdefault(name, key) != key:
            name += f"-{list(self._stored).index(key)}"
        step.setdefault("capture", {})[name] = _capture(source)
        return "true" if function else f"{{{{{name}}}}}"


def _flattened(section: Section) -> dict[str, str]:
    found: dict[str, str] = {}
    for key in section:
        if isinstance(section.raw(key), Map) and (inner := section.mapping(key)):
            found |= {f"{key}.{name}": value for name, value in _flattened(inner).items()}
        elif isinstance(section.raw(key), str):
            found[key] = text(section, key)
    return found


def _capture(source: str) -> Data:
    operand = parse_operand(source)
    if operand.placeholder != "BODY" or operand.function:
        raise Untranslatable("only the body, or a value in it, can be stored for a later step")
    return {"jsonBody": json_path(operand.path)} if operand.path else {"textBody": r"(?s)(\S.*\S|\S)"}


def _keep_braces(endpoint: Section, request: Data) -> None:
    """Gatus sends `{{name}}` as it is written, and a step would take it for a captured value."""
    if not (own := names_in(text(endpoint, "body"))):
        return
    body = request.pop("body")
    if names_in(body) != own or variables_in(body):
        raise Untranslatable("a step's body cannot have {{ }} of its own beside a stored value or a variable")
    request["bodyBase64"] = b64encode(body.encode()).decode()
    note(endpoint, "body", Level.DETAIL, "is in base64, because a step reads {{ }} as a captured value")


def convert_suite(suite: Section) -> Data:
    """Raises Untranslatable."""
    context, steps = _Context(suite.mapping("context")), list[Data]()
    limits: list[int | str] = []
    slow: list[int | str | None] = []
    purposes = []
    for endpoint in suite.mappings("endpoints"):
        kind, request = convert_request(endpoint, context.fill)
        if kind != "http":
            note(endpoint, None, Level.LEFT_OUT, "a step must be an HTTP request", text(endpoint, "name"))
            continue
        _keep_braces(endpoint, request)
        checks = Checks(endpoint, kind, request, context.fill)
        name = " ".join(text(endpoint, "name").split())[:60]
        steps.append(given({"name": name, "request": request, "assertions": checks.assertions}))
        context.store(steps[-1], pairs(endpoint, "store"))
        limits.append(timeout(endpoint))
        slow.append(checks.slow_after)
        purposes.append(checks.has_purpose)
        if flag(endpoint, "always-run"):
            note(
                endpoint,
                "always-run",
                Level.CHANGED,
                "no step runs after one has failed, so nothing is cleaned up",
            )
    if not any(purposes):
        note(suite, None, Level.INACTIVE, "what its conditions watch cannot be checked")
    overall = setting(suite, "timeout", any_duration, 0) or MAX_TIMEOUT
    limit = min(each for each in (overall, _total(limits), MAX_TIMEOUT) if isinstance(each, int))
    if any(slow):
        message = "the steps share one limit on time, the sum of theirs; it is set only if each has one"
        note(suite, None, Level.CHANGED, message, "[RESPONSE_TIME]")
    timing = {
        "frequency": frequency(suite, 10 * MINUTE),
        "timeout": duration(limit),
        "degradedAfter": degraded_after(_total(slow), limit),
    }
    return heading(suite, "steps") | given(timing) | {"steps": steps}


def _total(times: list[int | str] | list[int | str | None]) -> int | None:
    known = [each for each in times if isinstance(each, int)]
    return sum(known) if known and len(known) == len(times) else None
