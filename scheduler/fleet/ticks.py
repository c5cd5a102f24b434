"""The minutes that have had their tick, and what a jump of the clock does to them."""

from itertools import pairwise

from common.clock import HOUR, MINUTE, floor


class Ticks:
    def __init__(self, retention: int) -> None:
        self.minutes: set[int] = set()
        self._retention = retention
        self._jumped: set[int] = set()
        """The minutes that count as ticked because the clock last jumped over them."""

    def skipped(self, before: int) -> list[int]:
        """Minutes that had no tick, latest first. A gap longer than the retention is a fresh start."""
        ticks = sorted(minute for minute in self.minutes if minute < before)
        return [
            minute
            for later, earlier in pairwise([before, *reversed(ticks)])
            if later - earlier <= self._retention
            for minute in range(later - MINUTE, max(earlier, before - self._retention), -MINUTE)
        ]

    def jump_ahead(self, old: int, now: int) -> None:
        """Follow a clock that went from `old` to `now` in no time: the minutes between count as ticked."""
        first = floor(max(old, now - self._retention - HOUR), MINUTE)
        self._jumped = set(range(first, now, MINUTE)) - self.minutes
        self.minutes |= self._jumped

    def rewind(self, minute: int, ran: set[int]) -> None:
        """Follow a clock set back to this minute. `ran` has the later minutes in which checks ran."""
        self.minutes = {tick for tick in self.minutes if tick < minute}
        if ran:  # checks went on under the other clock, so it left no gap
            first = max(max(self.minutes, default=minute), minute - self._retention)
            self.minutes.update(range(first, min(max(ran), minute + self._retention) + 1, MINUTE))
        else:
            self.minutes -= self._jumped
        self._jumped = set()

    def prune(self, cut_off: int) -> None:
        """Drop old minutes. The latest of them stays, to mark where a gap began."""
        keep_from = max((tick for tick in self.minutes if tick < cut_off), default=cut_off)
        self.minutes = {tick for tick in self.minutes if tick >= keep_from}
