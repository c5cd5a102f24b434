"""The HTTP/1.1 and HTTP/2 parsers, cookies and certificates' fields, on generated and on damaged input."""

import ssl
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.events import DataReceived, RequestReceived, StreamEnded

from checker.measurement import Failure
from checker.net.http.cookies import CookieJar
from checker.net.http.http1 import Http1
from checker.net.http.http2 import Declined, Http2
from checker.net.tls.certificates import ParsedCertificate
from checker.net.tls.trust import Trust
from common.hosts import parse_url
from common.model.spec import Tls

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
HOST = [("Host", "a.test")]
FIELDS = st.lists(
    st.tuples(st.text("abc-", min_size=1, max_size=5), st.text("xé:, \t", max_size=9).map(str.strip)),
    max_size=4,
)
PIECES = st.lists(st.binary(min_size=1, max_size=40), max_size=4)
STEPS = st.integers(1, 60)
NOISE = st.binary(max_size=3) | st.sampled_from([b"\r", b"\n", b"\r\n", b" ", b":", b"0", b"f" * 17, b"\xff"])
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), NOISE), min_size=1, max_size=4)


def read(version, raw, step):
    """The status, headers and body of a reply that comes `step` bytes at a time, and then closes."""
    exchange, head, body = version("GET", "/", HOST, b""), None, b""
    for at in range(0, len(raw), step):
        data = raw[at : at + step]
        if head is None:
            head, data = exchange.read_head(data), b""
        if head is not None:
            pieces = exchange.read_body(data)
            body += b"".join(pieces)
            pieces.clear()
            if exchange.done:
                return *head, body
    if head is None:
        raise Failure("no response")
    exchange.read_close()
    return *head, body


def outcome(version, raw, step):
    with suppress(Failure):
        return read(version, raw, step)


def damaged(raw, edits):
    raw = bytearray(raw)
    for at, length, noise in edits:
        raw[at % len(raw) : at % len(raw) + length] = noise
    return bytes(raw)


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def http1_reply(fields, pieces, chunked):
    body = b"".join(pieces)
    fields = [*fields, ("transfer-encoding", "chunked") if chunked else ("content-length", str(len(body)))]
    if chunked:
        body = b"".join(b"%x;a\r\n%b\r\n" % (len(each), each) for each in pieces) + b"0\r\nA: b\r\n\r\n"
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    return f"HTTP/1.1 103 X\r\n\r\nHTTP/1.1 201 X\r\n{lines}\r\n".encode() + body, fields


def http2_server():
    server = H2Connection(H2Configuration(client_side=False))
    server.initiate_connection()
    return server


def http2_reply(fields, pieces, trailers):
    server = http2_server()
    server.receive_data(Http2("GET", "/", HOST, b"").outgoing)
    server.send_headers(1, [(":status", "103")])
    server.send_headers(1, [(":status", "201"), *fields])
    server.ping(bytes(8))
    for piece in pieces:
        server.send_data(1, piece, pad_length=piece[0] or None)
    server.send_headers(1, [("a", "b")], end_stream=True) if trailers else server.end_stream(1)
    return server.data_to_send(), fields


VERSIONS = pytest.mark.parametrize(("version", "reply"), [(Http1, http1_reply), (Http2, http2_reply)])


@VERSIONS
@seeded
@given(FIELDS, PIECES, st.booleans(), STEPS, st.integers(0, 999))
def test_a_reply_is_read_in_any_pieces_but_not_cut_short(version, reply, fields, pieces, variant, step, cut):
    raw, fields = reply(fields, pieces, variant)
    assert read(version, raw, step) == (201, fields, b"".join(pieces))
    end = raw.rindex(b"A: b") if version is Http1 and variant else len(raw)  # The body ends before trailers.
    assert outcome(version, raw[: cut % end], step) is None


@VERSIONS
@seeded
@given(FIELDS, PIECES, st.booleans(), STEPS, EDITS)
def test_a_damaged_reply_has_one_outcome_however_it_comes(
    version, reply, fields, pieces, variant, step, edits
):
    raw = damaged(reply(fields, pieces, variant)[0], edits)
    assert outcome(version, raw, step) == outcome(version, raw, len(raw))


@seeded
@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 63), st.integers(0, 2), st.binary(max_size=12))))
def test_any_frames_give_a_response_or_a_failure(frames):
    for start in (b"", frame(1, 4, 1, b"\x88")):
        raw = start + b"".join(frame(*each) for each in frames)
        assert outcome(Http2, raw, 1) == outcome(Http2, raw, 1000)


@pytest.mark.parametrize("window", [1000, 65_535, 1_000_000])
def test_an_upload_keeps_to_the_servers_windows(window):
    body, server, events = bytes(range(256)) * 900, http2_server(), []
    exchange = Http2("POST", "/p", [*HOST, ("Big", "é" * 9000), ("Connection", "close")], body)
    while data := exchange.outgoing:
        exchange.outgoing = b""
        fresh = server.receive_data(data)
        if not events:
            server.update_settings({4: window})
        events += fresh
        if size := sum(len(each.data) for each in fresh if isinstance(each, DataReceived)):
            server.increment_flow_control_window(size)
            server.increment_flow_control_window(size, 1)
        exchange.read_head(server.data_to_send())
    [request] = [each for each in events if isinstance(each, RequestReceived)]
    assert request.headers[2:] == [
        (b":authority", b"a.test"),
        (b":path", b"/p"),
        (b"big", "é".encode() * 9000),
    ]
    assert b"".join(each.data for each in events if isinstance(each, DataReceived)) == body
    assert any(isinstance(each, StreamEnded) for each in events)


@pytest.mark.parametrize("raw", [frame(3, 0, 1, b"\0\0\0\7"), frame(7, 0, 0, bytes(8))])
def test_a_request_that_was_not_processed_may_be_made_again(raw):
    with pytest.raises(Declined):
        read(Http2, raw, 99)


@pytest.mark.parametrize(
    ("version", "raw"),
    [
        (Http1, b"HTTP/1.1 100 X\r\n\r\n" * 5000),
        (Http2, frame(1, 4, 1, b"\x08\x03103") * 9000),
        (Http2, frame(1, 0, 1) + frame(9, 0, 1, bytes(16_000)) * 9),
        (Http2, frame(1, 4, 1, b"\x88\x40\1a\x7e" + b"x" * 126 + b"\xbe" * 16_000)),
    ],
    ids=["interim", "interim in HTTP/2", "continued", "compressed"],
)
def test_endless_headers_are_refused(version, raw):
    with pytest.raises(Failure, match="over the limit of 64 KiB"):
        read(version, raw, 8192)


@pytest.mark.parametrize(
    "raw",
    [
        b"\r\nhttp/1.1  200\r\nno colon\r\n\r\nok",
        b"HTTP/1.1 200OK\r\nContent-Length: 2, 2\r\nContent-Length: 02\r\n\r\nok and more",
        b"HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: identity, Chunked\r\n\r\n2 \nok\n0\n\n",
    ],
)
def test_untidy_replies(raw):
    assert read(Http1, raw, 3)[::2] == (200, b"ok")


@pytest.mark.parametrize(
    ("cookie", "url", "sent"),
    [
        ("a=1", "https://a.test/d/y", True),
        ("a=1", "https://a.test/dd", False),
        ("a=1", "https://x.a.test/d/y", False),
        ("a=1; Domain=.A.test; Path=/", "https://x.a.test/", True),
        ("a=1; Domain=a.test; Path=/", "https://xa.test/", False),
        ("a=1; Domain=test; Path=/", "https://b.test/", False),
        ("a=1; Domain=b.test; Path=/", "https://b.test/", False),
        ("a=1; Secure", "http://a.test/d", False),
        ("a=1; Max-Age=0", "https://a.test/d", False),
        ("a=1; Expires=Thu, 01-Jan-1970 00:00:01 GMT", "https://a.test/d", False),
    ],
)
def test_where_a_cookie_goes(cookie, url, sent):
    jar = CookieJar()
    jar.store(parse_url("https://a.test/d/x"), cookie)
    assert jar.pairs_for(parse_url(url)) == ["a=1"] * sent


@seeded
@given(EDITS)
def test_a_damaged_cookie_reaches_no_stranger_and_breaks_no_line(edits):
    jar, url = CookieJar(), parse_url("https://a.test/")
    cookie = damaged(b"a=1; Domain=a.test; Expires=Thu, 01 Jan 2999 00:00:01 +0100; Path=/", edits)
    jar.store(url, cookie.decode(errors="surrogateescape"))
    assert not jar.pairs_for(parse_url("https://b.test/"))
    assert not set("".join(jar.pairs_for(url))) & set("\r\n\0;")


@pytest.fixture(scope="module")
def chain(ca):
    return [ssl.PEM_cert_to_DER_cert(each.bytes().decode()) for each in ca.issue("a.test").cert_chain_pems]


@seeded
@given(st.integers(0, 1), st.integers(0, 999), st.integers(1, 255))
def test_a_damaged_certificate_is_never_trusted(ca, chain, which, at, flip):
    trust, broken = Trust(ca.file), [bytearray(each) for each in chain]
    assert not trust.judge(chain, "a.test", Tls()).fault
    broken[which][at % len(broken[which])] ^= flip
    broken = [bytes(each) for each in broken]
    assert not trust.judge(broken, "a.test", Tls(verify=False)).fault
    assert trust.judge(broken, "a.test", Tls()).fault


@seeded
@given(
    st.lists(st.integers(0, 255) | st.sampled_from([0, 1, 0x20, 0x3F, 0x40, 0x7F, 0x81, 0xFF]), max_size=8)
)
def test_any_block_of_headers_gives_a_response_or_a_failure(block):
    """A panic of the decoder is no Failure, and would come through."""
    for cut in range(len(block) + 1):
        raw = frame(1, 5, 1, bytes([0x88, *block[:cut]]))
        assert outcome(Http2, raw, 1) == outcome(Http2, raw, 99)


def test_a_block_of_headers_that_ends_early_prints_nothing(capfd):
    block = b"\x88\x40\1a\x7f\1" + b"x" * 128
    assert read(Http2, frame(1, 5, 1, block), 999)[1] == [("a", "x" * 128)]
    for cut in range(2, len(block)):
        with pytest.raises(Failure, match="cannot be decompressed"):
            read(Http2, frame(1, 5, 1, block[:cut]), 999)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("setter", "domain", "reader", "sent"),
    [
        ("www.shop.co.uk", "shop.co.uk", "id.shop.co.uk", True),
        ("shop.co.uk", "co.uk", "other.co.uk", False),
        ("a.github.io", "github.io", "b.github.io", False),
        ("github.io", "github.io", "b.github.io", False),
        ("github.io", "github.io", "github.io", True),
        ("a.s3.amazonaws.com", "amazonaws.com", "amazonaws.com", False),
        ("localhost", "localhost", "localhost", True),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1", True),
    ],
)
def test_a_cookie_stays_within_its_public_suffix(setter, domain, reader, sent):
    jar = CookieJar()
    jar.store(parse_url(f"https://{setter}/"), f"a=1; Domain={domain}")
    assert jar.pairs_for(parse_url(f"https://{reader}/")) == ["a=1"] * sent


@seeded
@given(st.integers(0, 1), EDITS)
def test_the_fields_of_a_damaged_certificate_are_read_or_refused(chain, which, edits):
    assert ParsedCertificate(chain[0]).is_for("a.test")
    with suppress(ValueError):
        fields = ParsedCertificate(damaged(chain[which], edits))
        assert fields.describe().subject.isprintable() and not fields.is_for("other.test")
