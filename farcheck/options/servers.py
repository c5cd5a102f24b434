"""The commands that keep running."""

from dataclasses import replace

from click import STRING, FloatRange, IntRange

from common.settings import ProbeSettings
from common.transports import REMOTE
from farcheck import values
from farcheck.options import (
    DURATION,
    LOG_FORMAT,
    SECRET,
    URL,
    URLS,
    MaxActive,
    OptionalFile,
    Output,
    Probing,
    Publishing,
    Queues,
    Scheduling,
    Server,
    Tinybird,
)
from farcheck.parameters import Setting, SettingForEach, command, flag, setting


@command("up", "up:up")
class UpOptions(OptionalFile, Scheduling, MaxActive, Probing, Output):
    """Monitor from this machine, with a dashboard.

    Without FILE, add monitors in the dashboard.
    """

    simulate_regions = flag("--simulate-regions", "Run a checker here for each region the file names.")
    log_format = setting(LOG_FORMAT, "Of logs.").default("text")


@command("scheduler", "scheduler:scheduler")
class SchedulerOptions(OptionalFile, Scheduling, Publishing, Tinybird):
    """Run the fleet's scheduler, alerts and dashboard."""

    once = flag("--once", "Publish the coming minute and exit.")
    advertise_url = setting(URL, "Where other schedulers reach this one. Default: its private address.")
    tinybird_read_token = setting(SECRET, "Read history from Tinybird.").default("")


@command("checker", "checker:checker")
class CheckerOptions(Server, Queues, MaxActive, Probing, Tinybird):
    """Run one region's checker."""

    drain = flag("--drain", "Run what is due, leave the rest queued, and exit.")
    region = setting(STRING, "Default: derived from Fly's, Koyeb's or Railway's variables.")
    enabled = SettingForEach(
        {
            name: Setting[bool](is_flag=True, help=f"Pull from {kind.title}.")
            for name, kind in REMOTE.items()
            if kind.pulled
        }
    )
    allow_private_targets = setting(STRING, "`true`, or a list of CIDRs.").default("false")
    shutdown_timeout = setting(DURATION, "Keep it under your host's kill timeout.").default("25s")
    scheduler_url = setting(URLS, "Where verdicts go, and rows without TINYBIRD_TOKEN. May be a list.")
    tinybird_token = setting(SECRET, "Write rows to Tinybird.")
    sink_rate = setting(FloatRange(0.01, 100), "The most writes of rows a second.").default("2")
    max_buffer_mb = setting(IntRange(1), "Unwritten rows beyond which some are dropped.").default("64")

    def probe_settings(self) -> ProbeSettings:
        allowed = values.private_targets(self.allow_private_targets)
        return replace(super().probe_settings(), allow_private=allowed)
