import re

import httpx
import pytest

from common.clock import HOUR
from common.model.results import DeadLetter
from tests.support.dashboard import CRON_SECRET, MONITORS, TOKEN, open_site

ADMIN = {"admin", "DASHBOARD_TOKEN"}
OPERATOR = {"operator", *ADMIN}
VIEWER = {"viewer", *OPERATOR}
EVERYONE = {"nobody", "revoked", "CRON_SECRET", *VIEWER}
LET_IN = {
    "GET /health": EVERYONE,
    "GET /ready": EVERYONE,
    "GET /static/{name}": EVERYONE,
    "GET /login": EVERYONE,
    "POST /login": EVERYONE,
    "GET /status": EVERYONE,
    "GET /status/feed.atom": EVERYONE,
    "GET /status/badges/{id}.svg": EVERYONE,
    "GET /status/history": EVERYONE,
    "GET /status/incidents/{id}": EVERYONE,
    "GET /status/badges": EVERYONE,
    "GET /status/{rest}": EVERYONE,
    "GET /api/status": EVERYONE,
    "GET /api/status/history": EVERYONE,
    "GET /api/status/incidents/{id}": EVERYONE,
    "GET /heartbeat/{rest}": EVERYONE,
    "POST /v0/events": {"CRON_SECRET"},
    "GET /metrics": {"CRON_SECRET", *VIEWER},
    "GET /": VIEWER,
    "GET /monitors/{id}": VIEWER,
    "GET /incidents": VIEWER,
    "GET /incidents/{id}": VIEWER,
    "POST /incidents/{id}/ack": OPERATOR,
    "POST /incidents/{id}/notes": OPERATOR,
    "POST /incidents/{id}/retract": OPERATOR,
    "POST /incidents/{id}/restore": OPERATOR,
    "GET /incidents/new": OPERATOR,
    "POST /incidents/new": OPERATOR,
    "POST /incidents/{id}/updates": OPERATOR,
    "POST /incidents/{id}/correct-update": OPERATOR,
    "POST /incidents/{id}/delete-update": OPERATOR,
    "POST /incidents/{id}/edit": OPERATOR,
    "GET /check": VIEWER,
    "POST /check": OPERATOR,
    "GET /checks/{id}": VIEWER,
    "POST /checks/{id}/cancel": OPERATOR,
    "GET /fleet": VIEWER,
    "POST /fleet/dead-letters": ADMIN,
    "GET /sets": VIEWER,
    "GET /sets/{id}": VIEWER,
    "GET /audit": VIEWER,
    "GET /tokens": ADMIN,
    "POST /tokens": ADMIN,
    "POST /tokens/{id}/revoke": ADMIN,
    "GET /api/openapi.json": VIEWER,
    "GET /api/monitors": VIEWER,
    "GET /api/monitors/{id}": VIEWER,
    "GET /api/monitors/{id}/history": VIEWER,
    "GET /api/monitors/{id}/heartbeat": VIEWER,
    "GET /api/incidents": VIEWER,
    "GET /api/incidents/{id}": VIEWER,
    "GET /api/incidents/{id}/markdown": VIEWER,
    "POST /api/incidents/{id}/ack": OPERATOR,
    "POST /api/incidents/{id}/notes": OPERATOR,
    "POST /api/incidents/{id}/retract": OPERATOR,
    "POST /api/incidents/{id}/restore": OPERATOR,
    "POST /api/incidents": OPERATOR,
    "POST /api/incidents/{id}/updates": OPERATOR,
    "POST /api/incidents/{id}/correct-update": OPERATOR,
    "POST /api/incidents/{id}/delete-update": OPERATOR,
    "POST /api/incidents/{id}/edit": OPERATOR,
    "GET /api/report": VIEWER,
    "GET /api/tags": VIEWER,
    "GET /report": VIEWER,
    "GET /report.csv": VIEWER,
    "GET /tags": VIEWER,
    "GET /api/checks": VIEWER,
    "POST /api/checks": OPERATOR,
    "GET /api/checks/{id}": VIEWER,
    "GET /api/checks/{id}/events": VIEWER,
    "DELETE /api/checks/{id}": OPERATOR,
    "GET /api/fleet": VIEWER,
    "GET /api/alerting": VIEWER,
    "GET /api/transport": VIEWER,
    "PUT /api/transport": ADMIN,
    "GET /api/dead-letters": VIEWER,
    "POST /api/dead-letters/replay": ADMIN,
    "POST /api/dead-letters/purge": ADMIN,
    "POST /api/preflights": OPERATOR,
    "GET /api/preflights/{id}": VIEWER,
    "GET /api/sets": VIEWER,
    "GET /api/sets/{id}": VIEWER,
    "PUT /api/sets/{id}": ADMIN,
    "POST /api/sets/{id}/undo": ADMIN,
    "DELETE /api/sets/{id}": ADMIN,
    "GET /checks/{id}/save": ADMIN,
    "POST /checks/{id}/save": ADMIN,
    "GET /add": ADMIN,
    "POST /add": ADMIN,
    "GET /edit/monitor/{id}": ADMIN,
    "POST /edit/monitor/{id}": ADMIN,
    "GET /edit/channel/{id}": ADMIN,
    "POST /edit/channel/{id}": ADMIN,
    "POST /sets/{id}/undo": ADMIN,
    "POST /api/checks/{id}/save": ADMIN,
    "POST /api/monitors": ADMIN,
    "GET /api/monitors/{id}/yaml": ADMIN,
    "PUT /api/monitors/{id}/yaml": ADMIN,
    "POST /api/monitors/{id}/pause": ADMIN,
    "POST /api/monitors/{id}/resume": ADMIN,
    "DELETE /api/monitors/{id}": ADMIN,
    "GET /api/channels/{id}/yaml": ADMIN,
    "PUT /api/channels/{id}/yaml": ADMIN,
    "DELETE /api/channels/{id}": ADMIN,
    "POST /api/channels/{id}/test": OPERATOR,
    "POST /test/channel/{id}": OPERATOR,
    "GET /silences": VIEWER,
    "POST /silences": OPERATOR,
    "POST /silences/{id}/end": OPERATOR,
    "POST /maintenance/{id}/end": OPERATOR,
    "POST /maintenance/{id}/cancel": OPERATOR,
    "GET /api/silences": VIEWER,
    "POST /api/silences": OPERATOR,
    "POST /api/silences/{id}/end": OPERATOR,
    "GET /api/maintenance": VIEWER,
    "POST /api/maintenance": OPERATOR,
    "POST /api/maintenance/{id}/end": OPERATOR,
    "POST /api/maintenance/{id}/cancel": OPERATOR,
    "GET /api/audit": VIEWER,
    "GET /api/tokens": ADMIN,
    "POST /api/tokens": ADMIN,
    "DELETE /api/tokens/{id}": ADMIN,
    "POST /logout": VIEWER,  # Last, since it ends the session.
}


def least_role(let_in):
    return next(role for role in ("viewer", "operator", "admin") if role in let_in)


async def credentials(site, who):
    """Each set of headers that this caller can send. A session opens all, and a header all but pages."""
    if who == "nobody":
        return [("session", {})]
    if who == "CRON_SECRET":
        return [("session", {"Authorization": f"{scheme} {CRON_SECRET}"}) for scheme in ("Basic", "Bearer")]
    token = TOKEN if who == "DASHBOARD_TOKEN" else await site.token(who, who.replace("revoked", "admin"))
    csrf = await site.log_in(token)
    [(name, cookie)] = site.visitor.cookies.items()
    site.visitor.cookies.clear()
    if who == "revoked":
        (await site.api.delete("/tokens/revoked")).raise_for_status()
    session = {"Cookie": f"{name}={cookie}", "X-CSRF-Token": csrf}
    return [("header", {"Authorization": f"Bearer {token}"}), ("session", session)]


async def test_the_table_lists_every_route(site):
    as_get = {"HEAD": "GET", "*": "GET"}
    served = {f"{as_get.get(r.method, r.method)} {r.resource.canonical}" for r in site.app.router.routes()}
    assert served == LET_IN.keys()


@pytest.mark.parametrize("who", sorted(EVERYONE))
async def test_each_route_lets_in_exactly_those_in_the_table(site, who):
    for kind, headers in await credentials(site, who):
        for route, let_in in LET_IN.items():
            method, pattern = route.split()
            site.clock.now += HOUR // 60  # so that the limit on wrong tokens is not what refuses
            path, form = (
                pattern.format(id="x", name="x", rest="x"),
                {"token": TOKEN} if route == "POST /login" else None,
            )
            response = await site.visitor.request(method, path, headers=headers, data=form)
            site.visitor.cookies.clear()
            to_login = response.headers.get("location", "").startswith("/login")
            logged_out = "set-cookie" in response.headers
            refused = response.status_code in (401, 403, 429) or (to_login and not logged_out)
            is_page = let_in is not EVERYONE and not re.match("/api/|/metrics|/v0/", path)
            usable = kind == "session" or not is_page
            assert refused != (who in let_in and usable), (route, kind, response.text)
            assert response.status_code != 500, route
            if refused and usable and who in VIEWER and let_in & VIEWER:
                assert response.status_code == 403
                assert f"needs the role {least_role(let_in)}, and {who} has the role {who}" in response.text


async def test_the_openapi_document_gives_each_routes_role(site):
    for path, operations in (await site.api.get("/openapi.json")).json()["paths"].items():
        for method, operation in operations.items():
            let_in = LET_IN[f"{method.upper()} {path}"]
            assert operation["security"] == (
                [] if let_in is EVERYONE else [{"dashboardToken": [least_role(let_in)]}]
            )


@pytest.mark.parametrize("role", ["viewer", "operator", "admin"])
async def test_pages_offer_what_the_role_may_do_and_nothing_else(site, role):
    await site.scheduler.dead_letters.add([DeadLetter("checker-ams", "why", b"%d" % n) for n in range(2)])
    booking = (await site.api.post("/checks", json={"monitorId": "shop", "at": site.clock.now + HOUR})).json()
    await site.log_in(await site.token("someone", role))
    offered, shown = set(), ""
    for path in ["/", "/monitors/shop", "/check", f"/checks/{booking['id']}", "/fleet", "/audit", "/tokens"]:
        shown += (page := (await site.visitor.get(path)).text)
        offered |= {f"POST {action}" for action in re.findall(r'method="post" action="([^"?]+)', page)}
    offered = {re.sub(f"{booking['id']}|someone", "{id}", route) for route in offered}
    forms = {
        "/logout",
        "/check",
        "/checks/{id}/cancel",
        "/fleet/dead-letters",
        "/silences",
        "/tokens",
        "/tokens/{id}/revoke",
    }
    assert offered == {f"POST {form}" for form in forms if role in LET_IN[f"POST {form}"]}
    assert ('href="/tokens"' in shown) == (role in ADMIN)
    assert ("Check now" in shown) == ("New check" in shown) == (role in OPERATOR)


@pytest.mark.parametrize("dashboard_token", [TOKEN, ""])
async def test_cron_secret_is_told_how_to_get_a_token(tmp_path, dashboard_token):
    async with open_site(tmp_path, MONITORS, dashboard_token) as site:
        response = await site.api.get("/fleet", headers={"Authorization": f"Basic {CRON_SECRET}"})
    assert response.status_code == httpx.codes.FORBIDDEN
    assert "farcheck token create NAME" in response.json()["error"]
    assert ("has no DASHBOARD_TOKEN: set one" in response.text) == (not dashboard_token)


async def test_one_value_for_both_secrets_works_and_is_warned_of(tmp_path, caplog):
    async with open_site(tmp_path, MONITORS, CRON_SECRET) as site:
        assert (await site.api.get("/tokens")).status_code == 200
    assert "every checker is an admin" in caplog.text
