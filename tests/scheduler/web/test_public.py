import asyncio
from urllib.parse import quote
from xml.etree import ElementTree

from common.clock import SECOND
from tests.support.dashboard import MARKUP, MONITORS, ODD_ID, open_site, read_monitors

ATOM = {"": "http://www.w3.org/2005/Atom"}
PATHS = [
    "/status",
    "/api/status",
    "/status/feed.atom",
    "/status/badges/shop.svg",
    "/status/badges/payroll.svg",
]


async def everything_public(site):
    return [(r.status_code, r.text) for r in await asyncio.gather(*map(site.visitor.get, PATHS))]


async def test_the_public_sees_names_and_states(site):
    await site.report("a reason", shop="error", **{ODD_ID: "success"})
    status = (await site.visitor.get("/api/status")).json()
    assert [status[key] for key in ("title", "state", "page", "pages")] == ["Shop & status", "down", 1, 1]
    assert [(m["name"], m["state"]) for m in status["monitors"]] == [("Shop", "down"), (MARKUP, "up")]
    for id, title in [("shop", "Shop: down"), (ODD_ID, f"{MARKUP}: up")]:
        badge = await site.visitor.get(f"/status/badges/{quote(id, safe='')}.svg")
        assert ElementTree.fromstring(badge.content).findtext("{*}title") == title
        assert badge.headers["cross-origin-resource-policy"] == "cross-origin"


async def test_the_feed_has_an_entry_for_each_start_and_end(site):
    for outcome in ("error", "success"):
        await site.report("a reason", shop=outcome, payroll=outcome)
    feed = ElementTree.fromstring((await site.visitor.get("/status/feed.atom")).content)
    assert feed.findtext("title", namespaces=ATOM) == "Shop & status"
    assert [title.text for title in feed.findall("entry/title", ATOM)] == [
        "Shop has recovered",
        "Shop is down",
    ]
    assert len({id.text for id in feed.findall("entry/id", ATOM)}) == 2


async def test_a_private_monitor_and_its_outage_leave_no_trace(site, tmp_path):
    await site.report("a reason", payroll="error")
    (folder := tmp_path / "other").mkdir()
    async with open_site(folder, MONITORS.replace("payroll:", "another:")) as other:
        assert await everything_public(site) == await everything_public(other)


async def test_a_monitor_made_private_is_gone_at_once_with_its_incidents(site, tmp_path):
    await site.report("a reason", shop="error")
    assert all("Shop" in text.replace("Shop &", "") for _, text in (await everything_public(site))[:-1])
    site.scheduler.live_config.current = read_monitors(
        tmp_path, MONITORS.replace("public: true", "public: false")
    )
    assert not any("Shop" in text.replace("Shop &", "") for _, text in await everything_public(site))


async def test_visitors_share_one_answer_for_five_seconds(site, monkeypatch):
    asked, incidents = [], site.scheduler.alerts.incident_log.reader
    monkeypatch.setattr(site.scheduler.alerts.incident_log, "reader", lambda: asked.append(1) or incidents())
    pages = await asyncio.gather(*(site.visitor.get(f"/status?page={n}&x={n}") for n in range(1, 30)))
    assert len({page.text for page in pages}) == len(asked) == 1
    site.clock.now += 5 * SECOND
    await everything_public(site)
    assert len(asked) == 2


async def test_a_lone_scheduler_says_that_it_leads(site):
    assert (await site.visitor.get("/health")).json()["role"] == "leader"
