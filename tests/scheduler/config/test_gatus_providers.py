"""Imported providers, read by Apprise's own parser or delivered to a server on loopback."""

import json
from urllib.parse import unquote

import apprise
import pytest
from aiohttp import web

from scheduler.alerts.notify.channels import send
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
