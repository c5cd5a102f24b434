"""`farcheck apply`."""

import gc
import os
from collections import Counter
from pathlib import Path

import click

from common.errors import BadInput
from common.model.results import Json
from farcheck.client import Client
from farcheck.commands.files import print_problems, print_warnings
from farcheck.options.files import ApplyOptions
from farcheck.output import print_json, say
from scheduler.config.problems import InvalidConfig, printable
from scheduler.config.schema.load import load
from scheduler.config.sources.sets import check_name, content_of

_MARKS = {"added": ("+", "green"), "changed": ("~", "yellow"), "removed": ("-", "red")}


def apply(options: ApplyOptions) -> int:
    if options.undo and options.remove:
        raise BadInput("give either --undo or --remove")
    client, path = Client(options), f"/sets/{check_name(options.name)}"
    if options.undo:
        outcome = client.call("POST", f"{path}/undo", dryRun=options.dry_run)
    elif options.remove:
        outcome = client.call("DELETE", path, dryRun=options.dry_run)
    elif options.file is None:
        raise BadInput("give the FILE to apply, or --undo or --remove")
    else:
        try:
            outcome = client.call("PUT", path, _upload(options.file), dryRun=options.dry_run)
        except InvalidConfig as invalid:
            print_problems(invalid, as_json=options.as_json)
            return 2
        except UnicodeEncodeError:
            raise BadInput("a variable of a channel, or the name of a file, is not UTF-8 text") from None
    if options.as_json:
        print_json([outcome])
    else:
        _print_outcome(outcome)
    return 0


def _upload(file: Path) -> Json:
    gc.disable()  # The process is about to end, and a collection would walk every monitor.
    config = load(file, os.environ, as_set=True)
    print_warnings(config)
    return {"content": content_of(config), "places": config.places}


def _print_outcome(outcome: Json) -> None:
    name, version, changes = outcome["name"], outcome["version"], outcome["changes"]
    click.echo("".join(map(_lines, changes)), nl=False)
    counts = Counter(change["action"] for change in changes)
    summary = ", ".join(f"{counts[action]:,} {action}" for action in _MARKS if counts[action]) or "no change"
    if outcome["applied"]:
        say(f"Version {version} of the set {name} is in force: {summary}.", colour="green")
    elif changes:
        say(f"Dry run for the set {name}: {summary}. Nothing was applied.")
    else:
        say(f"No change: the set {name} stays at version {version}.")
    if regions := ", ".join(outcome["newRegions"]):
        say(
            f"note: new regions: {regions}. Each needs a checker, and `farcheck provision`",
            aside=True,
        )


def _lines(change: Json) -> str:
    mark, colour = _MARKS[change["action"]]
    lines = [click.style(printable(f"{mark} {change['kind']} {change['id']}"), fg=colour)]
    for key in change["keys"]:
        values = f"{key['before']} -> {key['after']}" if "before" in key else "changed"
        lines.append(printable(f"    {key['key']}: {values}"))
    return "".join(f"{line}\n" for line in lines)
