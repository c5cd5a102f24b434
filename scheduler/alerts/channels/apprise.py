"""Every other service, through the Apprise library."""

import asyncio
from dataclasses import dataclass

from scheduler.alerts.channels.base import FOR_PEOPLE, DeliveryError, Message, unlogged
from scheduler.alerts.wording import compose, plain_text
from scheduler.config.channels import Apprise

# We cannot know which markup the service reads, so its characters become harmless look-alikes.
_INERT = {ord(c): ord(c) + 0xFEE0 for c in "@<>[]*_`~|&\\"}


@dataclass(frozen=True)
class AppriseSender:
    settings: Apprise
    limits = FOR_PEOPLE

    async def send(self, message: Message) -> None:
        title, sections = compose(message.events, message.public_url)
        safe = [s._replace(heading=_inert(s.heading), lines=[*map(_inert, s.lines)]) for s in sections]
        failing = {event.problem for event in message.events if not event.ends}
        kind = "failure" if "down" in failing else "warning" if failing else "success"
        with unlogged("apprise", "urllib3.connectionpool"):
            await asyncio.to_thread(self._notify, _inert(title), plain_text(safe), kind)

    def _notify(self, title: str, body: str, kind: str) -> None:
        import apprise  # slow to import, and seldom used

        services = apprise.Apprise()
        if not services.add(self.settings.url):
            raise DeliveryError("Apprise does not understand the URL", permanent=True)
        text = apprise.NotifyFormat.TEXT
        if not services.notify(body, title, notify_type=apprise.NotifyType(kind), body_format=text):
            raise DeliveryError("Apprise could not deliver it; `apprise -vv -b test URL` shows why")


def _inert(text: str) -> str:
    return text.translate(_INERT).replace("://", ": //")
