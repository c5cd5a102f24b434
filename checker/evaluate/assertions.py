"""Tests each assertion against what was measured, and finds in it what a step captures."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from checker.evaluate.comparisons import as_text, holds
from checker.evaluate.decoding import TooLarge, Undecodable, decode
from checker.measurement import AssertionResult, Finding, Measurement, Refused
from checker.net.bodies import MAX_BODY_BYTES, MIB
from common.clock import DAY
from common.expressions.cpu_allowance import Overspent, is_limited, spend
from common.expressions.extracting import compile_extractor
from common.expressions.matching import Path, as_number, compile_path, compile_pattern, parse_json
from common.model.redaction import Redactor, hide_cookie
from common.model.spec import Assertion, Spec
from common.model.spec.kinds.steps import Capture
from common.model.spec.parts import PATTERN_COMPARATORS
from common.model.spec.templates import fill

INLINE_BODY_BYTES = 3 * MIB
"""The most that is decoded on the event loop."""
_SHOWN_CHARACTERS = 200
_SHOWN_VALUES = 10
_NS_PER_PATTERN_CHARACTER = 1000
_MAX_SKIMS = 6
"""Skimming the JSON this many times costs about as much as parsing it once."""
_VERBS = {
    "eq": "be",
    "not_eq": "differ from",
    "gt": "be over",
    "gte": "be at least",
    "lt": "be under",
    "lte": "be at most",
    "contains": "contain",
    "not_contains": "not contain",
    "empty": "be empty",
    "not_empty": "not be empty",
    "matches": "match",
    "not_matches": "not match",
    "length_eq": "have a length of",
    "length_gte": "have a length of at least",
    "length_lte": "have a length of at most",
}
_SUBJECTS = {
    "statusCode": "the status",
    "header": "header {}",
    "textBody": "the body",
    "jsonBody": "{}",
    "certificateDays": "the certificate's days left",
    "dnsRecord": "the {} record",
}


class _NoValue(Exception):
    """There is nothing to compare, which fails the assertion whatever it says."""


class Evidence:
    """A measurement, with its body decoded and parsed at most once."""

    def __init__(self, spec: Spec, measurement: Measurement, now: int) -> None:
        self._measurement = measurement
        self._now = now
        self._spec = spec
        self._skims = 0

    @cached_property
    def _redactor(self) -> Redactor:
        return self._measurement.redactor(self._spec)

    def test(self, assertion: Assertion) -> Finding:
        """Raises Overspent if there is an allowance, and the assertion does not fit in it."""
        spend()
        try:
            tested = self._filled(assertion) if self._measurement.captured else assertion
            values = self._values(assertion)
            if assertion.compare.startswith("length_"):
                values = _lengths(assertion, values)
        except _NoValue as error:
            return self.fail(assertion, str(error))
        actual = self._show(assertion, values) if values else None
        return self._finding(assertion, holds(tested, values), actual, "there is none")

    def _filled(self, assertion: Assertion) -> Assertion:
        """The assertion with captured values in its target, where a pattern takes them as plain text."""
        if "{{" not in assertion.target:
            return assertion
        is_pattern = assertion.compare in PATTERN_COMPARATORS
        try:
            target = fill(
                assertion.target, self._measurement.captured or {}, re.escape if is_pattern else str
            )
            if is_pattern:
                spend(len(target) * _NS_PER_PATTERN_CHARACTER)
                compile_pattern(target)
        except ValueError:
            raise _NoValue("a captured value does not fit in its target") from None
        return replace(assertion, target=target)

    def capture(self, capture: Capture) -> tuple[str, str]:
        """The first value that it finds, or an empty one and the reason. Raises Overspent as `test` does."""
        spend()
        try:
            if capture.header:
                return self._header(capture.header)
            if capture.text_body:
                text = compile_extractor(capture.text_body).first(_or_raise(self._body))
                return (
                    text or "",
                    f"its pattern {'is not in the body' if text is None else 'found an empty group'}",
                )
            values = self._select(path := compile_path(capture.json_body))
            if values and type(values[0]) is float:
                values = [path.float_as_written(_or_raise(self._body))]
        except (_NoValue, ValueError) as error:
            return "", str(error)
        if not values:
            return "", f"{capture.json_body} is missing from the body"
        if isinstance(values[0], list | dict):
            return "", f"{capture.json_body} is an array or an object, not a single value"
        return "" if values[0] is None else as_text(values[0]), f"{capture.json_body} is null or empty"

    def _header(self, name: str) -> tuple[str, str]:
        value = next(
            (text for key, text in self._measurement.headers or () if key == name.lower() and text), ""
        )
        hint = " (a redirect's own headers need followRedirects: false)" if name.lower() == "location" else ""
        return value, f"the response has no {name} header{hint}"

    def fail(self, assertion: Assertion, problem: str) -> Finding:
        """Fail an assertion for which there is nothing to compare."""
        return self._finding(assertion, False, None, problem)

    def _finding(self, assertion: Assertion, passed: bool, actual: str | None, problem: str) -> Finding:
        key = self._redactor.clip(assertion.key, _SHOWN_CHARACTERS)
        target = self._redactor.clip(assertion.target, _SHOWN_CHARACTERS)
        result = AssertionResult(assertion.kind, key, assertion.compare, target, actual, passed)
        result.severity = assertion.severity
        if passed:
            return result, ""
        subject = _SUBJECTS[assertion.kind].format(key or "the JSON")
        expected = f"expected {subject} to {_VERBS[assertion.compare]}"
        if not assertion.compare.endswith("empty"):
            expected += f" {_quoted(target)}"
        if actual is None:
            return result, f"{expected}, but {problem}"
        certificate = self._measurement.certificate
        if assertion.kind == "certificateDays" and certificate and certificate.label:
            label = self._redactor.clip(certificate.label, _SHOWN_CHARACTERS)
            return result, f"{expected}, got {actual} ({label})"
        return result, f"{expected}, got {_quoted(actual)}"

    def _show(self, assertion: Assertion, values: list[Any]) -> str:
        if assertion.kind == "header" and assertion.key.lower() == "set-cookie":
            values = [hide_cookie(value) if isinstance(value, str) else value for value in values]
        # One character more than `clip` reads, so that it knows of the cut.
        texts = [as_text(value)[: 2 * _SHOWN_CHARACTERS + 1] for value in values[:_SHOWN_VALUES]]
        return self._redactor.clip(", ".join(texts), _SHOWN_CHARACTERS)

    def _values(self, assertion: Assertion) -> list[Any]:
        measurement = self._measurement
        match assertion.kind:
            case "statusCode":
                return [measurement.status_code]
            case "header":
                return [value for name, value in measurement.headers or () if name == assertion.key.lower()]
            case "textBody":
                return [_or_raise(self._body)]
            case "dnsRecord":
                return (measurement.records or {}).get(assertion.key, [])
            case "certificateDays":
                if measurement.certificate is None:
                    raise _NoValue("no certificate was seen")
                return [(measurement.certificate.expires - self._now) // DAY]
            case "jsonBody":
                try:
                    path = compile_path(assertion.key or "$")
                    values = self._select(path)
                except ValueError as error:
                    raise _NoValue(str(error)) from None
                if assertion.compare.startswith("length_") and not path.singular:
                    return [values]
                if not values and assertion.compare not in ("empty", "not_matches"):
                    if assertion.key.startswith("^"):
                        raise _NoValue("the body does not pass that filter")
                    raise _NoValue("that path is missing from the body")
                return values

    def _select(self, path: Path) -> list[Any]:
        self._skims += 1
        values = path.skim(_or_raise(self._body)) if self._skims <= _MAX_SKIMS else None
        return path.select(_or_raise(self._json)) if values is None else values

    # These two give their error as a value, so that it is cached too.
    @cached_property
    def _body(self) -> str | _NoValue:
        if self._measurement.body is None:
            return _NoValue(f"the body is over the limit of {MAX_BODY_BYTES // MIB} MiB")
        limit = INLINE_BODY_BYTES if is_limited() else MAX_BODY_BYTES
        if len(self._measurement.body) > limit:
            raise Overspent
        try:
            return decode(self._measurement.body, self._measurement.headers or [], limit=limit)
        except Undecodable as error:
            if isinstance(error, TooLarge) and is_limited():
                raise Overspent from None
            return _NoValue(str(error))

    @cached_property
    def _json(self) -> Any:
        try:
            return parse_json(_or_raise(self._body))
        except ValueError as error:
            return _NoValue(str(error))


def compile_expressions(assertions: Iterable[Assertion], captures: Iterable[Capture] = ()) -> None:
    """Raise Refused for a bad expression, so that a check that cannot be judged sends nothing."""
    what = "an assertion"
    try:
        for assertion in assertions:
            if assertion.compare in PATTERN_COMPARATORS:
                compile_pattern(assertion.target)
            if assertion.kind == "jsonBody" and assertion.key:
                compile_path(assertion.key)
        what = "a capture"
        for capture in captures:
            if capture.json_body:
                compile_path(capture.json_body)
            if capture.text_body:
                compile_extractor(capture.text_body)
    except ValueError as error:
        raise Refused(f"{what} cannot be used: {error}") from None


def _or_raise(value: Any) -> Any:
    if isinstance(value, _NoValue):
        raise _NoValue(*value.args)  # A new one, or its traceback would keep the body in a cycle.
    return value


def _lengths(assertion: Assertion, values: list[Any]) -> list[int]:
    """The number of DNS records, or of each value's characters, items or keys."""
    if assertion.kind == "dnsRecord":
        return [len(values)]
    if not all(isinstance(value, str | list | dict) for value in values):
        raise _NoValue("it is not a string, an array or an object")
    return [len(value) for value in values]


def _quoted(text: str) -> str:
    return text if as_number(text) is not None else f'"{text}"'
