import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.dashboard import MONITORS, open_site

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        yield site


@pytest.fixture
async def page():
    """Fails the test on an error in a script, a breach of the security policy or an outside request."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=30_000)
    problems = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = await browser.new_page(
            permissions=["clipboard-read", "clipboard-write"], timezone_id="Asia/Tokyo"
        )
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        yield page
        await browser.close()
    assert not problems
