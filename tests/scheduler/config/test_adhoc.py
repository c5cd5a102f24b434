import pytest
import trustme
import yaml
from msgspec.structs import replace

from common.errors import BadInput
from common.model.spec import DnsRequest, HttpRequest, IcmpRequest, TcpRequest, Tls
from scheduler.config.schema.adhoc import monitor_from_mapping, spec_from_target
from scheduler.config.schema.export import export_check, monitor_yaml, ordinary_bodies
from scheduler.config.schema.load import load


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (" HTTP://a.example/$x?y=${Z} ", HttpRequest("http://a.example/$x?y=${Z}")),
        ("a.example", HttpRequest("https://a.example")),
        ("a.example/go?to=http://b", HttpRequest("https://a.example/go?to=http://b")),
        ("localhost:8080/health", HttpRequest("http://localhost:8080/health")),
        ("a.example:443/", HttpRequest("https://a.example:443/")),
        ("::1", HttpRequest("https://[::1]")),
        ("db.example:5432", TcpRequest("db.example", 5432)),
        ("[::1]:22", TcpRequest("::1", 22)),
        ("tcp://db.example:5432", TcpRequest("db.example", 5432)),
        ("tls://a.example:993", TcpRequest("a.example", 993, tls=Tls())),
        ("dns://a.example", DnsRequest("a.example")),
        (
            "dns://127.0.0.1:5353/a.example?type=mx,txt",
            DnsRequest("a.example", "127.0.0.1:5353", ("MX", "TXT")),
        ),
        ("dns://ns.example/192.0.2.1?type=ptr", DnsRequest("192.0.2.1", "ns.example", ("PTR",))),
        ("dns://a.example?resolver=ns.example:53&type=A", DnsRequest("a.example", "ns.example:53", ("A",))),
        ("tcp:5432", TcpRequest("tcp", 5432)),
        ("icmp://::1", IcmpRequest("::1")),
    ],
)
def test_a_target_and_its_way_back_to_a_file(read, target, expected):
    spec = spec_from_target(target)
    assert (spec.request, spec.attempts) == (expected, 1)
    [monitor] = read(monitor_yaml(spec, ["ams"]), need_regions=True).monitors.values()
    assert replace(monitor.spec, id=spec.id) == spec


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("", {}, "names no host"),
        ("ftp://a.example", {}, "not something that can be checked"),
        ("tcp://a.example", {}, "needs a port"),
        ("a.example:99999", {}, "malformed address or port"),
        ("http://[::1", {}, "malformed address or port"),
        ("dns://a.example?type=MZ", {}, "is not a record type"),
        ("dns://a.example?server=ns.example", {}, "only a type and a resolver"),
        ("dns://ns.example/a.example?resolver=other.example", {}, "one resolver"),
        *((slip, {}, "must be followed by ://") for slip in ("http:/a.example", "HTTPS:a.example", "wss//a")),
        ("icmp://a.example", {"proxy": "http://p.example"}, "takes no proxy"),
        ("a.example:22", {"method": "POST"}, "belong to HTTP"),
        ("a.example", {"timeout": "1h"}, "timeout: '1h' is not from 1ms to 5m"),
    ],
)
def test_a_wrong_target(target, options, cause):
    with pytest.raises(BadInput, match=cause):
        spec_from_target(target, **options)


def test_options():
    headers = (("Via", "a"), ("Via", "b"))
    spec = spec_from_target("a.example", headers=headers, body="x", timeout=900, verify=False, ip_version=6)
    assert spec.request == HttpRequest(
        "https://a.example", "POST", headers, "x", ip_version=6, tls=Tls(False)
    )
    assert spec.timeout == 900
    assert spec_from_target("a.example:22", proxy="http://p.example").request.proxy == "http://p.example"


def test_a_mapping_reaches_no_variable_or_file(write, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    request = {"url": "https://a.example/", "body": "${KEY} $${KEY}", "followRedirects": False}
    spec = monitor_from_mapping("a", {"request": request, "timeout": 1500, "name": None}).spec
    assert (spec.request.body, spec.request.follow_redirects, spec.timeout) == ("${KEY} $${KEY}", False, 1500)
    path = write(trustme.CA().cert_pem.bytes(), "ca.pem")
    with pytest.raises(BadInput, match=r"^request\.tls\.ca: the value is not PEM text$"):
        monitor_from_mapping("a", {"request": request | {"tls": {"ca": str(path)}}})


def test_a_wrong_mapping():
    nested = {}
    for _ in range(5000):
        nested = {"request": nested}
    for id, mapping, cause in [
        ("a", [], "is an object"),
        ("a\n", {}, "control"),
        ("a", nested, "levels deep"),
        ("a", {"reqest": {}}, "did you mean request"),
        ("a", {"request": {"url": "https://a.example/", "body": "\ud800"}}, "not UTF-8"),
    ]:
        with pytest.raises(BadInput, match=cause):
            monitor_from_mapping(id, mapping)


def test_copied_yaml_shows_no_secret_and_loads_back(read):
    text = """
        monitors:
          no:
            frequency: 90m
            timeout: 61001
            degradedAfter: 800
            request:
              url: https://me:hunter1@a.example/${PATH}?literal=$${X}
              method: PUT
              body: hunter2
              headers: {Authorization: "Bearer ${TOKEN}", X-Key: [hunter3, hunter4], Accept: "*/*"}
              tls: {verify: false}
            assertions:
              - {kind: jsonBody, path: $.a, compare: eq, target: "null"}
              - {kind: header, key: Via, compare: not_empty}
            openTelemetry: {endpoint: "https://otel.example/", headers: {X-Key: hunter5}}
    """
    env = {"PATH": "hunter6", "TOKEN": "hunter7"}
    spec = read(text, **env).monitors["no"].spec
    copied = monitor_yaml(spec, ["ams"])
    assert "hunter" not in copied
    assert yaml.safe_load(copied)["monitors"]["no"]["request"]["headers"] == {
        "Authorization": "Bearer ${TOKEN}",
        "X-Key": ["${X_KEY}", "${X_KEY_2}"],
        "Accept": "*/*",
    }
    env |= {"URL_CREDENTIALS": "me:hunter1", "BODY": "hunter2", "X_KEY": "hunter3", "X_KEY_2": "hunter4"}
    again = read(copied, **env, X_KEY_3="hunter5").monitors["no"].spec
    assert replace(again, secrets=()) == replace(spec, secrets=())


def test_a_url_that_is_one_variable_stays_one(read):
    spec = read("a: {request: {url: '${URL}'}}", URL="https://me:pw@a.example/token").monitors["a"].spec
    assert yaml.safe_load(monitor_yaml(spec, []))["monitors"]["a"]["request"] == {"url": "${URL}"}


ORDINARY = [
    '{"query": "lamp", "keyword": "a", "author": "b", "passengers": 2, "max_tokens": 5}',
    '{"orderId": "0b0e7c1e-52f1-4c58-9d0c-3f6d1a2b4c5d", "at": "2031-05-04T09:00:00Z"}',
    '{"shippingAddressLine2": "x", "query": "{ __typename }", "mail": "a@shop.example"}',
    '{"countryCode": "PT", "code": 200}',
    "name=lamp&delivery_instructions=by+the+door",
    "<ping><from>https://shop.example/health</from></ping>",
    "PING\r\n",
]
WITH_A_SECRET = [
    *(f'{{"{name}": "x"}}' for name in ("password", "apiKey", "APIKey", "X-API-KEY", "pwd", "pa\\u0073s")),
    *(f"a=1&{name}=x" for name in ("client_secret", "refresh_token", "sessionid", "user%5Bpass%5D", "code")),
    '{"tokens": ["x"]}',
    "<Password>x</Password>",
    "AUTH hunter2\r\n",
    '{"db": "postgres:\\/\\/me:hunter2@db.example"}',
    '{"a": "9f86d081884c7d659a2feaa0c55ad015"}',
    '{"a": "eyJhbGciOiJIUzI1NiJ9.e30.x"}',
    "0b0e7c1e-52f1-4c58-9d0c-3f6d1a2b4c5d",
    '{"again": "open-sesame"}',
]


@pytest.mark.parametrize("body", ORDINARY + WITH_A_SECRET)
def test_only_a_body_with_no_sign_of_a_credential_is_ordinary(body):
    spec = spec_from_target("a.example", body=body, headers=[("Authorization", "Bearer open-sesame")])
    shown = ordinary_bodies(export_check(spec, ()).secrets)
    request = yaml.safe_load(monitor_yaml(spec, [], shown=shown))["monitors"]["a-example"]["request"]
    assert request["body"] == (body if body in ORDINARY else "${BODY}")
    assert request["headers"] == {"Authorization": "${AUTHORIZATION}"}


def test_defaults_are_inherited_only_on_request_and_within_a_file(write):
    monitor = "monitors: {%s: {request: {url: 'https://a.example/'}}}\n"
    inherit = "---\ndefaults: inherit\n"
    write(f"defaults: {{retry: 7}}\n{monitor % 'a'}---\n{monitor % 'b'}{inherit}{monitor % 'c'}", "1.yaml")
    monitors = load(write(inherit + monitor % "d", "2.yaml").parent, {}).monitors
    assert {id: each.spec.attempts for id, each in monitors.items()} == {"a": 7, "b": 3, "c": 7, "d": 3}
