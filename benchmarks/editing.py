"""The check form, and saving and editing a monitor, with 10,000 monitors in the dashboard's own set."""

import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import orjson

from benchmarks.processes import percentile
from farcheck.process import freeze_heap
from tests.support.dashboard import open_site

MONITORS, PER_REQUEST = 10_000, 2_500
TARGET = "http://127.0.0.1:9/"
FILE = f"monitors: {{first: {{regions: [ams, iad, syd], request: {{url: '{TARGET}'}}}}}}"
STEPS = {"kind": "steps", "redraw": "1"} | {
    name: "row"
    for n in range(20)
    for name in (f"steps[{n}]", *(f"steps[{n}].assertions[{a}]" for a in range(5)))
}


def measure(rounds=11):
    with tempfile.TemporaryDirectory() as folder:
        times, cpu = asyncio.run(use(Path(folder), rounds))
    return {
        "answers, ms": {
            label: {"p50": percentile(each, 0.5), "max": max(each), "CPU p50": percentile(cpu[label], 0.5)}
            for label, each in times.items()
        }
    }


async def use(folder, rounds):
    """No checks run meanwhile."""
    times, cpu = defaultdict(list), defaultdict(list)

    async def timed(label, request):
        began, used = time.perf_counter(), time.process_time()
        answer = await request
        times[label].append((time.perf_counter() - began) * 1000)
        cpu[label].append((time.process_time() - used) * 1000)
        return answer.raise_for_status()

    async with open_site(folder, FILE) as site:
        api, csrf = site.api, await site.log_in()
        freeze_heap()  # As a scheduler does once it has started.
        for start in range(0, MONITORS, PER_REQUEST):
            monitor = {
                "regions": ["ams", "iad", "syd"],
                "request": {"url": TARGET, "headers": {"X-Key": "k"}},
            }
            text = orjson.dumps({"monitors": {f"m{start + n}": monitor for n in range(PER_REQUEST)}}).decode()
            await timed(f"add {PER_REQUEST:,} monitors", api.post("/monitors", json={"yaml": text}))
        for n in range(rounds):
            id = (await api.post("/checks", json={"target": TARGET, "body": "a secret"})).json()["id"]
            await timed("save a check", api.post(f"/checks/{id}/save", json={"id": f"new{n}"}))
            pages = [
                "/check",
                "/check?like={id}",
                "/checks/{id}",
                "/checks/{id}/save",
                "/add",
                "/sets/dashboard",
            ]
            for path in [*pages, "/edit/monitor/m1", "/monitors/m1"]:
                await timed(path, site.visitor.get(path.format(id=id)))
            form = STEPS | {"csrf": csrf}
            await timed("/check with 20 steps and 100 assertions", site.visitor.post("/check", data=form))
            source = (await api.get(f"/monitors/m{n}/yaml")).json()
            await timed("pause", api.post(f"/monitors/new{n}/pause"))
            source["yaml"] = source["yaml"].replace("frequency: 1m", "frequency: 5m")
            await timed("edit, after another change", api.put(f"/monitors/m{n}/yaml", json=source))
            await timed("delete", api.delete(f"/monitors/new{n}"))
    return times, cpu
