"""How Gatus reads a condition: its operands, its numbers and its patterns."""

import math
import operator
import re
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from common.expressions.matching import compile_pattern
from common.model.spec.templates import PLACEHOLDER
from scheduler.config.gatus.reading import Untranslatable
from scheduler.config.yaml.section import VARIABLE, variables_in

COMPARATORS = {"==": "eq", "!=": "not_eq", "<=": "lte", ">=": "gte", ">": "gt", "<": "lt"}
"""In the order in which Gatus looks for them."""
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ORDERS = {"<=": operator.le, ">=": operator.ge, ">": operator.gt, "<": operator.lt}
_OPERAND = re.compile(
    r"(?is)\[(STATUS|IP|RESPONSE_TIME|DNS_RCODE|CONNECTED|CERTIFICATE_EXPIRATION|DOMAIN_EXPIRATION)\]"
    r"|\[(BODY)\]([.\[].*)?"
)
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_TERM = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_NANOSECONDS)})")
_TOKEN = re.compile(
    rf"(?s){VARIABLE.pattern}|{PLACEHOLDER.pattern}|\\.|\[\^?(?:(?:\\.|[^\\\]-])(?:-(?:\\.|[^\\\]-]))?)+\]|."
)
STAR, ONE = ".*", "[^/]"


class Operand(NamedTuple):
    written: str
    placeholder: str = ""
    """Empty for a plain value."""
    path: str = ""
    function: str = ""
    """`len` or `has`."""


class Condition(NamedTuple):
    """If it has a placeholder, `subject` is one."""

    subject: Operand
    sign: str
    other: Operand

    @property
    def value(self) -> str:
        return self.other.written

    @property
    def is_ordered(self) -> bool:
        return self.sign in _ORDERS

    def holds(self, resolved: str) -> bool:
        """Gatus's verdict if the subject resolves to this text."""
        if self.is_ordered:
            return bool(_ORDERS[self.sign](number(resolved), number(self.value)))
        return _equal(resolved, self.value) == (self.sign == "==")

    def holds_for(self, value: str) -> bool:
        """Gatus's verdict if the placeholder has this value, before `len` or `has`."""
        resolved = {"len": str(len(value)), "has": "true" if value else "false", "": value}
        return self.holds(resolved[self.subject.function])

    def holds_if_missing(self) -> bool:
        """Gatus's verdict if the path leads nowhere, or to null."""
        return self.holds("false" if self.subject.function == "has" else f"{self.subject.written} (INVALID)")


@lru_cache(maxsize=1024)
def parse_condition(written: str) -> Condition:
    sign = next((sign for sign in COMPARATORS if f" {sign} " in written), None)
    if sign is None:
        raise Untranslatable("it has no comparison with a space on each side")
    left, right = map(parse_operand, written.split(f" {sign} ")[:2])
    if not left.placeholder and (right.placeholder or is_unknown(right.written)):
        return Condition(right, _MIRRORED.get(sign, sign), left)
    return Condition(left, sign, right)


def parse_operand(written: str) -> Operand:
    written = written.strip()
    call = re.fullmatch(r"(?s)(len|has)\((.*)\)", written)
    if not (match := _OPERAND.fullmatch(call[2] if call else written)):
        return Operand(written)
    path = "" if match[3] == "." else match[3] or ""
    return Operand(written, (match[1] or match[2]).upper(), path, call[1] if call else "")


def is_unknown(value: str) -> bool:
    """Whether it holds a variable, or a value that a step captures."""
    return bool(variables_in(value) or PLACEHOLDER.search(value))


def argument(function: str, value: str) -> str | None:
    """What stands in the brackets of a value such as `pat(*ok*)`."""
    match = re.fullmatch(rf"(?s){function}\((.*)\)", value)
    return match[1] if match else None


def options(value: str) -> list[str]:
    listed = argument("any", value)
    return [value] if listed is None else [option.strip() for option in listed.split(",")]


@lru_cache(maxsize=4096)
def integer(text: str) -> int | None:
    """As Go reads one, where `010` is eight."""
    if re.fullmatch(r"[+-]?[0-9][0-9a-fA-FxXoO_]{0,70}", text):
        with suppress(ValueError):
            found = int(re.sub(r"^([+-]?)0(?=[0-9_])", r"\g<1>0o", text), 0)
            return found if -(2**63) <= found < 2**63 else None
    return None


@lru_cache(maxsize=4096)
def milliseconds(text: str) -> int | None:
    """A duration as Go reads one, which has no unit for days."""
    terms = text[1:] if text.startswith(("+", "-")) else text
    if not terms or _TERM.sub("", terms):
        return None
    total = sum(Fraction(count) * _NANOSECONDS[unit] for count, unit in _TERM.findall(terms)) // 10**6
    return -total if text.startswith("-") else total


def decimal(text: str) -> float | None:
    found = re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text)
    return float(text) if found and math.isfinite(float(text)) else None


@lru_cache(maxsize=4096)
def number(text: str) -> int:
    """What `<` and `>` compare: a fraction is cut off, and what is no number or duration is zero."""
    return next(
        int(each) for each in (milliseconds(text), integer(text), decimal(text), 0) if each is not None
    )


def _equal(resolved: str, value: str) -> bool:
    if (pattern := argument("pat", value)) is not None:
        return compile_pattern(whole(glob(pattern))).search(resolved.replace("/", ""))
    if argument("any", value) is not None:
        return resolved in options(value)
    return resolved == value or (integer(value) is not None and integer(value) == integer(resolved))


def escape(text: str) -> str:
    """A regular expression for this text. Variables and captured values stay as they are."""
    special = rf"{VARIABLE.pattern}|{PLACEHOLDER.pattern}|(?P<mark>[\\.^$*+?()\[\]{{}}|])"
    return re.sub(special, lambda match: "\\" + match[0] if match["mark"] else match[0], text)


def glob(pattern: str) -> list[str]:
    """A regular expression for each piece of a `pat()`. Gatus ignores slashes, so each is optional."""
    pieces: list[str] = []
    for token in (match[0] for match in _TOKEN.finditer(pattern)):
        if token in ("[", "\\"):
            raise Untranslatable("its pattern is malformed, and matches nothing in Gatus")
        if token[0] == "[":
            marks = r"(?s)\\(.)|(\[)"
            piece = re.sub(marks, lambda m: re.escape(m[1] or m[2]), token[1:-1])
            pieces.append(f"[{piece}]")
        else:
            pieces.append({"*": STAR, "?": ONE, "/": "/*"}.get(token) or escape(token.removeprefix("\\")))
    try:
        compile_pattern(VARIABLE.sub("a", "".join(pieces)))
    except ValueError:
        raise Untranslatable("its pattern is malformed, and matches nothing in Gatus") from None
    return pieces


def whole(pieces: list[str], edge: str = "") -> str:
    """A regular expression that the whole of a text must fit, apart from `edge` at either end."""
    start = "" if pieces[:1] == [STAR] else f"^{edge}"
    end = "" if pieces[-1:] == [STAR] else f"{edge}$"
    inner = pieces[not start : len(pieces) - (not end)]
    return ("(?s)" if STAR in inner else "") + start + "".join(inner) + end or "^"


def contained(pattern: str) -> str | None:
    """The text of a pattern such as `*text*`."""
    match = re.fullmatch(r"\*([^*?\[\\/]+)\*", pattern)
    return match[1] if match else None
