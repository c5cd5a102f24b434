import socket
import threading

import grpc
import msgspec
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from checker.measurement import Failure, Refused
from checker.probes.grpc import _decode
from common.model.spec import GrpcRequest, Tls
from tests.support.protocol_servers import grpc_server
from tests.support.targets import TcpTarget

SETTINGS = b"\0\0\0\4\0\0\0\0\0"


@pytest.fixture(scope="module")
def plain():
    with grpc_server() as port:
        yield port


@pytest.fixture(scope="module")
def secure(ca):
    with grpc_server(ca.issue("127.0.0.1", "a.test", days=10)) as port:
        yield port


@pytest.mark.parametrize("service", ["", "orders", "ü" * 200], ids=["server", "service", "long name"])
def test_serving_passes_with_and_without_tls(check, plain, secure, service):
    row = check(GrpcRequest("127.0.0.1", plain, service))
    assert (row.request_status, row.job_type, row.tls_us) == ("success", "grpc", None)
    row = check(GrpcRequest("a.test", secure, service, tls=Tls()))
    assert row.request_status == "success"
    assert row.latency_us == row.dns_us + row.connect_us + row.tls_us + row.ttfb_us


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("billing", 'expected the service "billing" to be SERVING, got NOT_SERVING'),
        ("new", 'expected the service "new" to be SERVING, got UNKNOWN'),
        ("gone", 'the server does not know the service "gone" (NOT_FOUND)'),
    ],
)
def test_anything_but_serving_fails(check, plain, service, message):
    assert check(GrpcRequest("127.0.0.1", plain, service)).message == message


def test_the_certificate_is_verified_and_can_be_asserted(check, secure):
    assert "not valid for b.test" in check(GrpcRequest("b.test", secure, tls=Tls())).message
    row = check(GrpcRequest("a.test", secure, tls=Tls()), ("certificateDays", "gte", "14"))
    assert row.error and "10" in row.message


def test_a_server_without_the_health_service_says_so(check, start):
    port = start(grpc_server(with_health=False))
    assert "does not have the health service" in check(GrpcRequest("127.0.0.1", port)).message


def test_metadata_is_sent_and_stays_secret(check, start):
    class Guarded(health_pb2_grpc.HealthServicer):
        def Check(self, request, context):
            if (token := dict(context.invocation_metadata()).get("authorization")) != "Bearer good-token":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, f"no entry für {token}")
            return health_pb2.HealthCheckResponse(status="SERVING")

    port = start(grpc_server(servicer=Guarded()))
    assert not check(GrpcRequest("127.0.0.1", port, headers=(("Authorization", "Bearer good-token"),))).error
    row = check(GrpcRequest("127.0.0.1", port, headers=(("Authorization", "Bearer stale-token"),)))
    assert row.message == 'the health call failed with UNAUTHENTICATED: "no entry für Bearer [redacted]"'
    assert b"stale-token" not in msgspec.json.encode(row)


def test_a_port_that_speaks_something_else_is_explained(check, serve, ca, plain, secure):
    assert "did not answer in HTTP/2" in check(GrpcRequest("127.0.0.1", serve().port)).message
    assert "if the port speaks TLS, set tls" in check(GrpcRequest("127.0.0.1", secure)).message
    https = serve(tls=ca.server_context())
    assert "did not agree to HTTP/2" in check(GrpcRequest("127.0.0.1", https.port, tls=Tls())).message
    assert "TLS" in check(GrpcRequest("127.0.0.1", plain, tls=Tls())).message


def test_a_silent_socket_times_out(check, start):
    port = start(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    row = check(GrpcRequest("127.0.0.1", port), timeout=100)
    assert row.message == "timed out after 100ms while waiting for the health response"


def frame(kind, flags, payload, stream=1):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


GRPC_HEAD = frame(1, 4, b"\x88\x0f\x10\x10application/grpc")
SERVING = frame(0, 0, b"\0\0\0\0\2\x08\x01")


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (GRPC_HEAD + SERVING + frame(0, 1, b""), "ended without a gRPC status"),
        (GRPC_HEAD + SERVING + frame(1, 5, b"\0\x0bgrpc-status\x0214"), "failed with UNAVAILABLE"),
        (GRPC_HEAD + frame(1, 5, b"\0\x0bgrpc-status\x010"), "not a gRPC health response"),
        (GRPC_HEAD + SERVING, "closed the connection before the end"),
        (frame(1, 5, b"\x8d"), "got the HTTP status 404"),
        (frame(1, 5, b"\x88"), "got another content type"),
        (GRPC_HEAD + frame(0, 0, bytes(16000)) * 5, "over the limit of 64 KiB"),
        (frame(0x20, 0, bytes(16000), stream=0) * 5, "over the limit of 64 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_response_never_passes(check, start, frames, message):
    done = threading.Event()

    def answer(connection):
        connection.sendall(SETTINGS + frames)
        connection.shutdown(socket.SHUT_WR)
        done.wait(20)

    assert message in check(GrpcRequest("127.0.0.1", start(TcpTarget(answer)).port)).message
    done.set()


def test_fields_that_are_not_known_are_skipped():
    message = b"\x12\x03abc\x08\x01\x1d1234\x21" + bytes(8) + b"\x28\x80\x01"
    assert _decode(len(message).to_bytes(5) + message) == "SERVING"
    for broken in (b"\x08", b"\x08\x01\x12\x05a", b"\x08\x01\x0b"):
        with pytest.raises(Failure):
            _decode(len(broken).to_bytes(5) + broken)


def test_the_guard_applies(checker_with, plain):
    with pytest.raises(Refused, match="private address"):
        checker_with(allow_private=False)(GrpcRequest("127.0.0.1", plain))
