import select
import socket
import ssl
from base64 import b64encode
from ipaddress import ip_network

import msgspec
import pytest

from checker.measurement import Refused
from checker.net import guard, network
from common.model.spec import GrpcRequest, HttpRequest, TcpRequest, Tls, WebsocketRequest
from tests.support.protocol_servers import (
    PASSWORD,
    USER,
    grpc_server,
    microsocks,
    smtp_server,
    tinyproxy,
    websocket_server,
)
from tests.support.targets import TcpTarget, response
from tests.support.waiting import reserved_port

ONLY_THE_PROXY = (ip_network("127.0.0.1/32"),)


@pytest.fixture(scope="module", params=["http", "socks5"])
def proxy(request):
    with tinyproxy() if request.param == "http" else microsocks() as port:
        yield f"{request.param}://{USER}:{PASSWORD}@127.0.0.1:{port}"


def name_of(proxy):
    return f"the proxy {proxy.rpartition('@')[2].rpartition('/')[2]}"


@pytest.fixture
def recording_proxy(start):
    """Notes what it is asked for, and takes every tunnel to that port of 127.0.0.1, whatever the host."""

    def make(**options):
        def tunnel(near):
            target.asked.append(authority := near.recv(4096).split()[1].decode())
            with socket.create_connection(("127.0.0.1", int(authority.rpartition(":")[2]))) as far:
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                    (far if ready is near else near).sendall(data)

        target = start(TcpTarget(tunnel, **options))
        target.asked, target.url = [], f"{'https' if target.tls else 'http'}://127.0.0.1:{target.port}"
        return target

    return make


def answering(start, *answers):
    """The port of a server that gives one answer to each thing that it hears."""

    def talk(connection):
        for answer in answers:
            connection.recv(4096)
            connection.sendall(answer)
        connection.recv(1)

    return start(TcpTarget(talk)).port


def test_every_kind_goes_through(check, proxy, serve, start, ca):
    old = ca.server_context()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    live = start(websocket_server(lambda connection: connection.send("hello"), ssl=ca.server_context()))
    for request in (
        HttpRequest(serve().url(), proxy=proxy),
        HttpRequest(serve(tls=ca.server_context()).url(), proxy=proxy),
        HttpRequest(serve(tls=old).url(), proxy=proxy),
        TcpRequest("127.0.0.1", start(smtp_server(ca.server_context())), starttls="smtp", proxy=proxy),
        GrpcRequest("127.0.0.1", start(grpc_server(ca.issue("127.0.0.1"))), tls=Tls(), proxy=proxy),
        WebsocketRequest(f"wss://127.0.0.1:{live}", expect="hello", proxy=proxy),
    ):
        row = check(request)
        assert (row.request_status, row.message) == ("success", None)
        assert row.latency_us == row.connect_us + (row.tls_us or 0) + (row.ttfb_us or 0)


def test_the_login_reaches_neither_the_target_nor_the_row(check, proxy, serve):
    token = b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    last = serve(response(500, f"{PASSWORD} {token}"))
    first = serve(response(302, headers={"Location": last.url()}))
    stored = msgspec.json.encode(check(HttpRequest(first.url(), proxy=proxy))).decode()
    for text in (stored, str(first.requests[0].headers), str(last.requests[0].headers)):
        assert PASSWORD not in text and token not in text


def test_a_bad_login_is_the_proxys_failure(check, proxy, serve):
    target = serve()
    row = check(HttpRequest(target.url(), proxy=proxy.replace(PASSWORD, "wrong")))
    assert row.message == f"{name_of(proxy)} failed: it refused the user name and password"
    row = check(HttpRequest(target.url(), proxy=proxy.replace(f"{USER}:{PASSWORD}@", "")))
    assert row.message == f"{name_of(proxy)} failed: it wants a user name and password"
    assert (row.status_code, row.connect_us, target.requests) == (None, None, [])


def test_an_unreachable_target_is_not_the_proxys_failure(check, proxy):
    row = check(TcpRequest("127.0.0.1", port := reserved_port(), proxy=proxy))
    assert row.message.startswith(f"{name_of(proxy)} could not reach 127.0.0.1:{port}: ")


@pytest.fixture(scope="module")
def no_tunnels():
    with tinyproxy(f"ConnectPort {reserved_port()}") as port:
        yield f"http://{USER}:{PASSWORD}@127.0.0.1:{port}"


def test_the_proxys_rules_are_named(check, no_tunnels, serve, ca):
    plain = serve()
    for request in (
        HttpRequest(serve(tls=ca.server_context()).url(), proxy=no_tunnels),
        HttpRequest(plain.url(), headers=(("Host", "other.test"),), proxy=no_tunnels),
        WebsocketRequest(f"ws://127.0.0.1:{plain.port}", proxy=no_tunnels),
        TcpRequest("127.0.0.1", plain.port, proxy=no_tunnels),
    ):
        assert "failed: its rules do not allow CONNECT" in check(request).message
    assert plain.requests == []


def test_plain_http_is_forwarded_where_tunnels_are_denied(check, no_tunnels, serve):
    target = serve(response(503, "closed today"))
    for _ in ("denied", "remembered"):
        request = HttpRequest(target.url("/a?b=c d"), "POST", body="x=1", proxy=no_tunnels)
        row = check(request, ("statusCode", "eq", "503"), ("textBody", "eq", "closed today"))
        assert (row.request_status, row.latency_us) == ("success", row.connect_us + row.ttfb_us)
    assert [(each.path, each.body) for each in target.requests] == [("/a?b=c%20d", b"x=1")] * 2
    assert target.requests[0].headers["Cache-Control"] == "no-cache"
    assert "Proxy-Authorization" not in target.requests[0].headers


def test_a_forwarding_proxys_own_page_is_not_the_targets_response(check, no_tunnels):
    request = HttpRequest(f"http://127.0.0.1:{reserved_port()}/", proxy=no_tunnels)
    row = check(request, ("statusCode", "gte", "200"))
    assert row.message.startswith(f"{name_of(no_tunnels)} could not reach 127.0.0.1:")
    assert row.status_code is None


def test_socks_with_an_escaped_password_or_none(check, start, serve):
    port = start(microsocks(login=("a@b", "p/ss:#1")))
    assert not check(HttpRequest(serve().url(), proxy=f"socks5h://a%40b:p%2Fss:%231@127.0.0.1:{port}")).error
    port = start(microsocks(login=None))
    assert not check(HttpRequest(serve().url(), proxy=f"socks5://127.0.0.1:{port}")).error


@pytest.mark.parametrize(
    ("scheme", "answers", "message"),
    [
        ("http", [response(500)], "{} failed: it answered 500 X"),
        ("http", [response(503)], "{} could not reach a.test:1: it answered 503 X"),
        ("http", [b"SSH-2.0-OpenSSH\r\n"], "{} failed: the server's answer is not HTTP"),
        ("http", [b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 20_000], "{} failed: "),
        ("http", [b""], "timed out after 300ms while waiting for {} to reach a.test:1"),
        ("http", [], "{} failed: "),
        ("socks5", [response(400)], "{} failed: its answer is not SOCKS5"),
        ("socks5", [b""], "{} failed: timed out after 300ms while waiting for its SOCKS5 greeting"),
        ("socks5", [b"\5\0", b"\5\2"], "{} failed: its rules do not allow a connection to a.test:1"),
        ("socks5", [b"\5\0", b"\5\4"], "{} could not reach a.test:1: the host is unreachable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_answer_is_laid_at_the_right_door(check, start, scheme, answers, message):
    proxy = f"{scheme}://127.0.0.1:{answering(start, *answers)}"
    row = check(TcpRequest("a.test", 1, proxy=proxy), timeout=300 if "300ms" in message else 20_000)
    assert row.message.startswith(message.format(name_of(proxy)))


def test_a_proxy_that_is_down_is_named_and_not_bypassed(check, serve):
    target = serve()
    for proxy, cause in ((f"127.0.0.1:{reserved_port()}", "Connection refused"), ("gone.test:1", "NXDOMAIN")):
        message = check(HttpRequest(target.url(), proxy=f"http://{proxy}")).message
        assert message.startswith(f"the proxy {proxy} failed: ") and cause in message
    assert target.requests == []


@pytest.mark.parametrize(
    ("scheme", "answers"),
    [
        ("http", [b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n220 hello"]),
        ("socks5", [b"\5\0", b"\5\0\0\3\2ab\0\0" + b"220 hello"]),
        ("socks5", [b"\5\0", b"\5\0\0\4" + bytes(18) + b"220 hello"]),
    ],
)
def test_a_banner_that_comes_with_the_proxys_answer_is_kept(check, start, scheme, answers):
    proxy = f"{scheme}://127.0.0.1:{answering(start, *answers)}"
    assert not check(TcpRequest("a.test", 1, expect="220 hello", proxy=proxy)).error


def test_a_name_that_only_the_proxy_knows_works(check, recording_proxy, serve, ca, stub, monkeypatch):
    proxy, target = recording_proxy(), serve(tls=ca.server_context("inside.test", "a.test"))
    for host in ("inside.test", "a.test"):
        row = check(HttpRequest(target.url(host=host), proxy=proxy.url))
        assert (row.request_status, row.dns_us, proxy.asked[-1]) == ("success", None, f"{host}:{target.port}")
    monkeypatch.setattr(network, "_GUARD_LOOKUP_MS", 50)
    for fault in ("SERVFAIL", None):
        stub.faults = {"A": fault, "AAAA": fault}
        assert not check(HttpRequest(target.url(host="inside.test"), proxy=proxy.url)).error


def test_socks_passes_a_name_on(check, start, serve):
    proxy = f"socks5://127.0.0.1:{start(microsocks(login=None))}"
    port = serve().port
    assert not check(TcpRequest("localhost", port, ip_version=4, proxy=proxy)).error
    heard = []

    def socks(connection):
        connection.recv(64)
        connection.sendall(b"\5\0")
        heard.append(connection.recv(512))
        connection.sendall(b"\5\0\0\1" + bytes(6))

    assert not check(
        TcpRequest("inside.test", 80, proxy=f"socks5://127.0.0.1:{start(TcpTarget(socks)).port}")
    ).error
    assert heard == [b"\5\1\0\3\x0binside.test\0\x50"]


def test_ip_version_is_kept_by_asking_for_an_address(check, recording_proxy, serve):
    proxy, target = recording_proxy(), serve()
    assert not check(HttpRequest(target.url(host="a.test"), ip_version=4, proxy=proxy.url)).error
    row = check(HttpRequest(target.url(host="a.test"), ip_version=6, proxy=proxy.url))
    assert (row.message, proxy.asked) == ("a.test has no IPv6 address", [f"127.0.0.1:{target.port}"])


def test_a_proxy_over_tls_is_verified_and_its_certificate_is_not_the_targets(
    check, recording_proxy, serve, ca
):
    target = serve(tls=ca.server_context(days=50))
    request = HttpRequest(target.url(), proxy=recording_proxy(tls=ca.server_context(days=5)).url)
    assert check(request, ("certificateDays", "eq", "50")).request_status == "success"
    expired = recording_proxy(tls=ca.server_context(days=-2))
    row = check(HttpRequest(target.url(), proxy=expired.url))
    assert row.message == f"{name_of(expired.url)} failed: the certificate has expired"
    assert (row.certificate_expires, expired.asked) == (None, [])


def test_the_guard_judges_the_proxy(checker_with, recording_proxy, serve):
    proxy = recording_proxy()
    with pytest.raises(Refused, match=r"the proxy .* may not be used: 127.0.0.1 is a private address"):
        checker_with(allow_private=False)(HttpRequest(serve().url(host="inside.test"), proxy=proxy.url))
    assert proxy.asked == []


@pytest.mark.parametrize("host", ["127.0.0.2", "127.0.0.2.", "127.2", "[::ffff:127.0.0.2]", "b.test"])
def test_a_proxy_is_no_way_round_the_guard(checker_with, recording_proxy, serve, stub, host):
    check, proxy = checker_with(allow_private=ONLY_THE_PROXY), recording_proxy()
    stub.zone["b.test"]["A"] = ["127.0.0.1", "127.0.0.2"]
    hidden = serve(host="127.0.0.2").url(host=host)
    with pytest.raises(Refused, match=r"127\.0\.0\.2 is a private address"):
        check(HttpRequest(hidden, proxy=proxy.url))
    first = serve(response(302, headers={"Location": hidden}))
    with pytest.raises(Refused):
        check(HttpRequest(first.url(), proxy=proxy.url))
    assert proxy.asked == [f"127.0.0.1:{first.port}"]


def test_names_that_a_proxy_would_know_are_judged_without_a_lookup():
    assert "never checked" in guard.refusal(guard.customary_addresses("metadata.google.internal")[0], True)
    assert guard.customary_addresses("app.localhost") == ["127.0.0.1"]
    assert guard.customary_addresses("inside.test") == []


def test_a_public_site_cannot_redirect_into_the_proxys_network(
    check, recording_proxy, serve, stub, monkeypatch, request
):
    monkeypatch.setattr(guard, "_is_public", lambda ip: str(ip) == "127.0.0.77")
    guard.refusal.cache_clear()
    request.addfinalizer(guard.refusal.cache_clear)
    stub.zone["public.test"] = {"A": ["127.0.0.77"]}
    proxy, inner = recording_proxy(), serve()

    def redirected_to(host):
        first = serve(response(302, headers={"Location": inner.url(host=host)}))
        return check(HttpRequest(first.url(host="public.test"), proxy=proxy.url))

    with pytest.raises(Refused, match="a public address redirected"):
        redirected_to("a.test")
    assert "inside.test does not exist" in redirected_to("inside.test").message
    assert inner.requests == []
    assert not redirected_to("public.test").error
