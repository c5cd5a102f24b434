"""The report: availability, coverage and checks over a range, by monitor or by tag."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, astuple, replace

from common.errors import BadInput
from common.zones import parse_zone
from scheduler.history.availability.figures import Figures, Times
from scheduler.history.availability.service import Availability
from scheduler.history.base import History, ReportLine, ReportPage, Stats, Uptime
from scheduler.history.report_table import month_named, month_range
from scheduler.history.sql.availability import Term
from scheduler.web.api.endpoint import ApiEndpoint, Milliseconds

By = Literal["monitor", "tag"]
Name = Annotated[str, Meta(max_length=500)]

MONITORS_A_PAGE = 5000
"""Without checks, nothing else ends a page."""


class ReportQuery(Struct, rename="camel"):
    start: Milliseconds | None = field(name="from", default=None)
    end: Milliseconds | None = field(name="to", default=None)
    month: Name = ""
    timezone: Name = "UTC"
    by: By = "monitor"
    tag: Name = ""
    monitor: Name = ""
    by_region: bool = False
    checks: bool = True
    after: str = ""

    def range(self, now: int) -> tuple[int, int]:
        zone = parse_zone(self.timezone)
        if self.month and self.start is None and self.end is None:
            return month_range(month_named(self.month, zone, now), zone)
        if self.month or self.start is None or self.end is None:
            raise BadInput("give either `month`, or both `from` and `to`")
        if self.end <= self.start:
            raise BadInput("a time range must end after it starts")
        return self.start, self.end

    def chooses(self, monitor_id: str, term: Term | None) -> bool:
        has_tag = not self.tag or (term is not None and self.tag in term.tags)
        return has_tag and self.monitor in ("", monitor_id)


class Line(Figures, rename="camel", kw_only=True):
    """A monitor, one of its regions, or a tag. A region has no availability, since that is by quorum."""

    monitor_id: str | None = None
    region: str | None = None
    stats: Stats | None = None
    """Null without `checks`. A tag has counts, and no percentiles."""
    tag: str | None = None
    monitors: int = 1


class Report(Struct):
    """`partial` is true while the time from before an upgrade is still being worked out."""

    lines: list[Line]
    next: str | None
    start: int = field(name="from")
    end: int = field(name="to")
    partial: bool


_Page = TypeVar("_Page", Report, ReportPage)


class Group(NamedTuple):
    """What one line is about: a tag and its monitors, or one monitor."""

    name: str
    members: list[Term]

    @property
    def slo(self) -> float | None:
        return max((term.slo for term in self.members if term.slo), default=None)


@dataclass
class ReportApi:
    availability: Availability
    history: History

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/report", "viewer", self.get_report),
        ]

    async def get_report(self, query: ReportQuery) -> Report:
        """Availability, coverage, uptime and latency percentiles, by monitor or by tag.

        The range is `month` (2031-05, `this` or `last`) in `timezone`, or `from` up to but excluding `to`.
        Give each page's `next` as `after`, until it is null. Pages vary in length, and may be empty.
        With `checks=false` the row store is not asked.
        """
        start, end = query.range(self.availability.clock())
        if query.by_region and (query.by == "tag" or not query.checks):
            raise BadInput(
                "a report by region lists each monitor's checks, so it needs them and is not by tag"
            )
        lines, following = await (self._by_tag if query.by == "tag" else self._by_monitor)(query, start, end)
        return Report(lines, following, start, end, self.availability.catching_up)

    async def pages(self, query: ReportQuery) -> list[Report]:
        """Return the report from the query's `after` to its end."""
        return await _follow(lambda after: self.get_report(replace(query, after=after)), query.after)

    def groups(self, query: ReportQuery, start: int, end: int) -> list[Group]:
        """Return the chosen monitors that were active in the range, or their tags, sorted by name."""
        by, tag, members = query.by, query.tag, defaultdict(list)
        everything = not (tag or query.monitor)
        for key, term in self.availability.monitors(start, end).items():
            if everything or query.chooses(key, term):
                for name in [key] if by == "monitor" else [tag] if tag else set(term.tags):
                    members[name].append(term)
        return [Group(name, members[name]) for name in sorted(members)]

    async def times(self, groups: Sequence[Group], start: int, end: int) -> list[Times]:
        # In the order of the indexes, so that each part of the read has pages of its own.
        keys = sorted(term.monitor for group in groups for term in group.members)
        totals = await self.availability.totals(keys, start, end)
        return [Times.sum(totals[term.monitor] for term in group.members) for group in groups]

    async def _by_tag(self, query: ReportQuery, start: int, end: int) -> tuple[list[Line], None]:
        groups = [group for group in self.groups(query, start, end) if group.name > query.after]
        checks = await self._all_checks(start, end) if query.checks and groups else None
        return [
            _line(times, group.slo, tag=group.name, monitors=len(group.members), stats=_sum(checks, group))
            for group, times in zip(groups, await self.times(groups, start, end), strict=True)
        ], None

    async def _by_monitor(self, query: ReportQuery, start: int, end: int) -> tuple[list[Line], str | None]:
        """A monitor with no checks has a line too, if it should have had some or was in maintenance."""
        terms = self.availability.monitors(start, end)
        keys = sorted(key for key in terms if key > query.after)
        if query.checks:
            page = await self.history.report(start, end, by_region=query.by_region, after=query.after)
        else:
            page = ReportPage([], keys[MONITORS_A_PAGE - 1] if len(keys) > MONITORS_A_PAGE else None)
        checked: dict[str, list[ReportLine]] = defaultdict(list)
        for line in page.lines:
            checked[line.monitor_id].append(line)
        keys = sorted({*checked, *(key for key in keys if page.next is None or key <= page.next)})
        keys = [key for key in keys if query.chooses(key, terms.get(key))]
        if query.by_region:
            regions = (line for key in keys for line in checked.get(key, ()))
            return [Line(monitor_id=r.monitor_id, region=r.region, stats=r.stats) for r in regions], page.next
        lines = []
        for key, times in (await self.availability.totals(keys, start, end)).items():
            if key in checked or times.owed or times.maintenance:
                stats = checked[key][0].stats if key in checked else Stats() if query.checks else None
                lines.append(
                    _line(times, terms[key].slo if key in terms else None, monitor_id=key, stats=stats)
                )
        return lines, page.next

    async def _all_checks(self, start: int, end: int) -> dict[str, Stats]:
        pages = await _follow(lambda after: self.history.report(start, end, after=after))
        return {line.monitor_id: line.stats for page in pages for line in page.lines}


async def _follow(fetch: Callable[[str], Awaitable[_Page]], after: str = "") -> list[_Page]:
    """Fetch the page that follows `after`, and each `next` one."""
    pages = [await fetch(after)]
    while (following := pages[-1].next) is not None:
        pages.append(await fetch(following))
    return pages


def _line(times: Times, slo: float | None, **subject: Any) -> Line:
    return Line(*astuple(times.figures(slo)), **subject)


def _sum(checks: Mapping[str, Stats] | None, group: Group) -> Stats | None:
    if checks is None:
        return None
    total = Uptime.of([checks[term.monitor] for term in group.members if term.monitor in checks]).total
    return Stats(**asdict(total))
