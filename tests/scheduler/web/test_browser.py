"""Chromium against a real scheduler and three real checkers."""

import re
import threading
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from common.clock import iso
from common.settings import ProbeSettings
from farcheck.local import local_fleet
from scheduler.service import Scheduler
from scheduler.settings import SchedulerSettings
from tests.support.certificates import Authority
from tests.support.dashboard import CRON_SECRET, MARKUP, REGIONS, TOKEN, read_monitors
from tests.support.reports import whole_report
from tests.support.targets import HttpTarget, response
from tests.support.waiting import eventually

MONITORS = """
defaults: {{regions: [ams, iad, syd], retry: 1, frequency: 24h}}
monitors:
  shop/api: {{name: Shop API, public: true, tags: [web], request: {{url: "{url}shop"}}}}
  blog: {{name: Blog, public: true, request: {{url: "{url}blog"}}}}
  payroll: {{name: Payroll, request: {{url: "{url}{long}"}}}}
"""


@dataclass
class Fleet:
    scheduler: Scheduler
    url: str
    target: HttpTarget


@pytest.fixture
async def fleet(tmp_path):
    authority = Authority(tmp_path)
    with HttpTarget(tls=authority.server_context()) as target:
        config = read_monitors(tmp_path, MONITORS.format(url=target.url(), long="x" * 300))
        settings = SchedulerSettings(tmp_path, cron_secret=CRON_SECRET, dashboard_token=TOKEN)
        async with local_fleet(settings, config, ProbeSettings(True, authority.file)) as (scheduler, url):
            await eventually(lambda: all(map(scheduler.fleet.live, REGIONS)), 60)
            await eventually(
                lambda: all(scheduler.alerts.state(id).status == "up" for id in config.monitors), 60
            )
            yield Fleet(scheduler, url, target)


async def test_log_in_check_from_three_regions_and_log_out(page, fleet, tmp_path):
    await page.goto(f"{fleet.url}/check")
    for token in ("wrong", TOKEN):
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("that token is wrong")).to_have_count(int(token == "wrong"))

    turns = threading.Semaphore(0)
    fleet.target.answer = lambda _: turns.acquire(timeout=60) and response(200, "ok", {"X-Note": MARKUP})
    await page.get_by_label("URL or host").fill(fleet.target.url("/new"))
    await page.get_by_text("More options").click()
    await page.get_by_role("button", name="Add assertion").click()
    await page.get_by_label("Value", exact=True).fill("200")
    await page.get_by_role("button", name="Run check").click()
    for passed in range(4):
        await expect(page.locator("#progress")).to_contain_text(f"{passed} of 3 regions passed")
        await expect(page.locator(".result.waiting")).to_have_count(3 - passed)
        turns.release()

    await page.reload()
    ams = page.locator("#result-ams")
    for words in ("simulated", "Connect", "TLS", "First byte", MARKUP, "in 90 days", "statusCode eq 200"):
        await expect(ams.get_by_text(words).filter(visible=True).first).to_be_visible()
    await page.get_by_role("button", name="Copy YAML").click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    (monitor,) = read_monitors(
        tmp_path, await page.evaluate("navigator.clipboard.readText()")
    ).monitors.values()
    assert (monitor.spec.request.url, monitor.regions) == (fleet.target.url("/new"), REGIONS)

    await page.get_by_role("banner").get_by_text("More").click()
    await page.get_by_role("button", name="Log out").click()
    await page.goto(fleet.url)
    await expect(page.get_by_role("heading", name="Log in")).to_be_visible()


async def test_follow_an_outage_from_the_overview_to_its_reason_and_the_status_page(page, fleet):
    await page.goto(f"{fleet.url}/login?token={TOKEN}")
    assert page.url == f"{fleet.url}/"
    first = page.locator(".monitors tbody tr").first
    await expect(first).to_contain_text("Blog")
    await page.get_by_role("link", name="Shop API").focus()

    fleet.target.answer = lambda asked: response(503, "disk full") if asked.path == "/shop" else response()
    await fleet.scheduler.ticker.run_all_now()
    await expect(first).to_contain_text(re.compile("Down.*Shop API.*503", re.DOTALL))
    await expect(first.get_by_role("img")).to_be_visible()
    await expect(page).to_have_title(re.compile(r"^\(1 down\)"))

    async def failure_is_stored():
        lines = await whole_report(fleet.scheduler.history, 0, 2**42)
        return any(line.stats.failed for line in lines)

    await eventually(failure_is_stored, 60)
    await page.keyboard.press("Enter")  # focus has followed the row to the top
    await expect(page.locator("#present")).to_contain_text("503")
    await expect(page.locator("#incidents")).to_contain_text("Ongoing")
    await expect(page.locator(".chart canvas")).to_have_count(3)
    await page.locator("#failures summary").first.click()
    await expect(page.get_by_text("disk full").first).to_be_visible()

    await page.context.clear_cookies()
    await expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    await page.get_by_role("link", name="Public status page").click()
    await expect(page.get_by_role("heading", name="Some systems are down")).to_be_visible()
    await expect(page.locator(".systems li")).to_contain_text(["BlogUp", "Shop APIDown"])


async def test_book_a_monitors_check_in_local_time_and_cancel_it(page, fleet):
    year = datetime.now(UTC).year + 1
    await page.goto(f"{fleet.url}/login?token={TOKEN}&next=/monitors/blog")
    await page.get_by_role("main").get_by_role("link", name="Check now").click()
    await page.get_by_text("Run it later").click()
    await page.get_by_label("Run later, at (Asia/Tokyo)").fill(f"{year}-03-01T09:30")
    await page.get_by_role("button", name="Run check").click()
    await expect(page.locator("#progress")).to_contain_text(f"Booked for Mar 1, {year}, 09:30")
    assert [iso(check.at) for check in await fleet.scheduler.on_demand.booked()] == [
        f"{year}-03-01T00:30:00Z"
    ]
    await page.get_by_role("button", name="Cancel booking").click()
    await expect(page.get_by_role("heading", name="Recent checks")).to_be_visible()
    assert await fleet.scheduler.on_demand.booked() == []


async def test_no_page_is_wider_than_a_phone_and_the_theme_is_kept(page, fleet):
    check = await fleet.scheduler.on_demand.create(
        fleet.scheduler.live_config.current.monitors["payroll"].spec, ["all"]
    )
    async for _ in fleet.scheduler.on_demand.follow(check.id):
        pass
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(f"{fleet.url}/login?token={TOKEN}")
    await page.get_by_role("button", name="light and dark").click()
    for path in ("", "monitors/payroll", "incidents", "check", f"checks/{check.id}", "fleet", "status"):
        await page.goto(f"{fleet.url}/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
        await expect(page.locator("html")).to_have_css("color-scheme", "dark")


async def test_an_admin_creates_copies_and_revokes_a_token_on_a_phone(site, page):
    await page.set_viewport_size({"width": 360, "height": 800})
    await page.goto(f"{site.url}/login?token={TOKEN}&next=/tokens")
    await page.get_by_label("Name").fill(name := "on-call@" + "x" * 56)
    await page.get_by_role("radio", name="operator").check()
    await page.get_by_role("button", name="Create token").click()
    await page.get_by_role("button", name="Copy").click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    headers = {"Authorization": f"Bearer {await page.evaluate('navigator.clipboard.readText()')}"}
    assert "has the role operator" in (await site.api.get("/tokens", headers=headers)).text
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name=f"Revoke {name}").click()
    await expect(page.get_by_role("link", name=name)).to_have_count(0)
    assert (await site.api.get("/fleet", headers=headers)).status_code == 401
