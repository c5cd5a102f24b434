"""The scheduler's settings."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from common.clock import MINUTE
from common.settings import TinybirdSettings


@dataclass(frozen=True)
class SchedulerSettings:
    data_dir: Path
    database_url: str = field(default="", repr=False, kw_only=True)
    """PostgreSQL's URL. Without it, state and history are in SQLite files in `data_dir`."""
    transport: str = "local"
    window: int = MINUTE
    cron_secret: str = field(default="", repr=False)
    dashboard_token: str = field(default="", repr=False)
    """Without it nobody can log in."""
    public_url: str = ""
    """Where people reach the dashboard, for the links in alerts."""
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = field(default=(), kw_only=True)
    """Those whose X-Forwarded-For is believed."""
    tinybird: TinybirdSettings = field(default_factory=TinybirdSettings)
    raw_days: int | None = None
    """How long whole rows are kept. None for the store's default."""
