"""CPU, memory and punctuality of the real checker process, from pull to ack, beside its peers.

Every client makes a new, verified connection for each check, to the same nginx, pinned to one core.
"""

import asyncio
import ssl
import subprocess
import sys
import time

import httpx

from benchmarks.blackbox import blackbox
from benchmarks.deployment import deployment, on_the_other_core
from benchmarks.nginx import nginx
from benchmarks.processes import cpu_seconds, paced, percentile, rss_mib
from common.clock import MINUTE, wall_clock

PEER_SECONDS = 8
HEADROOM = 0.7


def same_target(url, count, **more):
    return {
        "defaults": {"regions": ["ams"], **more},
        "monitors": {f"m{n}": {"request": {"url": f"{url}{n}"}} for n in range(count)},
    }


def farcheck(url, site, core, *, per_minute, minutes):
    """Over whole minutes, so that pulling, leasing, writing and acking are all counted."""
    with deployment(same_target(url, per_minute), core=core, ca_file=site.ca_file) as fleet:
        began, cpu_before, memory = wall_clock(), cpu_seconds(fleet.checker_pid), []
        for _ in range(minutes):
            time.sleep(60)
            memory.append(rss_mib(fleet.checker_pid))
        ended, cpu = wall_clock(), cpu_seconds(fleet.checker_pid) - cpu_before
        peak = rss_mib(fleet.checker_pid, peak=True)
        time.sleep(6)
        starts = fleet.starts(began, ended)
    if any(failed for _, failed in starts):
        raise RuntimeError("some checks failed, so their cost means nothing")
    return {
        "checks a minute": len(starts) * MINUTE / (ended - began),
        "CPU us a check": cpu / len(starts) * 1e6,
        "start p99 ms late": percentile([late for late, _ in starts], 0.99),
        "peak MiB": peak,
        "first minute MiB": memory[0],
        "middle minute MiB": memory[minutes // 2],
        "last minute MiB": memory[-1],
    }


def idle(site, core):
    """With nothing due, but connected, and sending heartbeats."""
    with deployment(same_target(site.http, 1, frequency="24h"), core=core) as fleet:
        before = cpu_seconds(fleet.checker_pid)
        time.sleep(30)
        return {"CPU %": (cpu_seconds(fleet.checker_pid) - before) / 30 * 100}


def blackbox_exporter(url, site, core, rate):
    with blackbox(site.ca_file, core=core) as peer:
        peer.durations("http", url, rate=rate, seconds=1)
        before = cpu_seconds(peer.pid)
        count = len(peer.durations("http", url, rate=rate, seconds=PEER_SECONDS))
        return (cpu_seconds(peer.pid) - before) / count * 1e6


def httpx_loop(url, site, core, rate):
    command = [
        "taskset",
        "-c",
        str(core),
        sys.executable,
        "-m",
        __spec__.name,
        "httpx",
        url,
        site.ca_file,
        str(rate),
    ]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


async def _httpx_loop(url, ca_file, rate):
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=ca_file), limits=limits) as client:

        async def one():
            (await client.get(url)).raise_for_status()

        await one()
        before = time.process_time()
        count = len(await paced(one, rate=int(rate), seconds=PEER_SECONDS))
        print((time.process_time() - before) / count * 1e6)


def compare(url, site, core, *, rate, minutes=1, with_httpx=False):
    """Each peer runs before and after farcheck, so that a drift in the machine's speed favours neither."""
    peers = {"blackbox_exporter": blackbox_exporter, **({"httpx": httpx_loop} if with_httpx else {})}
    before = {name: peer(url, site, core, rate) for name, peer in peers.items()}
    figures = farcheck(url, site, core, per_minute=rate * 60, minutes=minutes)
    for name, peer in peers.items():
        figures[f"{name} us a check"] = cost = (before[name] + peer(url, site, core, rate)) / 2
        figures[f"ratio to {name}"] = figures["CPU us a check"] / cost
    return figures


def measure(soak_minutes=10):
    with on_the_other_core() as core, nginx() as site:
        figures = {
            "HTTPS, 200 a second": compare(site.https, site, core, rate=200, with_httpx=True),
            "HTTP, 200 a second": compare(site.http, site, core, rate=200, with_httpx=True),
            "HTTP, 1,000 a second": compare(site.http, site, core, rate=1000),
        }
        # The soak runs at 1,000 a second, or at the most that this machine's core turns out to carry.
        flat_out = farcheck(site.https, site, core, per_minute=60_000, minutes=1)
        kept_up = flat_out["start p99 ms late"] < 1000
        rate = 1000 if kept_up else int(flat_out["checks a minute"] / 60 * HEADROOM) // 50 * 50
        return figures | {
            "HTTPS, 1,000 a second asked for": flat_out,
            f"HTTPS soak, {rate} a second": compare(site.https, site, core, rate=rate, minutes=soak_minutes),
            "HTTPS, 400 a minute": farcheck(site.https, site, core, per_minute=400, minutes=1),
            "idle": idle(site, core),
        }


if __name__ == "__main__":
    asyncio.run(_httpx_loop(*sys.argv[2:]))
