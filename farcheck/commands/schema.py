"""`farcheck schema`."""

import json

import click

from farcheck.options.schema import SchemaOptions
from scheduler.config.json_schema import monitor_file_schema


def print_schema(options: SchemaOptions) -> None:
    click.echo(json.dumps(monitor_file_schema(), indent=2))
