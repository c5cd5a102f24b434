"""The waterfall of a monitor's steps, in which each begins where the one before it ended."""

from typing import NamedTuple

from common.model.results import Row
from common.model.step_results import StepResult, steps_of
from scheduler.web.pages.drawings import Stretch


class DrawnStep(NamedTuple):
    result: StepResult
    stretches: list[Stretch]


def drawn_steps(row: Row) -> list[DrawnStep]:
    steps = steps_of(row)
    scale = 100 / max(1, sum(us for step in steps for us in step.phases().values()))
    drawn, left = [], 0.0
    for step in steps:
        stretches = []
        for phase, us in step.phases().items():
            stretches.append(Stretch(phase, us, round(left, 2), round(max(us * scale, 0.4), 2)))
            left = min(left + us * scale, 99.6)
        drawn.append(DrawnStep(step, stretches))
    return drawn
