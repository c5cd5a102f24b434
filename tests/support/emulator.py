"""Google's Pub/Sub emulator. It keeps its state in memory, so provision again after a restart."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.support.server_process import ServerProcess


@cache
def find_jar():
    if os.environ.get("PUBSUB_EMULATOR_JAR"):
        return Path(os.environ["PUBSUB_EMULATOR_JAR"])
    jars = []
    if shutil.which("dpkg"):
        command = ["dpkg", "-L", "google-cloud-cli-pubsub-emulator"]
        listing = subprocess.run(command, capture_output=True, text=True).stdout
        jars += [Path(line) for line in listing.splitlines() if line.endswith(".jar")]
    if gcloud := shutil.which("gcloud"):
        jars += Path(gcloud).resolve().parents[1].glob("platform/pubsub-emulator/lib/*.jar")
    return next((jar for jar in jars if jar.is_file()), None)


class Emulator(ServerProcess):
    missing = "needs Java and Google's Pub/Sub emulator; PUBSUB_EMULATOR_JAR may name its jar"
    ready_line = b"Server started"

    @staticmethod
    def available():
        return bool(shutil.which("java") and find_jar())

    def command(self):
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return [*java, "-jar", find_jar(), "--host=127.0.0.1", f"--port={self.port}"]


needs_emulator = pytest.mark.skipif(not Emulator.available(), reason=Emulator.missing)
