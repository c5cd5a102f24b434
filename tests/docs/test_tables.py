"""Each reference table lists exactly what the code has."""

import re
from typing import get_args

import click
import msgspec
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from checker.api.metrics import checker_metrics
from checker.output.events_api import EventsApi
from checker.probes import Probes
from checker.service import Checker, CheckerSettings
from common.clock import wall_clock
from common.model.results import Row
from common.model.spec import KINDS
from common.model.spec.keys import keys_of
from common.model.spec.parts import AssertionKind, Comparator
from common.settings import ProbeSettings
from common.transports import TRANSPORTS
from farcheck.cli import main
from scheduler import conditions
from scheduler.config.channels import Channel
from scheduler.config.json_schema import monitor_file_schema
from scheduler.state.alert_types import Event
from tests.support.dashboard import MONITORS, open_site
from tests.support.manual import names, pairs, rows, spans

SCHEMA = monitor_file_schema()


def keys(definition):
    return set(SCHEMA["definitions"][definition]["properties"])


def fields(struct):
    return {field.encode_name for field in msgspec.structs.fields(struct)}


def commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


LISTS = [
    ("monitors.md", "Key", "Top level", set(SCHEMA["properties"])),
    ("monitors.md", "Key", "Monitors", keys("monitor")),
    ("monitors.md", "Key", "Calendars", keys("calendar")),
    ("monitors.md", "Key under `tls`", "", keys("Tls")),
    ("monitors.md", "Assertion", "", set(get_args(AssertionKind))),
    ("monitors.md", "Comparator", "", set(get_args(Comparator))),
    ("steps.md", "Key of a step", "", keys("Step")),
    ("steps.md", "Capture", "", keys("Capture")),
    ("heartbeats.md", "Key under `heartbeat`", "", keys("HeartbeatRequest")),
    (
        "alerting.md",
        "Key under `alert`",
        "",
        set(SCHEMA["definitions"]["monitor"]["properties"]["alert"]["properties"]),
    ),
    ("alerting.md", "Field", "The webhook", fields(Event) | {"url", "incidentUrl"}),
    ("operating.md", "Kind", "Health conditions", set(conditions.KINDS)),
    ("storage.md", "Columns", "", fields(Row)),
    ("transports.md", "Name", "", set(TRANSPORTS)),
]


@pytest.mark.parametrize(
    ("page", "title", "section", "actual"), LISTS, ids=[f"{each[0]}-{each[2] or each[1]}" for each in LISTS]
)
def test_a_list_of_names(page, title, section, actual):
    assert names(page, title, section) == actual


def test_the_keys_of_each_kind_of_request():
    requests = {kind: struct for kind, struct in KINDS.items() if struct.file_key == "request"}
    assert pairs("monitors.md", "Kind") == {
        (kind, key) for kind in requests for key in keys_of(requests[kind])
    }


def test_the_keys_of_each_scheme_of_authentication():
    schemes = {"basic": "BasicAuth", "digest": "DigestAuth", "oauth2": "OAuth2"}
    actual = {(kind, key) for kind, struct in schemes.items() for key in keys(struct) - {"kind"}}
    assert pairs("steps.md", "Scheme") == actual


def test_the_keys_of_each_channel():
    actual = {(struct.__struct_config__.tag, key) for struct in get_args(Channel) for key in keys_of(struct)}
    assert pairs("alerting.md", "Channel") == actual


def test_the_commands_and_their_options():
    documented = {
        re.match(r"[a-z -]+", usage)[0].strip(): set(spans(options))
        for usages, options, _ in rows("commands.md", "Command")
        for usage in spans(usages)
    }
    assert documented == {
        name: {max(p.opts, key=len) for p in command.params if isinstance(p, click.Option) and not p.envvar}
        for name, command in commands()
    }


def test_the_settings_and_their_defaults():
    table = rows("commands.md", "Setting") + rows("transports.md", "Setting")
    documented = {name: spans(default) for setting, default, _ in table for name in spans(setting)}
    settings = [p for _, command in commands() for p in command.params if p.envvar]
    assert set(documented) == {setting.envvar for setting in settings}
    for setting in settings:
        if setting.default and isinstance(setting.default, str):
            assert setting.default in documented[setting.envvar], setting.envvar


async def test_the_routes_and_their_roles(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        paths = (await site.api.get("/openapi.json")).json()["paths"]
    actual = {
        f"{method.upper()} {path}": route["security"][0]["dashboardToken"][0]
        if route["security"]
        else "public"
        for path, routes in paths.items()
        for method, route in routes.items()
    }
    assert {route: role for routes, role, _ in rows("api.md", "Route") for route in spans(routes)} == actual


def assert_metrics(families, *prefixes):
    documented = {}
    for prefix in prefixes:
        for metric in names("prometheus.md", f"After `{prefix}`"):
            name, *labels = re.findall(r"\w+", metric)
            documented[prefix + name] = set(labels)
    actual = {
        f.name + "_total" * (f.type == "counter"): f for f in families if f.name.startswith("farcheck_")
    }
    assert set(documented) == set(actual)
    for name, family in actual.items():
        for sample in family.samples:
            assert set(sample.labels) - {"monitor", "le"} == documented[name], name


async def test_the_metrics_of_the_scheduler(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        await site.report(**dict.fromkeys(yaml.safe_load(MONITORS)["monitors"], "success"))
        text = (await site.api.get(f"{site.url}/metrics")).text
    assert_metrics(text_string_to_metric_families(text), "farcheck_", "farcheck_monitor_")


async def test_the_metrics_of_a_checker():
    probes, sink = Probes(ProbeSettings()), EventsApi("http://127.0.0.1:9", "rows", "")
    checker = Checker(CheckerSettings("ams"), probes, sink, None, wall_clock)
    families = list(checker_metrics(checker, "other"))
    await probes.close()
    await sink.close()
    assert_metrics(families, "farcheck_checker_")
