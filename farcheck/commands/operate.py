"""`farcheck transport` and `farcheck dead-letters`."""

from common.clock import iso
from common.errors import BadInput
from common.model.results import Json
from common.words import counted
from farcheck.client import Client
from farcheck.options import RegionOptions
from farcheck.options.fleet import ChosenLettersOptions, ListLettersOptions, PurgeOptions, SetTransportOptions
from farcheck.output import print_json, print_table, say


def show_transport(options: RegionOptions) -> None:
    _print_routes(Client(options).call("GET", "/transport"), options)


def set_transport(options: SetTransportOptions) -> None:
    change = {"transport": options.name, "regions": options.regions, "force": options.force}
    _print_routes(Client(options).call("PUT", "/transport", change), options)
    say("This holds from the next tick. Watch it with `farcheck status`.", aside=True)


def _print_routes(routes: Json, options: RegionOptions) -> None:
    if unknown := set(options.regions) - routes["regions"].keys():
        raise BadInput(f"unknown region {min(unknown)!r}; this fleet has {', '.join(routes['regions'])}")
    chosen = [(region, routes["regions"][region]) for region in options.regions or routes["regions"]]
    if options.as_json:
        print_json({"region": region, "transport": name} for region, name in chosen)
        return
    print_table(["region", "transport"], chosen, left=(0, 1))
    if routes["routes"] != routes["setting"]:
        say(f"Switched to {routes['routes']}; the scheduler's CHECKER_TRANSPORT is {routes['setting']}.")


def list_dead_letters(options: ListLettersOptions) -> None:
    found = Client(options).call("GET", "/dead-letters", limit=options.limit, page=options.page)
    letters = found["letters"]
    if options.as_json:
        print_json(letters)
        return
    if letters:
        rows = ((x["id"], iso(x["received"]), x["topic"], x["holds"], x["reason"]) for x in letters)
        print_table(["id", "received", "topic", "holds", "reason"], rows, left=range(1, 5))
    for cause, remedy in dict.fromkeys((letter["cause"], letter["remedy"]) for letter in letters):
        ids = [str(x["id"]) for x in letters if (x["cause"], x["remedy"]) == (cause, remedy)]
        say(f"{', '.join(ids)}: {cause}; {remedy}")
    place = f"; this is --page {found['page']} of {found['pages']}" if found["pages"] > 1 else ""
    say(counted(found["count"], "dead letter") + place)


def settle_dead_letters(options: ChosenLettersOptions) -> int:
    action, did = ("purge", "Purged") if isinstance(options, PurgeOptions) else ("replay", "Replayed")
    if bool(options.ids) == options.everything:
        raise BadInput("give either the ids that `farcheck dead-letters list` shows, or --all")
    chosen = {"all": True} if options.everything else {"ids": options.ids}
    done = Client(options).call("POST", f"/dead-letters/{action}", chosen)
    if options.as_json:
        print_json([done])
    else:
        say(f"{did} {counted(done['count'], 'dead letter')}.")
    if late := done.get("tooLate"):
        say(f"{late:,} held only checks that are too old to run.", aside=True)
    if failed := done.get("failedAgain"):
        say(f"{failed:,} failed again; `farcheck dead-letters list` says why.", aside=True, colour="red")
    return 1 if failed else 0
