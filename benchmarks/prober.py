"""The probes in a process of their own, so that a benchmark can pin, stop and weigh them."""

import os
import subprocess
import sys
from contextlib import contextmanager

import msgspec
import uvloop

from benchmarks.processes import cpu_seconds, paced, running
from checker.evaluate.judge import judge
from checker.evaluate.rows import make_row
from checker.measurement import CheckerError
from checker.probes import Probes
from common.clock import wall_clock
from common.model.check import Check
from common.model.results import Row
from common.model.spec import Spec
from common.settings import ProbeSettings


class Prober:
    def __init__(self, process):
        self._process = process
        self.pid = process.pid
        self.cpu_us = 0
        """For each check of the last run."""

    def rows(self, spec, *, rate, seconds):
        """Check at a steady rate. An attempt that ended in the checker's own trouble gives None."""
        self._process.stdin.write(msgspec.json.encode([spec, rate, seconds]) + b"\n")
        self._process.stdin.flush()
        rows, cpu = msgspec.json.decode(self._process.stdout.readline(), type=tuple[list[Row | None], float])
        self.cpu_us = cpu / len(rows) * 1e6
        return rows

    def passed_rows(self, request, **pace):
        """The rows of a request's checks, whose figures would mean nothing if one failed."""
        rows = self.rows(Spec("benchmark", request), **pace)
        if bad := [row for row in rows if row is None or row.error]:
            raise RuntimeError(f"{len(bad)} checks failed, such as {bad[0]}")
        return rows


@contextmanager
def prober(ca_file="", *, resolver="127.0.0.1:1", core=None):
    command = [sys.executable, "-m", "benchmarks.prober", ca_file, resolver]
    with running(command, core=core, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Prober(process)


async def _serve(ca_file, resolver):
    probes = Probes(ProbeSettings(allow_private=True, ca_file=ca_file, dns_servers=(resolver,)))

    async def check():
        started = wall_clock()
        try:
            found = await probes.probe(spec)
        except CheckerError:
            return None
        return make_row(Check(spec, "here", started), found, judge(spec, found), started=started, attempts=1)

    for line in sys.stdin.buffer:
        spec, rate, seconds = msgspec.json.decode(line, type=tuple[Spec, float, float])
        await check()
        before = cpu_seconds(os.getpid())
        rows = await paced(check, rate=rate, seconds=seconds)
        cpu = cpu_seconds(os.getpid()) - before
        # SIGSTOP cuts a write short, and under PYTHONUNBUFFERED sys.stdout would drop the rest.
        with os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(msgspec.json.encode([rows, cpu]) + b"\n")


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
