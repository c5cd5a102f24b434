"""What a new hold may be, and when it only repeats another."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from common.clock import DAY, SECOND, format_duration
from common.errors import BadInput
from scheduler.alerts.journal import INCIDENT_RETENTION
from scheduler.config.model import Config
from scheduler.config.problems import closest, printable
from scheduler.state.holds import Hold

SHORTEST = SECOND
LONGEST = 31 * DAY
HORIZON = INCIDENT_RETENTION
"""How far from now maintenance may start, and how long it is kept."""
MAX_REASON = 500
MAX_NAMES = 100
MAX_UNFINISHED = 1000
MAX_WINDOWS = 20_000
KEPT_SILENCES = 1000
"""Of those that are over."""
REPEATS_WITHIN = 10 * SECOND


def check(hold: Hold, config: Config) -> None:
    """Raises BadInput."""
    if not SHORTEST <= hold.ends_at - hold.starts_at <= LONGEST:
        raise BadInput(f"it must last from {format_duration(SHORTEST)} to {format_duration(LONGEST)}")
    if abs(hold.starts_at - hold.created_at) > HORIZON:
        raise BadInput(f"maintenance must start within {HORIZON // DAY} days of now")
    if not 0 < len(hold.reason) <= MAX_REASON:
        raise BadInput(f"give a reason, of up to {MAX_REASON} characters")
    if [bool(hold.monitors), bool(hold.tags), hold.all].count(True) != 1:
        raise BadInput("say what it covers: either monitors, or tags, or all")
    if len(hold.monitors + hold.tags) > MAX_NAMES:
        raise BadInput(f"name at most {MAX_NAMES} monitors or tags; for more, give them a tag")
    require_known(hold.monitors, config.monitors, "no monitor has the id")
    if hold.tags:
        require_known(
            hold.tags, {tag for m in config.monitors.values() for tag in m.tags}, "no monitor has the tag"
        )
    if not config.monitors:
        raise BadInput("there are no monitors")


def check_room(new: Hold, others: Collection[Hold]) -> None:
    """`others` are of the same kind. Raises BadInput."""
    now = new.created_at
    if new.ends_at > now and sum(hold.ends_at > now for hold in others) >= MAX_UNFINISHED:
        raise BadInput(f"{MAX_UNFINISHED:,} are already active or planned; end some, or use a tag")
    if new.kind == "maintenance" and len(others) >= MAX_WINDOWS:
        raise BadInput(
            f"{MAX_WINDOWS:,} windows were declared in the last {HORIZON // DAY} days, which is the limit; "
            "use a silence, or a calendar"
        )


def repeats(new: Hold, old: Hold) -> bool:
    """Whether the same person has asked for the same thing again, as with a double click."""
    shift = new.starts_at - old.starts_at
    if old.id != new.id and abs(shift) > min(REPEATS_WITHIN, (old.ends_at - old.starts_at) // 10):
        return False
    moved = replace(new, starts_at=old.starts_at, ends_at=new.ends_at - shift)
    return replace(moved, id=old.id, created_at=old.created_at) == old


def require_known(names: Iterable[str], known: Collection[str], problem: str) -> None:
    """Raise BadInput for the first name that is not known, and suggest the closest that is."""
    for name in names:
        if name not in known:
            hint = f"; did you mean {meant}?" if (meant := closest(name[:200], known)) else ""
            raise BadInput(printable(f"{problem} {name[:200]!r}{hint}"))
