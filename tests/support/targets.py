"""Servers to be checked. They run on threads, so they go on while a test stalls its event loop."""

import socket
import socketserver
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPMessage, parse_headers


class TcpTarget(socketserver.ThreadingTCPServer):
    """Calls `serve(connection)` for each connection. `tls` may be swapped while it runs."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, serve, *, tls=None, host="127.0.0.1", port=0):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), None)
        self.serve, self.tls, self.port = serve, tls, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, connection, _address):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            suppress(OSError),
            self.tls.wrap_socket(connection, server_side=True) if self.tls else connection as peer,
        ):
            self.serve(peer)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@dataclass
class Received:
    method: str
    path: str
    headers: HTTPMessage
    body: bytes


def response(status=200, body=b"ok", headers=()):
    body = body.encode() if isinstance(body, str) else body
    pairs = [*(headers.items() if isinstance(headers, dict) else headers), ("Content-Length", len(body))]
    lines = "".join(f"{name}: {value}\r\n" for name, value in pairs)
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


def after(seconds, answer):
    def slow(_request):
        time.sleep(seconds)
        return answer

    return slow


class HttpTarget(TcpTarget):
    """`answer` is the raw response, or a function of the request that returns it or yields it in pieces."""

    def __init__(self, answer=None, **options):
        self.answer = response() if answer is None else answer
        self.requests = []
        super().__init__(self._exchange, **options)

    def url(self, path="/", host="127.0.0.1"):
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{path}"

    def _exchange(self, connection):
        with connection.makefile("rb") as stream:
            if not (line := stream.readline()):
                return
            method, path, _ = line.decode().split()
            headers = parse_headers(stream)
            request = Received(method, path, headers, stream.read(int(headers.get("Content-Length", 0))))
        self.requests.append(request)
        answer = self.answer(request) if callable(self.answer) else self.answer
        for piece in [answer] if isinstance(answer, bytes) else answer:
            connection.sendall(piece)


@contextmanager
def black_hole(host="127.0.0.1", port=0):
    """A listener whose backlog is full, so that connecting to it hangs. Yields its port."""
    with ExitStack() as stack:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = stack.enter_context(socket.create_server((host, port), family=family, backlog=0))
        port = listener.getsockname()[1]
        stack.enter_context(socket.create_connection((host, port)))
        yield port
