"""The settings of each kind of alert channel, as the monitor file spells them."""

from msgspec import Struct, field


class _Channel(Struct, frozen=True, tag_field="kind", rename="camel", forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"<{self.__struct_config__.tag} channel>"  # every field may be a secret


class Webhook(_Channel, frozen=True, tag="webhook"):
    url: str
    secret: str = ""
    headers: dict[str, str] = field(default_factory=dict)


class Slack(_Channel, frozen=True, tag="slack"):
    url: str


class Discord(_Channel, frozen=True, tag="discord"):
    url: str


class PagerDuty(_Channel, frozen=True, tag="pagerduty"):
    routing_key: str
    url: str = "https://events.pagerduty.com/v2/enqueue"


class Email(_Channel, frozen=True, tag="email"):
    url: str
    """`smtp://user:password@host:587` or `smtps://...`."""
    sender: str = field(name="from")
    to: tuple[str, ...]


class Apprise(_Channel, frozen=True, tag="apprise"):
    url: str


Channel = Webhook | Slack | Discord | PagerDuty | Email | Apprise
