"""`farcheck notify`."""

import asyncio
from pathlib import Path

from common.errors import BadInput, Unavailable
from farcheck.client import DEFAULT_URL, Client, path_segment
from farcheck.monitors import load_monitors
from farcheck.options.files import NotifyOptions
from farcheck.output import print_json, say
from scheduler.alerts.notify.channels import send_test
from scheduler.config.problems import suggest

DEFAULT_FILE = Path("farcheck.yaml")


async def send(options: NotifyOptions) -> None:
    if options.file or DEFAULT_FILE.exists():
        await _send_from_file(options.file or DEFAULT_FILE, options)
    else:
        await asyncio.to_thread(_ask_scheduler, options)
    if options.as_json:
        print_json([{"channel": options.channel, "problem": ""}])
    else:
        say(f"{options.channel} took the test message.", colour="green")


def _ask_scheduler(options: NotifyOptions) -> None:
    try:
        client = Client(options)
    except BadInput as error:
        raise BadInput(f"name the FILE that has the channel, or {error}") from None
    if problem := client.call("POST", f"/channels/{path_segment(options.channel)}/test")["problem"]:
        raise Unavailable(problem)


async def _send_from_file(file: Path, options: NotifyOptions) -> None:
    name, channels = options.channel, load_monitors(file).channels
    if name not in channels:
        raise BadInput(f"{file} has no channel {name!r}{suggest(name, channels)}")
    await send_test(channels[name], options.public_url or DEFAULT_URL)
