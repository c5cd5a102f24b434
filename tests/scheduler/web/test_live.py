"""In Chromium: a page that says "Live" is up to date, and an update takes nothing from its reader."""

import asyncio
import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from common.clock import DAY, MINUTE
from common.model.results import DeadLetter
from tests.support.dashboard import MONITORS, TOKEN, open_site


async def open_page(page, site, path):
    await page.clock.install()
    await page.goto(f"{site.url}/login?token={TOKEN}&next={path}")


async def update(page):
    async with page.expect_response(lambda answer: "x-live" in answer.request.headers):
        await page.clock.fast_forward(3500)
    await page.wait_for_function("() => !underWay")


async def test_states_change_under_a_selection_and_the_badge_admits_when_they_may_be_old(site, page):
    await site.report(shop="success")
    await open_page(page, site, "/")
    row, badge = page.locator(".monitors tbody tr", has_text="Shop"), page.locator(".live")
    await page.get_by_role("link", name="Payroll").select_text()
    await site.report("got 503", shop="error")
    await update(page)
    await expect(row).to_contain_text("Down")
    assert await page.evaluate("getSelection().toString()") == "Payroll"

    held = []
    for outage in (
        lambda route: route.abort(),
        lambda route: route.fulfill(status=502),
        lambda route: route.fulfill(body="<h1>Welcome to the hotel's network</h1>"),
        lambda route: held.append(route),
    ):
        await page.clock.fast_forward(3500)
        await expect(badge).to_have_text("Live")
        await page.route(page.url, outage)
        await page.clock.fast_forward(8000)
        await expect(badge).to_contain_text("Not updating: as of")
        await expect(page).to_have_title(re.compile("^.Not updating"))
        await page.unroute_all()

    await page.reload()
    await page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    await site.report(shop="success")
    await expect(page).to_have_title(re.compile("^.1 down"))
    await page.clock.fast_forward(31_000)
    await expect(page).to_have_title(re.compile("^Monitors"))


@pytest.mark.parametrize("path", ["/", "/monitors/shop"])
async def test_availability_is_live_and_is_withdrawn_when_it_cannot_be_read(site, page, monkeypatch, path):
    await site.report("got 503", shop="error")
    await open_page(page, site, path)
    main = page.locator("main")
    await expect(main).not_to_contain_text("50.00%")
    await site.report(shop="success")
    site.clock.now += MINUTE
    await update(page)
    await expect(main).to_contain_text("50.00%")
    await expect(main).to_contain_text("3 of 3")  # From the row store, so as it was loaded.

    monkeypatch.setattr(site.scheduler.availability.recorder, "loaded", False)
    await update(page)
    await expect(main).to_contain_text("annot be read now")
    await expect(main).not_to_contain_text("50.00%")
    await expect(page.locator(".live")).to_have_text("Live")


async def test_typing_outlasts_an_update_a_new_login_and_its_own_form(site, page):
    await site.report(shop="success")
    await site.report("got 503", shop="error")
    path = f"/incidents/{site.scheduler.alerts.state('shop').incident_id}"
    await open_page(page, site, path)
    await page.get_by_text("Was it a false alarm?").click()
    reason = page.locator("#retraction [name=reason]")
    await reason.press_sequentially("a dill")
    for _ in range(3):
        await page.keyboard.press("ArrowLeft")
    await site.api.post(f"{path}/ack")
    await update(page)
    await expect(page.locator("#answer")).to_contain_text("Acknowledged by")
    await page.keyboard.type("r")
    await expect(reason).to_have_value("a drill")

    await page.get_by_label("Add a note").fill("still looking")
    site.clock.now += 31 * DAY
    await update(page)
    await expect(page.locator(".live")).to_contain_text("Logged out")
    await expect(page.get_by_role("link", name="Log in on a new tab")).to_be_visible()
    await page.request.post(f"{site.url}/login", form={"token": TOKEN})
    await site.api.post(f"{path}/retract", json={})
    await update(page)
    await expect(page.locator(".live")).to_have_text("Live")
    await expect(page.get_by_label("this was not sent")).to_have_value("a drill")
    await page.get_by_role("button", name="Add note").click()
    await expect(page.locator("#timeline")).to_contain_text("still looking")


class Gate:
    """Holds a form until it has been sent twice, as a slow network would."""

    def __init__(self):
        self.pair = asyncio.Barrier(2)

    @web.middleware
    async def hold(self, request, handler):
        if request.method == "POST" and not request.path.startswith("/api"):
            await request.read()
            await asyncio.wait_for(self.pair.wait(), 30)
        return await handler(request)


@pytest.mark.parametrize("scripts", [True, False])
async def test_run_cancel_and_replay_act_once_when_they_are_sent_twice(tmp_path, page, scripts):
    async def press_twice(name, words):
        button = page.get_by_role("button", name=name, exact=True).first
        await button.scroll_into_view_if_needed()
        box = await button.bounding_box()
        if scripts:  # It must not make the form a new one.
            before = await page.locator("[name=csrf]").first.input_value()
            await page.evaluate("document.querySelector('.live, #progress') && refresh()")
            assert {await field.input_value() for field in await page.locator("[name=csrf]").all()} == {
                before
            }
        await page.mouse.click(box["x"] + 5, box["y"] + 5)
        while not gate.pair.n_waiting:
            await asyncio.sleep(0.01)
        await page.mouse.click(box["x"] + 5, box["y"] + 5)
        await expect(page.locator("#action-message")).to_contain_text(re.compile(f"{words}.*only once", re.I))

    gate, page = Gate(), await page.context.browser.new_page(java_script_enabled=scripts)
    async with (
        asyncio.timeout(120),
        open_site(tmp_path, MONITORS, change_app=lambda app: app.middlewares.insert(0, gate.hold)) as site,
    ):
        await page.goto(f"{site.url}/login?token={TOKEN}&next=/check?monitor=shop")
        await press_twice("Run check", "started")
        await page.reload()
        await expect(page.locator("#action-message")).to_have_count(0)
        booked = await site.api.post("/checks", json={"monitorId": "shop", "at": site.clock.now + DAY})
        await page.goto(f"{site.url}/checks/{booked.json()['id']}")
        await press_twice("Cancel booking", "cancelled")
        await site.scheduler.feed.absorb([DeadLetter("checker-ams", "why", b"%d" % n) for n in range(2)])
        await page.goto(f"{site.url}/fleet")
        await press_twice("Replay", "replayed 1 dead letter")
        done = [entry["action"] for entry in (await site.api.get("/audit")).json()]
        assert done == ["dead-letters.replay", "check.cancel", "check.book", "check.run"]
