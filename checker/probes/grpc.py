"""Calls grpc.health.v1.Health/Check over HTTP/2. Its two messages have one field each."""

from contextlib import closing
from urllib.parse import unquote

from checker.measurement import Failure, Measurement
from checker.net.connector import Connector, Destination, server_name
from checker.net.http.exchange import Fields
from checker.net.http.http2 import Http2
from checker.net.http.reading import readable, send_pending
from checker.net.stopwatch import Stopwatch
from checker.net.stream import SMALL_READ, Stream
from common.hosts import ascii_host, with_port
from common.model.spec import GrpcRequest, Spec

MAX_REPLY_BYTES = 64 * 1024
_PATH = "/grpc.health.v1.Health/Check"
_PREFIX_BYTES = 5
"""Before a message: whether it is compressed, and its length."""
_SERVING_STATUSES = ("UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")
_CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS"),
    *("PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE"),
    *("UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"),
)
_CODE_NAMES = {str(code): name for code, name in enumerate(_CODES)}
_NOT_HEALTH = "the server's answer is not a gRPC health response"


class GrpcProbe:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    async def measure(self, spec: Spec, stopwatch: Stopwatch, measurement: Measurement) -> None:
        request = spec.request
        assert isinstance(request, GrpcRequest)
        host, tls = ascii_host(request.host), request.tls
        name = server_name(host, tls)
        to = Destination(host, request.port, request.ip_version, tls, name, ("h2",), request.proxy)
        with closing(await self._connector.open(stopwatch, measurement, to)) as stream:
            if tls and stream.alpn != "h2":
                raise Failure("the server did not agree to HTTP/2 in the TLS handshake, which gRPC needs")
            headers, message = _headers(request, name), _encode(request.service)
            exchange = Http2("POST", _PATH, headers, message, "https" if tls else "http")
            fields, body = await _call(stream, exchange, plain=tls is None)
        measurement.ttfb_us = stopwatch.lap()
        measurement.latency_us = stopwatch.spent // 1000
        try:
            _require_ok(dict(fields), request.service)
            if (status := _decode(body)) != "SERVING":
                subject = f'the service "{request.service}"' if request.service else "the server"
                raise Failure(f"expected {subject} to be SERVING, got {status}")
        except Failure:
            measurement.headers = readable(fields, measurement)  # They may show which gateway answered.
            raise


def _headers(request: GrpcRequest, name: str) -> Fields:
    headers = {"host": with_port(name, request.port), "user-agent": "farcheck"}
    metadata = [("content-type", "application/grpc"), ("te", "trailers")]
    for key, value in request.headers:
        if key.lower() in headers:
            headers[key.lower()] = value
        else:
            metadata.append((key, value))
    return [*headers.items(), *metadata]


async def _call(stream: Stream, exchange: Http2, *, plain: bool) -> tuple[Fields, bytes]:
    """The response's headers with its trailers, and its body."""
    stream.stopwatch.doing = "waiting for the health response"
    send_pending(stream, exchange, awaited=True)
    head, body, size = None, [], 0
    while not exchange.done:
        data = await stream.receive(SMALL_READ)
        if not size and data[3:4] != b"\4" and (len(data) > 3 or not data):  # SETTINGS must come first.
            advice = "; if the port speaks TLS, set tls" if plain else ""
            raise Failure(f"the server did not answer in HTTP/2, which gRPC needs{advice}")
        if not data:
            raise Failure("the server closed the connection before the end of the health response")
        if (size := size + len(data)) > MAX_REPLY_BYTES:
            raise Failure(f"the health response is over the limit of {MAX_REPLY_BYTES // 1024} KiB")
        if head is None and (head := exchange.read_head(data)):
            _require_grpc(*head)
            data = b""
        if head:
            body = exchange.read_body(data)
        if not exchange.done:
            send_pending(stream, exchange, awaited=False)
    assert head is not None
    if exchange.unread:
        stream.stopwatch.require_certain_if_slow()
    return [*head[1], *exchange.trailers], b"".join(body)


def _require_grpc(status: int, fields: Fields) -> None:
    values = dict(fields)
    if status != 200 and values.get("grpc-status", "0") == "0":
        raise Failure(f"expected a gRPC response, got the HTTP status {status}")
    if status == 200 and not values.get("content-type", "").lower().startswith("application/grpc"):
        raise Failure("expected a gRPC response, got another content type")


def _require_ok(fields: dict[str, str], service: str) -> None:
    if (code := fields.get("grpc-status")) is None:
        raise Failure("the response ended without a gRPC status")
    if (name := _CODE_NAMES.get(code, f"status {code}")) == "OK":
        return
    problem = {
        "NOT_FOUND": f'the server does not know the service "{service}" (NOT_FOUND)',
        "UNIMPLEMENTED": "the server does not have the health service, grpc.health.v1 (UNIMPLEMENTED)",
    }.get(name, f"the health call failed with {name}")
    detail = unquote(fields.get("grpc-message", ""))
    raise Failure(f'{problem}: "{detail}"' if detail else problem)


def _encode(service: str) -> bytes:
    """A HealthCheckRequest, with its prefix."""
    name = service.encode()
    length, size = b"", len(name)
    while size >= 0x80:
        length, size = length + bytes([size & 0x7F | 0x80]), size >> 7
    message = b"\x0a%b%c%b" % (length, size, name) if name else b""
    return len(message).to_bytes(_PREFIX_BYTES) + message


def _decode(body: bytes) -> str:
    """The status in a HealthCheckResponse. Fields that a later version may add are skipped."""
    if int.from_bytes(body[:_PREFIX_BYTES]) != len(body) - _PREFIX_BYTES:
        raise Failure(_NOT_HEALTH)
    at, status = _PREFIX_BYTES, 0
    while at < len(body):
        key, at = _read_varint(body, at)
        if key & 7 in (0, 2):  # A number, or a length and that many bytes.
            value, at = _read_varint(body, at)
            at += value if key & 7 else 0
            status = value if key == 0x08 else status
        elif key & 7 in (1, 5):
            at += 8 if key & 7 == 1 else 4
        else:
            raise Failure(_NOT_HEALTH)
    if at > len(body):
        raise Failure(_NOT_HEALTH)
    return _SERVING_STATUSES[status] if status < len(_SERVING_STATUSES) else f"the status {status}"


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """A protobuf integer, and the position after it."""
    value = 0
    for step, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * step
        if byte < 0x80:
            return value, at + step + 1
    raise Failure(_NOT_HEALTH)
