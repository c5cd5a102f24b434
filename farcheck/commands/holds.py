"""`farcheck silence` and `farcheck maintenance`."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import tzlocal

from common.clock import SECOND
from common.errors import BadInput
from common.words import counted
from farcheck.client import Client, path_segment
from farcheck.options import Remote
from farcheck.options.holds import AddMaintenanceOptions, AddOptions, EndOptions, ListOptions
from farcheck.output import print_json, print_table, say

Hold = dict[str, Any]


def add_silence(options: AddOptions) -> None:
    hold = _add("/silences", options, {})
    _report(options, hold, f"Silence {hold['id']} holds the notifications of {_extent(hold)}.")


def add_maintenance(options: AddMaintenanceOptions) -> None:
    start = {} if options.start is None else {"from": options.start, "zone": _local_zone()}
    hold = _add("/maintenance", options, start | {"message": options.message})
    _report(options, hold, f"Maintenance {hold['id']} covers {_extent(hold)}.")


def list_silences(options: ListOptions) -> None:
    _list("/silences", "silence", options)


def list_maintenance(options: ListOptions) -> None:
    _list("/maintenance", "maintenance window", options)


def end_silence(options: EndOptions) -> None:
    hold = _end("/silences", options, "end")
    _report(options, hold, f"Silence {hold['id']} ended at {_time(hold['endsAt'])}.")


def end_maintenance(options: EndOptions) -> None:
    _end_window(options, "end")


def cancel_maintenance(options: EndOptions) -> None:
    _end_window(options, "cancel")


def _end_window(options: EndOptions, action: str) -> None:
    hold = _end("/maintenance", options, action)
    outcome = (
        "is cancelled, and excludes no time"
        if hold["state"] == "cancelled"
        else f"ended at {_time(hold['endsAt'])}. Its time stays excluded unless you cancel it"
    )
    _report(options, hold, f"Maintenance {hold['id']} {outcome}.")


def _add(path: str, options: AddOptions, more: dict[str, Any]) -> Any:
    if [bool(options.monitors), bool(options.tags), options.all].count(True) != 1:
        raise BadInput("say what it covers, with one of --monitor ID, --tag TAG and --all")
    body = {"monitors": options.monitors, "tags": options.tags, "all": options.all}
    return Client(options).call(
        "POST", path, body | {"for": options.duration, "reason": options.reason} | more
    )


def _end(path: str, options: EndOptions, action: str) -> Any:
    return Client(options).call("POST", f"{path}/{path_segment(options.id)}/{action}")


def _list(path: str, noun: str, options: ListOptions) -> None:
    client, query = Client(options), {"all": options.all, "limit": 1000}
    first = client.call("GET", path, **query)
    rest = (client.call("GET", path, **query, page=page) for page in range(2, first["pages"] + 1))
    holds = [hold for page in (first, *rest) for hold in page["holds"]]
    if options.as_json:
        print_json(holds)
        return
    if holds:
        headings = ["id", "state", "covers", "from", "until", "by", "reason"]
        print_table(headings, map(_row, holds), left=range(len(headings)))
    hidden = sum(first["counts"].values()) - first["total"]
    say(counted(len(holds), noun) + (f"; --all also lists {hidden:,} over or cancelled" if hidden else ""))


def _row(hold: Hold) -> list[str]:
    covers = ", ".join(hold["monitors"] or (f"tag {tag}" for tag in hold["tags"])) or "all"
    state = hold["state"] + ("" if hold["saved"] else ", not saved")
    times = map(_time, (hold["startsAt"], hold["endsAt"]))
    return [hold["id"], state, covers, *times, hold["createdBy"], hold["reason"]]


def _report(options: Remote, hold: Hold, sentence: str) -> None:
    if options.as_json:
        print_json([hold])
    else:
        say(sentence)
    if not hold["saved"]:
        say("This is in force but not saved: a restart loses it until the database is back.", aside=True)


def _extent(hold: Hold) -> str:
    return (
        f"{counted(hold['matches'], 'monitor')} from {_time(hold['startsAt'])} until {_time(hold['endsAt'])}"
    )


def _time(at: int) -> str:
    return f"{datetime.fromtimestamp(at // SECOND).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _local_zone() -> str | None:
    """None if this machine's zone has no name. The scheduler then refuses a time that gives none."""
    try:
        name = tzlocal.get_localzone_name()
        # A TZ that gives rules in place of a name is passed over for the system's zone.
        is_in_use = datetime.now(ZoneInfo(name)).utcoffset() == datetime.now().astimezone().utcoffset()
        return name if is_in_use else None
    except (LookupError, TypeError, ValueError):
        return None
