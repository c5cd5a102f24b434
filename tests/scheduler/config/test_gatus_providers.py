"""Imported providers, read by Apprise's own parser or delivered to a server on loopback."""

import json
from urllib.parse import unquote

import apprise
import pytest
from aiohttp import web

from scheduler.alerts.notify.channels import send, webhook
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.config.gatus import import_gatus
from scheduler.state.alert_types import Event
from tests.support.waiting import reserved_port

ODD = "s/e+c@r:e#t?&=%41"
PHONES = {"from": "+15550001111", "to": "+15550002222"}
MAIL = {"from": "a@a.example", "to": "b@a.example"}
WORKFLOW = "https://a.logic.azure.com:443/workflows/w1/triggers/manual/paths/invoke?api-version=1&sig=s1"
HOSTED = [
    (
        "ntfy",
        {"topic": "t", "token": ODD, "priority": "5"},
        {"token": ODD, "priority": "max", "host": "ntfy.sh"},
    ),
    (
        "pushover",
        {"application-token": "a1", "user-key": "u1", "priority": "1"},
        {"token": "a1", "user_key": "u1", "priority": 1},
    ),
    ("opsgenie", {"api-key": "k-1", "priority": "P2"}, {"apikey": "k-1", "priority": 2}),
    (
        "telegram",
        {"token": "12:a-b", "id": "-100", "topic-id": "7"},
        {"bot_token": "12:a-b", "targets": [(-100, 7)]},
    ),
    ("twilio", {"sid": "ACab", "token": "t1", **PHONES}, {"auth_token": "t1", "source": PHONES["from"]}),
    ("vonage", {"api-key": "k1", "api-secret": "s1", **PHONES}, {"secret": "s1", "targets": ["15550002222"]}),
    (
        "plivo",
        {"auth-id": "M" * 20, "auth-token": "t" * 40, **PHONES},
        {"token": "t" * 40, "targets": [PHONES["to"]]},
    ),
    (
        "messagebird",
        {"access-key": "k" * 25, "originator": "15550001111", "recipients": "15550002222"},
        {"targets": ["15550002222"]},
    ),
    ("sendgrid", {"api-key": "SG.a-b", **MAIL}, {"apikey": "SG.a-b", "from_email": "a@a.example"}),
    (
        "aws-ses",
        {"access-key-id": "AK", "secret-access-key": "a/b+c", "region": "eu-west-1", **MAIL},
        {"aws_secret_access_key": "a/b+c", "from_addr": "a@a.example", "targets": [(False, "b@a.example")]},
    ),
    ("line", {"channel-access-token": "a/b+c=", "user-ids": "U1"}, {"token": "a/b+c=", "targets": ["U1"]}),
    ("ifttt", {"webhook-key": "kEy", "event-name": "down"}, {"webhook_id": "kEy", "events": ["down"]}),
    ("ilert", {"integration-key": "il1Key"}, {"key": "il1Key"}),
    (
        "github",
        {"repository-url": "https://github.com/o/r", "token": "ghp_A"},
        {"token": "ghp_A", "repo": "r"},
    ),
    (
        "zulip",
        {
            "bot-email": "up-bot@shop.zulipchat.com",
            "bot-api-key": "k" * 32,
            "domain": "shop.zulipchat.com",
            "channel-id": "12",
        },
        {"botname": "up", "organization": "shop", "targets": ["12"]},
    ),
    (
        "webex",
        {"webhook-url": f"https://webexapis.com/v1/webhooks/incoming/{'Y2' * 50}"},
        {"token": "Y2" * 50},
    ),
    ("teams-workflows", {"webhook-url": WORKFLOW}, {"workflow": "w1", "signature": "s1"}),
    (
        "googlechat",
        {"webhook-url": "https://chat.googleapis.com/v1/spaces/S/messages?key=k&token=t%3D"},
        {"webhook_token": "t="},
    ),
]
SELF_HOSTED = [
    ("ntfy", "url", "", {"topic": "t1", "token": ODD}, ["POST /", f"Bearer {ODD}", '"t1"']),
    ("gotify", "server-url", "/push", {"token": ODD}, ["POST /push/message", ODD, '"priority": 5']),
    (
        "matrix",
        "server-url",
        "",
        {"access-token": ODD, "internal-room-id": "!r:a.test"},
        ["/rooms/!r:a.test/send/", f"Bearer {ODD}"],
    ),
    ("mattermost", "webhook-url", "/chat/hooks/t1", {"channel": "ops"}, ["POST /chat/hooks/t1", '"ops"']),
    ("rocketchat", "webhook-url", "/hooks/a1/b2", {}, ["POST /hooks/a1/b2"]),
    (
        "signal",
        "api-url",
        "",
        {"number": "+15550001111", "recipients": "+15550002222"},
        ["POST /v2/send", "+15550002222"],
    ),
    ("webex", "webhook-url", "/w", {}, ["POST /w", '"markdown"']),
    ("teams", "webhook-url", "/w", {}, ["POST /w", '"text"']),
    ("teams-workflows", "webhook-url", "/w", {}, ["POST /w", "AdaptiveCard"]),
    ("telegram", "api-url", "", {"token": "1:a", "id": "5"}, ["POST /bot1:a/sendMessage"]),
    ("homeassistant", "url", "", {"token": ODD}, ["POST /api/events/gatus_alert", '"triggered"']),
    ("splunk", "hec-url", "", {"hec-token": ODD}, ["POST /services/collector/event", f"Splunk {ODD}"]),
    ("incident-io", "url", "/e", {"auth-token": ODD}, ['"deduplication_key": "i1"', '"firing"']),
    (
        "custom",
        "url",
        "/[ENDPOINT_NAME]",
        {"body": "[ALERT_TRIGGERED_OR_RESOLVED] [RESULT_ERRORS]"},
        ["GET /Shop", "TRIGGERED got 503"],
    ),
]
HOOK = {"webhook-url": "https://hook.example/in"}
NEW_RELIC = {"insert-key": ODD, "account-id": "12"}
NAME = 'The "shop"'
# A provider and its settings; the URL and headers that it is sent; fields of the alert, and of the recovery.
TEMPLATES = [
    (
        "datadog",
        {"api-key": ODD, "site": "datadoghq.eu", "tags": "env:prod"},
        ("https://api.datadoghq.eu/api/v1/events", {"dd-api-key": ODD}),
        {
            "alert_type": "error",
            "source_type_name": "gatus",
            "tags": ["source:gatus", f"endpoint:{NAME}", "status:error", "group:core", "env:prod"],
        },
        {"alert_type": "success"},
    ),
    (
        "newrelic",
        NEW_RELIC,
        ("https://insights-collector.newrelic.com/v1/accounts/12/events", {"x-insert-key": ODD}),
        {"eventType": "GatusAlert", "alertStatus": "triggered", "endpoint": NAME, "group": "core"},
        {"alertStatus": "resolved"},
    ),
    (
        "splunk",
        {"hec-url": "https://hec.example", "hec-token": ODD},
        ("https://hec.example/services/collector/event", {"authorization": f"Splunk {ODD}"}),
        {"source": "gatus", "sourcetype": "gatus:alert"},
        {"source": "gatus"},
    ),
    (
        "gitlab",
        {**HOOK, "authorization-key": ODD, "environment-name": "prod", "monitoring-tool": "up"},
        (HOOK["webhook-url"], {"authorization": f"Bearer {ODD}"}),
        {"fingerprint": "i1", "service": NAME, "monitoring_tool": "up", "gitlab_environment_name": "prod"},
        {"fingerprint": "i1"},
    ),
    (
        "signl4",
        {"team-secret": "s1"},
        ("https://connect.signl4.com/webhook/s1", {}),
        {"X-S4-Status": "new", "X-S4-ExternalID": "i1", "X-S4-Service": NAME},
        {"X-S4-Status": "resolved", "X-S4-ExternalID": "i1"},
    ),
    (
        "squadcast",
        HOOK,
        (HOOK["webhook-url"], {}),
        {
            "status": "trigger",
            "event_id": "i1",
            "tags": {"endpoint": NAME, "group": "core", "source": "gatus"},
        },
        {"status": "resolve", "event_id": "i1"},
    ),
    (
        "n8n",
        {**HOOK, "title": "Uptime"},
        (HOOK["webhook-url"], {}),
        {"title": "Uptime", "endpoint_name": NAME, "endpoint_group": "core", "resolved": False},
        {"resolved": True},
    ),
    (
        "zapier",
        HOOK,
        (HOOK["webhook-url"], {}),
        {"alert_type": "triggered", "endpoint": NAME, "reason": "got 503"},
        {"alert_type": "resolved"},
    ),
]


@pytest.fixture(params=["written out", "in variables"])
def channel(request, write, read):
    def channel(kind, settings):
        fixed = ("repository-url", "bot-email", "body", "url" if kind == "custom" else "")
        hidden = [key for key in settings if request.param == "in variables" and key not in fixed]
        hidden = [key for key in hidden if not settings[key].startswith("https:")]
        env = {f"V{n}": settings[key] for n, key in enumerate(hidden)}
        written = settings | {key: f"${{V{n}}}" for n, key in enumerate(hidden)}
        endpoint = {"name": "a", "url": "icmp://a.example", "alerts": [{"type": kind}]}
        source = json.dumps({"alerting": {kind: written}, "endpoints": [endpoint]})
        text, notes = import_gatus(write(source, "gatus.yaml"))
        assert not [note for note in notes if note.startswith("left out")]
        return read(text, **env).channels[kind]

    return channel


@pytest.mark.parametrize(("kind", "settings", "expected"), HOSTED)
def test_apprise_reads_what_gatus_was_given(channel, kind, settings, expected):
    service = apprise.Apprise.instantiate(channel(kind, settings).url, suppress_exceptions=False)
    assert {name: getattr(service, name) for name in expected} == expected


@pytest.mark.parametrize(("kind", "key", "path", "settings", "expected"), SELF_HOSTED)
async def test_an_alert_arrives(channel, kind, key, path, settings, expected):
    seen = []

    async def handle(request):
        seen.append(
            f"{request.method} {unquote(request.raw_path)} {dict(request.headers)} {await request.text()}"
        )
        return web.json_response({"room_id": "!r:a.test", "user_id": "@u:a.test"})

    runner, port = web.ServerRunner(web.Server(handle)), reserved_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        event = Event("i1-down", "down", "down", "i1", "shop", "Shop", 0, 0, "got 503")
        converted = channel(kind, {key: f"http://127.0.0.1:{port}{path}", **settings})
        await send(converted, ChannelMessage([event], "", 0))
    finally:
        await runner.cleanup()
    assert [part for part in ["Shop", *expected] if part not in seen[-1]] == []


@pytest.mark.parametrize(("kind", "settings", "address", "firing", "resolved"), TEMPLATES)
async def test_a_template_has_the_fields_that_gatus_sent(
    channel, monkeypatch, kind, settings, address, firing, resolved
):
    sent = []

    async def request(url, body, headers, method):
        sent.append((method, url, headers, json.loads(body)))

    monkeypatch.setattr(webhook, "request", request)  # Some of these have a fixed host.
    converted = channel(kind, settings)
    for type, fields in (("down", firing), ("recovered", resolved)):
        event = Event(f"i1-{type}", type, "down", "i1", "shop", NAME, 0, 0, "got 503", tags=("core",))
        await send(converted, ChannelMessage([event], "", 0))
        method, url, headers, body = sent.pop()
        assert (method, url, headers["content-type"]) == ("POST", address[0], "application/json")
        assert address[1].items() <= headers.items()
        assert {name: body[name] for name in fields} == fields


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("newrelic", NEW_RELIC | {"region": "EU"}, "https://insights-collector.eu01.nr-data.net/"),
        ("newrelic", NEW_RELIC | {"region": "$R"}, "region: this cannot be a variable, and is taken as US"),
        (
            "gotify",
            {"server-url": "$U", "token": "t", "priority": "$P"},
            "priority: this cannot be a variable",
        ),
        ("email", {"host": "mx.example", "port": "$P", **MAIL}, "port: if the variable is 465"),
        ("custom", {"url": "https://a.example/[ENDPOINT_GROUP]"}, "extra-labels: its alerts give these"),
    ],
)
def test_a_setting_that_changes_where_alerts_go_is_kept_or_noted(write, kind, settings, expected):
    endpoint = {"url": "icmp://a.example", "extra-labels": {"env": "prod"}, "alerts": [{"type": kind}]}
    source = json.dumps({"alerting": {kind: settings}, "endpoints": [endpoint]})
    assert expected in import_gatus(write(source, "gatus.yaml"))[0]
