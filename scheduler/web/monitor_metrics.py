"""Prometheus metrics for each monitor.

They are written as text, a slice at a time. prometheus_client would hold the event loop for over a second at
10,000 monitors.
"""

import asyncio
from collections import defaultdict

from common.clock import MINUTE, SECOND
from scheduler.alerts.evaluate.quorum import DOWN, LEVELS
from scheduler.alerts.evaluate.view import AlertView
from scheduler.alerts.service import Alerts
from scheduler.config.model import Monitor
from scheduler.web.status_cache import Snapshot, State

_HELP = {
    "up": "0 while the monitor is down by quorum, and 1 while it is up or degraded.",
    "info": "The monitor's name, kind and tags.",
    "certificate_expiry_timestamp_seconds": "When the first certificate that any region saw expires.",
    "check_success": "Whether the region's latest check passed.",
    "latency_seconds": "The latency of the region's latest check, if the target responded.",
    "last_check_timestamp_seconds": "When the region's latest check started.",
}
_UP = {"up": 1, "degraded": 1, "down": 0}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_SLICE = 100
"""Monitors written between two turns of the event loop, which may also be starting checks."""

Samples = dict[str, list[str]]


async def monitor_metrics(snapshot: Snapshot, alerts: Alerts) -> bytes:
    chunks: dict[str, list[bytes]] = {
        name: [f"# HELP farcheck_monitor_{name} {text}\n# TYPE farcheck_monitor_{name} gauge\n".encode()]
        for name, text in _HELP.items()
    }
    for state, entries in snapshot.by_state.items():
        for start in range(0, len(entries), _SLICE):
            samples: Samples = defaultdict(list)
            for monitor, *_ in entries[start : start + _SLICE]:
                _add(samples, monitor, state, alerts.state(monitor.id), snapshot.at)
            for name, lines in samples.items():
                prefix = f"farcheck_monitor_{name}"
                chunks[name].append((prefix + f"\n{prefix}".join(lines) + "\n").encode())
            await asyncio.sleep(0)
    return b"".join(chunk for family in chunks.values() for chunk in family)


def _add(samples: Samples, monitor: Monitor, state: State, view: AlertView, now: int) -> None:
    """Add each sample as the text that follows its metric's name."""
    label = f'monitor="{monitor.id.translate(_ESCAPES)}"'
    name, tags = monitor.name.translate(_ESCAPES), ",".join(monitor.tags).translate(_ESCAPES)
    samples["info"].append(f'{{{label},name="{name}",kind="{monitor.spec.kind}",tags="{tags}"}} 1')
    if state in _UP:
        samples["up"].append(f"{{{label}}} {_UP[state]}")
    expiries, oldest = [], now - 2 * monitor.spec.interval - 5 * MINUTE
    for region, seen in view.regions.items():
        labels, level = f'{{{label},region="{region}"}}', LEVELS.get(seen.outcome)
        if level is not None:
            samples["last_check_timestamp_seconds"].append(f"{labels} {seen.timestamp / SECOND}")
        if seen.certificate_expires:
            expiries.append((seen.timestamp < oldest, seen.certificate_expires))
        if level is not None and seen.timestamp >= oldest:
            samples["check_success"].append(f"{labels} {int(level != DOWN)}")
            if seen.latency_us is not None:
                samples["latency_seconds"].append(f"{labels} {seen.latency_us}e-6")
    if expiries:  # What a silent region saw counts only if all are silent.
        samples["certificate_expiry_timestamp_seconds"].append(f"{{{label}}} {min(expiries)[1] // SECOND}")
