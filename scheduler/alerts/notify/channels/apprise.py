"""Every other service, through the Apprise library."""

import asyncio
from contextlib import suppress

from scheduler.alerts.notify.channels.base import ChannelMessage, DeliveryError, unlogged
from scheduler.alerts.notify.formatting import (
    Paragraph,
    compose,
    fit_lines,
    links_within,
    plain_text,
    utf16_length,
)
from scheduler.config.channels import Apprise

# We cannot know which markup the service reads, so its characters become harmless look-alikes.
_INERT = {ord(c): ord(c) + 0xFEE0 for c in "@<>[]*_`~|&\\"}
_MAX_PARTS = 5
"""An SMS costs money, and all the parts have to go out within one delivery's time."""


async def send(settings: Apprise, message: ChannelMessage) -> None:
    title, paragraphs = compose(message.events, message.public_url)
    news = [event for event in message.events if event.type != "acknowledged"]
    failing = {event.problem for event in news if not event.ends}
    kind = "failure" if "down" in failing else "warning" if failing else "success" if news else "info"
    with unlogged("apprise", "urllib3.connectionpool"):
        await asyncio.to_thread(_notify, settings, _inert(title), without_markup(paragraphs), kind)


def _notify(settings: Apprise, title: str, paragraphs: list[Paragraph], kind: str) -> None:
    import apprise  # slow to import, and seldom used

    services = apprise.Apprise()
    if not services.add(settings.url):
        raise DeliveryError("Apprise does not understand the URL", permanent=True)
    body = _body(paragraphs, _MAX_PARTS * min(service.body_maxlen for service in services))
    for service in services:
        if "overflow=" not in settings.url.lower():
            service.overflow_mode = apprise.OverflowMode.SPLIT
        # Apprise counts an emoji as one character, and Telegram as two. Bytes are safe for both.
        if utf16_length(title + body) > len(title + body):
            with suppress(AttributeError):  # A few services decide this for themselves.
                service.maxlen_in_bytes = True
    text = apprise.NotifyFormat.TEXT
    if not services.notify(body, title, notify_type=apprise.NotifyType(kind), body_format=text):
        raise DeliveryError("Apprise could not deliver it; `apprise -vv -b test URL` shows why")


def _body(paragraphs: list[Paragraph], room: int) -> str:
    """If there is too much, every paragraph keeps its heading and gets an equal share of the room."""
    if utf16_length(whole := plain_text(paragraphs)) <= room:
        return whole
    share, shortened = room // len(paragraphs), []
    for paragraph in paragraphs:
        url = paragraph.url if len(paragraph.url) <= share // 2 else ""
        links = links_within(paragraph.links, share // 4)
        details = fit_lines(
            paragraph.lines, share - utf16_length("\n".join([paragraph.heading + url, *links]))
        )
        shortened.append(paragraph._replace(lines=[details], url=url, links=links))
    return plain_text(shortened)


def without_markup(paragraphs: list[Paragraph]) -> list[Paragraph]:
    return [s._replace(heading=_inert(s.heading), lines=[*map(_inert, s.lines)]) for s in paragraphs]


def _inert(text: str) -> str:
    return text.translate(_INERT).replace("://", ": //")
