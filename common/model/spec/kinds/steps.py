"""Several HTTP requests in a row, which share cookies and captured values."""

import re
from collections.abc import Iterator

from msgspec import structs

from common.model.spec.auth import Login, OAuth2
from common.model.spec.keys import Public, Wire
from common.model.spec.kinds.http import HttpRequest, default_content_type
from common.model.spec.parts import TOKEN, Assertion
from common.model.spec.request import MonitorRequest
from common.model.spec.templates import (
    PLACEHOLDER,
    Values,
    fill,
    fill_body,
    fill_header,
    fill_url,
    names_in,
    split_url,
)

MAX_STEPS = 20
MAX_CAPTURES = 20
"""In one step."""
MAX_STEP_ASSERTIONS = 100
"""In all steps together."""
_CAPTURE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_FIXED_HEADERS = ("host", "content-type", "content-length", "transfer-encoding")
"""They decide where a request goes and how it is read."""

KeyPath = tuple[str | int, ...]


class StepError(ValueError):
    """A mistake that shows only beside the other steps. `path` leads from the monitor to its key."""

    def __init__(self, message: str, path: KeyPath) -> None:
        super().__init__(message)
        self.path = path


class Capture(Wire, frozen=True):
    """Where a value is in a response."""

    json_body: Public = ""
    """A JSONPath."""
    header: Public = ""
    text_body: Public = ""
    """A regular expression with one group."""
    cookie: Public = ""

    def __post_init__(self) -> None:
        if sum(map(bool, structs.astuple(self))) != 1:
            raise ValueError("a capture takes exactly one of jsonBody, header, textBody and cookie")
        if self.header and not TOKEN.fullmatch(self.header):
            raise ValueError("the header's name holds a space, a colon or another separator")

    @property
    def reads_body(self) -> bool:
        return bool(self.json_body or self.text_body)


class StepRequest(HttpRequest, frozen=True):
    """An HTTP request that may hold `{{name}}`."""

    def check_url(self, url: str) -> None:
        origin, _, rest = split_url(url)
        super().check_url(origin + rest)

    def check_host_header(self, value: str) -> None:
        if not names_in(value):  # The steps report a placeholder, in better words.
            super().check_host_header(value)

    def filled(self, values: Values) -> HttpRequest:
        """The request to send. Raises ValueError if a value cannot go where it is asked for."""
        headers = tuple((name, fill_header(name, text, values)) for name, text in self.headers)
        body, auth = self.body, self.auth
        if names_in(body):
            content_type = next((text for name, text in headers if name.lower() == "content-type"), None)
            if content_type is None:
                # Chosen now, so that a value at the start of the body has no say in it.
                content_type = default_content_type(PLACEHOLDER.sub("x", body).encode())
                headers += (("Content-Type", content_type),)
            body = fill_body(body, content_type, values)
        if isinstance(auth, Login):
            auth = type(auth)(fill(auth.username, values), fill(auth.password, values))
        fields = structs.asdict(self)
        fields.update(url=fill_url(self.url, values), headers=headers, body=body, auth=auth)
        return HttpRequest(**fields)


class Step(Wire, frozen=True, kw_only=True):
    name: Public = ""
    request: StepRequest
    capture: dict[str, Capture] | None = None
    assertions: tuple[Assertion, ...] = ()

    def __post_init__(self) -> None:
        if len(self.name) > 60 or not self.name.isprintable():
            raise ValueError("the name must be one line of at most 60 characters")
        if len(self.capture or ()) > MAX_CAPTURES:
            raise ValueError(f"a step may capture at most {MAX_CAPTURES} values")
        if not all(map(_CAPTURE_NAME.fullmatch, self.capture or ())):
            raise ValueError(
                "what a capture is called must start with a letter, and hold only A-Z, 0-9, _ and -"
            )
        for assertion in self.assertions:
            self.request.check_assertion(assertion)

    def texts(self) -> Iterator[tuple[KeyPath, str, bool]]:
        """Each text in which someone may write `{{name}}`: its key, the text, and whether that is allowed."""
        request, auth = self.request, self.request.auth
        yield ("request", "url"), request.url, True
        yield ("request", "body"), request.body, True
        yield ("request", "proxy"), request.proxy, False
        for name, value in request.headers:
            yield ("request", "headers", name), value, name.lower() not in _FIXED_HEADERS
        if isinstance(auth, Login):
            yield ("request", "auth", "username"), auth.username, True
            yield ("request", "auth", "password"), auth.password, True
        elif isinstance(auth, OAuth2):
            texts = (auth.token_url, auth.client_id, auth.client_secret, auth.audience, *auth.scopes)
            yield ("request", "auth"), " ".join([*texts, *(auth.params or {}).values()]), False
        for index, assertion in enumerate(self.assertions):
            yield ("assertions", index, "target"), assertion.target, True
            yield ("assertions", index), assertion.key, False
        for name, capture in (self.capture or {}).items():
            yield ("capture", name), capture.json_body + capture.text_body + capture.cookie, False


class StepsRequest(MonitorRequest, frozen=True, tag="steps"):
    file_key = "steps"

    steps: tuple[Step, ...]

    @property
    def target(self) -> str:
        return self.steps[0].request.url

    @property
    def only_reads(self) -> bool:
        return all(step.request.only_reads for step in self.steps)

    def __post_init__(self) -> None:
        if not 0 < len(self.steps) <= MAX_STEPS:
            raise ValueError(f"a monitor needs from 1 to {MAX_STEPS} steps")
        if sum(len(step.assertions) for step in self.steps) > MAX_STEP_ASSERTIONS:
            raise ValueError(f"the steps may have at most {MAX_STEP_ASSERTIONS} assertions together")
        captured: dict[str, str] = {}
        names = set()
        for index, step in enumerate(self.steps):
            if step.name and step.name in names:
                raise StepError("an earlier step has this name", ("steps", index, "name"))
            names.add(step.name)
            _check_placeholders(step, ("steps", index), captured)
            captured |= dict.fromkeys(step.capture or (), "")

    def check_assertion(self, assertion: Assertion) -> None:
        raise ValueError("assertions go in the step whose response they test")


def _check_placeholders(step: Step, at: KeyPath, captured: Values) -> None:
    for path, text, allowed in step.texts():
        for name in names_in(text):
            if not allowed:
                raise StepError(f"{{{{{name}}}}} cannot be used here", at + path)
            if name not in captured:
                known = f"; they capture {', '.join(captured)}" if captured else ""
                raise StepError(f"no earlier step captures {{{{{name}}}}}{known}", at + path)
