"""Slack's incoming webhooks."""

import html
from dataclasses import dataclass

import msgspec

from common.results import Json
from scheduler.alerts.channels.base import FOR_PEOPLE, Message
from scheduler.alerts.channels.http import post_json
from scheduler.alerts.wording import Section, compose, shorten
from scheduler.config.channels import Slack

_MAX_HEADER = 150
_MAX_SECTION = 3000


@dataclass(frozen=True)
class SlackSender:
    settings: Slack
    limits = FOR_PEOPLE

    async def send(self, message: Message) -> None:
        title, sections = compose(message.events, message.public_url)
        payload = {
            "text": _escape(title),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "blocks": [block for section in sections for block in _blocks(section)],
        }
        await post_json(self.settings.url, msgspec.json.encode(payload))


def _blocks(section: Section) -> list[Json]:
    blocks: list[Json] = [
        {"type": "header", "text": _plain(section.heading, _MAX_HEADER)},
        {"type": "section", "text": _plain("\n".join(section.lines), _MAX_SECTION)},
    ]
    if section.url:
        link = {"type": "mrkdwn", "text": f"<{_escape(section.url)}|Open in farcheck>", "verbatim": True}
        blocks.append({"type": "context", "elements": [link]})
    return blocks


def _plain(text: str, limit: int) -> Json:
    return {"type": "plain_text", "text": shorten(_escape(text), limit), "emoji": False}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
