"""One outage, from the page to the report, with Chromium on a phone's screen and three real checkers."""

import csv
import json

from playwright.async_api import expect

from common.settings import ProbeSettings
from farcheck.local import local_fleet
from scheduler.settings import SchedulerSettings
from tests.support.dashboard import CRON_SECRET, MARKUP, TOKEN, read_monitors
from tests.support.targets import HttpTarget, response
from tests.support.waiting import eventually

MONITORS = """
statusPage: {{title: Shop status, logo: "{logo}"}}
channels: {{team: {{kind: webhook, url: "{hook}"}}}}
monitors:
  shop:
    name: Shop
    public: true
    regions: [ams, iad, syd]
    retry: 1
    frequency: 24h
    notify: [team]
    request: {{url: "{url}"}}
"""
LOGO = '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"/>'
PUBLIC_URL = "https://status.example"


async def test_page_acknowledge_tell_customers_recover_and_report(page, tmp_path):
    events = []

    def receive(asked):
        if asked.path == "/logo.svg":
            return response(200, LOGO, {"Content-Type": "image/svg+xml"})
        events.extend(json.loads(asked.body)["events"])
        return response()

    with HttpTarget() as shop, HttpTarget() as other:
        other.answer = receive
        urls = {"url": shop.url(), "hook": other.url("/hook"), "logo": other.url("/logo.svg")}
        config = read_monitors(tmp_path, MONITORS.format(**urls))
        settings = SchedulerSettings(
            tmp_path, cron_secret=CRON_SECRET, dashboard_token=TOKEN, public_url=PUBLIC_URL
        )
        async with local_fleet(settings, config, ProbeSettings(True)) as (scheduler, url):
            await eventually(lambda: scheduler.alerts.state("shop").status == "up", 60)
            shop.answer = lambda _: response(503, "disk full")
            await scheduler.ticker.run_all_now()
            await eventually(lambda: events, 60)
            link = events[0]["incidentUrl"].replace(PUBLIC_URL, url)
            await respond(page, link)
            await read_as_a_customer(page, url)

            shop.answer = lambda _: response()
            await page.goto(link)
            await page.locator("#answer").get_by_role("link", name="Check now").click()
            await page.get_by_role("button", name="Run check").click()
            await eventually(lambda: events[-1]["type"] == "recovered", 60)
            assert [event["type"] for event in events] == ["down", "acknowledged", "recovered"]
            await look_back(page, link, url)


async def respond(page, link):
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(link)
    await page.get_by_label("Token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await page.get_by_role("button", name="Acknowledge").click()
    await expect(page.locator("#answer")).to_contain_text("Acknowledged by")
    await page.locator("#post").get_by_label("Identified").check()
    await page.get_by_label("New update").fill(f"A disk is full. {MARKUP}")
    await page.get_by_role("button", name="Post update").click()
    await expect(page.locator("#updates article")).to_contain_text("A disk is full.")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def read_as_a_customer(page, url):
    await page.goto(f"{url}/status")
    await expect(page.locator(".verdict")).to_have_text("Some systems are down")
    await expect(page.locator("#ongoing")).to_contain_text(f"A disk is full. {MARKUP}")
    await expect(page.locator(".logo img")).to_have_js_property("naturalWidth", 40)
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def look_back(page, link, url):
    await page.goto(link)
    for words in ("First failure in", "Alert sent to team", "Acknowledged by", "Public update", "Recovered"):
        await expect(page.locator("#timeline")).to_contain_text(words)
    assert "A disk is full." in await download(page, page.get_by_text("Export as Markdown"))
    await page.goto(f"{url}/report")
    [line] = csv.DictReader((await download(page, page.locator('[href^="/report.csv"]').first)).splitlines())
    assert (line["monitorId"], line["incidents"]) == ("shop", "1")


async def download(page, link):
    async with page.expect_download() as started:
        await link.click()
    return (await (await started.value).path()).read_text("utf-8-sig")
