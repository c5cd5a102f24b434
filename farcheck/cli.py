"""Builds the command line from the commands that `options/` declares, and runs one.

A command's work is imported only when it runs, so that `--help` is instant and a checker loads none of the
scheduler.
"""

import os
import pkgutil
import sys
from collections.abc import Coroutine
from importlib import import_module

import click

from common.errors import BadInput, Unavailable
from farcheck import options as topics
from farcheck.options import Server
from farcheck.parameters import COMMANDS, Options

_GROUPS = {
    "import": "Convert another tool's configuration.",
    "transport": "Show or switch the transport of a running scheduler.",
    "dead-letters": "List, replay or purge messages that could not be processed.",
    "notify": "Work with alert channels.",
    "silence": "Hold the notifications of some monitors for a while.",
    "maintenance": "Declare maintenance for now, later or the past.",
    "incident": "List, read, acknowledge or retract the incidents of a running scheduler.",
    "token": "Create, list or revoke the named tokens of a running scheduler.",
}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="farcheck")
def main() -> None:
    """Multi-region uptime monitoring. To try it: farcheck up FILE

    FILE is a monitor file, or a folder of them. Exit status: 0 fine, 1 a check failed, 2 bad input.
    """


def _add(words: str, work: str, kind: type[Options]) -> None:
    def run(**values: object) -> None:
        sys.exit(_execute(work, kind(**values)))

    group, _, name = words.rpartition(" ")
    parent = main.commands.setdefault(group, click.Group(group, help=_GROUPS[group])) if group else main
    assert isinstance(parent, click.Group)
    parent.add_command(click.Command(name, callback=run, params=[*kind.parameters()], help=kind.__doc__))


def _execute(work: str, options: Options) -> int | None:
    """Set up the process, do the work, and turn the errors that users can meet into exit statuses."""
    import uvloop

    from common.logs import set_up_logging
    from farcheck.process import unblock_standard_error

    if isinstance(options, Server):
        unblock_standard_error()
        set_up_logging(options.log_level, as_json=options.log_format == "json")
    else:
        set_up_logging("warning", as_json=False)
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # It writes its own notes, in its own format.
    try:
        result = pkgutil.resolve_name(work)(options)
        status: int | None = uvloop.run(result) if isinstance(result, Coroutine) else result
        return status
    except BrokenPipeError:
        raise  # click exits quietly.
    except (BadInput, Unavailable, OSError) as error:
        click.echo(f"farcheck: {error}", err=True)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt:
        return 130


for _topic in pkgutil.iter_modules(topics.__path__):
    import_module(f"{topics.__name__}.{_topic.name}")
for _command in COMMANDS:
    _add(*_command)
