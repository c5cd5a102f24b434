"""Conditions on the `[BODY]` of a DNS answer, as assertions.

Gatus has a name with its final dot, an MX record as its host, and an SRV record as `host.:port`.
"""

from scheduler.config.gatus import language
from scheduler.config.gatus.bodies import Say, matching, note_variables, one_of, rule
from scheduler.config.gatus.language import COMPARATORS, ONE, STAR, Condition
from scheduler.config.gatus.notes import Level
from scheduler.config.gatus.reading import Data, Untranslatable

_NAMES = ("CNAME", "MX", "NS", "PTR", "SRV")
_DOT = r"\."


def record_assertions(condition: Condition, record_type: str, say: Say) -> list[Data]:
    if record_type not in ("A", "AAAA", "TXT", *_NAMES):
        say(Level.CHANGED, "this now tests the records; Gatus cannot read records of this type")
    return [{"kind": "dnsRecord", "key": record_type, **each} for each in _rules(condition, record_type, say)]


def _rules(condition: Condition, record_type: str, say: Say) -> list[Data]:
    if condition.subject.function or condition.subject.path or condition.is_ordered:
        verdicts = {condition.holds_for("a" * size) for size in range(1, 256)}
        if (
            not condition.subject.function
            or condition.subject.path
            or verdicts != {not condition.holds_for("")}
        ):
            raise Untranslatable("a DNS record can only be compared with text, or be there or not")
        return [rule("empty" if condition.holds_for("") else "not_empty")]
    pattern, choices = language.argument("pat", condition.value), language.options(condition.value)
    if pattern is not None and not pattern.strip("*") and condition.sign == "==":
        return [rule("length_gte", 0)]
    if record_type == "TXT":
        return _texts(condition, pattern, say)
    if record_type != "CNAME":
        say(Level.DETAIL, "every record of the answer is looked at; Gatus looks only at the last")
    if pattern is not None:
        note_variables(pattern, say)
        return [matching(condition, _pattern(language.glob(pattern), record_type, say))]
    if record_type == "SRV":
        note_variables(condition.value, say)
        services = [choice.rpartition(":") for choice in choices]
        names = [f"{port} {host.removesuffix('.')}" for host, _, port in services]
        return [matching(condition, rf"(?i)^\d+ \d+ {one_of(names)}$")]
    if record_type in _NAMES and not all(choice.endswith((".", "}")) for choice in choices):
        _note_dot(say)
    if len(choices) == 1 or condition.sign == "!=":
        return [rule(COMPARATORS[condition.sign], choice) for choice in choices]
    note_variables(condition.value, say)
    start = r"(?i)^\d+ " if record_type == "MX" else "(?i)^"
    return [matching(condition, f"{start}{one_of([choice.removesuffix('.') for choice in choices])}$")]


def _texts(condition: Condition, pattern: str | None, say: Say) -> list[Data]:
    """Gatus joins all TXT records into one text."""
    if pattern is not None and (part := language.contained(pattern)):
        return [rule("contains" if condition.sign == "==" else "not_contains", part)]
    say(Level.CHANGED, "each TXT record is compared alone; Gatus compares them all as one text")
    note_variables(condition.value, say)
    if pattern is None:
        return [matching(condition, f"^{one_of(language.options(condition.value))}$")]
    return [matching(condition, language.whole(language.glob(pattern)))]


def _pattern(pieces: list[str], record_type: str, say: Say) -> str:
    if record_type not in _NAMES:
        return language.whole(pieces)
    start = r"\d+ " if record_type == "MX" else ""
    if record_type == "SRV":
        if ":" not in pieces and pieces[-1:] != [STAR]:
            raise Untranslatable("a pattern for an SRV record needs the form host.:port")
        cut = pieces.index(":") if ":" in pieces else len(pieces)
        port = "".join(r"\d*" if piece == STAR else piece for piece in pieces[cut + 1 :] or [STAR])
        start, pieces = rf"\d+ \d+ {port} ", pieces[:cut]
    return f"(?i)^{start}{_without_final_dot(pieces, say)}$"


def _without_final_dot(pieces: list[str], say: Say) -> str:
    if pieces[-2:] in ([_DOT, STAR], [ONE, STAR]):
        return f"{''.join(pieces[:-2])}({''.join(pieces[-2:])})?"
    if pieces[-1:] in ([_DOT], [ONE]):
        return "".join(pieces[:-1])
    if pieces[-1:] != [STAR]:
        _note_dot(say)
    return "".join(pieces)


def _note_dot(say: Say) -> None:
    say(Level.CHANGED, "a name matches without its final dot too, which it never does in Gatus")
