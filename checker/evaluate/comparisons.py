"""What each comparator means, given the values that an assertion is about."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from common.expressions.cpu_allowance import spend
from common.expressions.matching import as_number, compile_pattern, parse_json
from common.hosts import ip_literal
from common.model.spec import Assertion
from common.record_types import CASELESS_TYPES

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "length_eq": operator.eq,
    "length_gte": operator.ge,
    "length_lte": operator.le,
}
_NEGATIONS = {"not_eq": "eq", "not_contains": "contains", "not_matches": "matches", "empty": "not_empty"}


def holds(assertion: Assertion, values: list[Any]) -> bool:
    """Of several values, one must match; for a negation, none may; and all must be within a bound."""
    compare = assertion.compare
    if order := _ORDERS.get(compare):
        bound = as_number(assertion.target)
        return bool(values) and all(_compare_numbers(order, value, bound) for value in values)
    positive = _NEGATIONS.get(compare, compare)
    for value in values:
        if _matches(assertion, positive, value):
            return positive == compare
    return positive != compare


def _matches(assertion: Assertion, compare: str, value: Any) -> bool:
    if compare == "not_empty":
        return value not in (None, "", [], {})
    target = assertion.target
    if compare == "matches":
        return compile_pattern(target).search(as_text(value))
    if assertion.kind == "dnsRecord" and assertion.key in CASELESS_TYPES:
        return _matches_record(assertion, compare, value)
    if compare == "contains":
        if isinstance(value, list):
            return any(_matches(assertion, "eq", item) for item in value)
        return target in as_text(value)
    if isinstance(value, list | dict):
        try:
            return bool(value == parse_json(target))
        except ValueError:
            return False
    text = as_text(value)
    if isinstance(value, str):
        return text == target
    return text == target or _compare_numbers(operator.eq, value, as_number(target))


def _compare_numbers(order: Callable[[Any, Any], bool], value: Any, target: Decimal | None) -> bool:
    """Parsing has rounded a JSON float, so its target is rounded too. All else is compared exactly."""
    if target is None:
        return False
    if type(value) is float:
        spend()
        return order(value, float(target))
    number = Decimal(value) if type(value) is int else as_number(as_text(value))
    return number is not None and order(number, target)


def _matches_record(assertion: Assertion, compare: str, record: str) -> bool:
    """Names ignore case and a final dot, and an MX or SRV record also equals its host alone."""
    target = assertion.target.lower()
    if compare == "contains":
        return target in f"{record}."
    if assertion.key == "AAAA":
        return record == (ip_literal(target) or target)
    target = target.removesuffix(".") or "."
    return target == record or (assertion.key in ("MX", "SRV") and target == record.split()[-1])


def as_text(value: Any) -> str:
    spend()
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
