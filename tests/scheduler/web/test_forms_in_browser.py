"""The check form and the editor in Chromium, against a real scheduler that starts with no monitors."""

import re
from contextlib import ExitStack

import pytest
from playwright.async_api import expect

from common.settings import ProbeSettings
from farcheck.local import local_fleet
from scheduler.config.model import Config
from scheduler.settings import SchedulerSettings
from tests.support.dashboard import CRON_SECRET, TOKEN
from tests.support.dns_server import StubDns
from tests.support.protocol_servers import grpc_server, websocket_server
from tests.support.targets import HttpTarget, response
from tests.support.waiting import eventually


@pytest.fixture
async def scheduler(tmp_path, page):
    settings = SchedulerSettings(tmp_path, cron_secret=CRON_SECRET, dashboard_token=TOKEN)
    async with local_fleet(settings, Config({}), ProbeSettings(True)) as (scheduler, url):
        await eventually(lambda: scheduler.fleet.live("local"), 60)
        await page.goto(f"{url}/login?token={TOKEN}")
        yield scheduler


@pytest.fixture
def target():
    with HttpTarget(lambda _: response(200, '{"token": "abc123"}')) as target:
        yield target


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).last.click()


async def fill(scope, fields):
    for label, value in fields.items():
        field = scope.get_by_label(label, exact=True)
        is_menu = await field.evaluate("field => field.tagName") == "SELECT"
        await (field.select_option(label=value) if is_menu else field.fill(value))


async def add_row(page, noun, number, fields):
    await press(page, f"Add {noun.lower()}")
    await fill(page.get_by_role("group", name=f"{noun} {number}", exact=True).last, fields)


async def start(page, kind, address=""):
    await page.get_by_role("link", name="Check now").first.click()
    await page.get_by_text("More options").click()
    if kind != "HTTP":
        await (page.get_by_label("URL or host").fill(address) if "://" in address else press(page, kind))
        await expect(page.get_by_role("button", name=kind, pressed=True)).to_be_visible()
    if address:
        await page.locator("#target").fill(address)


async def run(page, words="1 of 1 region passed"):
    await press(page, "Run check")
    await expect(page.locator("#progress")).to_have_text(re.compile(rf"({words})\s*$"))


async def test_the_form_checks_each_kind(page, scheduler, target):
    await start(page, "HTTP", target.url())
    await page.get_by_text("Authentication").click()
    await fill(page, {"Scheme": "Basic", "Username": "me", "Password": "hunter1", "Timeout": "10"})
    await add_row(page, "Assertion", 1, {"Value": "500"})
    await add_row(page, "Assertion", 2, {"Test": "JSON value", "JSONPath": "$.token", "Value": "other"})
    await press(page, "Remove assertion 1")
    await expect(page.get_by_role("group", name="Assertion 2")).to_have_count(0)
    await fill(page, {"If it does not hold": "Warn"})
    await press(page, "Run check")
    await expect(page.get_by_label("Timeout")).to_have_accessible_description(re.compile("needs a unit"))
    await fill(page, {"Timeout": "10s"})
    await run(page)
    await expect(page.locator(".assertions")).to_contain_text(
        re.compile(r"Warning\s+jsonBody \$.token eq other")
    )
    assert target.requests[-1].headers["authorization"] == "Basic bWU6aHVudGVyMQ=="

    with ExitStack() as stack:
        dns = stack.enter_context(StubDns({"a.test": {"A": ["127.0.0.7"]}}))
        grpc = stack.enter_context(grpc_server())
        socket = stack.enter_context(websocket_server(lambda peer: peer.send(peer.recv().upper())))
        for kind, address, fields in [
            ("TCP", f"127.0.0.1:{target.port}", {"Send": "GET / HTTP/1.0\n\n", "Expect": "200"}),
            ("gRPC", f"grpc://127.0.0.1:{grpc}", {"Service": "orders"}),
            ("WebSocket", f"ws://127.0.0.1:{socket}/", {"Send": "ping", "Expect": "PING"}),
            ("DNS", "a.test", {"Resolver": dns.address}),
        ]:
            await start(page, kind, address)
            await fill(page, fields)
            if kind == "DNS":
                await add_row(page, "Assertion", 1, {"Record type": "A", "Value": "127.0.0.7"})
            await run(page)

    await start(page, "Ping", "127.0.0.1")
    await run(page, "1 of 1 region passed|not run")  # Not every machine lets its users ping.
    await expect(page.locator("#yaml")).to_contain_text("kind: icmp")

    await start(page, "Steps")
    await fill(page, {"URL": target.url("/login")})
    await add_row(page, "Capture", 1, {"Name": "token", "JSONPath": "$.token"})
    await add_row(page, "Step", 2, {"URL": target.url("/orders/{{token}}")})
    await run(page)
    assert target.requests[-1].path == "/orders/abc123"


async def test_from_no_monitors_to_one_that_is_saved_edited_paused_and_deleted(page, scheduler, target):
    def monitors():
        return scheduler.live_config.current.monitors

    await page.get_by_role("link", name="Check an address").click()
    await page.get_by_text("More options").click()
    await fill(page, {"URL or host": target.url(), "Body": "hunter1"})
    await run(page)
    await page.get_by_role("link", name="New check").click()
    await run(page)
    assert [(sent.method, sent.body) for sent in target.requests] == [("POST", b"hunter1")] * 2

    await page.get_by_role("link", name="Save as monitor").click()
    await fill(page, {"Name": "Shop", "Id": "..", "Check every": "5m"})
    await press(page, "Save monitor")
    await expect(page.get_by_label("Id", exact=True)).to_have_accessible_description(re.compile("only dots"))
    await fill(page, {"Id": "shop"})
    await press(page, "Save monitor")
    await expect(page.get_by_role("heading", name="Shop")).to_be_visible()

    await page.get_by_role("link", name="Edit").click()
    text = await page.get_by_label("YAML").input_value()
    assert "hunter1" not in text
    await fill(page, {"YAML": text.replace("5m", "7s")})
    await press(page, "Save")
    await expect(page.locator(".numbers .wrong")).to_have_text("5")
    await press(page, "Line 5")
    await page.keyboard.insert_text("    frequency: 2m")
    await press(page, "Save")
    await expect(page.get_by_text("HTTP, every 2m")).to_be_visible()
    assert monitors()["shop"].spec.request.body == "hunter1"

    await press(page, "Pause")
    await expect(page.locator("#present")).to_contain_text("Paused")
    await press(page, "Resume")
    await expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    await press(page, "Delete")
    await expect(page.get_by_text("Removed monitor shop")).to_be_visible()
    assert not monitors()
    await press(page, "Undo the last change")
    await expect(page.get_by_text("Undone by")).to_be_visible()
    assert monitors()["shop"].active

    await page.get_by_role("link", name="Add as YAML").click()
    await page.get_by_role("link", name="Heartbeat").click()
    await press(page, "Save")
    await expect(page.get_by_role("heading", name="How to call it")).to_be_visible()
