"""Reads the Dockerfile, and the compose file as Compose itself resolves it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMPOSE = shutil.which(
    "docker-compose", path=f"{os.environ.get('PATH', '')}{os.pathsep}{ROOT / '.tools/bin'}"
)


def instructions(name):
    """The arguments of each Dockerfile instruction of this name."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{name} ")]


def image_environment():
    return dict(pair.split("=") for line in instructions("ENV") for pair in line.split())


def image_healthcheck():
    return json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])


def compose_services(folder, *options, **variables):
    """Resolved in a copy, so that no .env file or variable of the developer's has a say."""
    if not COMPOSE:
        pytest.skip("needs docker-compose, on PATH or in .tools/bin")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy/monitors", folder / "deploy/monitors")
    command = [COMPOSE, *options, "config", "--format", "json"]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder), **variables}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)["services"]
