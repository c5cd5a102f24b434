"""A kind of monitor is one struct and one probe, and what it does not mark stays secret."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import Annotated

import pytest
import trustme
import yaml
from msgspec import field
from msgspec.structs import replace

from common.clock import parse_duration
from common.model.redaction import redact, shown_target
from common.model.spec import KINDS, Assertion, HttpRequest, MonitorRequest, Spec, Tls
from common.model.spec.keys import Host, Mark, Port, Public, UrlText, Wire
from scheduler.config.schema.adhoc import address_examples, spec_from_target
from scheduler.config.schema.export import export_check, monitor_yaml
from scheduler.web.pages.check_form import CheckForm, typed_for_check
from tests.support.targets import HttpTarget, response

ROOT = Path(__file__).parents[3]


class Password(Wire, frozen=True, tag_field="kind", tag="password"):
    user: Public
    password: str


class Token(Wire, frozen=True, tag_field="kind", tag="token"):
    token: str


class QueueRequest(MonitorRequest, frozen=True, tag="queue"):
    schemes = ("queue",)
    examples = ("queue://host:5672",)

    host: Host
    port: Port
    name: Public = ""
    api_key: str = ""
    frame: bytes = b""
    scopes: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    proxy: UrlText = ""
    auth: Password | Token | None = None
    wait: Annotated[int, Mark(convert=parse_duration, what="a duration")] = 0


class Visit(Wire, frozen=True):
    request: HttpRequest
    assertions: tuple[Assertion, ...] = ()


class TourRequest(MonitorRequest, frozen=True, tag="tour"):
    file_key = "visits"

    visits: tuple[Visit, ...]


@pytest.fixture(autouse=True)
def _kinds(monkeypatch):
    monkeypatch.setitem(KINDS, "queue", QueueRequest)
    monkeypatch.setitem(KINDS, "tour", TourRequest)


QUEUE = """
    monitors:
      a:
        kind: queue
        request:
          host: q.example
          port: 5672
          name: orders
          apiKey: hunter1
          frame: aHVudGVyMg==
          scopes: [hunter3]
          labels: {team: hunter4}
          proxy: socks5://me:hunter5@proxy.example:1080
          auth: {kind: password, user: probe, password: hunter6}
          wait: 2s
"""


def test_results_hide_every_text_that_is_not_marked(read):
    spec = read(QUEUE).monitors["a"].spec
    assert (spec.request.auth, spec.request.wait) == (Password("probe", "hunter6"), 2000)
    for number in range(1, 7):
        assert redact(spec, f"got hunter{number}") == "got [redacted]"
    assert redact(spec, "probe orders q.example proxy.example") == "probe orders q.example proxy.example"
    assert shown_target(spec) == "q.example:5672"


def test_an_export_hides_every_text_that_is_not_marked_and_loads_back(read):
    spec = read(QUEUE).monitors["a"].spec
    copied = monitor_yaml(spec, [])
    assert yaml.safe_load(copied)["monitors"]["a"]["request"] == {
        "host": "q.example",
        "port": 5672,
        "name": "orders",
        "apiKey": "${API_KEY}",
        "frame": "${FRAME}",
        "scopes": ["${SCOPES}"],
        "labels": {"team": "${LABELS}"},
        "proxy": "socks5://${URL_CREDENTIALS}@proxy.example:1080",
        "auth": {"kind": "password", "user": "probe", "password": "${PASSWORD}"},
        "wait": "2s",
    }
    env = {"API_KEY": "hunter1", "FRAME": "aHVudGVyMg==", "SCOPES": "hunter3", "LABELS": "hunter4"}
    again = read(copied, **env, URL_CREDENTIALS="me:hunter5", PASSWORD="hunter6").monitors["a"].spec
    assert replace(again, secrets=()) == spec


def test_a_new_kind_gets_its_fields_in_the_check_form(read):
    tour = "a: {kind: tour, visits: [{request: {url: 'https://a.example/', headers: {X-Key: hunter1}}}]}"
    for text in (QUEUE, tour):
        spec = replace(read(text).monitors["a"].spec, id="adhoc", attempts=1)
        keys, secrets = export_check(spec, [], "c0ffee")
        assert CheckForm(typed_for_check(keys)).spec(secrets) == spec


def test_an_address_that_is_not_marked_is_not_the_target():
    class Careless(MonitorRequest, frozen=True, tag="careless"):
        url: str

    spec = Spec("adhoc", Careless("https://hunter1.example/"))
    assert shown_target(spec) == ""
    assert "hunter" not in monitor_yaml(spec, [])


def test_a_private_key_beside_its_certificate_is_not_exported():
    both = trustme.CA().issue_cert("a.example").private_key_and_cert_chain_pem.bytes().decode()
    copied = monitor_yaml(Spec("a", HttpRequest("https://a.example/", tls=Tls(client_cert=both))), [])
    assert yaml.safe_load(copied)["monitors"]["a"]["request"]["tls"] == {"clientCert": "${CLIENT_CERT}"}


def test_a_kind_may_list_requests_under_a_key_of_its_own(read):
    text = """
        monitors:
          a:
            kind: tour
            visits:
              - request: {url: "https://a.example/", headers: {X-Key: hunter1}}
                assertions: [{kind: jsonBody, path: $.a, compare: not_empty}]
    """
    spec = read(text).monitors["a"].spec
    assert redact(spec, "got hunter1") == "got [redacted]"
    copied = monitor_yaml(spec, [])
    assert "hunter" not in copied
    assert read(copied, X_KEY="hunter1").monitors["a"].spec.request == spec.request


@pytest.mark.parametrize(
    ("monitor", "message"),
    [
        ("kind: tour", "visits: is required"),
        ("kind: tour, visits: [{request: {}}]", "visits[0].request.url: is required"),
        ("request: {url: 'https://a.example'}, visits: []", "visits: belongs to another kind of monitor"),
        ("kind: queue, request: {host: q, port: 0}", "request.port: '0' is not a whole number from 1"),
        ("kind: queue, request: {host: q, port: 1, apikey: x}", "request.apikey: did you mean apiKey?"),
        ("kind: queue, request: {host: q, port: 1, wait: x}", "request.wait: 'x' is not a duration"),
        ("kind: queue, request: {host: q, port: 1, auth: {}}", "request.auth.kind: is required: one of pass"),
    ],
)
def test_a_new_kind_is_validated(problems, monitor, message):
    [found] = problems(f"monitors: {{a: {{{monitor}}}}}")
    assert found.startswith(f"1: monitors.a.{message}")


def test_a_new_kind_has_its_address():
    assert spec_from_target("queue://q.example:1").request == QueueRequest("q.example", 1)
    assert "queue://host:5672" in address_examples()


STRUCT = """
    from common.model.spec.keys import Host, Port
    from common.model.spec.request import MonitorRequest


    class GreetRequest(MonitorRequest, frozen=True, tag="greet"):
        schemes = ("greet",)

        host: Host
        port: Port
        word: str = "hello"
"""
PROBE = """
    from contextlib import closing

    from checker.measurement import Failure
    from checker.net.connector import Destination


    class GreetProbe:
        def __init__(self, connector):
            self._connector = connector

        async def measure(self, spec, stopwatch, measurement):
            to = Destination(spec.request.host, spec.request.port, None)
            with closing(await self._connector.open(stopwatch, measurement, to)) as stream:
                stream.send(f"GET /{spec.request.word} HTTP/1.0\\r\\n\\r\\n".encode(), awaited=True)
                reply = bytes(await stream.receive(4096)).decode()
            if not reply.startswith("HTTP/1.1 200"):
                raise Failure(f"{spec.request.word} was refused")
"""
THROUGH_A_PACK = """
    from common.model.packs import decode_spec, encode_spec
    from scheduler.config.schema.adhoc import spec_from_target

    spec = spec_from_target("greet://a.example:1")
    assert decode_spec(encode_spec(spec)) == spec
"""


def test_two_new_files_make_a_kind_that_runs(tmp_path, write):
    for package in ("checker", "common", "farcheck", "scheduler"):
        shutil.copytree(ROOT / package, tmp_path / package)
    write(STRUCT, "common/model/spec/kinds/greet.py")
    write(PROBE, "checker/probes/greet.py")

    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert not done.stderr or done.stdout, done.stderr
        return done.stdout and json.loads(done.stdout)

    python("-c", dedent(THROUGH_A_PACK))
    with HttpTarget(lambda request: response(200 if request.path == "/hello" else 403)) as target:
        row = python("-m", "farcheck", "check", "--json", f"greet://127.0.0.1:{target.port}")
        assert (row["jobType"], row["requestStatus"]) == ("greet", "success")
        write(
            f"a: {{kind: greet, retry: 1, request: {{host: 127.0.0.1, port: {target.port}, word: hunter1}}}}"
        )
        row = python("-m", "farcheck", "run", "--json", "monitors.yaml")
        assert (row["url"], row["message"]) == (f"127.0.0.1:{target.port}", "[redacted] was refused")
