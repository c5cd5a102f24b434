"""`farcheck notify`."""

from common.errors import BadInput
from farcheck.client import DEFAULT_URL
from farcheck.monitors import load_monitors
from farcheck.options.files import NotifyOptions
from farcheck.output import say
from scheduler.alerts.notify.channels import send_test
from scheduler.config.problems import suggest


async def send(options: NotifyOptions) -> None:
    name, channels = options.channel, load_monitors(options.file).channels
    if name not in channels:
        raise BadInput(f"{options.file} has no channel {name!r}{suggest(name, channels)}")
    await send_test(channels[name], options.public_url or DEFAULT_URL)
    say(f"{name} took the test message.", colour="green")
