import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from aiohttp import web

from common.clock import HOUR
from common.errors import BadInput, Unavailable
from common.web import serving
from farcheck.client import Client, Login
from farcheck.options import Remote
from tests.support.dashboard import CRON_SECRET, MONITORS, TOKEN, open_site
from tests.support.programs import farcheck
from tests.support.waiting import reserved_port


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        yield site


@asynccontextmanager
async def failing(fault, healthy):
    """A server that fails every request, or with `healthy` all but /health. Gives its URL and a log."""
    asked = []

    async def answer(request):
        if request.path != "/health":
            asked.append(request.method)
        elif healthy:
            return web.Response()
        if fault == "hangs":
            await asyncio.sleep(1)
        if fault != "502":
            request.transport and request.transport.abort()
        return web.Response(status=502)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with serving(app, "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}", asked


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setattr("farcheck.client.HEALTH_SECONDS", 0.5)

    def call(urls, *request):
        client = Client(Remote(scheduler_url=urls, dashboard_token=TOKEN, data_dir=tmp_path))
        return asyncio.to_thread(client.call, *request)

    return call


CREATE = ("POST", "/tokens", {"name": "ci", "role": "viewer"})


@pytest.mark.parametrize("fault", ["502", "drops", "hangs"])
async def test_an_action_passes_over_schedulers_that_are_not_well(site, call, fault):
    async with failing(fault, healthy=False) as (url, asked):
        assert (await call((f"http://127.0.0.1:{reserved_port()}", url, site.url), *CREATE))["name"] == "ci"
    assert asked == []


@pytest.mark.parametrize(("fault", "words"), [("502", "answered 502"), ("drops", "may have done")])
async def test_an_action_is_not_repeated_where_its_key_may_be_unknown_but_a_question_is(
    site, call, fault, words
):
    async with failing(fault, healthy=True) as (url, asked):
        with pytest.raises(Unavailable, match=words):
            await call((url, site.url), *CREATE)
        assert await call((url, site.url), "GET", "/tokens") == []
    assert asked == ["POST", "GET"]


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("arrives", [True, False])
async def test_an_action_whose_answer_is_lost_is_sent_again_and_done_once(site, call, alone, arrives):
    lost = []

    async def lose_the_first_answer(request):
        first = request.method == "POST" and not lost
        if arrives or not first:
            answer = await site.visitor.request(
                request.method,
                request.path,
                headers=httpx.Headers(request.raw_headers),
                content=await request.read(),
            )
        if first:
            lost.append(request.transport.abort())
            return web.Response()
        return web.Response(status=answer.status_code, body=answer.content)

    site.clock.now += HOUR
    proxy = web.Application()
    proxy.router.add_route("*", "/{path:.*}", lose_the_first_answer)
    async with serving(proxy, "127.0.0.1", 0) as port:
        urls = (f"http://127.0.0.1:{port}", site.url)
        assert (await call(urls[:1] if alone else urls, *CREATE))["token"]
    assert lost and [entry["action"] for entry in (await site.api.get("/audit")).json()] == ["token.create"]


async def test_when_none_answers_the_error_names_each(call):
    urls = tuple(f"http://127.0.0.1:{reserved_port()}" for _ in range(2))
    with pytest.raises(Unavailable, match=f"cannot reach the scheduler at {urls[0]}: .*, or at {urls[1]}: "):
        await call(urls, *CREATE)


async def test_tokens_are_created_used_listed_and_revoked_from_the_command_line(site, tmp_path):
    def run(command, token=TOKEN):
        urls = f"http://127.0.0.1:{reserved_port()}, {site.url}/"
        settings = {"SCHEDULER_URL": urls, "DASHBOARD_TOKEN": token, "CRON_SECRET": CRON_SECRET}
        return farcheck(tmp_path, *command.split(), **settings)

    [token] = (await run("token create ci.bot --role viewer")).stdout.splitlines()
    assert (await run("transport show", token)).returncode == 0
    for given, words in [(token, "needs the role admin"), ("", "run `farcheck token create NAME")]:
        refused = await run("token list", given)
        assert (refused.returncode, words in refused.stderr) == (2, True), refused.stderr
    created = json.loads((await run("token create duty --role admin --json")).stdout)
    assert "ci.bot  viewer" in (await run("token list", created["token"])).stdout
    assert json.loads((await run("token revoke ci.bot --json")).stdout)["name"] == "ci.bot"
    assert json.loads((await run("token list --json")).stdout) | {"token": created["token"]} == created
    refused = await run("transport show", token)
    assert (refused.returncode, "has not been revoked" in refused.stderr) == (2, True)


@pytest.mark.parametrize("option", ["--show", "--cancel"])
async def test_a_dot_as_a_check_id_is_an_unknown_id_and_not_a_step_in_the_path(site, tmp_path, option):
    done = await farcheck(tmp_path, "check", option, ".", SCHEDULER_URL=site.url, DASHBOARD_TOKEN=TOKEN)
    unknown = await site.api.request("GET" if option == "--show" else "DELETE", "/checks/%2E")
    assert (done.returncode, done.stderr) == (2, f"farcheck: {unknown.json()['error']}\n")


async def test_status_fails_if_two_schedulers_lead_but_not_for_two_addresses_of_one(site, tmp_path):
    def status(*urls):
        return farcheck(tmp_path, "status", SCHEDULER_URL=",".join(urls), DASHBOARD_TOKEN=TOKEN)

    alias, stopped = site.url.replace("127.0.0.1", "localhost"), f"http://127.0.0.1:{reserved_port()}"
    one = await status(site.url, alias, stopped)
    assert ("dead letter" in one.stdout, "more than one" in one.stdout) == (True, False)
    (folder := tmp_path / "other").mkdir()
    async with open_site(folder, MONITORS) as other:
        two = await status(site.url, other.url)
    assert two.returncode == 1
    assert f"more than one scheduler leads: {site.url}, {other.url}" in two.stdout


@pytest.mark.parametrize("given", ["", "a-wrong-token"])
async def test_a_refusal_names_the_data_folder_if_the_token_came_from_it(site, tmp_path, given):
    folder = tmp_path / "old"
    folder.mkdir()
    Login(site.url, "the-token-of-another-up").save(folder)
    client = Client(Remote(scheduler_url=(), dashboard_token=given, data_dir=folder))
    with pytest.raises(BadInput, match="refused the request") as refusal:
        await asyncio.to_thread(client.call, "GET", "/fleet")
    assert (f"came from {folder}: set DATA_DIR" in str(refusal.value)) == (not given)
