"""Every monitor file that the manual shows loads, and every command line parses."""

import re
import shlex
from hashlib import md5

import click
import pytest
import trustme
import yaml

from common.model.spec import HttpRequest
from farcheck.cli import main
from scheduler.config.json_schema import monitor_file_schema
from scheduler.config.schema.load import load
from scheduler.config.yaml.section import VARIABLE
from tests.support.manual import PAGES, ROOT, blocks_of, prose_of, spans

SECTIONS = monitor_file_schema()["properties"].keys()
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.yaml")) if path.name != "gatus.yaml"]
INVOCATION = re.compile(r"(?m)(?:^(?:\$ )?|\$\(|[;&|] |^(?:\w+=\S+ )+)farcheck (.*)")


def plausible(name, text):
    """A value that suits the place where a variable is used."""
    if not re.search(rf"""(url|heartbeat|endpoint): *["']?\$\{{{name}\}}""", text):
        return md5(name.encode()).hexdigest()
    if "SMTP" in name or "MAIL" in name:
        return "smtp://user:password@mail.example:587"
    if re.search(rf"""apprise,?\s+url: *["']?\$\{{{name}\}}""", text):
        return "json://hooks.example/alerts"
    return "https://hooks.example/alerts"


def environment(text):
    return {name: plausible(name, text) for _, name in VARIABLE.findall(text)}


def each(find):
    found = [
        pytest.param(item, id=f"{page.name}-{number}")
        for page in PAGES
        for number, item in enumerate(find(page), 1)
    ]
    assert found
    return found


def command_lines(page):
    scripts = "".join(blocks_of(page, "sh", "console")).replace("\\\n", " ")
    return INVOCATION.findall(scripts)


def mentions(page):
    return INVOCATION.findall("\n".join(span.replace("\n", " ") for span in spans(prose_of(page))))


def parse(line):
    """The command and its arguments, up to any pipe or redirection."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    words = words[: next((i for i, word in enumerate(words) if word[0] in "|>&;)"), None)]
    command = main
    while isinstance(command, click.Group) and words:
        command = command.commands[words.pop(0)]
    return command, words


@pytest.mark.parametrize("text", each(lambda page: blocks_of(page, "yaml", "yml")))
def test_a_monitor_file(tmp_path, text):
    authority = trustme.CA()
    for key, name in re.findall(r"(ca|clientCert|clientKey): *([\w/-]+\.(?:pem|crt|key))", text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (authority.private_key_pem if key == "clientKey" else authority.cert_pem).write_to_path(
            tmp_path / name
        )
    (tmp_path / "shown.yaml").write_text(text, encoding="utf-8")
    shown = yaml.safe_load(text).keys() & SECTIONS
    if shown and "monitors" not in shown:
        (tmp_path / "more.yaml").write_text("monitors: {a: {request: {url: 'https://a.example/'}}}")
    assert load(tmp_path, environment(text)).monitors


@pytest.mark.parametrize("line", each(command_lines))
def test_a_command_line(line):
    command, words = parse(line)
    assert not isinstance(command, click.Group)
    command.make_context("farcheck", words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_named_in_passing_have_those_options(page):
    for line in mentions(page):
        if not line.startswith("COMMAND"):
            command, words = parse(line.replace("[", "").replace("]", ""))
            known = {flag for parameter in command.params for flag in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example(path):
    config = load(path, environment(path.read_text()), need_regions=True)
    assert config.monitors
    assert config.warnings == ()


def test_the_first_example_needs_nothing_and_stays_on_loopback():
    for monitor in load(ROOT / "examples/farcheck.yaml", {}).monitors.values():
        request = monitor.spec.request
        target = request.url if isinstance(request, HttpRequest) else f"//{request.host}:{request.port}"
        assert "//127.0.0.1:8080" in target
