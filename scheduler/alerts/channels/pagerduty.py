"""PagerDuty's Events API v2. The incident's id is the key by which an alert is triggered and resolved."""

from dataclasses import dataclass

import msgspec

from common.clock import SECOND, iso
from common.results import Json
from scheduler.alerts.channels.base import Limits, Message
from scheduler.alerts.channels.http import post_json
from scheduler.alerts.wording import compose, plain_text
from scheduler.config.channels import PagerDuty

_SEVERITIES = {"down": "critical", "trouble": "error", "degraded": "warning", "misconfigured": "warning"}


@dataclass(frozen=True)
class PagerDutySender:
    settings: PagerDuty
    limits = Limits(batch=5000, burst=10, spacing=SECOND, keyed=True)

    async def send(self, message: Message) -> None:
        """Several events are a bundle of alerts, which goes out under the first one's key."""
        first = message.events[0]
        if not first.ends:
            await self._post("trigger", first.incident_id, _alert(message))
        if ended := first.incident_id if first.ends or first.type == "test" else first.replaces:
            await self._post("resolve", ended, {})

    async def _post(self, action: str, key: str, fields: Json) -> None:
        body = {"routing_key": self.settings.routing_key, "event_action": action, "dedup_key": key, **fields}
        # A wrong routing key also gets 400, and must not make us drop the events.
        await post_json(self.settings.url, msgspec.json.encode(body), bad_content=())


def _alert(message: Message) -> Json:
    title, sections = compose(message.events, message.public_url)
    problems = {event.problem for event in message.events}
    payload = {
        "summary": title,
        "source": "farcheck",
        "severity": next((level for problem, level in _SEVERITIES.items() if problem in problems), "info"),
        "timestamp": iso(message.events[0].since),
        "custom_details": {"details": plain_text(sections)},
    }
    url = sections[0].url
    return {"payload": payload, "links": [{"href": url, "text": "Open in farcheck"}] if url else []}
