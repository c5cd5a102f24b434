"""Writes monitors as YAML."""

import re
from base64 import b64encode
from collections.abc import Sequence
from itertools import chain, count
from typing import Any, Literal, get_origin
from urllib.parse import urlsplit

import yaml
from msgspec import Struct

from common.clock import HOUR, MINUTE, SECOND
from common.model.redaction import CREDENTIALS, HARMLESS_HEADERS
from common.model.spec import Assertion, MonitorRequest, Spec
from common.model.spec.auth import Login
from common.model.spec.keys import Key, keys_of, tag_of
from common.model.spec.request import target_key
from common.model.spec.templates import PLACEHOLDER
from scheduler.config.yaml.section import VARIABLE

ADHOC_ID = "adhoc"
"""The id of a check that belongs to no monitor."""

_ONLY_VARIABLES = re.compile(rf"(Bearer |Basic |Token )?(\$\{{\w+\}}|{PLACEHOLDER.pattern})+")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), "|" if "\n" in text else None)


_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(str, _text)


def to_yaml(data: object) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )


def exact_duration(ms: int) -> str:
    units = ((HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (1, "ms"))
    return next(f"{ms // size}{unit}" for size, unit in units if ms % size == 0)


class _Placeholders:
    """Puts a `${NAME}` in the place of each secret of one spec."""

    def __init__(self, spec: Spec) -> None:
        self._names = {value: name for name, value in spec.secrets if value}
        known = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, known), VARIABLE.pattern]), re.ASCII)

    def text(self, text: str) -> str:
        """Hides the values of variables, and keeps a literal `${X}` literal."""
        return self._pattern.sub(
            lambda match: f"${{{self._names[match[0]]}}}" if match[0] in self._names else f"${match[0]}", text
        )

    def whole(self, text: str, name: str) -> str:
        if _ONLY_VARIABLES.fullmatch(shown := self.text(text)):
            return shown
        name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).upper()
        taken = set(self._names.values())
        free = next(each for each in chain([name], (f"{name}_{n}" for n in count(2))) if each not in taken)
        return f"${{{self._names.setdefault(text, free)}}}"

    def url(self, url: str) -> str:
        shown = self.text(url)
        written, real = CREDENTIALS.match(shown), CREDENTIALS.match(url)
        if not (written and real and real[2]):
            return shown
        return shown[: written.start(2)] + self.whole(real[2], "URL_CREDENTIALS") + shown[written.end(2) :]

    def headers(self, pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
        headers: dict[str, list[str]] = {}
        for name, value in pairs:
            harmless = not value or name.lower() in HARMLESS_HEADERS
            headers.setdefault(name, []).append(self.text(value) if harmless else self.whole(value, name))
        return {name: values if len(values) > 1 else values[0] for name, values in headers.items()}

    def struct(self, struct: Struct) -> dict[str, Any]:
        """A struct's fields as a monitor file spells them, without those that have their default."""
        if isinstance(struct, Assertion):
            return self._assertion(struct)
        kind = "" if isinstance(struct, MonitorRequest) else tag_of(type(struct))
        if isinstance(struct, Login) and not struct.password:
            return {"kind": kind, "username": self.whole(struct.username, "API_KEY")}
        return ({"kind": kind} if kind else {}) | {
            key.name: self._value(key, value)
            for key in keys_of(type(struct)).values()
            if (value := getattr(struct, key.attribute)) != key.default
        }

    def _value(self, key: Key, value: Any) -> Any:
        if key.mark.holds == "headers":
            return self.headers(value)
        if isinstance(value, Struct):
            return self.struct(value)
        if isinstance(value, dict):
            return {name: self._value(key, item) for name, item in value.items()}
        if isinstance(value, tuple | list):
            return [self._value(key, item) for item in value]
        if value is None or isinstance(value, int | float) or get_origin(key.types[0]) is Literal:
            return value
        text = b64encode(value).decode() if isinstance(value, bytes) else str(value)
        if text and key.mark.holds == "secret":
            return self.whole(text, re.sub("(?<=[a-z])(?=[A-Z])", "_", key.name))
        return self.url(text) if key.mark.holds == "url" else self.text(text)

    def _assertion(self, assertion: Assertion) -> dict[str, str]:
        written: dict[str, str] = {"kind": assertion.kind}
        if assertion.key:
            written["path" if assertion.kind == "jsonBody" else "key"] = self.text(assertion.key)
        written["compare"] = assertion.compare
        if assertion.compare not in ("empty", "not_empty"):
            written["target"] = self.text(assertion.target)
        if assertion.severity != "error":
            written["severity"] = assertion.severity
        return written


def monitor_yaml(spec: Spec, regions: Sequence[str]) -> str:
    """A monitor file for this spec. It shows no secret, and loads once its variables are set."""
    placeholders, usual, file_key = _Placeholders(spec), keys_of(Spec), spec.request.file_key
    request = placeholders.struct(spec.request)
    notice = spec.certificate_warning
    monitor = {
        "kind": spec.kind,
        "frequency": exact_duration(spec.interval),
        "regions": list(regions),
        "timeout": spec.timeout != usual["timeout"].default and exact_duration(spec.timeout),
        "retry": spec.attempts != usual["attempts"].default and spec.attempts,
        "degradedAfter": spec.degraded_after and exact_duration(spec.degraded_after),
        "certificateWarning": exact_duration(notice) if notice else False,
        "workspaceId": placeholders.text(spec.workspace_id),
        file_key: request.get(file_key, request),
        "assertions": [placeholders.struct(assertion) for assertion in spec.assertions],
        "openTelemetry": spec.telemetry and placeholders.struct(spec.telemetry),
    }
    id = spec.id
    if id == ADHOC_ID:
        id = re.sub(r"\W+", "-", placeholders.text(_host(spec.request))).strip("-")[:60] or id
    given = {
        key: value for key, value in monitor.items() if value or (key == "certificateWarning" and notice == 0)
    }
    return to_yaml({"monitors": {id: given}})


def _host(request: MonitorRequest) -> str:
    key = target_key(type(request))
    address: str = getattr(request, key.attribute) if key else request.target
    return urlsplit(address).hostname or "" if "://" in address else address
