"""Long lists of monitors, tags and holds, and what the list of monitors tells of each."""

import re

import msgspec

from common.clock import MINUTE
from common.model.results import Verdict
from tests.scheduler.web.test_holds import SHOP, add
from tests.support.dashboard import REGIONS, open_site, row_of

SERVICES = "defaults: {regions: [ams, iad, syd]}\nmonitors:\n" + "".join(
    f"  m{n}: {{name: Service {n}, tags: [t{n % 201}], request: {{url: 'http://127.0.0.1:2121/'}}}}\n"
    for n in range(230)
)


async def text(site, path):
    return " ".join((await site.visitor.get(path)).raise_for_status().text.split())


async def test_a_search_puts_the_monitor_that_it_names_first_and_every_tag_can_be_reached(tmp_path):
    async with open_site(tmp_path, SERVICES) as site:
        await site.report("broken", m21="success", m210="error", m121="error")
        for search in ("Service 21", "  service   21 ", "m21"):
            found = (await site.api.get("/monitors", params={"search": search})).json()["monitors"]
            assert [monitor["id"] for monitor in found[:2]] == ["m21", "m210" if "m" in search else "m121"]
        await site.log_in()
        assert re.search(r'/monitors/(m\d+)"', await text(site, "/?search=Service+21"))[1] == "m21"
        overview = await text(site, "/?page=99")
        assert "Page 5 of 5" in overview and '<a href="/tags">201 tags</a>' in overview
        pages = [await text(site, f"/tags?page={page}") for page in (1, 99)]
        assert "Page 2 of 2" in pages[1]
        assert len(set(re.findall(r'\?tag=(t\d+)"', "".join(pages)))) == 201
        assert "Page 5 of 5" in await text(site, "/report?page=99")


async def test_silences_are_paged_with_a_count(site):
    made = [(await add(site, "/silences", **SHOP | {"reason": str(n)}))["id"] for n in range(26)]
    await site.log_in()
    first, last = await text(site, "/silences"), await text(site, "/silences?page=99")
    assert "26 active" in first and "Page 2 of 2" in last
    assert sorted(re.findall(r"<code>(\w{10})</code>", first + last)) == sorted(made)
    page = (await site.api.get("/silences?limit=20&page=99")).json()
    assert (page["total"], page["page"], len(page["holds"])) == (26, 2, 6)
    assert 'value="shop"' in await text(site, "/silences?kind=maintenance&monitor=shop")


async def test_retries_and_warnings_show_beside_a_full_availability(site):
    at = site.clock.now = site.clock.now + MINUTE
    verdicts = [
        Verdict(
            "shop", region, at, "success", at, message="warning: the certificate ends soon", warnings=(1,)
        )
        for region in REGIONS
    ]
    rows = [row_of(verdict, attempts=attempts) for verdict, attempts in zip(verdicts, (1, 2, 3), strict=True)]
    await site.scheduler.feed.absorb(verdicts)
    await site.scheduler.feed.store_rows(msgspec.json.Encoder().encode_lines(rows))
    site.clock.now += 5000
    await site.scheduler.alerts.sweep()
    [listed] = (await site.api.get("/monitors?search=shop")).json()["monitors"]
    assert listed == (await site.api.get("/monitors/shop")).json()
    assert (listed["availabilityPercent"], listed["warning"]) == (100, "the certificate ends soon")
    await site.log_in()
    assert "2 retried" in await text(site, "/")
    assert "Passed on a retry</span><b>2<" in await text(site, "/monitors/shop")
    [line] = (await site.api.get("/report?month=this&monitor=shop")).json()["lines"]
    assert line["stats"]["retried"] == 2


async def test_a_failure_in_maintenance_opens_no_incident_and_costs_no_availability(site):
    await site.report(shop="success")
    site.clock.now += MINUTE
    await add(site, "/maintenance", **SHOP)
    for _ in range(3):
        await site.report("broken", shop="error")
    shop = (await site.api.get("/monitors/shop")).json()
    assert (shop["state"], shop["availabilityPercent"]) == ("maintenance", 100)
    assert (await site.api.get("/incidents")).json() == []


async def test_a_monitor_names_its_open_incident_and_who_acknowledged_it(site):
    await site.report("broken", shop="error")
    incident_id = (await site.api.get("/monitors/shop")).json()["incidentId"]
    await site.log_in()
    assert "Acknowledged" not in await text(site, "/")
    (await site.api.post(f"/incidents/{incident_id}/ack")).raise_for_status()
    assert (await site.api.get("/monitors/shop")).json()["acknowledgedBy"] == "DASHBOARD_TOKEN"
    assert "Acknowledged" in await text(site, "/")
