"""Runs the compose file's commands as plain processes. Only addresses and mounted paths are changed."""

import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from graphlib import TopologicalSorter
from pathlib import Path

import httpx
import pytest

from scheduler.settings import SchedulerSettings
from scheduler.state.backup.operations import backup, open_storage
from tests.support import nats_server
from tests.support.deploy_files import compose_services, image_environment, image_healthcheck
from tests.support.emulator import Emulator, needs_emulator
from tests.support.postgres import PostgresServer
from tests.support.waiting import reserved_port

REGIONS = ["ams", "iad", "syd"]


class Fleet:
    def __init__(self, services, folder, stack):
        self.services, self.folder, self.stack = services, folder, stack
        self.ports, self.processes, self.environments = {}, {}, {}
        self.emulator = Emulator()
        self.postgres = PostgresServer()
        self.ports = {name: reserved_port() for name in ("nats", *services)}
        self.ports |= {"pubsub": self.emulator.port, "postgres": self.postgres.port}
        self.hosts = {f"{name}:{self.container_port(name)}": name for name in services}

    def container_port(self, name):
        if name == "postgres":
            return "5432"
        command = self.services[name]["command"]
        if name in ("pubsub", "nats"):
            return command[-1].rpartition(":")[2]
        return (image_environment() | self.services[name]["environment"])["PORT"]

    def on_loopback(self, name, text):
        for host, other in {"nats:4222": "nats", **self.hosts}.items():
            text = text.replace(host, f"127.0.0.1:{self.ports[other]}")
        own = {"0.0.0.0": "127.0.0.1", self.container_port(name): str(self.ports[name])}
        own["/data"] = str(self.folder / name)
        mounts = self.services[name].get("volumes", ())
        own |= {mount["target"]: mount["source"] for mount in mounts if mount["type"] == "bind"}
        return own.get(text, text)

    def up(self):
        needs = {
            name: set(each.get("depends_on", ())) & set(self.services) for name, each in self.services.items()
        }
        for name in TopologicalSorter(needs).static_order():
            for other in needs[name]:
                if self.services[name]["depends_on"][other]["condition"] == "service_healthy":
                    self.wait(lambda other=other: self.listens(other))
                else:
                    assert self.processes[other].wait(90) == 0, self.logs()
            self.start(name)

    def start(self, name):
        if name == "pubsub":
            # gcloud only launches this same jar.
            self.stack.enter_context(self.emulator)
            return
        service = self.services[name]
        if name == "postgres":
            # As the image does, which also names the database after the user.
            user, password = (service["environment"][f"POSTGRES_{key}"] for key in ("USER", "PASSWORD"))
            self.stack.enter_context(self.postgres).admin(
                f"CREATE ROLE {user} LOGIN PASSWORD '{password}'", f"CREATE DATABASE {user} OWNER {user}"
            )
            return
        variables = image_environment() | service.get("environment", {})
        env = {key: self.on_loopback(name, value) for key, value in variables.items()}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
        command = [self.on_loopback(name, word) for word in service["command"]]
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, env=env, cwd=self.folder, stdout=log, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        self.processes[name], self.environments[name] = process, env

    def listens(self, name):
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", self.ports[name])) == 0

    def healthy(self, name):
        return not subprocess.run(
            image_healthcheck(), env=self.environments[name], capture_output=True
        ).returncode

    def wait(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            crashed = any(process.poll() for process in self.processes.values())
            assert not crashed and time.monotonic() < deadline, self.logs()
            time.sleep(0.2)

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()}" for log in self.folder.glob("*.log"))

    def regions_that_succeeded(self):
        query = "SELECT DISTINCT region FROM checks WHERE requestStatus = 'success' ORDER BY region"
        database = f"file:{self.folder}/scheduler/rows.db?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database, uri=True)) as db:
            return [region for (region,) in db.execute(query)]

    def had_deliveries(self, name):
        headers = {"Authorization": f"Bearer {self.environments[name]['CRON_SECRET']}"}
        text = httpx.get(f"http://127.0.0.1:{self.ports[name]}/metrics", headers=headers, timeout=60).text
        return float(text.partition("\nfarcheck_checker_deliveries_total ")[2].split()[0]) > 0


@needs_emulator
@pytest.mark.timeout(400)
@pytest.mark.parametrize("transport", ["pubsub", pytest.param("nats", marks=pytest.mark.long)])
def test_rows_arrive_from_three_regions(tmp_path, transport):
    if transport == "pubsub":
        services, suffix = compose_services(tmp_path), ""
    elif nats_server.PROGRAM:
        services, suffix = compose_services(tmp_path, "--profile", "nats", CHECKER_TRANSPORT="nats"), "-nats"
    else:
        pytest.skip(nats_server.NatsServer.missing)
    checkers = [name for name in services if name.startswith("checker")]
    servers = [*checkers, "scheduler"]
    with ExitStack() as stack:
        fleet = Fleet(services, tmp_path, stack)
        fleet.up()
        fleet.wait(lambda: all(map(fleet.listens, servers)))
        fleet.wait(lambda: all(map(fleet.healthy, servers)))
        fleet.wait(lambda: fleet.regions_that_succeeded() == REGIONS)
        assert list(filter(fleet.had_deliveries, checkers)) == [
            f"checker-{region}{suffix}" for region in REGIONS
        ]
        for group in (checkers, ["scheduler"]):
            for name in group:
                fleet.processes[name].terminate()
            assert [fleet.processes[name].wait(90) for name in group] == [0] * len(group), fleet.logs()
        assert not fleet.healthy("scheduler")


@needs_emulator
@pytest.mark.timeout(400)
def test_with_postgres_rows_go_on_arriving_after_the_leader_is_killed(tmp_path):
    services = compose_services(tmp_path, "--profile", "postgres", FLEET_DB_PASSWORD="chosen")
    schedulers = ["scheduler", "scheduler-2"]

    def role(name):
        return httpx.get(f"http://127.0.0.1:{fleet.ports[name]}/health", timeout=60).json()["role"]

    def regions_since(start):
        query = f"SELECT DISTINCT region FROM checks WHERE timestamp > {start * 1000} ORDER BY region"
        return [region for (region,) in fleet.postgres.admin(query, database="farcheck")]

    with ExitStack() as stack:
        fleet = Fleet(services, tmp_path, stack)
        fleet.up()
        fleet.wait(lambda: all(map(fleet.listens, schedulers)))
        fleet.wait(lambda: sorted(map(role, schedulers)) == ["leader", "standby"])
        fleet.wait(lambda: all(map(fleet.healthy, schedulers)))
        leader, standby = sorted(schedulers, key=role)
        fleet.processes.pop(leader).kill()
        killed_at = time.time()
        fleet.wait(lambda: role(standby) == "leader")
        fleet.wait(lambda: regions_since(killed_at) == REGIONS)
        storage = open_storage(
            SchedulerSettings(tmp_path, database_url=fleet.environments[standby]["DATABASE_URL"])
        )
        assert backup(storage, tmp_path / "backup", 0).tables["results"] >= len(REGIONS)
    assert not list(tmp_path.glob("scheduler*/*.db"))


def test_only_loopback_is_published(tmp_path):
    services = compose_services(tmp_path, "--profile", "nats", "--profile", "postgres")
    published = [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())]
    assert published == [("scheduler", "127.0.0.1"), ("scheduler-2", "127.0.0.1")]
