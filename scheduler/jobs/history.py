"""History for a fleet whose checkers write to Tinybird. Jobs' rows stay in the scheduler's own store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scheduler.history.base import History, MonitorHistory, ReportLine, ReportPage, Uptime, Window


@dataclass
class SplitHistory:
    checks: History
    jobs: History
    is_job: Callable[[str], bool]

    async def monitor(self, monitor_id: str, window: Window, region: str | None = None) -> MonitorHistory:
        store = self.jobs if self.is_job(monitor_id) else self.checks
        return await store.monitor(monitor_id, window, region)

    async def uptime(self, monitor_ids: Sequence[str], window: Window) -> dict[str, Uptime]:
        found: dict[str, Uptime] = {}
        for store, of_jobs in ((self.checks, False), (self.jobs, True)):
            if ids := [key for key in monitor_ids if self.is_job(key) == of_jobs]:
                found |= await store.uptime(ids, window)
        return found

    async def report(self, start: int, end: int, *, by_region: bool = False, after: str = "") -> ReportPage:
        """A page of the checked monitors, with the jobs whose ids fall among theirs."""
        page = await self.checks.report(start, end, by_region=by_region, after=after)
        lines = [line for line in page.lines if not self.is_job(line.monitor_id)]
        cursor: str | None = after
        while cursor is not None and (page.next is None or cursor < page.next):
            own = await self.jobs.report(start, end, by_region=by_region, after=cursor)
            lines += [line for line in own.lines if self._belongs(line, page.next)]
            cursor = own.next
        return ReportPage(sorted(lines, key=lambda line: line.monitor_id), page.next)

    async def preflight_rows(self, monitor_id: str) -> int:
        return await self.checks.preflight_rows(monitor_id)

    def _belongs(self, line: ReportLine, last: str | None) -> bool:
        return self.is_job(line.monitor_id) and (last is None or line.monitor_id <= last)
