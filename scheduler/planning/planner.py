"""Which checks fall in a minute. Nothing here reads a clock or does I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from copy import copy
from functools import cache, lru_cache, partial

from common.clock import MINUTE, floor
from common.model.spread import fnv1a64
from scheduler.batches import HALF_MINUTE, Entry, RegionBatch, batches_of, entries_of
from scheduler.config.calendars import Schedule
from scheduler.config.model import Monitor


class Planner:
    def __init__(self, monitors: Iterable[Monitor], window: int, known: Iterable[Entry] = ()) -> None:
        """`known` has earlier entries, for this window, of monitors whose spec is the same."""
        active = {m.id: m for m in monitors if m.is_checked and m.regions}
        self.longest_check = max((m.spec.timeout * m.spec.attempts for m in active.values()), default=0)
        kept = {entry.id: entry for entry in known if entry.id in active}
        made = entries_of((m for key, m in active.items() if key not in kept), window)
        self._take(_placed(sorted([*kept.values(), *made]), active))

    def rescheduled(self, monitors: Mapping[str, Monitor]) -> "Planner":
        """Return a planner for the same monitors with other schedules, without encoding them again."""
        planner = copy(self)
        planner._take(_placed(self.entries, monitors))
        return planner

    def _take(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.schedules = {entry.schedule for entry in self.entries if entry.schedule}
        movable: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            if entry.schedule and entry.interval > MINUTE:
                movable[entry.interval].append(entry)
        self._moves = {
            interval: lru_cache(2)(partial(_moves, entries)) for interval, entries in movable.items()
        }

    def plan(self, minute: int) -> list[RegionBatch]:
        due = [e for e in self.entries if minute % max(e.interval, MINUTE) == e.minute * MINUTE]
        again = [entry for entry in due if entry.interval == HALF_MINUTE]
        moved = [e for step, moves in self._moves.items() for e in moves(floor(minute, step)).get(minute, ())]
        due = sorted(due + moved) if moved else due
        return self._batches(minute, due) + self._batches(minute + HALF_MINUTE, again)

    def minutes(self, monitor_ids: Set[str], at: int) -> dict[str, int]:
        """The minute in which each is checked, in its interval that holds `at`.

        Left out are those whose interval is a minute or less, or has no open time.
        """
        moved = {
            entry.id: minute
            for interval, moves in self._moves.items()
            for minute, entries in moves(floor(at, interval)).items()
            for entry in entries
        }
        minutes = {}
        for entry in self.entries:
            if entry.id in monitor_ids and entry.interval > MINUTE:
                minute = moved.get(entry.id, floor(at, entry.interval) + entry.minute * MINUTE)
                if not entry.schedule or entry.schedule.phase(minute) == "open":
                    minutes[entry.id] = minute
        return minutes

    def closed(self, at: int) -> set[Schedule]:
        """The schedules that are outside their hours, or in maintenance, at this time."""
        return {schedule for schedule in self.schedules if schedule.phase(at) != "open"}

    def _batches(self, cron_timestamp: int, entries: list[Entry]) -> list[RegionBatch]:
        closed = self.closed(cron_timestamp)
        return batches_of(
            cron_timestamp, [e for e in entries if e.schedule not in closed] if closed else entries
        )


def _placed(entries: list[Entry], monitors: Mapping[str, Monitor]) -> list[Entry]:
    """Number the entries, and give each its monitor's regions and schedule. The spec decides the rest."""
    return [
        Entry(offset, key, position, interval, minute, line, monitors[key].regions, monitors[key].schedule)
        for position, (offset, key, _, interval, minute, line, _, _) in enumerate(entries)
    ]


def _moves(entries: list[Entry], start: int) -> dict[int, list[Entry]]:
    """New minutes for the monitors that are closed at their own, in the interval that begins at `start`.

    The entries share one interval. Each goes to one of its open minutes, picked by its id.
    """

    @cache
    def is_open(schedule: Schedule, minute: int) -> bool:
        return schedule.phase(minute) == "open"

    @cache
    def open_minutes(schedule: Schedule) -> list[int]:
        return [
            at for at in range(start, start + entries[0].interval, MINUTE) if schedule.phase(at) == "open"
        ]

    moves: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        own = start + entry.minute * MINUTE
        if not is_open(entry.schedule, own) and (minutes := open_minutes(entry.schedule)):
            moves[minutes[fnv1a64(entry.id) // MINUTE % len(minutes)]].append(entry)
    return moves
