"""Answers the question "would I be paged right now, and if not, what do I do?"."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Literal, NamedTuple

from msgspec import Struct

from common.clock import iso
from common.words import counted
from scheduler.alerts.service import Alerts
from scheduler.conditions import KINDS, Condition
from scheduler.config.model import Config, Monitor

NAMED_MONITORS = 5
_SLICE = 500
"""Monitors looked at between two turns of the event loop."""


class Gap(Struct, frozen=True, rename="camel"):
    """A reason why an outage would page nobody. Its cause and remedy are written as a condition's are."""

    kind: str
    cause: str
    remedy: str
    intended: bool = False
    """It is as the monitors were set up, as when they are paused, so nothing needs mending."""
    monitors: int = 0
    examples: tuple[str, ...] = ()


class Paging(Struct, rename="camel"):
    answer: Literal["yes", "partly", "no"]
    headline: str
    monitors: int
    paged: int
    """How many of the monitors would page if their targets died now."""
    gaps: list[Gap]
    """Each monitor is counted once, under the first that applies to it."""
    advice: list[Gap]
    """Why a failure of farcheck itself might go unnoticed."""


class Outlook(NamedTuple):
    """The fleet's health at one moment."""

    now: int
    conditions: Sequence[Condition]
    stopped: Set[str]
    """The regions in which nothing takes checks."""
    heartbeat_held: str


_BELOW = "mend the problem that is named below"
_PAUSED = Gap("paused", "paused", "set `active: true` to resume checks", intended=True)
_CLOSED = Gap("closed", "outside service hours", "checks resume when the hours begin", intended=True)
_MAINTENANCE = Gap("maintenance", "in maintenance", "checks resume when the window ends", intended=True)
_NO_MONITORS = Gap("monitors", "there are no monitors", "add one on the dashboard or in the monitor file")
_NO_CHANNEL = Gap(
    "channels",
    "no alert channel is set",
    "add one under `channels`, name it in `defaults.notify`, and try it with `farcheck notify test`",
)
_NO_NOTIFY = Gap("notify", "`notify` names no channel", "name one there, or in `defaults.notify`")
_MISCONFIGURED = Gap("misconfigured", "no region will run the check", "mend what the monitor's page names")
_UNCHECKED = Gap("unchecked", "no verdict has come in time", _BELOW)


async def would_page(alerts: Alerts, outlook: Outlook) -> Paging:
    config, finder = alerts.config, _GapFinder(alerts, outlook)
    ids: defaultdict[Gap, list[str]] = defaultdict(list)
    for number, monitor in enumerate(list(config.monitors.values()), 1):
        if gap := finder.gap_of(monitor):
            ids[gap].append(monitor.id)
        if number % _SLICE == 0:
            await asyncio.sleep(0)
    gaps = [
        Gap(gap.kind, gap.cause, gap.remedy, gap.intended, len(each), tuple(each[:NAMED_MONITORS]))
        for gap, each in sorted(ids.items(), key=lambda item: (item[0].intended, -len(item[1])))
    ]
    total = len(config.monitors)
    paged = total - sum(gap.monitors for gap in gaps)
    # The monitors of a set that cannot be read are unknown, so they are in no count.
    unread = [Gap(c.kind, c.cause, c.remedy) for c in outlook.conditions if c.kind == "sets"]
    gaps = unread + gaps or ([] if total else [_NO_MONITORS])
    advice = list(_advice(config, outlook))
    if not paged:
        return Paging("no", "No, you would not be paged", total, paged, gaps, advice)
    if not gaps:
        return Paging("yes", "Yes, you would be paged", total, paged, gaps, advice)
    share = f"{paged:,} of {counted(total, 'monitor')}" if paged < total else "only some monitors"
    return Paging("partly", f"You would be paged for {share}", total, paged, gaps, advice)


class _GapFinder:
    def __init__(self, alerts: Alerts, outlook: Outlook) -> None:
        self._alerts = alerts
        self._now = outlook.now
        conditions = outlook.conditions
        self._failing = {name for name, health in alerts.channel_health().items() if health.failing_since}
        self._unchecked = {monitor.id for monitor, _ in alerts.unchecked()}
        self._suspected = alerts.suspected_regions()
        self._unplanned = next((c for c in conditions if c.kind in ("tick", "restarting")), None)
        self._skipping = {c.subject for c in conditions if c.kind in ("route", "refused")}
        self._unable = {*outlook.stopped, *(c.subject for c in conditions if KINDS[c.kind].stops_votes)}
        if "" in self._unable:
            self._unable.update(alerts.config.regions)

    def gap_of(self, monitor: Monitor) -> Gap | None:
        gap = self._off_duty(monitor) or self._untold(monitor) or self._unwatched(monitor)
        return gap or self._behind_parent(monitor)

    def _behind_parent(self, monitor: Monitor) -> Gap | None:
        for id_ in monitor.depends_on:
            parent = self._alerts.config.monitors.get(id_)
            if parent and self._alerts.state(id_).status == "down" and not self._untold(parent):
                return Gap("parent", f"held while {id_} is down", f"mend {id_} first", intended=True)
        return None

    def _off_duty(self, monitor: Monitor) -> Gap | None:
        if not monitor.active:
            return _PAUSED
        phase = monitor.schedule.phase(self._now) if monitor.schedule else "open"
        return None if phase == "open" else _MAINTENANCE if phase == "maintenance" else _CLOSED

    def _untold(self, monitor: Monitor) -> Gap | None:
        if not (channels := monitor.notify + monitor.alert.escalates_to):
            return _NO_NOTIFY if self._alerts.config.channels else _NO_CHANNEL
        if hold := self._alerts.silences.covering(monitor, self._now):
            cause = f"silenced by {hold.created_by} until {iso(hold.ends_at)[:16].replace('T', ' ')} UTC"
            return Gap("silence", cause, f"to be paged sooner, run `farcheck silence end {hold.id}`")
        if self._failing.issuperset(channels):
            cause = f"alerts go only to {_listed(set(channels))}, where delivery is failing"
            return Gap("channel", cause, f"{_BELOW}, or add a working channel under `notify`")
        return None

    def _unwatched(self, monitor: Monitor) -> Gap | None:
        if monitor.is_job:
            return None
        if stopped := self._unplanned:
            return Gap(stopped.kind, stopped.cause, stopped.remedy)
        state = self._alerts.state(monitor.id)
        if state.problem:
            return _MISCONFIGURED
        regions = set(monitor.regions)
        lost = regions & self._unable
        if skipping := regions & self._skipping:
            lost |= skipping & state.not_run_in()
        if lost == regions:
            cause = f"no checks can be relied on from {_listed(lost)}"
            return Gap("regions", cause, "start a checker there, or mend the one that is running")
        # A suspected region has lost its vote, and is left out of a quorum too.
        if len(regions - lost) < min(monitor.alert.quorum or 1, len(regions - self._suspected)):
            cause = f"`alert.quorum` cannot be reached without {_listed(lost)}"
            return Gap("quorum", cause, "start or mend the checkers there, or lower `alert.quorum`")
        return _UNCHECKED if monitor.id in self._unchecked else None


def _advice(config: Config, outlook: Outlook) -> Iterator[Gap]:
    if config.channels and not config.fleet_notify:
        cause = "`fleet.notify` is empty, so nobody is told when a region or a channel fails"
        yield Gap("fleet.notify", cause, "name a channel there")
    if not config.heartbeat_url:
        cause = "`fleet.heartbeat` is not set, so nobody is told if farcheck itself stops"
        yield Gap("fleet.heartbeat", cause, "set it to the URL of a dead man's switch")
    elif outlook.heartbeat_held:
        cause = f"the heartbeat is held back, because {outlook.heartbeat_held}"
        yield Gap("fleet.heartbeat", cause, "expect its dead man's switch to alert until that is mended")


def _listed(names: Set[str]) -> str:
    return ", ".join(sorted(names))
