"""The worst messages, against services that count an emoji as two characters."""

import html
import json
import re

import httpx
import pytest
import requests
from msgspec.structs import replace

from common.errors import Unavailable
from scheduler.alerts.notify.channels import send
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.config.channels import Apprise, Discord, PagerDuty, Slack
from scheduler.state.alert_types import Finding, Notice

HOOK, PUBLIC_URL = "https://hooks.test/x", "https://status.test"
TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/100"
TYPES = ("down", "degraded", "misconfigured", "trouble", "reminder", "recovered", "closed", "acknowledged")


def size(text):
    return len(text.encode("utf-16-le")) // 2


def message(count=1, filler="x", public_url=PUBLIC_URL):
    text = filler * 500
    seen = (Finding((text,), "error", text),) * 30
    events = [
        Notice(f"id{n}", "down", text[:200], f"m{n}-{text}", 0, text, (), 0).alert(seen) for n in range(count)
    ]
    description = " ".join(f"https://wiki.test/{n}/{'a&' * 140}" for n in range(5)) + text * 9
    events = [replace(event, target=text, description=description, tags=(text,) * 9) for event in events]
    if count > 5:
        events = [replace(event, type=TYPES[n % len(TYPES)]) for n, event in enumerate(events)]
    return ChannelMessage(events, public_url, 0)


@pytest.fixture(
    params=[(n, filler) for n in (1, 5, 5000) for filler in ("x", "🔥", "&", "*", "字")], ids=ascii
)
def worst(request):
    return message(*request.param)


@pytest.fixture
def service(respx_mock):
    route = respx_mock.post(url__startswith=HOOK).respond(200)
    route.bodies = lambda: [json.loads(call.request.content) for call in route.calls]
    return route


async def test_discord(service, worst):
    await send(Discord(HOOK), worst)
    [body] = service.bodies()
    embeds = body["embeds"]
    assert len(embeds) <= 10
    assert sum(size(embed["title"] + embed["description"]) for embed in embeds) <= 6000
    for embed in embeds:
        assert size(embed["title"]) <= 256
        assert size(embed["description"]) <= 4096
        assert len(embed.get("url", "")) <= 2048
        assert "\\…" not in embed["title"] + embed["description"]
    assert embeds[0]["title"].endswith(" down") or len(worst.events) > 5


async def test_slack(service, worst):
    await send(Slack(HOOK), worst)
    [body] = service.bodies()
    texts = [(block["type"], (block.get("text") or block["elements"][0])["text"]) for block in body["blocks"]]
    assert sum(size(text) for _, text in texts) <= 12_000
    for kind, text in texts:
        assert 0 < size(text) <= (150 if kind == "header" else 3000)
        assert not re.search("&(?!amp;)", text)
    assert texts[0][1].endswith(" down") or len(worst.events) > 5


async def test_pagerduty(service, worst):
    await send(PagerDuty("key", HOOK), worst._replace(events=worst.events[:: len(TYPES)] * 5))
    assert len(service.bodies()[0]["payload"]["summary"].encode()) <= 1024
    assert len(service.calls[0].request.content) < 512_000


@pytest.fixture
def telegram(monkeypatch):
    texts = []

    def post(session, method, url, data, **options):
        texts.append(html.unescape(re.sub("<.*?>", "", json.loads(data)["text"])))
        response = requests.Response()
        response.status_code, response._content = 200 if size(texts[-1]) <= 4096 else 400, b"{}"
        return response

    monkeypatch.setattr(requests.Session, "request", post)
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *args, **options: None)
    return texts


async def test_telegram_gets_a_long_message_in_parts(telegram, worst):
    await send(Apprise(TELEGRAM), worst)
    assert len(telegram) <= 16
    if len(worst.events) <= 5:
        assert all(f"m{n}-" in "".join(telegram) for n in range(len(worst.events)))


async def test_an_apprise_url_may_choose_its_own_overflow(telegram):
    await send(Apprise(f"{TELEGRAM}?overflow=truncate"), message(5))
    assert len(telegram) == 1


@pytest.mark.parametrize("public_url", ["http://farcheck:8080", "http://[::1]:8080", ""])
async def test_discord_gets_no_link_to_a_host_without_a_dot(service, public_url):
    await send(Discord(HOOK), message(public_url=public_url))
    [body] = service.bodies()
    assert "url" not in body["embeds"][0]


@pytest.mark.parametrize("channel", [Slack(HOOK), Discord(HOOK), PagerDuty("key", HOOK)], ids=repr)
async def test_an_alert_whose_link_is_refused_goes_without_it(service, channel):
    service.side_effect = lambda request: httpx.Response(400 if b"status.test" in request.content else 200)
    await send(channel, message())
    assert [call.response.status_code for call in service.calls] == [400, 200]
    assert b"is down" in service.calls.last.request.content


async def test_a_wrong_routing_key_is_not_blamed_on_the_alert(service):
    service.respond(400)
    with pytest.raises(Unavailable) as failure:
        await send(PagerDuty("key", HOOK), message())
    assert (failure.value.permanent, failure.value.rejected) == (True, False)
