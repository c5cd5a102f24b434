"""Keeps a monitor's secrets out of everything that is stored or shown."""

import re
from base64 import b64encode
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, Literal, get_origin
from urllib.parse import unquote, unquote_plus

from msgspec import Struct

from common.hosts import parse_url
from common.model.escapes import DecodedText, finished_length, may_be_escaped, readings, rounds
from common.model.spec import Spec
from common.model.spec.auth import Login
from common.model.spec.keys import Key, keys_of
from common.model.spec.templates import PLACEHOLDER

HIDDEN = "[redacted]"
HARMLESS_HEADERS = frozenset(
    {"accept", "accept-encoding", "accept-language", "cache-control", "connection", "content-encoding"}
    | {"content-length", "content-type", "host", "origin", "pragma", "range", "user-agent"}
)
"""Request headers that hold no credentials. The value of any other is a secret."""

_SHORTEST = 4
"""Hiding a value like `1` or `eu` would garble every message, and the gaps would give it away."""
DISTINCTIVE = 6
"""A shorter value is hidden only as a whole word."""
_COMMON = frozenset({"true", "false", "null", "none", "http", "https"})
MAX_PIECES = 200
_BODY_VALUE = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?|=([^&"]+)')
_PRINTABLE_RUN = re.compile(rb"[ -~]{%d,}" % DISTINCTIVE)
CREDENTIALS = re.compile(r"^([^/?#]*://)([^/?#]*)@")
"""Matches a URL's scheme and its credentials."""
QUERY_SECRET = re.compile(
    r"""(?ix) ( [?&] (?: [\w.-]{0,40} (?:token|secret|password|passwd|signature)
                       | (?:[\w.-]{0,40} (?:api|access|secret|private|subscription|auth) [_.-]?)? key
                       | sig | auth ) = )
    (?! \$?\{ ) ([^&\#]+)"""
)
"""Matches a parameter that is named like a credential, and its value, unless a variable stands for that."""


class Redactor:
    def __init__(self, spec: Spec, cookies: Iterable[str] = (), learned: Iterable[str | Struct] = ()) -> None:
        """`learned` holds the secrets that came up while probing, alone or in the fields of a struct."""
        self._labels: dict[str, str] = {}
        for value in cookies:
            if len(value) >= DISTINCTIVE:
                self._add(value, HIDDEN)
        urls: list[str] = []
        for secret in learned:
            if isinstance(secret, str):
                self._add(secret, HIDDEN)
            else:
                self._add_fields(secret, urls)
        self._add_fields(spec.request, urls)
        for name, value in spec.secrets:
            for piece in _pieces(value.strip(), urls):
                self._add(piece, f"${{{name}}}")
        self.has_secrets = bool(self._labels)

    def _add_fields(self, struct: Struct, urls: list[str]) -> None:
        """Hide the secrets in a struct's fields, and note its URLs."""
        for attribute, holds, echoed_as in _sensitive_fields(type(struct)):
            if not (value := getattr(struct, attribute)):
                continue
            if holds == "url" and type(value) is str and "@" not in value and "=" not in value:
                urls.append(value)  # The usual case, kept quick.
            elif not (echoed_as and value.strip() == getattr(struct, echoed_as).strip()):
                self._add_value(holds, value, urls)

    def _add_value(self, holds: str, value: Any, urls: list[str]) -> None:
        secrets: Iterable[str] = ()
        if holds == "headers":
            secrets = _header_secrets(value)
        elif isinstance(value, str):
            if holds == "url":
                urls.append(value)
                secrets = _url_secrets(value)
            elif holds == "secret":
                secrets = _body_secrets(value)
        elif isinstance(value, bytes):
            self._add_value(holds, value.decode(errors="replace"), urls)
            if holds == "secret":  # An echo may be decoded in any charset, and only ASCII is alike in all.
                secrets = [
                    run[0].decode() for run in islice(_PRINTABLE_RUN.finditer(value[:65536]), MAX_PIECES)
                ]
        elif isinstance(value, Struct):
            self._add_fields(value, urls)
            if isinstance(value, Login) and not value.password:
                secrets = [value.username]
        elif isinstance(value, Iterable):
            for item in value.values() if isinstance(value, dict) else value:
                self._add_value(holds, item, urls)
        for secret in secrets:
            self._add(secret, HIDDEN)

    def _add(self, value: str, label: str) -> None:
        value = value.strip()
        if len(value) >= _SHORTEST and value.lower() not in _COMMON and not _is_placeholder(value):
            for form in _forms(value):
                self._labels[form] = self._labels[form.lower()] = label

    def __call__(self, text: str, *, cut: bool = False) -> str:
        """Replace each secret in the text. With `cut`, the text was cut short, so it may end inside one."""
        if not self.has_secrets or not (cut or may_be_escaped(text) or self.is_plainly_in(text)):
            return text
        candidates = [each for each in readings(text) if cut or self.is_plainly_in(each.text)]
        spans = {span for reading in candidates for span in self._spans(reading, cut)}
        parts, done = [], 0
        for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1], not span[2], span[2])):
            if start >= done:
                parts += [text[done:start], label]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def is_plainly_in(self, text: str) -> bool:
        """Whether the text holds a secret that is not escaped."""
        return any(map(_spaced(text).__contains__, self._labels))

    def _spans(self, reading: DecodedText, cut: bool) -> Iterator[tuple[int, int, str]]:
        """What one reading shows must be replaced in the original text, and with what."""
        text = _spaced(reading.text)
        for secret, label in self._labels.items():
            if secret in text:
                for start in _find(secret, text):
                    yield *reading.original(start, start + len(secret)), label
        if cut:
            start, label = self._begun(text[: finished_length(text)])
            if start < len(text):
                yield *reading.original(start, len(text)), label

    def _begun(self, text: str) -> tuple[int, str]:
        """Where the text ends in the beginning of a secret, and its label. If nowhere, the end and none."""
        secrets = sorted(self._labels)
        initials = {secret[0] for secret in secrets}
        for start in range(max(0, len(text) - max(map(len, secrets))), len(text)):
            if text[start] in initials:
                index = bisect_left(secrets, ending := text[start:])
                if index < len(secrets) and secrets[index].startswith(ending):
                    return start, self._labels[secrets[index]]
        return len(text), ""

    def clip(self, text: str, limit: int, *, cut: bool = False) -> str:
        """At most `limit` characters that can be encoded, with no secret in them, whole or in part."""
        if not (self.has_secrets or cut) and len(text) <= limit and text.isascii():
            return text
        window = 2 * limit
        cut = cut or len(text) > window
        shown = self(text[:window], cut=cut)
        if cut or len(shown) > limit:
            shown = shown[: limit - 1] + "…"
        return shown if shown.isascii() else shown.encode(errors="replace").decode()


def _is_placeholder(value: str) -> bool:
    return value[0] == "{" and PLACEHOLDER.fullmatch(value) is not None


def _find(secret: str, text: str) -> Iterator[int]:
    start = text.find(secret)
    while start >= 0:
        end = start + len(secret)
        if len(secret) >= DISTINCTIVE or not (
            text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        ):
            yield start
        start = text.find(secret, end)


def _forms(value: str) -> list[str]:
    """What to look for in decoded text. Decoding also undoes what looks like an escape in the value."""
    if not may_be_escaped(value):
        return [_spaced(value)]
    forms = {value, unquote(value), *(reading.text for reading in rounds(value))}
    return [_spaced(form) for form in forms if len(form) >= _SHORTEST]


def _spaced(text: str) -> str:
    """Turn plus signs into spaces, because a form writes a space as one."""
    return text.replace("+", " ")


def _pieces(value: str, urls: list[str]) -> list[str]:
    """A value and, if it starts a URL, its host and path, which errors and redirects show on their own."""
    _, has_scheme, rest = value.partition("://")
    if not has_scheme and f"://{value}" not in " ".join(urls):
        return [value]
    try:
        url = parse_url(f"http://{rest or value}")
    except ValueError:
        return [value]
    return [value, url.host, url.path]


@cache
def _sensitive_fields(struct: type[Struct]) -> list[tuple[str, str, str]]:
    """The attribute, `holds` and `echoed_as` of each field, except those that cannot hold a secret."""
    keys = keys_of(struct).values()
    return [(key.attribute, key.mark.holds, key.mark.echoed_as) for key in keys if not _is_harmless(key)]


def _is_harmless(key: Key) -> bool:
    if key.types == (str,):
        return key.mark.holds in ("public", "setting", "host")
    return all(each in (bool, int, float) or get_origin(each) is Literal for each in key.types)


def _url_secrets(url: str) -> Iterator[str]:
    if (match := CREDENTIALS.match(url)) and (credentials := match[2]):
        user, colon, password = credentials.partition(":")
        yield from (credentials, password if colon else user)
        yield b64encode(unquote(f"{user}:{password}").encode()).decode()
    yield from (match[2] for match in islice(QUERY_SECRET.finditer(url), MAX_PIECES))


def _header_secrets(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in headers:
        name = name.lower()
        if name == "cookie":
            yield from (pair.split("=", 1)[-1] for pair in value.split(";"))
        elif name.endswith("authorization"):
            yield value.split(" ", 1)[-1]
        elif name not in HARMLESS_HEADERS:
            yield value


def _body_secrets(body: str) -> Iterator[str]:
    """The text, and the values in it if it is JSON or a form, since an echo may be laid out anew."""
    yield body
    for match in islice(_BODY_VALUE.finditer(body[:65536]), MAX_PIECES):
        quoted, is_key, form_value = match.groups()
        value = unquote_plus(form_value) if form_value else quoted
        if not is_key and len(value) >= DISTINCTIVE:
            yield value


def hide_cookie(header: str) -> str:
    """A Set-Cookie header with its name and attributes, but not its value."""
    pair, semicolon, attributes = header.partition(";")
    return pair[: pair.find("=") + 1] + HIDDEN + semicolon + attributes


def redact(spec: Spec, text: str) -> str:
    return Redactor(spec)(text)


def shown_target(spec: Spec, target: str | None = None) -> str:
    """The URL, `host:port` or name that a monitor checks, or another of its addresses, fit to be shown."""
    target = spec.request.target if target is None else target
    if spec.secrets:
        target = with_variables(spec, target)
    if "=" in target:
        target = QUERY_SECRET.sub(rf"\1{HIDDEN}", target)
    return CREDENTIALS.sub(r"\1", target) if "@" in target else target


def with_variables(spec: Spec, text: str) -> str:
    """A text from the monitor file, with each `${NAME}` back in the place of its value."""
    # This text is the user's own, so even a short value is there because it was put there.
    names = {bare: name for name, value in spec.secrets if (bare := value.strip()) and bare in text}
    patterns = [
        re.escape(value) if len(value) >= _SHORTEST else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
        for value in sorted(names, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda match: f"${{{names[match[0]]}}}", text) if patterns else text
