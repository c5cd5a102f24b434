"""`farcheck validate` and `farcheck import`."""

import os

import click

from common.words import counted
from farcheck.monitors import borrowed_names
from farcheck.options import File
from farcheck.options.files import ValidateOptions
from farcheck.output import print_json, say
from scheduler.config.model import Config
from scheduler.config.problems import InvalidConfig
from scheduler.config.schema.load import load


def print_problems(invalid: InvalidConfig, *, as_json: bool) -> None:
    if as_json:
        print_json(invalid.problems)
    else:
        click.echo(invalid)
        say(counted(len(invalid.problems), "problem"), colour="red", aside=True)


def print_warnings(config: Config) -> None:
    for warning in config.warnings:
        say(f"warning: {warning}", colour="yellow", aside=True)


def validate(options: ValidateOptions) -> int:
    try:
        config = load(options.file, os.environ, as_set=options.as_set, no_secrets=options.no_secrets)
    except InvalidConfig as invalid:
        print_problems(invalid, as_json=options.as_json)
        return 2
    print_warnings(config)
    for name in borrowed_names(config):
        say(f"note: {config.places[name]}: {name} is not defined here; `apply` looks for it", aside=True)
    if config.unchecked:
        say(f"note: not set, so not checked: {', '.join(config.unchecked)}", aside=True)
    active = [monitor for monitor in config.monitors.values() if monitor.active]
    if unplaced := sum(not monitor.regions for monitor in active):
        say(
            f"note: `scheduler` needs regions, and none is set for {counted(unplaced, 'monitor')}", aside=True
        )
    total = len(config.monitors) + len(config.unread)
    if options.as_json:
        counts = {"monitors": total, "active": len(active)}
        print_json([{"valid": True, **counts, "regions": config.regions}])
    else:
        monitors, regions = counted(total, "monitor"), counted(len(config.regions), "region")
        kinds = f"{len(active):,} active" + f", {len(config.unread):,} checked in part" * bool(config.unread)
        say(f"{options.file} is valid: {monitors} ({kinds}) in {regions}", colour="green")
    return 0


def import_gatus(options: File) -> None:
    from scheduler.config import gatus

    text, notes = gatus.import_gatus(options.file)
    click.echo(text, nl=False)
    if notes:
        say(
            "What differs, the most important first. The output has a comment at each place.",
            colour="yellow",
            aside=True,
        )
    for line in (line for note in notes for line in note.split("\n")):
        say(f"  {line}", aside=True)
