"""Silences and maintenance through the API, the commands and the pages."""

import asyncio
import json

from playwright.async_api import expect

from common.clock import HOUR, MINUTE
from farcheck.cli import main
from farcheck.commands import holds as commands
from farcheck.parameters import COMMANDS
from scheduler.holds import rules
from tests.support.dashboard import MARKUP, MONITORS, ODD_ID, TOKEN, open_site, read_monitors

DEPLOY = {"for": "30m", "reason": "deploy"}
SHOP = {"monitors": ["shop"], **DEPLOY}


async def add(site, path, **body):
    return (await site.api.post(path, json=DEPLOY | body)).raise_for_status().json()


async def listed(site, path, **query):
    return (await site.api.get(path, params=query)).json()["holds"]


async def retracted_oldest_first(site):
    return [incident["retracted"] for incident in reversed((await site.api.get("/incidents")).json())]


async def edit(site, folder, text):
    live = site.scheduler.live_config
    files = read_monitors(folder, text)
    await live.use(files, {}, await live.combined(files, {}, complete=True))


async def test_a_silence_names_who_made_and_ended_it_and_marks_its_monitors(site):
    token = {"Authorization": f"Bearer {await site.token('release', 'operator')}"}
    made = (await site.api.post("/silences", json={"tags": ["inner-tag"], **DEPLOY}, headers=token)).json()
    assert (made["createdBy"], made["matches"], made["state"], made["saved"]) == (
        "release",
        2,
        "active",
        True,
    )
    monitors = (await site.api.get("/monitors")).json()["monitors"]
    assert {m["id"] for m in monitors if m["silence"]} == {"shop", "payroll"}
    site.clock.now += MINUTE
    for _ in range(2):
        ended = (await site.api.post(f"/silences/{made['id']}/end")).json()
        assert (ended["endsAt"] - ended["startsAt"], ended["endedBy"]) == (MINUTE, "DASHBOARD_TOKEN")
        site.clock.now += MINUTE
    assert (await listed(site, "/silences"), await listed(site, "/silences", all=True)) == ([], [ended])
    assert (await site.api.get("/monitors/shop")).json()["silence"] is None
    audit = [(e["who"], e["action"]) for e in (await site.api.get("/audit")).json()]
    assert audit[:2] == [("DASHBOARD_TOKEN", "silence.end"), ("release", "silence.add")]
    assert (await site.api.post(f"/maintenance/{made['id']}/end")).status_code == 404


async def test_bad_requests_are_refused_in_words(site, monkeypatch):
    for body, words in [
        ({"monitors": ["shopp"]}, "no monitor has the id 'shopp'; did you mean shop?"),
        ({"tags": ["finance", "nope"]}, "no monitor has the tag 'nope'"),
        ({}, "say what it covers"),
        ({**SHOP, "all": True}, "say what it covers"),
        ({"monitors": list(map(str, range(101)))}, "at most 100"),
        ({**SHOP, "for": "30"}, "give it a unit"),
        ({**SHOP, "for": "32d"}, "from 1s to 31d"),
        ({**SHOP, "for": 0}, "from 1s to 31d"),
        ({**SHOP, "reason": " "}, "give a reason"),
        ({**SHOP, "from": "401d ago"}, "within 400 days"),
        ({**SHOP, "from": "2027-05-04 10:00"}, "has no time zone"),
    ]:
        response = await site.api.post("/maintenance", json=DEPLOY | body)
        assert (response.status_code, words in response.text) == (400, True), response.text
    assert await listed(site, "/maintenance", all=True) == []
    monkeypatch.setattr(rules, "MAX_UNFINISHED", 1)
    await add(site, "/silences", all=True)
    assert "already active" in (await site.api.post("/silences", json=SHOP)).text


async def test_past_maintenance_retracts_the_incidents_inside_it_until_it_is_cancelled(site):
    began = site.clock.now
    for outcome in ("error", "success", "error", "error", "success"):
        await site.report("broken", shop=outcome)
    made = await add(site, "/maintenance", monitors=["shop"], **{"from": began, "for": "4m"})
    assert (made["state"], await retracted_oldest_first(site)) == ("over", [True, False])
    await site.api.post(f"/maintenance/{made['id']}/cancel")
    assert await retracted_oldest_first(site) == [False, False]


async def test_a_monitor_that_gains_the_tag_is_covered_from_then_even_after_a_restart(tmp_path):
    tagged = MONITORS.replace("tags: [inner-tag]", "tags: [finance]")
    async with open_site(tmp_path, MONITORS) as site:
        site.clock.now -= 10 * MINUTE
        made = await add(site, "/maintenance", tags=["finance"], **{"from": "1h ago", "for": "2h"})
        await add(site, "/silences", tags=["finance"])
        gained_at = site.clock.now = site.clock.now + 5 * MINUTE
        await edit(site, tmp_path, tagged)
    async with open_site(tmp_path, tagged) as site:
        shop = (await site.api.get("/monitors/shop")).json()
        assert (shop["state"], shop["maintenance"]["id"]) == ("maintenance", made["id"])
        assert shop["silence"]["reason"] == "deploy"
        monitors, span = site.scheduler.live_config.current.monitors, (0, made["endsAt"] + HOUR)
        assert monitors["shop"].schedule.maintenance_between(*span) == ((gained_at, made["endsAt"]),)
        assert monitors["payroll"].schedule.maintenance_between(*span)[0][0] == made["startsAt"]


async def test_a_form_that_is_submitted_twice_acts_once(site):
    form = {"csrf": await site.log_in(), "key": "1", "monitor": ODD_ID, "back": ODD_ID, **DEPLOY}
    answers = await asyncio.gather(*(site.visitor.post("/silences", data=form) for _ in range(2)))
    site.clock.now += 5 * MINUTE
    answers.append(await site.visitor.post("/silences", data=form))
    assert [answer.status_code for answer in answers] == [303] * 3
    [made] = await listed(site, "/silences")
    assert "Silenced until" in (await site.visitor.get(answers[0].headers["location"])).text
    await site.api.post(f"/silences/{made['id']}/end")
    await site.visitor.post("/silences", data=form | {"csrf": await site.log_in()})
    assert len(await listed(site, "/silences")) == 1


async def test_the_commands(site, capsys):
    async def run(*words):
        where = ["--scheduler-url", site.url, "--dashboard-token", TOKEN]
        group, name, *rest = words
        command = main.commands[group].commands[name]
        [(work, kind)] = [(work, kind) for given, work, kind in COMMANDS if given == f"{group} {name}"]
        options = kind(**command.make_context(name, [*rest, *where]).params)
        await asyncio.to_thread(getattr(commands, work.partition(":")[2]), options)
        return capsys.readouterr().out

    said = await run("silence", "add", "--tag", "finance", "--for", "30m", "--reason", "deploy")
    assert "holds the notifications of 1 monitor from" in said
    assert json.loads(await run("silence", "list", "--json"))["id"] == said.split()[1]
    assert "ended at" in await run("silence", "end", said.split()[1])
    assert await run("silence", "list") == "0 silences; --all also lists 1 over or cancelled\n"
    said = await run("maintenance", "add", "--all", "--from", "-2h", "--for", "1h", "--reason", "late")
    assert "stays excluded" in await run("maintenance", "end", said.split()[1])
    assert "excludes no time" in await run("maintenance", "cancel", said.split()[1])
    assert "cancelled  all" in await run("maintenance", "list", "--all")


async def test_declare_and_cancel_maintenance_on_a_phone(site, page):
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(f"{site.url}/silences")
    await page.get_by_label("Token").fill(TOKEN)
    await page.keyboard.press("Enter")
    for choice in ("Maintenance", "A tag"):
        await page.get_by_role("radio", name=choice).check()
    await page.get_by_label("Tag", exact=True).fill("finance")
    await page.get_by_label("Reason", exact=True).fill(MARKUP)
    for start, answer in [("tomorrow", "needs a time of day"), ("tomorrow 9am", "Maintenance declared")]:
        await page.get_by_label("From").fill(start)
        await page.get_by_role("button", name="Declare maintenance").click()
        await expect(page.get_by_text(answer)).to_be_visible()
    [made] = await listed(site, "/maintenance")
    assert made["startsAt"] % (24 * HOUR) == 0, "the browser is in Tokyo"
    await expect(page.locator("#unfinished").get_by_text(MARKUP)).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_role("button", name="Cancel").click()
    await expect(page.get_by_text("cancelled by DASHBOARD_TOKEN")).to_be_visible()


async def test_a_silence_takes_no_public_message_from_the_field_that_the_form_hides(site):
    form = {"csrf": await site.log_in(), "monitor": "shop", "message": "Back soon", **DEPLOY}
    for kind in ("silence", "maintenance"):
        await site.visitor.post("/silences", data=form | {"kind": kind})
    made = await listed(site, "/silences") + await listed(site, "/maintenance")
    assert [hold["message"] for hold in made] == ["", "Back soon"]


async def test_a_heartbeat_monitor_is_suggested_for_a_silence_but_not_for_a_check(site, page, tmp_path):
    job = "{kind: heartbeat, heartbeat: {token: 0123456789abcdef0123456789abcdef, every: 24h}}"
    check = "{regions: [ams], request: {url: 'http://127.0.0.1:9/'}}"
    await edit(site, tmp_path, f"monitors: {{backup: {job}, backend: {check}, shop: {check}}}")
    await page.goto(f"{site.url}/login?token={TOKEN}")
    for path, suggested in [("/silences", ["backend", "backup"]), ("/check?monitor=", ["backend"])]:
        await page.goto(site.url + path)
        await page.locator("input[name=monitor]").fill("back")
        await expect(page.locator("#monitor-ids option, #suggestions option")).to_have_text(suggested)
