"""One monitor, and the settings that it may inherit from `defaults`."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any

from common.clock import DAY, HOUR, MINUTE
from common.model.openstatus import as_sent
from common.model.packs import MAX_SPEC_BYTES, encode_spec
from common.model.spec import KINDS, MAX_ATTEMPTS, MAX_TIMEOUT, HttpRequest, MonitorRequest, Spec, Telemetry
from common.model.spec.keys import keys_of
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from scheduler.config.calendars import Calendar, Schedule
from scheduler.config.model import MAX_ESCALATIONS, AlertRule, Escalation, Monitor
from scheduler.config.problems import either
from scheduler.config.schema.assertions import read_assertion
from scheduler.config.schema.jobs import job_settings
from scheduler.config.schema.structs import read_fields, read_headers, read_struct
from scheduler.config.yaml import values
from scheduler.config.yaml.section import Section

Settings = dict[str, Any]
"""Values by their keys in the file, where None asks for the built-in default."""

_SPEC_FIELDS = {
    "frequency": "interval",
    "timeout": "timeout",
    "retry": "attempts",
    "degradedAfter": "degraded_after",
    "workspaceId": "workspace_id",
    "certificateWarning": "certificate_warning",
}
ZERO_IS_UNSET = ("retry", "timeout", "degradedAfter")
_OWN_KEYS = ("name", "description", "kind", "assertions", "dependsOn")
_count = values.whole(1, 1000)
_wait = values.duration(MINUTE, 30 * DAY)
ALERT_KEYS: dict[str, Callable[[str], int]] = {
    "quorum": _count,
    "failures": _count,
    "recoveries": _count,
    "remindEvery": _wait,
}
SCALAR_KEYS: dict[str, Callable[[str], object]] = {
    "frequency": values.frequency,
    "timeout": values.duration(1, MAX_TIMEOUT),
    "retry": values.whole(1, MAX_ATTEMPTS, "; it counts attempts in all, so 1 means no retry"),
    "degradedAfter": values.duration(1, MAX_TIMEOUT),
    "workspaceId": values.label,
    "active": values.boolean,
    "public": values.boolean,
    "certificateWarning": values.duration(HOUR, 3650 * DAY, or_false=True),
    "slo": values.percentage,
}
_SUSPICIOUS_TIMEOUT = 100
_shared_rule = lru_cache(AlertRule)


def _unique(items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _regions(section: Section) -> tuple[str, ...]:
    if isinstance(section.raw("regions"), str):
        return _unique(section.get("regions", lambda text: tuple(map(values.region, text.split(","))), ()))
    return _unique(section.each("regions", values.region))


def _telemetry(parent: Section) -> tuple[Telemetry | None, dict[str, str]] | None:
    """Read `openTelemetry`. The variables that it uses come too, for the monitors that inherit it to hide."""
    section = parent.mapping("openTelemetry")
    if section is None:
        return None
    section.allow(("endpoint", "headers"))
    secrets = parent.context.secrets = {}
    headers = read_headers(section, "headers")
    if not section.raw("endpoint"):
        if headers:
            section.problem("endpoint", "is required")
        return None
    endpoint = section.get("endpoint", values.web_url, "", "secret")
    return (section.build(Telemetry, endpoint, headers), secrets) if endpoint else None


class MonitorReader:
    """Reads monitors that may refer to these channels, calendars and other monitors."""

    def __init__(
        self, channels: Collection[str], calendars: Mapping[str, Calendar], monitors: Collection[str]
    ) -> None:
        self._calendars = calendars
        self._schedules: dict[tuple[str | None, frozenset[str]], Schedule] = {}
        self._monitor = values.reference("monitor", monitors)
        channel, calendar = values.reference("channel", channels), values.reference("calendar", calendars)
        self._channel = channel
        self._scalars = SCALAR_KEYS | {"hours": calendar}
        self._compound: dict[str, Callable[[Section], object]] = {
            "regions": _regions,
            "notify": lambda section: _unique(section.each("notify", channel)),
            "tags": lambda section: _unique(section.each("tags", values.label, "shown")),
            "group": lambda section: section.get("group", values.label, "", "shown"),
            "maintenance": lambda section: section.each("maintenance", calendar),
            "openTelemetry": _telemetry,
        }
        self._shared_keys = dict.fromkeys([*self._scalars, *self._compound, "alert"])
        self._kind = values.choice("a kind of monitor", KINDS)
        self._request_keys = dict.fromkeys(struct.file_key for struct in KINDS.values())
        self._keys = dict.fromkeys([*_OWN_KEYS, *self._request_keys, *self._shared_keys])

    def defaults(self, section: Section) -> Settings:
        section.allow(self._shared_keys)
        return self._settings(section)

    def _settings(self, section: Section, *, openstatus: bool = False) -> Settings:
        settings: Settings = {}
        for key, written in section.node.items():
            if key in self._scalars:
                if not (openstatus and written == "0" and key in ZERO_IS_UNSET):
                    settings[key] = section.get(key, self._scalars[key], None)
            elif key in self._compound:
                settings[key] = self._compound[key](section)
        if alert := section.mapping("alert"):
            alert.allow((*ALERT_KEYS, "escalate"))
            if "escalate" in alert.node:
                settings["alert.escalate"] = self._escalations(alert)
            for key in ALERT_KEYS.keys() & alert.node.keys():
                settings[f"alert.{key}"] = alert.get(key, ALERT_KEYS[key], None)
        elif "alert" in section.node:
            settings |= {f"alert.{key}": None for key in (*ALERT_KEYS, "escalate")}
        timeout = settings.get("timeout")
        if timeout and timeout < _SUSPICIOUS_TIMEOUT and section.node["timeout"].isdecimal():
            section.warn("timeout", f"a bare number is milliseconds; did you mean {timeout}s?")
        return settings

    def _escalations(self, alert: Section) -> tuple[Escalation, ...]:
        steps = []
        for step in alert.mappings("escalate"):
            step.allow(("after", "notify"), ("after", "notify"))
            steps.append(Escalation(step.get("after", _wait, 0), _unique(step.each("notify", self._channel))))
            if step.raw("notify") == []:
                step.problem("notify", "needs a channel")
        if len(steps) > MAX_ESCALATIONS:
            alert.problem("escalate", f"may have at most {MAX_ESCALATIONS} steps")
        return tuple(sorted(steps, key=lambda step: step.after))

    def read(
        self, id: str, section: Section, defaults: Settings, *, openstatus: bool = False
    ) -> Monitor | None:
        struct = KINDS.get("http" if section.raw("kind") is None else section.get("kind", self._kind, ""))
        section.allow(self._keys, (struct.file_key,) if struct else ())
        settings = defaults | self._settings(section, openstatus=openstatus)
        if struct is HeartbeatRequest:
            settings = job_settings(section, settings)
        telemetry, inherited = settings.get("openTelemetry") or (None, {})
        section.context.secrets = dict(inherited)
        request = self._request(section, struct, openstatus=openstatus) if struct else None
        spec = _spec(id, section, settings, request, telemetry)
        regions, quorum = settings.get("regions", ()), settings.get("alert.quorum")
        if quorum and regions and quorum > len(regions):
            alert = section.mapping("alert")
            place, key = (alert, "quorum") if alert and "quorum" in alert.node else (section, "regions")
            place.problem(key, f"a quorum of {quorum} can never be met by {len(regions)} region(s)")
        name = section.get("name", values.label, "", "shown")
        description = section.get("description", values.paragraph, "", "shown")
        depends_on = _unique(section.each("dependsOn", self._monitor))
        if spec is None:
            return None
        return Monitor(
            spec,
            name or id,
            regions,
            description,
            active=settings.get("active") is not False,
            public=bool(settings.get("public")),
            tags=settings.get("tags", ()),
            notify=settings.get("notify", ()),
            alert=_shared_rule(
                quorum,
                settings.get("alert.failures") or 1,
                settings.get("alert.recoveries") or 1,
                settings.get("alert.remindEvery"),
                settings.get("alert.escalate") or (),
            ),
            depends_on=depends_on,
            schedule=self._schedule(settings.get("hours"), settings.get("maintenance", ())),
            slo=settings.get("slo"),
            group=settings.get("group", ""),
        )

    def _request(
        self, monitor: Section, struct: type[MonitorRequest], *, openstatus: bool
    ) -> MonitorRequest | None:
        for key in self._request_keys:
            if key != struct.file_key and key in monitor.node:
                fix = f"set `kind: {key}`" if key in KINDS else f"this one takes {struct.file_key}"
                monitor.problem(key, f"belongs to another kind of monitor; {fix}")
        if struct.file_key in keys_of(struct):
            return read_fields(monitor, struct)
        section = monitor.mapping(struct.file_key)
        if section is None:
            return None
        if "host" in section.node and "url" not in section.node and monitor.raw("kind") is None:
            kinds = [kind for kind, each in KINDS.items() if "host" in keys_of(each)]
            monitor.problem("kind", f"is required for a request with a host: {either(kinds)}")
            return None
        request = read_struct(section, struct)
        return section.build(as_sent, request) if openstatus and isinstance(request, HttpRequest) else request

    def _schedule(self, hours: str | None, maintenance: tuple[str, ...]) -> Schedule | None:
        if hours is None and not maintenance:
            return None
        names = frozenset([*maintenance, hours] if hours else maintenance)
        if (hours, names) not in self._schedules:
            calendars = tuple(self._calendars[name] for name in sorted(names))
            self._schedules[hours, names] = Schedule(self._calendars[hours] if hours else None, calendars)
        return self._schedules[hours, names]


def _spec(
    id: str, section: Section, settings: Settings, request: MonitorRequest | None, telemetry: Telemetry | None
) -> Spec | None:
    assertions = tuple([found for item in section.mappings("assertions") if (found := read_assertion(item))])
    if request is None:
        return None
    fields = {field: settings[key] for key, field in _SPEC_FIELDS.items() if settings.get(key) is not None}
    # Longest first, so that hiding one value cannot leave the rest of a longer one that contains it.
    hidden = tuple(sorted(section.context.secrets.items(), key=lambda item: -len(item[1])))
    spec = section.build(
        Spec, id, request, assertions=assertions, telemetry=telemetry, secrets=hidden, **fields
    )
    if spec is None:
        return None
    try:
        size = len(encode_spec(spec))
    except UnicodeEncodeError:
        section.problem(None, "a value or variable of this monitor is not UTF-8 text")
        return None
    if size > MAX_SPEC_BYTES:
        section.problem(
            None, f"takes {size} bytes with its body and certificates; the limit is {MAX_SPEC_BYTES}"
        )
    if spec.degraded_after and spec.degraded_after >= spec.timeout:
        section.warn("degradedAfter", "is not below the timeout, so the monitor can never be degraded")
    return spec
