"""The settings of each kind of alert channel, as the monitor file spells them."""

import re
from base64 import b64decode
from email.utils import getaddresses
from typing import Annotated, Literal
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import force_setattr

from common.hosts import parse_url
from common.model.spec import Tls
from common.model.spec.keys import Mark
from common.model.spec.parts import TOKEN
from common.model.spec.templates import PLACEHOLDER, fill, names_in, split_url

MESSAGE_VALUES = ("summary", "text")
"""What a webhook's template may name that also describes several events at once."""
EVENT_VALUES = (
    *("state", "type", "problem", "id", "incidentId", "monitorId", "name", "reason", "target"),
    *("description", "tags", "since", "at", "url", "incidentUrl"),
)

_Trimmed = Annotated[str, Mark(convert=str.strip)]
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")
_OWN_HEADERS = ("content-length", "transfer-encoding", "webhook-id", "webhook-timestamp", "webhook-signature")
_FORM = re.compile(r"[\w.%\[\]-]+=[^\n]*")
_MAILBOX = re.compile(r"[^@\s]+@[^@\s]+")


def _check_url(url: str, schemes: tuple[str, str] = ("https", "http")) -> None:
    """No error here quotes a value, because any of them may be a secret."""
    if " " in url or "\n" in url:
        raise ValueError("url must not contain spaces or line breaks")
    try:
        parse_url(url, schemes)
    except ValueError as error:
        hint = (
            "; percent-encode any / ? # in a password, or it makes a bad host or port" if "@" in url else ""
        )
        raise ValueError(f"{str(error).replace('the URL', 'url')}{hint}") from None


def _check_address(key: str, address: str) -> None:
    mailboxes = [mailbox for _, mailbox in getaddresses([address])]
    if not address.isprintable() or len(mailboxes) != 1 or not _MAILBOX.fullmatch(mailboxes[0]):
        raise ValueError(f"{key} must be one email address, such as ops@example.com")


class _Channel(Struct, frozen=True, tag_field="kind", rename="camel", forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"<{self.__struct_config__.tag} channel>"  # every field may be a secret


class _WebChannel(_Channel, frozen=True):
    url: _Trimmed

    def __post_init__(self) -> None:
        _check_url(self.url)


class States(Struct, frozen=True, forbid_unknown_fields=True):
    """The words for `{{state}}`."""

    firing: str = "firing"
    resolved: str = "resolved"


class Webhook(_WebChannel, frozen=True, tag="webhook"):
    secret: _Trimmed = ""
    headers: dict[str, str] = field(default_factory=dict)
    method: Annotated[Literal["POST", "PUT", "PATCH", "GET", "DELETE"], Mark("setting", what="a method")] = (
        "POST"
    )
    body: str | None = None
    """A template, in the place of farcheck's own JSON."""
    states: States | None = None

    def __post_init__(self) -> None:
        self._check_templates()
        try:
            _ = self.signing_key
        except ValueError:
            raise ValueError("a secret that starts with whsec_ must go on in base64") from None
        for name, value in self.headers.items():
            if not TOKEN.fullmatch(name):
                raise ValueError("headers has a name with a space, a colon or another forbidden character")
            if name.lower() in _OWN_HEADERS:
                raise ValueError(f"the header {name} is set by farcheck")
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"the header {name} must be one line of ASCII, with no space at either end")

    def _check_templates(self) -> None:
        for key, text in (("url", self.url), ("body", self.body or "")):
            if set(names_in(text)).difference(MESSAGE_VALUES, EVENT_VALUES):
                known = ", ".join([*MESSAGE_VALUES, *EVENT_VALUES])
                raise ValueError(f"{key} has an unknown word in {{{{ }}}}; expected one of {known}")
        try:
            in_origin = split_url(self.url)[1]
        except ValueError:
            in_origin = "yes"
        if in_origin:
            raise ValueError("url may have {{ }} only in its path and its query")
        _check_url(PLACEHOLDER.sub("x", self.url))

    @property
    def names(self) -> set[str]:
        """The values that the URL and the body ask for."""
        return {*names_in(self.url), *names_in(self.body or "")}

    @property
    def content_type(self) -> str:
        """The header, or else what the body looks like before any value is in it."""
        if given := [value for name, value in self.headers.items() if name.lower() == "content-type"]:
            return given[0]
        body = "{}" if self.body is None else PLACEHOLDER.sub("x", self.body).strip()
        if body.startswith(("{", "[")) and body.endswith(("}", "]")) and (body[0] == "{" or '"' in body):
            return "application/json"
        if body.startswith("<") and body.endswith(">"):
            return "application/xml"
        return "application/x-www-form-urlencoded" if _FORM.fullmatch(body) else "text/plain; charset=utf-8"

    @property
    def signing_key(self) -> bytes:
        if self.secret.startswith("whsec_"):
            return b64decode(self.secret.removeprefix("whsec_"), validate=True)
        return self.secret.encode()


class Slack(_WebChannel, frozen=True, tag="slack"):
    pass


class Discord(_WebChannel, frozen=True, tag="discord"):
    pass


class PagerDuty(_Channel, frozen=True, tag="pagerduty"):
    routing_key: _Trimmed
    url: _Trimmed = "https://events.pagerduty.com/v2/enqueue"

    def __post_init__(self) -> None:
        _check_url(self.url)
        if not re.fullmatch(r"[!-~]+", self.routing_key):
            raise ValueError("routingKey must be the integration key of an Events API v2 integration")


class Email(_Channel, frozen=True, tag="email"):
    url: _Trimmed
    """`smtp://user:password@host:587` or `smtps://...`."""
    sender: _Trimmed = field(name="from")
    to: tuple[str, ...]
    tls: Tls | None = None
    username: str = ""
    password: str = ""
    """With `username`, a login that needs no percent-encoding. It goes in the place of the URL's."""

    def __post_init__(self) -> None:
        if self.password and not self.username:
            raise ValueError("password needs a username")
        _check_url(self.url, ("smtp", "smtps"))
        _check_address("from", self.sender)
        if not self.to:
            raise ValueError("to must list at least one email address")
        for address in self.to:
            _check_address("each entry of to", address)


class Apprise(_Channel, frozen=True, tag="apprise"):
    url: _Trimmed
    values: dict[str, str] = field(default_factory=dict)
    """Each is percent-encoded, and takes the place of its `{{name}}` in the URL."""

    def __post_init__(self) -> None:
        if self.values:
            if set(names_in(self.url)).difference(self.values):
                raise ValueError("url has a word in {{ }} that is not a key of values")
            # Filled in here, so that whatever checks the URL sees all of it.
            force_setattr(self, "url", fill(self.url, self.values, lambda text: quote(text.strip(), safe="")))
        if not re.fullmatch(r"[A-Za-z0-9]+://.*", self.url):
            raise ValueError("url must be an Apprise URL, such as tgram://TOKEN/CHAT")


Channel = Webhook | Slack | Discord | PagerDuty | Email | Apprise
