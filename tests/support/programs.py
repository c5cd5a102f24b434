"""farcheck's commands as real processes, with an environment that holds only what a test gives them."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def environment(folder, settings):
    # The resolver is a closed loopback port unless a test names its own, so no query leaves the machine.
    base = {"PATH": os.environ["PATH"], "HOME": str(folder), "DNS_SERVERS": "127.0.0.1:9"}
    return {**base, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in settings.items()}}


async def farcheck(folder, *arguments, **settings):
    """Run a command to its end."""
    command = [sys.executable, "-m", "farcheck", *map(str, arguments)]
    options = {"env": environment(folder, settings), "cwd": folder, "timeout": 170}
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **options)


class Program:
    """A command that keeps running."""

    def __init__(self, folder, name, arguments, settings, module="farcheck"):
        self._log = folder / f"{name}.log"
        with self._log.open("wb") as log:
            command = [sys.executable, "-m", module, *map(str, arguments)]
            self.process = subprocess.Popen(
                command, env=environment(folder, settings), cwd=folder, stdout=log, stderr=log
            )

    @property
    def output(self):
        return self._log.read_text()

    def said(self, words):
        """Whether it has yet. Fails if it never can."""
        ended = self.process.poll() is not None
        assert not ended or words in self.output, self.output
        return words in self.output

    def kill(self):
        self.process.kill()
        self.process.wait()

    async def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert await asyncio.to_thread(self.process.wait, 60) == 0, self.output
