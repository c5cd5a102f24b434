"""farcheck's JSON or the user's template to any URL, signed as Standard Webhooks lays down."""

import hmac
from base64 import b64encode

import msgspec
from msgspec.structs import replace

from common.clock import SECOND, iso
from common.model.spec.templates import fill_body, fill_url
from scheduler.alerts.notify.channels.apprise import without_markup
from scheduler.alerts.notify.channels.base import ChannelMessage, DeliveryError
from scheduler.alerts.notify.channels.http import request
from scheduler.alerts.notify.formatting import compose, incident_link, monitor_link, plain_text
from scheduler.config.channels import States, Webhook


async def send(settings: Webhook, message: ChannelMessage) -> None:
    first, names = message.events[0], settings.names
    if first.type == "acknowledged" and names and names.isdisjoint(("type", "summary", "text")):
        return  # It would read as a second alert.
    await _request(settings, message)
    # A receiver that goes by the incident's id keeps its alert open until it hears of that id again.
    if "incidentId" in names and (ended := first.incident_id if first.type == "test" else first.replaces):
        end = replace(first, id=f"{ended}-closed", type="recovered", incident_id=ended)
        await _request(settings, message._replace(events=[end]))


async def _request(settings: Webhook, message: ChannelMessage) -> None:
    values = _values(settings.states or States(), message) if settings.names else {}
    try:
        url = fill_url(settings.url, values)
        body = fill_body(settings.body or "", settings.content_type, values).encode()
    except ValueError:
        raise DeliveryError("a value does not fit where the template puts it", rejected=True) from None
    if settings.body is None and settings.method != "GET":
        body = _json(message)
    timestamp = str(message.sent_at // SECOND)
    headers = {"content-type": settings.content_type} if body else {}
    headers |= {name.lower(): value for name, value in settings.headers.items()}
    headers |= {"webhook-id": message.id, "webhook-timestamp": timestamp}
    if key := settings.signing_key:
        signature = hmac.digest(key, f"{message.id}.{timestamp}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
    await request(url, body, headers, method=settings.method)


def _json(message: ChannelMessage) -> bytes:
    title, _ = compose(message.events, message.public_url)
    url = message.public_url
    events = [
        {**msgspec.to_builtins(e), "url": monitor_link(e, url), "incidentUrl": incident_link(e, url) or None}
        for e in message.events
    ]
    return msgspec.json.encode({"version": 1, "summary": title, "events": events})


def _values(states: States, message: ChannelMessage) -> dict[str, str]:
    title, paragraphs = compose(message.events, message.public_url)
    event = message.events[0]
    return {
        "summary": title,
        "text": plain_text(without_markup(paragraphs)),
        "state": states.resolved if event.ends else states.firing,
        "type": event.type,
        "problem": event.problem,
        "id": event.id,
        "incidentId": event.incident_id,
        "monitorId": event.monitor_id or "",
        "name": event.name,
        "reason": event.reason,
        "target": event.target,
        "description": event.description,
        "tags": ", ".join(event.tags),
        "since": iso(event.since),
        "at": iso(event.at),
        "url": monitor_link(event, message.public_url),
        "incidentUrl": incident_link(event, message.public_url),
    }
