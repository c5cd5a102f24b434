"""The JSON Schema and the loader agree."""

import copy
import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import trustme
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator

from farcheck.cli import main
from scheduler.config.json_schema import monitor_file_schema
from scheduler.config.problems import InvalidConfig
from scheduler.config.schema.load import load
from scheduler.config.yaml.section import Section

EVERY_KEY = yaml.safe_load((Path(__file__).parent / "every_key.yaml").read_text())
EXAMPLES = [path for path in (Path(__file__).parents[3] / "examples").glob("*.yaml") if path.stem != "gatus"]
SCHEMA = monitor_file_schema()
VALIDATOR = Draft7Validator(SCHEMA)
NAMED = ("monitors", "channels", "calendars")
PARTS = [(name, each) for name in NAMED for each in EVERY_KEY[name]]
PARTS += [(name,) for name in EVERY_KEY if name not in NAMED]
CHOSEN_BY_USERS = ("headers", "params", "hours", "exceptions", "capture")
ABSENT = object()


@pytest.fixture(scope="module")
def loads(tmp_path_factory):
    """Whether the loader takes a document. It may use names that it does not define."""
    folder, authority = tmp_path_factory.mktemp("schema"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.private_key_pem.write_to_path(folder / "key.pem")

    def loads(document, **env):
        filler = {"monitors": {"filler": {"request": {"url": "https://a.example"}}}}
        (folder / "m.yaml").write_text(json.dumps(filler | document))
        try:
            return bool(load(folder / "m.yaml", env, as_set=True))
        except InvalidConfig:
            return False

    return loads


def nodes(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nodes(inner, (*path, key))


def edits_of(part):
    """Each path within one part of the file, its value, and a function that gives the part with another."""
    whole = reduce(getitem, part, EVERY_KEY)
    document = reduce(lambda inner, key: {key: inner}, reversed(part), whole)
    for path, value in nodes(whole, part):

        def edited(new, path=path):
            changed = copy.deepcopy(document)
            parent = reduce(getitem, path[:-1], changed)
            if new is ABSENT:
                del parent[path[-1]]
            else:
                parent[path[-1]] = new
            return changed

        yield path, value, edited


def test_the_command_prints_a_valid_schema():
    printed = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    Draft7Validator.check_schema(printed)
    assert printed == SCHEMA


def test_each_mapping_has_the_keys_that_the_loader_allows(loads, monkeypatch):
    allowed, allow = set(), Section.allow

    def spy(self, keys, required=()):
        allowed.add(frozenset(keys))
        allow(self, keys, required)

    monkeypatch.setattr(Section, "allow", spy)
    assert loads(EVERY_KEY)
    assert VALIDATOR.is_valid(EVERY_KEY)
    closed = [node for _, node in nodes(SCHEMA) if isinstance(node, dict)]
    described = {
        frozenset(node["properties"]) for node in closed if node.get("additionalProperties") is False
    }
    assert allowed - described == {frozenset(["every", "at", "for"])}  # `on` depends on `every`.
    assert described <= allowed


@pytest.mark.parametrize("part", PARTS, ids=".".join)
def test_the_schema_passes_every_spelling_that_the_loader_takes(loads, part):
    taken = 0
    for path, value, edited in edits_of(part):
        others = [None, ABSENT]
        if isinstance(value, list):
            others += [value[0], []]
        elif not isinstance(value, dict):
            others += ["${VALUE}", str(value).swapcase(), [value]]
        for other in others:
            if loads(document := edited(other), VALUE=str(value)):
                taken += 1
                assert VALIDATOR.is_valid(document), (path, other)
    assert taken > 3


@pytest.mark.parametrize("part", PARTS, ids=".".join)
def test_both_refuse_an_unknown_key_and_a_mapping_in_the_place_of_a_value(loads, part):
    for path, value, edited in edits_of(part):
        if path[-1] not in CHOSEN_BY_USERS and not isinstance(value, list):
            document = edited((value if isinstance(value, dict) else {}) | {"surprise": {"a": 1}})
            assert (loads(document), VALIDATOR.is_valid(document)) == (False, False), path


@pytest.mark.parametrize(
    "monitor",
    [
        "{}",
        "{request: {}}",
        "{kind: smoke, request: {url: 'https://a.example'}}",
        "{kind: tcp, request: {url: 'https://a.example'}}",
        "{kind: tcp, request: {host: a.example, port: 65536}}",
        "{kind: tcp, request: {host: a.example, port: 25, starttls: gopher}}",
        "{kind: heartbeat, request: {url: 'https://a.example'}}",
        "{kind: icmp, request: {host: a.example}, assertions: [{kind: statusCode, compare: eq, target: 1}]}",
        "{request: {url: 'https://a.example', tls: true}}",
        "{request: {url: 'https://a.example', auth: {kind: oauth2, clientId: a}}}",
        "{request: {url: 'https://a.example'}, timeout: soon}",
        "{request: {url: 'https://a.example'}, retry: 0}",
        "{request: {url: 'https://a.example'}, public: maybe}",
        "{request: {url: 'https://a.example'}, slo: 0.999}",
        "{request: {url: 'https://a.example'}, assertions: [{kind: textBody, compare: has, target: a}]}",
        "{request: {url: 'https://a.example'}, assertions: [{kind: dnsRecord, key: A, compare: empty}]}",
    ],
)
def test_both_refuse_a_mistake(loads, monitor):
    document = {"monitors": {"a": yaml.safe_load(monitor)}}
    assert (loads(document), VALIDATOR.is_valid(document)) == (False, False)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_schema_passes_an_example(path):
    as_editors_read_it = path.read_text().replace(" on: ", ' "on": ')  # PyYAML takes `on` for true.
    VALIDATOR.validate(yaml.safe_load(as_editors_read_it))
