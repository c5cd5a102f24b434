"""`farcheck status`."""

from collections.abc import Callable
from functools import partial

from common.clock import SECOND, floor, format_duration, iso
from common.model.results import Json
from common.words import counted
from farcheck.client import Client
from farcheck.options.fleet import StatusOptions
from farcheck.output import print_json, print_table, say

_COUNTS = ("planned", "done", "missed", "refused", "invalid", "outstanding", "overdue")


def status(options: StatusOptions) -> int:
    client = Client(options)
    fleet = client.call("GET", "/fleet", minutes=options.minutes)
    rivals, tell = client.rival_leaders(), partial(say, aside=options.as_json)
    _tell_paging(fleet["paging"], rivals, tell)
    _tell_problems(fleet, tell)
    tell()
    if options.as_json:
        print_json(fleet["minutes" if options.by_minute else "regions"])
    else:
        dead_letters = counted(fleet["deadLetters"], "dead letter")
        say(f"Since {iso(fleet['since'])}, over {fleet['transport']}; {dead_letters}")
        say()
        (_print_minutes if options.by_minute else _print_regions)(fleet)
        _print_checkers(fleet)
    for region in fleet["regions"]:
        if not all(checker["kernelTiming"] for checker in region["checkers"]):
            tell(f"note: {region['region']} has no kernel timestamps, so latency includes its own delays")
    return 1 if fleet["conditions"] or fleet["notPaging"] or rivals else 0


def _tell_paging(paging: Json, rivals: list[str], tell: Callable[..., None]) -> None:
    """One leader's answer does not hold if there is another."""
    if rivals:
        tell("You might not be paged.", colour="red")
        tell(f"problem: more than one scheduler leads: {', '.join(rivals)}", colour="red")
        tell("  results that reach the wrong one are not paged; start them all with the same DATABASE_URL")
    else:
        well = paging["paged"] and all(gap["intended"] for gap in paging["gaps"])
        tell(f"{paging['headline']}.", colour="green" if well else "red")
    for gap in paging["gaps"]:
        names = ", ".join(gap["examples"] + ["..."] * (gap["monitors"] > len(gap["examples"])))
        which = f"{counted(gap['monitors'], 'monitor')} ({names}): " if gap["monitors"] else ""
        tell(f"  {which}{gap['cause']}; {gap['remedy']}")
    for gap in paging["advice"]:
        tell(f"note: {gap['cause']}; {gap['remedy']}")


def _tell_problems(fleet: Json, tell: Callable[..., None]) -> None:
    for condition in fleet["conditions"]:
        channel = fleet["channels"].get(condition["subject"]) if condition["kind"] == "channel" else None
        retry = f"; next try at {iso(channel['retryAt'])}" if channel and channel["retryAt"] else ""
        tell(f"problem: {condition['cause']}", colour="red")
        tell(f"  since {iso(condition['since'])}{retry}; {condition['remedy']}")
    if fleet["notPaging"]:
        tell(f"problem: a dead target might not be paged: {fleet['notPaging']}", colour="red")
    if letter := fleet["newestDeadLetter"]:
        again = ", whose replay failed" if letter["failedAgain"] else ""
        tell(
            f"note: dead letters since {iso(fleet['deadLettersSince'])}; the newest{again}: {letter['cause']}"
        )
        tell(f"  {letter['remedy']}")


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
