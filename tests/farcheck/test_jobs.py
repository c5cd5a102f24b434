"""The commands, with a file that has only a job."""

import asyncio
import json
import shutil
import subprocess

import pytest

from tests.support.programs import Program, farcheck
from tests.support.waiting import eventually, reserved_port

TOKEN = "s3cret-0123456789abcdef"
ADMIN = "admin-0123456789abcdef0123456789abcdef"


@pytest.fixture
def folder(tmp_path):
    job = {"kind": "heartbeat", "heartbeat": {"every": "1h", "token": TOKEN}}
    (tmp_path / "m.yaml").write_text(json.dumps({"monitors": {"backup": job}}))
    return tmp_path


async def curl(*arguments):
    command = ["curl", "-fsS", "-m", "20", *arguments]
    return (await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True)).stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_a_call_that_was_answered_outlives_a_kill(folder):
    settings = {"PORT": (port := reserved_port()), "DASHBOARD_TOKEN": ADMIN}

    async def api(path):
        url = f"http://127.0.0.1:{port}/api/monitors/backup{path}"
        return json.loads(await curl("-H", f"Authorization: Bearer {ADMIN}", url))

    async def has_row():
        return (await api("/history"))["history"]["failures"]

    first = Program(folder, "first", ["up", "m.yaml"], settings)
    try:
        await eventually(lambda: first.said("Waiting for 1 job"), 60)
        assert await curl("-d", "disk full", f"http://127.0.0.1:{port}/heartbeat/{TOKEN}/3") == b"OK\n"
    finally:
        first.kill()
    second = Program(folder, "second", ["up", "m.yaml"], settings)
    try:
        await eventually(lambda: second.said("the job exited with status 3: disk full"), 60)
        assert (await api(""))["state"] == "down"
        assert [call["excerpt"] for call in (await api("/heartbeat"))["calls"]] == ["disk full"]
        assert [row["body"] for row in await eventually(has_row, every=0.2)] == ["disk full"]
    finally:
        second.kill()
    assert TOKEN not in first.output + second.output


@pytest.mark.parametrize("command", ["run", "preflight"])
async def test_a_command_for_checks_says_that_it_has_nothing_to_do(folder, command):
    result = await farcheck(folder, command, "m.yaml")
    assert (result.returncode, result.stdout, "heartbeat monitor" in result.stderr) == (0, "", True)
