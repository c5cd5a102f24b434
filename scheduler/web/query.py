"""The one rule for query parameters: a route honours each, or answers 400."""

from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from common.errors import BadInput
from scheduler.config.problems import printable, suggest
from scheduler.web.auth.roles import ROLES, access_of

_TAKEN = web.RequestKey("taken_parameters", tuple)


def take_parameters(request: web.Request, names: Iterable[str]) -> dict[str, str]:
    """Declare that the route honours these parameters, and return those that have a value."""
    names = tuple(names)
    request[_TAKEN] = (*request.get(_TAKEN, ()), *names)
    for name in names:
        if len(set(request.query.getall(name, ()))) > 1:
            raise BadInput(f"the query parameter {name} takes one value")
    return {name: value for name in names if (value := request.query.get(name))}


def refuse_other_parameters(request: web.Request) -> None:
    """Only what mail trackers and cache busters add to a link is let through."""
    taken = dict.fromkeys(request.get(_TAKEN, ()))
    for name in request.query:
        if name not in taken and name != "_" and not name.startswith("utm_"):
            hint = suggest(name, taken) if taken else "; this address takes none"
            raise BadInput(printable(f"unknown query parameter {name[:100]!r}{hint}"))


@web.middleware
async def refuse_ignored_parameters(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Hold back a page that did not take all of its parameters.

    Public pages are exempt: other sites add what they like to a link, and it must still open.
    """
    response = await handler(request)
    is_page = request.method in ("GET", "HEAD") and access_of(request.match_info.route) in ROLES
    if is_page and response.status == 200 and not response.prepared:
        refuse_other_parameters(request)
    return response
