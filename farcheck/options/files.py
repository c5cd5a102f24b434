"""The commands that read a monitor file."""

from pathlib import Path

from click import STRING, Argument

from farcheck.options import PATH, File, Links, OptionalFile, Output, Remote
from farcheck.parameters import Parameter, argument, command, flag, option


@command("validate", "files:validate")
class ValidateOptions(File, Output):
    """Report every problem in a monitor file. Sends nothing."""

    no_secrets = flag("--no-secrets", "Let variables be unset, as in a pull request, and check the rest.")
    as_set = flag("--as-set", "Let it use channels, calendars and parents that the scheduler has.")


@command("apply", "apply:apply")
class ApplyOptions(OptionalFile, Remote):
    """Replace a named set of monitors on a running scheduler, and print the difference."""

    name = option("--name", STRING, "The set.", "SET").default("default")
    dry_run = flag("--dry-run", "Only print the difference.")
    undo = flag("--undo", "Return to the version before. FILE is not read.")
    remove = flag("--remove", "Remove the set. FILE is not read.")


@command("import gatus", "files:import_gatus")
class GatusOptions(File):
    """Print a Gatus configuration as a monitor file, and list what could not be carried over."""


@command("notify test", "notify:send")
class NotifyOptions(Links, Remote):
    """Send a test message to a channel of FILE (default: farcheck.yaml), or else of the scheduler."""

    channel = argument(STRING)
    file = Parameter[Path | None](kind=Argument, type=PATH, required=False, envvar="MONITORS")
