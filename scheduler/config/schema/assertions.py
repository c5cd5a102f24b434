"""A monitor's `assertions`."""

from collections.abc import Callable
from typing import get_args

from common.expressions.matching import compile_path, compile_pattern
from common.model import spec
from common.model.spec.parts import PATTERN_COMPARATORS, Severity, record_type
from scheduler.config.yaml import values
from scheduler.config.yaml.section import Section
from scheduler.config.yaml.tree import Null

_record_type = values.checked("a record type", record_type)
_assertion_kind = values.choice("a kind of assertion", get_args(spec.AssertionKind))
_comparator = values.choice("a comparator", get_args(spec.Comparator))
_severity = values.choice("a severity", get_args(Severity))


def check_expression(section: Section, key: str, compile_text: Callable[[str], object], text: str) -> None:
    """Report a pattern or a path that does not compile."""
    try:
        compile_text(text)
    except ValueError as error:
        # The details quote a piece of the expression, which could be a piece of a variable.
        section.problem(key, str(error).partition(":")[0] if "${" in section.node[key] else str(error))


def read_assertion(section: Section) -> spec.Assertion | None:
    report = section.context.report
    before = report.count
    section.allow(("kind", "compare", "target", "key", "path", "severity"), ("kind", "compare"))
    kind = section.get("kind", _assertion_kind, None)
    compare = section.get("compare", _comparator, None)
    severity = section.get("severity", _severity, "error")
    written = section.node.get("target")
    target = str(written) if type(written) is Null else section.secret("target")
    if compare not in (None, "empty", "not_empty") and written is None and report.count == before:
        section.problem("target", "is required")
    elif (
        compare in ("contains", "not_contains", *PATTERN_COMPARATORS)
        and type(written) is Null
        and not written
    ):
        section.problem("target", "is blank; quote a value that starts with #")
    key_name = "path" if "path" in section.node else "key"
    key = section.get(key_name, _record_type if kind == "dnsRecord" else str.strip, "")
    if "path" in section.node and (kind not in (None, "jsonBody") or "key" in section.node):
        section.problem("path", "belongs to a jsonBody assertion, in place of key")
    elif key and kind in ("statusCode", "textBody", "certificateDays"):
        section.warn("key", f"means nothing in a {kind} assertion, and is ignored")
    if report.count > before:
        return None
    if kind == "jsonBody" and key:
        check_expression(section, key_name, compile_path, key)
    if compare in PATTERN_COMPARATORS:
        check_expression(section, "target", compile_pattern, target)
    if report.count > before:
        return None
    return section.build(spec.Assertion, kind, compare, target, key, severity)
