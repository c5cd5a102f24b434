"""An action happens once however often it is submitted, and says what it did."""

import asyncio
import re

import pytest
from aiohttp import web

from common.clock import DAY, HOUR, MINUTE
from common.errors import Unavailable
from scheduler.web.auth import idempotency
from scheduler.web.auth.actions import say
from scheduler.web.auth.roles import route
from scheduler.web.pages.rendering import see_other
from tests.support.dashboard import MARKUP, MONITORS, open_site

REPEATED = "sent more than once"


class Counter:
    """An action that takes a moment, and is not safe to repeat."""

    def __init__(self):
        self.runs, self.failure = 0, None

    async def handle(self, request):
        self.runs += 1
        number = self.runs
        await asyncio.sleep(0.05)
        if self.failure:
            raise self.failure
        say(request, f"Run {number} {MARKUP}")
        return web.json_response(number) if request.path.startswith("/api") else see_other("/audit")


@pytest.fixture
def counter():
    return Counter()


@pytest.fixture
async def site(tmp_path, counter):
    routes = [route("POST", path, "operator", counter.handle) for path in ("/count", "/other", "/api/count")]
    async with open_site(tmp_path, MONITORS, change_app=lambda app: app.add_routes(routes)) as site:
        yield site


def csrf_in(page):
    return re.search(r'name="csrf" value="(\w+)"', page.text)[1]


def key(name, **more):
    return {"headers": {"Idempotency-Key": name, **more}}


async def test_a_form_acts_once_and_only_the_next_page_says_so(site, counter):
    form = {"csrf": await site.log_in()}
    answers = await asyncio.gather(*(site.visitor.post("/count", data=form) for _ in range(3)))
    assert ({answer.headers["location"] for answer in answers}, counter.runs) == ({"/audit"}, 1)
    assert "Run 1" not in (await site.visitor.get("/audit", headers={"X-Live": "1"})).text
    page = await site.visitor.get("/audit")
    assert "Run 1 &lt;img" in page.text and REPEATED in page.text
    assert "Run 1" not in (await site.visitor.get("/audit")).text
    site.clock.now += HOUR
    assert "Run 1" in (await site.visitor.post("/count", data=form, follow_redirects=True)).text

    for run, (path, fields) in enumerate(
        [("/other", form), ("/count", form | {"id": 2}), ("/count", {"csrf": csrf_in(page)})], start=2
    ):
        text = (await site.visitor.post(path, data=fields, follow_redirects=True)).text
        assert f"Run {run}" in text and REPEATED not in text


async def test_a_failure_is_shared_by_a_double_click_and_can_be_tried_again(site, counter):
    form, counter.failure = {"csrf": await site.log_in()}, Unavailable("the queue is away")
    answers = await asyncio.gather(*(site.visitor.post("/count", data=form) for _ in range(2)))
    assert ([answer.status_code for answer in answers], counter.runs) == ([503, 503], 1)
    counter.failure = None
    assert "Run 2" in (await site.visitor.post("/count", data=form, follow_redirects=True)).text


async def test_a_refused_form_is_judged_anew_and_a_reload_shows_the_same_token(site):
    await site.token("ci", "viewer")
    form = {"csrf": await site.log_in(), "name": "ci", "role": "viewer"}
    assert (await site.visitor.post("/tokens", data=form)).status_code == 400
    page = await site.visitor.post("/tokens/ci/revoke", data=form, follow_redirects=True)
    assert "Revoked ci, which had the role viewer." in page.text
    first, again = [await site.visitor.post("/tokens", data=form) for _ in range(2)]
    assert (first.status_code, again.status_code, again.text) == (200, 200, first.text)
    assert again.headers["cache-control"] == "no-store"


async def test_a_key_makes_a_call_act_once_for_each_token(site, counter):
    answers = await asyncio.gather(*(site.api.post("/count", **key("a")) for _ in range(2)))
    assert {(a.json(), a.headers.get("idempotent-replayed")) for a in answers} == {(1, None), (1, "true")}
    assert (await site.api.post("/count", content="other", **key("a"))).status_code == 422
    for run in (2, 3):
        other = f"Bearer {await site.token('ci', 'operator')}"
        assert (await site.api.post("/count", **key("a", Authorization=other))).json() == run
        await site.api.delete("/tokens/ci")
    assert [(await site.api.post("/count")).json() for _ in range(2)] == [4, 5]
    site.clock.now += DAY
    assert (await site.api.post("/count", **key("a"))).json() == 6


async def test_the_openapi_document_offers_the_key_on_every_action(site):
    for methods in (await site.api.get("/openapi.json")).json()["paths"].values():
        for method, operation in methods.items():
            assert ("Idempotency-Key" in str(operation["parameters"])) == (method != "get")


async def test_a_key_leaves_each_routes_limits_as_they_are(site):
    body = b" " * (2 << 20) + b"{"
    assert "invalid body" in (await site.api.put("/sets/large", content=body, **key("a"))).text
    assert (await site.api.post("/count", content=body, **key("b"))).status_code == 413
    crowded = await site.visitor.post("/count", data={"csrf": await site.log_in(), "id": [1] * 5000})
    assert (crowded.status_code, "too many fields" in crowded.text) == (400, True)


async def test_a_bad_key_or_age_is_refused_in_words(site, counter):
    for options in (key(""), key("x" * 256), key("a", **{"Idempotency-Age": "-1"})):
        answer = await site.api.post("/count", **options)
        assert (answer.status_code, "Idempotency-" in answer.text, counter.runs) == (400, True, 0)


@pytest.mark.parametrize("limit", ["MAX_ANSWERS", "MAX_BYTES"])
async def test_a_retry_is_refused_if_its_first_attempt_may_have_been_forgotten(site, monkeypatch, limit):
    def retry(name):
        return site.api.post("/count", **key(name, **{"Idempotency-Age": "5"}))

    monkeypatch.setattr(idempotency, limit, 2)
    assert (await retry("before the start")).status_code == 409
    site.clock.now += 2 * MINUTE
    assert [(await retry(name)).json() for name in "abac"] == [1, 2, 1, 3]
    assert ((await retry("a")).status_code, (await retry("b")).json()) == (409, 2)
