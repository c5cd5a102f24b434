"""The commands for those who respond to incidents."""

from click import STRING, IntRange

from farcheck.options import Remote
from farcheck.parameters import argument, command, flag, option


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
