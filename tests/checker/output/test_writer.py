import asyncio
import gzip
import ssl
from dataclasses import replace
from itertools import pairwise

import httpx
import pytest
import respx

from checker.output.events_api import EventsApi, Rejected, TryLater
from checker.output.writer import FEED, ROWS, BatchWriter
from common.tasks import running
from tests.support.targets import HttpTarget, response
from tests.support.virtual import MemorySink, clock, until, virtual


@virtual
async def test_steady_rows_are_flushed_every_two_to_three_seconds():
    sink = MemorySink()
    writer = BatchWriter(sink, ROWS, clock)
    async with running(writer.run()):
        for n in range(1200):
            writer.add(b"%d" % n)
            await asyncio.sleep(0.1)
        await writer.flush()
    gaps = [b - a for a, b in pairwise(sink.requests[:-1])]
    assert 2000 <= min(gaps) < max(gaps) <= 3200
    assert sink.lines == [b"%d" % n for n in range(1200)]
    assert (writer.health.buffered, writer.health.buffered_bytes, writer.health.written) == (0, 0, 1200)


@virtual
async def test_a_full_batch_goes_at_once_and_a_backlog_keeps_to_the_budget():
    sink = MemorySink()
    writer = BatchWriter(sink, replace(ROWS, batch_bytes=1000), clock)
    async with running(writer.run()):
        for _ in range(100):
            writer.add(b"x" * 99)
        await writer.flush()
    assert sink.requests == [n * 500 for n in range(10)]


@virtual
async def test_retry_after_is_honoured():
    sink = MemorySink()
    sink.failure = TryLater("429", after=17, throttled=True)
    writer = BatchWriter(sink, ROWS, clock)
    async with running(writer.run()):
        writer.add(b"row")
        await until(10)
        sink.failure = None
        await writer.flush()
    first, second = sink.requests
    assert 17_000 < second - first < 18_000
    assert writer.health.throttled == 1


@virtual
async def test_the_breaker_opens_for_a_failing_sink_and_closes_after_one_success():
    sink = MemorySink()
    sink.failure = TryLater("503")
    writer = BatchWriter(sink, ROWS, clock)
    async with running(writer.run()):
        writer.add(b"row")
        await until(300)
        gaps = [b - a for a, b in pairwise(sink.requests)]
        assert max(gaps[:2]) < 1000
        assert 10_000 <= min(gaps[5:]) <= max(gaps) <= 20_100
        sink.failure = None
        await writer.flush()
        writer.add(b"next")
        await writer.flush()
    assert sink.requests[-1] - sink.requests[-2] == 500
    assert writer.health.failing_since is None


@virtual
async def test_a_batch_that_is_too_large_is_split_with_nothing_lost():
    sink = MemorySink()
    sink.refuses = lambda lines: len(lines) > 30
    writer = BatchWriter(sink, ROWS, clock)
    async with running(writer.run()):
        for n in range(100):
            writer.add(b"%d" % n)
        await writer.flush()
    assert sink.lines == [b"%d" % n for n in range(100)]
    assert writer.health.rejected == 0


@virtual
async def test_the_feed_drops_its_oldest_lines_rather_than_grow():
    sink = MemorySink()
    writer = BatchWriter(sink, replace(FEED, batch_bytes=100, buffer_bytes=20_000), clock)
    sink.failure = TryLater("down")
    async with running(writer.run()):
        for n in range(10_000):
            writer.add(b"%d" % n)
            await asyncio.sleep(0.01)
        assert writer.health.buffered_bytes < 45_000
        sink.failure = None
        await writer.flush()
    assert sink.lines[-1] == b"9999"
    assert writer.health.dropped == 10_000 - len(sink.lines) > 8000


@respx.mock
async def test_the_request_is_what_the_events_api_expects():
    route = respx.post("https://sink.test/v0/events", params={"name": "checks", "wait": "true"})
    route.respond(json={"successful_rows": 1, "quarantined_rows": 2})
    assert await EventsApi("https://sink.test/", "checks", "Bearer t").write(gzip.compress(b"{}\n")) == 2
    request = route.calls.last.request
    assert (request.headers["Authorization"], request.headers["Content-Encoding"]) == ("Bearer t", "gzip")
    assert gzip.decompress(request.content) == b"{}\n"


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (httpx.Response(202, json={"successful_rows": 1, "quarantined_rows": 0}), TryLater, "202"),
        (httpx.Response(200, text="<html>Please log in</html>"), TryLater, "not as the Events API does"),
        (httpx.Response(403), TryLater, "the token was refused"),
        (httpx.Response(404), TryLater, "no such workspace"),
        (httpx.Response(429, headers={"Retry-After": "soon"}), TryLater, "rate limited"),
        (httpx.Response(502), TryLater, "502"),
        (httpx.ReadTimeout("slow"), TryLater, "cannot reach sink.test"),
        (ssl.SSLError("bad record mac"), TryLater, "cannot reach sink.test: the TLS handshake failed"),
        (httpx.Response(429, headers={"Retry-After": "9" * 5000}), TryLater, "rate limited"),
        (httpx.Response(200, text='{"x":' + "[" * 100_000), TryLater, "not as the Events API does"),
        (httpx.Response(400), Rejected, "400"),
        (httpx.Response(413), Rejected, "413"),
        (httpx.Response(422), Rejected, "422"),
    ],
)
@respx.mock
async def test_only_a_proper_200_counts_as_written(answer, error, words):
    respx.post("https://sink.test/v0/events").mock(side_effect=[answer])
    with pytest.raises(error, match=words):
        await EventsApi("https://sink.test", "checks", "Bearer t").write(b"")


@virtual
async def test_a_long_run_of_bad_lines_does_not_block_the_good_ones():
    sink = MemorySink()
    sink.refuses = lambda lines: b"bad" in lines
    writer = BatchWriter(sink, ROWS, clock)
    async with running(writer.run()):
        for _ in range(20):
            writer.add(b"bad")
        await until(10)
        writer.add(b"good")
        await asyncio.wait_for(writer.flush(), 300)
    assert (writer.health.rejected, writer.health.written, writer.health.failing_since) == (20, 1, None)


async def test_a_plain_http_sink_is_never_reached_through_a_proxy(monkeypatch):
    with (
        HttpTarget(response(body='{"successful_rows":1,"quarantined_rows":0}')) as sink,
        HttpTarget() as proxy,
    ):
        monkeypatch.setenv("HTTP_PROXY", proxy.url())
        await EventsApi(sink.url(), "checks", "Basic secret").write(b"")
    assert (len(sink.requests), len(proxy.requests)) == (1, 0)
