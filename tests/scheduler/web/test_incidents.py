import asyncio
import json
import re

import pytest
from markdown_it import MarkdownIt
from playwright.async_api import expect

from common.clock import MINUTE
from common.errors import Unavailable
from common.model.results import OnDemandResult, Verdict
from common.tasks import running
from tests.support.dashboard import API_KEY, MARKUP, REGIONS, TOKEN, read_monitors, row_of
from tests.support.programs import farcheck
from tests.support.waiting import eventually

HOSTILE = f"{MARKUP} [a](https://evil.test) **b** `c` | ![d](x)\n\n# e\n```\n<b>f</b>\r- g \x1b[31m"


async def outage(site, message="got 503", id="shop"):
    await site.report(**{id: "success"})
    await site.report(message, **{id: "error"})
    return f"/incidents/{site.scheduler.alerts.state(id).incident_id}"


async def audited(site):
    return [(entry["who"], entry["action"]) for entry in reversed((await site.api.get("/audit")).json())]


async def test_a_link_leads_through_the_login_to_one_tap_that_acknowledges(site, page):
    path = await outage(site)
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(site.url + path)
    await page.fill("[name=token]", await site.token("duty", "operator"))
    await page.keyboard.press("Enter")
    button = page.get_by_role("button", name="Acknowledge")
    await expect(button).to_be_in_viewport(ratio=1)
    assert (await site.api.get(path)).json()["acknowledgedBy"] is None
    await button.click()
    await expect(page.locator("#answer")).to_contain_text("Acknowledged by duty")
    await page.get_by_label("Add a note").fill(HOSTILE + "x" * 200)
    await page.get_by_role("button", name="Add note").click()
    await expect(page.locator("#timeline")).to_contain_text(MARKUP)
    await expect(page.locator("#first-failure")).to_contain_text("got 503")
    await expect(page.locator("#latency canvas")).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_text("Was it a false alarm?").click()
    await page.get_by_role("button", name="Retract").click()
    await expect(page.locator("#present")).to_contain_text("Retracted")
    async with page.expect_download() as download:
        await page.get_by_text("Export as Markdown").click()
    assert "Retracted by duty" in (await (await download.value).path()).read_text()


async def test_each_action_is_done_and_audited_once(site):
    path = await outage(site)
    actions = {"ack": None, "notes": {"text": "looking"}, "retract": {}, "restore": None}
    for action, body in actions.items():
        answers = await asyncio.gather(*(site.api.post(f"{path}/{action}", json=body) for _ in range(2)))
        assert [answer.json()["retracted"] for answer in answers] == [action == "retract"] * 2
    assert [action for _, action in await audited(site)] == [
        f"incident.{action}" for action in ("ack", "note", "retract", "restore")
    ]
    assert sum(bool(item["by"]) for item in (await site.api.get(path)).json()["timeline"]) == 4


async def test_an_incident_that_has_ended_is_not_acknowledged_and_leads_to_its_successor(site):
    path = await outage(site)
    await site.report("slow", shop="degraded")
    successor = site.scheduler.alerts.state("shop").incident_id
    refused = await site.api.post(f"{path}/ack")
    assert (refused.status_code, successor in refused.json()["error"]) == (409, True)
    page = await site.visitor.post(f"{path}/ack", data={"csrf": await site.log_in()}, follow_redirects=True)
    assert f'href="/incidents/{successor}"' in page.text
    assert await audited(site) == []


@pytest.mark.parametrize(("outcome", "offered"), [("success", "resolved"), ("degraded", "investigating")])
async def test_resolved_is_the_default_status_only_after_a_recovery(site, outcome, offered):
    path = await outage(site)
    await site.report(shop=outcome)
    await site.log_in()
    assert re.findall(r'name="status" value="(\w+)" checked', (await site.visitor.get(path)).text) == [
        offered
    ]


async def test_the_export_says_when_maintenance_excuses_the_incident(site):
    path = await outage(site)
    await site.report(shop="success")
    assert "In maintenance" not in (await site.api.get(f"{path}/markdown")).text
    window = {"monitors": ["shop"], "from": "1h ago", "for": "2h", "reason": "an upgrade"}
    (await site.api.post("/maintenance", json=window)).raise_for_status()
    assert "**In maintenance:** yes" in (await site.api.get(f"{path}/markdown")).text


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/incidents/nope/ack", None, 404, "no such incident"),
        ("/incidents/nope/notes", {"text": "a"}, 404, "no such incident"),
        ("/incidents/nope/retract", {}, 404, "no such incident"),
        ("{}/notes", {"text": " \n"}, 400, "some text"),
        ("{}/notes", {"text": "x" * 4001}, 400, "4000"),
    ],
)
async def test_bad_input_is_refused_in_words(site, path, body, status, words):
    answer = await site.api.post(path.format(await outage(site)), json=body)
    assert (answer.status_code, words in answer.json()["error"]) == (status, True)


async def test_the_export_keeps_text_as_text_and_holds_no_secret(site):
    path = await outage(site, HOSTILE, "payroll")
    for text in (HOSTILE, "``` one `` line <b>", "`"):
        await site.api.post(f"{path}/notes", json={"text": text})
    export = await site.api.get(f"{path}/markdown")
    assert export.headers["content-type"] == "text/markdown; charset=utf-8"
    html = MarkdownIt().enable("table").render(export.text)
    own = {"h1", "h2", "ul", "li", "p", "strong", "code", "pre", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", html)) == own
    assert re.findall("<h2>(.*)</h2>", html) == ["Timeline", "First failing response", "Latency"]
    assert html.count("<h1>") == 1 and "<strong>b" not in html and "\x1b" not in html
    assert "<code>``` one `` line &lt;b&gt;</code>" in html
    for shown in (export.text, (await site.api.get(path)).text):
        assert "salaries" in shown and "hunter2pass" not in shown and API_KEY not in shown


async def test_the_incidents_of_a_renamed_or_removed_monitor_still_open(site, tmp_path):
    renamed, removed = await outage(site), await outage(site, id="payroll")
    await site.report(shop="success")
    files = read_monitors(
        tmp_path, "monitors: {shop: {name: Store, regions: [ams], request: {url: 'http://127.0.0.1:9/'}}}"
    )
    live = site.scheduler.live_config
    await live.use(files, {}, await live.combined(files, {}, True))
    await site.log_in()
    listed, gone = (await site.visitor.get("/incidents")).text, (await site.visitor.get(removed)).text
    assert "Store" in listed and renamed in listed and removed in listed and "/monitors/" not in listed + gone
    assert "which has been removed" in gone and "Failed in ams, iad, syd" in gone and "First failing" in gone


async def test_the_list_is_paged_counted_and_filtered_by_time(site):
    began = site.clock.now
    for _ in range(5):
        await outage(site)  # They are open in the minutes 2 to 3, 4 to 5, and so on, and the last goes on.

    async def minutes(**query):
        query = {name: began + at * MINUTE if name in ("from", "to") else at for name, at in query.items()}
        return [
            (i["startedAt"] - began) // MINUTE
            for i in (await site.api.get("/incidents", params=query)).json()
        ]

    assert await minutes(**{"from": 5}) == [10, 8, 6]
    assert await minutes(**{"from": 2, "to": 6}) == [4, 2]
    assert await minutes(**{"from": 99}) == [10]
    assert [await minutes(limit=2, page=page) for page in (2, 3, 4)] == [[6, 4], [2], [2]]
    assert (await site.api.get("/incidents?limit=2")).headers["x-total-count"] == "5"
    for query in ("from=yesterday", "from=5&to=5", "page=0"):
        assert (await site.api.get(f"/incidents?{query}")).status_code == 400
    await site.log_in()
    last = (await site.visitor.get("/incidents?limit=2&page=99")).text
    assert (
        "5 incidents" in last and "Page 3 of 3" in last and len(re.findall('"/incidents/(?!new)', last)) == 1
    )


async def test_an_open_incident_is_read_and_acknowledged_while_the_database_is_away(site, monkeypatch):
    path, csrf = await outage(site), await site.log_in()

    async def away(*_, **__):
        raise Unavailable("the database is away")

    with monkeypatch.context() as patch:
        for part, method in (("db", "read"), ("db", "write"), ("history", "monitor")):
            patch.setattr(getattr(site.scheduler, part), method, away)
        page = await site.visitor.post(f"{path}/ack", data={"csrf": csrf}, follow_redirects=True)
        assert "Acknowledged by" in page.text and "the database is away" in page.text
        assert path in (await site.visitor.get("/incidents")).text


async def test_a_live_refresh_reads_no_history(site, monkeypatch):
    path = await outage(site)
    await site.log_in()
    monkeypatch.setattr(site.scheduler.history, "monitor", None)
    assert "First failure in syd" in (await site.visitor.get(path, headers={"X-Live": "1"})).text


async def test_a_passing_check_now_ends_the_incident(site):
    path, scheduler = await outage(site), site.scheduler
    site.clock.now += 5000
    async with running(scheduler.on_demand.run()):
        check = (await site.api.post("/checks", json={"monitorId": "shop"})).json()
        await eventually(lambda: scheduler.on_demand._rounds._awaited)
    rows = [row_of(Verdict("shop", region, check["at"], "success", check["at"])) for region in REGIONS]
    await scheduler.feed.absorb([OnDemandResult(check["id"], row.region, row) for row in rows])
    incident = (await site.api.get(path)).json()
    assert (incident["endedAt"], incident["ending"]) == (check["at"], "recovered")
    assert [item["kind"] for item in incident["timeline"][-2:]] == ["checked", "ended"]


async def test_the_commands(site, tmp_path):
    path = await outage(site, "got \x1b[31m503")
    id = path.rpartition("/")[2]

    async def run(*words):
        done = await farcheck(tmp_path, "incident", *words, SCHEDULER_URL=site.url, DASHBOARD_TOKEN=TOKEN)
        assert done.returncode == 0 and "\x1b" not in done.stdout, done.stdout
        return done.stdout

    acknowledged, _ = await asyncio.gather(run("ack", site.url + path), run("note", id, "rolling\nback"))
    assert acknowledged.startswith("Shop is acknowledged by ")
    listed, shown, export, retracted = await asyncio.gather(
        run("list", "--open"), run("show", id), run("show", id, "--markdown"), run("retract", id, "--json")
    )
    assert id in listed and listed.endswith("\n1 incident\n")
    assert "First failure in ams" in shown and re.search(r"rolling\n +back\n", shown)
    assert export.startswith("# Shop: down at ")
    assert json.loads(retracted)["retracted"]
    assert "ongoing, not counted" in await run("list")
