"""Messages a second, and this process's CPU for each, from publish to ack on every transport.

The rate includes the pace that lets consumers share a burst, so it rises with the burst's size.
"""

import asyncio
import os
import time
from contextlib import nullcontext

import uvloop

from tests.support.queues import SERVERS, open_queue

KINDS = ("local", "emulator", "pubsub", "nats", "cloudtasks")
LABELS = {
    "emulator": "pubsub (emulator)",
    "pubsub": "pubsub (stand-in)",
    "cloudtasks": "cloudtasks (stand-in)",
}
PACK_BYTES = 4000


async def _burst(kind: str, address: str, count: int) -> dict[str, float]:
    bodies = [os.urandom(PACK_BYTES) for _ in range(count)]
    finished = asyncio.Event()

    def handle(delivery):
        delivery.ack()
        if len(worker.got) == count:
            finished.set()

    async with open_queue(kind, address, lease_seconds=15) as queue:
        worker = await queue.worker(handle).ready()
        # The loop's thread only: the stand-ins run in this process too.
        began, cpu = time.perf_counter(), time.thread_time()
        await queue.publish(*bodies)
        await asyncio.wait_for(finished.wait(), 120)
        elapsed = time.perf_counter() - began
        await worker.close()
        return {"per_second": count / elapsed, "cpu_us": (time.thread_time() - cpu) / count * 1e6}


async def _measure(counts: tuple[int, ...]) -> dict:
    results = {}
    for kind in KINDS:
        program = SERVERS.get(kind)
        if hasattr(program, "available") and not program.available():
            print(f"skipping {kind}: {program.missing}")
            continue
        with program() if program else nullcontext() as server:
            address = server.address if server else ""
            results[LABELS.get(kind, kind)] = {count: await _burst(kind, address, count) for count in counts}
    return results


def measure(count: int = 200) -> dict:
    return uvloop.run(_measure((count, 10 * count)))


def main() -> None:
    print(f"{'transport':24}{'packs':>8}{'a second':>12}{'loop CPU each':>16}")
    for name, bursts in measure().items():
        for count, figures in bursts.items():
            print(f"{name:24}{count:>8}{figures['per_second']:>12,.0f}{figures['cpu_us']:>13,.0f} us")


if __name__ == "__main__":
    main()
