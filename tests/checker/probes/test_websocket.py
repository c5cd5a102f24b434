import logging
import queue
from contextlib import suppress

import msgspec
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.utils import accept_key

from checker.measurement import Refused
from common.model.spec import WebsocketRequest
from tests.support.protocol_servers import websocket_server

close_codes = queue.SimpleQueue()


def chat(connection):
    with suppress(ConnectionClosed):
        match connection.request.path:
            case "/greeting":
                connection.send('{"state": "up"}')
            case "/pieces":
                connection.send("welcome")
                connection.ping().wait(20)
                connection.send(["po", "ng"])
            case "/crash":
                connection.close(1011, "no database")
            case "/flood":
                connection.send("x" * 300_000)
        for message in connection:
            if connection.request.path != "/silent":
                connection.send("pong" if message == "ping" else message)
    if connection.request.path == "/goodbye":
        close_codes.put(connection.close_code)


def admit(connection, request):
    if request.path == "/private" and request.headers.get("Authorization") != "Basic dTpwYXNzd29yZA==":
        return connection.respond(401, "who are you?")
    return None


@pytest.fixture(scope="module")
def url():
    def choose(_connection, offered):
        return "chat" if "chat" in offered else None

    with websocket_server(chat, process_request=admit, select_subprotocol=choose) as port:
        yield f"ws://127.0.0.1:{port}"


def test_the_handshake_alone_passes_and_closes_in_good_order(check, url):
    row = check(WebsocketRequest(f"{url}/goodbye"), ("header", "eq", "websocket", "upgrade"))
    assert (row.request_status, row.job_type) == ("success", "websocket")
    assert row.latency_us == row.connect_us + row.ttfb_us
    assert close_codes.get(timeout=20) == 1000


def test_text_and_binary_messages(check, url):
    assert not check(WebsocketRequest(url, send="ping", expect="pong")).error
    assert not check(WebsocketRequest(url, binary_send=b"\0\xff" * 40_000, binary_expect=b"\xff\0")).error


def test_other_messages_pings_and_fragments_are_read_past(check, url):
    assert not check(WebsocketRequest(f"{url}/pieces", expect="pong"), ("textBody", "eq", "pong")).error


def test_body_assertions_wait_for_a_message(check, url):
    assert not check(WebsocketRequest(f"{url}/greeting"), ("jsonBody", "eq", "up", "$.state")).error
    assert '"up"' in check(WebsocketRequest(f"{url}/greeting"), ("jsonBody", "eq", "ok", "$.state")).message


@pytest.mark.parametrize(
    ("path", "timeout", "message"),
    [
        ("/silent", 300, 'timed out after 300ms while waiting for a message with "pong"'),
        (
            "/crash",
            9000,
            'expected a message with "pong", but the server closed with code 1011: "no database"',
        ),
        ("/flood", 9000, 'expected a message with "pong" in the first 256 KiB of the reply'),
        ("/private", 9000, "expected the status 101 for the WebSocket handshake, got 401"),
    ],
)
def test_failures_are_explained(check, url, path, timeout, message):
    assert (
        check(WebsocketRequest(url + path, send="hello", expect="pong"), timeout=timeout).message == message
    )


def test_credentials_in_the_url_are_sent(check, url):
    row = check(WebsocketRequest(url.replace("//", "//u:password@") + "/private"))
    assert (row.error, row.url) == (0, f"{url}/private")


def test_an_echoed_secret_is_neither_stored_nor_logged(check, url, caplog):
    caplog.set_level(logging.DEBUG)
    row = check(WebsocketRequest(url, send='{"token": "open-sesame"}', expect="pong"), timeout=300)
    assert row.message.endswith('the server sent "[redacted]"')
    assert "open-sesame" not in msgspec.json.encode(row).decode() + caplog.text


def test_the_server_must_choose_an_offered_subprotocol(check, url):
    def offering(names):
        return WebsocketRequest(f"{url}/", headers=(("Sec-WebSocket-Protocol", names),))

    assert not check(offering("mqtt, chat")).error
    assert "did not choose one of the subprotocols" in check(offering("mqtt")).message


def test_tls(check, start, ca):
    port = start(websocket_server(chat, ssl=ca.server_context("a.test", days=10)))
    request = WebsocketRequest(f"wss://a.test:{port}/", send="ping", expect="pong")
    assert check(request, ("certificateDays", "eq", "10")).request_status == "success"
    assert "not valid for b.test" in check(WebsocketRequest(f"wss://b.test:{port}/")).message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("101", "200", "got 200"),
        ("Upgrade: websocket", "Upgrade: h2c", "lacks the header Upgrade"),
        ("Connection: upgrade", "Connection: close", "lacks the header Connection"),
        ("Accept: ", "Accept: x", "does not match our key"),
        ("\r\n\r\n", "\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n", "extension"),
        ("\r\n\r\n", "\r\n\r\n\x83\0", "broke the rules of WebSocket"),
        ("", "", "but the connection closed"),
    ],
)
def test_a_server_that_only_looks_like_websocket_fails(check, serve, old, new, message):
    def answer(request):
        head = (
            "HTTP/1.1 101 X\r\nUpgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Accept: {}\r\n\r\n"
        )
        return (
            head.replace(old, new).format(accept_key(request.headers["Sec-WebSocket-Key"])).encode("latin-1")
        )

    assert message in check(WebsocketRequest(f"ws://127.0.0.1:{serve(answer).port}", expect="pong")).message


def test_the_guard_applies(checker_with, url):
    with pytest.raises(Refused, match="private address"):
        checker_with(allow_private=False)(WebsocketRequest(url))
