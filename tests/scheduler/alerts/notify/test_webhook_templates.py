import json
from urllib.parse import parse_qs
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from scheduler.alerts.notify.channels import send, sender_of
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.config.channels import EVENT_VALUES, MESSAGE_VALUES, Apprise, States, Webhook
from scheduler.state.alert_types import Event

HOOK = "https://hook.test"
ODD = 'a "b" & <c>/d?e=#f\\ é\n@all {{reason}}'
DOWN = Event("i1-down", "down", "down", "i1", "api", ODD, 0, 0, "got 503")


@pytest.fixture
def sent(respx_mock):
    route = respx_mock.route(host="hook.test").respond(200)

    async def sent(channel, *events):
        for event in events:
            await send(channel, ChannelMessage([event], "https://status.test", 0))
        return [call.request for call in route.calls]

    return sent


@pytest.mark.parametrize(
    ("body", "content_type", "read"),
    [
        ('{"n": "{{name}}"}', "application/json", lambda text: json.loads(text)["n"]),
        ('["a", {{ name }}]', "application/json", lambda text: json.loads(text)[1]),
        ("a=1&n={{name}}", "application/x-www-form-urlencoded", lambda text: parse_qs(text)["n"][0]),
        ("<n>{{name}}</n>", "application/xml", lambda text: ElementTree.fromstring(text).text),
        ("{{name}}", "text/plain; charset=utf-8", str),
        ("[{{type}}] {{name}}", "text/plain; charset=utf-8", lambda text: text.removeprefix("[down] ")),
    ],
)
async def test_a_value_stays_text(sent, body, content_type, read):
    [request] = await sent(Webhook(HOOK, method="PUT", body=body), DOWN)
    assert (request.method, request.headers["content-type"]) == ("PUT", content_type)
    assert read(request.content.decode()) == ODD


async def test_a_get_has_its_values_in_the_url_and_skips_an_acknowledgement(sent):
    channel = Webhook(HOOK + "/{{state}}?n={{name}}", method="GET", states=States("on", "off"))
    requests = await sent(channel, DOWN, replace(DOWN, type="acknowledged"), replace(DOWN, type="recovered"))
    assert [(r.method, r.url.path, dict(r.url.params), r.content) for r in requests] == [
        ("GET", "/on", {"n": ODD}, b""),
        ("GET", "/off", {"n": ODD}, b""),
    ]


async def test_an_incident_that_is_replaced_is_resolved(sent):
    requests = await sent(Webhook(HOOK, body="{{incidentId}} {{state}}"), replace(DOWN, replaces="i0"))
    assert [request.content for request in requests] == [b"i1 firing", b"i0 resolved"]


async def test_every_name_has_a_value_and_the_text_mentions_nobody(sent):
    body = json.dumps({name: "{{" + name + "}}" for name in (*MESSAGE_VALUES, *EVENT_VALUES)})
    [request] = await sent(Webhook(HOOK, body=body), DOWN)
    values = json.loads(request.content)
    assert values["incidentUrl"] == "https://status.test/incidents/i1"
    assert "got 503" in values["text"]
    assert "@" not in values["text"]


def test_events_share_a_request_only_if_the_template_can_tell_of_them_all():
    senders = [sender_of(Webhook(HOOK, body=body)) for body in ("{{name}}", "{{text}}", "{{incidentId}}")]
    assert [(each.batch > 1, each.keyed) for each in senders] == [(False, False), (True, False), (True, True)]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Webhook(HOOK, body="{{nmae}}"), "body has an unknown word"),
        (lambda: Webhook("https://{{name}}.test/"), "only in its path"),
        (lambda: Webhook(HOOK + "{{name}}"), "only in its path"),
        (lambda: Apprise("pover://{{user}}@{{token}}", {"user": "u"}), "not a key of values"),
    ],
)
def test_a_bad_template(make, error):
    with pytest.raises(ValueError, match=error):
        make()
