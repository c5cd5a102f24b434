"""Discord's webhooks."""

import re

import httpx

from common.model.results import Json
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.alerts.notify.channels.http import post_message
from scheduler.alerts.notify.formatting import Paragraph, compose, fit, fit_lines, links_within
from scheduler.config.channels import Discord
from scheduler.state.alert_types import Event

_MAX_TITLE = 256
_MAX_DESCRIPTION = 4096
_MAX_IN_ALL = 6000
_MAX_URL = 2048
_DOTTED_HOST = re.compile(r"https?://[^/]+\.")
_MARKUP = re.compile(r"[\\*_~`|<>\[\]#@]|:(?=//)|^-", re.MULTILINE)
_RED, _AMBER, _GREEN, _BLUE = 0xD92D20, 0xF79009, 0x12B76A, 0x4353E0


async def send(settings: Discord, message: ChannelMessage) -> None:
    # Without `wait`, Discord reports success even for a message that it does not save.
    url = httpx.URL(settings.url).copy_set_param("wait", "true")
    await post_message(str(url), message, _payload)


def _payload(message: ChannelMessage) -> Json:
    _, paragraphs = compose(message.events, message.public_url)
    embeds = [_embed(paragraph, _MAX_IN_ALL // len(paragraphs)) for paragraph in paragraphs]
    return {"embeds": embeds, "allowed_mentions": {"parse": []}}


def _embed(paragraph: Paragraph, room: int) -> Json:
    event = paragraph.event
    links = "".join(links_within([f"\n<{url}>" for url in paragraph.links], room // 3))
    room = min(room - _MAX_TITLE, _MAX_DESCRIPTION) - len(links)
    embed = {
        "title": fit(paragraph.heading, _MAX_TITLE, _escape, heading=True),
        "description": fit_lines(paragraph.lines, room, _escape) + links,
        "color": _colour(event),
    }
    # Discord merges the embeds of a message that share a URL, and shows only the first one's text.
    url = f"{paragraph.url}#{event.id}"
    return {**embed, "url": url} if _DOTTED_HOST.match(url) and len(url) <= _MAX_URL else embed


def _colour(event: Event) -> int:
    if event.type == "acknowledged":
        return _BLUE
    return _GREEN if event.ends else _RED if event.problem == "down" else _AMBER


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
