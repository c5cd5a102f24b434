import gc

import pytest
import trustme

from common.model.packs import decode_spec, encode_spec
from common.model.spec import Assertion, DnsRequest, HttpRequest, Spec, TcpRequest, Tls
from scheduler.config.channels import Webhook
from scheduler.config.model import AlertRule
from scheduler.config.problems import InvalidConfig
from scheduler.config.schema.load import load

WEB = "request: {url: 'https://a.example/'}"
FULL = """
defaults: {frequency: 5m, regions: [ams, iad, syd], notify: [ops], alert: {failures: 2}}
channels:
  ops: {kind: webhook, url: "${HOOK}"}
monitors:
  api:
    name: Café API
    frequency: 30s
    timeout: 10s
    retry: 2
    degradedAfter: 800
    request:
      url: https://a.example/health
      headers: {Authorization: "Bearer ${TOKEN}", Via: [a, b]}
      followRedirects: false
    assertions:
      - {kind: statusCode, compare: eq, target: 200}
      - {kind: jsonBody, path: $.depth, compare: lt, target: 100}
    alert: {quorum: 2, remindEvery: 1h}
    dependsOn: db
  db: {kind: tcp, request: {host: db.example, port: 5432, tls: true}, notify: []}
  mail: {kind: dns, request: {host: a.example, records: [mx]}, frequency: null, alert: null}
"""
ENV = {"HOOK": "https://hook.example/x", "TOKEN": "s3cret", "UNUSED": "x"}


def test_a_full_file(read):
    config = read(FULL, **ENV)
    api, db, mail = config.monitors.values()
    headers = (("Authorization", "Bearer s3cret"), ("Via", "a"), ("Via", "b"))
    assert api.spec == Spec(
        "api",
        HttpRequest("https://a.example/health", headers=headers, follow_redirects=False),
        interval=30_000,
        timeout=10_000,
        attempts=2,
        degraded_after=800,
        assertions=(Assertion("statusCode", "eq", "200"), Assertion("jsonBody", "lt", "100", "$.depth")),
        secrets=(("TOKEN", "s3cret"),),
    )
    assert (api.name, api.notify, api.depends_on) == ("Café API", ("ops",), ("db",))
    assert api.alert == AlertRule(quorum=2, failures=2, remind_every=3_600_000)
    assert db.spec == Spec("db", TcpRequest("db.example", 5432, tls=Tls()), interval=300_000)
    assert (db.name, db.notify, db.active, db.public) == ("db", (), True, False)
    assert mail.spec == Spec("mail", DnsRequest("a.example", records=("MX",)))
    assert (db.alert, mail.alert) == (AlertRule(failures=2), AlertRule())
    assert config.channels == {"ops": Webhook("https://hook.example/x")}
    assert (config.regions, config.fleet_notify, config.warnings) == (["ams", "iad", "syd"], ("ops",), ())
    assert all(decode_spec(encode_spec(m.spec)) == m.spec for m in config.monitors.values())
    assert gc.isenabled()


@pytest.mark.parametrize(
    "saved",
    [
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        FULL.replace("\n", "\r\n").encode(),
        f"---{FULL}...\n".encode(),
        FULL.replace("monitors:", "---\nmonitors:").encode(),
        FULL.replace("200", '"200"').replace("5432", "'5432'").replace("false", "No").encode(),
        FULL.replace("statusCode", "status_code").replace("tcp", "TCP").replace("10s", "10 S").encode(),
        FULL.replace("[ams, iad, syd]", "'ams, iad, syd, ams'").encode(),
    ],
)
def test_however_it_was_saved(read, saved):
    assert read(saved, **ENV) == read(FULL, **ENV)


def test_yaml_makes_no_guesses(read):
    config = read("""
        monitors:
          no:
            name: on
            regions: [no, 007]
            request: {url: "https://a.example/", method: post, body: 1.10, headers: {X-At: 22:30, X-Empty: }}
            assertions:
              - {kind: textBody, compare: contains, target: 0200}
              - {kind: jsonBody, path: $.error, compare: eq, target: null}
    """)
    monitor = config.monitors["no"]
    assert (monitor.name, monitor.regions) == ("on", ("no", "007"))
    headers = (("X-At", "22:30"), ("X-Empty", ""))
    assert monitor.spec.request == HttpRequest("https://a.example/", "POST", headers, "1.10")
    assert [assertion.target for assertion in monitor.spec.assertions] == ["0200", "null"]


def test_anchors_and_merges(read):
    spec = (
        read(f"""
        x-slow: &slow {{timeout: 20s, retry: 5}}
        x-web: &web {{retry: 4, frequency: 5m, {WEB}}}
        monitors:
          a: {{frequency: 2m, <<: [*slow, *web]}}
    """)
        .monitors["a"]
        .spec
    )
    assert (spec.interval, spec.timeout, spec.attempts) == (120_000, 20_000, 5)


def test_only_the_braced_form_expands(read):
    text = """
        monitors:
          a:
            request:
              url: http://a.example/items/$count?$filter=x
              body: pa$word $$ $${count} ${OUTER}
              headers: {$Key: "${SHORT}"}
    """
    spec = read(text, count="1", filter="2", word="3", SHORT="ab", OUTER="${SHORT}").monitors["a"].spec
    assert spec.request.url == "http://a.example/items/$count?$filter=x"
    assert spec.request.body == "pa$word $$ ${count} ${SHORT}"
    assert spec.secrets == (("OUTER", "${SHORT}"), ("SHORT", "ab"))


def test_secrets_belong_to_the_monitors_that_use_them(read):
    text = f"""
        defaults:
          timeout: ${{WAIT}}
          openTelemetry: {{endpoint: "https://otel.example/", headers: {{Key: "${{OTEL}}"}}}}
        monitors:
          a: {{request: {{url: "https://a.example/${{PATH}}${{BLANK}}"}}}}
          b: {{{WEB}, name: "B ${{PATH}}"}}
          c: {{{WEB}, openTelemetry: {{}}}}
    """
    config = read(text, WAIT="5s", OTEL="key", PATH="hidden", BLANK="")
    assert [dict(m.spec.secrets) for m in config.monitors.values()] == [
        {"PATH": "hidden", "OTEL": "key"},
        {"OTEL": "key"},
        {},
    ]
    assert config.monitors["b"].name == "B ${PATH}"
    assert [warning.split(": ", 2)[2] for warning in config.warnings] == [
        "the environment variable BLANK is empty",
        "${PATH} is left as written, because this text is shown to people",
    ]


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("timeout: 10", "did you mean 10s?"),
        ("timeout: 1s, degradedAfter: 2s", "can never be degraded"),
        ("assertions: {kind: textBody, key: a, compare: empty}", "means nothing in a textBody assertion"),
        ("workspaceId: '${A:-b}'", "only the exact form ${NAME} expands"),
    ],
)
def test_likely_mistakes_are_warned_of(read, keys, warning):
    [found] = read(f"monitors: {{a: {{{WEB}, {keys}}}}}").warnings
    assert warning in found


def test_certificates_are_inline_or_beside_the_file(write, tmp_path):
    authority = trustme.CA()
    client = authority.issue_cert("client.example")
    ca, key = authority.cert_pem.bytes(), client.private_key_pem.bytes()
    write(ca, "team/ca.pem")
    write(key, "keys/client.key")
    tls = "{ca: ca.pem, clientCert: '${CERT}', clientKey: ../keys/client.key}"
    write(f"monitors: {{a: {{request: {{url: 'https://a.example/', tls: {tls}}}}}}}", "team/a.yaml")
    certificate = client.cert_chain_pems[0].bytes().decode()
    request = load(tmp_path, {"CERT": certificate}).monitors["a"].spec.request
    assert request.tls == Tls(ca=ca.decode(), client_cert=certificate, client_key=key.decode())


def test_openstatus_conventions_hold_only_in_its_files(read):
    monitors = """
          "17":
            retry: 3
            request: {url: "https://a.example/", method: POST, body: "{}"}
            openTelemetry: {}
          monitors:
            request:
              url: https://a.example/
              method: POST
              headers: {Content-Type: application/octet-stream}
              body: data:image/png;base64,AAH/
    """
    json, image = read(monitors.replace("retry: 3", "retry: 0")).monitors.values()
    assert (json.id, json.spec.attempts) == ("17", 3)
    assert json.spec.request.headers == (("Content-Type", "application/json"),)
    assert (image.spec.request.body, image.spec.request.binary_body) == ("", b"\x00\x01\xff")
    json, image = read(f"        monitors:{monitors}").monitors.values()
    assert (json.spec.request.headers, image.spec.request.body) == ((), "data:image/png;base64,AAH/")


def test_a_folder_shares_the_defaults_of_files_without_monitors(write, tmp_path):
    write("defaults: {regions: [ams], retry: 5}\nchannels: {ops: {kind: webhook, url: 'https://h.example/'}}")
    write(f"defaults: {{retry: 2}}\nmonitors: {{a: {{{WEB}, notify: ops, dependsOn: b}}}}", "a.yml")
    write(f"b: {{{WEB}}}", "team/openstatus.yaml")
    write("# nothing here yet", "later.yaml")
    for ignored in (".draft.yaml", "a.yml~", ".git/x.yaml", "notes.txt"):
        write("{", ignored)
    (tmp_path / "team/loop").symlink_to(tmp_path)
    config = load(tmp_path, {}, need_regions=True)
    assert {id: (m.spec.attempts, m.regions) for id, m in config.monitors.items()} == {
        "a": (2, ("ams",)),
        "b": (5, ("ams",)),
    }
    assert config.fleet_notify == ("ops",)


def test_a_folder_defines_each_thing_once(write, tmp_path):
    for name in "ab":
        write(f"monitors:\n  web: {{{WEB}}}\nstatusPage: {{title: x}}", f"{name}.yaml")
        write("defaults: {retry: 2}", f"shared-{name}.yaml")
    with pytest.raises(InvalidConfig) as caught:
        load(tmp_path, {})
    assert str(caught.value).replace(f"{tmp_path}/", "").splitlines() == [
        "b.yaml:2: monitors.web: is already defined at a.yaml:2",
        "b.yaml:3: statusPage: is already defined at a.yaml:3",
        "shared-b.yaml:1: defaults.retry: is already defined at shared-a.yaml:1",
    ]


@pytest.mark.parametrize(
    ("keys", "told"),
    [("", ("a", "b")), ("defaults: {notify: b}", ("b",)), ("defaults: {notify: b}\nfleet: {notify: []}", ())],
)
def test_who_hears_of_the_fleet(read, keys, told):
    channels = "channels: {a: &hook {kind: webhook, url: 'https://h.example/'}, b: *hook}"
    assert read(f"{channels}\nmonitors: {{}}\n{keys}").fleet_notify == told


def test_a_long_chain_of_dependencies(read):
    chain = "".join(f"  m{n}: {{{WEB}, dependsOn: m{n + 1}}}\n" for n in range(3000))
    assert len(read(f"monitors:\n{chain}  m3000: {{{WEB}}}").monitors) == 3001


@pytest.mark.parametrize(("key", "warns"), [("k" * 32, False), ("k" * 20, True)])
def test_a_routing_key_of_the_wrong_length_gets_a_warning(tmp_path, key, warns):
    file = tmp_path / "monitors.yaml"
    monitors = "monitors: {m: {notify: [p], request: {url: 'http://a.test/'}}}"
    file.write_text(f"channels: {{p: {{kind: pagerduty, routingKey: {key}}}}}\n{monitors}")
    warnings = "".join(load(file, {}).warnings)
    assert ("32 characters" in warnings, key in warnings) == (warns, False)
