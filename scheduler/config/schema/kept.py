"""Secrets that an editor shows as `${NAME}`, and takes back only in the key that they came from.

These are the only variables of text that arrives over the network: the environment is never read.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from common.errors import BadInput
from common.model.redaction import CREDENTIALS, QUERY_SECRET
from scheduler.config.yaml.section import Place, Section, variables_in

KeyPath = tuple[Place, ...]

MAX_VALUES = 100_000
_MARK = "\0"
"""Stands for a value while its place in a URL is found."""


class Secret(NamedTuple):
    path: KeyPath
    value: str
    part: str = ""
    """Which part of the URL at `path` it is: `@` for its credentials, or a parameter. Empty for all."""


Secrets = Mapping[str, Secret]
"""By the name of the variable that stands for each."""


def under(parents: KeyPath, secrets: Secrets) -> Secrets:
    return {name: secret._replace(path=parents + secret.path) for name, secret in secrets.items()}


class KeptSecrets:
    """Checks one edit. Call `check_places` before its text is read, and `check_still_hidden` after."""

    def __init__(self, secrets: Secrets) -> None:
        self.env = {name: secret.value for name, secret in secrets.items()}
        self._secrets = secrets
        self._uses: list[tuple[Section, KeyPath, str]] = []

    def check_places(self, top: Section) -> None:
        """Report each variable that is not a kept secret in its own key. It may move to another step."""
        for count, (section, path, text) in enumerate(_texts(top, ())):
            if count > MAX_VALUES:
                raise BadInput(f"with aliases written out, this has more than {MAX_VALUES:,} values")
            for name in variables_in(text):
                if problem := self._misplaced(name, path, text):
                    section.problem(path[-1], problem)
                else:
                    self._uses.append((section, path, name))

    def _misplaced(self, name: str, path: KeyPath, text: str) -> str:
        variable = f"${{{name}}}"
        if (secret := self._secrets.get(name)) is None:
            return (
                f"{variable} is not a secret that is kept here, and the scheduler's environment is not read; "
                f"write the value itself, or ${variable} for this very text"
            )
        is_in_place = text.count(variable) == 1 and _MARK not in text
        is_in_place = is_in_place and (secret.part, _MARK) in _parts(text.replace(variable, _MARK))
        if not is_in_place or _names(path) != _names(secret.path):
            return f"{variable} is kept only as it was, in its own key; put it back, or write the value again"
        return ""

    def check_still_hidden(self, hidden: Secrets) -> None:
        """Report each kept secret that the edit would show. `hidden` is from an export of the result."""
        places = {(_place(secret.path), secret.part) for secret in hidden.values()}
        for section, path, name in self._uses:
            if (_place(path), self._secrets[name].part) not in places:
                section.problem(path[-1], f"this change would show ${{{name}}}; write the value again")


def parameter_of(match: re.Match[str]) -> str:
    """The name in a match of QUERY_SECRET."""
    return match[1].strip("?&=")


def _parts(text: str) -> Iterator[tuple[str, str]]:
    yield "", text
    if match := CREDENTIALS.match(text):
        yield "@", match[2]
    yield from ((parameter_of(match), match[2]) for match in QUERY_SECRET.finditer(text))


def _texts(section: Section, parents: KeyPath) -> Iterator[tuple[Section, KeyPath, str]]:
    for key in section:
        value, path = section.node[key], (*parents, key)
        if isinstance(value, str) or not value:
            yield section, path, value or ""
        else:
            yield from _texts(section.sequence(key) if isinstance(value, list) else _map(section, key), path)


def _map(section: Section, key: Place) -> Section:
    inner = section.mapping(key)
    assert inner is not None
    return inner


def _names(path: KeyPath) -> KeyPath:
    return tuple(key for key in path if isinstance(key, str))


def _place(path: KeyPath) -> KeyPath:
    """The same for a single item as for a list of one."""
    return tuple(key for key in path if key != 0)
