"""The fleet's page and `farcheck status`: would an outage page, and if not, what is to be done."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from common.clock import MINUTE, SECOND
from common.errors import Unavailable
from common.model import packs
from common.model.results import DeadLetter, Heartbeat, SinkHealth, Verdict
from common.tasks import running
from scheduler.conditions import Condition
from tests.scheduler.web.test_pages import text_of
from tests.support.dashboard import REGIONS, TOKEN, open_site
from tests.support.programs import farcheck
from tests.support.targets import HttpTarget, response
from tests.support.virtual import spec

FILE = """
channels:
  ops: {kind: webhook, url: "HOOK"}
  mail: {kind: webhook, url: "http://127.0.0.1:9/"}
fleet: {heartbeat: "http://127.0.0.1:9/"}
defaults: {regions: [ams, iad, syd], notify: [ops]}
monitors:
  shop: {request: {url: "http://127.0.0.1:9/"}}
  blog: {request: {url: "http://127.0.0.1:9/"}, BLOG}
"""


@asynccontextmanager
async def fleet_of(folder, blog="", text=FILE, live=REGIONS, hook="http://127.0.0.1:9/"):
    async with open_site(folder, text.replace("BLOG", blog).replace("HOOK", hook)) as site:
        await hear(site, *live)
        await site.log_in()
        yield site


async def hear(site, *regions, checker="one", **more):
    beats = [
        Heartbeat(checker, r, site.clock.now, {"local": ""}, SinkHealth(), 0, 0, 0, **more) for r in regions
    ]
    await site.scheduler.feed.absorb(beats)


async def answer(site):
    """The answer and who is left out and why, once the page has been seen to say the same."""
    paging, page = (await site.api.get("/fleet")).json()["paging"], await text_of(site, "/fleet")
    assert paging["headline"] in page
    for gap in paging["gaps"] + paging["advice"]:
        assert gap["remedy"][1:15].partition("`")[0].strip() in page
    return paging["answer"], {gap["kind"]: gap["examples"] for gap in paging["gaps"]}


@pytest.mark.parametrize(
    ("blog", "live", "expected"),
    [
        ("", REGIONS, ("yes", {})),
        ("", ["ams"], ("yes", {})),
        ("", [], ("no", {"regions": ["shop", "blog"]})),
        ("regions: [syd]", ["ams"], ("partly", {"regions": ["blog"]})),
        ("alert: {quorum: 2}", ["ams"], ("partly", {"quorum": ["blog"]})),
        ("notify: []", REGIONS, ("partly", {"notify": ["blog"]})),
        ("active: false", REGIONS, ("partly", {"paused": ["blog"]})),
    ],
)
async def test_the_answer_follows_the_monitors_and_the_regions(tmp_path, blog, live, expected):
    async with fleet_of(tmp_path, blog, live=live) as site:
        assert await answer(site) == expected


async def test_a_job_needs_no_region_and_no_channel_means_no_page(tmp_path):
    job = "  backup: {kind: heartbeat, heartbeat: {every: 1h, token: 0123456789abcdef0123456789}}\n"
    async with fleet_of(tmp_path, text=FILE + job, live=[]) as site:
        assert await answer(site) == ("partly", {"regions": ["shop", "blog"]})
    bare = "defaults: {regions: [ams]}\n" + FILE[FILE.index("monitors:") :]
    async with fleet_of(tmp_path, text=bare) as site:
        assert await answer(site) == ("no", {"channels": ["shop", "blog"]})


async def test_a_monitor_whose_parent_is_down_would_not_page(tmp_path):
    async with fleet_of(tmp_path, "dependsOn: [shop]") as site:
        assert await answer(site) == ("yes", {})
        await site.report("timed out", shop="error")
        await hear(site, *REGIONS)
        assert await answer(site) == ("partly", {"parent": ["blog"]})


async def test_it_says_when_nobody_would_hear_of_farchecks_own_failure(tmp_path):
    async with fleet_of(tmp_path, text=re.sub("fleet:.*", "fleet: {notify: []}", FILE)) as site:
        assert await answer(site) == ("yes", {})
        advice = (await site.api.get("/fleet")).json()["paging"]["advice"]
        assert [each["kind"] for each in advice] == ["fleet.notify", "fleet.heartbeat"]


async def test_holds_refusals_and_conditions_change_the_answer(tmp_path):
    async with fleet_of(tmp_path) as site:
        for kind, path, chosen, expected in [
            ("silence", "/silences", {"all": True}, ("no", {"silence": ["shop", "blog"]})),
            ("maintenance", "/maintenance", {"monitors": ["blog"]}, ("partly", {"maintenance": ["blog"]})),
        ]:
            hold = (await site.api.post(path, json={**chosen, "for": "1h", "reason": kind})).json()
            assert await answer(site) == expected
            await site.api.post(f"{path}/{hold['id']}/end")
            assert await answer(site) == ("yes", {})
        for kind, expected in [
            ("tick", ("no", {"tick": ["shop", "blog"]})),
            ("clock", ("no", {"regions": ["shop", "blog"]})),
            ("sets", ("partly", {"sets": []})),
            ("disk", ("yes", {})),
        ]:
            site.scheduler.health.sources.append(
                lambda kind=kind: [Condition(kind, "", 1, "it broke", "mend")]
            )
            assert await answer(site) == expected
            site.scheduler.health.sources.pop()
        await site.report("a private address", shop="refused", blog="success")
        await hear(site, *REGIONS)
        assert await answer(site) == ("partly", {"misconfigured": ["shop"]})


async def test_a_failing_channel_has_a_cause_a_start_a_retry_and_a_step_on_the_page_and_in_status(tmp_path):
    with HttpTarget(response(404)) as hook:
        async with fleet_of(tmp_path, "notify: [ops, mail]", hook=hook.url()) as site:
            await site.report("timed out", shop="error")
            await hear(site, "ams", "iad")
            await hear(site, "syd", unstamped=True)
            await site.scheduler.alerts.notifiers["ops"].deliver()
            assert await answer(site) == ("partly", {"channel": ["shop"]})
            top = (await text_of(site, "/fleet")).partition("Healthy regions")[0]
            assert re.search(r"answered 404 Not Found.* Its URL is wrong .* Since .* Next try ", top)
            status = await farcheck(tmp_path, "status", SCHEDULER_URL=site.url, DASHBOARD_TOKEN=TOKEN)
    assert status.returncode == 1
    assert status.stdout.startswith(
        "You would be paged for 1 of 2 monitors.\n  1 monitor (shop): alerts go only"
    )
    assert re.search(r"since \S+; next try at \S+; its URL is wrong", status.stdout)
    assert re.findall(r"(\w+) has no kernel timestamps", status.stdout) == ["syd"]


async def test_checks_are_overdue_at_once_in_a_dead_region_and_after_their_time_limit_in_a_live_one(tmp_path):
    async def overdue_after(seconds):
        site.clock.now = minute + seconds * SECOND
        await hear(site, "ams", "iad")
        return [region["account"]["overdue"] for region in (await site.api.get("/fleet")).json()["regions"]]

    async with fleet_of(tmp_path) as site:
        await site.scheduler.ticker.tick(minute := site.clock.now + MINUTE)
        await site.scheduler.feed.absorb(
            [Verdict(m, "ams", minute, "success", minute) for m in ("shop", "blog")]
        )
        assert await overdue_after(0) == [0, 0, 0]
        assert await overdue_after(61) == [0, 0, 2]
        assert await overdue_after(211) == [0, 2, 2]
        assert "Not run or overdue 4 " in await text_of(site, "/fleet")


async def test_a_replay_that_fails_says_so(tmp_path):
    junk = DeadLetter("checker-ams", "neither a pack nor a valid check in JSON: JSON is malformed", b"{")

    async def refuse_again():
        await site.scheduler.router.transport("local").receive("checker-ams", 1, wait=True)
        await site.scheduler.feed.absorb([junk])
        await asyncio.Event().wait()

    async def unreachable(*_):
        raise Unavailable("the queue is away")

    async with fleet_of(tmp_path) as site:
        await site.scheduler.feed.absorb([junk])
        top = (await text_of(site, "/fleet")).partition("Healthy regions")[0]
        assert "1 dead letter: it is not a check that a checker can read. A replay cannot help" in top
        assert "JSON" not in top
        async with running(refuse_again()):
            form = {"csrf": await site.log_in(), "id": 1}
            page = (await site.visitor.post("/fleet/dead-letters", data=form, follow_redirects=True)).text
        assert "and a replay failed" in page and "Replayed" not in page
        async with running(refuse_again()):
            words = "dead-letters", "replay", "--all"
            done = await farcheck(tmp_path, *words, SCHEDULER_URL=site.url, DASHBOARD_TOKEN=TOKEN)
        assert (done.returncode, done.stderr[:14]) == (1, "1 failed again")
        site.scheduler.router.publish = unreachable
        refused = await site.api.post("/dead-letters/replay", json={"all": True})
        assert refused.json()["error"].startswith("1 of 1 dead letter could not be replayed")
        assert (await site.api.get("/dead-letters")).json()["count"] == 1


async def test_a_replay_of_checks_that_are_too_old_says_so(site):
    old = packs.pack(packs.Header("ams", site.clock.now - 5 * MINUTE), [packs.encode_spec(spec("a"))])
    await site.scheduler.feed.absorb([DeadLetter("checker-ams", "unknown pack version 2", old)])
    (letter,) = (await site.api.get("/dead-letters")).json()["letters"]
    assert letter["remedy"] == "upgrade the checkers, and purge it, since its checks are too old to run"
    replayed = await site.api.post("/dead-letters/replay", json={"all": True})
    assert replayed.json() == {"count": 1, "tooLate": 1}


async def test_dead_letters_checkers_and_the_audit_log_are_paged_with_a_count(site):
    await site.scheduler.feed.absorb([DeadLetter("checker-ams", f"why {n}", b"%d" % n) for n in range(45)])
    for n in range(51):
        await hear(site, "ams", checker=f"checker{n}")
    await site.log_in()
    page = await text_of(site, "/fleet?page=99&checkers=99")
    assert re.findall(r"why (\d+)", page) == [*"43210"] and re.findall(r"checker\d+", page) == ["checker50"]
    assert all(words in page for words in ("Dead letters 45", "Page 3 of 3", "Checkers 51", "Page 2 of 2"))
    for n in range(3):
        await site.token(f"t{n}", "viewer")
    last = await site.api.get("/audit?action=token.create&limit=2&page=99")
    assert [entry["detail"][:2] for entry in last.json()] == ["t0"]
    assert [last.headers[name] for name in ("X-Total-Count", "X-Page", "X-Pages")] == ["3", "2", "2"]
    assert "Page 2 of 2" in await text_of(site, "/audit?action=token.create&limit=2&page=99")


async def test_a_minute_s_lateness_covers_the_checks_whose_rows_are_not_stored_yet(tmp_path):
    async with fleet_of(tmp_path) as site:
        await site.scheduler.ticker.tick(minute := site.clock.now + MINUTE)
        site.clock.now = minute
        for region, lateness, pending, shown in [("ams", 900, True, 900), ("iad", 100, False, 500)]:
            verdict = Verdict(
                "shop", region, minute, "success", minute, lateness=lateness, row_pending=pending
            )
            await site.scheduler.feed.absorb([verdict])
            assert f"{shown} ms / 900 ms" in (await text_of(site, "/fleet")).partition("By minute")[2]
