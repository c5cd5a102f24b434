"""JSON to any URL, signed as Standard Webhooks lays down."""

import hmac
from base64 import b64encode

import msgspec

from common.clock import SECOND
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.alerts.notify.channels.http import request
from scheduler.alerts.notify.formatting import compose, incident_link, monitor_link
from scheduler.config.channels import Webhook


async def send(settings: Webhook, message: ChannelMessage) -> None:
    title, _ = compose(message.events, message.public_url)
    url = message.public_url
    events = [
        {**msgspec.to_builtins(e), "url": monitor_link(e, url), "incidentUrl": incident_link(e, url) or None}
        for e in message.events
    ]
    body = msgspec.json.encode({"version": 1, "summary": title, "events": events})
    timestamp = str(message.sent_at // SECOND)
    headers = {name.lower(): value for name, value in settings.headers.items()}
    headers |= {"webhook-id": message.id, "webhook-timestamp": timestamp}
    if key := settings.signing_key:
        signature = hmac.digest(key, f"{message.id}.{timestamp}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
    await request(settings.url, body, headers)
