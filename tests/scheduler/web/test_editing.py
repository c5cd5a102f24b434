"""Monitors and channels that are made in the dashboard."""

import asyncio
import logging
import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest
import trustme
from msgspec import structs

from common.logs import BURST, Summarising
from scheduler.config.sources.sets import SetMonitor
from tests.support.dashboard import MONITORS, TOKEN, open_site
from tests.support.targets import HttpTarget, response

URL = "http://127.0.0.1:9/"
FULL = """
channels:
  ops: {kind: webhook, url: "http://127.0.0.1:9/hunter0", headers: {X-Key: hunter1}}
monitors:
  job: {kind: heartbeat, heartbeat: {token: hunter2hunter2hunter2, every: 24h}}
  a/b:
    name: A $${B}
    description: two words
    active: false
    public: true
    group: Web
    slo: 99.9
    regions: [ams, iad]
    frequency: 5m
    tags: [x]
    notify: [ops]
    dependsOn: [shop]
    hours: never
    maintenance: [works]
    alert: {quorum: 2, failures: 2, recoveries: 3, remindEvery: 1h, escalate: [{after: 5m, notify: [ops]}]}
    request:
      url: http://me:hunter3@127.0.0.1:9/?token=hunter4
      headers: {X-Key: hunter5}
      body: hunter6
    openTelemetry: {endpoint: "http://127.0.0.1:9/", headers: {X-Key: hunter7}}
  key: {regions: [ams], request: {url: "http://127.0.0.1:9/", auth: {kind: basic, username: hunter8}}}
"""


async def add(site, text):
    return await site.api.post("/monitors", json={"yaml": dedent(text)})


async def edit(site, path, old="", new=""):
    source = (await site.api.get(f"{path}/yaml")).json()
    assert old in source["yaml"]
    return await site.api.put(f"{path}/yaml", json=source | {"yaml": source["yaml"].replace(old, new, 1)})


def monitors(site):
    return site.scheduler.live_config.current.monitors


@pytest.fixture
async def full(site):
    assert (answer := await add(site, FULL)).status_code == 200, answer.text
    return site


async def test_an_edit_keeps_every_key_and_secret_that_it_leaves_alone(full):
    stored = full.scheduler.live_config.sets["dashboard"].monitors["a/b"]
    assert all(getattr(stored, key.name) != key.default for key in structs.fields(SetMonitor))
    paths = ["/monitors/a%2Fb", "/monitors/job", "/monitors/key", "/channels/ops"]
    for path in paths:
        assert (await edit(full, path)).json()["changes"] == []
    before = monitors(full)["a/b"].spec
    assert (await edit(full, paths[0], "frequency: 5m", "frequency: 2m")).json()["version"] == 2
    assert monitors(full)["a/b"].spec == structs.replace(before, interval=120_000)
    await edit(full, paths[0], "${BODY}", "hunter9")
    assert monitors(full)["a/b"].spec.request.body == "hunter9"

    await full.log_in()
    pages = ["/", "/sets/dashboard", "/audit", "/edit/monitor/a%2Fb", "/edit/channel/ops", "/monitors/job"]
    for path in [*pages, "/api/sets/dashboard", *(f"/api{path}/yaml" for path in paths)]:
        answer = await full.visitor.get(path)
        assert answer.status_code == 200
        assert not re.search(r"hunter\d", answer.text), path


async def test_a_kept_secret_cannot_be_moved_to_where_it_would_show(full):
    for id, old, new in [
        ("a%2Fb", "description: two words", "description: ${BODY}"),
        ("a%2Fb", "X-Key: ${X_KEY}", "Accept: ${X_KEY}"),
        ("a%2Fb", "9/?token=", "9/${URL_CREDENTIALS}?token="),
        ("a%2Fb", "${URL_CREDENTIALS}@127.0.0.1:9/", "me:guess@127.0.0.1:9/${URL_CREDENTIALS}"),
        ("a%2Fb", "?token=", "?page="),
        ("a%2Fb", "body: ${BODY}", "body: &b ${BODY}\n      method: *b"),
        ("a%2Fb", "monitors:", "monitors:\n  other: {regions: ams, request: {url: a.test, body: '${BODY}'}}"),
        ("key", "username: ${API_KEY}", "username: ${API_KEY}\n        password: now-the-name-shows"),
    ]:
        answer = await edit(full, f"/monitors/{id}", old, new)
        assert answer.status_code == 400, new
        assert re.match(r"line \d+: .*write the value again", answer.json()["error"]), answer.text
        assert "hunter" not in answer.text


async def test_neither_the_environment_nor_the_disk_is_read(site, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hunter1")
    (tmp_path / "ca.pem").write_bytes(pem := trustme.CA().cert_pem.bytes())
    monitor = "monitors:\n  a:\n    regions: [ams]\n    request:\n      url: https://a.test\n      "
    for text, words in [
        (monitor + "body: ${KEY}", "line 6: monitors.a.request.body: ${KEY} is not a secret that is kept"),
        (monitor + f"tls: {{ca: {tmp_path}/ca.pem}}", "the dashboard reads no files"),
        (
            f"channels: {{a: {{kind: apprise, url: 'json://a.test?template={tmp_path}/x'}}}}",
            "would use a file",
        ),
    ]:
        assert words in (await add(site, text)).json()["error"]
    assert (await add(site, monitor + f'tls: {{ca: "{pem.decode()!r}"}}'.replace("'", ""))).status_code == 200


async def test_mistakes_are_named_by_line_and_change_nothing(full):
    one = "monitors:\n  new:\n    request: {url: 'http://a.test'}\n"
    laughs = "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 10)}]\n" for n in range(6))
    for text, words in [
        ("", "empty"),
        ("monitors: {}", "defines no monitor"),
        ("monitors:\n\ta: 1", "line 2: not valid YAML"),
        (one + "    frequncy: 1m", "line 4: monitors.new.frequncy: did you mean frequency?"),
        (one, "line 2: monitor new needs regions"),
        (one + "    regions: ams\n    notify: opps", "line 5: channel opps"),
        (one.replace("new", "shop"), "line 2: monitors.shop: the scheduler's monitor file has a monitor"),
        (one.replace("new", "key"), "the set dashboard has a monitor with this id"),
        (one + "fleet: {notify: []}", "line 4: fleet: cannot be set in the dashboard"),
        (laughs + "monitors: *a5", "more than 100,000 values"),
        ("#" * 800_000, "at most 768 KiB"),
    ]:
        answer = await add(full, text)
        assert (answer.status_code, words in answer.json()["error"]) == (400, True), answer.text
    assert "id cannot be changed" in (await edit(full, "/monitors/a%2Fb", "a/b:", "c:")).text
    assert "the monitor a/b uses it" in (await full.api.delete("/channels/ops")).text
    assert len((await full.api.get("/sets/dashboard")).json()["versions"]) == 1


async def test_two_admins_lose_nothing(full):
    mine = (await full.api.get("/monitors/key/yaml")).json()
    new = [f"monitors: {{m{n}: {{regions: ams, request: {{url: '{URL}'}}}}}}" for n in range(4)]
    await asyncio.gather(*(add(full, text) for text in new), full.api.post("/monitors/job/pause"))
    texts = [mine["yaml"].replace("frequency: 1m", f"frequency: {n}m") for n in (2, 3)]
    answers = await asyncio.gather(
        *(full.api.put("/monitors/key/yaml", json=mine | {"yaml": t}) for t in texts)
    )
    assert sorted(answer.status_code for answer in answers) == [200, 409]
    assert {"m0", "m1", "m2", "m3"} <= monitors(full).keys()
    assert not monitors(full)["job"].active

    form = {"csrf": await full.log_in(), "yaml": texts[0].replace("2m", "7m"), "version": mine["version"]}
    page = (await full.visitor.post("/edit/monitor/key", data=form)).text
    assert "This is how it is now" in page
    assert "frequency: 7m" in page
    stale = await full.visitor.post("/sets/dashboard/undo?version=1", data={"csrf": form["csrf"]})
    assert "was undone: " in stale.text


async def test_monitors_from_elsewhere_are_read_only(site):
    await site.log_in()
    page = (await site.visitor.get("/monitors/shop")).text
    assert "from the monitor file, and read-only here" in page
    assert "/edit/" not in page
    for method, path in [("GET", "/yaml"), ("POST", "/pause"), ("DELETE", "")]:
        assert "can be changed only there" in (await site.api.request(method, f"/monitors/shop{path}")).text
        assert (await site.api.request(method, f"/monitors/nobody{path}")).status_code == 404


async def test_a_saved_check_survives_a_restart_and_its_deletion_can_be_undone(tmp_path):
    async with open_site(tmp_path, MONITORS) as site:
        asked = {"target": URL, "body": "hunter1", "regions": ["syd"]}
        first, second = [(await site.api.post("/checks", json=asked)).json()["id"] for _ in "12"]
        await site.api.post(f"/checks/{first}/save", json={"id": "new", "name": "${X}", "frequency": "5m"})
    async with open_site(tmp_path, MONITORS) as site:
        saved = monitors(site)["new"]
        assert (saved.name, saved.regions, saved.source) == ("${X}", ("syd",), "dashboard")
        assert (saved.spec.request.body, saved.spec.attempts, saved.spec.interval) == ("hunter1", 3, 300_000)
        await site.api.delete("/monitors/new")
        assert "new" not in monitors(site)
        await site.api.post("/sets/dashboard/undo")
        assert monitors(site)["new"] == saved
        actions = [entry["action"] for entry in (await site.api.get("/audit")).json()]
        assert {"monitor.add", "monitor.delete"} <= set(actions)

        form = {"csrf": await site.log_in(), "id": "late", "regions": "ams"}
        page = (await site.visitor.post(f"/checks/{second}/save", data=form)).text
        assert "write the value itself" in page  # The restart has forgotten its body.
        assert 'action="/add"' in page


async def test_a_channel_that_no_file_has_can_be_tested(site):
    with HttpTarget(lambda sent: response(404 if "gone" in sent.path else 200)) as target:
        for name in ("good", "gone"):
            await add(site, f"channels: {{{name}: {{kind: webhook, url: '{target.url(f'/{name}')}'}}}}")
        form = {"csrf": await site.log_in(await site.token("on-call", "operator"))}
        assert 'action="/test/channel/good"' in (await site.visitor.get("/sets/dashboard")).text
        page = await site.visitor.post("/test/channel/good", data=form, follow_redirects=True)
        assert "good took the test message" in page.text
        assert "answered 404" in (await site.visitor.post("/test/channel/gone", data=form)).text
        assert "answered 404" in (await site.api.post("/channels/gone/test")).json()["problem"]
        assert "did you mean good" in (await site.api.post("/channels/goood/test")).text
        assert [sent.path for sent in target.requests] == ["/good", "/gone", "/gone"]


async def test_every_action_is_in_the_log_however_many_there_are(site, caplog, capsys):
    with caplog.at_level(logging.INFO, "scheduler"):
        for number in range(BURST + 2):
            await site.token(f"bot-{number}", "viewer")
    handler = Summarising()
    for record in caplog.records:
        handler.handle(record)
    assert capsys.readouterr().err.count("token.create by") == BURST + 2


async def test_notify_test_asks_the_scheduler_when_there_is_no_file(site, tmp_path):
    env = {"SCHEDULER_URL": site.url, "DASHBOARD_TOKEN": TOKEN, "DATA_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "farcheck", "notify", "test", "ops"]
    for status, exit_status, words in [(200, 0, "ops took the test"), (404, 1, "answered 404")]:
        with HttpTarget(lambda _, status=status: response(status)) as target:
            await site.api.delete("/channels/ops")
            await add(site, f"channels: {{ops: {{kind: webhook, url: '{target.url()}'}}}}")
            done = await asyncio.to_thread(
                subprocess.run, command, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True
            )
        assert words in done.stdout + done.stderr
        assert done.returncode == exit_status
    named = await asyncio.to_thread(
        subprocess.run, [*command, "farcheck.yaml"], env=os.environ | env, cwd=tmp_path, capture_output=True
    )
    assert b"farcheck.yaml: cannot be read" in named.stderr
