"""The commands for those who respond to incidents."""

from click import STRING, Choice, IntRange

from farcheck.options import Remote
from farcheck.parameters import Parameter, argument, command, flag, option, repeatable

STATUS = Choice(["investigating", "identified", "monitoring", "resolved"], case_sensitive=False)
IMPACT = Choice(["degraded", "down"], case_sensitive=False)


class OneIncident(Remote):
    id = argument(STRING)


@command("incident list", "incidents:list_incidents")
class ListIncidentsOptions(Remote):
    """List incidents, newest first.

    TIME is 2031-05-04, 2031-05-04T09:00+02:00, -7d or now. Without an offset it is UTC.
    """

    only_open = flag("--open", "Only those that are ongoing.")
    monitor = option("--monitor", STRING, "Only this monitor's.", "ID")
    start = option("--from", STRING, "Leave out those that had ended by then.", "TIME")
    end = option("--to", STRING, "Leave out those that began then or later.", "TIME")
    limit = option("--limit", IntRange(1, 999), "How many to a page.", "N").default("100")
    page = option("--page", IntRange(1), "Which page.", "N").default("1")


@command("incident show", "incidents:show_incident")
class ShowIncidentOptions(OneIncident):
    """Print an incident and its timeline."""

    as_markdown = flag("--markdown", "Print Markdown, with the first failing response and the latency.")


@command("incident ack", "incidents:acknowledge")
class AcknowledgeOptions(OneIncident):
    """Stop its reminders and escalation, and tell its channels."""


@command("incident note", "incidents:add_note")
class NoteOptions(OneIncident):
    """Add a note to its timeline. Notes are never public."""

    id = argument(STRING)  # Again, because a class's own arguments come before those that it inherits.
    text = argument(STRING)


@command("incident retract", "incidents:retract")
class RetractOptions(OneIncident):
    """Mark it as false, so that it is neither downtime nor public."""

    reason = option("--reason", STRING, "For its timeline.", "TEXT").default("")
    undo = flag("--undo", "Count it again.")


@command("incident open", "incidents:open_incident")
class OpenIncidentOptions(Remote):
    """Open an incident on the status page, for a problem that no check has found. It pages nobody."""

    title = Parameter[str]("--title", required=True, help="Its public heading.")
    message = Parameter[str]("--message", required=True, help="Its first public update.")
    status = option("--status", STATUS, "Of that update.").default("investigating")
    impact = option("--impact", IMPACT, "How its monitors and the whole page are shown.").default("degraded")
    monitors = repeatable("--monitor", "A monitor that it affects. Repeatable.", "ID")


@command("incident update", "incidents:post_update")
class UpdateOptions(OneIncident):
    """Tell customers how things stand, on the status page and in its feed.

    `resolved` ends an incident that was opened by hand. A monitor's ends when its checks pass.
    """

    status = Parameter[str]("--status", type=STATUS, required=True, help="How far you have come.")
    message = Parameter[str]("--message", required=True, help="Plain text, which is public.")


@command("incident correct", "incidents:correct_update")
class CorrectOptions(OneIncident):
    """Correct or delete a public update."""

    update = option("--update", STRING, "Which one; `incident show` has their ids.", "ID").default("latest")
    status = option("--status", STATUS, "Its new status.")
    message = option("--message", STRING, "Its new message.", "TEXT")
    delete = flag("--delete", "Take it off the status page and the feed.")


@command("incident edit", "incidents:edit_incident")
class EditIncidentOptions(OneIncident):
    """Change the title, impact or monitors of one that was opened by hand."""

    title = option("--title", STRING, "Its new heading.", "TEXT")
    impact = option("--impact", IMPACT, "Its new impact.")
    monitors = repeatable("--monitor", "Replaces the monitors that it affects. Repeatable.", "ID")
    no_monitors = flag("--no-monitors", "Have it affect none.")
