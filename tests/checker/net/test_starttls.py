import queue
import random
import ssl
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from checker.measurement import Failure
from checker.net.starttls import PRELUDES
from common.model.spec import TcpRequest, Tls
from tests.support.postgres import PostgresServer
from tests.support.protocol_servers import smtp_server
from tests.support.targets import TcpTarget

EHLO = (b"EHLO farcheck.invalid\r\n", b"250-mx\r\n250-starttls\r\n250 HELP\r\n")
LDAP = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"
SSL_REQUEST = b"\0\0\0\x08\x04\xd2\x16\x2f"
DIALOGUES = {
    "smtp": [(b"", b"220-mx\r\n220 ready\r\n"), EHLO, (b"STARTTLS\r\n", b"220 go\r\n")],
    "imap": [(b"", b"* OK ready\r\n"), (b"a STARTTLS\r\n", b"* CAPABILITY x\r\na OK go\r\n")],
    "pop3": [(b"", b"+OK ready\r\n"), (b"STLS\r\n", b"+OK\r\n")],
    "ftp": [
        (b"", b"120 soon\r\n220-hi\r\n500 people\r\n\r\n220 ready\r\n"),
        (b"AUTH TLS\r\n", b"234 go\r\n"),
    ],
    # With lengths in four bytes, as Active Directory writes them.
    "ldap": [(LDAP, b"\x30\x84\0\0\0\x10\x02\x01\x01\x78\x84\0\0\0\x07\x0a\x01\0\x04\0\x04\0")],
    "postgres": [(SSL_REQUEST, b"S")],
}


@pytest.fixture
def scripted(start, ca):
    """A server that goes through pairs of what it must hear and what it answers, and then starts TLS."""

    def make(dialogue, context=None):
        context = context or ca.server_context(days=10)

        def talk(connection):
            for heard, answer in dialogue:
                if heard and connection.recv(1024) != heard:
                    return
                connection.sendall(answer)
            with context.wrap_socket(connection, server_side=True) as protected:
                protected.sendall(b"inside " + protected.recv(1024))

        return start(TcpTarget(talk)).port

    return make


def request(port, protocol, **keys):
    return TcpRequest("127.0.0.1", port, starttls=protocol, **keys)


def test_smtp_against_aiosmtpd(check, start, ca):
    quits = queue.SimpleQueue()

    class Handler:
        async def handle_QUIT(self, _server, session, _envelope):
            quits.put(bool(session.ssl))
            return "221 Bye"

    port = start(smtp_server(ca.server_context(days=10), Handler()))
    row = check(request(port, "smtp"), ("certificateDays", "gte", "7"))
    assert row.request_status == "success"
    assert row.latency_us == row.connect_us + row.tls_us
    assert quits.get(timeout=20) is True
    assert check(request(port, "smtp"), ("certificateDays", "gte", "14")).error
    assert not check(request(port, "smtp", send="NOOP\r\n", expect="250")).error
    assert "not valid for b.test" in check(request(port, "smtp", tls=Tls(server_name="b.test"))).message
    assert 'got "220 mx.test' in check(request(port, "imap")).message
    assert check(request(start(smtp_server()), "smtp")).message == "the SMTP server does not offer STARTTLS"


def test_postgres_against_the_real_one(check, start, ca):
    server = PostgresServer(ssl="on", ssl_cert_file="../both.pem", ssl_key_file="../both.pem")
    pem = Path(server.folder.name, "both.pem")
    ca.issue("127.0.0.1", days=10).private_key_and_cert_chain_pem.write_to_path(pem)
    pem.chmod(0o600)
    start(server)
    assert not check(request(server.port, "postgres"), ("certificateDays", "eq", "10")).error
    assert not check(TcpRequest("127.0.0.1", server.port, binary_send=SSL_REQUEST, binary_expect=b"S")).error
    row = check(
        TcpRequest("127.0.0.1", server.port, binary_send=SSL_REQUEST, binary_expect=b"N"), timeout=300
    )
    assert row.message.endswith("waiting for Tg== (base64); the server sent Uw== (base64)")


@pytest.mark.parametrize("protocol", DIALOGUES)
def test_send_and_expect_are_inside_tls(check, scripted, protocol):
    row = check(request(scripted(DIALOGUES[protocol]), protocol, send="hi", expect="inside hi"))
    assert (row.request_status, row.certificate_subject.endswith("127.0.0.1")) == ("success", True)


@pytest.mark.parametrize("protocol", DIALOGUES)
def test_answers_may_come_a_byte_at_a_time(protocol):
    prelude = PRELUDES[protocol](SimpleNamespace())
    answers = b"".join(answer for _, answer in DIALOGUES[protocol])
    done = [prelude.handshake(data) for data in (b"", *(bytes([byte]) for byte in answers))]
    assert done == [False] * len(answers) + [True]
    assert prelude.outgoing == b"".join(heard for heard, _ in DIALOGUES[protocol])


@pytest.mark.parametrize("protocol", DIALOGUES)
def test_bytes_before_the_handshake_are_not_taken_as_protected(check, scripted, protocol):
    *before, (heard, answer) = DIALOGUES[protocol]
    port = scripted([*before, (heard, answer + b"all is well\r\n")])
    assert "unprotected bytes" in check(request(port, protocol, expect="all is well")).message


def test_the_dialogue_is_repeated_for_tls_1_2(check, scripted, ca):
    context = ca.server_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert not check(request(scripted(DIALOGUES["smtp"], context), "smtp", send="a", expect="inside a")).error


def test_an_expired_certificate_fails(check, scripted, ca):
    row = check(request(scripted(DIALOGUES["imap"], ca.server_context(days=-2)), "imap"))
    assert row.message == "the certificate has expired"


@pytest.mark.parametrize(
    ("protocol", "answer", "message"),
    [
        ("smtp", b"454 try later\r\n", 'the SMTP server refused STARTTLS: "454 try later"'),
        ("imap", b"a BAD no TLS\r\n", 'the IMAP server refused STARTTLS: "BAD no TLS"'),
        ("imap", b"* BYE busy\r\n", 'the IMAP server refused STARTTLS: "* BYE busy"'),
        ("pop3", b"-ERR no\r\n", 'the POP3 server refused STLS: "-ERR no"'),
        ("ftp", b"500 what\r\n", 'the FTP server refused AUTH TLS: "500 what"'),
        ("ldap", b"\x30\x0e\2\1\1\x78\x09\x0a\1\2\4\0\4\2no", 'StartTLS with result code 2: "no"'),
        ("ldap", b"\x30\x05\2\1\1\x78\x09", "the server's answer to StartTLS is not LDAP"),
        ("ldap", b"HTTP/1.1 400 Bad\r\n", "the server's answer to StartTLS is not LDAP"),
        ("postgres", b"N", "the PostgreSQL server does not offer TLS"),
        ("postgres", b"HTTP", "the server's answer to SSLRequest is not PostgreSQL's"),
    ],
)
def test_a_refusal_is_quoted(check, scripted, protocol, answer, message):
    *before, (heard, _) = DIALOGUES[protocol]
    assert check(request(scripted([*before, (heard, answer)]), protocol)).message.endswith(message)


def test_a_bad_greeting_or_none_fails(check, scripted):
    row = check(request(scripted([(b"", b"421 too busy\r\n")]), "smtp"))
    assert row.message == 'expected a greeting from a ready SMTP server, got "421 too busy"'
    row = check(request(scripted([]), "smtp"), timeout=100)
    assert row.message == "timed out after 100ms while waiting for the SMTP greeting"


@pytest.mark.parametrize(
    ("protocol", "first", "more"),
    [("smtp", b"", b"220-more\r\n"), ("pop3", b"", b"x"), ("ldap", b"\x30\x84\xff\xff\xff\xff", b"x")],
)
def test_an_endless_answer_is_cut_off(check, start, protocol, first, more):
    def flood(connection):
        connection.sendall(first)
        with suppress(OSError):
            while True:
                connection.sendall(more * 4096)

    assert "more than 64 KiB came" in check(request(start(TcpTarget(flood)).port, protocol)).message


def test_a_binary_secret_is_not_shown_in_base64(check, start):
    def echo(connection):
        connection.sendall(b"\1" + connection.recv(1024))
        connection.recv(1)

    port = start(TcpTarget(echo)).port
    row = check(
        TcpRequest("127.0.0.1", port, binary_send=b"\xffopen-sesame", binary_expect=b"\2"), timeout=300
    )
    assert row.message.endswith('[redacted]"')
    assert "sesame" not in row.body


@pytest.mark.parametrize("protocol", DIALOGUES)
def test_a_damaged_answer_raises_nothing_but_a_failure(protocol):
    rng, sound, failures = random.Random(1), b"".join(answer for _, answer in DIALOGUES[protocol]), 0
    for _ in range(300):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(sound))] = rng.randrange(256)
        try:
            PRELUDES[protocol](SimpleNamespace()).handshake(bytes(damaged))
        except Failure:
            failures += 1
    assert failures
