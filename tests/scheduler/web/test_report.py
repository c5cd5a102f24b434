"""The report, through the API, its page, its download and the command."""

import asyncio
import csv
import io
import json
import re
from datetime import UTC, datetime

import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND
from common.zones import parse_zone
from farcheck.cli import main
from farcheck.commands.report import report as print_report
from farcheck.options.report import ReportOptions
from scheduler.history.report_table import month_named, month_range
from tests.scheduler.web.test_holds import add, edit
from tests.support.dashboard import TOKEN, open_site
from tests.support.postgres import database_url  # noqa: F401

MONITORS = """
defaults: {regions: [ams, iad, syd]}
monitors:
  shop: {name: Shop, slo: 90, tags: [web, "=1+1"], request: {url: "http://127.0.0.1:9/"}}
  blog: {slo: 50, tags: [web], request: {url: "http://127.0.0.1:9/"}}
  "@db": {request: {url: "http://127.0.0.1:9/"}}
"""
FIGURES = ("availabilityPercent", "coveragePercent", "downtimeSeconds", "incidents", "budgetLeftSeconds")


def at(*when):
    return int(datetime(*when, tzinfo=UTC).timestamp()) * SECOND


MIDNIGHT = at(2027, 3, 31, 22)
"""April begins in Berlin."""


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.dashboard.wall_clock", lambda: MIDNIGHT - 10 * MINUTE)
    return lambda text=MONITORS, **more: open_site(tmp_path, text, **more)


async def live_twenty_minutes(site):
    """The shop is down from two minutes before midnight until three after."""
    site.clock.now -= MINUTE
    for minute in range(-10, 10):
        shop = "error" if -2 <= minute < 3 else "success"
        await site.report("broken", shop=shop, blog="success", **{"@db": "success"})
    site.clock.now += MINUTE


async def lines(site, **query):
    query = {"month": "2027-03", "timezone": "Europe/Berlin", **query}
    found = (await site.api.get("/report", params=query)).raise_for_status().json()["lines"]
    return {line["monitorId"] or line["tag"]: line for line in found}


def figures(line):
    return tuple(line[name] for name in FIGURES)


async def test_a_month_in_a_zone_by_monitor_and_by_tag(opened, database_url):  # noqa: F811
    async with opened(database_url=database_url) as site:
        await live_twenty_minutes(site)
        march, april = await lines(site, month="last"), await lines(site, month="this", checks=False)
        assert figures(march["shop"]) == (80, 100, 120, 1, -60)
        assert figures(april["shop"]) == (70, 100, 180, 1, -120)
        assert figures(march["@db"]) == (100, 100, 0, 0, None)
        assert (march["shop"]["stats"]["failed"], april["shop"]["stats"]) == (6, None)
        assert figures((await lines(site, timezone="UTC"))["shop"]) == (75, 100, 300, 1, -180)
        web = (await lines(site, by="tag"))["web"]
        assert (*figures(web), web["sloPercent"], web["monitors"]) == (90, 100, 120, 1, 0, 90, 2)
        assert list(await lines(site, tag="web")) == ["blog", "shop"]
        assert list(await lines(site, monitor="blog")) == ["blog"]
        assert await lines(site, month="2027-05") == await lines(site, month="2027-05", by="tag") == {}


@pytest.mark.parametrize("covers", [{"monitors": ["shop"]}, {"tags": ["web"]}, {"all": True}])
async def test_past_maintenance_is_shown_and_outlasts_its_monitor(opened, tmp_path, covers):
    without_shop = re.sub(r"  shop:.*\n", "", MONITORS)
    async with opened() as site:
        await live_twenty_minutes(site)
        made = await add(site, "/maintenance", **covers, **{"from": MIDNIGHT - 5 * MINUTE, "for": "4m"})
        shop = (await lines(site))["shop"]
        assert figures(shop) == (83.3333, 100, 60, 1, -24)
        assert (shop["maintenanceSeconds"], shop["downInMaintenanceSeconds"]) == (240, 60)
        site.clock.now += MINUTE
        await edit(site, tmp_path, without_shop)
        assert (await lines(site))["shop"] == shop
        now = site.clock.now
    async with opened(without_shop) as site:  # It starts with its clock behind.
        site.clock.now = now
        assert (await lines(site))["shop"] == shop
        await site.api.post(f"/maintenance/{made['id']}/cancel")
        assert figures((await lines(site))["shop"]) == (80, 100, 120, 1, -60)


async def test_a_monitor_that_was_paused_all_month_is_not_one_of_its_tags(opened, tmp_path):
    async with opened() as site:
        await live_twenty_minutes(site)
        await edit(site, tmp_path, MONITORS.replace("slo: 90", "slo: 90, active: false"))
        await site.report(blog="success")
        site.clock.now += 70 * DAY
        await edit(site, tmp_path, MONITORS)
        await site.report(blog="success")
        web = (await lines(site, month="2027-05", by="tag"))["web"]
        assert (web["monitors"], web["sloPercent"], web["coveragePercent"]) == (1, 50, 0)


async def test_the_page_the_download_and_the_command_agree_and_cells_stay_text(opened, capsys):
    async def command(*words):
        where = ["--scheduler-url", site.url, "--dashboard-token", TOKEN, "--timezone", "Europe/Berlin"]
        given = main.commands["report"].make_context("report", ["--month", "2027-03", *words, *where])
        await asyncio.to_thread(print_report, ReportOptions(**given.params))
        return capsys.readouterr()

    async with opened() as site:
        await live_twenty_minutes(site)
        await site.log_in()
        for by, names in (("monitor", ["'@db", "blog", "shop"]), ("tag", ["'=1+1", "web"])):
            page = await site.visitor.get(f"/report?month=last&timezone=Europe/Berlin&by={by}")
            assert all(words in page.text for words in ("March 2027", "80.00%", "1m over", "month=2027-04"))
            link = re.search(r'href="(/report.csv[^"]+)', page.text)[1].replace("&amp;", "&")
            download = (await site.visitor.get(link)).text
            assert download == (await command("--csv", "--by", by)).out
            rows = list(csv.DictReader(io.StringIO(download)))
            assert [next(iter(row.values())) for row in rows] == names
            assert "-60" in [row["budgetLeftSeconds"] for row in rows]
        assert json.loads((await command("--json", "--monitor", "shop")).out)["availabilityPercent"] == 80
        typo = await command("--json", "--tag", "wbe")
        assert (typo.out, "No monitor with that tag" in typo.err) == ("", True)
        for query, words in [
            ("month=2027-13", "is not a month"),
            ("month=2027-03&timezone=Mars", "is not a time zone"),
            ("month=2027-03&from=1&to=2", "give either"),
            ("month=2027-03&tags=web", "unknown query parameter"),
        ]:
            response = await site.api.get(f"/report?{query}")
            assert (response.status_code, words in response.text) == (400, True)


def test_a_month_follows_its_zones_calendar_and_clocks():
    berlin = parse_zone("Europe/Berlin")
    assert month_range("2027-03", berlin) == (MIDNIGHT - 31 * DAY + HOUR, MIDNIGHT)
    assert month_range("2026-12", UTC)[1] == at(2027, 1, 1)
    assert [month_named("last", zone, at(2026, 12, 31, 23)) for zone in (UTC, berlin)] == [
        "2026-11",
        "2026-12",
    ]
