"""The commands that need no fleet."""

import csv
import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from common.model.results import Verdict
from farcheck.commands.up import _Results
from tests.support.programs import Program, environment, farcheck
from tests.support.targets import HttpTarget, response
from tests.support.virtual_scheduler import config_of, monitor
from tests.support.waiting import eventually, reserved_port


@pytest.fixture
def target():
    with HttpTarget(lambda request: response(500 if "bad" in request.path else 200, "\x1b[31m")) as server:
        yield server


def write_monitors(folder, target, *names):
    monitors = {name: {"request": {"url": target.url(f"/{name}")}, "retry": 1} for name in names}
    (folder / "m.yaml").write_text(json.dumps({"monitors": monitors}))


async def test_check_shows_a_waterfall_and_its_status_says_how_it_went(tmp_path, target):
    up = await farcheck(tmp_path, "check", target.url(), "-H", "X-One: a:b", "-d", "hello")
    assert up.returncode == 0
    assert re.match(r"up +[\d.]+ ms .* HTTP 200", up.stdout)
    assert "first byte" in up.stdout
    assert [(r.method, r.headers["X-One"], r.body) for r in target.requests] == [("POST", "a:b", b"hello")]
    down = await farcheck(tmp_path, "check", target.url("/bad"), "--json")
    assert (down.returncode, json.loads(down.stdout)["statusCode"]) == (1, 500)
    assert (await farcheck(tmp_path, "check", target.url("/bad"), "--status", 500)).returncode == 0


async def test_run_checks_each_monitor_once(tmp_path, target):
    write_monitors(tmp_path, target, "bad", *(f"m{n}" for n in range(30)))
    result = await farcheck(tmp_path, "run", "m.yaml", MAX_ACTIVE_CHECKS=2)
    assert result.returncode == 1
    *_, failure, summary = result.stdout.splitlines()
    assert re.match(r"DOWN .* bad  expected a 2xx status, got 500", failure)
    assert (summary, len(target.requests)) == ("31 monitors: 30 up, 1 down", 31)
    write_monitors(tmp_path, target, "a", "b")
    result = await farcheck(tmp_path, "run", "m.yaml", "--json")
    assert (result.returncode, {json.loads(x)["monitorId"] for x in result.stdout.splitlines()}) == (
        0,
        {"a", "b"},
    )


async def test_validate_lists_every_problem(tmp_path):
    (tmp_path / "m.yaml").write_text(
        "monitors:\n  a:\n    frequncy: 1m\n    retry: many\n    request: {url: 'http://a.test'}\n"
    )
    result = await farcheck(tmp_path, "validate", "m.yaml")
    assert result.returncode == 2
    assert re.search(r"m.yaml:3: .*frequncy: .*did you mean frequency\?\nm.yaml:4: ", result.stdout)
    result = await farcheck(tmp_path, "validate", "m.yaml", "--json")
    assert [json.loads(line)["line"] for line in result.stdout.splitlines()] == [3, 4]


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        ("validate absent.yaml", {}, "absent.yaml"),
        ("check", {}, "give a TARGET"),
        ("check http://a.test -H oops", {}, "write a header like this"),
        ("check http://a.test --at 2031-05-04T09:00", {"CRON_SECRET": "s"}, "has no time zone"),
        ("report --from yesterday", {}, "is not a time"),
        ("report --from -999999d", {}, "is not a time from 1970 to 2099"),
        ("status", {}, "start `farcheck up`, or set SCHEDULER_URL"),
        ("status", {"SCHEDULER_URL": "scheduler:8080"}, "write it like https://host"),
        ("scheduler m.yaml", {}, "set CRON_SECRET"),
        ("scheduler m.yaml", {"CHECKER_TRANSPORT": "local", "CRON_SECRET": "s"}, "unknown transport"),
        ("checker", {"CRON_SECRET": "s"}, "REGION"),
        ("checker", {"REGION": "ams"}, "set CRON_SECRET"),
        ("checker", {"REGION": "ams", "CRON_SECRET": "s"}, "results have nowhere to go"),
        ("checker", {"REGION": "ams", "CRON_SECRET": "s", "ALLOW_PRIVATE_TARGETS": "10/8"}, "list of CIDRs"),
        ("up m.yaml", {"SPREAD_WINDOW": "soon"}, "is not a duration"),
    ],
)
async def test_bad_input_exits_with_2_and_names_the_cause(tmp_path, arguments, settings, words):
    result = await farcheck(tmp_path, *arguments.split(), **settings)
    assert (result.returncode, words in result.stdout + result.stderr) == (2, True), result.stderr


async def test_up_monitors_reloads_books_and_reports(tmp_path, target):
    write_monitors(tmp_path, target, "=1+1", "bad")
    up = Program(tmp_path, "up", ["up", "m.yaml"], {"PORT": reserved_port()})
    try:
        await eventually(lambda: up.said("=1+1 (local)") and up.said("bad (local)"), 60)
        assert "as region local" in up.output
        assert "/login?token=" in up.output

        async def reported():
            result = await farcheck(tmp_path, "report", "--to", "+1m", "--csv")
            rows = [row for row in csv.DictReader(io.StringIO(result.stdout)) if row["uptimePercent"]]
            return len(rows) == 2 and rows

        rows = await eventually(reported, 60)
        assert [(row["monitorId"], row["uptimePercent"]) for row in rows] == [
            ("'=1+1", "100.0"),
            ("bad", "0.0"),
        ]

        booked = json.loads(
            (await farcheck(tmp_path, "check", target.url("/x"), "--at", "+400d", "--json")).stdout
        )
        assert booked["id"] in (await farcheck(tmp_path, "check", "--list")).stdout
        assert (await farcheck(tmp_path, "check", "--cancel", booked["id"])).returncode == 0
        assert (await farcheck(tmp_path, "check", "--list")).stdout == "No check is booked.\n"
        await farcheck(tmp_path, "check", target.url("/soon"), "--at", "+3s")
        await eventually(lambda: any(request.path == "/soon" for request in target.requests), 60)

        (tmp_path / "m.yaml").write_text("monitors: [")
        await eventually(lambda: up.said("keeping the last good monitors"), 60)
        assert (
            "was not reloaded" in (await farcheck(tmp_path, "status", HTTP_PROXY="http://127.0.0.1:9")).stdout
        )
        write_monitors(tmp_path, target, "=1+1", "bad", "new")
        await eventually(lambda: up.said("reloaded m.yaml: 3 monitors"), 60)
        await up.stop(signal.SIGINT)
    finally:
        up.kill()


def piped(folder, arguments, stdout):
    command = [sys.executable, "-m", "farcheck", *arguments.split()]
    env = environment(folder, {"PORT": 0})
    return subprocess.Popen(command, env=env, cwd=folder, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_is_an_error_without_a_traceback(tmp_path, target):
    write_monitors(tmp_path, target, "a")
    with Path("/dev/full").open("w") as full, piped(tmp_path, "run m.yaml", full) as run:
        errors = run.communicate(timeout=60)[1]
    assert errors.startswith("farcheck: [Errno 28] No space left on device")
    assert run.returncode
    assert "Traceback" not in errors


@pytest.mark.parametrize("arguments", ["up m.yaml", "up m.yaml --json"])
def test_up_stops_in_good_order_when_its_reader_has_gone(tmp_path, target, arguments):
    write_monitors(tmp_path, target, "a")
    with piped(tmp_path, arguments, subprocess.PIPE) as up:
        try:
            up.stdout.close()
            assert up.wait(60) == 1
        finally:
            up.kill()
        assert up.stderr.read().endswith("Stopping: finishing the checks that have started.\n")


async def test_up_keeps_the_token_that_it_made_and_never_prints_the_users_own(tmp_path, target):
    write_monitors(tmp_path, target, "a")
    links = []
    for settings in ({"DASHBOARD_TOKEN": "hunter2"}, {}, {}):
        up = Program(tmp_path, "up", ["up", "m.yaml"], {"PORT": 0, **settings})
        try:
            await eventually(lambda up=up: up.said("Press Ctrl-C"), 60)
        finally:
            up.kill()
        assert "hunter2" not in up.output
        links += re.findall(r"token=(\S+)", up.output)
    first, second = links
    assert first == second


def test_ups_count_of_failures_follows_the_file():
    printed = []
    fine = [monitor(f"m{n}") for n in range(60)]
    results = _Results(config_of(monitor("removed")), SimpleNamespace(write=printed.append))
    failure = Verdict("removed", "ams", 0, "error", 0)
    results.show([failure])
    results.configure(config_of(*fine))
    results.show([failure, Verdict("m0", "ams", 0, "success", 0)])
    assert "m0" not in printed[-1]
    assert printed[-1].endswith("3 checks so far; 0 not up now\n")
