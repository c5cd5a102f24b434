"""Conditions on `[BODY]` and its paths, as assertions."""

import re
from collections.abc import Callable

from common.expressions.matching import as_number, compile_pattern
from scheduler.config.gatus import language
from scheduler.config.gatus.language import COMPARATORS, STAR, Condition, argument, is_unknown
from scheduler.config.gatus.notes import Level
from scheduler.config.gatus.reading import Data, Untranslatable
from scheduler.config.yaml.section import variables_in

Say = Callable[[Level, str], None]
"""Takes a note on the condition that is being converted."""

_GO_EXPONENT_FROM = 10**6
"""Gatus writes a JSON number this large with an exponent, so it equals no whole number."""
_LIKELY_ITEMS = 100
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_EMPTY = {"[]": "size({0}) == 0 && {0} != ''", "{}": "size({0}) == 2 && length({0}) == 0"}


def rule(compare: str, target: object = None) -> Data:
    if isinstance(target, str) and re.fullmatch(r"0|[1-9][0-9]{0,8}", target):
        target = int(target)
    return {"compare": compare} if target is None else {"compare": compare, "target": target}


def matching(condition: Condition, expression: str) -> Data:
    return rule("matches" if condition.sign == "==" else "not_matches", expression)


def one_of(choices: list[str]) -> str:
    escaped = [*map(language.escape, dict.fromkeys(choices))]
    return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"


def bound(condition: Condition) -> tuple[str, int | str]:
    """The comparison and the limit for a fraction, which Gatus cuts off before it compares."""
    if is_unknown(condition.value):
        return condition.sign, condition.value
    limit = language.number(condition.value) + {">": 1, "<": -1}.get(condition.sign, 0)
    if ">" in condition.sign:
        return (">=", limit) if limit > 0 else (">", limit - 1)
    return ("<=", limit) if limit < 0 else ("<", limit + 1)


def body_assertions(condition: Condition, say: Say) -> list[Data]:
    subject = condition.subject
    if subject.function == "has":
        return _presence(condition, say)
    if subject.function == "len":
        return _length(condition, say)
    if subject.path:
        return _value(condition, say)
    return [{"kind": "textBody", **_text(condition, say)}]


def json_path(written: str, root: str = "$") -> str:
    """Gatus takes any text between dots for a name, where JSONPath needs most of them quoted."""
    if not re.fullmatch(r"(\.[^.\[\]]+|\.?\[[0-9]{1,9}\])*", written):
        raise Untranslatable("Gatus follows only names and indexes, so this path never finds a value there")
    steps = re.findall(r"\.([^.\[]+)|\[([0-9]+)\]", written)
    return root + "".join(_name(name) if name else f"[{int(index)}]" for name, index in steps)


def _name(name: str) -> str:
    return f".{name}" if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) else f"[{_string(name)}]"


def _string(text: str) -> str:
    return (
        "'"
        + re.sub(r"[\x00-\x1f]", lambda m: f"\\u{ord(m[0]):04x}", re.sub(r"['\\]", r"\\\g<0>", text))
        + "'"
    )


def _json(path: str, compare: Data) -> list[Data]:
    return [{"kind": "jsonBody", "path": path, **compare}]


def _filter(test: str, *, wanted: bool, say: Say, shown: str = "") -> list[Data]:
    """Assert that the whole document passes a test, or that it does not."""
    if not wanted:
        _needs_json(say)
    if test.startswith("size(@)"):  # A document that passes may itself be empty.
        return _json(f"^[?{test}]", rule("length_eq", int(wanted)))
    return _json(f"^[?{test}]{shown}", rule("not_empty" if wanted else "empty"))


def _needs_json(say: Say) -> None:
    say(Level.DETAIL, "fails on a body that is not JSON, which Gatus lets pass")


def _always(condition: Condition, say: Say) -> list[Data]:
    if not condition.holds_if_missing():
        raise Untranslatable("it can never hold in Gatus")
    say(Level.DETAIL, "it always holds in Gatus, so it needs no assertion")
    return []


def _presence(condition: Condition, say: Say) -> list[Data]:
    present = condition.holds("true")
    if is_unknown(condition.value):
        raise Untranslatable("has() cannot be compared with a variable")
    if present == condition.holds("false"):
        return _always(condition, say)
    if not condition.subject.path:
        return [{"kind": "textBody", **rule("matches" if present else "not_matches", r"\S")}]
    at = json_path(condition.subject.path, "@")
    return _filter(f"{at} && {at} != null", wanted=present, say=say)


def _length(condition: Condition, say: Say) -> list[Data]:
    if is_unknown(condition.value) or argument("pat", condition.value) is not None:
        raise Untranslatable("a length can only be compared with numbers")
    limit = language.number(condition.value)
    sizes = [n for n in map(language.integer, language.options(condition.value)) if n is not None]
    if not (condition.is_ordered or sizes):
        return _always(condition, say)
    if not condition.subject.path:
        samples = {
            condition.holds(str(n)) for n in (1, 2, *(abs(n) + 1 for n in (limit, *sizes)), *sizes) if n > 0
        }
        if samples == {not condition.holds("0")}:
            compare = "matches" if condition.holds("0") else "not_matches"
            return [{"kind": "textBody", **rule(compare, r"^(\[\s*\])?$")}]
        if condition.is_ordered and limit >= _LIKELY_ITEMS:
            say(Level.CHANGED, "counts characters; Gatus counts bytes, or the items of a JSON array")
            limit += {">": 1, "<": -1}.get(condition.sign, 0)
            return [
                {"kind": "textBody", **rule("length_gte" if ">" in condition.sign else "length_lte", limit)}
            ]
        say(Level.CHANGED, "the body is taken for a JSON array; for any other, use a textBody length")
    size = f"size({json_path(condition.subject.path, '@')})"
    wanted = not condition.holds_if_missing()
    if condition.is_ordered:
        sign = condition.sign if wanted else _OPPOSITE[condition.sign]
        return _filter(f"{size} {sign} {limit}", wanted=wanted, say=say)
    return _filter(" || ".join(f"{size} == {n}" for n in sizes), wanted=wanted, say=say)


def _text(condition: Condition, say: Say) -> Data:
    """Gatus trims the body before it compares."""
    value, negated = condition.value, condition.sign == "!="
    if condition.is_ordered:
        sign, limit = bound(condition)
        if is_unknown(value) or condition.holds(""):
            say(Level.CHANGED, "fails on a body that is not a number, which Gatus takes for 0")
        return rule(COMPARATORS[sign], limit)
    if (pattern := argument("pat", value)) is None:
        choices = language.options(value)
        if (whole := language.integer(value)) is not None:
            choices.append(str(whole))
        if choices == [value] and variables_in(value):
            say(Level.CHANGED, "white space around the body counts, because the value is a variable")
            return rule(COMPARATORS[condition.sign], value)
        note_variables(value, say)
        return matching(condition, rf"^\s*{one_of(choices)}\s*$")
    if (part := language.contained(pattern)) and part == part.strip():
        return rule("not_contains" if negated else "contains", part)
    note_variables(value, say)
    pieces = _trimmed(_trimmed(language.glob(pattern), r"\S.*")[::-1], r".*\S")[::-1]
    return matching(condition, language.whole(pieces, r"[\s/]*" if "/" in pattern else r"\s*"))


def _trimmed(pieces: list[str], something: str) -> list[str]:
    """Keep the first pieces of a pattern from matching white space that Gatus would have trimmed."""
    if pieces and pieces[0].startswith("[^"):
        return [rf"[^\s{pieces[0][2:]}", *pieces[1:]]
    if len(pieces) > 1 and pieces[0] == STAR and pieces[1].isspace():
        return [STAR, f"(?s:{something})", *pieces[1:]]
    return pieces


def note_variables(value: str, say: Say) -> None:
    if variables_in(value):
        say(Level.CHANGED, "the variable's value is read as a regular expression")


def _value(condition: Condition, say: Say) -> list[Data]:
    path, value = json_path(condition.subject.path), condition.value
    if condition.is_ordered:
        sign, limit = bound(condition)
        if language.milliseconds(value):
            say(Level.CHANGED, "only a number is compared; Gatus also reads text such as 5s as milliseconds")
        if is_unknown(value):
            say(Level.CHANGED, "fails on what is missing or no number, and a fraction is not cut off")
        elif condition.holds_if_missing():
            return _filter(
                f"number(@{path[1:]}) {_OPPOSITE[sign]} {limit}", wanted=False, say=say, shown=path[1:]
            )
        return _json(path, rule(COMPARATORS[sign], limit))
    if (pattern := argument("pat", value)) is not None:
        return _pattern(condition, path, pattern, say)
    choices = language.options(value)
    if any(
        choice.startswith(("[", "{")) and choice not in _EMPTY and not is_unknown(choice)
        for choice in choices
    ):
        say(Level.CHANGED, "an array or an object is compared as JSON, where Gatus writes an array as [a b]")
    if choices == [value] and is_unknown(value):
        if condition.sign == "!=":
            say(Level.CHANGED, "fails if the path is missing, because the value is a variable")
        return _json(path, rule(COMPARATORS[condition.sign], value))
    if (
        not is_unknown(value) and any(as_number(each) is not None or each == "null" for each in choices)
    ) or language.integer(value) is not None:
        return _scalars(condition, path, choices, say)
    if choices == [value] and condition.sign == "==":
        return _json(path, rule("eq", value))
    note_variables(value, say)
    if condition.sign == "!=":
        _needs_json(say)
    return _json(path, matching(condition, f"^{one_of(choices)}$"))


def _scalars(condition: Condition, path: str, choices: list[str], say: Say) -> list[Data]:
    """Gatus compares text, so the number 1.0 equals `1` and not `1.0`."""
    if (whole := language.integer(condition.value)) is not None:
        choices = list(dict.fromkeys([*choices, str(whole)]))
    numbers = [
        each
        for each in choices
        if (n := language.decimal(each)) is not None and each == repr(n).removesuffix(".0")
    ]
    if any(abs(float(each)) >= _GO_EXPONENT_FROM for each in numbers):
        say(Level.CHANGED, "a number from a million up can equal it, which it never does in Gatus")
    if choices == numbers == [condition.value] and condition.sign == "==":
        return _json(path, rule("eq", condition.value))
    literals = [*numbers, *(each for each in choices if each in ("true", "false")), *map(_string, choices)]
    test = " || ".join(f"@{path[1:]} == {literal}" for literal in literals)
    test += "".join(f" || {_EMPTY[each].format('@' + path[1:])}" for each in choices if each in _EMPTY)
    return _filter(test, wanted=condition.sign == "==", say=say)


def _pattern(condition: Condition, path: str, pattern: str, say: Say) -> list[Data]:
    if not pattern.strip("*"):
        return _always(condition, say)
    expression = language.whole(language.glob(pattern))
    if is_unknown(pattern):
        note_variables(pattern, say)
    elif condition.holds_if_missing() == (condition.sign == "=="):
        say(Level.CHANGED, "Gatus also finds this pattern in its own error text when the path is missing")
    if re.search(r'[\[\]"?, \\]', pattern):
        say(Level.DETAIL, 'an array is matched as ["a","b"], where Gatus writes it as [a b]')
    if condition.sign == "!=":
        _needs_json(say)
    if not is_unknown(pattern) and compile_pattern(expression).search("null"):
        path = f"^[?@{path[1:]} != null]{path[1:]}"
    return _json(path, matching(condition, expression))


def both_in_body(condition: Condition, say: Say) -> list[Data]:
    """A comparison of two values of one JSON document."""
    operands = condition.subject, condition.other
    if not all(each.path and each.function != "has" for each in operands):
        raise Untranslatable("two parts of a response can be compared only if both are in its JSON")
    plain = "number({})" if condition.is_ordered or any(each.function for each in operands) else "{}"
    left, right = (
        ("size({})" if each.function else plain).format(json_path(each.path, "@")) for each in operands
    )
    say(Level.CHANGED, "both values must be there, and they are compared as JSON values and not as text")
    present = " && ".join(json_path(each.path, "@") for each in operands)
    return _filter(f"{present} && {left} {condition.sign} {right}", wanted=True, say=say)
