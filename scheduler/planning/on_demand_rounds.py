"""Passes the results of a monitor's own on-demand checks to alerting, where they can end its incident."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from common.model import packs
from common.model.results import OnDemandResult, Verdict, warnings_of
from common.model.spread import start_offset
from scheduler.alerts.model import stable_id
from scheduler.alerts.service import Alerts
from scheduler.config.model import Monitor

MAX_AWAITED = 10_000


class _Awaited(NamedTuple):
    at: int
    spec: str
    """A digest of the spec that was sent."""
    verdicts: dict[str, Verdict]


class OnDemandRounds:
    def __init__(self, monitors: Callable[[], Mapping[str, Monitor]], alerts: Alerts, window: int) -> None:
        self._monitors = monitors
        self._alerts = alerts
        self._window = window
        self._awaited: dict[str, _Awaited] = {}

    def expect(self, ticket: str, at: int, spec_line: bytes) -> None:
        self._awaited[ticket] = _Awaited(at, stable_id(spec_line), {})
        if len(self._awaited) > MAX_AWAITED:
            del self._awaited[next(iter(self._awaited))]

    async def count(self, results: Sequence[OnDemandResult]) -> None:
        """Only a check of exactly what its monitor now asks for counts."""
        for result in results:
            row, check = result.row, self._awaited.get(result.ticket)
            if row is None or check is None or (monitor := self._monitors().get(row.monitor_id)) is None:
                continue
            if stable_id(packs.encode_spec(monitor.spec)) != check.spec:
                continue
            cron = check.at - start_offset(monitor.id, monitor.spec.interval, self._window)
            check.verdicts[result.region] = Verdict(
                monitor.id,
                result.region,
                cron,
                row.request_status,
                check.at,
                latency_us=row.latency_us,
                message=row.message or "",
                certificate_expires=row.certificate_expires,
                warnings=warnings_of(row),
            )
            await self._alerts.absorb_on_demand([*check.verdicts.values()])
