"""Wall time of each command, at an ordinary size and at ten times that, and ingest through `/v0/events`."""

import asyncio
import gzip
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks import config, monitors, stores
from benchmarks.deployment import FARCHECK, SECRET, deployment
from benchmarks.monitors import same_target
from benchmarks.nginx import nginx
from benchmarks.processes import running
from checker.output.events_api import EventsApi
from tests.support.programs import environment
from tests.support.waiting import reserved_port


def seconds(env, *arguments, repeats=3):
    """The median of a few runs."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        subprocess.run([*FARCHECK, *map(str, arguments)], env=env, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return sorted(times)[repeats // 2]


def on_files(site, count):
    with TemporaryDirectory() as name:
        folder = Path(name)
        env = environment(folder, {"SSL_CERT_FILE": site.ca_file, "GCP_PROJECT_ID": "bench", **config.ENV})
        (folder / "long.yaml").write_text(config.monitor_file(count))
        endpoints = [
            {"name": f"e{n}", "url": f"https://e{n}.example", "conditions": ["[STATUS] == 200"]}
            for n in range(count)
        ]
        (folder / "gatus.yaml").write_text(yaml.safe_dump({"endpoints": endpoints}))
        return {
            "validate": seconds(env, "validate", folder / "long.yaml"),
            "import gatus": seconds(env, "import", "gatus", folder / "gatus.yaml"),
            "provision --dry-run": seconds(env, "provision", "--dry-run", folder / "long.yaml"),
            "run": seconds(env, "run", monitors.write(folder, same_target(site.https, count)), repeats=1),
        }


def on_a_fleet(site, count):
    with deployment(same_target(site.http, count)) as fleet:
        commands = (
            "status",
            "transport show",
            "dead-letters list",
            "report",
            "incident list",
            "silence add --all --for 30m --reason deploy",
            "silence list",
            "maintenance add --monitor m1 --for 30m --reason upgrade",
            "maintenance list",
            "token list",
            f"check {site.http} --region all",
        )
        figures = {
            command.replace(f" {site.http}", ""): seconds(fleet.env, *command.split()) for command in commands
        }
        return figures | {"preflight": seconds(fleet.env, "preflight", fleet.file, repeats=1)}


@contextmanager
def idle_scheduler(site):
    with TemporaryDirectory() as name:
        folder, port = Path(name), reserved_port()
        settings = {
            "CRON_SECRET": SECRET,
            "DATA_DIR": folder,
            "CHECKER_TRANSPORT": "cloudtasks",
            "LOG_LEVEL": "error",
        }
        settings |= {"GCP_PROJECT_ID": "bench", "CLOUDTASKS_LOCATION": "x", "CHECKER_URL": site.http}
        env = environment(folder, {**settings, "CLOUDTASKS_EMULATOR_HOST": "127.0.0.1:9"})
        file = monitors.write(folder, same_target(site.http, 1, active=False))
        with running([*FARCHECK, "scheduler", file, "--port", port], port=port, env=env):
            yield f"http://127.0.0.1:{port}"


async def ingest(url, rows):
    """Three senders at once, each waiting for its commit, to a real scheduler process."""
    waiting = iter([gzip.compress(body, 1) for body in stores.batches(rows)])

    async def send():
        sink = EventsApi(url, "farcheck_checks", f"Basic {SECRET}")
        if sum([await sink.write(body) for body in waiting]):
            raise RuntimeError("rows were quarantined")
        await sink.close()

    began = time.perf_counter()
    await asyncio.gather(send(), send(), send())
    return {"rows a second": rows / (time.perf_counter() - began)}


def measure():
    with nginx() as site, TemporaryDirectory() as folder:
        env = environment(folder, {"SSL_CERT_FILE": site.ca_file})
        figures = {
            "seconds": {
                "--help": seconds(env, "--help", repeats=9),
                "schema": seconds(env, "schema"),
                "check": seconds(env, "check", site.https),
            }
        }
        for count in (1000, 10_000):
            figures[f"seconds, {count:,} monitors"] = on_files(site, count) | on_a_fleet(site, count)
        for rows in (60_000, 600_000):
            with idle_scheduler(site) as url:
                figures[f"/v0/events, {rows:,} rows"] = asyncio.run(ingest(url, rows))
    return figures
