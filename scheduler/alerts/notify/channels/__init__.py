"""One sender for each kind of channel, and the helpers that they share."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from common.clock import SECOND, wall_clock
from scheduler.alerts.model import stable_id
from scheduler.alerts.notify.channels import apprise, discord, email, pagerduty, slack, webhook
from scheduler.alerts.notify.channels.base import TIMEOUT, ChannelMessage, DeliveryError
from scheduler.config.channels import (
    EVENT_VALUES,
    Apprise,
    Channel,
    Discord,
    Email,
    PagerDuty,
    Slack,
    Webhook,
)
from scheduler.state.alert_types import Notice

log = logging.getLogger(__name__)


class Sender(NamedTuple):
    """`burst` messages may follow each other `gap` apart, and after that one every `spacing`.

    The defaults suit a channel that people read.
    """

    send: Callable[[Any, ChannelMessage], Awaitable[None]]
    """Takes the channel's settings. Raises DeliveryError."""
    batch: int = 5000
    """The most events in one message."""
    burst: int = 6
    spacing: int = 10 * SECOND
    gap: int = SECOND
    keyed: bool = False
    """The service keeps an alert open for each key, until that key is resolved."""


SENDERS: dict[type[Channel], Sender] = {
    Webhook: Sender(webhook.send, batch=100, burst=10, spacing=SECOND, gap=0),
    Slack: Sender(slack.send),
    Discord: Sender(discord.send),
    PagerDuty: Sender(pagerduty.send, burst=10, spacing=SECOND, gap=0, keyed=True),
    Email: Sender(email.send),
    Apprise: Sender(apprise.send),
}


def sender_of(channel: Channel) -> Sender:
    """A webhook's template decides how many events fit in a request."""
    sender = SENDERS[type(channel)]
    if not isinstance(channel, Webhook) or not (names := channel.names):
        return sender
    if "incidentId" in names:
        return sender._replace(batch=SENDERS[PagerDuty].batch, keyed=True)
    return Sender(webhook.send) if names.isdisjoint(EVENT_VALUES) else sender._replace(batch=1)


async def send(channel: Channel, message: ChannelMessage) -> None:
    """Raises only DeliveryError, so that one channel's fault cannot stop the scheduler."""
    try:
        async with asyncio.timeout(3 * TIMEOUT):
            await SENDERS[type(channel)].send(channel, message)
    except DeliveryError:
        raise
    except TimeoutError:
        raise DeliveryError("no answer in time") from None
    except Exception as error:  # its text may quote the channel's URL
        log.error("sending a message failed unexpectedly with %s", type(error).__name__)
        raise DeliveryError("farcheck failed while sending it; the scheduler's log has more") from None


async def send_test(channel: Channel, public_url: str) -> None:
    """Raises Unavailable with the cause."""
    now = wall_clock()
    reason = "This channel works, and nothing is wrong."
    notice = Notice(stable_id("test", now), "test", None, "farcheck", now, reason, (), now)
    await send(channel, ChannelMessage([notice.alert()], public_url, now))
