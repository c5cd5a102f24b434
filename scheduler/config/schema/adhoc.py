"""Monitors that come from a command line or a form instead of a file."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv6Address
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from common.errors import BadInput
from common.model.spec import KINDS, Spec
from common.model.spec.keys import keys_of
from scheduler.config.model import Monitor
from scheduler.config.problems import either
from scheduler.config.schema.export import ADHOC_ID, export_check
from scheduler.config.schema.kept import KeptSecrets, Secrets
from scheduler.config.schema.monitors import MonitorReader
from scheduler.config.yaml.section import Context, Section
from scheduler.config.yaml.tree import Map, from_data
from scheduler.config.yaml.values import BadValue, identifier


def address_examples() -> list[str]:
    """An example of each form of address that can be checked."""
    return [example for struct in KINDS.values() for example in struct.examples]


def _bad_target(problem: str) -> BadInput:
    return BadInput(f"the target {problem}; write it like {either(address_examples())}")


def monitor_from_mapping(id: str, mapping: Mapping[str, Any], secrets: Secrets | None = None) -> Monitor:
    """A monitor given with the file's keys. Raises InvalidConfig.

    Whoever sends one must not get at this machine, so no variable is expanded and no file is read.
    The exception is `secrets`, those of an earlier check, which the mapping may name as its export did.
    """
    context, node = Context(), from_data(mapping)
    if not isinstance(node, Map):
        raise BadInput("a monitor is an object with the keys of the monitor file")
    section = Section(context, "", node)
    try:
        identifier(id)
    except BadValue as refusal:
        raise BadInput(f"the monitor's id {refusal}") from None
    kept = KeptSecrets(secrets or {})
    if secrets is not None:
        kept.check_places(section)
        context.report.raise_any()
        context.env = kept.env
    monitor = MonitorReader((), {}, ()).read(id, section, {})
    context.report.raise_any()
    assert monitor is not None
    if secrets:
        monitor = replace(monitor, spec=structs.replace(monitor.spec, secrets=()))
        kept.check_still_hidden(export_check(monitor.spec, ()).secrets)
        context.report.raise_any()
    return monitor


def spec_from_target(
    target: str,
    *,
    id: str = ADHOC_ID,
    method: str = "",
    headers: Sequence[tuple[str, str]] = (),
    body: str = "",
    timeout: int | str | None = None,
    follow_redirects: bool = True,
    verify: bool = True,
    ip_version: int | None = None,
    proxy: str = "",
    assertions: Sequence[Mapping[str, Any]] = (),
) -> Spec:
    """One attempt at a URL, a name or `host:port`. Raises BadInput."""
    kind, request = read_address(target)
    keys = keys_of(KINDS[kind])
    repeated: dict[str, list[str]] = {}
    for name, value in headers:
        repeated.setdefault(name, []).append(value)
    given = {"method": method, "headers": repeated, "body": body}
    options: dict[str, object] = {key: value for key, value in given.items() if value}
    if not follow_redirects:
        options["followRedirects"] = False
    if options.keys() - keys.keys():
        raise BadInput(f"a method, headers, a body and redirects belong to HTTP, and this target is {kind}")
    if body and "method" in keys:
        options.setdefault("method", "POST")
    for name, given_value in (("ipVersion", ip_version), ("proxy", proxy)):
        if given_value and name not in keys:
            raise BadInput(f"a {kind} check takes no {name}")
        if given_value:
            options[name] = given_value
    # Without a URL, a `tls` mapping would also turn TLS on.
    if not verify and "tls" in keys and ("url" in request or "tls" in request):
        options["tls"] = {"verify": False}
    monitor = {"kind": kind, KINDS[kind].file_key: request | options, "retry": 1, "timeout": timeout}
    return monitor_from_mapping(id, monitor | {"assertions": [*assertions]}).spec


def read_address(target: str, scheme: str = "") -> tuple[str, dict[str, Any]]:
    """The kind of a target, and the keys of its request. `scheme` is for one with none. Raises BadInput."""
    target = target.strip()
    known = "|".join(re.escape(each) for struct in KINDS.values() for each in struct.schemes)
    # `tcp:5432` is a host and a port, but nobody who writes `http:/shop` means a host named http.
    if slip := re.match(rf"(?i)({known})(:(?!//|\d+(/|$))|;?//)", target):
        raise BadInput(f"the target's scheme must be followed by ://, as in {slip[1].lower()}://host")
    try:
        return _request(_with_scheme(target, scheme))
    except ValueError:
        raise _bad_target("has a malformed address or port") from None


def _with_scheme(target: str, usual: str) -> str:
    scheme, rest = (
        match.groups() if (match := re.match(r"(?s)([a-zA-Z][\w+.-]*)://(.*)", target)) else (usual, target)
    )
    with suppress(ValueError):
        rest = f"[{IPv6Address(rest)}]"
    if not scheme:
        parts = urlsplit(f"//{rest}")
        if parts.port is not None and rest == parts.netloc:
            scheme = "tcp"
        else:
            scheme = "https" if parts.port in (None, 443, 8443) else "http"
    return f"{scheme.lower()}://{rest}"


def _request(address: str) -> tuple[str, dict[str, Any]]:
    """The kind that takes this address, and the keys of its request."""
    parts = urlsplit(address)
    if not parts.hostname:
        raise _bad_target("names no host")
    for kind, struct in KINDS.items():
        if parts.scheme in struct.schemes and (request := struct.from_address(address)):
            return kind, request
    raise _bad_target("is not something that can be checked")
