import inspect
import pkgutil
import subprocess
import sys

import pytest

from farcheck.cli import main
from farcheck.options.servers import CheckerOptions, SchedulerOptions, UpOptions
from farcheck.parameters import COMMANDS


def parsed(kind, line):
    name, *words = line.split()
    return kind(**main.commands[name].make_context(name, words).params)


def test_a_transport_gets_its_switch_and_its_url_from_the_registry(monkeypatch):
    monkeypatch.setenv("NATS_ENABLED", "true")
    options = parsed(CheckerOptions, "checker --nats-url nats://127.0.0.1:4222")
    assert [name for name, enabled in options.enabled.items() if enabled] == ["nats"]
    assert options.queue_settings().urls["nats"] == "nats://127.0.0.1:4222"


def test_a_command_may_override_a_default_of_its_group():
    assert parsed(UpOptions, "up m.yaml").log_format == "text"
    assert parsed(SchedulerOptions, "scheduler m.yaml").log_format == "json"


@pytest.mark.parametrize(("value", "allowed"), [(None, False), ("", False), ("false", False), ("true", True)])
def test_a_checker_reaches_private_targets_only_when_told_to(monkeypatch, value, allowed):
    monkeypatch.delenv("ALLOW_PRIVATE_TARGETS", raising=False)
    if value is not None:
        monkeypatch.setenv("ALLOW_PRIVATE_TARGETS", value)
    assert parsed(CheckerOptions, "checker").probe_settings().allow_private is allowed


def test_help_loads_no_commands_work():
    script = "import sys, farcheck.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "httpx", "msgspec", "checker", "scheduler"} & set(loaded)


@pytest.mark.parametrize(("words", "work", "kind"), COMMANDS, ids=[words for words, _, _ in COMMANDS])
def test_a_command_has_help_and_the_options_that_its_work_takes(words, work, kind):
    (parameter,) = inspect.signature(pkgutil.resolve_name(work), eval_str=True).parameters.values()
    assert issubclass(kind, parameter.annotation)
    assert kind.__doc__
