import errno
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import dns.message
import pytest

from checker.measurement import CheckerError, Refused
from checker.net.dns import resolver
from common.model.spec import DnsRequest, HttpRequest, IcmpRequest, TcpRequest, Tls
from tests.support.dns_server import StubDns
from tests.support.targets import TcpTarget, black_hole
from tests.support.waiting import reserved_port

ZONE = {
    "A": ["192.0.2.1", "192.0.2.2"],
    "AAAA": ["2001:db8::1"],
    "MX": ["10 MX1.shop.test."],
    "NS": ["ns.shop.test."],
    "TXT": [f'"{"a" * 255}" "bc"', '"d"'],
    "SRV": ["1 2 5060 sip.shop.test."],
    "CAA": ['0 issue "ca.test"'],
    "SOA": ["ns.shop.test. admin.shop.test. 7 1 2 3 4"],
}


def greet_and_echo(connection):
    connection.sendall(b"220 rea")
    time.sleep(0.01)
    connection.sendall(b"dy\r\n")
    connection.sendall(connection.recv(100).upper())


@pytest.mark.parametrize("tls", [None, Tls()])
def test_tcp_send_and_expect(check, start, ca, tls):
    port = start(TcpTarget(greet_and_echo, tls=tls and ca.server_context("a.test"))).port
    row = check(TcpRequest("a.test", port, tls=tls))
    assert (row.error, row.job_type, row.url) == (0, "tcp", f"a.test:{port}")
    assert row.latency_us == row.dns_us + row.connect_us + (row.tls_us or 0)
    assert (row.certificate_expires is None) == (tls is None)
    timing = json.loads(row.timing)
    assert timing["tcpDone"] - timing["tcpStart"] == row.latency
    assert not check(TcpRequest("a.test", port, expect="220 ready", tls=tls)).error
    assert not check(TcpRequest("a.test", port, send="hi", expect="HI", tls=tls)).error
    row = check(TcpRequest("a.test", port, send="hi", expect="BYE", tls=tls))
    assert row.message == 'expected "BYE", but the connection closed after 13 bytes'
    assert row.body.startswith("220 ready")


def test_tcp_gives_up_on_a_flood(check, start):
    port = start(TcpTarget(lambda connection: connection.sendall(bytes(200_000)))).port
    assert "first 64 KiB" in check(TcpRequest("127.0.0.1", port, expect="x")).message


@pytest.mark.parametrize(
    "make", [lambda port: f"http://127.0.0.1:{port}/", lambda port: TcpRequest("127.0.0.1", port)]
)
def test_closed_and_stalled_ports_each_give_a_result(check, make):
    assert check(make(reserved_port())).message.startswith("Connection refused")
    with black_hole() as port:
        row = check(make(port), timeout=500)
    assert row.message == f"timed out after 500ms while connecting to 127.0.0.1:{port}"
    assert row.latency_us is None


def test_every_record_type(check, stub):
    stub.zone |= {"shop.test": ZONE, "www.test": {"CNAME": ["shop.test."]}}
    row = check(DnsRequest("www.test", records=(*ZONE, "CNAME")))
    assert json.loads(row.records) == ZONE | {
        "CNAME": ["shop.test"],
        "MX": ["10 mx1.shop.test"],
        "NS": ["ns.shop.test"],
        "TXT": ["a" * 255 + "bc", "d"],
        "SRV": ["1 2 5060 sip.shop.test"],
        "SOA": ["ns.shop.test admin.shop.test 7 1 2 3 4"],
    }


@pytest.mark.parametrize(
    ("key", "compare", "target", "holds"),
    [
        ("TXT", "contains", "abc", True),
        ("TXT", "contains", "bcd", False),
        ("A", "eq", "192.0.2.2", True),
        ("A", "not_eq", "192.0.2.2", False),
        ("AAAA", "eq", "2001:0DB8:0::1", True),
        ("MX", "eq", "MX1.shop.test.", True),
        ("MX", "eq", "20 mx1.shop.test", False),
        ("CNAME", "empty", "", True),
        ("CNAME", "contains", "shop", False),
    ],
)
def test_record_assertions(check, stub, key, compare, target, holds):
    stub.zone["shop.test"] = ZONE
    assert check(DnsRequest("shop.test"), ("dnsRecord", compare, target, key)).error == (not holds)


def test_missing_names_and_records_fail(check, stub):
    stub.zone["bare.test"] = {}
    absent = "gone.test does not exist (NXDOMAIN)"
    assert check(DnsRequest("gone.test"), ("dnsRecord", "not_contains", "x", "A")).message == absent
    assert check("http://gone.test/").message == absent
    assert check(DnsRequest("bare.test")).message == "bare.test has no A or AAAA record"
    assert check(HttpRequest("http://a.test/", ip_version=6)).message == "a.test has no IPv6 address"


def test_a_chosen_resolver_and_a_unicode_name(check, start, stub):
    other = start(StubDns({"xn--bcher-kva.test": {"A": ["192.0.2.7"]}}))
    row = check(DnsRequest("bücher.test", resolver=other.address))
    assert (json.loads(row.records)["A"], stub.asked) == (["192.0.2.7"], [])


def test_a_truncated_answer_is_fetched_over_tcp(check, serve, stub):
    stub.truncate = True
    assert json.loads(check(DnsRequest("a.test")).records)["A"] == ["127.0.0.1"]
    assert not check(serve().url(host="a.test")).error
    stub.tcp.__exit__()
    assert "truncated" in check(DnsRequest("a.test")).message


@pytest.mark.parametrize("fault", ["SERVFAIL", None])
def test_a_broken_aaaa_answer_does_not_stop_a_connection(check, serve, stub, fault):
    stub.faults["AAAA"] = fault
    stub.zone["www.test"] = {"CNAME": ["a.test."]}
    assert not check(serve().url(host="www.test")).error


def test_failing_and_silent_resolvers(checker_with, check, start, stub):
    bad = start(StubDns())
    both = checker_with(dns_servers=(bad.address, stub.address))
    bad.faults["A"] = "SERVFAIL"
    assert "answered SERVFAIL for a.test" in check(DnsRequest("a.test", resolver=bad.address)).message
    assert not both(DnsRequest("a.test")).error
    bad.faults["A"] = None
    row = check(DnsRequest("a.test", resolver=bad.address), timeout=300)
    assert row.message == "timed out after 300ms while looking up a.test"
    row = both(DnsRequest("a.test"))
    assert row.dns_us < 1_000_000 <= row.self_delay_us


def test_the_hosts_file_and_search_domains(checker_with, serve, stub, tmp_path, monkeypatch):
    for name, text in {
        "HOSTS_FILE": "127.0.0.1 Listed.test # note",
        "RESOLV_CONF": f"search nowhere.test test\nnameserver {stub.address}",
    }.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(resolver, name, tmp_path / name)
    check, target = checker_with(dns_servers=()), serve()
    assert (check(target.url(host="listed.test")).error, stub.asked) == (0, [])
    assert not check(target.url(host="a")).error
    assert {name for name, _ in stub.asked} == {"a.nowhere.test", "a.test"}


def in_own_network(request, setup):
    """Whether this is the test's second run, inside a network namespace that the first run made."""
    if os.environ.get("FARCHECK_TEST_NAMESPACE"):
        for name, value in setup.items():
            Path("/proc/sys/net/ipv4", name).write_text(value)
        return True
    enter = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    try:
        subprocess.run([*enter, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("cannot make a network namespace here; it takes unshare and ip")
    command = [*enter, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
    environment = os.environ | {"FARCHECK_TEST_NAMESPACE": "1"}
    run = subprocess.run(
        command, cwd=request.config.rootpath, env=environment, capture_output=True, text=True
    )
    assert "1 passed" in run.stdout, run.stdout + run.stderr
    return False


def test_icmp_is_refused_where_neither_kind_of_socket_is_allowed(check, monkeypatch):
    def denied(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(
        "checker.probes.icmp.socket", SimpleNamespace(**vars(socket) | {"SocketType": denied})
    )
    with pytest.raises(Refused, match="ping_group_range"):
        check(IcmpRequest("127.0.0.1"))


@pytest.mark.parametrize("groups", ["0 0", None], ids=["unprivileged", "raw"])
def test_icmp(request, check, groups):
    if not in_own_network(request, {"ping_group_range": groups} if groups else {}):
        return
    row = check(IcmpRequest("a.test"))
    assert (row.error, row.address, row.latency_us) == (0, "127.0.0.1", row.dns_us + row.ttfb_us)
    assert row.self_delay_us > 0
    if socket.has_ipv6 and Path("/proc/net/if_inet6").exists():
        assert not check(IcmpRequest("::1")).error
        with pytest.raises(CheckerError, match="no IPv6 route"):
            check(TcpRequest("2001:db8::1", 80))
    in_own_network(request, {"icmp_echo_ignore_all": "1"})
    row = check(IcmpRequest("127.0.0.1"), timeout=300)
    assert row.message == "timed out after 300ms while waiting for an echo from 127.0.0.1"


@pytest.mark.parametrize("name", ["a.test", "alias.test"])
def test_a_slow_a_answer_is_waited_for(check, serve, stub, name):
    """The AAAA answer comes first, with a dead address or with nothing but the alias."""
    stub.zone |= {"alias.test": {"CNAME": ["b.test."]}}
    stub.zone["a.test"]["AAAA"] = ["::1"]
    plain = stub.answer

    def slow_for_a(wire, truncate):
        if dns.message.from_wire(wire).question[0].rdtype == 1:
            time.sleep(0.2)
        return plain(wire, truncate=truncate)

    stub.answer = slow_for_a
    assert check(serve().url(host=name)).address == "127.0.0.1"


def test_a_malformed_dns_answer(check, stub):
    plain = stub.answer
    stub.answer = lambda wire, truncate: plain(wire, truncate=truncate)[:-14]
    assert check(DnsRequest("a.test", records=("A",))).message == "the DNS answer is malformed"
    assert check(HttpRequest("http://a.test/", ip_version=4)).message == "the DNS answer is malformed"


def test_tcp_says_what_came_instead(check, start):
    def refuse(peer):
        peer.sendall(b"-WRONGPASS " + peer.recv(99))
        peer.recv(99)

    request = TcpRequest("127.0.0.1", start(TcpTarget(refuse)).port, "AUTH hunter22\r\n", "PONG")
    assert check(request, timeout=500).message.endswith('"PONG"; the server sent "-WRONGPASS [redacted]"')
