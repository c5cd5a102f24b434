"""`farcheck status`."""

from functools import partial

from common.clock import SECOND, floor, format_duration, iso
from common.model.results import Json
from common.words import counted
from farcheck.client import Client
from farcheck.options.fleet import StatusOptions
from farcheck.output import print_json, print_table, say

_COUNTS = ("planned", "done", "missed", "refused", "invalid", "outstanding")


def status(options: StatusOptions) -> int:
    client = Client(options)
    fleet = client.call("GET", "/fleet", minutes=options.minutes)
    if options.as_json:
        print_json(fleet["minutes" if options.by_minute else "regions"])
    else:
        dead_letters = counted(fleet["deadLetters"], "dead letter")
        say(f"Since {iso(fleet['since'])}, over {fleet['transport']}; {dead_letters}")
        say()
        (_print_minutes if options.by_minute else _print_regions)(fleet)
        _print_checkers(fleet)
    tell = partial(say, aside=options.as_json)
    for region in fleet["regions"]:
        if not all(checker["kernelTiming"] for checker in region["checkers"]):
            tell(f"note: {region['region']} has no kernel timestamps, so latency includes its own delays")
    for condition in fleet["conditions"]:
        tell(f"problem: {condition['cause']}", colour="red")
        tell(f"  since {iso(condition['since'])}; {condition['remedy']}")
    if fleet["notPaging"]:
        tell(f"problem: a dead target might not be paged: {fleet['notPaging']}", colour="red")
    if rivals := client.rival_leaders():
        tell(f"problem: more than one scheduler leads: {', '.join(rivals)}", colour="red")
        tell("  results that reach the wrong one are not paged; start them all with the same DATABASE_URL")
    return 1 if fleet["conditions"] or fleet["notPaging"] or rivals else 0


def _account(account: Json) -> list[str]:
    mean = account["meanLateness"]
    lateness = "-" if mean is None else f"{mean:.0f} / {account['worstLateness']} ms"
    return [*(f"{account[count]:,}" for count in _COUNTS), lateness]


def _age(fleet: Json, at: int | None) -> str:
    return "-" if at is None else format_duration(floor(max(0, fleet["now"] - at), SECOND))


def _print_minutes(fleet: Json) -> None:
    rows = ([a["region"], iso(a["minute"]), *_account(a)] for a in fleet["minutes"])
    print_table(["region", "minute", *_COUNTS, "late mean / worst"], rows, left=(0, 1))


def _print_regions(fleet: Json) -> None:
    rows = (
        [
            r["region"],
            r["transport"],
            *_account(r["account"]),
            _age(fleet, r["oldestUnfinished"]),
            _age(fleet, r["lastSeen"]),
        ]
        for r in fleet["regions"]
    )
    headings = ["region", "transport", *_COUNTS, "late mean / worst", "oldest unfinished", "last seen"]
    print_table(headings, rows, left=(0, 1))


def _print_checkers(fleet: Json) -> None:
    rows = [
        [
            region["region"] + (" (simulated)" if c["simulated"] else ""),
            c["id"],
            ",".join(name + ("(failing)" if why else "") for name, why in c["transports"].items()),
            _age(fleet, c["lastSeen"]),
            *(f"{n:,}" for n in (c["sleeping"], c["active"], c["nacks"])),
            *(f"{c['sink'][counter]:,}" for counter in ("written", "buffered", "throttled", "rejected")),
            c["sink"]["problem"] or "ok",
        ]
        for region in fleet["regions"]
        for c in region["checkers"]
    ]
    if rows:
        say()
        headings = "region checker takes seen sleeping active nacks written buffered 429s rejected sink"
        print_table(headings.split(), rows, left=(0, 1, 2, 11))
