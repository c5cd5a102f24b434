"""Turns a refusal into JSON for the API, and into a page for a person."""

from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from common.errors import BadInput, Unavailable
from common.web import error_response
from scheduler.planning.on_demand import TooManyChecks
from scheduler.web.auth.login_limit import TooManyAttempts
from scheduler.web.auth.middleware import CSRF_TOKEN, is_api, read_form
from scheduler.web.auth.submissions import OutcomeUnknown
from scheduler.web.pages.rendering import Renderer

_STATUSES: dict[type[Exception], int] = {
    BadInput: 400,
    web.RequestPayloadError: 400,
    TooManyChecks: 429,
    TooManyAttempts: 429,
    Unavailable: 503,
}
REFUSALS: tuple[type[Exception], ...] = (web.HTTPError, *_STATUSES)


def describe(error: Exception) -> tuple[int, str, dict[str, str]]:
    """The status, the message and the headers for one of REFUSALS."""
    if isinstance(error, web.HTTPError):
        headers = {name: value for name, value in error.headers.items() if name != hdrs.CONTENT_TYPE}
        return error.status, (error.text or "").removeprefix(f"{error.status}: "), headers
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    seconds = error.seconds if isinstance(error, TooManyAttempts) else 1
    return status, str(error), {hdrs.RETRY_AFTER: str(seconds)} if status == 429 else {}


def explain_refusals(renderer: Renderer) -> Middleware:
    @web.middleware
    async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except OutcomeUnknown:
            form = await read_form(request)
            return await renderer.page(request, "send_again.html", 409, path=request.raw_path, form=form)
        except REFUSALS as error:
            status, message, headers = describe(error)
        if is_api(request):
            response = error_response(status, message)
        elif CSRF_TOKEN in request:
            title = HTTPStatus(status).phrase
            response = await renderer.page(request, "error.html", status, title=title, message=message)
        else:
            response = web.Response(status=status, text=message)
        response.headers.update(headers)
        return response

    return explain
