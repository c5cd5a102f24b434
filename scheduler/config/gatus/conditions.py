"""An endpoint's conditions, such as `[STATUS] == 200`, as the assertions and settings of a monitor."""

import math
import re
from collections.abc import Callable
from functools import lru_cache

from common.clock import DAY
from common.model.spec import MAX_TIMEOUT
from scheduler.config.gatus import language
from scheduler.config.gatus.bodies import (
    Say,
    body_assertions,
    both_in_body,
    matching,
    note_variables,
    one_of,
    rule,
)
from scheduler.config.gatus.language import COMPARATORS, Condition, argument, is_unknown
from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.reading import Data, Untranslatable, require_valid, text
from scheduler.config.gatus.records import record_assertions
from scheduler.config.schema.assertions import read_assertion
from scheduler.config.yaml.section import Section

_WHEN_UNREACHABLE = {"CONNECTED": "false", "BODY": "", "DNS_RCODE": "", "IP": ""}
"""What Gatus has for each placeholder when nothing answers. The others are 0."""
_OTHER_RCODES = ("FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED")
_MISSING = {
    "IP": "farcheck cannot assert on the address; a dns monitor can",
    "DOMAIN_EXPIRATION": "farcheck does not watch when a domain's registration ends",
}


class _ExpectsFailure(Untranslatable):
    pass


class Checks:
    """Converts one endpoint's conditions. It may add `expect` to the request."""

    def __init__(self, endpoint: Section, kind: str, request: Data, fill: Callable[[str], str] = str) -> None:
        self.assertions: list[Data] = []
        self.slow_after: int | str | None = None
        self._kind, self._request = kind, request
        self._kept: list[Condition] = []
        conditions, lost = endpoint.sequence("conditions"), 0
        for index in conditions:
            written = text(conditions, index)

            def say(level: Level, message: str, index: int = index, written: str = written) -> None:
                note(conditions, index, level, message, written)

            try:
                self._add(language.parse_condition(fill(written)), say)
            except Untranslatable as reason:
                lost += 1
                say(Level.INACTIVE if isinstance(reason, _ExpectsFailure) else Level.LEFT_OUT, str(reason))
        self.has_purpose = not lost or any(
            each.subject.placeholder not in ("", "RESPONSE_TIME") for each in self._kept
        )
        self._keep_defaults_out(endpoint)
        is_ssh = text(endpoint, "url").startswith("ssh://")  # Gatus fails it whatever the conditions say.
        if self._kept and not (lost or is_ssh) and all(map(_holds_when_unreachable, self._kept)):
            message = "fails when nothing answers, which passes these conditions in Gatus"
            note(endpoint, "conditions", Level.CHANGED, message)

    def _keep_defaults_out(self, endpoint: Section) -> None:
        """Gatus asks for nothing but the conditions, and farcheck's probes have demands of their own."""
        kinds, request = {each["kind"] for each in self.assertions}, self._request
        if self._kind == "http" and "statusCode" not in kinds:
            self.assertions.insert(0, {"kind": "statusCode", **rule("gte", 100)})
        elif self._kind == "dns" and not kinds:
            self.assertions.append(
                {"kind": "dnsRecord", "key": request["records"][0], **rule("length_gte", 0)}
            )
        elif self._kind == "grpc" and all(each.subject.placeholder != "BODY" for each in self._kept):
            note(
                endpoint,
                "url",
                Level.CHANGED,
                "a gRPC server must answer SERVING; in Gatus any status passes",
            )
        elif self._kind == "tcp" and "send" in request and "expect" not in request:
            note(endpoint, "body", Level.CHANGED, "no answer is waited for until you set `expect`")
        elif self._kind == "websocket":
            if "send" not in request:
                note(
                    endpoint,
                    "url",
                    Level.CHANGED,
                    "no message is sent; Gatus sends an empty one and awaits a reply",
                )
            elif not kinds & {"textBody", "jsonBody"}:
                self.assertions.append({"kind": "textBody", **rule("length_gte", 0)})

    def _add(self, condition: Condition, say: Say) -> None:
        if condition.is_ordered and not condition.other.placeholder:
            _note_limit(condition.value, say)
        assertions = self._convert(condition, say)
        for assertion in assertions:
            _require_valid(*assertion.items())
        self.assertions += [each for each in assertions if each not in self.assertions]
        self._kept.append(condition)

    def _convert(self, condition: Condition, say: Say) -> list[Data]:
        placeholder, has_body = condition.subject.placeholder, self._kind in ("http", "websocket")
        if placeholder in _MISSING:
            raise Untranslatable(_MISSING[placeholder])
        if condition.other.placeholder:
            if not has_body:
                raise Untranslatable("two parts of this kind of answer cannot be compared")
            return both_in_body(condition, say)
        if placeholder == "BODY":
            return body_assertions(condition, say) if has_body else self._other_body(condition, say)
        if placeholder == "STATUS" and self._kind == "http":
            return _status(condition, say)
        if placeholder == "CERTIFICATE_EXPIRATION" and self._may_have_tls():
            return _certificate(condition, say)
        if placeholder == "RESPONSE_TIME":
            return self._response_time(condition, say)
        if is_unknown(condition.value) or is_unknown(condition.subject.written):
            raise Untranslatable("it can be decided only when the variable's value is known")
        if placeholder == "CONNECTED" or (placeholder == "DNS_RCODE" and self._kind == "dns"):
            if not condition.holds_for("true" if placeholder == "CONNECTED" else "NOERROR"):
                raise _ExpectsFailure("it expects a failure, which farcheck always counts as down")
            if placeholder == "DNS_RCODE" and any(map(condition.holds_for, _OTHER_RCODES)):
                say(Level.CHANGED, "every response code but NOERROR fails")
        elif not (
            _holds_when_unreachable(condition) if placeholder else condition.holds(condition.subject.written)
        ):
            raise Untranslatable("it can never hold in Gatus")
        return []

    def _may_have_tls(self) -> bool:
        request = self._request
        return (
            self._kind == "http"
            or "tls" in request
            or "starttls" in request
            or request.get("url", "").startswith("wss")
        )

    def _other_body(self, condition: Condition, say: Say) -> list[Data]:
        if self._kind == "dns":
            return record_assertions(condition, self._request["records"][0], say)
        if self._kind == "grpc":
            answer = "SERVING" if condition.subject.path == ".status" else '{"status":"SERVING"}'
            if not condition.holds_for(answer):
                raise _ExpectsFailure("a gRPC monitor passes only on SERVING")
            return []
        plain = condition.sign == "==" and not (condition.subject.function or condition.subject.path)
        if self._kind != "tcp" or not plain or "expect" in self._request or argument("any", condition.value):
            raise Untranslatable("this kind of answer can only be searched for one text")
        pattern = argument("pat", condition.value)
        parts = [condition.value] if pattern is None else re.split(r"[*?]|\[.*?\]|\\.", pattern)
        self._request["expect"] = expected = max(parts, key=len)
        if pattern != f"*{expected}*":
            say(Level.CHANGED, "any answer that contains `expect` passes")
        return []

    def _response_time(self, condition: Condition, say: Say) -> list[Data]:
        if "<" not in condition.sign or condition.subject.function:
            raise Untranslatable("the response time can only have an upper limit")
        limit = condition.value if is_unknown(condition.value) else language.number(condition.value)
        if isinstance(limit, int):
            if limit < 1:
                raise Untranslatable("it can never hold in Gatus")
            limit = min(limit, self.slow_after if isinstance(self.slow_after, int) else MAX_TIMEOUT)
        self.slow_after = limit
        say(Level.CHANGED, "a slow answer makes the monitor degraded, not down. That alerts too")
        return []


@lru_cache(maxsize=1024)
def _require_valid(*assertion: tuple[str, object]) -> None:
    require_valid(read_assertion, dict(assertion))


def _holds_when_unreachable(condition: Condition) -> bool:
    if condition.other.placeholder or is_unknown(condition.value):
        return False
    if condition.subject.path:
        return condition.holds_if_missing()
    return condition.holds_for(_WHEN_UNREACHABLE.get(condition.subject.placeholder, "0"))


def _note_limit(value: str, say: Say) -> None:
    if is_unknown(value) or language.milliseconds(value) is not None or language.integer(value) is not None:
        return
    if (number := language.decimal(value)) is None:
        say(Level.CHANGED, "Gatus reads this limit as 0, and so does the import; was it meant so?")
    elif not number.is_integer():
        say(Level.DETAIL, "Gatus cuts off fractions on both sides, and the assertion does the same")


def _status(condition: Condition, say: Say) -> list[Data]:
    value = condition.value
    if condition.subject.function:
        raise Untranslatable("len() and has() say nothing of a status")
    if not is_unknown(value) and not any(condition.holds(str(status)) for status in (200, *range(100, 1000))):
        if condition.holds("0"):
            raise _ExpectsFailure("it expects a failure, which farcheck always counts as down")
        raise Untranslatable("it can never hold in Gatus")
    if (pattern := argument("pat", value)) is not None:
        found = matching(condition, language.whole(language.glob(pattern)))
    elif condition.is_ordered or (is_unknown(value) and argument("any", value) is None):
        found = rule(COMPARATORS[condition.sign], value if is_unknown(value) else language.number(value))
    elif (status := language.integer(value)) is not None:
        found = rule(COMPARATORS[condition.sign], status)
    else:
        found = matching(condition, f"^{one_of(language.options(value))}$")
    if "matches" in found["compare"]:
        note_variables(value, say)
    return [{"kind": "statusCode", **found}]


def _certificate(condition: Condition, say: Say) -> list[Data]:
    if not condition.is_ordered or condition.subject.function or is_unknown(condition.value):
        raise Untranslatable("a certificate's time can only be above or below a fixed limit")
    limit = language.number(condition.value)
    if limit % DAY:
        say(Level.CHANGED, "the limit is rounded up to whole days")
    return [
        {"kind": "certificateDays", **rule("gte" if ">" in condition.sign else "lt", math.ceil(limit / DAY))}
    ]
