import asyncio
import json
from urllib.parse import quote

import jsonschema
import msgspec
import pytest
from openapi_spec_validator import validate

from common.clock import DAY, HOUR, SECOND
from common.model.results import DeadLetter, OnDemandResult, Verdict
from farcheck.commands.report import report as print_report
from farcheck.options.report import ReportOptions
from scheduler.config.schema.adhoc import spec_from_target
from tests.support.dashboard import ODD_ID, REGIONS, TOKEN, open_site, row_of
from tests.support.programs import farcheck

TARGET = "http://127.0.0.1:9/"


async def listed(site, **query):
    return [monitor["id"] for monitor in (await site.api.get("/monitors", params=query)).json()["monitors"]]


async def test_monitors_come_worst_first_with_their_reasons(site):
    await site.report("connection refused", shop="error", payroll="success", **{ODD_ID: "degraded"})
    monitors = (await site.api.get("/monitors")).json()["monitors"]
    assert [(monitor["id"], monitor["state"]) for monitor in monitors] == [
        ("shop", "down"),
        (ODD_ID, "degraded"),
        ("works", "maintenance"),
        ("payroll", "up"),
        ("office", "closed"),
        ("asleep", "paused"),
    ]
    assert monitors[0]["reason"] == "connection refused"
    assert [(seen["region"], seen["outcome"]) for seen in monitors[0]["regions"]] == [
        (r, "error") for r in REGIONS
    ]
    await site.report("", shop="success", payroll="error")
    assert (await listed(site))[0] == "payroll"


async def test_search_tags_and_states_narrow_the_list(site):
    assert await listed(site, search="SALARIES pay") == ["payroll"]
    assert await listed(site, tag="inner-tag") == ["payroll", "shop"]
    assert await listed(site, tag="inner-tag", search="shop") == ["shop"]
    assert await listed(site, tag="inner") == []
    assert await listed(site, state="paused") == ["asleep"]
    assert await listed(site, search="hunter2pass") == await listed(site, search="s3cr3t") == []


async def test_pages_and_a_long_report_hold_every_monitor_once(tmp_path):
    ids = [f"m{n:04}" for n in range(1100)]
    lines = "".join(f"  {id}: {{request: {{url: '{TARGET}'}}}}\n" for id in ids)
    async with open_site(tmp_path, f"defaults: {{regions: [ams, iad, syd]}}\nmonitors:\n{lines}") as site:
        await site.report(**dict.fromkeys(ids, "success"))
        pages = [await listed(site, search="m", limit=500, page=page) for page in (1, 2, 3, 4, 2**62)]
        assert [id for page in pages for id in page] == ids
        login = {"SCHEDULER_URL": site.url, "DASHBOARD_TOKEN": TOKEN}
        report = await farcheck(tmp_path, "report", "--to", "+1h", "--json", **login)
        assert [json.loads(line)["monitorId"] for line in report.stdout.splitlines()] == ids


async def test_history_incidents_and_the_report_tell_of_an_outage(site):
    start = site.clock.now
    for outcome in ("success", "error", "success", "success"):
        await site.report("timed out", **{ODD_ID: outcome})
    path = f"/monitors/{quote(ODD_ID, safe='')}"
    assert (await site.api.get(path)).json()["state"] == "up"
    history = (await site.api.get(f"{path}/history?span=1h&region=ams")).json()["history"]
    assert (history["overall"]["total"]["checks"], history["overall"]["total"]["failed"]) == (4, 1)
    assert [row["message"] for row in history["failures"]] == ["timed out"]
    (incident,) = (await site.api.get("/incidents", params={"monitorId": ODD_ID})).json()
    assert (incident["reason"], incident["ending"]) == ("timed out", "recovered")
    assert (await site.api.get("/incidents?open=true")).json() == []
    report = (
        await site.api.get("/report", params={"from": start, "to": start + HOUR, "byRegion": True})
    ).json()["lines"]
    assert [(line["region"], line["stats"]["failed"]) for line in report] == [
        (region, 1) for region in REGIONS
    ]


@pytest.mark.parametrize(
    "what",
    [
        {"target": TARGET, "method": "PUT", "headers": {"X-A": "b"}, "timeout": "5s"},
        {"target": TARGET, "headers": [["X-A", "b"], ["X-A", "c"]]},
        {"spec": msgspec.to_builtins(spec_from_target(TARGET))},
        {"monitorId": ODD_ID},
    ],
)
async def test_a_check_is_booked_listed_and_cancelled(site, what):
    check = (
        await site.api.post("/checks", json={**what, "regions": ["all"], "at": site.clock.now + DAY})
    ).json()
    assert (check["state"], check["target"], len(check["results"])) == ("booked", TARGET, 3)
    assert ("X-A" in check["yaml"]) == ("headers" in what)
    assert (await site.api.get("/checks?state=booked")).json() == [check]
    assert [(await site.api.delete(f"/checks/{check['id']}")).status_code for _ in range(2)] == [204, 404]


async def test_events_follow_a_check_until_it_is_finished(site):
    id = (await site.api.post("/checks", json={"target": TARGET, "regions": ["ams", "iad"]})).json()["id"]
    seen, waiting = [], ["iad", "ams"]
    async with site.api.stream("GET", f"/checks/{id}/events") as response:
        async for line in response.aiter_lines():
            if line.startswith("data:"):
                seen.append([result["state"] for result in json.loads(line[5:])["results"]])
                if waiting:
                    await site.scheduler.feed.absorb([OnDemandResult(id, waiting.pop(), None, "refused")])
    assert seen == [["waiting", "waiting"], ["answered", "waiting"], ["answered", "answered"]]


async def test_too_many_checks_get_429(site):
    replies = [await site.api.post("/checks", json={"monitorId": "shop"}) for _ in range(51)]
    assert [reply.status_code for reply in replies] == [200] * 50 + [429]
    site.clock.now += SECOND * int(replies[-1].headers["retry-after"])
    assert (await site.api.post("/checks", json={"monitorId": "shop"})).status_code == 200


async def test_bad_requests_name_their_cause(site):
    for method, path, body, status, words in [
        ("POST", "/checks", {}, 400, "exactly one of"),
        ("POST", "/checks", {"target": TARGET, "monitorId": "shop"}, 400, "exactly one of"),
        ("POST", "/checks", {"monitorId": "shop", "method": "PUT"}, 400, "only with `target`"),
        ("POST", "/checks", {"monitorId": "nope"}, 404, "no such monitor"),
        ("POST", "/checks", {"target": "ftp://127.0.0.1"}, 400, "not something that can be checked"),
        ("POST", "/checks", {"target": TARGET, "region": ["ams"]}, 400, "unknown field `region`"),
        ("POST", "/checks", {"target": TARGET, "regions": ["mars"]}, 400, "unknown region 'mars'"),
        ("POST", "/checks", {"target": TARGET, "regions": []}, 400, "at least one region"),
        ("POST", "/checks", {"target": TARGET, "at": 10**30}, 400, "ten years"),
        ("POST", "/checks", {"target": TARGET, "body": "x" * 2**21}, 413, "body size"),
        ("POST", "/checks", None, 400, "invalid body"),
        ("GET", "/checks/nope/events", None, 404, "no such check"),
        ("GET", "/monitors?limit=501", None, 400, "<= 500"),
        ("GET", "/monitors/shop/history?span=1y", None, 400, "span"),
        ("GET", f"/incidents?before={2**63}", None, 400, "before"),
        ("GET", "/report?from=5", None, 400, "`to`"),
        ("GET", "/report?from=5&to=5", None, 400, "must end after"),
        ("GET", "/fleet?minutes=0", None, 400, "minutes"),
        ("PUT", "/transport", {"transport": "pigeon"}, 400, "pigeon"),
        ("POST", "/dead-letters/purge", {}, 400, "either"),
        ("POST", "/dead-letters/purge", {"ids": [7]}, 400, "no dead letter has the id 7"),
        ("POST", "/preflights", {"volumes": []}, 400, "volumes"),
        ("GET", "/preflights/nope", None, 404, "no such preflight"),
        ("GET", "/nope", None, 404, "Not Found"),
        ("DELETE", "/fleet", None, 405, "Not Allowed"),
    ]:
        response = await site.api.request(method, path, json=body)
        assert response.status_code == status, (path, response.text)
        assert words in response.json()["error"]


async def test_dead_letters_are_listed_replayed_and_purged(site):
    await site.scheduler.dead_letters.add(
        [DeadLetter("checker-ams", f"why {n}", b"%d" % n) for n in range(3)]
    )
    found = (await site.api.get("/dead-letters?limit=1")).json()
    assert (found["count"], [letter["reason"] for letter in found["letters"]]) == (3, ["why 2"])
    replayed = await site.api.post("/dead-letters/replay", json={"ids": [found["letters"][0]["id"]]})
    assert replayed.json() == {"count": 1}
    assert (await site.api.post("/dead-letters/purge", json={"all": True})).json() == {"count": 2}


async def test_the_openapi_document_is_valid_and_every_answer_fits_it(site):
    document = (await site.api.get("/openapi.json")).json()
    validate(document)
    await site.report("timed out", shop="error")
    await site.scheduler.dead_letters.add([DeadLetter("checker-ams", "why", b"x")])
    volumes = [{"region": "ams", "checks": 1, "halfMinuteChecks": 0}]
    hook = {"kind": "webhook", "url": TARGET}
    own = {"monitors": {"own": {"regions": "ams", "request": {"url": TARGET}}}, "channels": {"own": hook}}
    await site.api.post("/monitors", json={"yaml": json.dumps(own)})
    bodies = {
        "/api/checks": {"target": TARGET},
        "/api/transport": {"transport": "local"},
        "/api/tokens": {"name": "ci", "role": "viewer"},
        "/api/preflights": {"volumes": volumes},
        "/api/sets/{id}": {"content": {"channels": {"second": hook}}},
        "/api/sets/{id}/undo": None,
        "/api/incidents/{id}/ack": None,
        "/api/incidents/{id}/notes": {"text": "looking"},
        "/api/incidents/{id}/retract": {"reason": "a drill"},
        "/api/incidents/{id}/restore": None,
        "/api/incidents": {"title": "Slow mail", "message": "Looking."},
        "/api/incidents/{id}/edit": {"title": "Late mail"},
        "/api/incidents/{id}/updates": {"status": "identified", "message": "A full queue."},
        "/api/incidents/{id}/correct-update": {"message": "A long queue."},
        "/api/incidents/{id}/delete-update": {"update": "latest"},
        "/api/silences": {"all": True, "for": "30m", "reason": "a deploy"},
        "/api/silences/{id}/end": None,
        "/api/maintenance": {"tags": ["finance"], "for": "30m", "reason": "an upgrade"},
        "/api/maintenance/{id}/end": None,
        "/api/maintenance/{id}/cancel": None,
        "/api/checks/{id}/save": {"id": "saved"},
        "/api/monitors": {"yaml": json.dumps({"channels": {"third": hook}})},
        "/api/monitors/{id}/yaml": {"yaml": json.dumps({"monitors": own["monitors"]}), "version": 1},
        "/api/channels/{id}/yaml": {"yaml": json.dumps({"channels": own["channels"]}), "version": 1},
        "/api/channels/{id}/test": None,
        "/api/monitors/{id}/pause": None,
        "/api/monitors/{id}/resume": None,
    }
    first = await site.api.put("/sets/team", json={"content": {"channels": {"first": hook}}})
    job = {"spec": {"id": "job", "request": {"kind": "heartbeat", "token": "t" * 16, "every": 60_000}}}
    await site.api.put("/sets/jobs", json={"content": {"monitors": {"job": {**job, "name": "job"}}}})
    await site.visitor.get(f"/heartbeat/{'t' * 16}")
    assert first.is_success, first.text
    ids, called = {"monitors": "shop", "sets": "team"}, set()
    ids["incidents"] = ids["status"] = site.scheduler.alerts.state("shop").incident_id
    ids["edit"] = (await site.api.post("/incidents", json=bodies["/api/incidents"])).json()["id"]

    def check(value, part):
        schema = part["content"]["application/json"]["schema"]
        jsonschema.validate(value, {**schema, "components": document["components"]})

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            called.add((method.upper(), path))
            if method == "delete" or path.endswith(("/events", "/markdown")):
                continue
            kind, body = path.split("/")[2], None if method == "get" else bodies.get(path, {"all": True})
            kind = "edit" if path.endswith("/edit") else kind
            id = "own" if path.endswith(("/yaml", "/pause", "/resume", "/test")) else ids.get(kind)
            url = path.removeprefix("/api").format(id="job" if "heartbeat" in path else id)
            query = (
                {"from": 0, "to": 2**42} if any(p["name"] == "from" for p in operation["parameters"]) else {}
            )
            answer = (await site.api.request(method, url, params=query, json=body)).json()
            check(answer, operation["responses"]["200"])
            if body:
                check(body, operation["requestBody"])
                ids.setdefault(kind, answer.get("id"))
            if body and path == "/api/checks":
                row = row_of(Verdict("shop", "ams", 1, "success", 1))
                await site.scheduler.feed.absorb([OnDemandResult(answer["id"], "ams", row)])
    served = {(route.method, route.resource.canonical) for route in site.app.router.routes()}
    assert called == {(method, path) for method, path in served if path.startswith("/api/")}


async def test_a_slow_report_tells_its_progress_apart_from_its_lines(site, monkeypatch, capsys, tmp_path):
    await site.report(shop="success", payroll="success")
    monkeypatch.setattr("scheduler.history.sql.reads.REPORT_MONITORS", 1)
    monkeypatch.setattr("farcheck.commands.report._PROGRESS_SECONDS", 0)
    monkeypatch.setenv("NO_PROXY", "*")
    login = {"scheduler_url": (site.url,), "dashboard_token": TOKEN}
    options = ReportOptions(
        start="-1d",
        end="+1h",
        by_region=False,
        month=None,
        timezone="UTC",
        by="monitor",
        monitor=None,
        tag=None,
        no_checks=False,
        as_csv=True,
        as_json=False,
        data_dir=tmp_path,
        **login,
    )
    await asyncio.to_thread(print_report, options)
    printed = capsys.readouterr()
    assert [line.split(",")[0] for line in printed.out.splitlines()] == [
        "monitorId",
        "payroll",
        "shop",
        "works",
    ]
    assert "1 line so far" in printed.err
