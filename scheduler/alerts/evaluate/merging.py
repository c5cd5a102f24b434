"""Merges two records of one monitor, or gives up an unsaved one, without leaving an alert open for good."""

from collections.abc import Collection

from msgspec.structs import replace

from scheduler.alerts.evaluate.monitor_state import MonitorState, Transition
from scheduler.state.alert_types import Record


def merge(first: Record, second: Record, ended: Collection[str] = ()) -> Record:
    """The record with the later round gives the status, then an acknowledged one, and then `second`.

    `ended` has the incidents whose channels need nothing more from the other record.
    """
    base, other = (second, first) if second.decided_at and _rank(second) >= _rank(first) else (first, second)
    notices = base.notices()
    for name, notice in other.notices().items():
        if notice.incident_id not in ended or notice.duplicates:
            notices[name] = notices[name].merged(notice) if name in notices else notice
    warned_of = base.warned_of if base.warning else other.warned_of
    return replace(base, **notices, warned_of=warned_of, refused_in=base.refused_in | second.refused_in)


def _rank(record: Record) -> tuple[int, bool]:
    return record.settled, bool(record.told and record.told.acknowledged_by)


def abandon(record: Record, saved_at: int, reason: str, now: int) -> Transition:
    """Close and forget the alerts that began after the last save. A further failure is a new incident."""
    unsaved = {
        name: notice
        for name, notice in record.notices().items()
        if (record.decided_at if notice is record.told else notice.since) > saved_at
    }
    ends = [end for notice in unsaved.values() for end in notice.end("closed", now, reason)]
    warned_of = () if "warning" in unsaved else record.warned_of
    state = MonitorState(replace(record, **dict.fromkeys(unsaved), warned_of=warned_of))
    if "told" in unsaved and record.incident:
        ended = replace(record.incident, ended_at=now, ending="changed")
        return Transition(state.with_record(incident=None), ends, [ended])
    return Transition(state, ends)
