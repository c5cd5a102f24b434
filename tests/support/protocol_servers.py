"""Real proxies, and real gRPC, WebSocket and SMTP servers, on loopback."""

import logging
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import pytest
from aiosmtpd.controller import Controller
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from websockets.sync.server import serve

from tests.support.waiting import reserved_port

USER, PASSWORD = "probe", "pr0xy-s3cret"


@contextmanager
def _listening(command, port):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None, f"{command[0]} did not start"
                with socket.socket() as sock:
                    if sock.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.01)
            yield port
        finally:
            process.kill()


@contextmanager
def tinyproxy(*settings):
    """Yields its port. It wants USER and PASSWORD."""
    port = reserved_port()
    lines = [f"Port {port}", "Listen 127.0.0.1", "MaxClients 500", "LogLevel Critical"]
    with TemporaryDirectory() as folder:
        config = Path(folder, "tinyproxy.conf")
        config.write_text("\n".join([*lines, f"BasicAuth {USER} {PASSWORD}", *settings, ""]))
        with _listening(["tinyproxy", "-d", "-c", str(config)], port):
            yield port


def microsocks(*, login=(USER, PASSWORD)):
    """Yields its port."""
    port, options = reserved_port(), ["-u", login[0], "-P", login[1]] if login else []
    return _listening(["microsocks", "-i", "127.0.0.1", "-p", str(port), *options], port)


@contextmanager
def grpc_server(leaf=None, *, servicer=None, with_health=True):
    """Yields its port. The server and `orders` are SERVING, `billing` is NOT_SERVING, `new` is UNKNOWN."""
    server = grpc.server(ThreadPoolExecutor(32), options=[("grpc.so_reuseport", 0)])
    if servicer is None:
        servicer, states = health.HealthServicer(), health_pb2.HealthCheckResponse
        for name in ("orders", "ü" * 200):
            servicer.set(name, states.SERVING)
        servicer.set("billing", states.NOT_SERVING)
        servicer.set("new", states.UNKNOWN)
    if with_health:
        health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    if leaf:
        chain = b"".join(each.bytes() for each in leaf.cert_chain_pems)
        identity = grpc.ssl_server_credentials([(leaf.private_key_pem.bytes(), chain)])
        port = server.add_secure_port("127.0.0.1:0", identity)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0).wait()


@contextmanager
def websocket_server(handler, **options):
    """Yields its port."""
    with serve(handler, "127.0.0.1", 0, logger=logging.Logger("silent", 100), **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


@contextmanager
def smtp_server(tls_context=None, handler=None):
    """Yields its port. With a context it offers STARTTLS."""
    port = reserved_port()
    options = {"server_hostname": "mx.test", "tls_context": tls_context}
    controller = Controller(handler or object(), hostname="127.0.0.1", port=port, **options)
    controller.start()
    try:
        yield port
    finally:
        controller.stop()
