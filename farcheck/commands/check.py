"""`farcheck check`: from here, from the fleet, or booked for later."""

from collections import Counter
from collections.abc import Coroutine
from itertools import count
from typing import TYPE_CHECKING, Any

import click
import msgspec

from common.clock import iso, wall_clock
from common.errors import BadInput
from common.model.results import Json, Result, Row
from common.model.spec import Spec
from farcheck.options.checks import CheckOptions
from farcheck.output import outcome_line, print_json, print_table, say
from farcheck.values import parse_time
from farcheck.waterfall import print_waterfall
from scheduler.config.schema.adhoc import spec_from_target

if TYPE_CHECKING:
    from farcheck.client import Client

PAGE_SIZE = 1000
SHORT_TIMEOUT = 100


def check(options: CheckOptions) -> int | Coroutine[Any, Any, int]:
    if sum(map(bool, (options.target, options.list_booked, options.cancel, options.show))) != 1:
        raise BadInput("give a TARGET such as https://example.com, or one of --list, --cancel and --show")
    if options.target and not options.regions and not options.at:
        return _here(_spec(options), options)
    from farcheck.client import Client, path_segment

    client = Client(options)
    if options.list_booked:
        _list(_booked(client), options)
    elif options.cancel:
        client.call("DELETE", f"/checks/{path_segment(options.cancel)}")
        say(f"Cancelled {options.cancel}.", aside=options.as_json)
    elif options.show:
        return _follow(client, client.call("GET", f"/checks/{path_segment(options.show)}"), options)
    else:
        at = parse_time(options.at, wall_clock(), need_zone=True) if options.at else None
        request = {"spec": _spec(options), "regions": options.regions or ["all"], "at": at}
        return _follow(client, client.call("POST", "/checks", request), options)
    return 0


def _booked(client: "Client") -> list[Json]:
    checks: dict[str, Json] = {}
    for page in count(1):
        known = len(checks)
        found = client.call("GET", "/checks", state="booked", limit=PAGE_SIZE, page=page)
        checks |= {check["id"]: check for check in found}
        if len(found) < PAGE_SIZE or len(checks) == known:  # A page past the end repeats the last.
            break
    return list(checks.values())


def _spec(options: CheckOptions) -> Spec:
    headers = [header.partition(":") for header in options.headers]
    if not all(colon for _, colon, _ in headers):
        raise BadInput("write a header like this: -H 'Name: value'")
    if options.timeout and options.timeout < SHORT_TIMEOUT:
        say(f"The timeout is {options.timeout} ms. For seconds, write {options.timeout}s.", aside=True)
    status = {"kind": "statusCode", "compare": "eq", "target": options.status}
    return spec_from_target(
        options.target,
        method=options.method,
        headers=[(name.strip(), value.strip()) for name, _, value in headers],
        body=options.body,
        timeout=options.timeout,
        follow_redirects=not options.no_redirects,
        verify=not options.insecure,
        ip_version=options.ip_version,
        proxy=options.proxy,
        assertions=[status] if options.status else [],
    )


async def _here(spec: Spec, options: CheckOptions) -> int:
    from farcheck.commands.run import as_json, check_here, exit_status

    results: list[Result] = []
    await check_here([spec], options.probe_settings(), 1, lambda _, result: results.append(result))
    result = results[0]
    if options.as_json:
        print_json([as_json(spec.id, result)])
    elif result.row:
        print_waterfall(result.row)
    else:
        click.echo(outcome_line(result.outcome, "", None, result.problem))
    return exit_status(Counter([result.outcome]))


def _follow(client: "Client", check: Json, options: CheckOptions) -> int:
    link = f"{client.url}/checks/{check['id']}"
    if check["state"] == "booked":
        _list([check], options)
        say(f"The result will be at {link}", aside=True)
        return 0
    passed: dict[str, bool] = {}
    for update in client.events(f"/checks/{check['id']}/events"):
        for result in update["results"]:
            if result["state"] != "waiting" and result["region"] not in passed:
                passed[result["region"]] = _show(result, options)
    say(link, aside=True)
    return 0 if len(passed) == len(check["results"]) and all(passed.values()) else 1


def _show(result: Json, options: CheckOptions) -> bool:
    row = msgspec.convert(result["row"], Row | None)
    if options.as_json:
        print_json(
            [row or {"region": result["region"], "requestStatus": "missed", "message": result["problem"]}]
        )
    elif row:
        print_waterfall(row)
        say()
    else:
        click.echo(outcome_line("no result", result["region"], None, result["problem"]))
    return bool(row and not row.error)


def _list(checks: list[Json], options: CheckOptions) -> None:
    if options.as_json:
        print_json(checks)
    elif not checks:
        say("No check is booked.")
    else:
        rows = (
            (c["id"], iso(c["at"]), ",".join(r["region"] for r in c["results"]), c["target"]) for c in checks
        )
        print_table(["id", "booked for", "regions", "target"], rows, left=range(4))
