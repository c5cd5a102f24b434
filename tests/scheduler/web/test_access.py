import pytest
from aiohttp import web

from common.clock import DAY, SECOND
from common.model.results import DeadLetter, OnDemandResult
from scheduler.web.auth.login_limit import FREE_FAILURES, LoginLimit, TooManyAttempts
from scheduler.web.auth.middleware import COOKIE
from scheduler.web.auth.tokens import Tokens
from tests.support.dashboard import API_KEY, CRON_SECRET, MONITORS, REGIONS, TOKEN, open_site

PUBLIC = {
    *("/login", "/static/{name}", "/health", "/ready"),
    *("/status", "/status/feed.atom", "/status/badges/{id}.svg", "/api/status"),
    *("/status/history", "/status/incidents/{id}", "/status/badges"),
    *("/api/status/history", "/api/status/incidents/{id}"),
}
CATCH_ALL = ("/heartbeat/{rest}", "/status/{rest}")
SECRETS = [TOKEN, CRON_SECRET, API_KEY, "hunter2pass", "header-secret"]
PRIVATE = ["payroll", "salaries", "finance", "inner-", "asleep", "127.0.0.1", *REGIONS]


async def walk(site, ids, methods):
    for route in site.app.router.routes():
        pattern = route.resource.canonical
        for id in ids if "{id}" in pattern else ids[:1]:
            if route.method in methods:
                path = pattern.format(id=id, name="logo.svg", rest="x")
                yield pattern, await site.visitor.request(route.method.replace("*", "GET"), path)


async def test_only_public_routes_answer_without_a_login_and_they_reveal_nothing(site):
    await site.report("inner-reason", shop="error", payroll="error")
    check = (await site.api.post("/checks", json={"monitorId": "payroll"})).json()
    answered, walked = set(), 0
    methods = {route.method for route in site.app.router.routes()}
    incidents = [site.scheduler.alerts.state(id).incident_id for id in ("shop", "payroll")]
    async for pattern, response in walk(site, ["shop", "payroll", check["id"], *incidents], methods):
        walked += 1
        if response.status_code == 200:
            answered.add(pattern)
        elif response.status_code == 303:
            assert response.headers["location"].startswith("/login")
        else:
            assert response.status_code in (401, 403) or pattern in {*PUBLIC, *CATCH_ALL}, pattern
        text = response.text.lower().replace(f"{site.url}/status", "")  # A badge's code has this address.
        assert [word for word in PRIVATE + SECRETS if word in text] == [], pattern
    assert answered == PUBLIC
    assert walked > 50


async def test_no_secret_is_shown_even_after_a_login(site):
    await site.report("failed", payroll="error")
    check = (await site.api.post("/checks", json={"monitorId": "payroll"})).json()
    await site.scheduler.dead_letters.add([DeadLetter("checker-ams", "unreadable", API_KEY.encode())])
    await site.scheduler.feed.absorb(
        [OnDemandResult(check["id"], region, None, "refused") for region in REGIONS]
    )
    await site.log_in()
    shown = "".join([response.text async for _, response in walk(site, ["payroll", check["id"]], {"GET"})])
    assert "/salaries" in shown
    assert [secret for secret in SECRETS if secret in shown] == []


async def test_a_route_that_declares_no_role_is_refused(tmp_path):
    async def new(request):
        return web.Response(text="new")

    with pytest.raises(TypeError, match=r"/status/new.* declares no role"):
        async with open_site(
            tmp_path, MONITORS, change_app=lambda app: app.router.add_get("/status/new", new)
        ):
            pass


async def test_the_login_link_redirects_and_sets_a_guarded_cookie(site):
    response = await site.visitor.get(f"/login?token={TOKEN}", headers={"X-Forwarded-Proto": "https"})
    assert (response.status_code, response.headers["location"]) == (303, "/")
    cookie = response.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=Lax", "Secure"} <= set(cookie.split("; "))
    assert TOKEN not in cookie


async def test_a_login_returns_to_the_page_that_was_wanted_if_it_is_ours(site):
    login = (await site.visitor.get("/monitors/a%2Fb?span=7d")).headers["location"]
    assert (await site.visitor.post(login, data={"token": TOKEN})).headers[
        "location"
    ] == "/monitors/a%2Fb?span=7d"
    for elsewhere in ["//a.invalid", "https://a.invalid", "/\\a.invalid", "/\t/a.invalid", "/\r\nX: y"]:
        assert (await site.visitor.get("/login", params={"next": elsewhere})).headers["location"] == "/"


async def test_with_no_token_nobody_logs_in_and_the_page_says_why(tmp_path):
    async with open_site(tmp_path, MONITORS, token="") as site:
        assert "Set <code>DASHBOARD_TOKEN</code>" in (await site.visitor.get("/login")).text
        assert (await site.visitor.get("/login?token=")).status_code == 401
        assert (await site.visitor.post("/login", data={"token": ""})).status_code == 401
        assert (await site.api.get("/fleet", headers={"Authorization": "Bearer"})).status_code == 401
        assert "has no DASHBOARD_TOKEN" in (await site.api.get("/fleet")).text


@pytest.mark.parametrize(
    ("path", "authorization", "status"),
    [
        ("/api/fleet", f"Bearer {TOKEN}", 200),
        ("/api/fleet", f"Basic {TOKEN}", 401),
        ("/api/fleet", f"Bearer {CRON_SECRET}", 403),
        ("/api/fleet", b"Bearer \xff\xfe", 401),
        ("/fleet", f"Basic {CRON_SECRET}", 303),
        ("/metrics", "Bearer wrong", 401),
    ],
)
async def test_each_secret_opens_only_its_own_doors(site, path, authorization, status):
    assert (await site.visitor.get(path, headers={"Authorization": authorization})).status_code == status


async def test_a_malformed_login_is_just_a_wrong_one(site):
    for body, kind in [
        (b"\xff=\xfe", "text/plain"),
        (b"a=b&" * 5000, "text/plain"),
        (b"a", "a/b; charset=x"),
    ]:
        assert (
            await site.visitor.post("/login", content=body, headers={"Content-Type": kind})
        ).status_code == 401


async def test_wrong_tokens_are_throttled_without_shutting_out_sessions_or_machines(site):
    await site.log_in()
    session = dict(site.visitor.cookies)
    site.visitor.cookies.clear()
    tries = [await site.visitor.post("/login", data={"token": "no"}) for _ in range(FREE_FAILURES + 1)]
    assert [response.status_code for response in tries] == [401] * FREE_FAILURES + [429]
    assert tries[-1].headers["retry-after"] == "10"
    assert (await site.visitor.get(f"/login?token={TOKEN}")).status_code == 429
    assert (await site.api.get("/fleet", headers={"Authorization": f"Bearer {TOKEN}"})).status_code == 429
    assert (await site.visitor.get("/metrics", headers={"Authorization": f"Bearer {CRON_SECRET}"})).is_success
    assert (await site.visitor.get("/", headers={"Cookie": f"{COOKIE}={session[COOKIE]}"})).status_code == 200
    site.clock.now += 10 * SECOND
    assert (await site.visitor.get(f"/login?token={TOKEN}")).status_code == 303


def test_many_addresses_share_one_allowance_and_a_long_token_is_never_shut_out():
    attempts, judged = LoginLimit(Tokens(None, "x" * 32, None), lambda: DAY), 0
    for number in range(50_000):
        try:
            judged += not attempts.accept("guess", f"address {number}")
        except TooManyAttempts:
            assert attempts.accept("x" * 32, f"address {number}")
    assert judged == 1024 * FREE_FAILURES


async def test_every_change_by_a_browser_needs_its_own_sessions_csrf_token(site):
    earlier = await site.log_in()
    site.visitor.cookies.clear()
    csrf = await site.log_in()
    statuses = {
        response.status_code
        async for pattern, response in walk(site, ["x"], {"POST", "PUT", "DELETE"})
        if pattern != "/login"
    }
    assert statuses == {403}
    for token, status in [(earlier, 403), (csrf, 200)]:
        headers = {"X-CSRF-Token": token}
        response = await site.visitor.post("/api/checks", json={"monitorId": "shop"}, headers=headers)
        assert response.status_code == status


async def test_a_session_outlasts_a_restart_but_not_a_logout_a_new_token_or_30_days(tmp_path):
    async def status(cookie, token=TOKEN, later=0):
        async with open_site(tmp_path, MONITORS, token) as site:
            site.clock.now += later
            return (
                await site.visitor.get("/api/fleet", headers={"Cookie": f"{COOKIE}={cookie}"})
            ).status_code

    async with open_site(tmp_path, MONITORS) as site:
        csrf = await site.log_in()
        ended = site.visitor.cookies[COOKIE]
        await site.visitor.post("/logout", data={"csrf": csrf})
        assert (await site.visitor.get("/", headers={"Cookie": f"{COOKIE}={ended}"})).status_code == 303
        await site.log_in()
        kept = site.visitor.cookies[COOKIE]
    assert await status(kept) == 200
    assert await status(ended) == await status(kept, "another") == await status(kept, later=31 * DAY) == 401


async def test_pages_errors_and_redirects_all_carry_the_security_headers(site):
    for path in ["/", "/login", "/api/fleet", "/status", "/status/badges/none.svg"]:
        headers = (await site.visitor.get(path)).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert (headers["x-content-type-options"], headers["referrer-policy"]) == ("nosniff", "no-referrer")
        assert (headers["cache-control"] == "no-store") == (path != "/status")


async def test_a_form_is_read_as_utf_8_whatever_charset_it_claims(site):
    headers = {"Content-Type": "application/x-www-form-urlencoded; charset=unicode_escape"}
    assert (await site.visitor.post("/login", content=rb"token=\ud800", headers=headers)).status_code == 401
    headers = {"Content-Type": "application/x-www-form-urlencoded; charset=punycode"}
    assert (await site.visitor.post("/login", content=f"token={TOKEN}", headers=headers)).status_code == 303
