"""What each channel shows of an alert's monitor, and of an acknowledgement."""

import re

import pytest
from msgspec.structs import replace

from scheduler.alerts.notify.channels import apprise
from scheduler.alerts.notify.formatting import compose, plain_text
from scheduler.alerts.notify.grouping import next_batch
from scheduler.config.channels import Apprise, Discord, PagerDuty, Slack
from tests.scheduler.alerts.notify.test_channels import MARKUP, message, post  # noqa: F401
from tests.support.alerting import HOOK

RUNBOOK = "https://wiki.test/run_book?a=1#top"


def described(description, count=1, **more):
    plain = message(count, **more)
    details = {"target": "shop.test:443", "description": description, "tags": ("payments", "eu")}
    return plain._replace(events=[replace(event, **details) for event in plain.events])


@pytest.mark.parametrize("channel", [Slack(HOOK), Discord(HOOK), PagerDuty("r" * 32, HOOK)], ids=type)
@pytest.mark.parametrize("count", [1, 5])
async def test_the_runbook_arrives_whole_however_long_the_rest_is(post, channel, count):  # noqa: F811
    body = str(
        await post(channel, described(f"{'words ' * 900}({RUNBOOK}).", count, cause="x" * 300, findings=9))
    )
    for wanted in (
        RUNBOOK,
        "Target: shop.test:443",
        "Description: words",
        "Tags: payments, eu",
        "failed (xxx",
    ):
        assert body.count(wanted) == count * (9 if wanted.startswith("failed") else 1)


async def test_apprise_gets_the_runbook_unchanged_and_the_rest_as_inert_text(monkeypatch):
    bodies = []
    monkeypatch.setattr(apprise, "_notify", lambda _, __, text, ___: bodies.append(apprise._body(text, 9000)))
    await apprise.send(
        Apprise("json://127.0.0.1:9"), described(f"{RUNBOOK} {MARKUP} https://a.test/@everyone")
    )
    assert RUNBOOK in bodies[0].splitlines()
    assert not re.search(r"[@<*\[]", bodies[0])


async def test_a_description_cannot_mention_or_disguise_a_link(post):  # noqa: F811
    hard = described(f"{MARKUP} <https://a.test|your bank> https://a.test/@everyone")
    _, section, context = (await post(Slack(HOOK), hard))["blocks"]
    assert "<" not in section["text"]["text"]
    assert context["elements"][0]["text"].splitlines()[1:] == ["<https://evil.test>"]
    [embed] = (await post(Discord(HOOK), hard))["embeds"]
    text, link = embed["description"].rsplit("\n", 1)
    assert link == "<https://evil.test>"
    assert not re.search(r"[@<*_\[]|://", re.sub(r"\\.", "", text))


@pytest.mark.parametrize(("count", "title"), [(1, "Shop API: acknowledged by duty"), (9, "9 acknowledged")])
def test_an_acknowledgement_says_who(count, title):
    events = [replace(e, type="acknowledged", acknowledged_by="duty") for e in message(count).events]
    heading, paragraphs = compose(events, "https://status.test")
    assert heading == title
    assert "by duty" in plain_text(paragraphs) and "https://status.test/incidents" in plain_text(paragraphs)


def test_warnings_never_share_a_key_with_pages_and_link_to_their_monitor():
    events = [
        replace(e, type="warning", problem="warning") if n % 2 else e
        for n, e in enumerate(message(30).events)
    ]
    for first, problem in enumerate(["down", "warning"]):
        batch = next_batch(dict(enumerate(events[first:])), {})
        assert [event.problem for event in batch.events] == [problem] * 15
    title, [paragraph] = compose(events[1:2], "https://status.test")
    assert (title, paragraph.url) == ("Shop API has a warning", "https://status.test/monitors/api")
