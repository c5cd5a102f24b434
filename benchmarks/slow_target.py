"""Servers that wait a given time at a given point. One thread, and timers finer than a millisecond."""

import asyncio
import selectors
import socket
import struct
import sys
from contextlib import suppress

_LOOPBACK_RECORD = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 0, 4, 127, 0, 0, 1)


class Dns(asyncio.DatagramProtocol):
    """Answers for `50.slow.test` after 50 ms."""

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, sender):
        question = query[12 : query.index(0, 12) + 5]
        record = _LOOPBACK_RECORD if question[-3] == 1 else b""
        answer = query[:2] + struct.pack("!5H", 0x8180, 1, bool(record), 0, 0) + question + record
        delay = int(question[1 : 1 + question[0]]) / 1000
        asyncio.get_running_loop().call_later(delay, self.transport.sendto, answer, sender)


class Http(asyncio.Protocol):
    """Answers `GET /50/20` with headers after 50 ms, and with the body 20 ms after that."""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, request):
        head_ms, body_ms = map(int, request.split()[1].split(b"/")[-2:])
        asyncio.get_running_loop().call_later(head_ms / 1000, self.answer, body_ms)

    def answer(self, body_ms):
        head = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n"
        if body_ms:
            self.transport.write(head)
            asyncio.get_running_loop().call_later(body_ms / 1000, self.end, b"")
        else:
            self.end(head)

    def end(self, head):
        if not self.transport.is_closing():
            self.transport.write(head + b"ok\n")


def relay(to_port, hello_ms):
    """Stands before a TLS server, and holds back each client's hello."""

    async def carry(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        hello = await reader.read(65536)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", to_port)
        await asyncio.sleep(hello_ms / 1000)
        far_writer.write(hello)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    return serve


async def main(port, *relays):
    loop = asyncio.get_running_loop()
    for each in relays:
        listen, to_port, hello_ms = map(int, each.split(":"))
        await asyncio.start_server(relay(to_port, hello_ms), "127.0.0.1", listen)
    await loop.create_datagram_endpoint(Dns, ("127.0.0.1", int(port)), family=socket.AF_INET)
    await (await loop.create_server(Http, "127.0.0.1", int(port), backlog=1024)).serve_forever()


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(main(*sys.argv[1:]))
