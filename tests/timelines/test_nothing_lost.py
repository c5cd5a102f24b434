"""Rows, verdicts and pages while the usual way for them is gone, over real processes."""

import asyncio
import sqlite3
from contextlib import suppress

import pytest

from common.clock import SECOND, wall_clock
from tests.support.disks import fill, small_disk
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.timelines.fleet import fleet_of

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


async def test_up_starts_on_a_full_disk_pages_and_then_writes_every_row(tmp_path):
    with small_disk(tmp_path / "data", 40) as disk:
        async with fleet_of(tmp_path, 5, ("ams",), transports=("nats",)) as fleet:
            filler = fill(disk)
            settings = {"PORT": fleet.url.rpartition(":")[2], "DNS_SERVERS": fleet.resolvers["ams"].address}
            up = fleet._program("up", ["up", fleet.file], settings)
            await eventually(lambda: up.said("m0 (local)"), 90)
            fleet.target.fail_path("m0", True)
            await eventually(lambda: fleet.heard("pager") == ["m0 down"], 120)
            await asyncio.sleep(45)
            assert not any(minute["done"] for minute in (await fleet.status())["minutes"])
            assert fleet.heard("ops") == ["unwritable:state.db trouble"]
            probes = sum(map(len, fleet.target.hits().values()))
            filler.unlink()

            def all_written():
                with suppress(sqlite3.Error):
                    return len(fleet.rows()) >= probes

            await eventually(all_written, 90, every=1)
            print(f"\n{probes} probes; {fleet.heard('ops')}")


async def test_a_checker_that_cannot_reach_the_scheduler_still_pages_and_loses_no_row(tmp_path):
    async with fleet_of(tmp_path, 10, ("ams",), transports=("nats",)) as fleet:
        with Proxy(fleet.url.removeprefix("http://")) as way:
            await fleet.start_checker("ams", SCHEDULER_URL=f"http://{way.address}")
            await fleet.start_scheduler()
            fleet.began = wall_clock() + 2 * SECOND
            await fleet.heard_from(fleet.regions)
            way.cut()
            fleet.target.fail_path("m0", True)
            await eventually(lambda: fleet.heard("pager") == ["m0 down"], 120)
            expected = fleet.expected(wall_clock())
            await asyncio.sleep(20)
            fleet.checkers["ams"].kill()
        await fleet.start_checker("ams")
        await fleet.all_written(expected, timeout=180)
        print(f"\n{len(expected)} rows; {fleet.heard('ops')}")


async def test_another_region_writes_the_parked_rows_of_one_that_is_gone(tmp_path):
    async with fleet_of(tmp_path, 20, ("ams", "syd"), transports=("nats",), tinybird=True) as fleet:
        await fleet.start()
        fleet.sink.fail_with = 503
        await asyncio.sleep(45)
        expected = fleet.expected(wall_clock())
        await asyncio.sleep(15)
        fleet.checkers["ams"].kill()
        fleet.sink.fail_with, recovered = None, wall_clock()
        await fleet.all_written(expected, timeout=330)
        print(f"\n{len(expected)} rows, written {(wall_clock() - recovered) // SECOND} s after recovery")
        assert fleet.heard("pager") == []


async def test_a_regions_outage_pages_no_monitor_whose_quorum_is_one(tmp_path):
    async with fleet_of(tmp_path, 20, transports=("nats",)) as fleet:
        fleet.config["defaults"]["alert"] = {"quorum": 1}
        fleet.save_config()
        await fleet.start()
        await asyncio.sleep(20)
        fleet.target.fail_for(["ams"])
        await eventually(lambda: "suspected:ams trouble" in fleet.heard("ops"), 180)
        fleet.target.fail_path("m0", True)
        await eventually(lambda: fleet.heard("pager"), 90)
        assert (fleet.heard("pager"), fleet.heard("ops")) == (["m0 down"], ["suspected:ams trouble"])
