"""The image's and the hosts' files, checked offline against the command line and the hosts' own SDKs."""

import json
import re
import runpy
import shlex
import tomllib

import pytest
import yaml
from railway_sdk import create_railway_context

from checker.region import locate
from farcheck.cli import main
from scheduler.config.schema.load import load
from tests.support.deploy_files import ROOT, image_environment, instructions

SECRETS = {
    "CRON_SECRET",
    "DASHBOARD_TOKEN",
    "DATABASE_URL",
    "GCP_CREDENTIALS_JSON",
    "TINYBIRD_TOKEN",
    "TINYBIRD_READ_TOKEN",
}
SCHEDULER_NEEDS = {"CHECKER_TRANSPORT", "CRON_SECRET", "DASHBOARD_TOKEN", "DATABASE_URL", "PUBLIC_URL"}
MONITORS = ROOT / "deploy/monitors"
MONITOR_VARIABLES = {"REGIONS", "SCHEDULER_URL"}


def settings_of(command, literals, monkeypatch, references=()):
    """What the real command line makes of a start command in the image, with these variables."""
    words = shlex.split(command)
    assert words[0] == "farcheck"
    subcommand = main.commands[words[1]]
    known = {parameter.envvar for parameter in subcommand.params}
    unknown = {name for name in (*literals, *references) if not name.startswith("RAILWAY_")} - known
    assert unknown <= (MONITOR_VARIABLES if words[1] == "scheduler" else set())
    assert not SECRETS & set(literals)
    for name in filter(None, known):
        monkeypatch.delenv(name, raising=False)
    for name, value in (image_environment() | literals).items():
        if name in known:
            monkeypatch.setenv(name, value)
    return subcommand.make_context(words[1], words[2:]).params


def monitored_regions(regions):
    return set(
        load(MONITORS, {"REGIONS": regions, "SCHEDULER_URL": "https://a.test"}, need_regions=True).regions
    )


def test_the_image_copies_what_the_build_needs_and_is_not_root(monkeypatch):
    copies = [line.split()[:-1] for line in instructions("COPY") if not line.startswith("--from")]
    copied = {source for sources in copies for source in sources}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert copied >= {
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
        project["project"]["readme"],
    }
    (extras,) = re.findall(r'"\.\[(.+)\]"', " ".join(instructions("RUN")))
    assert set(extras.split(",")) == set(project["project"]["optional-dependencies"]) - {"dev"}
    assert (instructions("ARG"), instructions("USER")) == (["RUN_AS=10001:10001"], ["$RUN_AS"])
    settings = settings_of(shlex.join(json.loads(instructions("CMD")[0])), {}, monkeypatch)
    assert (settings["host"], [str(settings["port"])]) == ("0.0.0.0", instructions("EXPOSE"))


@pytest.mark.parametrize("role", ["checker", "scheduler"])
def test_fly(role, monkeypatch):
    app = tomllib.loads((ROOT / f"deploy/fly/{role}.toml").read_text())
    settings = settings_of(app["processes"]["app"], app["env"], monkeypatch)
    assert app["http_service"]["internal_port"] == app["checks"]["ready"]["port"] == settings["port"]
    assert app["http_service"]["auto_stop_machines"] == "off"
    if role == "checker":
        assert settings["pubsub_enabled"] and settings["shutdown_timeout"] < app["kill_timeout"] * 1000
    else:
        assert [mount["destination"] for mount in app["mounts"]] == [str(settings["data_dir"])]
        assert f"deploy/monitors {settings['file']}" in instructions("COPY")
        assert app["primary_region"] in monitored_regions(app["env"]["REGIONS"])


def test_fly_with_two_schedulers(monkeypatch):
    app = tomllib.loads((ROOT / "deploy/fly/scheduler-postgres.toml").read_text())
    settings = settings_of(app["processes"]["app"], app["env"], monkeypatch)
    assert settings["file"] is None and "mounts" not in app
    assert app["http_service"]["internal_port"] == settings["port"]
    assert (app["http_service"]["auto_stop_machines"], app["deploy"]["max_unavailable"]) == ("off", 1)


def test_railway_with_two_schedulers(monkeypatch):
    program = runpy.run_path(str(ROOT / "deploy/railway/railway_postgres.py"))["main"]
    database, *services = program(create_railway_context(environment="production")).to_graph()["resources"]
    commands = []
    for service in services:
        variables, deploy = service["variables"], service["deploy"]
        literals = {name: each["value"] for name, each in variables.items() if each["type"] == "literal"}
        settings = settings_of(deploy["startCommand"], literals, monkeypatch, variables)
        commands.append(deploy["startCommand"])
        if "file" in settings:
            assert set(variables) >= SCHEDULER_NEEDS
            assert variables["DATABASE_URL"]["resource"] == database["address"]
            # One replica, so that its private name leads to it alone, and beside the database.
            assert deploy["multiRegionConfig"] == database["deploy"]["multiRegionConfig"]
        else:
            assert settings["pubsub_enabled"] and "SCHEDULER_URL" in variables
            assert not {"DATABASE_URL", "DASHBOARD_TOKEN"} & set(variables)
    assert commands == ["farcheck scheduler"] * 2 + ["farcheck checker"] * 4


def test_railway(monkeypatch):
    program = runpy.run_path(str(ROOT / "deploy/railway/railway.py"))["main"]
    volume, *services = program(create_railway_context(environment="production")).to_graph()["resources"]
    checked = set()
    for service in services:
        variables, deploy = service["variables"], service["deploy"]
        literals = {name: each["value"] for name, each in variables.items() if each["type"] == "literal"}
        start = deploy["startCommand"]
        settings = settings_of(start[start.index("farcheck") :].rstrip("'"), literals, monkeypatch, variables)
        assert variables["CRON_SECRET"] == {"type": "sharedReference", "name": "CRON_SECRET"}
        (region,) = deploy["multiRegionConfig"]
        if service["name"] == "scheduler":
            attachment = service["volumeAttachments"][volume["name"]]
            assert (attachment["mountPath"], volume["config"]["region"]) == (
                str(settings["data_dir"]),
                region,
            )
            planned = monitored_regions(literals["REGIONS"])
        else:
            assert settings["shutdown_timeout"] < int(literals["RAILWAY_DEPLOYMENT_DRAINING_SECONDS"]) * 1000
            checked.add(locate({"RAILWAY_REPLICA_REGION": region}, settings["region"]).region)
    assert checked == planned and len(checked) == 4


def keys(value, path=""):
    if isinstance(value, list):
        return {key for index, item in enumerate(value) for key in keys(item, f"{path}[{index}]")}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")}
    return {path}


@pytest.mark.parametrize("file", ["koyeb-compose.yaml", "scheduler-compose.yaml"])
def test_koyeb(file, monkeypatch):
    from koyeb.api.models.create_compose import CreateCompose  # It takes seconds to import.

    written = yaml.safe_load((ROOT / "deploy/koyeb" / file).read_text())
    parsed = CreateCompose.from_dict(written)
    # The SDK checks types, and drops any key that it does not know.
    assert keys(written) <= keys(parsed.to_dict())
    (definition,) = [service.definition for service in parsed.services]
    literals = {each.key: each.value for each in definition.env if each.value != f"{{{{secret.{each.key}}}}}"}
    docker = definition.git.docker
    names = [each.key for each in definition.env]
    settings = settings_of(shlex.join([docker.command, *docker.args]), literals, monkeypatch, names)
    ports = {definition.ports[0].port, definition.routes[0].port, definition.health_checks[0].http.port}
    assert ports == {settings["port"]}
    if definition.name == "checker":
        assert settings["pubsub_enabled"] and definition.scalings[0].min >= 1
    else:
        assert settings["file"] is None and set(names) >= SCHEDULER_NEEDS
        # Its private name must lead to one instance.
        assert (len(definition.regions), definition.scalings[0].min, definition.scalings[0].max) == (1, 1, 1)
