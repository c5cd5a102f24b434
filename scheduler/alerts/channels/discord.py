"""Discord's webhooks."""

import re
from dataclasses import dataclass

import httpx
import msgspec

from common.results import Json
from scheduler.alerts.channels.base import FOR_PEOPLE, Message
from scheduler.alerts.channels.http import post_json
from scheduler.alerts.wording import Section, compose, shorten
from scheduler.config.channels import Discord

_MAX_TITLE = 256
_MAX_DESCRIPTION = 4096
_MAX_IN_ALL = 6000
_MARKUP = re.compile(r"[\\*_~`|<>\[\]#@]|:(?=//)|^-", re.MULTILINE)
_RED, _AMBER, _GREEN = 0xD92D20, 0xF79009, 0x12B76A


@dataclass(frozen=True)
class DiscordSender:
    settings: Discord
    limits = FOR_PEOPLE

    async def send(self, message: Message) -> None:
        _, sections = compose(message.events, message.public_url)
        embeds = [_embed(section, _MAX_IN_ALL // len(sections)) for section in sections]
        payload = {"embeds": embeds, "allowed_mentions": {"parse": []}}
        # Without `wait`, Discord reports success even for a message that it does not save.
        url = httpx.URL(self.settings.url).copy_set_param("wait", "true")
        await post_json(str(url), msgspec.json.encode(payload))


def _embed(section: Section, room: int) -> Json:
    event = section.event
    embed = {
        "title": _fit(section.heading, _MAX_TITLE),
        "description": _fit("\n".join(section.lines), min(room - _MAX_TITLE, _MAX_DESCRIPTION)),
        "color": _GREEN if event.ends else _RED if event.problem == "down" else _AMBER,
    }
    # Discord merges the embeds of a message that share a URL, and shows only the first one's text.
    return {**embed, "url": f"{section.url}#{event.id}"} if section.url else embed


def _fit(text: str, limit: int) -> str:
    return shorten(_MARKUP.sub(r"\\\g<0>", text), limit)
