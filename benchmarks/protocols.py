"""gRPC, WebSocket, STARTTLS and proxies: the latency that a throttled checker adds, and the CPU of a check.

Each target waits 50 ms once. Its handshakes take time too, so what throttling adds is measured against the
same target checked by an idle checker. CPU is measured beside blackbox_exporter, where that has the kind.
"""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.blackbox import blackbox
from benchmarks.prober import prober
from benchmarks.processes import cores, cpu_seconds, percentile, running
from benchmarks.protocol_targets import DELAY_MS, PORTS
from benchmarks.timing import CONDITIONS
from common.model.spec import GrpcRequest, TcpRequest, Tls, WebsocketRequest
from tests.support.certificates import Authority
from tests.support.waiting import reserved_port

HOST = "127.0.0.1"
TIMING_RATE = 47
"""Out of step with the stalls."""
ONE_AT_A_TIME_RATE = 7
"""A stall bunches the checks, and aiosmtpd makes their handshakes in turn. At this rate it has no queue."""
_SMTP = [
    *({"expect": "^220 "}, {"send": "EHLO farcheck.invalid\r"}, {"expect": "^250-STARTTLS"}),
    *(
        {"expect": "^250 "},
        {"send": "STARTTLS\r"},
        {"expect": "^220 "},
        {"starttls": True},
        {"send": "QUIT\r"},
    ),
]
_MODULES = {
    "gRPC": {"prober": "grpc", "grpc": {"preferred_ip_protocol": "ip4"}},
    "gRPC with TLS": {"prober": "grpc", "grpc": {"preferred_ip_protocol": "ip4", "tls": True}},
    "SMTP STARTTLS": {"prober": "tcp", "tcp": {"preferred_ip_protocol": "ip4", "query_response": _SMTP}},
}
"""The same work as farcheck's, for each kind that blackbox_exporter has."""


def _requests(ports, *, slow):
    word = "slow" if slow else ""
    ping, smtp = {"send": word or "ping", "expect": "pong"}, ports["slow smtp" if slow else "smtp"]
    live = f"ws://{HOST}:{ports['ws']}/"
    return {
        "gRPC": GrpcRequest(HOST, ports["grpc"], word),
        "gRPC with TLS": GrpcRequest(HOST, ports["grpcs"], word, tls=Tls()),
        "SMTP STARTTLS": TcpRequest(HOST, smtp, starttls="smtp"),
        "WebSocket": WebsocketRequest(live, **ping),
        "WebSocket with TLS": WebsocketRequest(f"wss://{HOST}:{ports['wss']}/", **ping),
        "WebSocket by CONNECT": WebsocketRequest(live, **ping, proxy=f"http://{HOST}:{ports['connect']}"),
        "WebSocket by SOCKS5": WebsocketRequest(live, **ping, proxy=f"socks5://{HOST}:{ports['socks']}"),
    }


def added_latency(ours, request, rounds, **pace):
    """Idle and throttled runs take turns, so that a busy spell on the machine hits both."""
    reported = {"idle": [], "throttled": []}
    for _ in range(rounds):
        for name, values in reported.items():
            with CONDITIONS[name](ours.pid):
                values += [row.latency_us / 1000 for row in ours.passed_rows(request, **pace)]
    idle, throttled = (percentile(values, 0.5) for values in reported.values())
    if min(map(min, reported.values())) < DELAY_MS:
        raise RuntimeError("a check reported less than the target's own delay")
    worst = percentile(reported["throttled"], 0.99)
    return {
        "idle p50": idle,
        "throttled p50": throttled,
        "added p50": throttled - idle,
        "throttled p99": worst,
    }


def _cost(ours, peer, kind, request, rounds, **pace):
    costs = {"farcheck": [], "blackbox_exporter": []}
    for _ in range(rounds):
        ours.passed_rows(request, **pace)
        costs["farcheck"].append(ours.cpu_us)
        if kind in _MODULES:
            before = cpu_seconds(peer.pid)
            count = len(peer.durations(kind, request.target, **pace))
            costs["blackbox_exporter"].append((cpu_seconds(peer.pid) - before) / count * 1e6)
    figures = {name: median(each) for name, each in costs.items() if each}
    if kind in _MODULES:
        figures["ratio"] = figures["farcheck"] / figures["blackbox_exporter"]
    return figures


def _start_targets(stack, core):
    """Returns the ports and the CA's file."""
    folder = Path(stack.enter_context(TemporaryDirectory()))
    authority, pem, config = Authority(folder), folder / "server.pem", folder / "tinyproxy.conf"
    authority.issue(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    ports = {name: reserved_port() for name in (*PORTS, "connect", "socks")}
    config.write_text(f"Port {ports['connect']}\nListen {HOST}\nMaxClients 1000\nLogLevel Critical\n")
    commands = {
        PORTS[-1]: [sys.executable, "-m", "benchmarks.protocol_targets", pem, *map(ports.get, PORTS)],
        "connect": ["tinyproxy", "-d", "-c", config],
        "socks": ["microsocks", "-i", HOST, "-p", ports["socks"]],
    }
    for name, command in commands.items():
        log = stack.enter_context((folder / f"{name}.log").open("w"))
        stack.enter_context(running(command, core=core, port=ports[name], stdout=log, stderr=log))
    return ports, authority.file


def measure(seconds=2.0, rounds=3, rate=150):
    measured, other = cores()
    with ExitStack() as stack:
        ports, ca_file = _start_targets(stack, other)
        ours = stack.enter_context(prober(ca_file, core=measured))
        peer = stack.enter_context(blackbox(ca_file, core=measured, modules=_MODULES))
        quick, slow = _requests(ports, slow=False), _requests(ports, slow=True)
        cost = {
            kind: _cost(ours, peer, kind, quick[kind], rounds, rate=rate, seconds=seconds) for kind in quick
        }
        latency = {
            kind: added_latency(ours, slow[kind], rounds, rate=TIMING_RATE, seconds=seconds) for kind in slow
        }
        latency["SMTP, one at a time"] = added_latency(
            ours, slow["SMTP STARTTLS"], rounds, rate=ONE_AT_A_TIME_RATE, seconds=4 * seconds
        )
    return {"CPU for a check, in microseconds": cost, f"latency of a {DELAY_MS} ms target, in ms": latency}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each run")
    parser.add_argument("--rounds", type=int, default=3)
    for heading, kinds in measure(**vars(parser.parse_args())).items():
        print(heading)
        for kind, figures in kinds.items():
            print(f"  {kind:22}" + "  ".join(f"{name} {value:.2f}" for name, value in figures.items()))
