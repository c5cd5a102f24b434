"""The monitor file of a command."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from common.words import counted
from scheduler.config.load import load
from scheduler.config.model import Config

log = logging.getLogger(__name__)


def load_monitors(path: Path, *, need_regions: bool = False) -> Config:
    config = load(path, os.environ, need_regions=need_regions)
    _warn(config)
    return config


async def follow_edits(
    path: Path,
    config: Config,
    accept: Callable[[Config], None],
    reject: Callable[[str], None],
    *,
    need_regions: bool = False,
) -> None:
    from scheduler.config.watch import watch

    def on_change(new: Config) -> None:
        log.info("reloaded %s: %s, from the next tick", path, counted(len(new.monitors), "monitor"))
        _warn(new)
        accept(new)

    def on_problem(problem: str) -> None:
        log.error("keeping the last good monitors:\n%s", problem)
        reject(problem)

    await watch(path, os.environ, config, on_change, on_problem, need_regions=need_regions)


def _warn(config: Config) -> None:
    for warning in config.warnings:
        log.warning("%s", warning)
