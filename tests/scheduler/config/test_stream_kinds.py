"""The keys for proxies, STARTTLS, binary messages, gRPC and WebSocket, from a file to a pack and back."""

import pytest
import yaml

from common.errors import BadInput
from common.model import packs
from common.model.redaction import shown_target
from common.model.spec import GrpcRequest, TcpRequest, Tls, WebsocketRequest
from scheduler.config.schema.adhoc import monitor_from_mapping, spec_from_target
from scheduler.config.schema.export import monitor_yaml

PROXY = "socks5://probe:hunter2@proxy.example"
HOST = {"host": "a.example", "port": 25}
DAYS = [{"kind": "certificateDays", "compare": "gte", "target": 7}]


def load(kind, request, **keys):
    return monitor_from_mapping("m", {"kind": kind, "request": request, **keys}).spec


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        ("tcp", HOST | {"starttls": "SMTP"}, TcpRequest("a.example", 25, starttls="smtp", proxy=PROXY)),
        (
            "tcp",
            HOST | {"sendBase64": "AAE=", "expectBase64": "Uw==", "tls": True},
            TcpRequest("a.example", 25, tls=Tls(), binary_send=b"\0\1", binary_expect=b"S", proxy=PROXY),
        ),
        (
            "grpc",
            HOST | {"service": "orders", "tls": True},
            GrpcRequest("a.example", 25, "orders", tls=Tls(), proxy=PROXY),
        ),
        (
            "websocket",
            {"url": "wss://a.example/live", "send": "ping", "expect": "pong"},
            WebsocketRequest("wss://a.example/live", send="ping", expect="pong", proxy=PROXY),
        ),
    ],
)
def test_keys_load_travel_and_export_without_secrets(kind, keys, expected):
    spec = load(kind, keys | {"proxy": PROXY}, assertions=DAYS)
    assert spec.request == expected
    assert packs.decode_spec(packs.encode_spec(spec)) == spec
    assert "proxy" not in shown_target(spec)
    exported = monitor_yaml(spec, ["ams"])
    assert "hunter2" not in exported
    assert yaml.safe_load(exported)["monitors"]["m"]["request"].keys() == {*keys, "proxy"}


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("grpc://a.example:50051", GrpcRequest("a.example", 50051)),
        ("grpcs://a.example:443/shop.Orders", GrpcRequest("a.example", 443, "shop.Orders", tls=Tls())),
        ("wss://a.example/live?a=1", WebsocketRequest("wss://a.example/live?a=1")),
        ("smtp+starttls://a.example:587", TcpRequest("a.example", 587, tls=Tls(), starttls="smtp")),
        ("IMAP+STARTTLS://a.example/", TcpRequest("a.example", 143, tls=Tls(), starttls="imap")),
        ("postgres+starttls://[::1]", TcpRequest("::1", 5432, tls=Tls(), starttls="postgres")),
    ],
)
def test_addresses(address, expected):
    assert spec_from_target(address).request == expected


@pytest.mark.parametrize(
    "address", ["grpc://a.example", "ldap+starttls://a.example/dc=x", "x+starttls://a:1"]
)
def test_an_address_that_does_not_fit_is_refused(address):
    with pytest.raises(BadInput, match="the target"):
        spec_from_target(address)


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("tcp", HOST | {"proxy": "proxy.example:3128"}, "the proxy's URL must start with http://"),
        ("tcp", HOST | {"proxy": "http://u:hunter2/x@proxy.example"}, "write / as %2F"),
        ("tcp", HOST | {"proxy": "http://u:12/hunter2@proxy.example"}, "write / as %2F"),
        ("grpc", HOST | {"proxy": "http://u:12#hunter2@proxy.example"}, "# as %23"),
        ("tcp", HOST | {"proxy": f"socks5://u:{'hunter2' * 40}@proxy.example"}, "at most 255 bytes"),
        ("tcp", HOST | {"starttls": "xmpp"}, "smtp"),
        ("tcp", HOST | {"send": "a", "sendBase64": "AA=="}, "give either send or sendBase64"),
        ("tcp", HOST | {"expectBase64": "?"}, "base64"),
        ("grpc", HOST | {"headers": {"TE": "x"}}, "set by gRPC itself"),
        ("grpc", HOST, "needs tls"),
        ("websocket", {"url": "https://a.example"}, "must start with ws:// or wss://"),
        ("websocket", {"url": "wss://a.example", "headers": {"Upgrade": "x"}}, "set by the WebSocket"),
        ("websocket", {"url": "ws://a.example"}, "needs a wss:// URL"),
    ],
)
def test_bad_keys_are_explained_without_their_values(kind, keys, message):
    with pytest.raises(BadInput) as refusal:
        load(kind, keys, assertions=DAYS)
    assert message in str(refusal.value) and "hunter2" not in str(refusal.value)
