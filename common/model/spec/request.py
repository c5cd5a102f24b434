"""What a kind of monitor says about itself."""

from functools import cache
from typing import Any, ClassVar
from urllib.parse import urlsplit

from common.errors import BadInput
from common.hosts import with_port
from common.model.spec.keys import Key, Wire, keys_of, tag_of
from common.model.spec.parts import Assertion, AssertionKind


class MonitorRequest(Wire, frozen=True, tag_field="kind"):
    """The base of every kind's struct. Its `tag` is the kind's name, and its fields are the kind's keys."""

    file_key: ClassVar[str] = "request"
    """The monitor's key that holds the fields. If a field has this name, the key holds that field alone."""
    assertion_kinds: ClassVar[tuple[AssertionKind, ...]] = ()
    schemes: ClassVar[tuple[str, ...]] = ()
    """The schemes of the addresses that `farcheck check`, the API and the form take for this kind."""
    examples: ClassVar[tuple[str, ...]] = ()
    """Such addresses, for the form and for error messages."""

    @property
    def target(self) -> str:
        """The first field marked as a URL or a host, with any `port`. To show it, use `shown_target`."""
        key = target_key(type(self))
        if key is None:
            return ""
        address: str = getattr(self, key.attribute)
        if key.mark.holds == "host" and (port := getattr(self, "port", None)):
            return with_port(address.strip("[]"), port)
        return address

    @property
    def only_reads(self) -> bool:
        """Whether the request is known to change nothing at its target, so that a repeat is harmless."""
        return False

    @classmethod
    def from_address(cls, address: str) -> dict[str, Any] | None:
        """The keys of the request for an address with one of `schemes`, or None if it does not fit."""
        key, parts = target_key(cls), urlsplit(address)
        if key is None:
            return None
        if key.mark.holds == "url":
            return {key.name: address}
        port = keys_of(cls).get("port")
        if port and port.required and parts.port is None:
            raise BadInput(f"the target needs a port, as in {parts.scheme}://example.com:443")
        if parts.path.strip("/") or parts.query or parts.username or (parts.port and not port):
            return None
        return {key.name: parts.hostname} | ({"port": parts.port} if port else {})

    def check_assertion(self, assertion: Assertion) -> None:
        """Raise ValueError if this request gives the assertion nothing to test."""
        if assertion.kind not in self.assertion_kinds:
            raise ValueError(
                f"a {assertion.kind} assertion does not fit a monitor of kind {tag_of(type(self))}"
            )


@cache
def target_key(struct: type[Wire]) -> Key | None:
    return next((key for key in keys_of(struct).values() if key.mark.holds in ("url", "host")), None)
