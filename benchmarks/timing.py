"""Does a stalled checker report the target's latency, or its own?

First, the total for a target that answers after 50 ms, beside blackbox_exporter. Then a delay is put into
one phase at a time, to show that the correction removes none of the target's time.
"""

import argparse
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from urllib.parse import urlsplit

from benchmarks.blackbox import HTTP, blackbox
from benchmarks.nginx import nginx
from benchmarks.prober import prober
from benchmarks.processes import cores, percentile, running
from common.model.spec import DnsRequest, HttpRequest, TcpRequest
from tests.support.waiting import reserved_port

RATE = 200
STALL = 0.04
DELAYS_MS = (0, 20, 50)
"""None, one shorter than a stall, and one longer."""
_MODULES = HTTP | {
    "tcp": {"prober": "tcp", "tcp": {"query_response": [{"send": "GET /50/0"}, {"expect": "^ok"}]}},
    "dns": {"prober": "dns", "dns": {"query_name": "50.slow.test", "query_type": "A"}},
}


@contextmanager
def throttled(pid):
    """Stop a process for 40 ms of every 80, much as a shared vCPU is stalled."""
    done = threading.Event()

    def throttle():
        while not done.wait(STALL):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(STALL)
            os.kill(pid, signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


CONDITIONS = {
    "idle": lambda _pid: nullcontext(),
    "throttled": throttled,
    "CPU hog": lambda _pid: running([sys.executable, "-c", "while True: pass"], core=cores()[0]),
}


def _spread(values):
    return {"p50": percentile(values, 0.5), "p99": percentile(values, 0.99)}


def _reported(ours, request, field, rate, seconds):
    rows = ours.passed_rows(request, rate=rate, seconds=seconds)
    return [getattr(row, field) / 1000 for row in rows]


def _totals(ours, peer, site, port, seconds):
    slow = f"127.0.0.1:{port}"
    targets = {
        "HTTPS": (HttpRequest(site.https + "slow/50/0"), "http", site.https + "slow/50/0"),
        "HTTP/2": (HttpRequest(site.http2 + "slow/50/0"), "http", site.http2 + "slow/50/0"),
        "TCP": (TcpRequest("127.0.0.1", port, send="GET /50/0\n", expect="ok\n"), "tcp", slow),
        "DNS": (DnsRequest("50.slow.test", records=("A",)), "dns", slow),
    }
    results = {}
    for kind, (request, module, target) in targets.items():
        results[kind] = {"farcheck": {}, "blackbox_exporter": {}}
        for name, condition in CONDITIONS.items():
            with condition(ours.pid):
                results[kind]["farcheck"][name] = _spread(
                    _reported(ours, request, "latency_us", RATE, seconds)
                )
            with condition(peer.pid):
                durations = peer.durations(module, target, rate=RATE, seconds=seconds)
            results[kind]["blackbox_exporter"][name] = _spread(durations)
    return results


def _phases(ours, site, relays, seconds):
    """The rate is low and out of step with the stalls, so that the target's own queues stay short."""
    port = urlsplit(site.https).port
    requests = {
        "dns_us": lambda ms: HttpRequest(f"https://{ms}.slow.test:{port}/", headers=(("Host", "site.test"),)),
        "tls_us": lambda ms: HttpRequest(f"https://127.0.0.1:{relays[ms]}/"),
        "ttfb_us": lambda ms: HttpRequest(f"{site.https}slow/{ms}/0"),
        "transfer_us": lambda ms: HttpRequest(f"{site.https}slow/50/{ms}"),
    }
    results = {}
    for field, request in requests.items():
        by_condition = results[field.removesuffix("_us")] = {}
        for name in ("idle", "throttled"):
            with CONDITIONS[name](ours.pid):
                base, *delayed = (_reported(ours, request(ms), field, 47, seconds / 2) for ms in DELAYS_MS)
            by_condition[name] = {
                ms: {f"p{n}": percentile(values, n / 100) - percentile(base, 0.5) for n in (10, 50, 90)}
                for ms, values in zip(DELAYS_MS[1:], delayed, strict=True)
            }
    return results


def measure(seconds=5.0, parts=("totals", "phases")):
    measured, other = cores()
    port, relays = reserved_port(), {ms: reserved_port() for ms in DELAYS_MS}
    proxy = f"location /slow/ {{ proxy_pass http://127.0.0.1:{port}; proxy_buffering off; }}"
    with ExitStack() as stack:
        site = stack.enter_context(nginx(core=other, locations=proxy))
        routes = [f"{listen}:{urlsplit(site.https).port}:{ms}" for ms, listen in relays.items()]
        command = [sys.executable, "-m", "benchmarks.slow_target", port, *routes]
        stack.enter_context(running(command, core=other, port=port))
        ours = stack.enter_context(prober(site.ca_file, resolver=f"127.0.0.1:{port}", core=measured))
        peer = stack.enter_context(blackbox(site.ca_file, core=measured, modules=_MODULES))
        return {
            "totals": _totals(ours, peer, site, port, seconds) if "totals" in parts else {},
            "phases": _phases(ours, site, relays, seconds) if "phases" in parts else {},
        }


def show(results):
    print(f"{'Total, p50 / p99 in ms':28}" + "".join(f"{name:>18}" for name in CONDITIONS))
    for kind, tools in results["totals"].items():
        for tool, figures in tools.items():
            cells = (f"{each['p50']:.1f} / {each['p99']:.1f}" for each in figures.values())
            print(f"{kind:8}{tool:20}" + "".join(f"{cell:>18}" for cell in cells))
    print(
        f"\n{'Rise, p10 / p50 / p90 in ms':28}" + "".join(f"{f'{ms} ms put in':>24}" for ms in DELAYS_MS[1:])
    )
    for phase, conditions in results["phases"].items():
        for name, rises in conditions.items():
            cells = (" / ".join(f"{value:.1f}" for value in rise.values()) for rise in rises.values())
            print(f"{phase:10}{name:18}" + "".join(f"{cell:>24}" for cell in cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    parser.add_argument("--parts", nargs="+", choices=["totals", "phases"], default=["totals", "phases"])
    show(measure(**vars(parser.parse_args())))
