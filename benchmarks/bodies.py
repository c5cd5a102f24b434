"""Peak memory of the probes while 1,000 targets send bodies that never end."""

import asyncio
import resource
import socket
from collections import Counter
from contextlib import suppress

from benchmarks.prober import prober
from benchmarks.processes import cores, rss_mib
from common.spec import Assertion, HttpRequest, Spec

_RULES = {"status only": (), "a body rule": (Assertion("textBody", "not_contains", "error"),)}


async def _endless(reader, writer):
    with suppress(OSError, asyncio.CancelledError):
        await reader.read(4096)
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while True:
            writer.write(b"10000\r\n" + b"x" * 0x10000 + b"\r\n")
            await writer.drain()
            await asyncio.sleep(0)
    writer.transport.abort()


async def _measure(count):
    results = {}
    server = await asyncio.start_server(_endless, "127.0.0.1", 0, backlog=count)
    # Or the senders' buffers, which are on this machine too, would use up the kernel's memory for TCP.
    server.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 * 1024)
    request = HttpRequest(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
    for name, assertions in _RULES.items():
        with prober(core=cores()[0]) as ours:
            spec = Spec("endless", request, assertions=assertions)
            rows = await asyncio.to_thread(ours.rows, spec, rate=count * 1000, seconds=0.001)
            ends = Counter(row.request_status if row else "to be tried again" for row in rows)
            results[name] = {"peak_mib": rss_mib(ours.pid, peak=True), "ends": dict(ends)}
    server.close()
    return results


def measure(count=1000):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return asyncio.run(_measure(count))


if __name__ == "__main__":
    for name, result in measure().items():
        print(f"{name:14}{result['peak_mib']:6.0f} MiB at peak   {result['ends']}")
