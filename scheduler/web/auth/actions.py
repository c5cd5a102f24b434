"""Makes an action happen once however often it is submitted, and has the next page say what it did.

A form is known by its path and its fields, and its `csrf` field differs each time that a page is loaded.
A request to the API is known by its `Idempotency-Key`. Whole answers are kept in memory, and where a form
led is also stored.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from common.clock import MINUTE, SECOND, Clock
from common.errors import BadInput
from scheduler.web.auth.idempotency import Answer, Answers
from scheduler.web.auth.middleware import CSRF_TOKEN, READING, REFRESH_HEADER, is_api
from scheduler.web.auth.roles import CALLER
from scheduler.web.auth.sessions import MAX_SESSIONS
from scheduler.web.auth.submissions import Submissions

KEY_HEADER = "Idempotency-Key"
AGE_HEADER = "Idempotency-Age"
MAX_KEY = 255
LONGEST_TRIP = MINUTE
"""A request may be this much older than it says, since a standby holds it while the leader changes."""
SHOW_WITHIN = MINUTE

MESSAGE = web.RequestKey("message", str)
"""On an action, what it has said. On the request for the page that follows, what to show."""
FORM_KEY = web.RequestKey("form_key", str)
"""On a submitted form, a digest in hex that each repeat of it shares."""
_REPEATED = " The form was sent more than once, but acted on only once."

_WORDS = {
    "check.run": "The check was started.",
    "check.book": "The check was booked.",
    "check.cancel": "The booking was cancelled.",
    "incident.ack": "The incident was acknowledged.",
    "incident.note": "The note was added.",
    "incident.retract": "The incident was retracted.",
    "incident.restore": "The incident was restored.",
    "maintenance.add": "The maintenance was declared.",
    "maintenance.end": "The maintenance was ended.",
    "maintenance.cancel": "The maintenance was cancelled.",
    "silence.add": "The silence was added.",
    "silence.end": "The silence was ended.",
    "token.create": "Made the token {}. It is shown only once: if you missed it, revoke it and make another.",
    "token.revoke": "Revoked {}.",
}
"""For each action in the audit log, with its detail. A handler that has better words calls `say`."""


def say(request: web.Request, message: str) -> None:
    """Have the page to which this form redirects show these sentences, or nothing if there are none."""
    request[MESSAGE] = message


class Actions:
    def __init__(self, submissions: Submissions, clock: Clock) -> None:
        self._submissions = submissions
        self._clock = clock
        self._answers = Answers(clock)
        self._messages: dict[str, tuple[int, str]] = {}
        """By session: when it was left, and the message."""

    @web.middleware
    async def once(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if CALLER not in request or request.match_info.http_exception:
            return await handler(request)
        if request.method in READING:
            if not (is_api(request) or REFRESH_HEADER in request.headers):
                self._take_message(request)
            return await handler(request)
        if not is_api(request):
            return await self._submit(request, handler)
        return await (self._call(request, handler) if KEY_HEADER in request.headers else handler(request))

    async def _submit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        sender = _digest(request[CSRF_TOKEN], request.headers.get("X-CSRF-Token", ""))
        key = sender + await _fingerprint(request)
        request[FORM_KEY] = hashlib.sha256(key).hexdigest()
        handle = partial(self._handle_unless_stored, request, handler)
        response, answer, repeated = await self._run(key, key, handle, partial(_form_answer, request))
        if hdrs.LOCATION in response.headers and answer.message:
            said = answer.message.removesuffix(_REPEATED) + _REPEATED if repeated else answer.message
            self._leave_message(request[CSRF_TOKEN], said)
        return response

    async def _handle_unless_stored(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A form that is cancelled, as when the scheduler stops, stays stored without an outcome."""
        key = request[FORM_KEY]
        if earlier := await self._submissions.begin(key):
            say(request, earlier.message and earlier.message + _REPEATED)
            return web.Response(status=303, headers={hdrs.LOCATION: earlier.location})
        try:
            request[CALLER].require("viewer")  # The token may have been revoked while the form was stored.
            response = await _with_redirects(partial(handler, request))
        except Exception:
            await self._submissions.forget(key)
            raise
        if (answer := _form_answer(request, response)).final:
            # A page is not stored, since it may show a new token.
            location = response.headers.get(hdrs.LOCATION, request.rel_url.raw_path)
            await self._submissions.finish(key, location, answer.message)
        else:
            await self._submissions.forget(key)
        return response

    async def _call(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given, age = request.headers[KEY_HEADER].strip(), request.headers.get(AGE_HEADER)
        if not 0 < len(given) <= MAX_KEY:
            raise BadInput(f"an {KEY_HEADER} has 1 to {MAX_KEY} characters")
        if age is not None and not re.fullmatch("[0-9]{1,9}", age):
            raise BadInput(f"{AGE_HEADER} is the whole seconds since the request was first sent")
        fingerprint, caller = await _fingerprint(request), request[CALLER]
        caller.require("viewer")  # The token may have been revoked while the body arrived.
        key = _digest(caller.token_id, given)
        if age and self._answers.may_have_missed(key, self._clock() - int(age) * SECOND - LONGEST_TRIP):
            raise web.HTTPConflict(
                text="this scheduler does not remember as far back as the first attempt, "
                "which may have done what was asked; look before you repeat it",
                headers={AGE_HEADER: "too old"},
            )
        response, _, repeated = await self._run(
            key, fingerprint, partial(handler, request), lambda r: Answer.of(r, final=r.status < 400)
        )
        if repeated:
            response.headers["Idempotent-Replayed"] = "true"
        return response

    async def _run(
        self,
        key: bytes,
        fingerprint: bytes,
        handle: Callable[[], Awaitable[web.StreamResponse]],
        remember: Callable[[web.StreamResponse], Answer],
    ) -> tuple[web.StreamResponse, Answer, bool]:
        """Return the response, what is remembered of it, and whether this request was a repeat."""
        own: web.StreamResponse | None = None

        async def act() -> Answer:
            nonlocal own
            own = await _with_redirects(handle)
            return remember(own)

        answer = await self._answers.once(key, fingerprint, act)
        return (answer.response(), answer, True) if own is None else (own, answer, False)

    def _leave_message(self, session: str, message: str) -> None:
        self._messages.pop(session, None)
        self._messages[session] = (self._clock(), message)
        if len(self._messages) > MAX_SESSIONS:
            del self._messages[next(iter(self._messages))]

    def _take_message(self, request: web.Request) -> None:
        left_at, message = self._messages.pop(request[CSRF_TOKEN], (0, ""))
        if self._clock() - left_at < SHOW_WITHIN:
            request[MESSAGE] = message


async def _with_redirects(handle: Callable[[], Awaitable[web.StreamResponse]]) -> web.StreamResponse:
    try:
        return await handle()
    except web.HTTPRedirection as redirect:
        return web.Response(status=redirect.status, headers=redirect.headers)


def _form_answer(request: web.Request, response: web.StreamResponse) -> Answer:
    # A page in answer to a form is a refusal or a preview, unless the audit log says otherwise.
    acted = hdrs.LOCATION in response.headers or bool(request[CALLER].done and response.status < 400)
    return Answer.of(response, final=acted, message=request.get(MESSAGE, _describe(request)))


def _describe(request: web.Request) -> str:
    said = (_WORDS.get(action, "Done: {}.").format(detail) for action, detail in request[CALLER].done)
    return " ".join(said) or "Nothing needed to change."


async def _fingerprint(request: web.Request) -> bytes:
    return _digest(request.method, request.raw_path) + hashlib.sha256(await request.read()).digest()


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()
