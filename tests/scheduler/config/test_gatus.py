from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from common.errors import BadInput
from common.model.spec import (
    Assertion,
    DnsRequest,
    GrpcRequest,
    HttpRequest,
    IcmpRequest,
    TcpRequest,
    Tls,
    WebsocketRequest,
)
from common.model.spec.auth import OAuth2
from common.model.spec.kinds.steps import Capture
from scheduler.config.gatus import import_gatus
from scheduler.config.model import AlertRule, Escalation

EXAMPLE = Path(__file__).parents[3] / "examples/gatus.yaml"
PLAIN = {"name": "a", "url": "https://a.example/", "conditions": ["[STATUS] == 200"]}


@pytest.fixture
def convert(write, read):
    """The loaded result and the notes, for endpoints that differ from PLAIN as given."""

    def convert(*changes, env=(), **top):
        source = yaml.safe_dump({"endpoints": [PLAIN | change for change in changes], **top})
        text, notes = import_gatus(write(source, "gatus.yaml"))
        convert.text = text
        return read(text, **dict(env)), [note.partition("\n")[0] for note in notes]

    return convert


def test_the_example(read):
    text, notes = import_gatus(EXAMPLE)
    config = read(text, SLACK_URL="https://hooks.example/x", SHOP_TOKEN="t")
    assert list(config.monitors) == ["shop_basket", "shop_storefront", "orders-database", "name-server"]
    basket = config.monitors["shop_basket"]
    spec = basket.spec
    assert (spec.interval, spec.timeout, spec.attempts, spec.degraded_after) == (30_000, 10_000, 1, 400)
    assert (basket.tags, basket.notify, basket.alert) == (("shop",), ("slack",), AlertRule(None, 2, 2))
    assert basket.schedule.phase(1_798_934_400_000) == "maintenance"  # Sunday 2027-01-03 00:00 in Lisbon
    assert [note.partition(":")[0] for note in notes] == ["left out"] * 2 + ["changed"] + ["detail"] * 3
    assert (
        "  # left out: [DOMAIN_EXPIRATION] > 720h: "
        in text.partition("  shop_storefront:")[0].splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("endpoint", "expected"),
    [
        (
            {"url": "$BASE/$$x", "client": {"insecure": True, "ignore-redirect": True}},
            HttpRequest("https://b.example/$x", follow_redirects=False, tls=Tls(verify=False)),
        ),
        (
            {"method": "POST", "graphql": True, "body": '{ a(b: "[ENDPOINT_NAME]") }'},
            HttpRequest(
                PLAIN["url"],
                "POST",
                (("Content-Type", "application/json"),),
                '{"query": "{ a(b: \\"a\\") }"}',
            ),
        ),
        ({"url": "tls://[::1]:993", "conditions": []}, TcpRequest("::1", 993, tls=Tls())),
        (
            {"url": "tcp://a.example:${PORT}", "body": "PING", "conditions": ["[BODY] == pat(*PONG*)"]},
            TcpRequest("a.example", 6379, "PING", "PONG"),
        ),
        (
            {"url": "icmp://a.example", "client": {"network": "ip6"}, "conditions": []},
            IcmpRequest("a.example", 6),
        ),
        (
            {"url": "192.0.2.1:53", "dns": {"query-name": "a.example", "query-type": "MX"}, "conditions": []},
            DnsRequest("a.example", "192.0.2.1:53", ("MX",)),
        ),
        (
            {"url": "starttls://a.example:587", "client": {"insecure": True}, "conditions": []},
            TcpRequest("a.example", 587, tls=Tls(verify=False), starttls="smtp"),
        ),
        (
            {"url": "ssh://a.example", "conditions": ["[STATUS] == 0"]},
            TcpRequest("a.example", 22, expect="SSH-"),
        ),
        (
            {"url": "grpcs://a.example:443", "conditions": ["[BODY].status == SERVING"]},
            GrpcRequest("a.example", 443, tls=Tls()),
        ),
        (
            {"url": "wss://a.example/", "body": "hi", "conditions": []},
            WebsocketRequest("wss://a.example/", (("Origin", "http://localhost/"),), "hi"),
        ),
        (
            {
                "client": {
                    "proxy-url": "socks5://p.example:1080",
                    "oauth2": {
                        "token-url": "https://id.example/",
                        "client-id": "c",
                        "client-secret": "$PORT",
                        "scopes": ["a"],
                    },
                }
            },
            HttpRequest(
                PLAIN["url"],
                auth=OAuth2("https://id.example/", "c", "6379", ("a",)),
                proxy="socks5://p.example:1080",
            ),
        ),
    ],
)
def test_requests(convert, endpoint, expected):
    config, notes = convert(endpoint, env={"BASE": "https://b.example", "PORT": "6379"})
    assert config.monitors["a"].spec.request == expected
    assert all(note.startswith("detail") for note in notes)


@pytest.mark.parametrize(
    "endpoint",
    [
        {"url": "udp://a.example:53"},
        {"url": "tcp://a.example:http"},
        {"url": "192.0.2.1", "dns": {"query-name": "a.example", "query-type": "AXFR"}},
    ],
)
def test_an_endpoint_that_cannot_be_converted_spoils_no_other(convert, endpoint):
    config, [note] = convert({}, {"name": "b", **endpoint})
    assert list(config.monitors) == ["a"]
    assert note.startswith("left out: a whole monitor")
    assert "# left out: b: " in convert.text


def test_names_intervals_and_maintenance(convert):
    window = {"start": "01:00", "duration": "1h"}
    config, notes = convert(
        {"interval": "10s", "maintenance-windows": [window]},
        {"name": "A", "interval": "100s", "enabled": False, "client": {"proxy-url": "http://p.example"}},
        maintenance=window | {"start": "03:00"},
    )
    first, second = config.monitors.values()
    assert (first.spec.interval, second.spec.interval, second.id, second.active) == (
        30_000,
        120_000,
        "a.2",
        False,
    )
    hours = [3_600_000, 3 * 3_600_000]
    assert [first.schedule.phase(at) for at in hours] == ["maintenance", "maintenance"]
    assert [second.schedule.phase(at) for at in hours] == ["open", "maintenance"]
    assert len(notes) == 1


@pytest.mark.parametrize(
    "endpoint",
    [
        {"conditions": ["[DOMAIN_EXPIRATION] > 720h"]},
        {"conditions": ["[IP] == 192.0.2.1", "[RESPONSE_TIME] < 500"]},
        {"conditions": ["[BODY].a[*].b == 1"]},
        {"conditions": ["[CONNECTED] == false"]},
        {"client": {"tunnel": "bastion"}},
        {"url": "ssh://a.example", "ssh": {"username": "u"}, "conditions": ["[STATUS] == 0"]},
        {
            "url": "192.0.2.1",
            "dns": {"query-name": "a.example", "query-type": "A"},
            "conditions": ["[DNS_RCODE] == NXDOMAIN"],
        },
    ],
)
def test_a_monitor_that_lost_its_purpose_is_inactive(convert, endpoint):
    config, notes = convert(endpoint)
    assert not config.monitors["a"].active
    assert notes[0].startswith("inactive: ")
    assert "  # inactive: " in convert.text


@pytest.mark.parametrize(("limit", "days", "notes"), [("48h", "2", 0), ("36h", "2", 1), ("7d", "0", 1)])
def test_a_certificate(convert, limit, days, notes):
    config, found = convert({"conditions": ["[STATUS] == 200", f"[CERTIFICATE_EXPIRATION] > {limit}"]})
    assert (config.monitors["a"].spec.assertions[1], len(found)) == (
        Assertion("certificateDays", "gte", days),
        notes,
    )


def test_an_accent_gives_the_same_id_however_it_is_encoded(convert):
    assert list(convert({"name": "Cafe\u0301"})[0].monitors) == ["caf\u00e9"]


def test_notes_are_grouped(write):
    slow = [PLAIN | {"conditions": ["[STATUS] == 200", f"[RESPONSE_TIME] < {n}"]} for n in range(1, 51)]
    text, notes = import_gatus(write(yaml.safe_dump({"endpoints": [*slow, PLAIN | {"url": "udp://a:1"}]})))
    assert [note.partition(":")[0] for note in notes] == ["left out", "changed"]
    assert notes[1].endswith(" and 47 more")
    assert text.count("# changed: [RESPONSE_TIME]") == 50


def test_settings_may_be_variables(convert):
    endpoint = {
        "interval": "$EVERY",
        "enabled": "${ON}",
        "conditions": ["[STATUS] == $CODE"],
        "alerts": [{"type": "x", "failure-threshold": "$N"}],
    }
    monitor = convert(endpoint, env={"EVERY": "5m", "ON": "false", "CODE": "204", "N": "4"})[0].monitors["a"]
    assert (monitor.spec.interval, monitor.active, monitor.alert.failures) == (300_000, False, 4)
    assert monitor.spec.assertions == (Assertion("statusCode", "eq", "204"),)


def test_alerting(convert):
    email = {"from": "a@a.example", "password": "$P", "host": "m.example", "port": 465, "to": "b@a.example"}
    alerts = [
        {"type": "email", "failure-threshold": 5},
        {"type": "pagerduty", "minimum-reminder-interval": "1h", "description": "See the wiki"},
        {"type": "discord", "enabled": False},
    ]
    providers = {"email": email, "pagerduty": {"integration-key": "k" * 32}}
    config, _ = convert({"alerts": alerts}, alerting=providers, env={"P": "p@s/s"})
    mail, monitor = config.channels["email"], config.monitors["a"]
    assert (mail.url, mail.username, mail.password) == ("smtps://m.example:465", "a@a.example", "p@s/s")
    assert (monitor.notify, monitor.description) == (("pagerduty",), "See the wiki")
    assert monitor.alert == AlertRule(None, 3, 2, 3_600_000, (Escalation(120_000, ("email",)),))


def test_thresholds_outlast_a_provider_that_is_left_out(convert):
    provider = {"api-key": "hunter2", "default-alert": {"failure-threshold": 7, "success-threshold": 4}}
    config, notes = convert(
        {"alerts": [{"type": "clickup", "failure-threshold": 0}]}, alerting={"clickup": provider}
    )
    assert config.monitors["a"].alert == AlertRule(None, 7, 4)
    assert [note.partition(":")[0] for note in notes] == ["left out", "left out"]
    assert "hunter2" not in convert.text


def test_overrides_become_channels(convert):
    slack = {
        "webhook-url": "https://s.example/all",
        "overrides": [{"group": "db", "webhook-url": "https://s.example/db"}],
    }
    plain, own = (
        {"type": "slack"},
        {"type": "slack", "provider-override": {"webhook-url": "https://s.example/own"}},
    )
    endpoints = [
        {"group": group, "alerts": [alert]} for group in ("web", "db") for alert in (plain, plain, own)
    ]
    config, _ = convert(*endpoints, alerting={"slack": slack})
    ends = [config.channels[each.notify[0]].url.rpartition("/")[2] for each in config.monitors.values()]
    assert ends == ["all", "all", "own", "db", "db", "own"]
    assert len(config.channels) == 3


def test_a_suite(convert):
    login = PLAIN | {
        "url": "[CONTEXT].site.url/login",
        "store": {"user.id": "[BODY].data[0].id", "unused": "[STATUS]"},
    }
    use = {
        "name": "b",
        "url": "https://a.example/u/[CONTEXT].user.id",
        "conditions": ["[BODY].id == [CONTEXT].user.id"],
        "alerts": [{"type": "slack"}],
    }
    suite = {"name": "s", "context": {"site": {"url": "https://a.example"}}, "endpoints": [login, use]}
    monitor = convert(suites=[suite], alerting={"slack": {"webhook-url": "https://s.example/"}})[0].monitors[
        "s"
    ]
    first, second = monitor.spec.request.steps
    assert (first.request.url, first.capture) == (
        "https://a.example/login",
        {"user_id": Capture("$.data[0].id")},
    )
    assert second.request.url == "https://a.example/u/{{user_id}}"
    assert second.assertions[1] == Assertion("jsonBody", "eq", "{{user_id}}", "$.id")
    assert (monitor.spec.interval, monitor.spec.timeout, monitor.notify) == (600_000, 20_000, ("slack",))


def test_a_step_sends_its_own_braces_as_written(convert):
    body = '{"template": "Hello {{name}}"}'
    config, _ = convert(suites=[{"name": "s", "endpoints": [PLAIN | {"method": "POST", "body": body}]}])
    assert b64encode(body.encode()).decode() in convert.text
    assert config.monitors["s"].active


def test_monitors_that_end_alike_keep_their_own_keys(convert):
    other = {"conditions": ["[STATUS] == 201"]}
    config, _ = convert({}, {"name": "b", **other}, {"name": "c" * 80, "group": "g" * 80, "interval": "5m"})
    found = [(m.name[0], m.spec.interval, m.spec.assertions[0].target) for m in config.monitors.values()]
    assert found == [("a", 60_000, "200"), ("b", 60_000, "201"), ("c", 300_000, "200")]


@pytest.mark.parametrize("body", ["GET / HTTP/1.0\n\n", "\n", "PING\n", "a\n\u2028"])
def test_a_body_keeps_the_line_breaks_at_its_end(convert, body):
    config, _ = convert({"url": "tcp://a.example:80", "body": body, "conditions": []}, {"name": "b"})
    assert (config.monitors["a"].spec.request.send, list(config.monitors)) == (body, ["a", "b"])


def test_each_external_endpoint_gets_a_usable_token(convert):
    tokens = ["t" * 20, "short", "$T", "$T"]
    jobs = [{"name": "j", "token": token, "heartbeat": {"interval": "1h"}} for token in tokens]
    config, _ = convert(env={"T": "x"}, **{"external-endpoints": jobs})
    requests = [monitor.spec.request for monitor in config.monitors.values()]
    assert (requests[0].token, requests[0].every) == ("t" * 20, 3_600_000)
    assert len({request.token for request in requests}) == 4


def test_the_files_of_a_folder_are_merged(write, read):
    write("alerting: {slack: {default-alert: {failure-threshold: 5}}}", "gatus/a.yaml")
    write("alerting: {slack: {webhook-url: 'https://s.example/'}}", "gatus/b.yml")
    last = write(yaml.safe_dump({"endpoints": [PLAIN | {"alerts": [{"type": "slack"}]}]}), "gatus/c/d.yaml")
    monitor = read(import_gatus(last.parents[1])[0]).monitors["a"]
    assert (monitor.notify, monitor.alert.failures) == (("slack",), 5)


def test_what_is_not_a_gatus_file(write, tmp_path):
    with pytest.raises(BadInput, match="no Gatus endpoint"):
        import_gatus(write("monitors: {}"))
    with pytest.raises(BadInput, match="duplicate key"):
        import_gatus(write("endpoints: []\nendpoints: []"))
    with pytest.raises(BadInput, match="cannot be read"):
        import_gatus(tmp_path / "gone.yaml")
