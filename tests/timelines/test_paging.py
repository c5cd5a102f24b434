"""One 30 s monitor in three regions, round by round."""

import pytest

from common.clock import SECOND
from tests.support.waiting import eventually
from tests.timelines.fleet import fleet_of, next_minute, sleep_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


async def test_two_regions_page_once_and_a_killed_scheduler_still_delivers(tmp_path):
    async with fleet_of(tmp_path, 1, tinybird=True, window=0) as fleet:
        await fleet.start()
        rounds = iter(range(next_minute(), 1 << 62, 30 * SECOND))

        async def round_with(*failing):
            fleet.target.fail_for(failing)
            await sleep_until(next(rounds) + 10 * SECOND)
            return [page for page in fleet.pages if page.get("monitorId")]

        await round_with()
        fleet.sink.fail_with = 503
        assert await round_with("ams") == []
        [down] = await round_with("ams", "syd")
        decided = max(fleet.target.hits()["m0", region][-1] for region in ("ams", "syd"))
        print(f"\npaged {down['heard'] - decided} ms after the deciding probe, with the row sink down")
        assert await round_with("ams", "syd", "iad") == [down]
        await round_with()
        _, recovered = await round_with()
        assert recovered["incidentId"] == down["incidentId"]

        fleet.webhook_open = False
        assert len(await round_with("ams", "iad")) == 2
        fleet.scheduler.kill()
        fleet.webhook_open = True
        await fleet.start_scheduler()
        await eventually(lambda: sum(page["type"] == down["type"] for page in fleet.pages) == 2, 60)
        pages = await round_with("ams", "iad")
        print([page["type"] for page in fleet.pages])
        assert [page["type"] for page in pages] == [down["type"], recovered["type"], down["type"]]
