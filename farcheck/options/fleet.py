"""The commands that set up and operate a fleet."""

import click
from click import INT, IntRange

from farcheck.options import TRANSPORT, File, Output, Publishing, RegionOptions, Remote, Window
from farcheck.parameters import Parameter, argument, command, flag, option


@command("provision", "provision:provision")
class ProvisionOptions(File, Output, Publishing):
    """Create or update the queues that the file's regions need."""

    dry_run = flag("--dry-run", "Only list what is needed.")


@command("preflight", "preflight:preflight")
class PreflightOptions(File, RegionOptions, Window):
    """Prove that checks get through every topic to the store."""

    load = flag("--load", "Send a full minute's volume, touching no target.")
    transport = option("--transport", TRANSPORT, "Try this one instead of those in use.")


@command("status", "status:status")
class StatusOptions(Remote):
    """Say whether you would be paged, and account for checks. Exits with 1 if farcheck is unhealthy."""

    minutes = option("--minutes", IntRange(1, 1440), "How far back.").default("10")
    by_minute = flag("--by-minute", "A line for each region and minute.")


@command("transport show", "operate:show_transport")
class ShowTransportOptions(RegionOptions):
    """Show each region's transport."""


@command("transport set", "operate:set_transport")
class SetTransportOptions(RegionOptions):
    """Switch at the next tick."""

    name = argument(TRANSPORT)
    force = flag("--force", "Switch even where no checker takes from it.")


@command("dead-letters list", "operate:list_dead_letters")
class ListLettersOptions(Remote):
    """List the newest, with their reasons."""

    limit = option("--limit", IntRange(1, 1000), "How many to list.").default("100")
    page = option("--page", IntRange(1), "Which page of that many.").default("1")


class ChosenLettersOptions(Remote):
    ids = Parameter[tuple[int, ...]](kind=click.Argument, type=INT, nargs=-1)
    everything = flag("--all", "Every dead letter.")


@command("dead-letters replay", "operate:settle_dead_letters")
class ReplayOptions(ChosenLettersOptions):
    """Publish them again to the topics they came from."""


@command("dead-letters purge", "operate:settle_dead_letters")
class PurgeOptions(ChosenLettersOptions):
    """Delete them."""
