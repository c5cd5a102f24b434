"""What must hold whatever the faults. Each is judged from outside: by what people, targets and stores saw."""

from itertools import pairwise

from common.clock import MINUTE, SECOND
from common.model.results import check_id
from common.model.spread import fnv1a64
from scheduler.state.progress import DONE
from tests.simulation.outside import FOR_EVER
from tests.simulation.processes import MAX_ACTIVE
from tests.simulation.world import CALM_AT, ENDS_AT, MONITORS
from tests.support.virtual import EPOCH

BOUND = 5 * MINUTE
HEARTBEAT_STOPPED_AFTER = 75 * SECOND
CALM, END = EPOCH + CALM_AT * SECOND, EPOCH + ENDS_AT * SECOND
SAYS_NOTHING_OF_PAGING = ("sink", "rejected", "dropped", "unwritable", "dead-letters")
"""A fleet alert of these kinds excuses no missing page."""


def _alerts(world, wanted):
    """From when each alert was first heard, on any channel, to when its end was."""
    began, ended = {}, {}
    for event in filter(wanted, world.people.events):
        times = ended if event["type"] in ("recovered", "closed") else began
        times.setdefault(event["incidentId"], event["heard"])
    return [(at, ended.get(incident, FOR_EVER)) for incident, at in began.items()]


def a_dead_target_is_never_met_with_silence(world):
    """In every five minutes of an outage, its page stands, a fleet alert stands or the heartbeat stops.

    Those five minutes start over when a silence or maintenance ends.
    """
    beats = pairwise([*world.people.heartbeats, FOR_EVER])
    stops = [(a + HEARTBEAT_STOPPED_AFTER, b) for a, b in beats if b - a > HEARTBEAT_STOPPED_AFTER]
    warnings = _alerts(
        world, lambda e: e["problem"] == "trouble" and not e["name"].startswith(SAYS_NOTHING_OF_PAGING)
    )
    for monitor in [m for m in MONITORS if m.spec.interval <= MINUTE]:
        pages = _alerts(world, lambda e, name=monitor.id: (e["monitorId"], e["problem"]) == (name, "down"))
        pages += world.held(monitor.id)
        for down, up in world.internet.outages[monitor.id]:
            for start in range(down, min(up, END) - BOUND, 10 * SECOND):
                assert any(a <= start + BOUND and b > start for a, b in pages + warnings + stops), (
                    f"silence: {monitor.id} was down for 5 minutes from {(start - EPOCH) / SECOND} s"
                )


def a_healthy_target_pages_nobody(world):
    for event in world.people.events:
        if name := event["monitorId"]:
            had_failed = any(down <= event["heard"] for down, _ in world.internet.outages[name])
            assert had_failed and event["problem"] == "down", f"false page: {event}"
        elif "ops" not in world.people.ever_broken:
            assert event["channel"] == "ops", f"false page: {event}"


def a_check_counted_as_done_has_its_row(world):
    rounds = world.scheduler.service.ledger._open
    done = {
        check_id(name, region, cron)
        for (cron, region), tally in rounds.items()
        for (name, _), state in zip(tally.roster.starts, tally.states, strict=True)
        if state == DONE
    }
    assert done, "no check was counted as done"
    assert not done - world.store.ids, f"lost row: {min(done - world.store.ids)}"
    assert world.store.ids <= {id_ for process in world.processes for id_ in process.requests}


def no_target_gets_more_requests_than_retry_allows(world):
    for process in world.processes:
        for id_, requests in process.requests.items():
            allowed = world.config.monitors[id_.rpartition("/")[2]].spec.attempts
            assert requests <= allowed, f"too many requests: {requests} for {id_}"
        assert max(process.verdicts.values(), default=1) == 1
        assert process.most_active <= MAX_ACTIVE


def every_monitor_is_right_again_after_the_faults(world):
    for monitor in MONITORS:
        status, probed = world.after_the_faults[monitor.id]
        truth = "down" if world.internet.is_down(monitor.id) else "up"
        assert status == truth, f"not recovered: {monitor.id} is {status}"
        for region in monitor.regions:
            assert CALM <= probed.get(region, 0) <= END, f"not recovered: {monitor.id} unchecked in {region}"
        types = [e["type"] for e in world.people.events if e["monitorId"] == monitor.id]
        heard = [each for each in types if each not in ("reminder", "acknowledged")] or ["recovered"]
        assert heard[-1] == {"down": "down", "up": "recovered"}[truth], f"not recovered: {monitor.id} {heard}"
    assert world.people.heartbeats[-1] > END - HEARTBEAT_STOPPED_AFTER, "not recovered: no heartbeat"


async def the_accounts_hold_every_check(world):
    """Against a count made without the planner. Nothing is written off to make it come out."""
    if any("clock" in name for name in world.faults) or world.holds:
        return
    minutes = range(EPOCH + MINUTE, END - 2 * MINUTE, MINUTE)
    accounts = await world.scheduler.service.ledger.accounts(0, "minute")
    accounts = [account for account in accounts if account.minute in minutes]
    owed = sum(
        len(m.regions) * (minutes.start <= at < minutes.stop)
        for m in MONITORS
        for at in range(EPOCH + fnv1a64(m.id) % m.spec.interval, END, m.spec.interval)
    )
    lose_checks = {"checker_killed", "checker_stopped", "unknown_errors", "queue_loses_messages"}
    forgets = {"disk_full", "scheduler_killed"} <= set(world.faults)
    assert sum(account.planned for account in accounts) == owed
    if not lose_checks & set(world.faults) and not forgets:
        assert not any(account.outstanding for account in accounts)
    harmless = {f for f in world.faults if f.startswith(("sink", "leader", "database"))}
    if set(world.faults) <= {"publishes_repeat", "channels_dead", *harmless}:
        assert sum(account.done for account in accounts) == owed


INVARIANTS = (
    a_dead_target_is_never_met_with_silence,
    a_healthy_target_pages_nobody,
    a_check_counted_as_done_has_its_row,
    no_target_gets_more_requests_than_retry_allows,
    every_monitor_is_right_again_after_the_faults,
)
