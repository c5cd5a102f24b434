"""The plain-text dialogues that ask a server to start TLS."""

import re
from typing import ClassVar

from checker.measurement import Failure
from checker.net.prelude import Prelude, Reading

_CODE = re.compile(r"([0-9]{3})([ -]|$)")


class StartTlsPrelude(Prelude):
    name: ClassVar[str]
    goodbye: ClassVar[bytes] = b""
    """Ends the session in good order, so that the server does not log a lost connection."""

    def negotiate(self) -> Reading[None]:
        """Return once the server has agreed to TLS."""
        raise NotImplementedError

    def talk(self) -> Reading[None]:
        self.stopwatch.doing = f"waiting for the {self.name} greeting"
        yield from self.negotiate()
        if self.unread:
            # Anyone on the path could have written them, so they must never pass for protected.
            raise Failure(f"the {self.name} server sent unprotected bytes after it had agreed to start TLS")

    def ask(self, what: str, data: bytes) -> None:
        self.stopwatch.doing = f"waiting for the {self.name} server's answer to {what}"
        self.outgoing += data

    def unwelcome(self, greeting: str) -> Failure:
        return Failure(f'expected a greeting from a ready {self.name} server, got "{greeting}"')

    def refusal(self, what: str, answer: str) -> Failure:
        return Failure(f'the {self.name} server refused {what}: "{answer}"')

    def read_reply(self) -> Reading[list[str]]:
        """The lines of an SMTP or FTP reply. A first line with no code is returned alone."""
        lines = [(yield from self.read_line())]
        if (first := _CODE.match(lines[0])) and first[2] == "-":
            while lines[-1][:4].rstrip() != first[1]:
                lines.append((yield from self.read_line()))
        return lines

    def command(self, line: str, code: str) -> Reading[list[str]]:
        """Send an SMTP or FTP command, whose reply must have this code."""
        self.ask(line, f"{line}\r\n".encode())
        reply = yield from self.read_reply()
        if not reply[-1].startswith(code):
            raise self.refusal(line, reply[0])
        return reply


class _Smtp(StartTlsPrelude):
    """RFC 3207."""

    name, goodbye = "SMTP", b"QUIT\r\n"

    def negotiate(self) -> Reading[None]:
        greeting = yield from self.read_reply()
        if not greeting[-1].startswith("220"):
            raise self.unwelcome(greeting[-1])
        _, *extensions = yield from self.command("EHLO farcheck.invalid", "250")
        if not any(line[4:].strip().upper() == "STARTTLS" for line in extensions):
            raise Failure("the SMTP server does not offer STARTTLS")
        yield from self.command("STARTTLS", "220")


class _Ftp(StartTlsPrelude):
    """RFC 4217."""

    name, goodbye = "FTP", b"QUIT\r\n"

    def negotiate(self) -> Reading[None]:
        while (greeting := (yield from self.read_reply())[-1]).startswith("120"):  # Ready in a moment.
            pass
        if not greeting.startswith("220"):
            raise self.unwelcome(greeting)
        yield from self.command("AUTH TLS", "234")


class _Imap(StartTlsPrelude):
    """RFC 9051, section 6.2.1."""

    name, goodbye = "IMAP", b"b LOGOUT\r\n"

    def negotiate(self) -> Reading[None]:
        if not (greeting := (yield from self.read_line())).upper().startswith("* OK"):
            raise self.unwelcome(greeting)
        self.ask("STARTTLS", b"a STARTTLS\r\n")
        answer = "* "
        while answer.startswith("* ") and not answer.upper().startswith(("* BYE", "* BAD")):
            answer = yield from self.read_line()
        if not answer.upper().startswith("A OK"):
            raise self.refusal("STARTTLS", answer.removeprefix("a "))


class _Pop3(StartTlsPrelude):
    """RFC 2595, section 4."""

    name, goodbye = "POP3", b"QUIT\r\n"

    def negotiate(self) -> Reading[None]:
        if not (greeting := (yield from self.read_line())).startswith("+OK"):
            raise self.unwelcome(greeting)
        self.ask("STLS", b"STLS\r\n")
        if not (answer := (yield from self.read_line())).startswith("+OK"):
            raise self.refusal("STLS", answer)


class _Ldap(StartTlsPrelude):
    """RFC 4511, section 4.14."""

    name, goodbye = "LDAP", b"\x30\x05\x02\x01\x02\x42\x00"
    _REQUEST = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"
    _SEQUENCE, _INTEGER, _STRING, _ENUMERATED, _EXTENDED_RESPONSE = 0x30, 0x02, 0x04, 0x0A, 0x78

    def negotiate(self) -> Reading[None]:
        self.ask("StartTLS", self._REQUEST)
        message = yield from self._read_value(self._SEQUENCE)
        after, self.unread = self.unread, message
        # The whole message is here, so a reader that asks for more has met a wrong length.
        for _ in self._read_result():
            raise self._not_ldap()
        self.unread = after

    def _read_result(self) -> Reading[None]:
        yield from self._read_value(self._INTEGER)
        self.unread = yield from self._read_value(self._EXTENDED_RESPONSE)
        if code := int.from_bytes((yield from self._read_value(self._ENUMERATED))):
            yield from self._read_value(self._STRING)
            reason = yield from self._read_value(self._STRING)
            raise self.refusal(f"StartTLS with result code {code}", reason.decode(errors="replace"))

    def _read_value(self, tag: int) -> Reading[bytes]:
        """The content of one BER value."""
        found, size = yield from self.read(2)
        if found != tag or size == 0x80 or size > 0x84:
            raise self._not_ldap()
        if size > 0x80:
            size = int.from_bytes((yield from self.read(size - 0x80)))
        if tag == self._ENUMERATED and not 0 < size <= 4:
            raise self._not_ldap()
        return (yield from self.read(size))

    @staticmethod
    def _not_ldap() -> Failure:
        return Failure("the server's answer to StartTLS is not LDAP")


class _Postgres(StartTlsPrelude):
    name = "PostgreSQL"
    _REQUEST = (8).to_bytes(4) + (80877103).to_bytes(4)

    def negotiate(self) -> Reading[None]:
        self.ask("SSLRequest", self._REQUEST)
        answer = yield from self.read(1)
        if answer == b"N":
            raise Failure("the PostgreSQL server does not offer TLS")
        if answer == b"E":
            raise Failure("the PostgreSQL server answered SSLRequest with an error")
        if answer != b"S":
            raise Failure("the server's answer to SSLRequest is not PostgreSQL's")


PRELUDES: dict[str, type[StartTlsPrelude]] = {
    "smtp": _Smtp,
    "imap": _Imap,
    "pop3": _Pop3,
    "ftp": _Ftp,
    "ldap": _Ldap,
    "postgres": _Postgres,
}
