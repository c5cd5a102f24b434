"""Trouble with the checker's own resolvers and routes is not the target's downtime."""

import errno

import pytest

from checker.probes.base import OwnTrouble, Refused
from checker.probes.wire import Wire
from common.spec import DnsRequest, TcpRequest
from tests.support.dns_server import StubDns
from tests.support.waiting import free_port


@pytest.mark.parametrize("request_", ["http://a.test/", TcpRequest("a.test", 80), DnsRequest("a.test")])
def test_a_closed_resolver_is_not_downtime(checker_with, request_):
    with pytest.raises(Refused, match="DNS_SERVERS"):
        checker_with(dns_servers=(f"127.0.0.1:{free_port()}",))(request_)


@pytest.mark.parametrize("trouble", ["SERVFAIL", "REFUSED", None])
def test_a_resolver_is_blamed_only_if_it_fails_for_the_root_too(check, stub, trouble):
    stub.trouble = {"A": trouble, "AAAA": trouble}
    assert (trouble or "timed out") in check("http://a.test/", timeout=500).message
    stub.trouble["SOA"] = trouble
    with pytest.raises(Refused, match="DNS_SERVERS"):
        check("http://a.test/", timeout=500)
    assert check(DnsRequest("a.test", resolver=stub.address), timeout=500).error


def test_a_silent_first_resolver_that_ate_the_timeout_loses_its_place(checker_with, start, stub):
    silent = start(StubDns())
    silent.trouble = dict.fromkeys(["A", "AAAA", "SOA"])
    check = checker_with(dns_servers=(silent.address, stub.address))
    with pytest.raises(OwnTrouble, match="first DNS server"):
        check(DnsRequest("a.test"), timeout=300)
    silent.asked.clear()
    assert (check(DnsRequest("a.test")).error, silent.asked) == (0, [])


def test_a_missing_route_is_not_downtime(check, serve, monkeypatch):
    def unrouted(_wire):
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    monkeypatch.setattr(Wire, "begin", unrouted)
    with pytest.raises(Refused, match="this checker has no IPv4 route"):
        check(serve().url())
