"""Jobs' calls over HTTP, and what the dashboard and the API show of them."""

import asyncio

import msgspec
import pytest

from scheduler.config.schema.load import load
from scheduler.config.sources.sets import content_of
from scheduler.web.job_calls import WRONG_BURST
from tests.support.dashboard import MARKUP, open_site

TOKEN = "s3cret-0123456789abcdef"
URL = f"/heartbeat/{TOKEN}"
MONITORS = f"""
monitors:
  backup: {{kind: heartbeat, public: true, heartbeat: {{every: 1h, token: {TOKEN}}}}}
  asleep: {{kind: heartbeat, active: false, heartbeat: {{cron: "0 3 * * *", token: asleep-0123456789abcdef}}}}
"""


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        yield site


async def calls(site, key="backup"):
    return (await site.api.get(f"/monitors/{key}/heartbeat")).json()["calls"]


async def test_each_ending_has_its_meaning(site):
    endings = {
        "": "up",
        "/fail": "down",
        "/start": "down",
        "/0": "up",
        "/137": "down",
        "/": "up",
        "/-9": "down",
    }
    for number, (ending, status) in enumerate(endings.items()):
        answer = await site.visitor.request(("GET", "POST")[number % 2], URL + ending)
        assert (answer.status_code, site.scheduler.alerts.state("backup").status) == (200, status)
    assert [call["exitStatus"] for call in await calls(site)] == [-9, None, 137, 0, None, None, None]


async def test_what_is_no_call_is_not_counted_and_never_repeats_the_token(site):
    for method, path, headers, status in [
        ("HEAD", URL, {}, 200),
        ("GET", f"{URL}/fail", {"User-Agent": "Slackbot-LinkExpanding 1.0"}, 200),
        ("GET", URL, {"Sec-Purpose": "prefetch;prerender"}, 200),
        ("GET", "/heartbeat/asleep-0123456789abcdef", {}, 200),
        ("PUT", URL, {}, 405),
        ("GET", f"{URL}/done", {}, 400),
        ("GET", f"{URL}/0/more", {}, 400),
        ("GET", f"{URL}x", {}, 404),
        ("GET", "/heartbeat/", {}, 404),
        ("GET", "/api/monitors", {"Authorization": f"Bearer {TOKEN}"}, 401),
    ]:
        answer = await site.visitor.request(method, path, headers=headers)
        assert (answer.status_code, TOKEN in f"{answer.text}{answer.headers}") == (status, False), path
    assert await calls(site) == await calls(site, "asleep") == []


async def test_wrong_tokens_are_limited_and_the_job_at_the_same_address_is_not(site):
    answers = [await site.visitor.get(f"/heartbeat/{n}") for n in range(WRONG_BURST + 1)]
    assert [answer.status_code for answer in answers[-2:]] == [404, 429]
    assert (await site.visitor.get(URL)).status_code == 200


async def test_a_huge_or_broken_body_still_counts(site):
    assert (await site.visitor.post(URL, content=b"x" * 5_000_000)).status_code == 200
    assert (await site.visitor.post(URL, content=b"plain", headers={"Content-Encoding": "gzip"})).is_success
    assert [len(call["excerpt"]) for call in await calls(site)] == [0, 1000]


async def test_a_malformed_call_leaves_no_token_in_the_log(site, caplog):
    reader, writer = await asyncio.open_connection("127.0.0.1", site.visitor.base_url.port)
    writer.write(f"GET {URL}/not done HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    assert ("BadStatusLine" in caplog.text, TOKEN in caplog.text) == (True, False)


async def test_pages_show_the_calls_as_text_and_never_the_token(site):
    await site.visitor.post(f"{URL}/2", content=f"{MARKUP} {TOKEN}")
    await site.log_in()
    paths = ("/monitors/backup", "/monitors/asleep", "/", "/incidents", "/status", "/check", "/metrics")
    pages = [await site.visitor.get(path) for path in (*paths, "/api/monitors/backup/heartbeat")]
    assert all(page.status_code == 200 and TOKEN not in page.text for page in pages)
    assert not any(MARKUP in page.text for page in pages[:-1])
    assert all(
        words in pages[0].text for words in ("&lt;img", "status 2", "Next due", "/heartbeat/&lt;token")
    )
    assert "/check?monitor=" not in pages[0].text
    assert "status 2" not in pages[4].text


async def test_a_job_cannot_be_checked_on_demand(site):
    answer = await site.api.post("/checks", json={"monitorId": "backup"})
    assert (answer.status_code, "cannot be checked" in answer.text) == (400, True)
    await site.log_in()
    assert (await site.visitor.get("/check?monitor=backup")).headers["Location"] == "/monitors/backup#calls"


async def test_a_job_in_an_applied_set_takes_calls_and_cannot_take_anothers_token(site, tmp_path):
    async def apply(token):
        text = f"monitors: {{sync: {{kind: heartbeat, heartbeat: {{every: 1h, token: {token}}}}}}}"
        (tmp_path / "set.yaml").write_text(text)
        content = content_of(load(tmp_path / "set.yaml", {}, as_set=True))
        return await site.api.put("/sets/team", content=msgspec.json.encode({"content": content}))

    assert (await apply("first-0123456789abcdef")).is_success
    changed = await apply("second-0123456789abcdef")
    assert ("heartbeat.token" in changed.text, "0123456789" in changed.text) == (True, False)
    refused = await apply(TOKEN)
    assert ("has the same token" in refused.text, TOKEN in refused.text) == (True, False)
    for token, status in (("first", 404), ("second", 200)):
        assert (await site.visitor.get(f"/heartbeat/{token}-0123456789abcdef")).status_code == status
