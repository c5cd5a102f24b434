import asyncio
import gzip
import socket
import threading

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from checker.api import routes as api_module
from checker.api.routes import MAX_BODY_BYTES, ON_DEMAND_BURST, CheckerApi
from common.clock import DAY, MINUTE, wall_clock
from common.errors import BadInput
from common.model.results import Heartbeat, Verdict
from tests.support.targets import HttpTarget, TcpTarget, response
from tests.support.waiting import eventually, reserved_port

TIMING = {
    *("dnsStart", "dnsDone", "connectStart", "connectDone", "tlsHandshakeStart", "tlsHandshakeDone"),
    *("firstByteStart", "firstByteDone", "transferStart", "transferDone"),
}


def check(url, **more):
    return {"workspaceId": "7", "monitorId": "42", "url": url, "cronTimestamp": wall_clock(), **more}


@pytest.fixture
def held():
    """A target that answers /held only once `held.release` is set."""

    def answer(request):
        if request.path == "/held":
            server.release.wait(60)
        return response()

    with HttpTarget(answer) as server:
        server.release = threading.Event()
        yield server
        server.release.set()


async def test_health_needs_no_secret(serve):
    api = await serve(region="koyeb_fra", provider="koyeb")
    reply = await api.request("GET", "/health", headers={"Authorization": None})
    assert await reply.json() == {"message": "pong", "region": "koyeb_fra", "provider": "koyeb"}


@pytest.mark.parametrize("authorization", [None, "", "Basic", "Basic wrong", "the-cron-secret", "Basic é"])
async def test_every_other_route_needs_the_secret(api, target, authorization):
    posts = ["/checker", "/checker/http", "/checker/tcp", "/checker/dns", "/checker/pack?topic=checker-ams"]
    for path in [*posts, "/ping/ams", "/tcp/ams", "/dns/ams", "/ping/iad", "/metrics"]:
        method = "GET" if path == "/metrics" else "POST"
        reply = await api.request(method, path, check(target.url()), {"Authorization": authorization})
        assert reply.status == 401, path
    assert not target.requests


async def test_it_does_not_serve_without_a_secret(api):
    with pytest.raises(BadInput, match="CRON_SECRET"):
        CheckerApi(api.checker, secret="", provider="other")


@pytest.mark.parametrize("path", ["/checker", "/checker/http"])
async def test_a_check_is_sent_as_written_and_stored(api, target, path):
    body = check(
        target.url("/x?y=$z", "a.test"),
        method="POST",
        body='{"a":1}',
        headers=[{"key": "X-Token", "value": "hunter2-token"}, {"key": "", "value": ""}],
        assertions=[{"version": "v1", "type": "status", "compare": "eq", "target": 200}],
        status="active",
        trigger="cron",
        degradedAfter=None,
        otelConfig=None,
    )
    assert await api.post(path, body) == (200, {"message": "ok"})
    (sent,), (row,) = target.requests, api.tinybird.rows
    assert (sent.method, sent.path, sent.body) == ("POST", "/x?y=$z", b'{"a":1}')
    assert (sent.headers["X-Token"], sent.headers["Content-Type"]) == ("hunter2-token", "application/json")
    assert (row["monitorId"], row["workspaceId"], row["region"]) == ("42", "7", "ams")
    assert (row["cronTimestamp"], row["requestStatus"]) == (body["cronTimestamp"], "success")
    (verdict,) = await eventually(lambda: api.feed.of(Verdict))
    assert (verdict.monitor_id, verdict.outcome) == ("42", "success")


async def test_the_answer_waits_for_the_row_and_the_target_is_probed_once(api, target):
    api.tinybird.fail_with = 503
    body = check(target.url())
    first = asyncio.create_task(api.post("/checker", body))
    await eventually(lambda: api.tinybird.requests)
    repeat = asyncio.create_task(api.post("/checker", body))
    await eventually(lambda: len(api.tinybird.requests) > 1)
    assert not first.done() and not repeat.done()
    api.tinybird.fail_with = None
    assert (await first)[0] == 200
    assert await repeat == (202, {"outcome": "missed", "error": "this check has been run already"})
    assert len(target.requests) == len(api.tinybird.rows) == 1


async def test_data_gives_the_result_in_the_shape_of_openstatus(api, target):
    target.answer = response(201, headers={"X-Served-By": "a", "Set-Cookie": "session=very-secret"})
    status, reply = await api.post("/checker/http?data=true", check(target.url(), trigger="api"))
    (row,) = api.tinybird.rows
    assert (status, reply["region"], reply["jobType"], reply["status"]) == (200, "ams", "http", 201)
    assert (reply["latency"], reply["timestamp"]) == (row["latency"], row["timestamp"])
    assert reply["headers"]["X-Served-By"] == "a"
    assert reply["timing"].keys() == TIMING
    assert reply["timing"]["firstByteDone"] >= reply["timestamp"]
    assert "error" not in reply and "very-secret" not in str(reply)


async def test_a_failing_target_is_a_result(api, target):
    target.answer = response(503, "try later")
    status, reply = await api.post("/checker?data=true", check(target.url(), retry=2))
    assert (status, reply["status"], reply["body"]) == (200, 503, "try later")
    assert reply["error"] == "expected a 2xx status, got 503"
    assert (len(target.requests), api.tinybird.rows[0]["error"]) == (2, 1)

    status, reply = await api.post("/ping/ams", {"url": f"http://127.0.0.1:{reserved_port()}/"})
    assert (status, reply["status"], reply["headers"], reply["attempts"]) == (200, 0, {}, 1)
    assert "refused" in reply["error"]


async def test_ping_stores_nothing_and_waits_for_no_sink(api, target):
    api.tinybird.fail_with = 503
    body = {"url": target.url(), "method": "put", "headers": {"X-A": "b"}, "body": "x", "workspaceId": 7}
    status, reply = await api.post("/ping/ams", body)
    assert (status, reply["status"], reply["trigger"]) == (200, 200, "api")
    assert (target.requests[0].method, target.requests[0].headers["X-A"]) == ("PUT", "b")
    assert api.checker.reporter.rows.health.buffered == 0 and not api.checker.reporter.outcomes


@pytest.mark.parametrize("path", ["/checker/tcp?data=true", "/tcp/ams"])
async def test_tcp(api, path):
    with TcpTarget(lambda _: None) as server:
        _, up = await api.post(path, {"monitorId": "1", "uri": f"a.test:{server.port}", "timeout": 20_000})
    assert (up["jobType"], up["errorMessage"]) == ("tcp", "")
    optional = [up.get(name) for name in ("error", "monitorId", "workspaceId")]
    assert optional == ([0, "1", ""] if "checker" in path else [None] * 3)
    assert up["timestamp"] == up["timing"]["tcpStart"] <= up["timing"]["tcpDone"]
    _, down = await api.post(path, {"monitorId": "2", "uri": f"127.0.0.1:{server.port}", "retry": 1})
    assert down["error"] == 1 and "refused" in down["errorMessage"]
    assert len(api.tinybird.rows) == (2 if "checker" in path else 0)


@pytest.mark.parametrize("path", ["/checker/dns?data=true", "/dns/ams"])
async def test_dns(api, path):
    assertion = {"type": "dnsRecord", "key": "A", "compare": "eq", "target": "127.0.0.1"}
    _, up = await api.post(path, {"monitorId": "1", "uri": "a.test", "assertions": [assertion]})
    assert (up["jobType"], up["error"], up["uri"]) == ("dns", 0, "a.test")
    assert (up["records"]["A"], up["records"]["TXT"]) == (["127.0.0.1"], [])
    assert "mx.a.test" in up["records"]["MX"][0]
    _, down = await api.post(path, {"monitorId": "2", "uri": "b.test", "retry": 1})
    assert down["error"] == 1 and "NXDOMAIN" in down["errorMessage"]


async def test_a_stale_scheduled_check_is_missed_and_not_probed(api, target):
    status, reply = await api.post("/checker", check(target.url(), cronTimestamp=wall_clock() - 2 * MINUTE))
    assert (status, reply["outcome"]) == (202, "missed")
    assert (await eventually(lambda: api.feed.of(Verdict)))[0].outcome == "missed"
    assert not target.requests


async def test_a_caller_who_wants_the_result_gets_one_however_late(api, target):
    old = wall_clock() - 400 * DAY
    assert (await api.post("/checker?data=true", check(target.url(), cronTimestamp=old)))[1]["status"] == 200
    assert not api.tinybird.rows
    assert (await api.post("/checker", check(target.url(), cronTimestamp=old, trigger="api")))[0] == 200
    assert [(row["trigger"], row["cronTimestamp"]) for row in api.tinybird.rows] == [("api", old)]


async def test_a_check_waits_for_its_time_within_a_limit(api, target):
    due = wall_clock() + 300
    assert (await api.post("/checker?data=true", check(target.url(), cronTimestamp=due)))[1][
        "timestamp"
    ] >= due - 2
    status, reply = await api.post("/checker", check(target.url(), cronTimestamp=due * 1000))
    assert status == 400 and "cronTimestamp, in epoch ms" in reply["error"]


async def test_the_address_guard_applies(serve, target):
    api = await serve(allow_private=False)
    for path in ("/checker", "/ping/ams"):
        status, reply = await api.post(path, check(target.url()))
        assert (status, reply["outcome"]) == (400, "refused")
        assert "ALLOW_PRIVATE_TARGETS" in reply["error"]
    assert not target.requests and not api.tinybird.rows


async def test_bad_bodies_get_their_cause(api):
    status, reply = await api.post("/checker", check("ftp://user:hunter2@a.test/"))
    assert (status, reply) == (400, {"error": "the URL must start with http:// or https://"})
    assert (await api.post("/checker", b""))[0] == 400
    assert (await api.post("/checker", b"not gzip", {"Content-Encoding": "gzip"}))[0] == 400


async def test_the_size_limit_holds_after_inflating(api):
    huge = b" " * (MAX_BODY_BYTES + 1)
    for body, headers in [(huge, {}), (gzip.compress(huge * 50), {"Content-Encoding": "gzip"})]:
        status, reply = await api.post("/checker", body, headers)
        assert status == 413 and str(MAX_BODY_BYTES) in reply["error"]


async def test_on_demand_checks_are_limited_and_scheduled_ones_are_not(serve, target):
    now = [wall_clock()]
    api = await serve(clock=lambda: now[0])
    ping = {"url": target.url()}
    replies = await asyncio.gather(
        *(api.request("POST", "/ping/ams", ping) for _ in range(ON_DEMAND_BURST + 5))
    )
    refused = [reply for reply in replies if reply.status != 200]
    assert [(reply.status, reply.headers["Retry-After"]) for reply in refused] == [(429, "1")] * 5
    assert len(target.requests) == ON_DEMAND_BURST
    assert (await api.post("/checker", {"monitorId": "1", "trigger": "api", **ping}))[0] == 429
    assert (await api.post("/checker", {"monitorId": "1", **ping}))[0] == 200
    now[0] += 1000
    assert (await api.post("/ping/ams", ping))[0] == 200


async def test_the_cap_holds_and_on_demand_checks_go_first(serve, held):
    api = await serve(max_active=2)
    pipeline = api.checker.pipeline
    bodies = [check(held.url("/held" if n < 2 else "/later"), monitorId=str(n)) for n in range(12)]
    posts = [asyncio.create_task(api.post("/checker", body)) for body in bodies[:2]]
    await eventually(lambda: held.requests)
    posts += [asyncio.create_task(api.post("/checker", body)) for body in bodies[2:]]
    await eventually(lambda: len(pipeline.deduplicator) == 12 and not pipeline.sleeping)
    posts.append(asyncio.create_task(api.post("/ping/ams", {"url": held.url("/ping")})))
    for _ in range(10):
        await api.request("GET", "/health")
    assert pipeline.slots.active <= 2
    held.release.set()
    assert [status for status, _ in await asyncio.gather(*posts)] == [200] * 13
    paths = [request.path for request in held.requests]
    assert paths.index("/ping") < 8, paths


async def test_waiting_requests_are_bounded(api, held, monkeypatch):
    monkeypatch.setattr(api_module, "MAX_OPEN_BYTES", api_module.REQUEST_OVERHEAD + 1000)
    first = asyncio.create_task(api.post("/ping/ams", {"url": held.url("/held")}))
    await eventually(lambda: held.requests)
    assert (await api.post("/ping/ams", {"url": held.url()}))[0] == 503
    held.release.set()
    await first
    assert (await api.post("/ping/ams", {"url": held.url()}))[0] == 200


async def test_a_client_that_leaves_loses_no_row_and_no_slot(api, held, caplog):
    body = msgspec.json.encode(check(held.url("/held")))
    head = f"POST /checker HTTP/1.1\r\nHost: x\r\nAuthorization: Basic {api.secret}\r\n"
    message = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    address = ("127.0.0.1", int(api.url.rpartition(":")[2]))
    with socket.create_connection(address) as midway, socket.create_connection(address) as waiting:
        midway.sendall(message[:-5])
        waiting.sendall(message)
        await eventually(lambda: held.requests)
    assert (await api.request("GET", "/health")).status == 200
    held.release.set()
    (row,) = await eventually(lambda: api.tinybird.rows)
    assert (row["requestStatus"], api.checker.pipeline.slots.active, len(held.requests)) == ("success", 0, 1)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_shutdown_finishes_what_runs_and_turns_away_the_rest(api, held):
    running = asyncio.create_task(api.post("/checker", check(held.url("/held"))))
    later = check(held.url(), monitorId="later", cronTimestamp=wall_clock() + MINUTE)
    sleeping = asyncio.create_task(api.post("/checker", later))
    await eventually(lambda: held.requests and api.checker.pipeline.sleeping)
    stopping = asyncio.create_task(api.shut_down())
    assert (await sleeping)[0] == 503
    held.release.set()
    assert (await running)[0] == 200
    await stopping
    assert await api.post("/ping/ams", {"url": held.url()}) == (
        503,
        {"error": "this checker is shutting down"},
    )
    assert len(api.tinybird.rows) == 1


@pytest.mark.parametrize(
    ("provider", "region", "path", "headers", "status", "replay"),
    [
        ("fly", "ams", "/ping/iad", {}, 202, "region=iad"),
        ("fly", "ams", "/tcp/iad", {"fly-prefer-region": "ams"}, 202, "region=iad"),
        ("fly", "ams", "/checker", {"fly-prefer-region": "syd"}, 202, "region=syd"),
        ("fly", "ams", "/checker/pack?topic=checker-syd-30s", {}, 202, "region=syd"),
        ("fly", "ams", "/checker", {"fly-prefer-region": "ams"}, 200, None),
        ("fly", "ams", "/checker", {"fly-prefer-region": "syd, ams"}, 200, None),
        ("fly", "ams", "/checker", {"fly-prefer-region": "syd,any"}, 200, None),
        ("fly", "ams", "/ping/iad", {"fly-replay-src": "instance=1;region=syd"}, 421, None),
        ("fly", "ams", "/ping/koyeb_fra", {}, 421, None),
        ("fly", "ams", "/ping/iad;app=other", {}, 421, None),
        ("fly", "ams", "/ping/iad%0D%0A", {}, 421, None),
        ("other", "ams", "/ping/iad", {}, 421, None),
        ("other", "ams", "/checker", {"fly-prefer-region": "iad"}, 421, None),
        ("other", "ams", "/checker/pack?topic=checker-iad", {}, 421, None),
        ("koyeb", "koyeb_fra", "/checker", {"X-KOYEB-REGION-OVERRIDE": "fra"}, 200, None),
        ("koyeb", "koyeb_fra", "/checker", {"X-KOYEB-REGION-OVERRIDE": "sin"}, 421, None),
        ("koyeb", "koyeb_fra", "/ping/fra", {}, 421, None),
        ("railway", "railway_us-west2", "/checker", {"railway-region": "us-west2"}, 200, None),
        ("railway", "railway_us-west2", "/checker", {"railway-region": "us-east4-eqdc4a"}, 421, None),
    ],
)
async def test_only_the_region_asked_for_measures(
    serve, target, provider, region, path, headers, status, replay
):
    api = await serve(provider=provider, region=region)
    reply = await api.request("POST", path, check(target.url()), headers)
    assert (reply.status, reply.headers.get("fly-replay")) == (status, replay)
    assert len(target.requests) == len(api.tinybird.rows) == (status == 200)


async def test_ready_fails_while_the_buffer_is_full_and_new_checks_still_run(serve, target, monkeypatch):
    monkeypatch.setattr("checker.output.writer.DROP_AFTER", 0.2)
    api = await serve(buffer_bytes=1)
    anyone = {"Authorization": None}
    assert (await api.request("GET", "/ready", headers=anyone)).status == 200
    api.tinybird.fail_with = 429
    first = asyncio.create_task(api.post("/checker", check(target.url())))
    await eventually(api.checker.problems)
    reply = await api.request("GET", "/ready", headers=anyone)
    assert reply.status == 503 and "buffer is full" in (await reply.json())["problems"][0]
    assert (await api.post("/checker", check(target.url(), monitorId="next")))[0] == 503
    assert (await api.post("/checker", check(target.url(), trigger="api")))[0] == 200
    assert len(target.requests) == 3
    api.tinybird.fail_with = None
    await first
    await api.checker.reporter.flush()
    assert (await api.request("GET", "/ready", headers=anyone)).status == 200


async def test_metrics(api, target):
    await api.post("/checker", check(target.url("/private-path"), monitorId="private-name"))
    await api.post("/checker", check(target.url(), cronTimestamp=1))
    reply = await api.request("GET", "/metrics", headers={"Authorization": f"Bearer {api.secret}"})
    text = await reply.text()
    values = {
        (sample.name.removeprefix("farcheck_checker_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert [values["checks_total", outcome] for outcome in ("success", "missed", "error")] == [1, 1, 0]
    assert values["lateness_seconds_bucket", "+Inf"] == values["lateness_seconds_count",] == 1
    assert values["writer_written_lines_total", "rows"] == 1
    assert values["writer_buffered_lines", "rows"] == values["writer_failing_seconds", "rows"] == 0
    assert values["transport_up", "cloudtasks"] == values["ready",] == values["info", "other", "ams"] == 1
    assert "private" not in text and api.secret not in text


@pytest.mark.parametrize("stamps", [True, False])
async def test_the_heartbeat_says_whether_the_kernel_stamps_packets(api, target, monkeypatch, stamps):
    if not stamps:
        monkeypatch.setattr("checker.net.kernel.stamp_of", lambda _: None)
    checks = [{"monitorId": str(number), "url": target.url()} for number in range(6)]
    await asyncio.gather(*(api.post("/checker", check) for check in checks))
    await api.checker._heartbeat()
    assert api.feed.of(Heartbeat)[-1].unstamped is not stamps
