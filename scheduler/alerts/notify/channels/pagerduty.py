"""PagerDuty's Events API v2. The incident's id is the key by which an alert is triggered and changed."""

from common.clock import iso
from common.model.results import Json
from scheduler.alerts.notify.channels.base import ChannelMessage, DeliveryError
from scheduler.alerts.notify.channels.http import post_message
from scheduler.alerts.notify.formatting import compose, plain_text
from scheduler.config.channels import PagerDuty

_SEVERITIES = {
    "down": "critical",
    "trouble": "error",
    "degraded": "warning",
    "misconfigured": "warning",
    "warning": "warning",
}


async def send(settings: PagerDuty, message: ChannelMessage) -> None:
    """Several events are a group of alerts, which goes out under the first one's key."""
    first = message.events[0]
    try:
        if not first.ends and first.type != "acknowledged":
            await _post(settings, "trigger", first.incident_id, message)
        if first.acknowledged_by and not first.ends:
            await _post(settings, "acknowledge", first.incident_id, message._replace(public_url=""))
        if ended := first.incident_id if first.ends or first.type == "test" else first.replaces:
            await _post(settings, "resolve", ended, message._replace(public_url=""))
    except DeliveryError as error:
        error.rejected = False  # A wrong routing key also gets 400, and must not make us drop the events.
        raise


async def _post(settings: PagerDuty, action: str, key: str, message: ChannelMessage) -> None:
    head = {"routing_key": settings.routing_key, "event_action": action, "dedup_key": key}
    await post_message(settings.url, message, lambda m: head | _alert(m) if action == "trigger" else head)


def _alert(message: ChannelMessage) -> Json:
    title, paragraphs = compose(message.events, message.public_url)
    problems = {event.problem for event in message.events}
    payload = {
        "summary": title,
        "source": "farcheck",
        "severity": next((level for problem, level in _SEVERITIES.items() if problem in problems), "info"),
        "timestamp": iso(message.events[0].since),
        "custom_details": {"details": plain_text(paragraphs)},
    }
    url = paragraphs[0].url
    return {"payload": payload, "links": [{"href": url, "text": "Open in farcheck"}] if url else []}
