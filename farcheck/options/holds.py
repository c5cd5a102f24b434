"""The commands for silences and maintenance."""

from click import STRING

from farcheck.options import Remote
from farcheck.parameters import Parameter, argument, command, flag, option, repeatable


class AddOptions(Remote):
    monitors = repeatable("--monitor", "Cover this monitor. Repeatable.", "ID")
    tags = repeatable("--tag", "Cover the monitors that have this tag, or gain it. Repeatable.", "TAG")
    all = flag("--all", "Cover every monitor.")
    duration = Parameter[str]("--for", required=True, metavar="DURATION", help="Such as 30m. At most 31d.")
    reason = Parameter[str]("--reason", required=True, help="Why, for your colleagues. It is not public.")


class ListOptions(Remote):
    all = flag("--all", "Also those that are over.")


class EndOptions(Remote):
    id = argument(STRING)


@command("silence add", "holds:add_silence")
class AddSilenceOptions(AddOptions):
    """Hold some monitors' notifications, from now. Checks and incidents go on.

    A monitor that is still down at the end pages then. Fleet alerts are never held.
    """


@command("silence list", "holds:list_silences")
class ListSilencesOptions(ListOptions):
    """List the active silences."""


@command("silence end", "holds:end_silence")
class EndSilenceOptions(EndOptions):
    """End one now."""


@command("maintenance add", "holds:add_maintenance")
class AddMaintenanceOptions(AddOptions):
    """Declare maintenance for now, later or the past: no incident, no alert, no effect on availability.

    A monitor that is down at the end pages then.
    """

    start = option(
        "--from",
        STRING,
        "Such as '22:00', 'tomorrow 2am', '2h ago' or '2031-05-04 22:00 Europe/Berlin'. "
        "Without a zone it is this machine's. Default: now.",
        "TIME",
    )
    message = option("--message", STRING, "What the status page tells customers of it.", "TEXT").default("")


@command("maintenance list", "holds:list_maintenance")
class ListMaintenanceOptions(ListOptions):
    """List the active and planned windows."""


@command("maintenance end", "holds:end_maintenance")
class EndMaintenanceOptions(EndOptions):
    """End one now. Its time so far stays excluded."""


@command("maintenance cancel", "holds:cancel_maintenance")
class CancelMaintenanceOptions(EndOptions):
    """Take back a whole window, even a past one, so that its time and incidents count again."""
