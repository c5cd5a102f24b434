"""`farcheck incident`, for those who respond."""

from textwrap import shorten

import click

from common.clock import format_duration, iso, wall_clock
from common.errors import BadInput
from common.model.results import Json
from common.words import counted
from farcheck.client import Client, path_segment
from farcheck.options import Remote
from farcheck.options.incidents import (
    AcknowledgeOptions,
    CorrectOptions,
    EditIncidentOptions,
    ListIncidentsOptions,
    NoteOptions,
    OneIncident,
    OpenIncidentOptions,
    RetractOptions,
    ShowIncidentOptions,
    UpdateOptions,
)
from farcheck.output import print_json, print_table, say
from farcheck.values import parse_time


def list_incidents(options: ListIncidentsOptions) -> None:
    now = wall_clock()
    times = {
        name: parse_time(text, now) for name, text in (("from", options.start), ("to", options.end)) if text
    }
    query = {"open": options.only_open, "monitorId": options.monitor, "limit": options.limit, **times}
    incidents, total, page, pages = Client(options).page("/incidents", page=options.page, **query)
    if options.as_json:
        print_json(incidents)
    elif incidents:
        rows = (
            (
                i["id"],
                i["monitorName"],
                i["status"],
                iso(i["startedAt"]),
                _lasted(i, now),
                _state(i),
                i["reason"],
            )
            for i in incidents
        )
        print_table(["id", "monitor", "status", "began", "lasted", "state", "cause"], rows, left=range(7))
    more = f". This is page {page:,} of {pages:,}; choose another with --page" if pages > 1 else ""
    if more or not options.as_json:
        say(counted(total, "incident") + more, aside=options.as_json)


def show_incident(options: ShowIncidentOptions) -> None:
    if options.as_markdown:
        if options.as_json:
            raise BadInput("give either --json or --markdown")
        click.echo(Client(options).text(f"{_path(options)}/markdown"), nl=False)
        return
    incident = Client(options).call("GET", _path(options))
    if options.as_json:
        print_json([incident])
        return
    lasted = _lasted(incident, wall_clock())
    say(f"{incident['monitorName']}: {incident['status']} for {lasted}, {_state(incident)}")
    details = (incident["reason"], incident["target"], incident["description"], ", ".join(incident["tags"]))
    for line in "\n".join(filter(None, details)).splitlines():
        say(line)
    say()
    for item in incident["timeline"]:
        repeats = f" ({item['times']:,} times, the last at {iso(item['lastAt'])})" if item["lastAt"] else ""
        say(f"{iso(item['at'])}  {item['summary']}{repeats}")
        for line in item["text"].splitlines():
            say(f"{'':24}{line}")
    if updates := incident["updates"]:
        say()
        rows = ((u["id"], iso(u["at"]), u["status"], shorten(u["message"], 60)) for u in updates)
        print_table(["update", "posted", "status", "message"], rows, left=range(4))
    if problem := incident["timelineProblem"]:
        say(f"Entries may be missing, because the database is failing: {problem}", aside=True)


def acknowledge(options: AcknowledgeOptions) -> None:
    _act(options, "ack", None, "{monitorName} is acknowledged by {acknowledgedBy}.")


def add_note(options: NoteOptions) -> None:
    _act(options, "notes", {"text": options.text}, "Added the note to the incident of {monitorName}.")


def retract(options: RetractOptions) -> None:
    if options.undo:
        _act(options, "restore", None, "The incident of {monitorName} counts again.")
    else:
        _act(options, "retract", {"reason": options.reason}, "The incident of {monitorName} is retracted.")


def open_incident(options: OpenIncidentOptions) -> None:
    body = {name: getattr(options, name) for name in ("title", "message", "status", "impact", "monitors")}
    _publish(options, "/incidents", body, "Opened incident {id}: {monitorName}.")


def post_update(options: UpdateOptions) -> None:
    body = {"status": options.status, "message": options.message}
    incident = _publish(options, f"{_path(options)}/updates", body, "Posted the update on {monitorName}.")
    if options.status == "resolved" and incident["endedAt"] is None:
        say("Its checks still fail, so the incident is ongoing until they pass.", aside=True)


def correct_update(options: CorrectOptions) -> None:
    if options.delete == (options.status is not None or options.message is not None):
        raise BadInput("give either --delete, or a new --status or --message")
    path, body = _path(options), {"update": options.update}
    if options.delete:
        _publish(options, f"{path}/delete-update", body, "Deleted the update on {monitorName}.")
    else:
        changes = {**body, "status": options.status, "message": options.message}
        _publish(options, f"{path}/correct-update", changes, "Corrected the update on {monitorName}.")


def edit_incident(options: EditIncidentOptions) -> None:
    if options.monitors and options.no_monitors:
        raise BadInput("give either --monitor or --no-monitors")
    monitors = options.monitors if options.monitors or options.no_monitors else None
    body = {"title": options.title, "impact": options.impact, "monitors": monitors}
    _publish(options, f"{_path(options)}/edit", body, "Edited {monitorName}.")


def _publish(options: Remote, path: str, body: Json, done: str) -> Json:
    incident = _post(options, path, body, done)
    if not incident["public"]:
        why = "it lies in maintenance" if incident["inMaintenance"] else "it has no public monitor"
        say(
            f"The status page does not show it: {'it is retracted' if incident['retracted'] else why}.",
            aside=True,
        )
    return incident


def _act(options: OneIncident, action: str, body: Json | None, done: str) -> None:
    _post(options, f"{_path(options)}/{action}", body, done)


def _post(options: Remote, path: str, body: Json | None, done: str) -> Json:
    incident: Json = Client(options).call("POST", path, body)
    if options.as_json:
        print_json([incident])
    else:
        say(done.format_map(incident))
    return incident


def _path(options: OneIncident) -> str:
    """The id may be given as the link in an alert."""
    if not (id_ := options.id.rpartition("/incidents/")[2].partition("#")[0].strip()):
        raise BadInput("give an incident's id; `farcheck incident list` shows them")
    return f"/incidents/{path_segment(id_)}"


def _lasted(incident: Json, now: int) -> str:
    return format_duration(max(0, round((incident["endedAt"] or now) - incident["startedAt"], -3)))


def _state(incident: Json) -> str:
    answer = f"acknowledged by {by}" if (by := incident["acknowledgedBy"]) else ""
    # In a list, `retracted` also stands for an incident that lies in maintenance.
    if incident["retracted"] or incident.get("inMaintenance"):
        answer = "not counted"
    return ", ".join(filter(None, [incident["ending"] or "ongoing", answer]))
