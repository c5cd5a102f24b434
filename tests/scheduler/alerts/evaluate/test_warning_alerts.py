from common.clock import MINUTE
from scheduler.config.channels import Webhook
from tests.support.alerting import HOOK, monitor, verdicts

WARNINGS = {"c": {1: "the certificate expires soon"}, "b": {1: "the certificate expires soon", 2: "too big"}}


async def rounds(fleet, *patterns):
    """`c` passes with a warning of the certificate, and `b` with a second warning too."""
    for pattern in patterns:
        await fleet.next_round()
        plain = verdicts(pattern.replace("c", ".").replace("b", "."), fleet.cron)
        for letter, verdict in zip(pattern.replace(" ", ""), plain, strict=True):
            if found := WARNINGS.get(letter):
                verdict.warnings = tuple(found)
                verdict.message = "; ".join(f"warning: {text}" for text in found.values())
            await fleet.alerts.absorb([verdict])
        await fleet.deliver()


async def test_a_warning_goes_once_across_restarts_and_outages_and_opens_no_incident(fleet):
    await fleet.start(monitor(rule={"remind_every": 5 * MINUTE}))
    await rounds(fleet, *["ccc"] * 7)
    await fleet.restart()
    await rounds(fleet, "ccc", "ccc")
    assert [(e["type"], e["reason"]) for e in fleet.events()] == [("warning", "the certificate expires soon")]
    assert (fleet.status(), await fleet.alerts.incidents()) == ("up", [])
    assert fleet.alerts.state("api").warning == "the certificate expires soon"
    await fleet.reload(monitor())
    await rounds(fleet, *["xxx"] * 12, "ccc")
    assert fleet.heard() == ["api warning", "api down", "api recovered"]


async def test_one_region_of_three_warns_nobody(fleet):
    await fleet.start()
    await rounds(fleet, "c..", "c..", "c..")
    assert fleet.heard() == []


async def test_silent_regions_do_not_hide_a_warning(fleet):
    await fleet.start()
    await rounds(fleet, *["c  "] * 6)
    assert fleet.heard() == ["api warning"]


async def test_a_warning_that_comes_and_goes_is_sent_once_and_ends_when_it_stays_away(fleet):
    await fleet.start()
    await rounds(fleet, *["ccc", "...", "...", ".c."] * 4, *["..."] * 9)
    assert fleet.heard() == ["api warning"]
    await rounds(fleet, "...", "...", "ccc")
    _, end, again = fleet.events()
    assert (end["type"], end["problem"], again["type"]) == ("recovered", "warning", "warning")
    assert again["incidentId"] != end["incidentId"]


async def test_an_open_warning_does_not_hide_a_second(fleet):
    await fleet.start()
    await rounds(fleet, "ccc", "bbb", "bbb", "ccc", "bbb")
    first, second = fleet.events()
    assert second["reason"] == "the certificate expires soon; too big"
    assert second["replaces"] == first["incidentId"]


async def test_a_warning_waits_for_as_many_rounds_as_a_failure(fleet):
    await fleet.start(monitor(rule={"failures": 3}))
    await rounds(fleet, "ccc", "ccc", "...", "ccc", "ccc")
    assert fleet.heard() == []
    await rounds(fleet, "ccc")
    assert fleet.heard() == ["api warning"]


async def test_a_channel_added_later_gets_the_warning_and_removal_closes_it(fleet):
    await fleet.start(monitor(notify=()), channels={"ops": Webhook(HOOK)})
    await rounds(fleet, "ccc")
    await fleet.reload(monitor())
    await rounds(fleet, "ccc")
    await fleet.reload(monitor("other"))
    assert fleet.heard() == ["api warning", "api closed"]
