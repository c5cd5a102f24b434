"""Heartbeat monitors in a monitor file."""

import pytest

from common.clock import HOUR, MINUTE
from scheduler.config.model import AlertRule
from scheduler.config.problems import InvalidConfig
from scheduler.config.schema.load import load

TOKEN = "s3cret-0123456789abcdef"


def read(tmp_path, *jobs, more="", top="", **options):
    lines = [f"  j{n}: {{kind: heartbeat, heartbeat: {{{keys}}}{more}}}" for n, keys in enumerate(jobs)]
    (tmp_path / "m.yaml").write_text("\n".join([top, "monitors:", *lines]))
    return load(tmp_path / "m.yaml", {"T": TOKEN}, need_regions=True, **options)


def test_a_job_needs_no_regions_and_ignores_the_defaults_for_checks(tmp_path):
    top = "defaults: {regions: [ams], frequency: 1h, alert: {quorum: 2, failures: 3, remindEvery: 1h}}"
    config = read(tmp_path, "every: 24h, token: '${T}'", top=top)
    monitor = config.monitors["j0"]
    assert (config.regions, config.warnings, monitor.spec.interval) == ([], (), MINUTE)
    assert monitor.alert == AlertRule(remind_every=HOUR)
    (warning,) = read(tmp_path, "every: 24h, token: '${T}'", more=", alert: {failures: 2}").warnings
    assert "alert.failures: is ignored" in warning


@pytest.mark.parametrize(
    ("keys", "grace"), [("every: 30s", MINUTE), ("cron: '0 * * * *'", 6 * MINUTE), ("cron: '@daily'", HOUR)]
)
def test_the_default_grace_suits_the_schedule(tmp_path, keys, grace):
    assert read(tmp_path, f"{keys}, token: {TOKEN}").monitors["j0"].spec.request.grace_period == grace


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("token: '${T}'", "give either `every`"),
        ("every: 1h, cron: '* * * * *', token: '${T}'", "give either `every`"),
        ("every: 60, token: '${T}'", "a bare number is milliseconds"),
        ("every: daily, token: '${T}'", "is not a duration"),
        ("every: 1h, grace: 0s, token: '${T}'", "`grace` must be from 1s"),
        ("every: 1h, timezone: UTC, token: '${T}'", "goes only with `cron`"),
        ("cron: '0 0 3 * * *', token: '${T}'", "needs five fields"),
        ("cron: '0 25 * * *', token: '${T}'", "bad hour"),
        ("cron: '0 0 30 2 *', token: '${T}'", "bad day-of-month"),
        ("cron: '0 3 * * *', timezone: Mars/Base, token: '${T}'", "is not a time zone"),
        ("every: 1h", "token: is required"),
        ("every: 1h, token: s3cret", "must be 16 to 200"),
        ("every: 1h, token: '${T}/x'", "must be 16 to 200"),
    ],
)
def test_a_mistake_is_named_and_the_token_is_not(tmp_path, keys, words):
    with pytest.raises(InvalidConfig) as raised:
        read(tmp_path, keys)
    assert words in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_two_jobs_cannot_share_a_token(tmp_path):
    with pytest.raises(InvalidConfig, match="j1: has the same token as j0"):
        read(tmp_path, "every: 1h, token: '${T}'", f"every: 2h, token: {TOKEN}")


def test_a_file_can_be_validated_without_its_tokens(tmp_path):
    config = read(tmp_path, "every: 1h, token: '${A}'", "every: 1h, token: '${B}'", no_secrets=True)
    assert config.unchecked == ("A", "B")
