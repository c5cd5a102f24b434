"""A form that is sent again to the next scheduler does not act again."""

import asyncio
import html
import re
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

from common.clock import HOUR
from common.errors import Unavailable
from scheduler.state import submissions
from scheduler.state.submissions import SubmissionRepository
from scheduler.web.auth.roles import route
from scheduler.web.pages.rendering import see_other
from tests.support.dashboard import MARKUP, MONITORS, open_site
from tests.support.postgres import shared_server

CHECK = {"target": "http://127.0.0.1:9/orders", "region": "ams"}
INCIDENT = {"title": "Slow", "message": "We are looking.", "impact": "degraded", "status": "investigating"}


@pytest.fixture
def start(tmp_path):
    """Start a scheduler an hour after the last one, with the same data and the same browser."""
    cookies, starts = httpx.Cookies(), []

    @asynccontextmanager
    async def start(**options):
        async with open_site(tmp_path, MONITORS, **options) as site:
            site.clock.now += HOUR * len(starts)
            starts.append(site)
            site.visitor.cookies = cookies
            yield site
            cookies.update(site.visitor.cookies)

    return start


async def refuse(*_):
    raise Unavailable("the disk is full")


async def checks(site):
    return len((await site.api.get("/checks")).json())


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_repeat_leads_to_the_same_check_and_a_first_submit_still_works(start, database):
    options = {"database_url": shared_server().new_database()} if database == "postgres" else {}
    async with start(**options) as site:
        form = CHECK | {"csrf": await site.log_in()}
        first = await site.visitor.post("/check", data=form)
        assert (await site.visitor.post("/check", data=form | {"region": "mars"})).status_code == 400
    async with start(**options) as site:
        for _ in range(2):
            again = await site.visitor.post("/check", data=form, follow_redirects=True)
            assert (again.url.path, await checks(site)) == (first.headers["location"], 1)
            assert "The check was started." in again.text and again.text.count("sent more than once") == 1
        assert (await site.visitor.post("/check", data=form | {"region": "mars"})).status_code == 400
        other = await site.visitor.post("/check", data=form | {"region": "syd"})
        assert (other.status_code, await checks(site)) == (303, 2)


async def test_a_new_token_is_not_stored_for_a_repeat(start):
    async with start() as site:
        form = {"csrf": await site.log_in(), "name": "ci", "role": "viewer"}
        assert (await site.visitor.post("/tokens", data=form)).status_code == 200
    async with start() as site:
        again = await site.visitor.post("/tokens", data=form, follow_redirects=True)
    assert again.status_code == 200 and "Made the token ci, with the role viewer. It is shown" in again.text


async def test_a_form_that_was_cut_short_is_sent_again_only_on_purpose(start):
    seen = []

    async def act(request):
        seen.append((request.query["a"], (await request.post()).getall("text")))
        if len(seen) == 1:
            raise asyncio.CancelledError
        return see_other("/audit")

    options = {"change_app": lambda app: app.add_routes([route("POST", "/act", "operator", act)])}
    async with start(**options) as site:
        form = {"csrf": await site.log_in(), "text": [f'"{MARKUP}', "two\r\nlines"]}
        with suppress(httpx.RemoteProtocolError):
            await site.visitor.post("/act?a=1", data=form)
    async with start(**options) as site:
        page = await site.visitor.post("/act?a=1", data=form)
        assert (page.status_code, len(seen)) == (409, 1)
        assert "it may have been done" in page.text and MARKUP not in page.text
        main, kept = page.text.partition("<main")[2], {}
        for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', main):
            kept.setdefault(name, []).append(html.unescape(value))
        for _ in range(2):
            await site.visitor.post(re.search(r'action="(.*?)"', main)[1], data=kept)
    assert seen == [("1", form["text"])] * 2


async def test_a_form_acts_while_it_cannot_be_stored_and_is_stored_later(start, monkeypatch):
    async with start() as site:
        form = CHECK | {"csrf": await site.log_in()}
        with monkeypatch.context() as patch:
            patch.setattr(SubmissionRepository, "save", refuse)
            first = await site.visitor.post("/check", data=form)
    async with start() as site:
        monkeypatch.setattr(SubmissionRepository, "save", refuse)
        monkeypatch.setattr(SubmissionRepository, "load", refuse)
        again = await site.visitor.post("/check", data=form)
        assert (again.headers["location"], await checks(site)) == (first.headers["location"], 1)


async def test_an_incident_is_opened_once_even_if_its_form_was_never_stored(start, monkeypatch):
    monkeypatch.setattr(SubmissionRepository, "save", refuse)
    async with start() as site:
        form = INCIDENT | {"csrf": await site.log_in()}
        first = await site.visitor.post("/incidents/new", data=form)
    async with start() as site:
        again = await site.visitor.post("/incidents/new", data=form)
    assert again.headers["location"] == first.headers["location"]


async def test_only_the_newest_forms_that_acted_are_kept(start, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_KEPT", 2)
    async with start() as site:
        form = CHECK | {"csrf": await site.log_in()}
        answers = [
            await site.visitor.post("/check", data=form | {"region": region})
            for region in ("ams", "mars", "iad", "syd")
        ]
        stored = await SubmissionRepository(site.scheduler.db).load()
    assert [each.location for each in stored.values()] == [a.headers["location"] for a in answers[2:]]
