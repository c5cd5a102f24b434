"""Hands the assertions that are too costly for the event loop to worker processes.

There is a quick worker and a slow one, so that monitors with slow assertions delay only each other.
"""

import asyncio
import atexit
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import Any, TypeVar

from checker.evaluate.assertions import Evidence
from checker.evaluate.worker_process import OUT_OF_MEMORY, Job, Limits
from checker.measurement import CheckerError, Finding, Measurement
from checker.net.bodies import BODY_KINDS, MAX_BODY_BYTES, BodyBudget
from common.clock import HOUR
from common.model.spec import Assertion, Spec

R = TypeVar("R")
T = TypeVar("T")

QUICK = Limits(each=1, total=1)
SLOW = Limits(each=10, total=60)
MAX_QUEUED = 64
"""For the quick worker; the slow one takes an eighth as many. A check holds its slot while it waits."""
MAX_REMEMBERED_SLOW = 10_000
REMEMBERED_FOR = HOUR
_WORKER = "the process that judges costly assertions"
_COMMAND = (sys.executable, "-P", "-c", "from checker.evaluate.worker_process import main; main()")


class Worker:
    """A worker process and its queue. A thread talks to the worker, so the event loop never waits for it."""

    def __init__(self, room: int, most_queued: int) -> None:
        self._room = room
        self._places = most_queued
        self._thread = ThreadPoolExecutor(1, "assertions")
        self._process: Popen[bytes] | None = None
        self._running: threading.Event | None = None
        atexit.register(self._stop)

    async def run(self, job: Job) -> list[Any]:
        """The findings, which stop short if the job ran out of CPU time. Raises CheckerError."""
        size = len(job.measurement.body or b"")
        if size > self._room or not self._places:
            raise CheckerError("too many responses were waiting for their costly assertions to be judged")
        self._reserve(size, 1)
        cancelled = threading.Event()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._ask, job, cancelled)
        except (OSError, RuntimeError) as error:
            raise CheckerError(f"could not start {_WORKER}: {error}") from None
        finally:
            self._reserve(-size, -1)
            cancelled.set()
            if self._running is cancelled and (process := self._process):
                process.kill()

    def _reserve(self, size: int, places: int) -> None:
        self._room -= size
        self._places -= places
        BodyBudget.awaiting_judgement += size

    def _ask(self, job: Job, cancelled: threading.Event) -> list[Any]:
        # A worker that was already there may have ended since its last job, so a new one gets a turn too.
        for _ in range(2 if self._process else 1):
            findings = self._exchange(job, cancelled)
            if len(findings) == len(job.rules) or cancelled.is_set():
                return findings
            status = self._stop()
            if status == -signal.SIGPROF:
                return findings
        if status == OUT_OF_MEMORY:
            raise CheckerError("out of memory while judging the response")
        if status == -signal.SIGKILL:
            raise CheckerError(f"{_WORKER} was killed, perhaps for lack of memory")
        raise CheckerError(f"{_WORKER} ended with {status}")

    def _exchange(self, job: Job, cancelled: threading.Event) -> list[Any]:
        process = self._process = self._process or _start()
        assert process.stdin and process.stdout
        findings: list[Any] = []
        self._running = cancelled
        try:
            with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                if not cancelled.is_set():
                    pickle.dump(job, process.stdin, protocol=5)
                    process.stdin.flush()
                    findings.extend(pickle.load(process.stdout) for _ in job.rules)
        except BaseException:
            process.kill()  # Or the next job would get the rest of this one's findings.
            raise
        finally:
            self._running = None
        return findings

    def _stop(self) -> int:
        """Close the pipes, which ends an idle worker, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with suppress(BrokenPipeError), process:
            pass
        return process.wait()


def _start() -> Popen[bytes]:
    """Start a worker in its own session, so that Ctrl-C reaches only the checker, and checks can finish."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return Popen(_COMMAND, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True)


# Together they hold less than the shared budget.
_quick = Worker(2 * MAX_BODY_BYTES, MAX_QUEUED)
_slow = Worker(MAX_BODY_BYTES, MAX_QUEUED // 8)
_slow_until: dict[str, int] = {}


async def run(
    spec: Spec, method: Callable[[Evidence, R], T], rules: Sequence[R], measurement: Measurement, now: int
) -> list[T]:
    """The method's result for each rule, up to the one that ran out of CPU time. Raises CheckerError."""
    results: list[T] = []
    if _slow_until.get(spec.id, 0) <= now:
        results += await _quick.run(Job(spec, measurement, now, method, rules, QUICK))
        if len(results) < len(rules):
            if len(_slow_until) >= MAX_REMEMBERED_SLOW:
                del _slow_until[next(iter(_slow_until))]
            _slow_until[spec.id] = now + REMEMBERED_FOR
    if rest := rules[len(results) :]:
        results += await _slow.run(Job(spec, measurement, now, method, rest, SLOW))
    return results


def out_of_time(doing: str, what: str) -> str:
    limits = f"{SLOW.each:g}s for one {what} and {SLOW.total:g}s for all"
    return f"{doing} went over the limit on CPU time, which is {limits}"


async def test_assertions(
    spec: Spec, assertions: Sequence[Assertion], measurement: Measurement, now: int
) -> list[Finding]:
    """A finding for each assertion. One that runs out of CPU time fails. Raises CheckerError."""
    # Those on the body go last, so that the others have their results when time runs out.
    order = sorted(range(len(assertions)), key=lambda index: assertions[index].kind in BODY_KINDS)
    ordered = [assertions[index] for index in order]
    findings = await run(spec, Evidence.test, ordered, measurement, now)
    if rest := ordered[len(findings) :]:
        evidence = Evidence(spec, measurement, now)
        findings += [evidence.fail(rest[0], out_of_time("judging it", "assertion"))]
        findings += [evidence.fail(each, "an earlier assertion used up the CPU time") for each in rest[1:]]
    return [findings[order.index(index)] for index in range(len(order))]
