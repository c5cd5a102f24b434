"""What customers read, and how operators write it."""

import asyncio
import html
import json
import re
from datetime import UTC, datetime

import feedparser
import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND, iso
from common.errors import BadInput, Unavailable
from scheduler.settings import SchedulerSettings
from scheduler.state.backup.operations import backup, open_storage, restore
from tests.support.dashboard import MARKUP, TOKEN, open_site, read_monitors
from tests.support.postgres import database_url  # noqa: F401
from tests.support.programs import farcheck

MONITORS = """
statusPage: {title: Shop status, logo: "https://cdn.example/a;b/logo.svg?v=2", link: "https://shop.example/"}
defaults: {regions: [ams, iad, syd], frequency: 1m}
monitors:
  shop: {name: Shop, public: true, group: Web, tags: [inner-tag], request: {url: "http://127.0.0.1:9/inner"}}
  api: {name: API, public: true, group: Developers, request: {url: "http://127.0.0.1:9/inner"}}
  blog: {name: Blog, public: true, group: Web, request: {url: "http://127.0.0.1:9/inner"}}
  payroll: {name: Payroll, group: inner-group, tags: [inner-tag], request: {url: "http://127.0.0.1:9/inner"}}
"""
ALL_UP = dict.fromkeys(["shop", "api", "blog", "payroll"], "success")
ODD_TEXT = f"{MARKUP} &amp; ]]> {{{{ 7*7 }}}} **b** می\u200cشود\nnext line"
PUBLIC = ["/status", "/status/history", "/status/feed.atom", "/api/status?days=true", "/api/status/history"]


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        await site.report(**ALL_UP)
        yield site


async def outage(site, id="shop", outcome="error"):
    await site.report("inner reason", **ALL_UP | {id: outcome})
    return site.scheduler.alerts.state(id).incident_id


async def post(site, path, **body):
    answer = await site.api.post(path, json=body)
    assert answer.is_success, answer.text
    return answer.json()


async def update(site, id, status, message):
    return await post(site, f"/incidents/{id}/updates", status=status, message=message)


async def status(site, query=""):
    return (await site.visitor.get(f"/api/status{query}")).json()


async def states(site):
    now = await status(site)
    return {"all": now["state"], **{monitor["name"]: monitor["state"] for monitor in now["monitors"]}}


async def feed(site):
    answer = await site.visitor.get("/status/feed.atom")
    parsed = feedparser.parse(
        answer.content, response_headers={"content-type": answer.headers["content-type"]}
    )
    assert (parsed.bozo, parsed.version) == (False, "atom10")
    assert len({entry.id for entry in parsed.entries}) == len(parsed.entries)
    return parsed.entries


async def everything(site, *more):
    answers = [await site.visitor.get(path) for path in (*PUBLIC, "/status/badges", *more)]
    assert all(answer.status_code == 200 for answer in answers)
    return "".join(answer.text for answer in answers)


async def use(site, folder, text):
    live, files = site.scheduler.live_config, read_monitors(folder, text)
    await live.use(files, {}, await live.combined(files, {}, True))


async def test_groups_keep_the_order_of_the_file_and_the_logo_alone_is_allowed(site):
    page = await site.visitor.get("/status")
    assert re.findall(r'(?:"group"><h2>|"name">)(\w+)', page.text) == [
        "Web",
        "Blog",
        "Shop",
        "Developers",
        "API",
    ]
    assert (
        'src="https://cdn.example/a;b/logo.svg?v=2"' in page.text and '"https://shop.example/"' in page.text
    )
    assert "img-src 'self' https://cdn.example/a%3Bb/logo.svg;" in page.headers["content-security-policy"]
    assert "cdn" not in (await site.visitor.get("/login")).headers["content-security-policy"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("logo: 'https://cdn.example/'", "an image file"),
        ("logo: 'https://me:pw@cdn.example/a.png'", "a user or a password"),
        ("logo: 'http://[::1]/a.png'", "needs a host that is"),
        ("link: 'javascript:alert(1)'", "http"),
    ],
)
def test_a_bad_logo_or_link_is_refused(tmp_path, setting, words):
    with pytest.raises(BadInput, match=f"statusPage.*{words}"):
        read_monitors(tmp_path, re.sub("statusPage: .*", f"statusPage: {{{setting}}}", MONITORS))


async def test_bars_show_quorum_and_leave_unobserved_days_empty(site, monkeypatch):
    site.clock.now += DAY - site.clock.now % DAY
    for outcome in ("success", "error", "success", "success"):
        await outage(site, outcome=outcome)
    site.clock.now += 2 * DAY
    for method in ("monitor", "uptime", "report"):
        monkeypatch.setattr(site.scheduler.history, method, None)
    days = {m["name"]: m["days"] for m in (await status(site, "?days=true"))["monitors"]}
    assert [(d["availabilityPercent"], d["downtimeSeconds"]) for d in days["Shop"][-3:]] == [
        (75, 60),
        (None, 0),
        (None, 0),
    ]
    *_, shop, api = re.findall(r"data-step.*", await everything(site))
    grades = [re.findall(r'<i class="(\w+)"', bars) for bars in (shop, api)]
    assert [len(own) for own in grades] == [90, 90]
    assert [own[-3:] for own in grades] == [["down", "missing", "missing"], ["partly", "missing", "missing"]]


async def test_a_worse_state_reads_as_worse_and_keeps_its_updates(site):
    first = await outage(site, outcome="degraded")
    await update(site, first, "identified", "A slow disk.")
    second = await outage(site)
    [incident] = (await status(site))["incidents"]
    assert (incident["title"], incident["status"]) == ("Shop is down", "identified")
    await outage(site, outcome="degraded")
    await site.report(**ALL_UP)
    assert [entry.title for entry in await feed(site)] == [
        "Shop has recovered",
        "Shop is back, but degraded",
        "Shop is down, after being degraded",
        "Identified: Shop",
        "Shop is degraded",
    ]
    for id in (first, second):
        assert "A slow disk." in (await site.visitor.get(f"/status/incidents/{id}")).text


async def test_posted_text_stays_text_and_nothing_private_shows(site):
    site.api.headers["Authorization"] = f"Bearer {await site.token('inner-duty', 'operator')}"
    private = await outage(site, "payroll")
    assert not (await update(site, private, "identified", "inner words"))["public"]
    hidden = await post(site, "/incidents", title="inner title", message="inner", monitors=["payroll"])
    id = await outage(site)
    await post(site, f"/incidents/{id}/notes", text="inner note")
    await post(site, f"/incidents/{id}/ack")
    await post(site, "/silences", all=True, reason="inner reason", **{"for": "1h"})
    await post(
        site,
        "/maintenance",
        tags=["inner-tag"],
        reason="inner",
        **{"for": "1h", "from": site.clock.now + DAY},
    )
    await post(site, "/incidents", title=MARKUP, message="a\0\x1b\uffffb", monitors=["payroll", "api"])
    site.clock.now += SECOND
    await update(site, id, "identified", ODD_TEXT)
    shown = await everything(site, f"/status/incidents/{id}")
    assert not re.search("inner|payroll|127.0.0.1:9|iad", shown, re.IGNORECASE)
    for path in ("/status", "/status/history", f"/status/incidents/{id}"):
        page = (await site.visitor.get(path)).text
        assert MARKUP not in page and ODD_TEXT in html.unescape(page)
    newest, *others = await feed(site)
    assert (newest.summary, newest.summary_detail.type) == (ODD_TEXT, "text/plain")
    assert (f"Investigating: {MARKUP}", "ab") in [(entry.title, entry.summary) for entry in others]
    paths = [f"/status/incidents/{id}" for id in (private, hidden["id"], "none")]
    assert len({(r.status_code, r.text) for r in await asyncio.gather(*map(site.visitor.get, paths))}) == 1


async def test_a_retracted_incident_vanishes_at_once_and_comes_back(site):
    id = await outage(site)
    await outage(site)
    await update(site, id, "investigating", "A false alarm.")
    before = await everything(site, "/status/badges/shop.svg")
    assert [words for words in (id, '"down" data-words', "Shop: down") if words not in before] == []
    await post(site, f"/incidents/{id}/retract")
    after = await everything(site, "/status/badges/shop.svg")
    assert not re.search(f'{id}|false alarm|"down" data-words|Shop: down|"downtimeSeconds":[1-9]', after)
    assert set((await states(site)).values()) == {"up"}
    assert (await site.visitor.get(f"/status/incidents/{id}")).status_code == 404
    await post(site, f"/incidents/{id}/restore")
    assert await everything(site, "/status/badges/shop.svg") == before


async def test_an_incident_opened_by_hand_lasts_until_its_last_word_is_resolved(site):
    opening = {"title": "Payments fail", "message": "Looking.", "monitors": ["shop"], "impact": "down"}
    [id] = {each["id"] for each in await asyncio.gather(*(post(site, "/incidents", **opening) for _ in "ab"))}
    assert await states(site) == {"all": "down", "Shop": "down", "API": "up", "Blog": "up"}
    await post(site, f"/incidents/{id}/edit", title="Payments are slow", impact="degraded", monitors=[])
    assert await states(site) == {"all": "degraded", "Shop": "up", "API": "up", "Blog": "up"}
    await site.report(**ALL_UP)
    assert (await update(site, id, "resolved", "Fixd."))["endedAt"] == site.clock.now
    assert (await states(site))["all"] == "up"
    posted = (await feed(site))[0]
    await site.report(**ALL_UP)
    await post(site, f"/incidents/{id}/correct-update", message="Fixed.")
    corrected = (await feed(site))[0]
    assert (corrected.id, corrected.published, corrected.summary) == (posted.id, posted.published, "Fixed.")
    assert corrected.updated > posted.updated and "Fixd" not in await everything(site)
    reopened = await post(site, f"/incidents/{id}/delete-update", update="latest")
    assert (reopened["endedAt"], (await states(site))["all"]) == (None, "degraded")
    assert "Fixed" not in await everything(site)
    assert {"Fixd.", "Fixed."} < {item["text"] for item in reopened["timeline"]}
    assert (await post(site, f"/incidents/{id}/retract"))["endedAt"]
    assert (await post(site, f"/incidents/{id}/restore"))["endedAt"] is None
    actions = [entry["action"].removeprefix("incident.") for entry in (await site.api.get("/audit")).json()]
    assert actions[::-1] == [
        "open",
        "edit",
        "update",
        "correct-update",
        "delete-update",
        "retract",
        "restore",
    ]


async def test_resolved_does_not_end_an_incident_whose_checks_fail(site):
    await update(site, await outage(site), "resolved", "Fixed, we think.")
    now = await status(site)
    assert (now["state"], now["incidents"][0]["status"]) == ("down", "ongoing")


async def test_bad_input_is_refused_in_words_and_a_form_keeps_its_draft(site):
    path = f"/incidents/{await outage(site)}"
    for url, body, code, words in [
        ("/incidents", {"title": " ", "message": "a"}, 400, "needs a title"),
        ("/incidents", {"title": "a", "message": "a", "monitors": ["shopp"]}, 400, "did you mean shop"),
        ("/incidents/none/updates", {"status": "resolved", "message": "a"}, 404, "no such incident"),
        (f"{path}/updates", {"status": "fixed", "message": "a"}, 400, "status"),
        (f"{path}/updates", {"status": "resolved", "message": "\n"}, 400, "needs a message"),
        (f"{path}/updates", {"status": "resolved", "message": "a" * 4001}, 400, "4000"),
        (f"{path}/correct-update", {"message": "a"}, 404, "no such update"),
        (f"{path}/edit", {"title": "a"}, 400, "opened by hand"),
    ]:
        answer = await site.api.post(url, json=body)
        assert (answer.status_code, words in answer.text) == (code, True), answer.text
    form = {"csrf": await site.log_in(), "title": "Slow", "message": "My long draft", "monitors": "nope"}
    page = await site.visitor.post("/incidents/new", data=form)
    assert page.status_code == 400 and "My long draft" in page.text and "no monitor has the id" in page.text


async def test_the_forms_open_correct_edit_and_delete(site):
    async def send(path, **fields):
        answer = await site.visitor.post(path, data={"csrf": csrf, **fields})
        assert answer.status_code == 303, answer.text
        return answer.headers["location"], (await status(site))["incidents"][0]

    csrf = await site.log_in()
    path, told = await send("/incidents/new", title="Slow", message="a\r\nb", monitors=["shop", "api"])
    assert (told["monitors"], told["updates"][0]["message"]) == (["Shop", "API"], "a\nb")
    [id] = re.findall(r'name="update" value="(\w+)"', (await site.visitor.get(path)).text)
    _, told = await send(f"{path}/correct-update", update=id, status="identified", message="c")
    assert (told["status"], told["updates"][0]["message"]) == ("identified", "c")
    _, told = await send(f"{path}/edit", title="Stopped", impact="down")
    assert (told["title"], told["impact"], told["monitors"]) == ("Stopped", "down", [])
    _, told = await send(f"{path}/delete-update", update=id, status="identified", message="c")
    assert (told["status"], told["updates"]) == ("ongoing", [])


async def test_the_page_agrees_with_itself_when_hours_end(site, tmp_path):
    site.clock.now += DAY - site.clock.now % DAY + 9 * HOUR + 57 * MINUTE
    hours = "calendars: {office: {timezone: UTC, hours: {mon-sun: 09:00-10:00}}}"
    await use(site, tmp_path, MONITORS.replace("name: Shop,", "name: Shop, hours: office,") + hours)
    await site.report(**ALL_UP)
    await outage(site)
    await site.report(api="success", blog="success")
    for _ in ("before alerting has ended the incident", "and an hour after"):
        now = await status(site)
        [shop] = [monitor for monitor in await status_days(site) if monitor["name"] == "Shop"]
        assert (now["state"], now["ongoingCount"], shop["state"]) == ("up", 0, "closed")
        assert shop["days"][-1]["downtimeSeconds"] == 60
        await site.scheduler.alerts.sweep()
        site.clock.now += HOUR
        await site.report(api="success", blog="success")
    assert (await feed(site))[0].title == "Shop is outside its service hours"


async def status_days(site):
    return (await status(site, "?days=true"))["monitors"]


async def test_maintenance_is_announced_opens_no_incident_and_ends_on_up(site, tmp_path):
    later = datetime.fromtimestamp((site.clock.now + 60 * DAY) / SECOND, UTC)
    window = f"{{from: {later:%Y-%m-%d} 01:00, to: {later:%Y-%m-%d} 02:00}}"
    calendar = f"calendars: {{inner: {{timezone: UTC, maintenance: [{window}]}}}}"
    await use(site, tmp_path, MONITORS.replace("name: API,", "name: API, maintenance: [inner],") + calendar)
    await site.report(**ALL_UP)
    await post(
        site, "/maintenance", monitors=["shop"], reason="inner", message="New disks.", **{"for": "20m"}
    )
    cancelled = await post(
        site, "/maintenance", all=True, reason="r", **{"for": "1h", "from": site.clock.now + DAY}
    )
    await post(site, f"/maintenance/{cancelled['id']}/cancel")
    for minute in range(20):
        await site.report(
            **{"api": "success", "blog": "success"} | ({"shop": "error"} if minute == 2 else {})
        )
        await site.scheduler.alerts.sweep()
        if minute == 5:
            now = await status(site)
            assert (now["state"], now["incidents"]) == ("maintenance", [])
            assert [(m["state"], m["monitors"], m["message"]) for m in now["maintenance"]] == [
                ("active", ["Shop"], "New disks."),
                ("planned", ["API"], ""),
            ]
            assert {e.title for e in await feed(site)} == {"Maintenance of Shop", "Maintenance of API"}
    now = await status(site)
    assert {(m["state"], m["availabilityPercent"]) for m in now["monitors"]} == {("up", 100)}
    assert len(now["maintenance"]) == 1 and "inner" not in await everything(site)
    assert "New disks." in (await site.visitor.get("/status/history")).text


async def test_the_history_goes_by_month_and_is_paged(site, monkeypatch):
    monkeypatch.setattr("scheduler.web.api.status.HISTORY_PAGE_SIZE", 2)
    months = []
    for count in (3, 1):
        site.clock.now += (45 - int(iso(site.clock.now)[8:10])) * DAY
        months.append(iso(site.clock.now)[:7])
        for outcome in ("error", "success") * count:
            await outage(site, outcome=outcome)
    present, earlier = [
        (await site.visitor.get(f"/api/status/history?{query}")).json()
        for query in ("", f"month={months[0]}&page=99")
    ]
    assert [present[key] for key in ("incidentCount", "previous", "next")] == [1, months[0], None]
    assert [earlier[key] for key in ("incidentCount", "page", "next")] == [3, 2, months[1]]
    for month in ("2031-13", "1999-01", "9999-12", "2027-W01", "x"):
        assert (await site.visitor.get(f"/status/history?month={month}")).status_code == 400


async def test_a_visitor_finds_badges_and_never_meets_the_login(site):
    assert "Shop status" in (await site.visitor.get("/status/", follow_redirects=True)).text
    lost = await site.visitor.get("/status/nothing")
    assert lost.status_code == 404 and "Shop status" in lost.text
    assert 'href="/status/badges"' in (await site.visitor.get("/status")).text
    code = html.unescape((await site.visitor.get("/status/badges?monitor=shop")).text)
    badge = f"{site.url}/status/badges/shop.svg"
    assert f"[![Status]({badge})]({site.url}/status)" in code and f'<img src="{badge}"' in code
    assert (await site.visitor.get("/status/badges?monitor=payroll")).status_code == 404


async def test_customers_are_told_while_the_database_is_away(site, monkeypatch):
    async def away(*_, **__):
        raise Unavailable("inner database")

    id = await outage(site)
    await update(site, id, "investigating", "First.")
    by_hand = (await post(site, "/incidents", title="Mail is late", message="Second."))["id"]
    with monkeypatch.context() as patch:
        for method in ("read", "write"):
            patch.setattr(site.scheduler.db, method, away)
        await update(site, by_hand, "identified", "Third.")
        await post(site, f"/incidents/{id}/correct-update", message="Fourth.")
        page = (await site.visitor.get("/status")).text
        assert all(words in page for words in ("Second.", "Third.", "Fourth.", "History is unavailable"))
        assert not re.search("inner|First", await everything(site))
    site.clock.now += 5 * SECOND
    await site.scheduler.alerts.sweep()
    assert not site.scheduler.alerts.disk_problem()
    assert {"Second.", "Third.", "Fourth."} < {entry.summary for entry in await feed(site)}


async def test_updates_survive_a_restart_and_a_backup(database_url, tmp_path):  # noqa: F811
    (copy := tmp_path / "copy").mkdir()
    async with open_site(tmp_path, MONITORS, database_url=database_url) as site:
        site.clock.now -= 2 * MINUTE
        id = await outage(site)
        await update(site, id, "identified", "Wrong.")
        await post(site, f"/incidents/{id}/correct-update", message=ODD_TEXT)
        await post(site, "/incidents", title="Mail is late", message="Looking.", monitors=["api"])
        told, settings = (await status(site))["incidents"], site.scheduler.settings
    await asyncio.to_thread(backup, open_storage(settings), tmp_path / "backup.zip", site.clock.now)
    await asyncio.to_thread(restore, open_storage(SchedulerSettings(copy)), tmp_path / "backup.zip")
    for folder, more in ((tmp_path, {"database_url": database_url}), (copy, {})):
        async with open_site(folder, MONITORS, **more) as site:
            now = await status(site)
            assert (now["incidents"], len(told), now["complete"]) == (told, 2, True)


async def test_updates_that_the_database_never_took_reach_the_next_scheduler(tmp_path):
    async def away(*_, **__):
        raise Unavailable("the disk is full")

    async with open_site(tmp_path, MONITORS) as site:
        site.scheduler.db.write = away
        id = (await post(site, "/incidents", title="Mail is late", message="Looking."))["id"]
        await post(site, f"/incidents/{id}/correct-update", status="identified")
        [told] = (await status(site))["incidents"]
    async with open_site(tmp_path, MONITORS) as site:
        assert (await status(site))["incidents"] == [told]


async def test_a_mass_outage_is_counted_and_hides_neither_an_update_nor_its_monitors(site, monkeypatch):
    for name in ("api.status.PAGE_SIZE", "pages.status.PAGE_SIZE", "public.present.ONGOING_SHOWN"):
        monkeypatch.setattr(f"scheduler.web.{name}", 1)
    await update(site, await outage(site, "api"), "identified", "One cause.")
    for outcome in ("degraded", "error") * 3:
        await site.report("inner", api=outcome, shop="degraded", blog="success")
    await site.report("inner", api="error", shop="error", blog="success")
    page = (await site.visitor.get("/status")).text
    assert all(words in page for words in ("2 ongoing incidents", "And 1 more", "One cause.", "Page 1 of 3"))
    assert re.findall(r'"name">(\w+)', page) == ["Shop"]


async def test_the_commands(site, tmp_path):
    async def run(*words):
        done = await farcheck(tmp_path, "incident", *words, SCHEDULER_URL=site.url, DASHBOARD_TOKEN=TOKEN)
        assert done.returncode == 0, done.stdout
        return done.stdout

    opened = json.loads(await run("open", "--title", "Slow", "--message", "a", "--monitor", "shop", "--json"))
    id, first = opened["id"], opened["updates"][0]["id"]
    await asyncio.gather(
        run("update", id, "--status", "resolved", "--message", "{b}"),
        run("correct", id, "--update", first, "--status", "identified"),
        run("edit", id, "--no-monitors"),
    )
    incident = (await site.api.get(f"/incidents/{id}")).json()
    assert [(u["status"], u["message"]) for u in incident["updates"]] == [
        ("identified", "a"),
        ("resolved", "{b}"),
    ]
    assert (incident["affects"], incident["ending"]) == ([], "recovered")
    assert (await run("correct", id, "--delete")).startswith("Deleted the update on Slow")
