import asyncio
import gzip
import itertools
import threading
import time
import zlib

import brotli
import pytest
import zstandard

from benchmarks import bodies as endless_bodies
from checker.measurement import CheckerError
from checker.net import bodies
from common.model.spec import HttpRequest
from tests.support.targets import response
from tests.support.waiting import eventually

TEXT = b"error " * 100
NO_ERROR = ("textBody", "not_contains", "error error")
ENCODED = {
    "gzip": gzip.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstandard.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "gzip, br": lambda data: brotli.compress(gzip.compress(data)),
}
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def endless(_request):
    return itertools.chain([CHUNKED], itertools.repeat(b"10000\r\n" + b"x" * 0x10000 + b"\r\n"))


@pytest.mark.parametrize("encoding", ENCODED)
def test_rules_see_the_decoded_body(check, serve, encoding):
    target = serve(response(body=ENCODED[encoding](TEXT), headers={"Content-Encoding": encoding}))
    row = check(HttpRequest(target.url(), headers=(("Accept-Encoding", encoding),)), NO_ERROR)
    assert row.message.startswith('expected the body to not contain "error error", got "error error')
    assert row.body == TEXT.decode()


@pytest.mark.parametrize("encoding", [*ENCODED, "compress"])
def test_a_body_that_cannot_be_decoded_passes_no_rule(check, serve, encoding):
    cut = ENCODED.get(encoding, bytes)(b"fine " * 100)[:-3]
    for body in (b"plain text, and fine", cut):
        url = serve(response(body=body, headers={"Content-Encoding": encoding})).url()
        assert not check(url).error
        assert "the body cannot be decoded" in check(url, NO_ERROR).message


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_every_member_of_a_stream_counts(check, serve, encoding):
    body = ENCODED[encoding](b"one ") + ENCODED[encoding](b"two")
    url = serve(response(body=body, headers={"Content-Encoding": encoding})).url()
    assert check(url, ("textBody", "eq", "one two")).message is None


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "deflate"])
def test_a_body_that_inflates_past_the_limit(check, serve, encoding):
    target = serve(response(body=ENCODED[encoding](bytes(11 << 20)), headers={"Content-Encoding": encoding}))
    assert check(target.url(), NO_ERROR).message.endswith("over the limit of 10 MiB once decoded")


@pytest.mark.parametrize(
    ("charset", "codec"),
    [
        ('"ISO-8859-1"', "latin-1"),
        ("utf-16", "utf-16"),
        ("utf-8", "utf-8-sig"),
        ("what", "utf-8"),
        ("hex", "utf-8"),
    ],
)
def test_the_declared_charset(check, serve, charset, codec):
    target = serve(
        response(body="café".encode(codec), headers={"Content-Type": f"text/html; charset={charset}"})
    )
    assert check(target.url(), ("textBody", "eq", "café")).message is None


def test_an_endless_body_stops_at_the_limit(check, serve):
    url = serve(endless).url()
    assert not check(url).error
    assert check(url, NO_ERROR).message.endswith("but the body is over the limit of 10 MiB")


def test_a_trickling_body_stops_at_the_timeout(check, serve):
    def trickle(_request):
        # No pause is as long as the timeout, and nothing arrives close to it.
        yield CHUNKED
        for pause in (0.5, 0.5, 1.9):
            yield b"1\r\nx\r\n"
            time.sleep(pause)
        yield b"0\r\n\r\n"

    row = check(serve(trickle).url(), NO_ERROR, timeout=2000)
    assert (row.status_code, row.message) == (200, "timed out after 2s while reading the body")


def test_a_body_cut_short(check, serve):
    row = check(serve(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n0123456789").url())
    assert row.message == "the connection ended after 10 of 100 bytes of the body"
    assert check(serve(CHUNKED + b"2\r\nab\r\n").url()).message.startswith(
        "the connection ended after 2 bytes"
    )


def test_past_the_shared_budget_large_bodies_take_turns(checker_with, serve, monkeypatch):
    monkeypatch.setattr(bodies, "SHARED_BYTES", 0)
    check, large = checker_with(), serve(response(body="x" * 900_000)).url()
    sent = threading.Event()

    def hang(_request):
        yield response(body=bytes(20 << 20))[: 9 << 20]
        sent.set()
        time.sleep(60)

    async def beside_a_hog():
        hog = asyncio.create_task(check.row(serve(hang).url(), NO_ERROR))
        await eventually(sent.is_set)
        assert not (await check.row(serve().url(), NO_ERROR)).error
        with pytest.raises(CheckerError):
            await check.row(large, NO_ERROR, timeout=1500)
        waiting = asyncio.gather(*(check.row(large, NO_ERROR) for _ in range(3)))
        await asyncio.sleep(0.1)
        hog.cancel()
        return await waiting

    assert [row.message for row in check.run(beside_a_hog())] == [None] * 3


@pytest.mark.long
def test_a_thousand_endless_bodies_at_once():
    for result in endless_bodies.measure().values():
        assert result["peak_mib"] < 300


@pytest.mark.parametrize("tail", [b"\r\n", bytes(3_000_000)], ids=["line break", "padding"])
def test_bytes_after_a_gzip_stream_are_ignored(check, serve, tail):
    url = serve(response(body=gzip.compress(b"fine") + tail, headers={"Content-Encoding": "gzip"})).url()
    assert check(url, ("textBody", "eq", "fine")).message is None


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_stream_of_countless_members_is_given_up(check, serve, encoding):
    body = ENCODED[encoding](b"") * 50_000
    url = serve(response(body=body, headers={"Content-Encoding": encoding})).url()
    assert "more than 1,000 parts" in check(url, NO_ERROR).message


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html", "<meta charset=windows-1251>Ошибка".encode("cp1251")),
        ("text/html", "Ошибка".encode() + b"\xff"),
        ("application/json", "Ошибка".encode() + b"\xff" * 99),
        ("text/plain", "<meta charset=koi8-r>Ошибка".encode()),
        ("text/plain; charset = 'koi8-r'", "Ошибка".encode("koi8-r")),
        ("text/plain; charset=utf-32", "Ошибка".encode("utf-32")),
        ("text/plain; charset=cp855", "Ошибка".encode("cp855")),
    ],
)
def test_a_word_is_found_in_any_charset(check, serve, kind, body):
    url = serve(response(body=body, headers={"Content-Type": kind})).url()
    row = check(url, ("textBody", "not_contains", "Ошибка"))
    assert row.error and "Ошибка" in row.body
