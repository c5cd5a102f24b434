"""Escalation and acknowledgement when the leader dies."""

from dataclasses import replace

import pytest

from common.clock import MINUTE, SECOND
from scheduler.config.model import Escalation
from tests.simulation.operators import OperatedCluster
from tests.simulation.test_holds import watched
from tests.support.virtual import run_virtually, until


@pytest.mark.parametrize("acknowledged", ["never", "and saved", "without the database"])
def test_the_next_leader_escalates_on_time_unless_the_page_was_acknowledged(acknowledged):
    async def play():
        api = watched("api", escalate=(Escalation(4 * MINUTE, ("pager",)),))
        world.config = replace(world.config, monitors={"api": api})
        world.start()
        await until(30)
        world.internet.take_down("api", "refuses")
        await until(150)
        [page] = pages()
        if acknowledged == "without the database":
            world.cut_off = set(world.candidates)
        if acknowledged != "never":
            await world.acknowledge(page["incidentId"])
        await until(180)
        first = world.scheduler
        await first.kill()
        world.cut_off = set()
        await until(450)
        assert world.scheduler is not first
        timeline = await world.scheduler.service.alerts.incident_log.timeline(page["incidentId"])
        await world.stop()
        return {entry.kind for entry in timeline.entries}

    def pages():
        return [event for event in world.people.events if event["monitorId"]]

    world = OperatedCluster(0, ["publishes_repeat"])
    with world.surroundings():
        kinds = run_virtually(play())
    page, sequel = pages()
    if acknowledged == "never":
        assert (sequel["type"], kinds) == ("reminder", {"failed", "sent", "escalated"})
        assert 0 <= sequel["at"] - page["at"] - 4 * MINUTE < 2 * SECOND
    else:
        assert (sequel["type"], kinds) == ("acknowledged", {"failed", "sent", "acknowledged"})
