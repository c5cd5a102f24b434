import asyncio
from contextlib import asynccontextmanager
from dataclasses import fields, replace

import msgspec
import pytest
import trustme
import zstandard

from common.errors import Unavailable
from common.model.redaction import redact
from common.tasks import running
from farcheck.monitor_files import MonitorFiles
from scheduler import applied_sets
from scheduler.cluster.channels import FleetChannels
from scheduler.config.model import Config, Monitor
from scheduler.config.schema.load import load
from scheduler.config.sources.sets import content_of
from scheduler.state.sets import SetRepository
from scheduler.state.timeline import IncidentFilter
from tests.support.dashboard import open_site, read_monitors
from tests.support.postgres import database_url  # noqa: F401
from tests.support.waiting import eventually

FILES = """
channels: {ops: {kind: webhook, url: "http://127.0.0.1:9/ops"}}
calendars: {office: {timezone: UTC, hours: {mon: 09:00-10:00}}}
monitors:
  core: {regions: [ams], request: {url: "http://127.0.0.1:9/"}}
"""
SECRETS = {"KEY": "first-s3cret", "HOOK": "http://127.0.0.1:9/hook-s3cret"}


def one(id="shop", more="", top=""):
    request = 'request: {url: "http://127.0.0.1:9/"}'
    return f"{top}\nmonitors:\n  {id}: {{regions: [ams, iad, syd], {request}, {more}}}\n"


class Sets:
    """A scheduler's sets, through its API."""

    def __init__(self, site, folder):
        self.site, self.api, self.folder, self.live = site, site.api, folder, site.scheduler.live_config

    def body(self, text, env=SECRETS):
        (self.folder / "set.yaml").write_text(text)
        config = load(self.folder / "set.yaml", env, as_set=True)
        return msgspec.json.encode({"content": content_of(config), "places": config.places})

    async def put(self, name, text, env=SECRETS, **query):
        return await self.api.put(f"/sets/{name}", content=self.body(text, env), params=query)

    async def apply(self, name, text, env=SECRETS, **query):
        response = await self.put(name, text, env, **query)
        assert response.status_code == 200, response.text
        return response.json()

    async def refusal(self, name, text):
        before = self.live.current
        response = await self.put(name, text)
        assert response.status_code == 400 and self.live.current is before
        return response.json()["error"]

    @property
    def monitors(self):
        return self.live.current.monitors

    def conditions(self):
        parts = (self.site.scheduler.sets, self.live)
        return {each.key: each.cause for part in parts for each in part.conditions()}


@pytest.fixture
def start(tmp_path):
    @asynccontextmanager
    async def start(files=FILES, **settings):
        async with open_site(tmp_path, files, **settings) as site:
            yield Sets(site, tmp_path)

    return start


@pytest.fixture
async def sets(start):
    async with start() as sets:
        yield sets


EVERYTHING = """
fleet: {notify: [hook], heartbeat: "${HOOK}"}
statusPage: {title: Shop}
channels:
  hook: {kind: webhook, url: "${HOOK}", secret: "${KEY}", headers: {X-Key: "${KEY}"}}
  mail: {kind: email, url: "smtp://u:${KEY}@127.0.0.1:9", from: a@b.test, to: c@d.test, tls: {ca: ca.pem}}
calendars:
  week:
    timezone: Europe/Berlin
    hours: {mon-thu: 09:00-17:00, sat: 22:00-02:00}
    exceptions: {12-25: closed, 2027-08-02..2027-08-13: 10:00-11:00}
  works:
    timezone: UTC
    maintenance:
      - {from: 2027-06-12 22:00, to: 2027-06-13 04:00}
      - {every: [tue, thu], at: "23:30", for: 1h}
      - {every: month, on: last sun, at: "02:00", for: 4h}
      - {every: month, on: 15, at: "02:00", for: 4h}
monitors:
  db: {kind: tcp, regions: [ams], request: {host: 127.0.0.1, port: 9, tls: {ca: ca.pem}}}
  shop:
    name: Shop
    description: Sells
    regions: [ams, iad]
    active: false
    public: true
    tags: [a]
    notify: [hook, mail]
    alert: {quorum: 2, failures: 3, recoveries: 4, remindEvery: 1h, escalate: [{after: 5m, notify: [mail]}]}
    slo: 99.9
    group: Shop
    certificateWarning: 30d
    dependsOn: [db]
    hours: week
    maintenance: [works]
    openTelemetry: {endpoint: "${HOOK}"}
    request: {url: "http://127.0.0.1:9/${KEY}?k=${KEY}", headers: {X-Key: "${KEY}"}, body: "$${HOME} ${KEY}"}
    assertions: [{kind: textBody, compare: contains, target: "${KEY}"}]
"""


@pytest.fixture
def everything(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    return EVERYTHING


async def test_after_a_restart_a_set_is_what_its_file_says(start, everything, tmp_path, database_url):  # noqa: F811
    async with start(database_url=database_url) as sets:
        await sets.apply("shop", everything)
    written = load(tmp_path / "set.yaml", SECRETS)
    (tmp_path / "ca.pem").unlink()
    async with start(database_url=database_url) as sets:
        config = sets.live.current
        assert not (await sets.apply("shop", one(), dryRun=True))["applied"]
    shop, expected = config.monitors["shop"], written.monitors["shop"]
    assert replace(shop, source="", schedule=None) == replace(expected, schedule=None)
    assert all(getattr(shop, each.name) != each.default for each in fields(Monitor))
    assert vars(shop.schedule).keys() == {"hours", "maintenance", "declared"}
    for got, wanted in zip(shop.schedule.maintenance, expected.schedule.maintenance, strict=True):
        assert got == wanted
    assert shop.schedule.hours == expected.schedule.hours
    assert config.monitors["db"].spec == written.monitors["db"].spec
    assert {key: m.source for key, m in config.monitors.items()} == {"core": "", "db": "shop", "shop": "shop"}
    assert written.channels.items() <= config.channels.items()
    assert (config.fleet_notify, config.heartbeat_url, config.status_title) == (
        ("hook",),
        SECRETS["HOOK"],
        "Shop",
    )
    assert shop.spec.request.body == "${HOME} first-s3cret"
    assert redact(shop.spec, "said first-s3cret") == "said ${KEY}"


async def test_a_changed_secret_shows_only_as_changed(sets, everything, caplog):
    caplog.set_level("INFO")
    await sets.apply("shop", everything.replace("9/${KEY}", "9/written-out"))
    outcome = await sets.apply(
        "shop", everything, {"KEY": "written-out", "HOOK": "http://127.0.0.1:9/new-s3cret"}
    )
    changed = {change["id"]: change["keys"] for change in outcome["changes"]}
    assert changed["hook"] == [{"key": "url"}, {"key": "secret"}, {"key": "headers"}]
    assert {"key": "request.url"} in changed["shop"] and {"key": "request.body"} in changed["shop"]
    await sets.site.log_in()
    paths = [
        "/sets",
        "/sets/shop",
        "/api/sets",
        "/api/sets/shop",
        "/api/audit",
        "/monitors/shop",
        "/api/monitors",
    ]
    seen = [(await sets.site.visitor.get(path)).raise_for_status().text for path in paths]
    text = "".join([*seen, str(outcome), (await sets.api.post("/sets/shop/undo")).text, caplog.text])
    assert "s3cret" not in text and "written-out" not in text and "CERTIFICATE" not in text


async def test_the_difference_and_its_record(sets):
    await sets.apply("shop", one() + one("old").removeprefix("\nmonitors:\n"))
    edited = one(more="frequency: 30s, name: <b>").replace(":9/", ":9/health")
    dry = await sets.apply("shop", edited, dryRun=True)
    assert (dry["applied"], dry["version"], "old" in sets.monitors) == (False, 1, True)
    token = await sets.site.token("ci", "admin")
    sets.api.headers["Authorization"] = f"Bearer {token}"
    done = await sets.apply("shop", edited)
    assert (done["applied"], done["version"], "old" in sets.monitors) == (True, 2, False)
    assert done["changes"] == dry["changes"]
    assert [(c["action"], c["id"], [tuple(k.values()) for k in c["keys"]]) for c in done["changes"]] == [
        (
            "changed",
            "shop",
            [
                ("name", "shop", "<b>"),
                ("frequency", "1m", "30s"),
                ("request.url", "http://127.0.0.1:9/", "http://127.0.0.1:9/health"),
            ],
        ),
        ("removed", "old", []),
    ]
    assert [entry.interval for entry in sets.site.scheduler.ticker.planner.entries if entry.id == "shop"] == [
        30_000
    ]
    in_force = sets.live.current
    again = await sets.apply("shop", edited + "# a comment\n")
    assert (again["applied"], again["version"], again["changes"], sets.live.current) == (
        False,
        2,
        [],
        in_force,
    )
    await sets.site.log_in()
    page = (await sets.site.visitor.get("/sets/shop")).text
    assert "Applied by ci" in page and "frequency: 1m → 30s" in page and "<b>" not in page
    assert [e["detail"] for e in (await sets.api.get("/audit?action=set.apply")).json()] == [
        "shop, version 2: 1 changed, 1 removed",
        "shop, version 1: 2 added",
    ]


async def test_undo_walks_back_through_the_last_twenty_versions(start, database_url):  # noqa: F811
    async with start(database_url=database_url) as sets:
        for number in range(1, 23):
            await sets.apply("shop", one(more=f"name: v{number}"))
        assert (await sets.api.delete("/sets/shop")).json()["applied"]
        assert not (await sets.api.delete("/sets/shop")).json()["applied"]
    async with start(database_url=database_url) as sets:
        versions = (await sets.api.get("/sets/shop")).json()["versions"]
        assert [each["version"] for each in versions] == list(range(23, 3, -1))
        assert "shop" not in sets.monitors
        names = []
        while (await sets.api.post("/sets/shop/undo")).status_code == 200:
            names.append(sets.monitors["shop"].name)
        assert names == [f"v{number}" for number in range(22, 12, -1)]


async def test_of_two_racing_sets_one_gets_the_id(sets):
    bodies = {name: sets.body(one()) for name in ("a", "b")}
    answers = await asyncio.gather(*(sets.api.put(f"/sets/{n}", content=body) for n, body in bodies.items()))
    assert sorted(answer.status_code for answer in answers) == [200, 400]
    owner = sets.monitors["shop"].source
    bodies = [sets.body(one(more=f"name: v{number}")) for number in range(8)]
    answers = await asyncio.gather(*(sets.api.put(f"/sets/{owner}", content=body) for body in bodies))
    order = {answer.json()["version"]: number for number, answer in enumerate(answers)}
    assert sorted(order) == list(range(2, 10)) and sets.monitors["shop"].name == f"v{order[9]}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (one("core"), "set.yaml:3: monitor core already belongs to the scheduler's own files"),
        (one("taken"), "set.yaml:3: monitor taken already belongs to the set other"),
        (
            one(top="channels: {ops: {kind: slack, url: 'http://a/'}}"),
            "set.yaml:1: channel ops already belongs",
        ),
        (one(top="calendars: {office: {timezone: UTC}}"), "set.yaml:1: calendar office already belongs"),
        (one(top="statusPage: {title: B}"), "set.yaml:1: statusPage.title already belongs to the set other"),
        (one(more="notify: opps"), "set.yaml:3: channel opps, which monitor shop uses, is not defined"),
        (one(top="defaults: {hours: ofice}"), "did you mean office?"),
        (one(top="fleet: {notify: none}"), "set.yaml:1: channel none, which fleet.notify uses"),
        (one(more="dependsOn: gone"), "set.yaml:3: monitor gone, which monitor shop uses"),
        (one().replace("regions: [ams, iad, syd],", ""), "set.yaml:3: monitor shop needs regions"),
        (
            one(top="channels: {a: {kind: apprise, url: 'slack://a/b/c?%54emplate=/x'}}"),
            "channel a would use a file",
        ),
        (
            one(top="channels: {a: {kind: apprise, url: 'fcm://a/b?x=1;keyfile=/x'}}"),
            "channel a would use a file",
        ),
    ],
)
async def test_a_refusal_names_the_line_and_changes_nothing(sets, text, expected):
    await sets.apply("other", one("taken", top="statusPage: {title: A}"))
    assert expected in await sets.refusal("shop", text)
    assert (await sets.api.get("/sets/shop")).status_code == 404


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"id":"shop"', b'"id":"core"'),
        (b'"ams"', b'"all"'),
        (b'"name"', b'"nom"'),
        (b'"UTC"', b'"/etc/x"'),
        (b"https://link.example", b"javascript:alert(1)"),
        (b"logo.example", b"logo.example; script-src *"),
    ],
)
async def test_the_scheduler_checks_what_it_is_sent(sets, old, new):
    page = "statusPage: {logo: 'https://logo.example/a.svg', link: 'https://link.example'}"
    body = sets.body(one(top=f"calendars: {{c: {{timezone: UTC}}}}\n{page}")).replace(old, new)
    answer = await sets.api.put("/sets/shop", content=body)
    assert answer.status_code == 400 and "is not valid" in answer.text


async def test_a_set_may_be_larger_than_other_requests(sets):
    text = "monitors:\n" + "".join(
        f"  m{n}: {{regions: ams, request: {{url: 'http://a/', body: {'x' * 100_000}}}}}\n" for n in range(20)
    )
    assert len((await sets.apply("large", text))["changes"]) == 20


async def test_nobody_removes_what_a_set_needs(sets):
    shared = "calendars: {night: {timezone: UTC, hours: {daily: 01:00-02:00}}}\n"
    await sets.apply("shared", one("db", top=shared))
    await sets.apply("shop", one(more="notify: ops, hours: night, dependsOn: [db, core]"))
    assert "calendar night cannot be removed: monitor shop of the set shop uses it" in await sets.refusal(
        "shared", one("db")
    )
    assert "monitor db cannot be removed" in (await sets.api.delete("/sets/shared")).text
    assert "cycle" in await sets.refusal("shared", one("db", "dependsOn: shop", shared))
    await sets.apply("shared", one("db", top=shared.replace("01:00", "00:00")))
    assert sets.monitors["shop"].schedule.phase(0) == "open"


async def test_an_edit_of_the_files_waits_until_no_set_is_in_its_way(sets, tmp_path):
    await sets.apply("shop", one(more="notify: ops"))
    async with running(sets.live.run()):
        sets.live.replace(read_monitors(tmp_path, one()))
        problem = await eventually(lambda: sets.live.problem)
        assert "monitor shop already belongs to the set shop" in problem
        assert "channel ops cannot be removed" in problem and "core" in sets.monitors
        await sets.api.delete("/sets/shop")
        await eventually(lambda: "shop" in sets.monitors)
    assert (sets.monitors["shop"].source, sets.conditions()) == ("", {})


async def test_without_a_choice_the_fleet_alerts_each_source_s_default(sets):
    await sets.apply("a", one("a", top="channels: {team: {kind: slack, url: 'http://127.0.0.1:9/'}}"))
    assert sets.live.current.fleet_notify == ("ops", "team")
    await sets.apply("b", one("b", top="fleet: {notify: team}"))
    assert sets.live.current.fleet_notify == ("team",)


async def test_a_standby_learns_the_fleet_s_channels_from_the_sets(start, database_url):  # noqa: F811
    async with start(database_url=database_url) as sets:
        known = FleetChannels(Config({}), sets.site.scheduler.db)
        await sets.apply("a", "channels: {team: {kind: slack, url: 'http://127.0.0.1:9/'}}")
        await known.refresh()
        assert (known.config.fleet_notify, list(known.config.channels)) == (("team",), ["team"])
        await sets.api.delete("/sets/a")
        await known.refresh()
        assert known.config.fleet_notify == ()


@pytest.mark.parametrize("edit", ["", one()], ids=["broken", "clashing"])
async def test_a_start_falls_back_on_the_last_good_files(start, tmp_path, database_url, edit):  # noqa: F811
    path = tmp_path / "monitors.yaml"
    async with start(database_url=database_url) as sets:
        files = MonitorFiles(path, sets.site.scheduler.settings)
        await files.load()
        await files.attach(sets.site.scheduler)
        await sets.apply("shop", one())
    assert (tmp_path / "last-good-monitors.json").exists() == (not database_url)
    async with start(edit or FILES, database_url=database_url) as sets:
        path.write_text(edit)
        files = MonitorFiles(path, sets.site.scheduler.settings)
        assert list((await files.load()).monitors) == ["shop" if edit else "core"]
        await files.attach(sets.site.scheduler)
        async with running(sets.live.run()):
            assert ("already belongs" if edit else "is empty") in await eventually(lambda: sets.live.problem)
        assert {key: m.source for key, m in sets.monitors.items()} == {"core": "", "shop": "shop"}


async def test_without_a_copy_a_set_wins_a_clash_at_the_start(start):
    async with start() as sets:
        await sets.apply("shop", one())
    async with start(one()) as sets:
        assert sets.monitors["shop"].source == "shop"
        assert "already belongs to the set shop" in sets.conditions()["config:sets"]
        await sets.apply("other", one("other"))


async def open_incidents(sets):
    still_open = await sets.site.scheduler.alerts.incident_page(IncidentFilter(open_only=True), 100)
    return [each.id for each in still_open.incidents]


async def with_an_incident(start):
    async with start() as sets:
        await sets.apply("shop", one(more="notify: ops"))
        await sets.site.report(shop="error")
        [incident] = await open_incidents(sets)
    return incident


async def test_an_incident_outlasts_a_restart(start):
    incident = await with_an_incident(start)
    for _ in range(2):
        async with start() as sets:
            assert await open_incidents(sets) == [incident]
            assert sets.site.scheduler.alerts.state("shop").status == "down"


async def test_sets_that_cannot_be_read_are_not_taken_for_removed(start, monkeypatch):
    incident, read = await with_an_incident(start), SetRepository.versions

    async def away(self):
        raise Unavailable("the database is away")

    monkeypatch.setattr(applied_sets, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(SetRepository, "versions", away)
    async with start() as sets, running(sets.site.scheduler.sets.run()):
        assert "the database is away" in sets.conditions()["sets"]
        assert (list(sets.monitors), await open_incidents(sets)) == (["core"], [incident])
        assert (await sets.put("other", one())).status_code == 503
        monkeypatch.setattr(SetRepository, "versions", read)
        await eventually(lambda: not sets.conditions())
        assert sets.site.scheduler.alerts.state("shop").status == "down"
        assert await open_incidents(sets) == [incident]


async def test_a_damaged_set_is_reported_until_it_is_applied_again(start):
    incident = await with_an_incident(start)
    async with start() as sets:
        await sets.site.scheduler.db.write(
            lambda db: db.execute("UPDATE set_versions SET content = ?", (b"x",))
        )
    async with start() as sets:
        assert "damaged" in sets.conditions()["sets:shop"]
        assert "shop cannot be read" in await sets.refusal("other", one())
        await sets.apply("shop", one(more="notify: ops"))
        assert (sets.conditions(), await open_incidents(sets)) == ({}, [incident])


@pytest.mark.parametrize("committed", [False, True])
async def test_after_a_failed_write_memory_follows_the_database(sets, monkeypatch, committed):
    add = SetRepository.add

    async def fail(*arguments):
        if committed:
            await add(*arguments)
        raise Unavailable("the connection was lost")

    monkeypatch.setattr(SetRepository, "add", fail)
    assert (await sets.put("shop", one())).status_code == 503
    assert "shop" not in sets.monitors
    monkeypatch.undo()
    outcome = await sets.apply("shop", one())
    assert (outcome["applied"], outcome["version"], "shop" in sets.monitors) == (not committed, 1, True)


STORED = b"""{"monitors": {"shop": {
  "spec": {"id": "shop", "request": {"kind": "http", "url": "http://a/k"}, "secrets": [["KEY", "k"]]},
  "name": "Shop", "regions": ["ams"], "description": "d", "active": false, "public": true, "tags": ["t"],
  "notify": ["ops"], "alert": {"quorum": 1, "failures": 2, "recoveries": 3, "remindEvery": 60000},
  "dependsOn": ["core"], "hours": "c", "calendars": ["c"]}},
 "channels": {"team": {"kind": "slack", "url": "http://a/"}},
 "calendars": {"c": {"timezone": "Europe/Berlin", "hours": [[[0, 60]], [], [], [], [], [], []],
  "exceptions": [{"first": "2000-12-25", "last": "2000-12-25", "spans": [], "yearly": true}],
  "maintenance": [[0, 60000], {"start": "02:00:00", "duration": 60000, "weekdays": [6], "week": -1},
   {"start": "02:00:00", "duration": 60000, "monthDay": 15}]}},
 "fleetNotify": ["team"], "fleetKeys": ["statusPage.title"],
 "heartbeatUrl": "http://a/", "statusTitle": "T"}"""


async def test_the_first_stored_format_stays_readable(start):
    row = "shop", 1, b'{"version": 1, "at": 5, "by": "ci", "action": "apply"}', zstandard.compress(STORED)
    async with start() as sets:
        await sets.site.scheduler.db.write(
            lambda db: db.execute("INSERT INTO set_versions VALUES (?, ?, ?, ?)", row)
        )
    async with start() as sets:
        assert (sets.conditions(), sets.live.current.status_title) == ({}, "T")
        assert sets.monitors["shop"].schedule.phase(0) == "maintenance"
        assert (await sets.api.get("/sets")).json()[0]["versions"][0]["by"] == "ci"
