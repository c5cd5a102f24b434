import json
import re
import ssl
from base64 import b64encode
from email import message_from_bytes, policy

import httpx
import pytest
import trustme
from aiohttp import web
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from common.clock import wall_clock
from common.errors import Unavailable
from scheduler.alerts.notify.channels import send, send_test
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.config.channels import Apprise, Discord, Email, PagerDuty, Slack, Webhook
from scheduler.state.alert_types import Finding, Notice
from tests.support.alerting import HOOK, PUBLIC_URL, START
from tests.support.waiting import reserved_port

MARKUP = (
    "<!channel> <@U1> @everyone [click](https://evil.test) *b* \u202e\r\nBcc: x@evil.test =?utf-8?q?=0A?="
)
LINK = "https://status.test/incidents/id0"


def message(count=1, name="Shop API", cause="got 503", findings=1):
    seen = (*[Finding(("ams", "iad"), "error", cause)] * findings, Finding(("syd",), "success"))
    notices = [Notice(f"id{n}", "down", "api", name, START, cause, (), START) for n in range(count)]
    return ChannelMessage([notice.alert(seen) for notice in notices], PUBLIC_URL, wall_clock())


WORST = [message(count, "&*" * 500, "<_" * 500, findings=30) for count in (1, 5, 5000)]


@pytest.fixture
def post(respx_mock):
    route = respx_mock.post(url__startswith=HOOK).respond(200)

    async def post(channel, message):
        await send(channel, message)
        post.request = route.calls.last.request
        assert post.request.headers["content-type"] == "application/json"
        return json.loads(post.request.content)

    return post


@pytest.mark.parametrize("secret", ["k" * 24, "whsec_" + b64encode(b"k" * 24).decode()])
async def test_a_webhook_passes_the_reference_signature_check(post, secret):
    body = await post(Webhook(HOOK, secret, {"X-Team": "ops"}), message())
    headers, verifier = dict(post.request.headers), Verifier(b64encode(b"k" * 24).decode())
    assert verifier.verify(post.request.content, headers) == body
    with pytest.raises(WebhookVerificationError):
        verifier.verify(post.request.content.replace(b"down", b"up"), headers)
    assert (headers["x-team"], body["summary"], body["events"][0]["incidentUrl"]) == (
        "ops",
        "Shop API is down",
        LINK,
    )
    assert body["events"][0]["url"] == "https://status.test/monitors/api"


async def test_slack(post):
    body = await post(Slack(HOOK), message())
    header, paragraph, context = body["blocks"]
    assert body["text"] == header["text"]["text"] == "Shop API is down"
    assert paragraph["text"]["text"] == "Since 2027-01-15T08:00:00Z\nams, iad: failed (got 503)\nsyd: passed"
    assert context["elements"][0]["text"] == f"<{LINK}|Open in farcheck>"


@pytest.mark.parametrize("hard", [*WORST, message(1, MARKUP, MARKUP), message(9, MARKUP, MARKUP)])
async def test_slack_text_stays_text_and_within_limits(post, hard):
    body = await post(Slack(HOOK), hard)
    assert len(body["blocks"]) <= 50
    assert "<" not in body["text"]
    for block in (block for block in body["blocks"] if block["type"] != "context"):
        assert block["text"]["type"] == "plain_text"
        assert 0 < len(block["text"]["text"]) <= {"header": 150, "section": 3000}[block["type"]]
        assert not re.search("[<>\u202e\r]", block["text"]["text"])


async def test_discord(post):
    [embed] = (await post(Discord(HOOK + "?thread_id=7"), message()))["embeds"]
    assert dict(post.request.url.params) == {"thread_id": "7", "wait": "true"}
    assert (embed["title"], embed["url"].split("#")[0]) == ("Shop API is down", LINK)
    assert "ams, iad: failed (got 503)" in embed["description"]


@pytest.mark.parametrize("hard", [*WORST, message(1, MARKUP, MARKUP), message(9, MARKUP, MARKUP)])
async def test_discord_text_stays_text_and_within_limits(post, hard):
    body = await post(Discord(HOOK), hard)
    embeds = body["embeds"]
    assert body["allowed_mentions"] == {"parse": []}
    assert len({embed["url"] for embed in embeds}) == len(embeds) <= 10
    assert all(len(embed["title"]) <= 256 and len(embed["description"]) <= 4096 for embed in embeds)
    text = "".join(embed["title"] + embed["description"] for embed in embeds)
    assert len(text) <= 6000
    assert not re.search(r"[@<*_\[]|://", re.sub(r"\\.", "", text))


async def test_pagerduty(respx_mock):
    route = respx_mock.post("https://events.pagerduty.com/v2/enqueue").respond(202)
    await send(PagerDuty("r" * 32), message())
    body = json.loads(route.calls.last.request.content)
    payload = body.pop("payload")
    assert "ams, iad: failed" in payload.pop("custom_details")["details"]
    assert payload == {
        "summary": "Shop API is down",
        "source": "farcheck",
        "severity": "critical",
        "timestamp": "2027-01-15T08:00:00Z",
    }
    links = [{"href": LINK, "text": "Open in farcheck"}]
    assert body == {"routing_key": "r" * 32, "event_action": "trigger", "dedup_key": "id0", "links": links}


@pytest.mark.parametrize("hard", WORST)
async def test_pagerduty_limits(post, hard):
    body = await post(PagerDuty("key", HOOK), hard)
    assert len(body["payload"]["summary"]) <= 1024
    assert len(post.request.content) < 512_000


async def test_a_test_page_resolves_itself(respx_mock):
    route = respx_mock.post(HOOK).respond(202)
    await send_test(PagerDuty("key", HOOK), "")
    trigger, resolve = (json.loads(call.request.content) for call in route.calls)
    assert (trigger["payload"]["severity"], resolve["event_action"]) == ("info", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"]


@pytest.mark.parametrize("kind", [Webhook, Slack, Discord])
@pytest.mark.parametrize(
    ("outcome", "cause", "permanent"),
    [
        (httpx.Response(404, text=f"no route {HOOK}"), "the service answered 404 Not Found", True),
        (httpx.Response(302, headers={"location": HOOK}), "the service answered 302 Found", True),
        (
            httpx.Response(429, headers={"retry-after": "nan"}),
            "the service answered 429 Too Many Requests",
            False,
        ),
        (httpx.Response(502), "the service answered 502 Bad Gateway", False),
        (httpx.ReadError(HOOK), "the connection broke before a whole answer came", False),
        (RuntimeError(HOOK), "farcheck failed while sending it; the scheduler's log has more", False),
    ],
)
async def test_errors_name_the_cause_and_never_the_url(respx_mock, caplog, kind, outcome, cause, permanent):
    caplog.set_level("DEBUG")
    respx_mock.post(url__startswith=HOOK).mock(side_effect=[outcome])
    with pytest.raises(Unavailable) as failure:
        await send_test(kind(HOOK), PUBLIC_URL)
    assert (str(failure.value), failure.value.permanent) == (cause, permanent)
    assert "s3cret" not in caplog.text


class Mailbox:
    def __init__(self):
        self.received = []
        self.reply = "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return self.reply


@pytest.fixture(params=["smtp", "smtps"])
def smtp(request, tmp_path, monkeypatch):
    """A mail server that insists on TLS and a login."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    mailbox, port = Mailbox(), reserved_port()
    starttls = {"tls_context": tls, "require_starttls": True, "auth_required": True}
    server = Controller(
        mailbox,
        "127.0.0.1",
        port,
        ready_timeout=30,
        server_hostname="mail.test",
        authenticator=lambda *args: AuthResult(success=args[-1].password == b"p@ss", handled=False),
        **(starttls if request.param == "smtp" else {"ssl_context": tls, "auth_require_tls": False}),
    )
    server.start()
    mailbox.channel = lambda password="p%40ss": Email(
        f"{request.param}://me:{password}@127.0.0.1:{port}", "Far <far@a.test>", ("ops@a.test", "b@a.test")
    )
    yield mailbox
    server.stop()


@pytest.mark.filterwarnings("ignore:Session.login_data")
async def test_email(smtp, monkeypatch):
    await send(smtp.channel(), message(name="Bücher"))
    await send(smtp.channel(), message(1, MARKUP, MARKUP))
    (_, mail), (recipients, marked_up) = smtp.received
    assert (mail["Subject"], mail.get_content_type()) == ("[farcheck] Bücher is down", "text/plain")
    assert {"ams, iad: failed (got 503)", LINK} <= set(mail.get_content().splitlines())
    assert (recipients, marked_up.keys()) == (["ops@a.test", "b@a.test"], mail.keys())
    with pytest.raises(Unavailable, match="refused the login with code 535") as failure:
        await send(smtp.channel("wrong"), message())
    assert failure.value.permanent
    smtp.reply = "451 later"
    with pytest.raises(Unavailable, match="refused the message with code 451") as failure:
        await send(smtp.channel(), message())
    assert not failure.value.permanent
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(Unavailable, match="certificate is not trusted"):
        await send(smtp.channel(), message())


async def test_apprise(caplog):
    caplog.set_level("DEBUG")
    received, port = [], reserved_port()

    async def receive(request):
        received.append(await request.json())
        return web.Response(status=200 if len(received) == 1 else 500)

    server = web.ServerRunner(web.Server(receive, access_log=None))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", port).start()
    try:
        await send(Apprise(f"json://127.0.0.1:{port}/s3cret"), message(cause=MARKUP))
        with pytest.raises(Unavailable, match="could not deliver"):
            await send(Apprise(f"json://127.0.0.1:{port}/s3cret"), message())
    finally:
        await server.cleanup()
    with pytest.raises(Unavailable, match="does not understand"):
        await send(Apprise("nosuch://s3cret"), message())
    body = received[0]
    assert (body["title"], body["type"]) == ("Shop API is down", "failure")
    assert not re.search(r"[@<*\[]|://", body["message"].removesuffix(LINK))
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: Slack("hooks.test/s3cret"), "url must start with https:// or http://"),
        (lambda: Discord("https://a.test/s3cret\n"), "must not contain spaces or line breaks"),
        (lambda: Webhook("https://me:s3cret/x@a.test"), "bad host or port"),
        (lambda: Webhook(HOOK, "whsec_s3cret!"), "must go on in base64"),
        (lambda: Webhook(HOOK, headers={"X-Key: s3cret": ""}), "a name with a space"),
        (lambda: Webhook(HOOK, headers={"X-Key": "s3cret\r\nB: 1"}), "X-Key must be one line"),
        (lambda: Webhook(HOOK, headers={"Webhook-Id": "s3cret"}), "set by farcheck"),
        (lambda: PagerDuty("s3cret "), "routingKey must be"),
        (lambda: Email(HOOK, "a@a.test", ("b@a.test",)), "smtp:// or smtps://"),
        (lambda: Email("smtp://a.test", "s3cret", ("b@a.test",)), "from must be one email address"),
        (lambda: Email("smtp://a.test", "a@a.test", ()), "at least one"),
        (lambda: Email("smtp://a.test", "a@a.test", ("b@a.test, c@a.test",)), "each entry of to"),
        (lambda: Apprise("s3cret"), "must be an Apprise URL"),
    ],
)
def test_bad_settings_are_refused_without_quoting_them(build, complaint):
    with pytest.raises(ValueError, match=complaint) as failure:
        build()
    assert "s3cret" not in str(failure.value)
