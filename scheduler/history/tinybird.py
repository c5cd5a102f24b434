"""History from Tinybird's Query API.

Exact counts read the data source with FINAL, since repeated rows stay there until its parts merge.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from math import log
from typing import Generic, TypeVar

import httpx
import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from common.clock import MINUTE, Clock
from common.errors import BadInput, Unavailable
from common.model.results import Row
from common.settings import TinybirdSettings
from scheduler.history.base import (
    GROWTH,
    PERCENTS,
    PHASES,
    RECENT_FAILURES,
    MonitorHistory,
    Percentiles,
    ReportLine,
    ReportPage,
    Series,
    Stats,
    Tally,
    Uptime,
    Window,
    bin_middle,
)
from scheduler.history.cache import Cache, daily_limit

T = TypeVar("T")

PAGE_LIFETIME = MINUTE
UPTIME_LIFETIME = 10 * MINUTE
UPTIME_QUERIES_A_DAY = 500
"""Every page and search of the overview asks for uptime, so it gets at most half the free plan's queries."""
REPORT_LINES = 25_000
"""Each page of a report is a query, so pages are large."""
_ID_LIST_BYTES = 7000
"""Keeps a query under 8 KiB."""

_TALLY = """count() AS checks, countIf(requestStatus = 'error') AS failed,
    countIf(requestStatus = 'degraded') AS degraded,
    countIf(requestStatus != 'error' AND attempts > 1) AS retried"""
_HINTS = {
    401: "; check the read token",
    403: "; check the read token",
    404: "; check that the URL is that of the workspace's region",
    429: "; the plan's query limit may be used up",
}


class _Group(Tally, kw_only=True):
    """One line of a grouped query."""

    monitor: str = ""
    place: str = ""
    """A region, or empty for all."""
    step: int = 0
    """From 1, or 0 for the whole window."""
    codes: tuple[list[int], ...] = ()
    """The percentiles' bins: those of the latency, then those of each phase. Empty where there are none."""

    def stats(self, *, phases: bool = True) -> Stats:
        latency, *rest = (Percentiles(*map(bin_middle, codes)) if codes else None for codes in self.codes)
        found = {name: phase for name, phase in zip(PHASES, rest, strict=False) if phase and phases}
        return Stats(**asdict(self.tally()), latency=latency, phases=found)


class RoundSeries(Struct, gc=False):
    """A monitor's rounds in a row that are `gap` apart, and were each run and failed by as many regions."""

    monitor: str
    first: int
    rounds: int
    gap: int
    heard: int
    failed: int


class _Reply(Struct, Generic[T]):
    data: list[T]


class TinybirdHistory:
    def __init__(
        self, settings: TinybirdSettings, clock: Clock, *, uptime_queries_a_day: int = UPTIME_QUERIES_A_DAY
    ) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", settings.datasource, re.ASCII):
            raise BadInput(f"{settings.datasource!r} cannot name a data source: use letters, digits and _")
        if not re.fullmatch(r"[!-~]+", settings.read_token):
            raise BadInput("the Tinybird read token is empty, or has a space or an unusual character in it")
        self._table = settings.datasource
        self._source = f"{settings.datasource} FINAL"
        self._token = settings.read_token
        self._url = f"{settings.url.rstrip('/')}/v0/sql"
        self._client = httpx.AsyncClient(headers={"Authorization": f"Bearer {self._token}"}, timeout=30)
        self._pages: Cache[tuple[str, Window, str | None], MonitorHistory]
        self._pages = Cache(clock, lifetime=PAGE_LIFETIME, size=32)
        self._uptimes: Cache[tuple[str, Window], Uptime] = Cache(clock, lifetime=UPTIME_LIFETIME, size=2000)
        self._uptime_limit = daily_limit(uptime_queries_a_day, clock)

    async def close(self) -> None:
        await self._client.aclose()

    async def monitor(self, monitor_id: str, window: Window, region: str | None = None) -> MonitorHistory:
        async def fetch(_: object) -> list[MonitorHistory]:
            return [await self._fetch_monitor(monitor_id, window, region)]

        return (await self._pages.get([(monitor_id, window, region)], fetch))[0]

    async def uptime(self, monitor_ids: Sequence[str], window: Window) -> dict[str, Uptime]:
        found: dict[str, Uptime] = {}
        for ids in _in_one_query(monitor_ids):
            keys = [(id, window) for id in ids]
            uptimes = await self._uptimes.get(keys, partial(self._fetch_uptime, window), self._uptime_limit)
            found.update(zip(ids, uptimes, strict=True))
        return found

    async def report(self, start: int, end: int, *, by_region: bool = False, after: str = "") -> ReportPage:
        groups = await self._query(
            f"""SELECT monitorId AS monitor, {"region" if by_region else "''"} AS place, {_TALLY},
            {_codes(["latency"])} FROM {self._source} WHERE {_scheduled(Window(start, end, end - start))}
            AND monitorId > {_text(after)}
            GROUP BY monitor, place ORDER BY monitor, place LIMIT {REPORT_LINES + 1}""",
            _Reply[_Group],
        )
        # The limit may fall among one monitor's regions, so that monitor is left to the next page.
        cut = groups[-1].monitor if len(groups) > REPORT_LINES else None
        lines = [ReportLine(g.monitor, g.place or None, g.stats()) for g in groups if g.monitor != cut]
        return ReportPage(lines, lines[-1].monitor_id if cut else None)

    async def preflight_rows(self, monitor_id: str) -> int:
        (found,) = await self._query(
            f"""SELECT count() AS checks FROM {self._source}
            WHERE monitorId = {_text(monitor_id)} AND trigger = 'preflight'""",
            _Reply[Tally],
        )
        return found.checks

    async def row_counts(self) -> dict[str, int]:
        """About how many scheduled checks each monitor has, by id."""
        groups = await self._query(
            f"""SELECT monitorId AS monitor, count() AS checks FROM {self._table} WHERE trigger = 'cron'
            GROUP BY monitor ORDER BY monitor""",
            _Reply[_Group],
        )
        return {group.monitor: group.checks for group in groups}

    async def round_series(self, first: str, last: str, start: int, end: int) -> list[RoundSeries]:
        """The rounds of the monitors whose ids are from `first` to `last`, by monitor and time."""
        rounds = f"""SELECT monitorId AS monitor, toInt64(cronTimestamp) AS cron, count() AS heard,
            countIf(requestStatus = 'error') AS failed FROM {self._source}
            WHERE monitorId BETWEEN {_text(first)} AND {_text(last)}
            AND {_scheduled(Window(start, end, end - start))} GROUP BY monitor, cron"""
        gaps = f"""SELECT *, cron - min(cron) OVER (PARTITION BY monitor ORDER BY cron ROWS 1 PRECEDING)
            AS gap FROM ({rounds})"""
        # Along a series, the time and the gaps so far grow alike, so their difference names the series.
        named = f"""SELECT *, cron - gap * toInt64(row_number()
            OVER (PARTITION BY monitor, gap, heard, failed ORDER BY cron)) AS series FROM ({gaps})"""
        return await self._query(
            f"""SELECT monitor, min(cron) AS first, count() AS rounds, gap, heard, failed FROM ({named})
            GROUP BY monitor, gap, heard, failed, series ORDER BY monitor, first""",
            _Reply[RoundSeries],
        )

    async def _fetch_monitor(self, monitor_id: str, window: Window, region: str | None) -> MonitorHistory:
        rows = f"{self._source} WHERE monitorId = {_text(monitor_id)} AND {_scheduled(window)}"
        if region is not None:
            rows += f" AND region = {_text(region)}"
        groups = await self._query(
            f"""SELECT region AS place, {_step(window)}, {_TALLY}, {_codes(["latency", *PHASES])}
            FROM {rows} GROUP BY place, step WITH CUBE ORDER BY place""",
            _Reply[_Group],
        )
        names = dict.fromkeys(["", *(group.place for group in groups)])
        series = {name: Series(Stats(), [Stats() for _ in window.starts]) for name in names}
        for group in groups:
            if group.step:
                series[group.place].steps[group.step - 1] = group.stats(phases=not group.place)
            else:
                series[group.place].total = group.stats()
        overall, failures = series.pop(""), []
        if overall.total.failed:
            failures = await self._query(
                f"""SELECT * FROM {rows} AND requestStatus = 'error'
                ORDER BY cronTimestamp DESC, region DESC LIMIT {RECENT_FAILURES}""",
                _Reply[Row],
            )
        return MonitorHistory(overall, series, failures)

    async def _fetch_uptime(self, window: Window, keys: list[tuple[str, Window]]) -> list[Uptime]:
        bars = {id: [Tally() for _ in window.starts] for id, _ in keys}
        for group in await self._query(
            f"""SELECT monitorId AS monitor, {_step(window)}, {_TALLY} FROM {self._source}
            WHERE monitorId IN ({",".join(map(_text, bars))}) AND {_scheduled(window)}
            GROUP BY monitor, step""",
            _Reply[_Group],
        ):
            bars[group.monitor][group.step - 1] = group.tally()
        return [Uptime.of(each) for each in bars.values()]

    async def _query(self, sql: str, reply: type[_Reply[T]]) -> list[T]:
        try:
            response = await self._client.post(
                self._url, content=f"{sql} FORMAT JSON", headers={"Content-Type": "text/plain"}
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"cannot reach Tinybird: {str(error) or type(error).__name__}") from error
        if (status := response.status_code) != 200:
            cause = response.text.replace(self._token, "***")[:300]
            permanent = status in (400, 401, 403, 404)
            raise Unavailable(
                f"Tinybird answered {status}: {cause}{_HINTS.get(status, '')}", permanent=permanent
            )
        try:
            # ClickHouse may put 64-bit integers in quotes.
            return msgspec.json.decode(response.content, type=reply, strict=False).data
        except msgspec.DecodeError as error:
            raise Unavailable(f"Tinybird's answer is not the expected JSON: {error}") from error


def _text(value: str) -> str:
    """A string literal in which every byte that could mean something to SQL, or to a template, is escaped."""
    return "'" + re.sub(rb"[^\w.-]", lambda byte: b"\\x%02x" % byte[0][0], value.encode()).decode() + "'"


def _in_one_query(monitor_ids: Sequence[str]) -> Iterator[list[str]]:
    ids: list[str] = []
    size = 0
    for id in monitor_ids:
        length = len(_text(id)) + 1
        if ids and size + length > _ID_LIST_BYTES:
            yield ids
            ids, size = [], 0
        ids.append(id)
        size += length
    yield ids


def _scheduled(window: Window) -> str:
    return f"trigger = 'cron' AND cronTimestamp >= {window.start:d} AND cronTimestamp < {window.end:d}"


def _step(window: Window) -> str:
    return f"intDiv(cronTimestamp - ({window.start:d}), {window.step:d}) + 1 AS step"


def _codes(durations: Sequence[str]) -> str:
    """Select percentiles over bins, which bound memory. Only the weighted function uses nearest rank."""
    levels = ", ".join(str(percent / 100) for percent in PERCENTS)
    columns = []
    for name in durations:
        present = f"ifNull(latencyUs >= 0 AND {name}Us >= 0, 0)"
        code = f"toUInt16(1 + round(log1p(greatest(ifNull({name}Us, 0), 0)) / {log(GROWTH)}))"
        ranked = f"quantilesExactWeightedIf({levels})({code}, 1, {present})"
        columns.append(f"if(countIf({present}) > 0, {ranked}, [])")
    return f"[{', '.join(columns)}] AS codes"
