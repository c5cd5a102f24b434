"""Every page and API route honours a query parameter, or answers 400."""

import re

import pytest

from scheduler.web.auth.roles import ROLES, access_of


async def test_no_api_route_acts_on_a_parameter_that_it_does_not_know(site):
    routes = [r for r in site.app.router.routes() if r.resource.canonical.startswith("/api/")]
    assert len(routes) > 40
    for route in routes:
        path = route.resource.canonical.removeprefix("/api").format(id="shop")
        answer = await site.api.request(route.method, f"{path}?bogus=1", json={})
        assert answer.status_code == 400, path
        assert "unknown query parameter 'bogus'" in answer.text, path


async def test_no_page_ignores_a_parameter(site):
    await site.report("timed out", shop="error")
    check = (await site.api.post("/checks", json={"monitorId": "shop"})).json()["id"]
    ids = {"incidents": site.scheduler.alerts.state("shop").incident_id, "checks": check}
    await site.log_in()
    opened = []
    for route in site.app.router.routes():
        path = route.resource.canonical
        if route.method == "GET" and access_of(route) in ROLES and not path.startswith("/api/"):
            path = re.sub(r"\{\w+\}", ids.get(path.split("/")[1], "shop"), path)
            if (await site.visitor.get(f"{path}?utm_source=mail")).status_code == 200:
                opened.append(path)
                answer = await site.visitor.get(f"{path}?bogus=1")
                assert (answer.status_code, "bogus" in answer.text) == (400, True), path
    assert {"/", "/fleet", "/check", f"/checks/{check}", "/monitors/shop", "/silences"} <= {*opened}
    assert (await site.visitor.get("/status?fbclid=1")).status_code == 200


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/incidents?monitorid=shop", "did you mean monitorId?"),
        ("/monitors?tag=a&tag=b", "tag takes one value"),
        ("/transport?region=ams", "this address takes none"),
    ],
)
async def test_the_refusal_says_what_is_wrong(site, path, words):
    assert words in (await site.api.get(path)).json()["error"]


async def test_a_page_past_the_end_is_the_last_page(site):
    await site.report("timed out", shop="error", payroll="error")
    for hour in (1, 2):
        await site.api.post("/checks", json={"monitorId": "shop", "at": site.clock.now + hour * 3_600_000})
    for path, query in [("/incidents", {}), ("/checks", {"state": "booked"}), ("/audit", {})]:
        last, past = [await site.api.get(path, params={**query, "limit": 1, "page": n}) for n in (2, 99)]
        assert len(past.json()) == 1 and past.json() == last.json(), path
        assert (past.headers["X-Total-Count"], past.headers["X-Page"]) == ("2", "2"), path
