"""Chromium, through nginx with TLS and the configuration in deploy/, to a scheduler."""

import ssl
from ipaddress import ip_network

import httpx
import msgspec
import pytest
from playwright.async_api import expect

from benchmarks import nginx
from common.tasks import running
from scheduler.web.auth.login_limit import FREE_FAILURES
from scheduler.web.auth.proxies import visitor_address
from tests.support.certificates import Authority
from tests.support.dashboard import TOKEN, open_site
from tests.support.programs import ROOT
from tests.support.targets import HttpTarget, response
from tests.support.waiting import eventually, reserved_port

MONITORS = """
channels: {{hook: {{kind: webhook, url: "{hook}"}}}}
monitors:
  shop: {{regions: [ams, iad, syd], notify: [hook], request: {{url: "http://127.0.0.1:9/"}}}}
"""


@pytest.fixture
def hook():
    with HttpTarget() as hook:
        yield hook


@pytest.fixture
async def site(tmp_path, hook):
    if not nginx.PROGRAM:
        pytest.skip("nginx is not installed")
    port, pem = reserved_port(), tmp_path / "server.pem"
    Authority(tmp_path).issue("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = {"public_url": f"https://127.0.0.1:{port}", "trusted_proxies": (ip_network("127.0.0.1"),)}
    async with open_site(tmp_path, MONITORS.format(hook=hook.url()), **settings) as site:
        config = (ROOT / "deploy/nginx.conf").read_text()
        for theirs, ours in [
            ("listen 443", f"listen 127.0.0.1:{port}"),
            ("http://127.0.0.1:8080", site.url),
            ("/etc/ssl/farcheck/fullchain.pem", str(pem)),
            ("/etc/ssl/farcheck/key.pem", str(pem)),
        ]:
            assert theirs in config
            config = config.replace(theirs, ours)
        with nginx.serve(tmp_path, config, port=port):
            yield site


async def test_an_alerts_link_leads_through_the_login_to_an_action_and_live_updates(site, page, hook):
    public_url = site.scheduler.settings.public_url
    await site.report(shop="success")
    await site.report("got 503", shop="error")
    link = f"{public_url}/incidents/{site.scheduler.alerts.state('shop').incident_id}"
    async with running(site.scheduler.alerts.run()):
        site.clock.now += 10_000
        await eventually(lambda: hook.requests)
    assert msgspec.json.encode(link) in hook.requests[0].body

    page = await page.context.browser.new_page(ignore_https_errors=True)
    await page.goto(link)
    for token in ("wrong", f" {TOKEN} "):
        await page.get_by_label("Token").fill(token)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
    assert page.url == link
    [cookie] = await page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

    # Another port of the host is sent the cookie too, so only the CSRF token stops its form.
    form = f'<form method="post" action="{link}/ack"><button>Win</button></form>'
    tls = Authority(site.scheduler.settings.data_dir).server_context()
    with HttpTarget(response(200, form, {"Content-Type": "text/html"}), tls=tls) as other:
        await page.goto(other.url())
        await page.get_by_role("button").click()
        await expect(page.get_by_role("heading", name="Forbidden")).to_be_visible()

    await page.goto(link)
    await page.get_by_role("button", name="Acknowledge").click()
    await expect(page.locator("#action-message")).to_contain_text("acknowledged")
    await site.report(shop="success")
    await expect(page.locator("#present")).to_contain_text("Recovered")
    await expect(page.locator(".live")).to_have_text("Live")
    assert page.url == link


async def test_each_visitor_has_an_allowance_of_wrong_tokens_and_cannot_choose_another(site, tmp_path):
    async def log_in(address, token, claimed="192.0.2.1"):
        transport = httpx.AsyncHTTPTransport(verify=trust, local_address=address)
        async with httpx.AsyncClient(transport=transport) as visitor:
            url = f"{site.scheduler.settings.public_url}/login"
            return (
                await visitor.post(url, data={"token": token}, headers={"X-Forwarded-For": claimed})
            ).status_code

    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    guesses = [await log_in("127.0.0.2", "no", f"192.0.2.{n}") for n in range(FREE_FAILURES + 1)]
    assert guesses == [401] * FREE_FAILURES + [429]
    assert await log_in("127.0.0.2", TOKEN + " " * 40) == 429
    # Addresses share counters by their hash, so one of these may have the guesser's.
    assert 303 in [await log_in(f"127.0.0.{n}", TOKEN) for n in (3, 4, 5)]


@pytest.mark.parametrize(
    ("peer", "headers", "visitor"),
    [
        ("192.0.2.9", ["192.0.2.1"], "192.0.2.9"),
        ("::ffff:10.0.0.1", ["192.0.2.1, 192.0.2.2", " 10.0.0.2"], "192.0.2.2"),
        ("10.0.0.1", ["192.0.2.1, unknown"], "10.0.0.1"),
        ("10.0.0.1", ["10.0.0.2"], "10.0.0.2"),
        ("10.0.0.1", ["2001:db8::1"], "2001:db8::1"),
        ("", ["192.0.2.1"], ""),
    ],
)
def test_only_trusted_proxies_are_believed(peer, headers, visitor):
    assert visitor_address(peer, headers, [ip_network("10.0.0.0/8")]) == visitor
