"""A job that calls the scheduler. No checker runs it: see `scheduler/jobs/`."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from common.clock import DAY, HOUR, MINUTE, SECOND, parse_duration
from common.model.spec.keys import Mark
from common.model.spec.request import MonitorRequest

JOB_REGION = "job"
"""Stands for the region in a job's verdicts and rows."""
MIN_EVERY = 30 * SECOND
MAX_EVERY = 366 * DAY
MAX_GRACE = 30 * DAY
MIN_TOKEN, MAX_TOKEN = 16, 200
TOKEN = re.compile(rf"[A-Za-z0-9._~+=-]{{{MIN_TOKEN},{MAX_TOKEN}}}")

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SOME_MONDAY = 1_704_067_200_000

_Duration = Annotated[int, Mark("setting", parse_duration, "usable")]
_Words = Annotated[str, Mark("setting", lambda text: " ".join(text.split()))]


class HeartbeatRequest(MonitorRequest, frozen=True, tag="heartbeat"):
    file_key = "heartbeat"

    token: Annotated[str, Mark("secret", str.strip)]
    every: _Duration | None = None
    cron: _Words = ""
    timezone: _Words = ""
    """The zone of `cron`. Empty for UTC."""
    grace: _Duration | None = None

    def __post_init__(self) -> None:
        if (self.every is None) == (not self.cron):
            raise ValueError("give either `every`, such as 24h, or `cron`, such as '0 3 * * *'")
        if self.every is not None and not MIN_EVERY <= self.every <= MAX_EVERY:
            raise ValueError("`every` must be from 30s to 366d; a bare number is milliseconds")
        if self.grace is not None and not SECOND <= self.grace <= MAX_GRACE:
            raise ValueError("`grace` must be from 1s to 30d; a bare number is milliseconds")
        if self.timezone and not self.cron:
            raise ValueError("`timezone` goes only with `cron`")
        if self.cron:
            _usual_period(self.cron, self.timezone)
        if not TOKEN.fullmatch(self.token):
            raise ValueError(
                f"the token must be {MIN_TOKEN} to {MAX_TOKEN} letters, digits or . _ ~ + = - "
                "(try: openssl rand -hex 16)"
            )

    @property
    def period(self) -> int:
        """`every`, or the shortest of a few successive intervals of `cron`."""
        return self.every or _usual_period(self.cron, self.timezone)

    @property
    def grace_period(self) -> int:
        """`grace`, or by default a tenth of the period, from a minute to an hour."""
        return self.grace or min(max(self.period // 10, MINUTE), HOUR)

    def due_after(self, at: int) -> int:
        """When the run that follows this time is due."""
        return at + self.every if self.every else _cron_after(self.cron, self.timezone, at // MINUTE)


@lru_cache(4096)
def _cron_after(cron: str, timezone: str, minute: int) -> int:
    """The first cron time after a minute since the epoch. Raises StopIteration if there is none."""
    start = datetime.fromtimestamp(minute * 60, ZoneInfo(timezone or "UTC"))
    times = (round(each.timestamp()) for each in CronSim(_NICKNAMES.get(cron.lower(), cron), start))
    # In an hour that the clocks repeat, cronsim may first give a time from its earlier pass.
    return next(at for at in times if at > minute * 60) * SECOND


@lru_cache(4096)
def _usual_period(cron: str, timezone: str) -> int:
    """Raises ValueError for a bad expression or zone."""
    try:
        ZoneInfo(timezone or "UTC")
    except (KeyError, ValueError, OSError):
        raise ValueError("`timezone` is not a time zone; write it like Europe/Berlin") from None
    if len(cron) > 500 or len(_NICKNAMES.get(cron.lower(), cron).split()) != 5:
        raise ValueError("`cron` needs five fields: minute, hour, day of the month, month and weekday")
    times = [_SOME_MONDAY]
    try:
        for _ in range(4):
            times.append(_cron_after(cron, timezone, times[-1] // MINUTE))
    except CronSimError as error:
        raise ValueError(f"`cron` is not valid: {str(error).lower()}") from None
    except StopIteration:
        raise ValueError("`cron` names a day that never comes") from None
    return min(times[n + 1] - times[n] for n in (1, 2, 3))
