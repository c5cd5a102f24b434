"""The process that runs costly assertions and captures. It takes jobs on standard input.

The kernel ends it when an assertion runs out of CPU time, which also stops a call into a C library.
"""

import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from checker.evaluate.assertions import Evidence
from checker.measurement import Measurement
from common.model.spec import Spec

IDLE_SECONDS = 120
OUT_OF_MEMORY = 3
"""An exit status."""


class Limits(NamedTuple):
    """Seconds of CPU time, so that a busy machine fails no assertion."""

    each: float
    total: float


class Job(NamedTuple):
    spec: Spec
    measurement: Measurement
    now: int
    method: Callable[[Evidence, Any], object]
    rules: Sequence[object]
    """The assertions or the captures to give to `method`. Each gets a reply of its own, in this order."""
    limits: Limits


def _run(job: Job) -> None:
    evidence = Evidence(job.spec, job.measurement, job.now)
    deadline = time.process_time() + job.limits.total
    for rule in job.rules:
        left = max(deadline - time.process_time(), 1e-6)  # Zero would mean no limit.
        signal.setitimer(signal.ITIMER_PROF, min(job.limits.each, left))
        finding = job.method(evidence, rule)
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(finding, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def main() -> None:
    import common.expressions.jsonpath_engine  # noqa: F401  Now, so that no assertion is timed with it.

    # The checker goes first for the CPU, and last when the kernel must free memory.
    os.nice(5)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
            _run(pickle.load(sys.stdin.buffer))
    except (EOFError, pickle.UnpicklingError):
        pass  # The checker has gone.
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
