"""Turns a refusal into JSON for the API, and into a page for a person."""

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from common.errors import BadInput, Unavailable
from common.web import error_response
from scheduler.dashboard.attempts import TooManyAttempts
from scheduler.tickets import TooManyChecks

STATUSES: dict[type[Exception], int] = {
    BadInput: 400,
    web.RequestPayloadError: 400,
    TooManyChecks: 429,
    TooManyAttempts: 429,
    Unavailable: 503,
}
REFUSALS = (web.HTTPError, *STATUSES)


def describe(error: Exception) -> tuple[int, str, dict[str, str]]:
    """The status, the message and the headers for one of REFUSALS."""
    if isinstance(error, web.HTTPError):
        headers = {name: value for name, value in error.headers.items() if name != hdrs.CONTENT_TYPE}
        return error.status, (error.text or "").removeprefix(f"{error.status}: "), headers
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    seconds = error.seconds if isinstance(error, TooManyAttempts) else 1
    return status, str(error), {hdrs.RETRY_AFTER: str(seconds)} if status == 429 else {}


@web.middleware
async def explain_refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except REFUSALS as error:
        status, message, headers = describe(error)
    response = error_response(status, message)
    response.headers.update(headers)
    return response
