import re
from urllib.parse import quote

import msgspec
import pytest

from common.errors import Unavailable
from common.model.results import DeadLetter, Heartbeat, OnDemandResult, SinkHealth, Verdict
from scheduler.conditions import Condition
from scheduler.history.base import Tally
from scheduler.web.pages import drawings, formats
from tests.support.dashboard import MARKUP, ODD_ID, open_site, row_of
from tests.support.programs import farcheck
from tests.support.waiting import eventually

ODD_PATH = f"/monitors/{quote(ODD_ID, safe='')}"


class BrokenHistory:
    asked = 0

    async def fail(self, *args, **options):
        self.asked += 1
        raise Unavailable("the store is on fire")


async def text_of(site, path, status=200, **options):
    response = await site.visitor.get(path, **options)
    assert response.status_code == status, response.text
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


async def test_text_from_users_and_targets_stays_text(site):
    await site.report(MARKUP, **{ODD_ID: "error"})
    id = (await site.api.post("/checks", json={"monitorId": ODD_ID})).json()["id"]
    row = row_of(
        Verdict(ODD_ID, "ams", 1, "error", 1, message=MARKUP),
        headers=msgspec.json.encode({MARKUP: MARKUP}).decode(),
        records=msgspec.json.encode({"TXT": [MARKUP]}).decode(),
        assertions=msgspec.json.encode([{"kind": "textBody", "actual": MARKUP}]).decode(),
        body=MARKUP,
        certificate_subject=MARKUP,
    )
    beat = Heartbeat(
        MARKUP, "ams", 0, {"local": MARKUP}, SinkHealth(problem=MARKUP, failing_since=1), 0, 0, 0
    )
    await site.scheduler.feed.absorb([OnDemandResult(id, "ams", row), DeadLetter(MARKUP, MARKUP, b"x"), beat])
    await site.log_in()
    for path in [
        *("/", ODD_PATH, "/incidents", "/check?monitor=", f"/checks/{id}", "/fleet", "/status"),
        *(f"/?search={MARKUP}&tag={MARKUP}", f"/check?target={MARKUP}", f"/?state={MARKUP}"),
        *(f"{ODD_PATH}?region={MARKUP}", f"/incidents?monitorId={MARKUP}"),
    ]:
        page = (await site.visitor.get(path)).text
        assert "&lt;img src=x" in page, path
        assert "<img src=x" not in page, path


async def test_an_id_with_a_slash_has_a_page_even_behind_a_proxy_that_decodes_it(site):
    await site.log_in()
    assert f'href="{ODD_PATH}"' in (await site.visitor.get("/")).text
    for path in (ODD_PATH, f"/monitors/{quote(ODD_ID)}"):
        assert "No checks in the last 24h" in await text_of(site, path)
    assert "There is no such monitor" in await text_of(site, "/monitors/nope", 404)


async def test_a_monitor_that_is_not_being_checked_says_why(site):
    await site.log_in()
    assert "Paused It has active: false" in await text_of(site, "/monitors/asleep")
    assert "Outside hours It is not checked now" in await text_of(site, "/monitors/office")
    assert "Maintenance It is not checked now" in await text_of(site, "/monitors/works")
    assert "Unknown no result yet" in await text_of(site, "/monitors/shop")


async def test_pages_outlast_history_and_live_updates_never_read_it(site, monkeypatch):
    await site.report("connection refused", shop="error")
    await site.log_in()
    history = BrokenHistory()
    for method in ("monitor", "uptime", "report"):
        monkeypatch.setattr(site.scheduler.history, method, history.fail)
    for path in ("/", "/monitors/shop", "/incidents", "/fleet", "/status"):
        await text_of(site, path, headers={"X-Live": "1"})
    assert history.asked == 0
    for path in ("/", "/monitors/shop"):
        text = await text_of(site, path)
        assert "History is unavailable: the store is on fire" in text
        assert "connection refused" in text
    assert (await site.api.get("/monitors/shop/history")).status_code == 503


async def test_steps_without_checks_are_drawn_as_missing(site):
    for outcome in ("success", "error", "degraded"):
        await site.report(shop=outcome)
    await site.log_in()
    for span, grades in [("1h", ["missing"] * 57 + ["up", "down", "degraded"]), ("90d", ["missing"] * 88)]:
        page = (await site.visitor.get(f"/monitors/shop?span={span}&percent=99")).text
        assert (
            re.findall(r'<i class="(\w+)" data-words', page.split("<h3>Checks")[1])[: len(grades)] == grades
        )
        assert "66.66%" in page
        assert '["ams", [null, null' in page


async def test_a_bad_edit_is_shown_to_those_who_are_logged_in(site):
    site.scheduler.live_config.reject("monitors.yaml:3: frequncy: did you mean frequency?")
    await site.log_in()
    assert (
        (await text_of(site, "/")).count("frequncy") == (await text_of(site, "/fleet")).count("frequncy") == 1
    )
    assert "frequncy" not in await text_of(site, "/status")


async def test_empty_pages_say_what_to_do(tmp_path):
    async with open_site(
        tmp_path, "monitors: {a: {active: false, request: {url: 'http://127.0.0.1:9'}}}"
    ) as site:
        await site.log_in()
        assert "No monitor matches" in await text_of(site, "/?search=zebra")
        assert "There are no regions yet" in await text_of(site, "/check")
        assert "No checker has reported" in await text_of(site, "/fleet")
        assert "No incidents" in await text_of(site, "/incidents")
        assert "Nothing is published here" in await text_of(site, "/status")


async def test_a_region_that_does_not_answer_says_so(site):
    id = (await site.api.post("/checks", json={"monitorId": "shop", "regions": ["syd"]})).json()["id"]
    await site.log_in()
    assert "syd Waiting" in await text_of(site, f"/checks/{id}")
    site.clock.now += 25_000
    async with site.scheduler.running():
        await eventually(lambda: says_not_sent(site, id))


async def says_not_sent(site, id):
    return "not sent, after a wait of 3s: no checker is running in syd" in await text_of(
        site, f"/checks/{id}"
    )


async def test_the_fleet_page_adds_up_regions_and_settles_dead_letters(site):
    await site.scheduler.ticker.tick(site.clock.now + 60_000)
    await site.report(shop="success")
    await site.scheduler.feed.absorb([DeadLetter("checker-ams", f"reason {n}", b"%d" % n) for n in range(3)])
    csrf = await site.log_in()
    assert re.search(r"By minute .* UTC 9 3 0 0 0 6 ", await text_of(site, "/fleet"))
    await site.visitor.post("/fleet/dead-letters", data={"csrf": csrf, "id": 1})
    assert re.findall(r"reason \d", await text_of(site, "/fleet")) == ["reason 2", "reason 1"]
    await site.visitor.post("/fleet/dead-letters", data={"csrf": csrf, "all": "all", "purge": "yes"})
    assert "No dead letters" in await text_of(site, "/fleet")


@pytest.mark.parametrize(
    ("checks", "failed", "shown"),
    [(0, 0, "\N{EN DASH}"), (5, 0, "100%"), (10**7, 1, "99.99%"), (4, 4, "0.00%")],
)
def test_uptime_never_rounds_a_failure_away(checks, failed, shown):
    assert formats.uptime(Tally(checks=checks, failed=failed)) == shown


def test_a_waterfall_is_drawn_to_the_scale_of_the_slowest_region():
    def row(ttfb, **phases):
        return row_of(Verdict("m", "ams", 1, "success", 1, latency_us=ttfb), **phases)

    stretches = drawings.waterfall(row(300, dns_us=100), [row(1000)])
    assert [(s.phase, s.left, s.width) for s in stretches] == [("dns", 0, 10), ("ttfb", 10, 30)]
    assert drawings.waterfall(row(None), []) == []
    assert drawings.details(row(1, headers="[", assertions='{"a": 1}')) == ({}, {}, [])


async def test_the_overview_counts_many_regions_and_names_a_lone_one(tmp_path):
    monitors = "monitors: {m: {regions: [a, b, c, d, e], request: {url: 'http://127.0.0.1:9'}}}"
    async with open_site(tmp_path, monitors) as site:
        outcomes, now = {"a": "success", "b": "error", "c": "success", "d": "success"}, site.clock.now
        await site.scheduler.feed.absorb(
            [Verdict("m", r, now, outcome, now) for r, outcome in outcomes.items()]
        )
        await site.log_in()
        assert "b failed 3 passed" in await text_of(site, "/")


async def test_the_overview_says_whose_alert_is_held(tmp_path):
    monitors = """
    channels: {pager: {kind: webhook, url: 'http://127.0.0.1:9'}}
    defaults: {regions: [ams, iad, syd], notify: [pager]}
    monitors:
      db: {request: {url: 'http://127.0.0.1:9'}}
      app: {dependsOn: db, request: {url: 'http://127.0.0.1:9'}}
    """
    async with open_site(tmp_path, monitors) as site:
        await site.report("refused", db="error", app="error")
        await site.log_in()
        assert (await text_of(site, "/")).count("Its alert is held while db is down.") == 1


async def test_the_fleet_page_keeps_the_case_of_a_name(site):
    site.scheduler.health.sources.append(lambda: [Condition("silent", "iad", 1, "iad is silent", "wake it")])
    await site.log_in()
    assert "iad is silent. Wake it." in await text_of(site, "/fleet")


async def test_an_applied_monitor_links_to_its_set_and_the_log_says_who_applied_it(site, tmp_path):
    (tmp_path / "set.yaml").write_text(
        "monitors: {new: {regions: [ams], request: {url: 'http://127.0.0.1:9'}}}"
    )
    login = {"SCHEDULER_URL": site.url, "DASHBOARD_TOKEN": await site.token("ci", "admin")}
    applied = await farcheck(tmp_path, "apply", "set.yaml", "--name", "team", **login)
    assert applied.returncode == 0, applied.stderr
    await site.log_in()
    assert 'from the set <a href="/sets/team">' in (await site.visitor.get("/monitors/new")).text
    assert "in the set" not in await text_of(site, "/monitors/shop")
    assert "ci set.apply team" in await text_of(site, "/audit")
