"""grpcio, websockets and aiosmtpd as targets. Each answers at once, or after a delay if asked to be slow."""

import asyncio
import selectors
import ssl
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc
from aiosmtpd.smtp import SMTP
from grpc_health.v1 import health_pb2, health_pb2_grpc
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

DELAY_MS = 50
PORTS = ("grpc", "grpcs", "ws", "wss", "smtp", "slow smtp")
"""In the order in which they are given and opened."""


class Health(health_pb2_grpc.HealthServicer):
    async def Check(self, request, _context):
        if request.service == "slow":
            await asyncio.sleep(DELAY_MS / 1000)
        return health_pb2.HealthCheckResponse(status="SERVING")


async def pong(connection):
    with suppress(ConnectionClosed):
        async for message in connection:
            if message == "slow":
                await asyncio.sleep(DELAY_MS / 1000)
            await connection.send("pong")


class SlowMail:
    async def handle_EHLO(self, _server, session, _envelope, hostname, responses):
        await asyncio.sleep(DELAY_MS / 1000)
        session.host_name = hostname
        return responses


async def main(pem, *numbers):
    ports, identity = dict(zip(PORTS, map(int, numbers), strict=True)), Path(pem).read_bytes()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    rpc = grpc.aio.server()
    health_pb2_grpc.add_HealthServicer_to_server(Health(), rpc)
    rpc.add_insecure_port(f"127.0.0.1:{ports['grpc']}")
    rpc.add_secure_port(f"127.0.0.1:{ports['grpcs']}", grpc.ssl_server_credentials([(identity, identity)]))
    await rpc.start()
    await serve(pong, "127.0.0.1", ports["ws"])
    await serve(pong, "127.0.0.1", ports["wss"], ssl=context)
    for name, handler in (("smtp", object()), ("slow smtp", SlowMail())):
        mail = partial(SMTP, handler, hostname="mx.test", tls_context=context)
        await asyncio.get_running_loop().create_server(mail, "127.0.0.1", ports[name])
    await rpc.wait_for_termination()


if __name__ == "__main__":
    # `select` has timers finer than a millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(main(*sys.argv[1:]))
