"""Writes monitors and channels as YAML, with a variable in the place of each secret."""

import re
from base64 import b64encode
from collections.abc import Collection, Sequence
from itertools import chain, count
from typing import Any, Literal, NamedTuple, get_origin

import yaml
from msgspec import Struct

from common.clock import HOUR, MINUTE, SECOND, parse_duration
from common.model.redaction import CREDENTIALS, HARMLESS_HEADERS, QUERY_SECRET, shown_target
from common.model.spec import Assertion, MonitorRequest, Spec
from common.model.spec.auth import Login
from common.model.spec.keys import Key, keys_of, tag_of
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from common.model.spec.templates import PLACEHOLDER
from scheduler.config.channels import Channel
from scheduler.config.schema.bodies import is_ordinary
from scheduler.config.schema.kept import KeyPath, Secret, Secrets, parameter_of
from scheduler.config.sources.sets import SetMonitor
from scheduler.config.yaml.documents import INHERIT
from scheduler.config.yaml.section import VARIABLE

ADHOC_ID = "adhoc"
"""The id of a check that belongs to no monitor."""

_BODY_KEYS = ("body", "send")
_ONLY_VARIABLES = re.compile(rf"(Bearer |Basic |Token )?(\$\{{\w+\}}|{PLACEHOLDER.pattern})+")
_ENDS_IN_TEXT = re.compile(r"[^\n\x85\u2028\u2029]\n?\Z")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # A block that ends in a blank line would take in the blank lines of whatever is written after it.
    style = None if "\n" not in text else "|" if _ENDS_IN_TEXT.search(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(str, _text)


class _BlockDumper(_Dumper):
    pass


_BlockDumper.add_representer(
    dict, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data, flow_style=False)
)


def to_yaml(data: object, *, block: bool = False) -> str:
    """With `block`, each key has a line of its own, which is easier to edit."""
    dumper = _BlockDumper if block else _Dumper
    return yaml.dump(
        data, Dumper=dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )


def exact_duration(ms: int) -> str:
    units = ((HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (1, "ms"))
    return next(f"{ms // size}{unit}" for size, unit in units if ms % size == 0)


class Exported(NamedTuple):
    keys: dict[str, Any]
    """As a monitor file has them."""
    secrets: Secrets
    """What its new variables stand for."""


class _Placeholders:
    """Puts a `${NAME}` in the place of each secret of one monitor or channel."""

    def __init__(
        self, variables: Sequence[tuple[str, str]] = (), prefix: str = "", shown: Collection[KeyPath] = ()
    ) -> None:
        """`variables` are those that its file used, and `prefix` starts the name of each new one.

        The keys in `shown` are written out.
        """
        self._shown = shown
        self.secrets: dict[str, Secret] = {}
        self._prefix = prefix
        self._names = {value: name for name, value in variables if value}
        known = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, known), VARIABLE.pattern]), re.ASCII)

    def text(self, text: str) -> str:
        """Hides the values of variables, and keeps a literal `${X}` literal."""
        return self._pattern.sub(
            lambda match: f"${{{self._names[match[0]]}}}" if match[0] in self._names else f"${match[0]}", text
        )

    def _hide(self, secret: Secret, name: str) -> str:
        if _ONLY_VARIABLES.fullmatch(shown := self.text(secret.value)):
            return shown
        name = re.sub(r"\W|^(?=\d)", "_", self._prefix + name, flags=re.ASCII).upper()
        names = chain([name], (f"{name}_{n}" for n in count(2)))
        free = next(each for each in names if each not in self.secrets and each not in self._names.values())
        self.secrets[free] = secret
        return f"${{{free}}}"

    def _url(self, url: str, at: KeyPath) -> str:
        def hide_parameter(match: re.Match[str]) -> str:
            value = VARIABLE.sub(lambda found: found[0][1:] if found[1] else found[0], match[2])
            return match[1] + self._hide(Secret(at, value, parameter_of(match)), parameter_of(match))

        shown = QUERY_SECRET.sub(hide_parameter, self.text(url))
        written, real = CREDENTIALS.match(shown), CREDENTIALS.match(url)
        if not (written and real and real[2]):
            return shown
        hidden = self._hide(Secret(at, real[2], "@"), "URL_CREDENTIALS")
        return shown[: written.start(2)] + hidden + shown[written.end(2) :]

    def _headers(self, pairs: Sequence[tuple[str, str]], at: KeyPath) -> dict[str, Any]:
        headers: dict[str, list[str]] = {}
        for name, value in pairs:
            values = headers.setdefault(name, [])
            secret = Secret((*at, name, len(values)), value)
            harmless = not value or name.lower() in HARMLESS_HEADERS
            values.append(self.text(value) if harmless else self._hide(secret, name))
        return {name: values if len(values) > 1 else values[0] for name, values in headers.items()}

    def struct(self, struct: Struct, at: KeyPath = ()) -> dict[str, Any]:
        """A struct's fields as a monitor file spells them, without those that have their default."""
        if isinstance(struct, Assertion):
            return self._assertion(struct)
        kind = "" if isinstance(struct, MonitorRequest) else tag_of(type(struct))
        if isinstance(struct, Login) and not struct.password:
            return {
                "kind": kind,
                "username": self._hide(Secret((*at, "username"), struct.username), "API_KEY"),
            }
        return ({"kind": kind} if kind else {}) | {
            key.name: self._value(key, value, (*at, key.name))
            for key in keys_of(type(struct)).values()
            if (value := getattr(struct, key.attribute)) not in (key.default, {})
        }

    def _value(self, key: Key, value: Any, at: KeyPath) -> Any:
        if key.mark.holds == "headers":
            return self._headers(value, at)
        if isinstance(value, Struct):
            return self.struct(value, at)
        if isinstance(value, dict):
            return {name: self._value(key, item, (*at, name)) for name, item in value.items()}
        if isinstance(value, tuple | list):
            return [self._value(key, item, (*at, index)) for index, item in enumerate(value)]
        if key.mark.convert is parse_duration and value:
            return exact_duration(value)
        if value is None or isinstance(value, int | float) or get_origin(key.types[0]) is Literal:
            return value
        text = b64encode(value).decode() if isinstance(value, bytes) else str(value)
        if text and key.mark.holds == "secret" and at not in self._shown:
            return self._hide(Secret(at, text), re.sub("(?<=[a-z])(?=[A-Z])", "_", key.name))
        return self._url(text, at) if key.mark.holds == "url" else self.text(text)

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


def given(keys: dict[str, Any]) -> dict[str, Any]:
    """The mapping without what is unset. False and zero stay."""
    return {key: value for key, value in keys.items() if value not in (None, "", [], {})}


def _duration(ms: int | None, usual: int | None = None) -> str | None:
    return exact_duration(ms) if ms and ms != usual else None


def _spec_keys(spec: Spec, regions: Sequence[str], placeholders: _Placeholders) -> dict[str, Any]:
    usual, file_key, notice = keys_of(Spec), spec.request.file_key, spec.certificate_warning
    is_field, is_checked = file_key in keys_of(type(spec.request)), type(spec.request) is not HeartbeatRequest
    request = placeholders.struct(spec.request, () if is_field else (file_key,))
    return given(
        {
            "kind": spec.kind,
            "frequency": exact_duration(spec.interval) if is_checked else None,
            "regions": list(regions) if is_checked else None,
            "timeout": _duration(spec.timeout, usual["timeout"].default),
            "retry": None if spec.attempts == usual["attempts"].default else spec.attempts,
            "degradedAfter": _duration(spec.degraded_after),
            "certificateWarning": False if notice == 0 else _duration(notice),
            "workspaceId": placeholders.text(spec.workspace_id),
            file_key: request[file_key] if is_field else request,
            "assertions": [placeholders.struct(assertion) for assertion in spec.assertions],
            "openTelemetry": spec.telemetry and placeholders.struct(spec.telemetry, ("openTelemetry",)),
        }
    )


def export_monitor(monitor: SetMonitor) -> Exported:
    """Every key of a monitor that differs from its default."""
    placeholders, alert = _Placeholders(monitor.spec.secrets), monitor.alert
    text = placeholders.text

    def texts(items: Sequence[str]) -> list[str]:
        return list(map(text, items))

    rule = {
        "quorum": alert.quorum,
        "failures": alert.failures if alert.failures > 1 else None,
        "recoveries": alert.recoveries if alert.recoveries > 1 else None,
        "remindEvery": _duration(alert.remind_every),
        "escalate": [
            {"after": _duration(step.after), "notify": texts(step.notify)} for step in alert.escalate
        ],
    }
    keys = {
        "name": None if monitor.name == monitor.spec.id else text(monitor.name),
        "description": text(monitor.description),
        "active": None if monitor.active else False,
        **_spec_keys(monitor.spec, monitor.regions, placeholders),
        "notify": texts(monitor.notify),
        "alert": given(rule),
        "dependsOn": texts(monitor.depends_on),
        "hours": text(monitor.hours or ""),
        "maintenance": texts([name for name in monitor.calendars if name != monitor.hours]),
        "slo": monitor.slo,
        "tags": texts(monitor.tags),
        "public": monitor.public or None,
        "group": text(monitor.group),
    }
    return Exported(given(keys), placeholders.secrets)


def export_channel(channel: Channel) -> Exported:
    placeholders = _Placeholders()
    return Exported(placeholders.struct(channel), placeholders.secrets)


def id_for(target: str) -> str:
    """A monitor's id, from the host of what it checks. A path may hold a secret that nothing marks."""
    return re.sub(r"\W+", "-", re.sub(r"(?s)^[^/]*://|[/?#].*", "", target)).strip("-")[:60] or ADHOC_ID


def _id_in_file(spec: Spec, check_id: str) -> str:
    if spec.id != ADHOC_ID:
        return spec.id
    return id_for(shown_target(spec)) + (f"-{check_id[:6]}" if check_id else "")


def export_check(
    spec: Spec, regions: Sequence[str], check_id: str = "", shown: Collection[KeyPath] = ()
) -> Exported:
    """With a `check_id`, its variables have names that those of no other check have."""
    placeholders = _Placeholders(spec.secrets, f"{_id_in_file(spec, check_id)}_" if check_id else "", shown)
    keys = _spec_keys(spec, regions, placeholders)
    if check_id and spec.id == ADHOC_ID:
        # One attempt suits a check, but a monitor that kept to it would page for each lost packet.
        keys = given(keys | {"retry": spec.attempts if spec.attempts > 1 else None})
    return Exported(keys, placeholders.secrets)


def ordinary_bodies(secrets: Secrets) -> set[KeyPath]:
    """The keys of those that are hidden only because any body might hold a credential."""
    bodies = {
        each.path: each.value
        for each in secrets.values()
        if each.path[-1] in _BODY_KEYS and "headers" not in each.path
    }
    others = [each.value for each in secrets.values() if each.path not in bodies]
    return {path for path, body in bodies.items() if is_ordinary(body, others)}


def monitor_yaml(
    spec: Spec, regions: Sequence[str], check_id: str = "", shown: Collection[KeyPath] = ()
) -> str:
    """A YAML document for this spec, which shows no secret and loads once its variables are set.

    It may be a file of its own, or follow any other: even one whose last line is not ended.
    """
    keys, secrets = export_check(spec, regions, check_id, shown)
    needs = "".join(f"# Set {name} to the value that you gave.\n" for name in secrets)
    document = {"defaults": INHERIT, "monitors": {_id_in_file(spec, check_id): keys}}
    return f"\n---\n{needs}{to_yaml(document, block=True)}"
