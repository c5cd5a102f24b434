"""When a monitor is checked: inside its service hours, and outside its maintenance."""

from dataclasses import dataclass
from typing import Literal

Phase = Literal["open", "closed", "maintenance"]


@dataclass(frozen=True, eq=False)
class Schedule:
    def phase(self, at: int) -> Phase:
        """Changes only on a whole minute."""
        raise NotImplementedError
