"""Slack's incoming webhooks."""

import html

from common.model.results import Json
from scheduler.alerts.notify.channels.base import ChannelMessage
from scheduler.alerts.notify.channels.http import post_message
from scheduler.alerts.notify.formatting import Paragraph, compose, fit, fit_lines, links_within
from scheduler.config.channels import Slack

_MAX_HEADER = 150
_MAX_SECTION = 3000
_MAX_IN_ALL = 12_000
"""Slack documents no total, but has an error for one: `msg_blocks_too_long`."""


async def send(settings: Slack, message: ChannelMessage) -> None:
    await post_message(settings.url, message, _payload)


def _payload(message: ChannelMessage) -> Json:
    title, paragraphs = compose(message.events, message.public_url)
    return {
        "text": _escape(title),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            block for paragraph in paragraphs for block in _blocks(paragraph, _MAX_IN_ALL // len(paragraphs))
        ],
    }


def _blocks(paragraph: Paragraph, room: int) -> list[Json]:
    link = f"<{_escape(paragraph.url)}|Open in farcheck>"
    if not paragraph.url or len(link) > min(room // 2, _MAX_SECTION):
        link = ""
    # Plain text cannot be followed. These have no label, so each shows where it leads.
    others = links_within(
        [f"<{_escape(url)}>" for url in paragraph.links], min(room // 4, _MAX_SECTION - len(link) - 10)
    )
    link = "\n".join(filter(None, [link, *others]))
    details = fit_lines(paragraph.lines, min(room - _MAX_HEADER - len(link), _MAX_SECTION), _escape)
    blocks: list[Json] = [
        {"type": "header", "text": _plain(fit(paragraph.heading, _MAX_HEADER, _escape, heading=True))},
        {"type": "section", "text": _plain(details)},
    ]
    if link:
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": True}]})
    return blocks


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
