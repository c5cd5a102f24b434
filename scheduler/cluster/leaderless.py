"""The one alert that a standby sends: it can reach no leader, so no leader may know of the trouble."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from common.clock import MINUTE, Clock
from scheduler.alerts.model import stable_id
from scheduler.alerts.notify.channels import send
from scheduler.alerts.notify.channels.base import ChannelMessage, DeliveryError
from scheduler.alerts.notify.formatting import CLEARED, REMEDY
from scheduler.alerts.persistence import CLOSING_SECONDS
from scheduler.config.model import Config
from scheduler.state.alert_types import Ending, Event, Notice

log = logging.getLogger(__name__)

GRACE = MINUTE
LOOK_EVERY_SECONDS = 5
_STOPPED = "the scheduler that sent this alert has stopped, and the next alerts again if it finds the problem"


class Trouble(NamedTuple):
    cause: str
    remedy: str


NO_LEADER = Trouble(
    "a scheduler can reach neither PostgreSQL nor a leader, so checks may have stopped",
    "start PostgreSQL or restore the network to it; a scheduler then takes the lead",
)


def unreachable_leader(url: str) -> Trouble:
    return Trouble(
        f"a standby cannot reach the leader at its ADVERTISE_URL, {url}, so it answers no request and holds "
        "no copy of the alert state",
        "give the leader an ADVERTISE_URL of its own that the other schedulers can reach",
    )


async def alert_while_leaderless(
    trouble: Callable[[], Trouble | None], config: Callable[[], Config], public_url: str, clock: Clock
) -> None:
    """Tell the fleet's channels when it has lasted a while, and again when it is over or this stops."""
    since, cause = clock(), ""
    told: dict[str, Notice] = {}

    async def tell(name: str, event: Event) -> bool:
        try:
            if channel := config().channels.get(name):
                await send(channel, ChannelMessage([event], public_url, clock()))
        except DeliveryError as error:
            log.warning("cannot notify channel %s: %s", name, error)
            return False
        return True

    async def end(ending: Ending, reason: str) -> None:
        for name, notice in list(told.items()):
            [notification] = notice.end(ending, clock(), reason)
            if await tell(name, notification.event):
                del told[name]

    try:
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            if not (found := trouble()):
                since = clock()
                await end("recovered", f"{CLEARED}{cause}.")
            elif clock() - since >= GRACE:
                cause = cause if told else found.cause
                reason = f"{found.cause}.{REMEDY}{found.remedy}."
                notice = Notice(
                    stable_id("leader", since), "trouble", None, "leader", since, reason, (), clock()
                )
                for name in config().fleet_notify:
                    if name not in told and await tell(name, notice.alert()):
                        told[name] = notice
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(end("closed", _STOPPED), CLOSING_SECONDS)
