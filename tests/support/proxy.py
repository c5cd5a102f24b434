"""A TCP proxy on loopback that can be cut and restored. It runs in threads, whatever the test's loop does."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, upstream):
        """`upstream` is `host:port`."""
        host, _, port = upstream.rpartition(":")
        self._upstream = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = set()
        self._lock = threading.Lock()
        self._cut = False

    def start(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def stop(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def cut(self):
        """Drop every connection, and each new one until `restore`."""
        with self._lock:
            self._cut = True
            for sock in self._sockets:
                _hang_up(sock)

    def restore(self):
        self._cut = False

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            with self._lock:
                if self._cut:
                    return
                self._sockets |= {client, server}
            back = threading.Thread(target=_copy, args=(server, client), daemon=True)
            back.start()
            _copy(client, server)
            back.join()
            with self._lock:
                self._sockets -= {client, server}


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
