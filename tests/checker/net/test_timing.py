"""The target's time stays in the figures and ours stays out. Stalls here dwarf any load on the machine."""

import asyncio
import gc
import json
import os
import resource
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from checker.measurement import CheckerError
from checker.net import kernel, stopwatch
from common.model.spec import DnsRequest, HttpRequest, TcpRequest
from tests.support.targets import TcpTarget, after, black_hole, response

pytestmark = pytest.mark.skipif(not kernel.STAMPS, reason="only Linux stamps packets")
PHASES = ("dns_us", "connect_us", "tls_us", "ttfb_us", "transfer_us")
STALL = 1.5
TIMEOUT = 1200


@pytest.fixture
def stall(check):
    """Called from a target's thread: returns once the checker's loop has stopped, which lasts a while."""

    async def running_loop():
        return asyncio.get_running_loop()

    loop = check.run(running_loop())

    def begin():
        stopped = threading.Event()
        loop.call_soon_threadsafe(lambda: (stopped.set(), time.sleep(STALL)))
        stopped.wait()

    return begin


def test_phases_add_up_over_redirects(check, serve, ca):
    last = serve(after(0.05, response()), tls=ca.server_context())
    middle = serve(after(0.05, response(302, headers={"Location": last.url()})), tls=ca.server_context())
    first = serve(after(0.05, response(301, headers={"Location": middle.url()})))
    began = time.monotonic()
    row = check(first.url(host="a.test"))
    elapsed_us = (time.monotonic() - began) * 1e6
    phases = [getattr(row, name) for name in PHASES]
    assert min(phases) >= 0 and row.ttfb_us >= 150_000
    assert sum(phases[:4]) == row.latency_us
    assert sum(phases) + row.self_delay_us <= elapsed_us
    moments = list(json.loads(row.timing).values())
    assert moments == sorted(moments) and moments[7] - moments[0] == row.latency


@pytest.mark.parametrize("phase", ["dns_us", "tls_us", "ttfb_us", "transfer_us"])
def test_a_stall_longer_than_the_timeout_leaves_only_the_targets_delay(check, serve, ca, stub, stall, phase):
    def dawdle(now_in):
        if now_in == phase:
            time.sleep(0.05)
            stall()
            time.sleep(0.05)

    def answer(_request):
        dawdle("ttfb_us")
        yield response()[:-1]
        if phase == "transfer_us":
            time.sleep(0.3)
        dawdle("transfer_us")
        yield b"k"

    def look_up(wire, *, truncate, plain=stub.answer):
        dawdle("dns_us")
        return plain(wire, truncate=truncate)

    stub.answer = look_up
    target = serve(answer, tls=ca.server_context("a.test"))
    target.tls.sni_callback = lambda *_: dawdle("tls_us")
    row = check(HttpRequest(target.url(host="a.test"), ip_version=4), timeout=TIMEOUT, degraded_after=TIMEOUT)
    assert row.request_status == "success"
    assert getattr(row, phase) >= 100_000
    assert row.self_delay_us > (STALL * 1000 - TIMEOUT) * 1000


def test_a_stall_while_connecting_is_ours(check, serve, stub):
    """The first address hangs, and the second try falls due while the checker is stopped."""
    target = serve()
    stub.zone["a.test"]["A"] = ["127.0.0.2", "127.0.0.1"]

    async def stalled():
        task = asyncio.create_task(
            check.row(TcpRequest("a.test", target.port, ip_version=4), timeout=TIMEOUT)
        )
        while not stub.asked:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.1)
        time.sleep(STALL)
        return await task

    with black_hole("127.0.0.2", target.port):
        row = check.run(stalled())
    assert (row.error, row.address) == (0, "127.0.0.1")
    assert row.connect_us >= 250_000


def test_a_lost_syn_is_the_targets_time(check):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()

        async def make_room_late():
            task = asyncio.create_task(check.row(TcpRequest(*address)))
            await asyncio.sleep(0)
            listener.accept()[0].close()
            return await task

        with socket.create_connection(address):
            assert check.run(make_room_late()).connect_us > 900_000


def test_tcp_and_dns_are_not_timed_out_by_a_stall(check, start, stub, stall):
    port = start(TcpTarget(lambda peer: (peer.recv(9), stall(), peer.sendall(b"pong")))).port
    assert not check(TcpRequest("127.0.0.1", port, "ping", "pong"), timeout=TIMEOUT).error
    plain = stub.answer
    stub.answer = lambda wire, truncate: stall() or plain(wire, truncate=truncate)
    assert not check(DnsRequest("a.test", records=("A",)), timeout=TIMEOUT).error


def test_a_silent_target_still_times_out_during_a_stall(check, start, stall):
    port = start(TcpTarget(lambda peer: (peer.recv(999), stall(), peer.recv(9)))).port
    row = check(f"http://127.0.0.1:{port}/", timeout=TIMEOUT)
    assert row.message == "timed out after 1s200ms while waiting for the response"


def test_without_stamps_a_stall_is_our_failure_and_self_delay_is_unknown(check, serve, stall, monkeypatch):
    monkeypatch.setattr(kernel, "STAMPS", False)
    row = check(serve(after(0.05, response())).url())
    assert row.latency_us >= 50_000 and row.self_delay_us is None
    with pytest.raises(CheckerError, match=r"the checker fell \d+ ms behind"):
        check(serve(lambda _: stall() or response()).url(), timeout=TIMEOUT)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_does_not_bend_a_figure(check, serve, monkeypatch, step):
    def answer(_request):
        monkeypatch.setattr(stopwatch, "time_ns", time.time_ns)
        time.sleep(0.05)
        return response()

    monkeypatch.setattr(stopwatch, "time_ns", lambda: time.time_ns() + step * 10**9)
    assert check(serve(answer).url()).ttfb_us >= 50_000


def test_headers_whose_stamp_may_be_the_bodys_do_not_make_a_check_degraded(check, serve, stall):
    def answer(_request):
        stall()
        yield response()[:-2]
        time.sleep(1.1)
        yield b"ok"

    # Whether the kernel merges the two packets is up to it.
    with suppress(CheckerError):
        assert check(serve(answer).url(), degraded_after=1000).request_status == "success"


def test_a_slow_target_is_degraded(check, serve):
    row = check(serve(after(1, response())).url(), degraded_after=40)
    assert (row.request_status, row.error) == ("degraded", 0)
    assert row.message.endswith("over the 40 ms of degradedAfter")


def open_descriptors():
    return {int(path.name) for path in Path("/proc/self/fd").iterdir()}


def test_cancelling_in_any_phase_leaks_nothing(check, stub):
    stub.faults["A"] = None
    with socket.create_server(("127.0.0.1", 0)) as mute, black_hole() as hole:
        port = mute.getsockname()[1]
        urls = [
            "http://a.test/",
            f"http://127.0.0.1:{hole}/",
            f"https://127.0.0.1:{port}/",
            f"http://127.0.0.1:{port}/",
        ]

        async def cancel_all():
            tasks = [asyncio.create_task(check.row(url)) for url in urls]
            await asyncio.sleep(0.1)
            assert all(task.cancel() for task in tasks)
            await asyncio.wait(tasks)

        check.run(cancel_all())
        gc.collect()
        before = open_descriptors()
        check.run(cancel_all())
        assert open_descriptors() <= before


def test_running_out_of_descriptors_is_our_failure(check, start):
    limits, filler = resource.getrlimit(resource.RLIMIT_NOFILE), []
    mute = start(socket.create_server(("127.0.0.1", 0)))

    async def starved():
        gc.collect()
        highest = max(open_descriptors()) + 8
        try:
            while not filler or filler[-1] < highest:
                filler.append(os.dup(mute.fileno()))
            resource.setrlimit(resource.RLIMIT_NOFILE, (filler[-1] + 1, limits[1]))
            with pytest.raises(CheckerError):
                await check.row(f"http://127.0.0.1:{mute.getsockname()[1]}/", timeout=1000)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            for fd in filler:
                os.close(fd)

    check.run(starved())
