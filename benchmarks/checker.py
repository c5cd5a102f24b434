"""CPU, memory and punctuality of the real checker process, from pull to ack, beside blackbox_exporter.

Both look up a name and make a new, verified connection for each check, and are pinned to the same core.
BENCH_CASES picks the cases whose names hold one of its words, BENCH_MINUTES sets their length, and
BENCH_BASELINE is another checkout to run at the same time, in blackbox_exporter's place.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.blackbox import blackbox
from benchmarks.deployment import deployment, on_the_other_core
from benchmarks.processes import cpu_seconds, percentile, rss_mib
from benchmarks.web import NEEDLE, RESOLVER, isolate, web
from common.clock import MINUTE, wall_clock
from tests.support.programs import ROOT

PEER_SECONDS = 12
PEER_MOST_AT_ONCE = 32
RULES = {
    "/": ([], []),
    "/page": ([{"kind": "textBody", "compare": "contains", "target": NEEDLE}], [NEEDLE]),
    "/json": ([{"kind": "jsonBody", "path": "$.status", "compare": "eq", "target": "ok"}], ['"status":"ok"']),
}
"""For each path, farcheck's assertions and blackbox_exporter's patterns."""


class Case(NamedTuple):
    protocol: str = "HTTP/1.1"
    chain: str = "common"
    path: str = "/"
    per_minute: int = 12_000
    minutes: int = 1


CASES = {
    "http1-200": Case(),
    "http2-200": Case("HTTP/2"),
    "http1-1000": Case(per_minute=60_000),
    "http2-1000": Case("HTTP/2", per_minute=60_000),
    "p256-200": Case(chain="P-256"),
    "rsa2048-200": Case(chain="RSA-2048"),
    "text-rule-200": Case(chain="P-256", path="/page"),
    "json-rule-200": Case(chain="P-256", path="/json"),
    "plain-200": Case("HTTP"),
    "plain-1000": Case("HTTP", per_minute=60_000),
    "flat-out": Case(per_minute=120_000),
    "quiet": Case(per_minute=400),
    "soak": Case(per_minute=24_000, minutes=30),
}
ONLY_BY_NAME = ("http1-1000", "http2-1000", "plain-1000", "soak")


def farcheck(case, site, core, checkout=ROOT):
    """From before the first check, so that the first sight of every chain is counted."""
    urls, assertions = site.urls(case.protocol, case.path), RULES[case.path][0]
    monitors = {
        f"m{n}": {"request": {"url": urls[n % len(urls)]}, "assertions": assertions}
        for n in range(case.per_minute)
    }
    content = {"defaults": {"regions": ["ams"]}, "monitors": monitors}
    settings = {"SSL_CERT_FILE": site.ca_file, "DNS_SERVERS": RESOLVER, "PYTHONPATH": checkout}
    with deployment(content, core=core, settings=settings) as fleet:
        began, memory = wall_clock(), []
        for _ in range(int(os.environ.get("BENCH_MINUTES", case.minutes))):
            time.sleep(60)
            memory.append(round(rss_mib(fleet.checker_pid), 1))
        ended, cpu = wall_clock(), cpu_seconds(fleet.checker_pid) - fleet.checker_cpu_at_start
        peak = rss_mib(fleet.checker_pid, peak=True)
        time.sleep(8)  # for the last rows to be written
        starts = fleet.starts(0, ended)
        timed = len(starts) - len(fleet.starts(0, began))
    if any(failed for _, failed in starts):
        raise RuntimeError("some checks failed, so their cost means nothing")
    return {
        "checks a minute": timed * MINUTE / (ended - began),
        "CPU us a check": cpu / len(starts) * 1e6,
        "start p99 ms late": percentile([late for late, _ in starts[-timed:]], 0.99),
        "peak MiB": peak,
        "MiB each minute": memory,
    }


def blackbox_exporter(case, site, core):
    """Its CPU a check in microseconds and its checks a minute, as near the case's rate as it can get."""
    http = {"preferred_ip_protocol": "ip4", "fail_if_body_not_matches_regexp": RULES[case.path][1]}
    if case.path != "/":
        http |= {"compression": "gzip", "headers": {"Accept-Encoding": "gzip"}}
    urls = site.urls(case.protocol, case.path)
    with blackbox(site.ca_file, core=core, modules={"http": {"prober": "http", "http": http}}) as peer:
        pace = {"rate": case.per_minute / 60, "most_at_once": PEER_MOST_AT_ONCE}
        peer.durations("http", *urls, seconds=1, **pace)
        cpu, began = cpu_seconds(peer.pid), time.monotonic()
        count = len(peer.durations("http", *urls, seconds=PEER_SECONDS, **pace))
        return (cpu_seconds(peer.pid) - cpu) / count * 1e6, count / (time.monotonic() - began) * 60


def beside_blackbox(case, site, core):
    """It runs before and after farcheck, so that a drift in the machine's speed favours neither."""
    before = blackbox_exporter(case, site, core)
    figures = farcheck(case, site, core)
    after = blackbox_exporter(case, site, core)
    cost, rate = ((a + b) / 2 for a, b in zip(before, after, strict=True))
    return figures | {
        "blackbox_exporter us a check, before and after": [round(before[0]), round(after[0])],
        "blackbox_exporter checks a minute": rate,
        "CPU ratio": figures["CPU us a check"] / cost,
    }


def beside_baseline(case, site, core, baseline):
    with ThreadPoolExecutor() as threads:
        figures, old = threads.map(lambda checkout: farcheck(case, site, core, checkout), (ROOT, baseline))
    return figures | {"baseline": old, "CPU ratio": figures["CPU us a check"] / old["CPU us a check"]}


def run_case(name):
    case, baseline = CASES[name], os.environ.get("BENCH_BASELINE")
    with on_the_other_core() as core, web(case.chain) as site:
        if baseline:
            return beside_baseline(case, site, core, baseline)
        return (farcheck if name in ("quiet", "soak") else beside_blackbox)(case, site, core)


def measure():
    words = os.environ.get("BENCH_CASES", "").split() or CASES.keys() - ONLY_BY_NAME
    names = [name for name in CASES if any(word in name for word in words)]
    return {name: json.loads(isolate([sys.executable, "-m", __spec__.name, name])) for name in names}


if __name__ == "__main__":
    print(json.dumps(run_case(sys.argv[1])))
