"""What every History does, checked against a plain calculation over the rows."""

import random

import msgspec
import pytest

from common.clock import DAY, HOUR, MINUTE, SECOND, floor
from common.errors import BadInput
from scheduler.history.base import PHASES, RECENT_FAILURES, Stats, Tally, Window
from tests.support.reports import report_pages, whole_report
from tests.support.stored_rows import NOW, full_row, ndjson, row

LAST_HOUR = Window.last(HOUR, NOW)
TODAY = floor(NOW, DAY)


TIDIED = {"fresh": 0, "half-tidied": 0.5, "tidied": 1}
SUBJECTS = [("sqlite", kind) for kind in (*TIDIED, "tinybird")]
SUBJECTS += [("postgres", "tidied"), ("pgbouncer", "half-tidied")]


def pytest_generate_tests(metafunc):
    if "subject" in metafunc.fixturenames:
        names = [kind if kind == "tinybird" else f"{engine}-{kind}" for engine, kind in SUBJECTS]
        metafunc.definition.add_marker(
            pytest.mark.parametrize(("database_url", "subject"), SUBJECTS, indirect=True, ids=names)
        )


@pytest.fixture
def subject(request, database_url):
    """A History, and a function that stores rows behind it."""
    if request.param == "tinybird":
        return request.getfixturevalue("remote"), request.getfixturevalue("append")
    store = request.getfixturevalue("store")

    async def add(rows):
        tidied = int(len(rows) * TIDIED[request.param])
        assert await store.insert(ndjson(rows[:tidied])) == (tidied, 0)
        await store.tidy()
        assert await store.insert(ndjson(rows[tidied:])) == (len(rows) - tidied, 0)

    return store, add


@pytest.fixture
def history(subject):
    return subject[0]


@pytest.fixture
def add(subject):
    return subject[1]


def varied_rows():
    rng, rows = random.Random(7), {}
    for _ in range(5000):
        at = floor(NOW - int(rng.choice([HOUR, DAY, 6 * DAY, 95 * DAY]) * rng.random()), SECOND)
        status = rng.choices(["success", "degraded", "error"], [80, 10, 10])[0]
        durations = {f"{name}_us": int(rng.lognormvariate(9, 2)) for name in ("latency", *PHASES)}
        for name in rng.sample(sorted(durations), rng.choice([0, 0, 1, 3])):
            durations[name] = None
        trigger = rng.choices(["cron", "api", "preflight"], [90, 5, 5])[0]
        new = row(
            rng.choice("ab"), rng.choice(["syd", "ams", "iad"]), at, status, trigger=trigger, **durations
        )
        new.attempts = rng.choice([1, 1, 2, 3])
        rows[new.id] = new
    return list(rows.values())


def scheduled(rows, start, end, **equal):
    return [
        r
        for r in rows
        if r.trigger == "cron"
        and start <= r.cron_timestamp < end
        and all(getattr(r, name) == value for name, value in equal.items())
    ]


def assert_tally(tally, rows):
    statuses = [r.request_status for r in rows]
    assert tally.retried == sum(r.attempts > 1 and r.request_status != "error" for r in rows)
    assert (tally.checks, tally.failed, tally.degraded) == (
        len(rows),
        statuses.count("error"),
        statuses.count("degraded"),
    )


def assert_stats(stats, rows, phases=()):
    assert_tally(stats, rows)
    assert list(stats.phases) == [name for name in phases if name in stats.phases]
    for name in ("latency", *phases):
        found = stats.latency if name == "latency" else stats.phases.get(name)
        values = [getattr(r, f"{name}_us") for r in rows if r.latency_us is not None]
        values = sorted(value for value in values if value is not None)
        if not values:
            assert found is None
            continue
        for percent, value in ((50, found.p50), (95, found.p95), (99, found.p99)):
            exact = values[-(-len(values) * percent // 100) - 1]
            assert abs(value - exact) <= exact * 0.01 + 1


def assert_series(series, rows, window, phases):
    assert_stats(series.total, rows, PHASES)
    for start, stats in zip(window.starts, series.steps, strict=True):
        assert_stats(stats, scheduled(rows, start, start + window.step), phases)


WINDOWS = [
    *(Window.last(span, NOW) for span in (HOUR, 6 * HOUR, DAY, 7 * DAY, 90 * DAY)),
    Window(NOW - 40 * DAY, NOW - 77, 3 * DAY + 11),
    Window(TODAY - 28 * DAY, TODAY, 7 * DAY),
]


async def test_pages_agree_with_a_plain_calculation(history, add):
    rows = varied_rows()
    await add(rows)
    for window in WINDOWS:
        inside = scheduled(rows, window.start, window.end, monitor_id="a")
        page = await history.monitor("a", window)
        assert_series(page.overall, inside, window, PHASES)
        assert list(page.regions) == ["ams", "iad", "syd"]
        for region, series in page.regions.items():
            assert_series(series, [r for r in inside if r.region == region], window, ())

        page = await history.monitor("a", window, "iad")
        assert list(page.regions) == ["iad"]
        assert_series(page.overall, [r for r in inside if r.region == "iad"], window, PHASES)

        for monitor, uptime in (await history.uptime(["b", "a"], window)).items():
            inside = scheduled(rows, window.start, window.end, monitor_id=monitor)
            assert_tally(uptime.total, inside)
            for start, bar in zip(window.starts, uptime.bars, strict=True):
                assert_tally(bar, scheduled(inside, start, start + window.step))


async def test_reports_agree_with_a_plain_calculation_between_any_instants(history, add):
    rows = varied_rows()
    await add(rows)
    rng = random.Random(1)
    instants = [r.cron_timestamp + rng.choice([0, 1]) for r in rng.sample(rows, 16)]
    ranges = [sorted(instants[n : n + 2]) for n in range(0, 16, 2)] + [(0, 2 * NOW), (TODAY - DAY, TODAY)]
    for start, end in ranges:
        inside = scheduled(rows, start, end)
        lines = await whole_report(history, start, end)
        assert [line.monitor_id for line in lines] == sorted({r.monitor_id for r in inside})
        for line in lines:
            assert line.region is None
            assert_stats(line.stats, scheduled(inside, start, end, monitor_id=line.monitor_id))
        lines = await whole_report(history, start, end, by_region=True)
        assert [(x.monitor_id, x.region) for x in lines] == sorted({(r.monitor_id, r.region) for r in inside})
        for line in lines:
            assert_stats(
                line.stats, scheduled(inside, start, end, monitor_id=line.monitor_id, region=line.region)
            )


@pytest.mark.parametrize("edge", [NOW - 5000, floor(NOW, HOUR), TODAY - 20 * DAY])
async def test_a_range_includes_its_start_and_not_its_end(history, add, edge):
    await add([row(at=edge - 1), row(at=edge, status="error"), row(at=edge + 1, status="degraded")])
    (before,) = await whole_report(history, edge - 3 * DAY, edge)
    (exactly,) = await whole_report(history, edge, edge + 1)
    assert (before.stats.checks, before.stats.failed) == (1, 0)
    assert (exactly.stats.checks, exactly.stats.failed) == (1, 1)


async def test_percentiles_take_the_nearest_rank(history, add):
    await add([row(at=NOW - n, latency_us=int(100 * 1.1**n)) for n in range(1, 101)])
    latency = (await history.monitor("shop", LAST_HOUR)).overall.total.latency
    assert msgspec.structs.astuple(latency) == pytest.approx([100 * 1.1**n for n in (50, 95, 99)], rel=0.01)


async def test_the_shortest_and_longest_durations_are_measured(history, add):
    await add([row(latency_us=DAY * 1000, dns_us=0)])
    total = (await history.monitor("shop", LAST_HOUR)).overall.total
    assert total.latency.p50 == pytest.approx(DAY * 1000, rel=0.01)
    assert total.phases["dns"].p99 == 0


async def test_a_repeated_row_counts_once(history, add):
    rows = [row(status="error"), row(at=NOW - 3 * DAY), row(region="iad", trigger="preflight")]
    await add(rows * 2)
    await add([msgspec.structs.replace(r, timestamp=r.timestamp + 9) for r in rows])
    window = Window.last(30 * DAY, NOW)
    page = await history.monitor("shop", window)
    assert (page.overall.total.checks, len(page.failures)) == (2, 1)
    assert (await history.uptime(["shop"], window))["shop"].total == Tally(checks=2, failed=1)
    assert (await whole_report(history, 0, NOW))[0].stats.checks == 2
    assert await history.preflight_rows("shop") == 1


async def test_degraded_is_up_and_missing_data_is_neither(history, add):
    await add(
        [row(at=NOW, status="degraded"), row(at=NOW - 2 * HOUR, status="error", latency_us=None, dns_us=9)]
    )
    window = Window.last(3 * HOUR, NOW, HOUR)
    found = await history.uptime(["shop", "unknown"], window)
    assert found["shop"].bars == [Tally(checks=1, failed=1), Tally(), Tally(checks=1, degraded=1)]
    assert found["shop"].total == Tally(checks=2, failed=1, degraded=1)
    assert found["unknown"].bars == [Tally()] * 3
    assert (await history.monitor("shop", window)).overall.steps[0] == Stats(checks=1, failed=1)


async def test_nothing_stored(history):
    page = await history.monitor("shop", LAST_HOUR)
    assert (page.overall.total, page.overall.steps) == (Stats(), [Stats()] * 60)
    assert (page.regions, page.failures) == ({}, [])
    assert await history.uptime([], LAST_HOUR) == {}
    assert await whole_report(history, 0, NOW) == []
    assert await history.preflight_rows("shop") == 0


async def test_a_region_without_checks_is_empty(history, add):
    await add([row(status="error")])
    page = await history.monitor("shop", LAST_HOUR, "syd")
    assert (page.overall.total, page.regions, page.failures) == (Stats(), {}, [])


async def test_failures_are_the_latest_scheduled_ones(history, add):
    failures = [row(region=["ams", "iad"][n % 2], at=NOW - n * MINUTE, status="error") for n in range(30)]
    others = [row(at=NOW + 1, status="error", trigger="api"), row(at=NOW + 2), row("other", status="error")]
    await add([*failures[::-1], *others])
    assert (await history.monitor("shop", LAST_HOUR)).failures == failures[:RECENT_FAILURES]
    assert (await history.monitor("shop", LAST_HOUR, "iad")).failures == failures[1::2]
    assert (await history.monitor("shop", Window(NOW - MINUTE, NOW, MINUTE))).failures == [failures[1]]


async def test_every_field_comes_back(history, add):
    await add([full_row()])
    assert (await history.monitor("shop", LAST_HOUR)).failures == [full_row()]


async def test_preflight_rows_are_counted_as_they_arrive(history, add):
    await add(
        [
            row("preflight-1", trigger="preflight"),
            row("preflight-1", "iad"),
            row("other", trigger="preflight"),
        ]
    )
    assert await history.preflight_rows("preflight-1") == 1
    await add([row("preflight-1", "syd", trigger="preflight")])
    assert await history.preflight_rows("preflight-1") == 2


async def test_names_stay_text(history, add):
    names = ["o'brien", "back\\", "' OR 1=1 --", "{{x}} {y:Int8} %s ?", "日本語 ☃", "a\nb\0c", "007", "7"]
    await add([row(name, name) for name in names])
    uptimes = await history.uptime(names, Window.last(DAY, NOW))
    for name in names:
        assert uptimes[name].total.checks == 1
        assert list((await history.monitor(name, LAST_HOUR, name)).regions) == [name]
    assert [line.monitor_id for line in await whole_report(history, 0, NOW)] == sorted(names)


async def test_many_monitors_with_long_ids(history, add):
    ids = [f"{n:03}/{'x' * 100}" for n in range(450)]
    await add([row(id, at=at) for id in ids for at in (NOW, NOW - 2 * DAY)])
    uptimes = await history.uptime(ids[:100], Window.last(90 * DAY, NOW))
    assert [(id, uptime.total.checks) for id, uptime in uptimes.items()] == [(id, 2) for id in ids[:100]]
    assert [(x.monitor_id, x.stats.checks) for x in await whole_report(history, 0, NOW + 1)] == [
        (id, 2) for id in ids
    ]


@pytest.mark.parametrize("by_region", [False, True])
async def test_pages_of_a_report_hold_each_monitor_once_and_whole(history, add, monkeypatch, by_region):
    ids = sorted(["a", "a\0", "a'b", "B", "ab", "é", "日本", "z"])
    silent = [row(f"quiet{n}", at=NOW - DAY) for n in range(5)]
    await add([row(id, region, NOW) for id in ids for region in ("ams", "iad", "syd")] + silent)
    at_once = await whole_report(history, NOW, NOW + 1, by_region)
    monkeypatch.setattr("scheduler.history.sql.reads.REPORT_MONITORS", 2)
    monkeypatch.setattr("scheduler.history.tinybird.REPORT_LINES", 4)
    pages = [lines async for lines in report_pages(history, NOW, NOW + 1, by_region)]
    assert len(pages) > 1
    assert [line for lines in pages for line in lines] == at_once
    assert [id for lines in pages for id in sorted({line.monitor_id for line in lines})] == ids


async def test_a_backward_range_is_refused(history):
    with pytest.raises(BadInput, match="must end after it starts"):
        await whole_report(history, NOW, NOW - 1)


@pytest.mark.parametrize(
    ("span", "step", "steps"),
    [(HOUR, MINUTE, 60), (DAY, HOUR, 24), (7 * DAY, HOUR, 168), (8 * DAY, DAY, 8), (90 * DAY, DAY, 90)],
)
def test_the_last_step_of_a_window_holds_now(span, step, steps):
    window = Window.last(span, NOW)
    assert (window.step, len(window.starts), window.starts[-1]) == (step, steps, floor(NOW, step))


def test_a_window_has_a_limit_of_steps():
    with pytest.raises(BadInput, match="at most 400 steps"):
        Window.last(90 * DAY, NOW, MINUTE)
