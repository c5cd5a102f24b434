"""Health conditions: the things that can be wrong with farcheck itself."""

from typing import Literal, NamedTuple

from msgspec import Struct

from common.clock import MINUTE, SECOND

NEWS_FOR = 10 * MINUTE
"""How long a single event, such as a rejected row, stays a condition."""
STATE_FILE = "state.db"

Kind = Literal[
    "tick",
    "restarting",
    "heartbeat",
    "unwritable",
    "damaged",
    "disk",
    "config",
    "sets",
    "holds",
    "leader",
    "standby",
    "channel",
    "dead-letters",
    "unchecked",
    "unheard",
    "silent",
    "clock",
    "consumer",
    "publish",
    "resolver",
    "route",
    "suspected",
    "refused",
    "missed",
    "backlog",
    "sink",
    "rejected",
    "dropped",
]


class Policy(NamedTuple):
    grace: int = 0
    """How long it must last before a fleet alert goes out, so that a hiccup wakes nobody."""
    hides_outages: bool = False
    """A target could go down unpaged because of it, so the heartbeat stops unless somebody has been told."""
    regional: bool = False
    """Its subject is a region."""
    stops_votes: bool = False
    """The region cannot be relied on to vote on any monitor."""
    effect_of: tuple[Kind, ...] = ()
    """It gets no alert of its own while one of these is true of the same region, or of no region."""


_NO_VOTES = Policy(hides_outages=True, regional=True, stops_votes=True)
_CUT_OFF: tuple[Kind, ...] = ("silent", "clock", "consumer", "publish")

KINDS: dict[Kind, Policy] = {
    "leader": Policy(),
    "tick": Policy(grace=30 * SECOND, hides_outages=True),
    "restarting": Policy(hides_outages=True),
    "damaged": Policy(),
    "unwritable": Policy(grace=10 * SECOND),
    "disk": Policy(),
    "config": Policy(),
    "standby": Policy(grace=15 * MINUTE),
    "sets": Policy(hides_outages=True),
    "holds": Policy(grace=10 * SECOND),
    "channel": Policy(grace=30 * SECOND, hides_outages=True),
    "heartbeat": Policy(grace=150 * SECOND),
    "silent": _NO_VOTES,
    "clock": _NO_VOTES._replace(grace=30 * SECOND),
    "consumer": _NO_VOTES._replace(grace=45 * SECOND),
    "publish": _NO_VOTES._replace(effect_of=("silent", "consumer")),
    "resolver": _NO_VOTES,
    "route": Policy(hides_outages=True, regional=True),
    "suspected": _NO_VOTES,
    "refused": Policy(hides_outages=True, regional=True),
    "missed": _NO_VOTES._replace(effect_of=_CUT_OFF),
    "backlog": _NO_VOTES._replace(effect_of=(*_CUT_OFF, "resolver", "missed")),
    "unchecked": Policy(hides_outages=True),
    "unheard": Policy(grace=3 * MINUTE, hides_outages=True),
    "sink": Policy(regional=True, effect_of=("unwritable",)),
    "rejected": Policy(regional=True),
    "dropped": Policy(regional=True),
    "dead-letters": Policy(),
}
"""In the order in which they are listed: causes before their effects."""


class Condition(Struct, frozen=True, rename="camel"):
    """Its cause and remedy are shown and sent, so they hold no secret."""

    kind: Kind
    subject: str
    """The region, channel, file or standby that it is about. Empty if there can be only one of its kind."""
    since: int
    cause: str
    """What is wrong, as a sentence without its capital or full stop."""
    remedy: str
    """What an operator should do, written the same way."""

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.subject}" if self.subject else self.kind

    def is_explained_by(self, other: "Condition") -> bool:
        if self.kind in ("unwritable", "disk"):  # The files share a disk, and one alert speaks for it.
            return self.key != other.key == f"unwritable:{STATE_FILE}"
        same_place = not KINDS[other.kind].regional or other.subject in ("", self.subject)
        return same_place and other.kind in KINDS[self.kind].effect_of
