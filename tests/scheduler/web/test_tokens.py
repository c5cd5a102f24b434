import asyncio
import json
import re

import pytest

from common.clock import HOUR, wall_clock
from common.errors import Unavailable
from common.model.results import DeadLetter
from scheduler.state.audit import AuditRepository
from scheduler.state.sessions import SessionRepository
from scheduler.state.tokens import TokenRepository
from scheduler.web.auth.audit import MAX_DETAIL, AuditLog
from scheduler.web.auth.login_limit import FREE_FAILURES
from scheduler.web.auth.middleware import COOKIE
from scheduler.web.auth.sessions import Sessions
from scheduler.web.auth.tokens import Tokens
from tests.support.dashboard import API_KEY, MARKUP, MONITORS, TOKEN, open_site
from tests.support.postgres import PostgresServer, database_url, db, opened  # noqa: F401
from tests.support.waiting import eventually


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def status_with(site, headers):
    return (await site.visitor.get("/api/fleet", headers=headers)).status_code


async def session_of(site, token):
    await site.log_in(token)
    cookie = site.visitor.cookies[COOKIE]
    site.visitor.cookies.clear()
    return {"Cookie": f"{COOKIE}={cookie}"}


async def audit_log(site, **query):
    entries = (await site.api.get("/audit", params=query)).json()
    return [(entry["who"], entry["action"], entry["detail"]) for entry in reversed(entries)]


async def test_a_token_and_its_session_outlast_restarts_until_it_is_revoked(tmp_path, database_url):  # noqa: F811
    async with open_site(tmp_path, MONITORS, database_url=database_url) as site:
        token, other = await site.token("ci@shop.example", "viewer"), await site.token("other", "viewer")
        ways = [bearer(token), await session_of(site, token), await session_of(site, other)]
    async with open_site(tmp_path, MONITORS, "a new one", database_url=database_url) as site:
        assert [await status_with(site, way) for way in ways] == [200, 200, 200]
        assert (await site.api.delete("/tokens/ci@shop.example")).json()["createdBy"] == "DASHBOARD_TOKEN"
        await site.token("ci@shop.example", "admin")
        assert [await status_with(site, way) for way in ways] == [401, 401, 200]
    async with open_site(tmp_path, MONITORS, "", database_url=database_url) as site:
        assert [await status_with(site, way) for way in ways] == [401, 401, 200]
        assert 'name="token"' in (await site.visitor.get("/login")).text


async def test_a_token_is_shown_once_and_stored_nowhere(site, tmp_path, caplog):
    caplog.set_level("INFO", "scheduler")
    form = {"csrf": await site.log_in(), "name": "ci", "role": "operator"}
    token = re.search(r'id="new-token">(\w+)<', (await site.visitor.post("/tokens", data=form)).text)[1]
    again = await site.visitor.post("/tokens", data=form | {"role": "viewer"})
    assert (again.status_code, "the name ci is taken" in again.text) == (400, True)
    pages = [(await site.visitor.get(path)).text for path in ("/tokens", "/api/tokens", "/audit")]
    site.visitor.cookies.clear()
    cookie = (await session_of(site, token))["Cookie"]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*.db*")).decode("latin-1")
    assert "token.create" in stored and "token.create" in caplog.text
    assert token not in "".join([again.text, *pages, stored, caplog.text, cookie])
    assert cookie[-40:] not in stored


async def test_a_session_cannot_be_moved_to_another_token(site):
    viewer = (await session_of(site, await site.token("v", "viewer")))["Cookie"].rpartition(".")[2]
    admin = (await session_of(site, await site.token("a", "admin")))["Cookie"].rpartition(".")[0]
    for cookie in (f"{admin}.{viewer}", f"{COOKIE}={viewer}", f"{COOKIE}=.{viewer}", f"{admin}."):
        assert await status_with(site, {"Cookie": cookie}) == 401


async def test_revoking_ends_the_tokens_streams_and_no_others(site):
    check = (await site.api.post("/checks", json={"monitorId": "shop", "at": site.clock.now + HOUR})).json()
    path, token = f"/api/checks/{check['id']}/events", await site.token("ci", "viewer")
    streams = []
    for headers in (bearer(token), await session_of(site, token), bearer(TOKEN)):
        response = await site.visitor.send(
            site.visitor.build_request("GET", path, headers=headers), stream=True
        )
        streams.append(asyncio.create_task(response.aread()))
    await site.api.delete("/tokens/ci")
    await asyncio.wait_for(asyncio.gather(*streams[:2]), 10)
    assert not streams[2].done()
    streams[2].cancel()


async def test_a_request_that_is_still_arriving_is_refused_once_its_token_is_revoked(site):
    async def body():
        yield b'{"name": "late",'
        await site.api.get("/tokens")
        await site.api.delete("/tokens/leaver")
        yield b'"role": "admin"}'

    headers = bearer(await site.token("leaver", "admin"))
    assert (await site.visitor.post("/api/tokens", content=body(), headers=headers)).status_code == 401
    assert (await site.api.get("/tokens")).json() == []


async def test_bad_requests_name_their_cause(site, monkeypatch):
    monkeypatch.setattr("scheduler.web.auth.tokens.MAX_TOKENS", 1)
    both = [site.api.post("/tokens", json={"name": "ci", "role": "viewer"}) for _ in range(2)]
    assert sorted(response.status_code for response in await asyncio.gather(*both)) == [200, 400]
    for name, role, words in [
        *((name, "viewer", "1 to 64 letters") for name in ("", "a b", "..", "a/b", "a\n", "é", "a" * 65)),
        *((name, "viewer", "is taken") for name in ("CI", "dashboard_token")),
        ("new", "root", "role"),
        ("new", "viewer", "at most 1 tokens"),
    ]:
        response = await site.api.post("/tokens", json={"name": name, "role": role})
        assert (response.status_code, words in response.text) == (400, True), name
    assert (await site.api.delete("/tokens/nope")).status_code == 404
    assert "is a setting" in (await site.api.delete("/tokens/DASHBOARD_TOKEN")).json()["error"]
    assert (await site.api.get("/audit?who=a%00")).status_code == 400


async def test_a_forwarded_address_earns_no_more_guesses_and_named_tokens_are_never_shut_out(site):
    token, statuses = await site.token("ci", "viewer"), []
    for n in range(FREE_FAILURES + 1):
        claimed = {
            "X-Forwarded-For": f"192.0.2.{n}",
            "Forwarded": f"for=192.0.2.{n}",
            "X-Real-IP": f"192.0.2.{n}",
        }
        statuses.append(await status_with(site, bearer("farcheck_wrong") | claimed))
    assert statuses == [401] * FREE_FAILURES + [429]
    assert await status_with(site, bearer(token)) == 200


async def test_one_tokens_many_logins_end_only_its_own(db, monkeypatch):  # noqa: F811
    monkeypatch.setattr("scheduler.web.auth.sessions.MAX_SESSIONS", 5)
    tokens = Tokens(TokenRepository(db), TOKEN, wall_clock)
    await tokens.load()
    _, secret = await tokens.create("script", "viewer", "me")
    sessions = Sessions(SessionRepository(db), tokens, wall_clock)
    cookies = [await sessions.begin(tokens.find(given)) for given in [TOKEN] + [secret] * 6]
    await sessions.load()
    assert [bool(sessions.token_of(cookie)) for cookie in cookies] == [True, False, False, *[True] * 4]


@pytest.mark.skipif(not PostgresServer.available(), reason=PostgresServer.missing)
async def test_while_postgresql_is_away_tokens_work_but_do_not_change_and_the_log_catches_up(monkeypatch):
    monkeypatch.setattr("scheduler.web.auth.tokens.RETRY_SECONDS", 0.05)
    with PostgresServer() as server, opened(server.new_database()) as database:
        tokens, late = (Tokens(TokenRepository(database), TOKEN, wall_clock) for _ in range(2))
        audit = AuditLog(AuditRepository(database), wall_clock)
        await tokens.load()
        _, secret = await tokens.create("ci", "operator", "me")
        server.stop()
        with pytest.raises(Unavailable, match="was not created"):
            await tokens.create("new", "admin", "me")
        with pytest.raises(Unavailable, match="still works"):
            await tokens.revoke("ci")
        assert tokens.find(secret).info.role == "operator"
        await audit.record("ci", "preflight.start", "ams")
        await late.load()
        assert late.find(TOKEN)
        with pytest.raises(Unavailable, match="cannot be read"):
            late.find(secret)
        server.start()
        await asyncio.wait_for(late.run(), 30)
        assert late.listed() == tokens.listed() == [late.find(secret).info]

        async def saved():
            await audit.save()
            return await audit.repository.newest(9)

        assert [entry.action for entry in await eventually(saved)] == ["preflight.start"]


async def test_every_action_records_who_did_it_and_no_secret(site):
    site.api.headers.update(bearer(await site.token("duty", "admin")))
    await site.scheduler.dead_letters.add([DeadLetter("checker-ams", "why", b"%d" % n) for n in range(3)])
    target = "http://me:hunter2@127.0.0.1:9/hook/hunter2?hunter2"
    await site.api.post(
        "/checks", json={"target": target, "headers": {"X-Key": "hunter2"}, "body": "hunter2"}
    )
    id = (await site.api.post("/checks", json={"monitorId": "payroll", "at": site.clock.now + HOUR})).json()[
        "id"
    ]
    await site.api.delete(f"/checks/{id}")
    await site.api.delete(f"/checks/{id}")
    await site.api.put("/transport", json={"transport": "local", "force": True})
    await site.api.post("/dead-letters/replay", json={"ids": [1]})
    await site.api.post(
        "/preflights", json={"volumes": [{"region": "ams", "checks": 1, "halfMinuteChecks": 0}]}
    )
    csrf = await site.log_in(await site.token("backup", "admin"))
    await site.visitor.post("/fleet/dead-letters", data={"csrf": csrf, "all": "all", "purge": "yes"})
    await site.visitor.post("/tokens/duty/revoke", data={"csrf": csrf})
    site.api.headers.update(bearer(TOKEN))
    entries = await audit_log(site)
    assert [f"{who} {action}" for who, action, _ in entries] == [
        *("DASHBOARD_TOKEN token.create", "duty check.run", "duty check.book", "duty check.cancel"),
        *("duty transport.switch", "duty dead-letters.replay", "duty preflight.start", "duty token.create"),
        *("backup dead-letters.purge", "backup token.revoke"),
    ]
    assert "127.0.0.1:9 from ams, iad, syd" in entries[1][2]
    assert entries[2][2].startswith(f"{id}: monitor payroll at 20")
    assert not re.search(f"hunter2|{API_KEY}|farcheck_", json.dumps(entries))
    assert await audit_log(site, who="backup", action="dead-letters.purge") == [
        ("backup", "dead-letters.purge", "2 dead letters (all)")
    ]
    first = (await site.api.get("/audit?limit=7")).json()
    assert {entry["at"] for entry in first} == {site.clock.now}
    assert await audit_log(site, before=first[-1]["id"]) == entries[:3]
    assert "2 dead letters (all)" in (await site.visitor.get("/audit")).text


async def test_a_replay_that_fails_part_way_is_recorded(site, monkeypatch):
    async def fail(*arguments):
        raise Unavailable("the queue is away")

    await site.scheduler.dead_letters.add([DeadLetter("checker-ams", "why", b"x")])
    monkeypatch.setattr(site.scheduler.router, "publish", fail)
    assert (await site.api.post("/dead-letters/replay", json={"all": True})).status_code == 503
    assert await audit_log(site) == [("DASHBOARD_TOKEN", "dead-letters.replay", "stopped by a failure (all)")]


async def test_the_log_is_bounded_for_each_action_and_ordered_whatever_the_clock_does(db, monkeypatch):  # noqa: F811
    monkeypatch.setattr("scheduler.state.audit.MAX_KEPT", 2)
    for now, actions in [(5000, ["rare", "often", "often"]), (1000, ["often", "often"])]:
        audit = AuditLog(AuditRepository(db), lambda now=now: now)
        await audit.load()
        for action in actions:
            await audit.record("me", action, f"\0\n\ud800{MARKUP}" * 1000)
    entries = await audit.repository.newest(10)
    assert [(entry.action, entry.at) for entry in entries] == [
        ("often", 1000),
        ("often", 1000),
        ("rare", 5000),
    ]
    assert all(len(entry.detail) == MAX_DETAIL and entry.detail.isprintable() for entry in entries)
    assert await audit.repository.newest(10, entries[0].id, "me", "often") == entries[1:2]
