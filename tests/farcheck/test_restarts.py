"""`up` is stopped in order and started again, and is asked for a check as it starts."""

import socket

import httpx
import pytest

from common.clock import SECOND, wall_clock
from common.settings import ProbeSettings
from farcheck.local import local_fleet
from scheduler.config.model import Config
from scheduler.settings import SchedulerSettings
from tests.support.dashboard import CRON_SECRET, TOKEN, read_monitors
from tests.support.targets import HttpTarget, response
from tests.support.waiting import eventually

MONITORS = 'monitors: {{shop: {{regions: [ams], retry: 1, frequency: 24h, request: {{url: "{url}"}}}}}}'


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Returns the kinds of condition after the last start. Each life ends once the monitor has `status`."""

    async def run(url, status):
        config = read_monitors(tmp_path, MONITORS.format(url=url))
        settings = SchedulerSettings(tmp_path, cron_secret=CRON_SECRET)
        for ago in (240, 160, 80, 0):
            monkeypatch.setattr("farcheck.local.wall_clock", lambda ago=ago: wall_clock() - ago * SECOND)
            async with local_fleet(settings, config, ProbeSettings(True)) as (scheduler, _):
                await eventually(lambda s=scheduler: has_settled(s, status), 60)
                kinds = [condition.kind for condition in scheduler.health.conditions()]
        return kinds

    return run


def has_settled(scheduler, status):
    is_checked = status == "unknown" or scheduler.alerts.is_settled(None)
    return scheduler.starts._count and is_checked and scheduler.alerts.state("shop").status == status


@pytest.mark.parametrize(("code", "status"), [(200, "up"), (503, "down")])
async def test_restarts_after_every_monitor_was_checked_are_no_condition(restart, code, status):
    with HttpTarget() as shop:
        shop.answer = lambda _: response(code)
        assert "restarting" not in await restart(shop.url(), status)


async def test_restarts_that_keep_cutting_off_a_check_are_a_condition(restart, monkeypatch):
    monkeypatch.setattr("farcheck.local.SHUTDOWN_TIMEOUT", 0)
    with socket.create_server(("127.0.0.1", 0)) as hanging:
        assert "restarting" in await restart(f"http://127.0.0.1:{hanging.getsockname()[1]}/", "unknown")


@pytest.mark.parametrize("region", ["local", "all"])
async def test_with_no_monitors_a_check_at_the_start_waits_for_the_first_heartbeat(
    tmp_path, monkeypatch, region
):
    monkeypatch.setattr("scheduler.fleet.checkers.HEARD_WITHIN", 600 * SECOND)
    settings = SchedulerSettings(tmp_path, cron_secret=CRON_SECRET, dashboard_token=TOKEN)
    with HttpTarget() as shop:
        async with (
            httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as client,
            local_fleet(settings, Config({}), ProbeSettings(True)) as (_, url),
        ):
            answer = await client.post(f"{url}/api/checks", json={"target": shop.url(), "regions": [region]})
            assert answer.status_code == 200, answer.text
            assert [result["region"] for result in answer.json()["results"]] == ["local"]
