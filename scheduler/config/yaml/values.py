"""What a piece of text means. Each function takes the text of one value and raises BadValue."""

import base64
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from common.clock import DAY, MINUTE, SECOND, format_duration, parse_duration
from common.hosts import parse_url
from common.transports.base import region_name_problem
from scheduler.config.problems import suggest

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
MAX_ID = 200


class BadValue(Exception):
    """The rest of a sentence that starts with the value. It never holds the value, which may be secret."""


def boolean(text: str) -> bool:
    try:
        return BOOLEANS[text.strip().lower()]
    except KeyError:
        raise BadValue("is neither true nor false") from None


@dataclass(frozen=True, slots=True)
class whole:
    """A whole number between two limits."""

    low: int
    high: int
    hint: str = ""

    def __call__(self, text: str) -> int:
        digits = text.strip().removesuffix(".0")
        if not (digits.isdecimal() and len(digits) < 10 and self.low <= int(digits) <= self.high):
            raise BadValue(f"is not a whole number from {self.low} to {self.high}{self.hint}")
        return int(digits)


@lru_cache(maxsize=1024)
def _milliseconds(text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError:
        raise BadValue("is not a duration; write it like 500ms, 10s, 5m or 1h") from None


@dataclass(frozen=True, slots=True)
class duration:
    """Milliseconds between two limits. With `or_false`, `false` gives 0."""

    low: int
    high: int
    or_false: bool = False

    def __call__(self, text: str) -> int:
        if self.or_false and BOOLEANS.get(text.strip().lower()) is False:
            return 0
        if not self.low <= (ms := _milliseconds(text)) <= self.high:
            hint = "; a bare number is milliseconds" if text.isdecimal() else ""
            raise BadValue(f"is not from {format_duration(self.low)} to {format_duration(self.high)}{hint}")
        return ms


def percentage(text: str) -> float:
    digits = text.strip().removesuffix("%").rstrip()
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?", digits) or not 1 < float(digits) <= 100:
        raise BadValue("is not a percentage above 1 and up to 100; write it like 99.9")
    return float(digits)


def frequency(text: str) -> int:
    ms = _milliseconds(text)
    if ms != 30 * SECOND and (ms % MINUTE or not MINUTE <= ms <= DAY):
        raise BadValue("is not a frequency; use 30s, or whole minutes from 1m to 24h")
    return ms


def _fold(word: str) -> str:
    return word.strip().lower().replace("_", "").replace("-", "")


def choice(what: str, choices: Collection[str]) -> Callable[[str], Any]:
    """One of some fixed words, in whatever case."""
    folded = {_fold(word): word for word in choices}

    def convert(text: str) -> str:
        if word := folded.get(text) or folded.get(_fold(text)):
            return word
        raise BadValue(f"is not {what}{suggest(text, choices)}")

    return convert


def checked(what: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Whatever `parse` accepts. Its ValueError gives the reason, and must not quote a secret."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise BadValue(f"is not {what}: {error}") from None

    return convert


def reference(what: str, names: Collection[str]) -> Callable[[str], str]:
    """The name of something that the files define."""

    def convert(text: str) -> str:
        if text not in names:
            raise BadValue(f"is not a {what}{suggest(text, names) if names else '; none is defined'}")
        return text

    return convert


def paragraph(text: str) -> str:
    if _CONTROL.search(text):
        raise BadValue("holds a control character")
    if len(text) > 10_000:
        raise BadValue("is longer than 10000 characters")
    return text.strip()


def label(text: str) -> str:
    """One line of text for people."""
    if len(text) > 500:
        raise BadValue("is longer than 500 characters")
    return " ".join(paragraph(text).split())


def identifier(text: str) -> str:
    """A name that goes into URLs, pages and logs."""
    if not text.isprintable():
        raise BadValue("holds a control or invisible character")
    if not text.strip(" .") or len(text) > MAX_ID:
        raise BadValue(f"must be 1 to {MAX_ID} characters, and not only dots or spaces")
    return str(text)


@lru_cache(maxsize=1024)
def region(text: str) -> str:
    name = text.strip()
    if problem := region_name_problem(name):
        raise BadValue(problem)
    return name


def web_url(text: str) -> str:
    try:
        parse_url(text.strip())
    except ValueError as error:
        raise BadValue(f"is not an http:// or https:// URL: {error}") from None
    return text.strip()


def binary(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise BadValue("is not base64") from None
