"""What a live update costs the browser, and what remembering an action costs the scheduler."""

import asyncio
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import async_playwright

from benchmarks.processes import percentile
from tests.support.dashboard import TOKEN, open_site

MONITORS = 1000
_TIME_UPDATE = """async () => {
  const text = await (await fetch(location.href, { headers: { "X-Live": "1" } })).text();
  const began = performance.now();
  const page = new DOMParser().parseFromString(text, "text/html");
  localise(page);
  show(page);
  document.body.offsetHeight;
  return performance.now() - began;
}"""


def measure():
    return asyncio.run(_measure())


async def _measure():
    lines = (f"  m{n}: {{request: {{url: 'http://127.0.0.1:9/{n}'}}}}\n" for n in range(MONITORS))
    monitors = "defaults: {regions: [ams, iad, syd]}\nmonitors:\n" + "".join(lines)
    with TemporaryDirectory() as folder:
        async with open_site(Path(folder), monitors) as site:
            return {
                "an update of the overview in Chromium, ms": await _updates(site),
                "POST /api/checks, ms": await _calls(site),
            }


async def _updates(site, rounds=15):
    """Each round, another ten monitors are down, so rows come, go and move."""
    times = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        await page.goto(f"{site.url}/login?token={TOKEN}")
        await page.evaluate("finished = true")  # so that the page does not update itself
        for turn in range(rounds):
            await site.report(
                "503", **{f"m{n}": "error" if n // 10 == turn else "success" for n in range(200)}
            )
            times.append(await page.evaluate(_TIME_UPDATE))
        await browser.close()
    return _summary(times)


async def _calls(site, rounds=30):
    times = {"no key": [], "a new key": [], "a repeat": []}
    body = {"monitorId": "m1", "at": site.clock.now + 3_600_000}
    for turn in range(rounds):
        for label, spent in times.items():
            headers = {} if label == "no key" else {"Idempotency-Key": str(turn)}
            site.clock.now += 1000  # to stay within the limit on checks
            began = time.perf_counter()
            (await site.api.post("/checks", json=body, headers=headers)).raise_for_status()
            spent.append((time.perf_counter() - began) * 1000)
    return {label: _summary(spent) for label, spent in times.items()}


def _summary(times):
    return {"p50": float(percentile(times, 0.5)), "p95": float(percentile(times, 0.95))}
