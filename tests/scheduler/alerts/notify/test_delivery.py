import asyncio
import json
from contextlib import suppress
from itertools import pairwise

import httpx
import pytest
from aiohttp import web

from common.clock import DAY, MINUTE, SECOND, wall_clock
from scheduler.alerts.service import Alerts
from scheduler.config.channels import PagerDuty, Slack, Webhook
from scheduler.config.model import Config
from scheduler.state.sqlite import SqliteDatabase
from scheduler.state.timeline import IncidentFilter
from tests.support.alerting import HOOK, monitor, verdicts
from tests.support.waiting import eventually, reserved_port

OTHER = "http://127.0.0.1:9/other"


class Running:
    """Alerting on the real clock, with a real webhook that can be opened late."""

    def __init__(self, path):
        self.db = SqliteDatabase(path)
        self.port = reserved_port()
        self.received = []
        self.answer = asyncio.Event()

    async def listen(self):
        async def receive(request):
            self.received += (await request.json())["events"]
            await self.answer.wait()
            return web.Response()

        self.server = web.ServerRunner(web.Server(receive))
        await self.server.setup()
        await web.TCPSite(self.server, "127.0.0.1", self.port).start()

    async def start(self):
        config = Config({"api": monitor()}, {"ops": Webhook(f"http://127.0.0.1:{self.port}/")})
        self.alerts = Alerts(self.db, config, wall_clock, public_url="")
        await self.alerts.start()
        self.task = asyncio.create_task(self.alerts.run())

    async def stop(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task
        self.answer.set()
        await self.alerts.close()

    def health(self):
        return self.alerts.channel_health()["ops"]


@pytest.fixture
async def running(tmp_path):
    running = Running(tmp_path / "alerts.db")
    await running.start()
    yield running
    await running.stop()
    await running.server.cleanup()
    running.db.close()


async def test_alerts_wait_for_an_unreachable_channel_across_a_restart(running):
    await running.alerts.absorb(verdicts("xxx", wall_clock() - 2 * SECOND))
    await running.alerts.absorb(verdicts("...", wall_clock()))
    await eventually(lambda: running.health().last_error == "connection refused")
    await eventually(lambda: running.health().pending == 2)
    await running.stop()
    await running.start()
    await running.listen()
    await eventually(lambda: running.received)
    [incident] = await running.alerts.incidents()
    assert [event["id"] for event in running.received] == [f"{incident.id}-down", f"{incident.id}-recovered"]
    await eventually(lambda: (running.health().pending, running.health().last_error) == (0, ""))


async def test_a_stop_in_mid_send_does_not_send_again(running):
    await running.listen()
    await running.alerts.absorb(verdicts("xxx", wall_clock()))
    await eventually(lambda: running.received)
    await running.stop()
    await running.start()
    await running.alerts.absorb(verdicts("...", wall_clock() + 1))
    await eventually(lambda: running.received[-1]["type"] == "recovered")
    assert [event["type"] for event in running.received] == ["down", "recovered"]


def answer(fleet, route, response):
    """Returns the times of the requests."""
    times = []
    route.side_effect = lambda _: times.append(fleet.now) or response
    return times


async def test_back_off_doubles_across_restarts_with_the_same_id(fleet):
    times = answer(fleet, fleet.hook, httpx.Response(503))
    await fleet.start()
    await fleet.rounds("xxx")
    for _ in range(4):
        await fleet.wait(8 * SECOND, step=SECOND)
        await fleet.restart()
    assert [(b - a) // SECOND for a, b in pairwise(times)] == [1, 2, 4, 8, 16]
    assert len({call.request.headers["webhook-id"] for call in fleet.hook.calls}) == 1


async def test_retry_after_is_honoured(fleet):
    times = answer(fleet, fleet.hook, httpx.Response(429, headers={"retry-after": "90"}))
    await fleet.start()
    await fleet.rounds("xxx", "...")
    await fleet.wait(MINUTE)
    assert [b - a for a, b in pairwise(times)] == [90 * SECOND]


async def test_a_wrong_url_keeps_its_events_until_the_file_is_corrected(fleet, respx_mock):
    wrong = respx_mock.post(OTHER).respond(404)
    await fleet.start(channels={"ops": Webhook(OTHER)})
    await fleet.rounds("xxx", "xxx", "xxx")
    health = fleet.alerts.channel_health()["ops"]
    assert (wrong.call_count, health.pending, health.last_error) == (
        3,
        1,
        "the service answered 404 Not Found",
    )
    await fleet.reload(monitor(), channels={"ops": Webhook(HOOK)})
    assert fleet.heard() == ["api down"]


async def test_a_dead_channel_delays_no_other(fleet, respx_mock):
    respx_mock.post(OTHER).respond(500)
    await fleet.start(monitor(notify=("dead", "ops")), channels={"dead": Slack(OTHER), "ops": Webhook(HOOK)})
    await fleet.rounds("xxx", "...")
    assert fleet.heard() == ["api down", "api recovered"]


async def test_a_page_follows_within_a_minute_of_the_mending_of_a_404(fleet):
    fleet.hook.respond(404)
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.wait(10 * MINUTE)
    fleet.hook.respond(200)
    await fleet.wait(MINUTE)
    assert fleet.heard() == ["api down"]


async def test_a_removed_channel_is_served_with_its_last_settings(fleet):
    fleet.hook.respond(503)
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.reload(channels={}, fleet_notify=())
    fleet.hook.respond(200)
    await fleet.wait(MINUTE)
    assert fleet.heard() == ["api down", "api closed"]


async def test_the_queue_of_a_channel_missing_at_a_start_waits_for_its_return(fleet):
    fleet.hook.respond(503)
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.start(monitor(notify=()), channels={}, fleet_notify=())
    fleet.hook.respond(200)
    await fleet.wait(MINUTE)
    await fleet.reload(monitor(), channels={"ops": Webhook(HOOK)})
    assert fleet.heard() == ["api down"]


async def test_one_rejected_event_is_set_aside_with_its_recovery(fleet):
    fleet.hook.side_effect = lambda request: httpx.Response(400 if b'"bad"' in request.content else 200)
    keys = ("a", "bad", "c", "d")
    await fleet.start(*map(monitor, keys))
    for pattern in ("xxx", "..."):
        await fleet.next_round()
        await fleet.alerts.absorb([v for key in keys for v in verdicts(pattern, fleet.cron, key)])
        await fleet.wait(5 * MINUTE)
    assert fleet.heard() == [f"{key} {kind}" for kind in ("down", "recovered") for key in "acd"]
    assert b'"bad"' not in fleet.hook.calls.last.request.content
    assert fleet.alerts.channel_health()["ops"].last_error == ""


async def test_an_alert_rejected_for_the_targets_text_is_sent_without_it(fleet):
    fleet.hook.side_effect = lambda request: httpx.Response(400 if b"got 503" in request.content else 200)
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.wait(MINUTE)
    assert fleet.heard() == ["api down"]


async def test_a_full_queue_drops_its_oldest_events_and_says_so(fleet, monkeypatch):
    monkeypatch.setattr("scheduler.alerts.notify.notifier.MAX_QUEUED", 100)
    keys = [f"m{number}" for number in range(103)]
    await fleet.start(*map(monitor, keys))
    await fleet.alerts.absorb([v for key in keys for v in verdicts("xxx", fleet.cron + MINUTE, key)])
    await fleet.deliver()
    assert fleet.heard() == [f"{key} down" for key in keys[3:]]
    assert "more than 100 were waiting" in fleet.alerts.conditions()[0].cause


async def test_an_alert_given_up_after_three_days_takes_its_recovery_with_it(fleet):
    fleet.hook.respond(503)
    await fleet.start()
    await fleet.rounds("xxx")
    await fleet.wait(4 * DAY, step=DAY)
    fleet.hook.respond(200)
    await fleet.rounds("...", "xxx")
    assert fleet.heard() == ["api down"]
    assert fleet.events()[0]["since"] == fleet.cron


async def spread_round(fleet, keys, pattern):
    await fleet.next_round()
    for tick in range(120):
        await fleet.alerts.absorb([v for key in keys[tick::120] for v in verdicts(pattern, fleet.cron, key)])
        await fleet.wait(SECOND // 2)
    await fleet.wait(20 * SECOND)


async def test_five_thousand_failures_over_a_minute_send_a_chat_a_few_messages(fleet, respx_mock):
    chat = respx_mock.post(OTHER)
    times = answer(fleet, chat, httpx.Response(200))
    keys = [f"m{number}" for number in range(5000)]
    await fleet.start(*map(monitor, keys), channels={"ops": Slack(OTHER)})
    await spread_round(fleet, keys, "xxx")
    assert len(times) <= 20
    assert times[0] - fleet.cron < SECOND <= min(b - a for a, b in pairwise(times))
    titles = [json.loads(call.request.content)["text"] for call in chat.calls]
    assert sum(int(title.removesuffix(" down").replace(",", "")) for title in titles) == 5000
    still_open = await fleet.alerts.incident_page(IncidentFilter(open_only=True), 10_000)
    assert {i.monitor_id for i in still_open.incidents} == set(keys)


def paged(route):
    return [
        (body["event_action"], body["dedup_key"])
        for body in (json.loads(c.request.content) for c in route.calls)
    ]


async def test_pagerduty_resolves_by_key_through_a_change_of_severity_and_a_removal(fleet, respx_mock):
    route = respx_mock.post(OTHER).respond(202)
    await fleet.start(channels={"ops": PagerDuty("key", OTHER)})
    await fleet.rounds("sss", "xxx")
    await fleet.reload()
    down, degraded = (incident.id for incident in await fleet.alerts.incidents())
    assert paged(route) == [
        ("trigger", degraded),
        ("trigger", down),
        ("resolve", degraded),
        ("resolve", down),
    ]


async def test_pagerduty_gets_a_mass_outage_in_groups_that_end_with_their_last_monitor(fleet, respx_mock):
    route = respx_mock.post(OTHER).respond(202)
    keys = [f"m{number}" for number in range(1200)]
    await fleet.start(*map(monitor, keys), channels={"ops": PagerDuty("key", OTHER)})
    await spread_round(fleet, keys, "xxx")
    triggered = [key for _, key in paged(route)]
    assert 1 < len(triggered) <= 20
    await fleet.restart()
    await spread_round(fleet, keys[1:], "...")
    assert paged(route)[len(triggered) :] != []
    assert ("resolve", triggered[0]) not in paged(route)
    await fleet.rounds("...", key="m0")
    assert sorted(paged(route)[len(triggered) :]) == sorted(("resolve", key) for key in triggered)


@pytest.mark.parametrize("outcome", [httpx.Response(200), httpx.Response(500), httpx.ConnectError(OTHER)])
async def test_the_heartbeat_is_called_and_never_raises_or_logs_its_url(fleet, respx_mock, caplog, outcome):
    caplog.set_level("DEBUG")
    route = respx_mock.get(OTHER).mock(side_effect=[outcome])
    await fleet.start(heartbeat_url=OTHER)
    await fleet.alerts.heartbeat()
    assert route.call_count == 1
    assert "/other" not in caplog.text
