"""What people are told of a dead letter: what it holds, why it failed and what to do. Never its content."""

import re
from contextlib import suppress

import msgspec

from common.clock import MINUTE
from common.model import packs, parked
from common.words import counted

FAILED_AGAIN = "it failed again after a replay: "
"""Starts the stored reason of a letter that has come back."""

_REPLAY = "then replay it"
_ADVICE = {
    r"so upgrade it|unknown pack version": (
        "a checker is older than the scheduler, and cannot read it",
        f"upgrade the checkers, {_REPLAY}",
    ),
    r"sink rejected|sink quarantined": (
        "the row store would not take it",
        f"see that the store has the present schema, {_REPLAY}",
    ),
    r"meant for region": (
        "it reached a checker in another region",
        "correct that checker's region, or whatever published it, and purge it",
    ),
    r"more than an hour after": (
        "it was due over an hour after the checker's time",
        f"set the checker's clock, {_REPLAY}",
    ),
    r"delivery attempts": (
        "no checker finished it in the deliveries that the queue allows",
        f"look in the checkers' logs for a crash or a lack of memory, {_REPLAY}",
    ),
    r"neither a pack|plain message|the pack |invalid check|with no reason": (
        "it is not a check that a checker can read",
        "a replay cannot help, so find what published it to this topic, and purge it",
    ),
}
_OTHERWISE = ("a checker could not process it", f"mend what its details name, {_REPLAY}")
_TOO_LATE = "and purge it, since its checks are too old to run"


class Listing(msgspec.Struct, rename="camel"):
    """`cause` is in plain words, and `reason` is as the checker gave it."""

    id: int
    received: int
    topic: str
    reason: str
    size: int
    holds: str
    cause: str
    remedy: str
    failed_again: bool


class _Interval(msgspec.Struct):
    interval: int = MINUTE


def listing(now: int, id_: int, received: int, topic: str, reason: str, data: bytes) -> Listing:
    reason = packs.with_remedy(reason)
    cause, remedy = next((each for words, each in _ADVICE.items() if re.search(words, reason)), _OTHERWISE)
    if is_too_late(data, now):
        remedy = remedy.replace(_REPLAY, _TOO_LATE)
    again = reason.startswith(FAILED_AGAIN)
    return Listing(id_, received, topic, reason, len(data), _holds(data), cause, remedy, again)


def is_too_late(data: bytes, now: int) -> bool:
    """Whether it is a pack whose checks a checker would all count as missed."""
    with suppress(packs.BadMessage, ValueError, RecursionError):
        if packs.is_pack(data):
            header, lines = packs.unpack(data)
            longest = max(msgspec.json.decode(line, type=_Interval).interval for line in lines)
            return now > header.cron_timestamp + header.window + longest
    return False


def _holds(data: bytes) -> str:
    if data.startswith(packs.ROW_MAGIC):
        return "a row"
    if data.startswith(parked.QUARANTINED_MAGIC):
        return "rows"
    if packs.is_pack(data):
        with suppress(packs.BadMessage):
            return counted(len(packs.unpack(data)[1]), "check")
    return "unreadable data"
